"""Minkowski functionals and moments of labelled bands."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos.core.shapes import FUNCTIONALS, MOMENTS
from xhos.maps import labels
from xhos.maps.geometry.grids import geometry, only_flat
from xhos.steps import step
from xhos.summaries.bands import Bands
from xhos.summaries.edges import bin_coords, resolve


@step(takes="bands", gives="summary", binned=True)
def minkowski(
    array: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    coarse: bool = False,
) -> xr.DataArray:
    """The Minkowski functionals V0, V1 and V2 of each band, at the midpoints of bins in ν."""
    only_flat(geometry(array), "minkowski")
    bands = Bands.of(array, "minkowski", sigma, coarse)
    edges = resolve(edges, bands, "minkowski")
    summary = bands.run("minkowski", bands.sizes(term=3, snr=np.shape(edges)[-1] - 1), edges=edges)
    coords = bin_coords(summary, "snr", "channel", edges) | {"term": labels.text(FUNCTIONALS)}
    return bands.labelled(summary, "minkowski", coords)


@step(takes="bands", gives="summary")
def moments(
    array: xr.DataArray, sigma: ArrayLike | None = None, coarse: bool = False
) -> xr.DataArray:
    """Nine moments of ν and its derivatives in each band, up to fourth order."""
    only_flat(geometry(array), "moments")
    bands = Bands.of(array, "moments", sigma, coarse)
    summary = bands.run("moments", bands.sizes(term=len(MOMENTS)))
    return bands.labelled(summary, "moments", {"term": labels.text(MOMENTS)})

"""Minkowski functionals and moments of labelled bands."""

from typing import Any

import numpy as np
import xarray as xr

from xhos.core.shapes import FUNCTIONALS, MOMENTS
from xhos.maps import labels
from xhos.maps.geometry.grids import geometry, only_flat
from xhos.summaries.bands import Bands
from xhos.summaries.edges import bin_coords, resolve


def minkowski(
    array: xr.DataArray, edges: Any = None, sigma: Any = None, coarse: bool = False
) -> xr.DataArray:
    """The area, boundary and Euler characteristic of the regions above each bin's midpoint."""
    only_flat(geometry(array), "minkowski")
    bands = Bands.of(array, "minkowski", sigma, coarse)
    edges = resolve(edges, bands, "minkowski")
    summary = bands.run("minkowski", bands.sizes(term=3, snr=np.shape(edges)[-1] - 1), edges=edges)
    coords = bin_coords(summary, "snr", "channel", edges) | {"term": labels.text(FUNCTIONALS)}
    return bands.labelled(summary, "minkowski", coords)


def moments(array: xr.DataArray, sigma: Any = None, coarse: bool = False) -> xr.DataArray:
    """Two variances, three skewnesses and four kurtoses."""
    only_flat(geometry(array), "moments")
    bands = Bands.of(array, "moments", sigma, coarse)
    summary = bands.run("moments", bands.sizes(term=len(MOMENTS)))
    return bands.labelled(summary, "moments", {"term": labels.text(MOMENTS)})

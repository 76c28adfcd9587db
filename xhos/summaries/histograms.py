"""The ℓ1-norm, the joint ℓ1-norm, peaks, minima and the PDF of labelled bands."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import labels
from xhos.steps import step
from xhos.summaries.bands import Bands
from xhos.summaries.edges import bin_coords, resolve
from xhos.summaries.gaussian import KERNELS
from xhos.summaries.pairs import pair_coords


@step(takes="bands", gives="summary", binned=True)
def l1(
    bands: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """The ℓ1-norm of bands: Σ|ν| per channel, band and bin of ν = w/σ.

    ``edges`` is a list, or comes from ``freeze_edges``. ``sigma`` replaces the recorded noise:
    a number, one per band, or a DataArray. Values ``outside`` the edges join the outer bins
    ("clamp") or are left out ("drop"). The coarse map is read only with ``coarse=True``.
    """
    return _histogram(bands, "l1", edges, sigma, outside, coarse)


@step(takes="bands", gives="summary", binned=True)
def peaks(
    bands: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """Count the pixels above all their neighbours, per bin of ν. Arguments as for ``l1``."""
    return _histogram(bands, "peaks", edges, sigma, outside, coarse)


@step(takes="bands", gives="summary", binned=True)
def joint_l1(
    bands: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """Σ ½(|ν_i| + |ν_j|) per pair, band and cell of (ν_i, ν_j). Arguments as for ``l1``."""
    return _histogram(bands, "joint_l1", edges, sigma, outside, coarse)


@step(takes="bands", gives="summary", binned=True)
def gaussian(
    bands: xr.DataArray,
    statistic: str = "l1",
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """The "l1" or "joint_l1" of a Gaussian field with each map's own spectra."""
    return _histogram(bands, statistic, edges, sigma, outside, coarse, True)


@step(takes="bands", gives="summary", binned=True)
def minima(
    bands: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """Count the pixels below all their neighbours, per bin of ν. Arguments as for ``l1``."""
    return _histogram(bands, "minima", edges, sigma, outside, coarse)


@step(takes="bands", gives="summary", binned=True)
def pdf(
    bands: xr.DataArray,
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """The probability density of ν in each band. Arguments as for ``l1``."""
    return _histogram(bands, "pdf", edges, sigma, outside, coarse)


def _histogram(
    array: xr.DataArray,
    statistic: str,
    edges: Any = None,
    sigma: Any = None,
    outside: str = "clamp",
    coarse: bool = False,
    gaussian: bool = False,
) -> xr.DataArray:
    """One of "l1", "joint_l1", "peaks", "minima" and "pdf", or a ``gaussian`` field's."""
    kernel: Any = statistic
    dtype, step = None, statistic
    if gaussian:
        checks.choice("statistic", statistic, list(KERNELS))
        kernel, dtype, step = KERNELS[statistic], np.float64, f"gaussian_{statistic}"
    clamp = checks.choice("outside", outside, ("clamp", "drop")) == "clamp"
    bands = Bands.of(array, statistic, sigma, coarse)
    edges = resolve(edges, bands, statistic)
    count, bins = len(bands.use), edges.shape[-1] - 1

    coords: dict[str, Any]
    if statistic == "joint_l1":
        channels = labels.channels(array)
        if len(channels) < 2:
            raise InputError("joint_l1 reads pairs of channels, but there is only one. Use l1.")
        i, j = np.triu_indices(len(channels), 1)
        sizes = {"pair": len(i), "band": count, "snr_i": bins, "snr_j": bins}
        summary = bands.run(kernel, {**sizes}, dtype, edges=edges, clamp=clamp)
        coords = pair_coords(channels, i, j)
        coords |= bin_coords(summary, "snr_i", "pair", edges[i])
        coords |= bin_coords(summary, "snr_j", "pair", edges[j])
    else:
        summary = bands.run(kernel, bands.sizes(snr=bins), dtype, edges=edges, clamp=clamp)
        coords = bin_coords(summary, "snr", "channel", edges)

    ends = np.zeros((2, bins), bool)
    ends[0, 0] = ends[1, -1] = clamp
    for dim in {"snr", "snr_i", "snr_j"}.intersection(summary.dims):
        coords |= {f"{dim}_low_open": (dim, ends[0]), f"{dim}_high_open": (dim, ends[1])}
    return bands.labelled(summary, step, coords, statistic, outside=outside)

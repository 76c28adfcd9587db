"""The ℓ1-norm, peak counts and the joint ℓ1-norm of labelled bands."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import labels, record
from xhos.summaries.bands import Bands
from xhos.summaries.edges import resolve
from xhos.summaries.pairs import pair_coords


def _bin_coords(summary: xr.DataArray, dim: str, over: str, edges: np.ndarray) -> dict[str, Any]:
    """The bins' edges, and their centres as an index where all channels and bands share them."""
    dims = [over, "band", dim]
    coords: dict[str, Any] = {
        f"{dim}_low": labels.along(summary, dims, edges[..., :-1]),
        f"{dim}_high": labels.along(summary, dims, edges[..., 1:]),
    }
    if (edges == edges[0, 0]).all():
        coords[dim] = (edges[0, 0, 1:] + edges[0, 0, :-1]) / 2
    return coords


def histogram(
    array: xr.DataArray,
    statistic: str,
    edges: Any = None,
    sigma: Any = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """One of "l1", "peaks" and "joint_l1"."""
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
        summary = bands.run(statistic, edges, clamp, {**sizes})
        coords = pair_coords(channels, i, j)
        coords |= _bin_coords(summary, "snr_i", "pair", edges[i])
        coords |= _bin_coords(summary, "snr_j", "pair", edges[j])
    else:
        summary = bands.run(statistic, edges, clamp, {"channel": None, "band": count, "snr": bins})
        coords = _bin_coords(summary, "snr", "channel", edges)
        coords["sigma"] = labels.along(summary, ["channel", "band"], bands.sigma)

    ends = np.zeros((2, bins), bool)
    ends[0, 0] = ends[1, -1] = clamp
    for dim in {"snr", "snr_i", "snr_j"}.intersection(summary.dims):
        coords |= {f"{dim}_low_open": (dim, ends[0]), f"{dim}_high_open": (dim, ends[1])}
    summary = labels.assign(summary, coords | {"statistic": labels.text(statistic)})
    summary.name = statistic
    given = None if sigma is None else bands.sigma
    return record.noted(summary, statistic, outside=outside, sigma=given, coarse=bool(coarse))

"""Bin edges in ν: fixed defaults, or frozen once from training maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import alterations, frames, labels
from xhos.summaries.bands import Bands


def _stretched(low: float, high: float, bins: int) -> np.ndarray:
    """Edges that are even in arcsinh ν: linear near zero and logarithmic in the tails."""
    return np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), bins + 1))


#: A band's spread in ν is about 1 where noise rules and tens where signal does; these resolve both.
DEFAULT = {
    "l1": _stretched(-64, 64, 40).round(3) + 0.0,
    "peaks": _stretched(-2, 64, 30).round(3) + 0.0,
    "joint_l1": _stretched(-16, 16, 10).round(3) + 0.0,
    "minima": _stretched(-64, 2, 30).round(3) + 0.0,
    "pdf": _stretched(-64, 64, 40).round(3) + 0.0,
    "minkowski": _stretched(-16, 16, 20).round(3) + 0.0,
}
MAX_BINS = dict.fromkeys(DEFAULT, 1000) | {"joint_l1": 100}
PERCENTILES = (0.1, 99.9)
_FINE = _stretched(-1e6, 1e6, 8192)


def resolve(edges: Any, bands: Bands, statistic: str) -> np.ndarray:
    """The (channel, band, edge) edges that a user's argument stands for."""
    if edges is None:
        edges = DEFAULT[statistic]
    elif isinstance(edges, xr.DataArray) and "frame" in edges.coords:
        frozen, current = frames.frame(edges), frames.frame(bands.array)
        if frozen != current:
            raise InputError(
                f"The edges were frozen in the {frozen} frame, but these bands are in the "
                f"{current} frame. Freeze them from training maps that went through the same steps."
            )
    elif isinstance(edges, int | str):
        raise InputError(
            f"edges must list the bin edges in ν, not {edges!r}: bins never follow the map being "
            "summarised. Use numpy.linspace, or .hos.freeze_edges() on training maps."
        )
    return checks.increasing("edges", bands.spread("edges", edges, extra=1), MAX_BINS[statistic])


def bin_coords(summary: xr.DataArray, dim: str, over: str, edges: np.ndarray) -> dict[str, Any]:
    """The bins' edges, and their centres as an index where all channels and bands share them."""
    dims = [over, "band", dim]
    coords: dict[str, Any] = {
        f"{dim}_low": labels.along(summary, dims, edges[..., :-1]),
        f"{dim}_high": labels.along(summary, dims, edges[..., 1:]),
    }
    if (edges == edges[0, 0]).all():
        coords[dim] = (edges[0, 0, 1:] + edges[0, 0, :-1]) / 2
    return coords


def _percentiles(counts: np.ndarray, percentiles: np.ndarray) -> np.ndarray:
    if not counts.any():
        raise InputError(
            "A band has nothing to freeze edges from. Give more, or less masked, maps."
        )
    below = np.concatenate([[0], np.cumsum(counts)]) / counts.sum() * 100
    first, last = np.flatnonzero(counts)[[0, -1]]
    return np.interp(percentiles, below[first : last + 2], _FINE[first : last + 2])


def freeze_settings(
    statistic: str, bins: int | None = None, percentiles: Sequence[float] = PERCENTILES
) -> tuple[int, np.ndarray]:
    """The number of bins and the two percentiles, checked."""
    checks.choice("statistic", statistic, list(DEFAULT))
    bins = len(DEFAULT[statistic]) - 1 if bins is None else bins
    span = checks.finite("percentiles", percentiles)
    if span.shape != (2,) or not 0 <= span[0] < span[1] <= 100:
        raise InputError(
            f"percentiles must be two rising numbers from 0 to 100, not {percentiles!r}."
        )
    return checks.integer("bins", bins, 1, MAX_BINS[statistic]), span


def freeze_edges(
    array: xr.DataArray,
    statistic: str = "l1",
    bins: int | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    sigma: ArrayLike | None = None,
    coarse: bool = False,
) -> xr.DataArray:
    """Edges for a statistic in ν, such as "l1": even bins between two percentiles of ν.

    Call it once, on the bands of training maps, and pass the result as ``edges`` everywhere.
    It computes lazy bands. ``bins`` defaults to the statistic's usual number.
    """
    return measured_edges(array, statistic, bins, percentiles, sigma, coarse)


def measured_edges(
    array: xr.DataArray,
    statistic: str,
    bins: int | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    sigma: ArrayLike | None = None,
    coarse: bool = False,
    scheduler: str | None = None,
) -> xr.DataArray:
    """The edges of :func:`freeze_edges`, computed by the Dask ``scheduler`` of that name."""
    array = alterations.checked(array)
    bins, span = freeze_settings(statistic, bins, percentiles)
    bands = Bands.of(array, "freeze_edges", sigma, coarse)
    sizes = bands.sizes(snr=len(_FINE) - 1)
    fine = np.broadcast_to(_FINE, (*bands.sigma.shape, len(_FINE)))
    kernel = statistic if statistic in ("peaks", "minima") else "counts"
    counts = bands.run(kernel, sizes, edges=fine, clamp=True)
    total = counts.variable.sum([dim for dim in counts.dims if dim not in sizes], dtype=np.int64)
    rows = total.compute(scheduler=scheduler).values.reshape(-1, len(_FINE) - 1)
    gone = frames.dropped(array)[:, bands.use].ravel()
    ends = np.array(
        [(-1, 1) if no else _percentiles(row, span) for row, no in zip(rows, gone, strict=True)]
    )
    edges = np.linspace(ends[:, 0], ends[:, 1], bins + 1, axis=-1).reshape(
        *bands.sigma.shape, bins + 1
    )
    coords = {"channel": labels.text(labels.channels(array)), "band": bands.numbers}
    frozen = xr.DataArray(edges, coords, ("channel", "band", "edge"), name="edges")
    return frozen.assign_coords(frame=labels.text(frames.frame(array)))

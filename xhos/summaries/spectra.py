"""Auto and cross power spectra of labelled maps."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.flat import Flat
from xhos.maps.geometry import plain_maps, planes
from xhos.maps.healpix import Healpix
from xhos.maps.record import Keyed
from xhos.summaries import coupling
from xhos.summaries.pairs import pair_coords

MAX_BINS = 10_000
DEFAULT_BINS = 16

#: A kernel's name and settings, and each bin's mean ℓ and number of modes.
Estimator = tuple[str, dict[str, Any], np.ndarray, np.ndarray]


def default_edges(grid: Flat | Healpix) -> np.ndarray:
    """On the sphere, even bins up to 2·nside. On the plane, logarithmic ones, none empty."""
    if isinstance(grid, Healpix):
        width = min(max(grid.nside // 4, 1), 40)
        return np.arange(max(width - 3, 2), 2 * grid.nside + 2, width)
    side = max(grid.shape)
    multiples = np.unique(np.round(np.geomspace(1, side // 2 + 1, DEFAULT_BINS + 1))) - 0.5
    return multiples * 2 * np.pi / (side * grid.pixel_radians)


def _bins(ell: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each mode's bin, or −1. One on an edge, give or take rounding, belongs to the bin above."""
    bins = np.searchsorted(edges, ell * (1 + 1e-9), side="right") - 1
    return np.where((ell > 0) & (bins < len(edges) - 1), bins, -1)


def _flat(grid: Flat, edges: np.ndarray, window: Any, channels: int, decouple: bool) -> Estimator:
    ell = np.hypot(*grid.wavenumbers())
    # A column of the half plane stands for its mirror image too, unless it is its own.
    copies = np.broadcast_to(np.where(2 * np.arange(ell.shape[1]) % grid.nx == 0, 1, 2), ell.shape)

    def sums(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(bins.ravel() + 1, values.ravel(), len(edges))[1:]

    bins = _bins(ell, edges)
    modes = sums(bins, copies)
    if not modes.all():
        empty = int(np.argmin(modes))
        raise InputError(
            f"No Fourier mode lies in ℓ = {edges[empty]:g} to {edges[empty + 1]:g}. "
            f"These maps have modes from {ell[ell > 0].min():.0f} to {ell.max():.0f}. "
            "Widen or move the edges."
        )
    means, settings = sums(bins, copies * ell) / modes, dict[str, Any]()
    if window is not None:
        guards = 1 + len(modes) + np.searchsorted(np.sort([*default_edges(grid), edges[0]]), ell)
        others = (bins < 0) & (ell > 0)
        bins[others] = len(modes) + np.unique(guards[others], return_inverse=True)[1]
    weights = np.where(bins < 0, 0, copies / sums(bins, copies)[bins])
    if window is not None:
        unmixing = coupling.on_plane(Keyed(window), Keyed(bins), Keyed(weights), decouple)
        shape = (channels * (channels + 1) // 2, len(modes), unmixing.shape[-1])
        settings = {"window": window, "unmixing": np.broadcast_to(unmixing[:, : len(modes)], shape)}
    positions = np.argsort(bins, axis=None, kind="stable")[np.sum(bins < 0) :]
    settings |= {
        "positions": positions,
        "weights": weights.ravel()[positions] * grid.pixel_radians**2,
        "starts": np.searchsorted(bins.ravel()[positions], np.arange(bins.max() + 2)),
    }
    return "spectra", settings, means, modes


def sphere_matrices(
    maps: xr.DataArray, grid: Healpix, edges: Any, iterations: int, decouple: bool
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The maps' window in RING order, and ``coupling.on_sphere`` for every pair."""
    whole = np.ceil(edges).astype(int)
    if whole[0] < 0 or (np.diff(whole) == 0).any():
        raise InputError("Each bin must hold a whole multipole of 0 or more. Widen or move it.")
    checks.multipole("The highest multipole of edges", int(whole[-1]) - 1, grid.nside)
    window = masks.weights(maps)
    window = None if window is None else grid.canonical(window[:, 0])
    keyed = None if window is None else Keyed(window)
    found = coupling.on_sphere(keyed, grid.nside, tuple(whole.tolist()), iterations, decouple)
    channels = len(labels.channels(maps))
    binning, windows = (
        np.broadcast_to(m, (channels * (channels + 1) // 2, *m.shape[1:])) for m in found
    )
    return window, binning, windows


def cl(
    maps: xr.DataArray,
    edges: Any = None,
    cross: bool = True,
    decouple: bool = True,
    iterations: int = 0,
    keep_mean: bool = False,
) -> xr.DataArray:
    """Band powers of every pair of channels, or of each with itself."""
    grid, channels = plain_maps(maps, "cl"), labels.channels(maps)
    edges = checks.increasing("edges", default_edges(grid) if edges is None else edges, MAX_BINS)
    if edges.ndim > 1:
        raise InputError("edges must be one list of multipoles.")
    options: dict[str, Any] = {
        "decouple": checks.flag("decouple", decouple),
        "iterations": checks.integer("iterations", iterations, 0, 10),
        "keep_mean": checks.flag("keep_mean", keep_mean),
    }
    maps = masks.settled(maps)
    weights = masks.weights(maps)
    settings: dict[str, Any]
    if isinstance(grid, Healpix):
        edges, kernel = np.ceil(edges), "sphere_spectra"
        window, binning, _ = sphere_matrices(maps, grid, edges, int(iterations), decouple)
        settings = {"window": window, "binning": binning, "nested": grid.nested}
        settings |= {"iterations": int(iterations), "keep_mean": keep_mean}
        means, modes = (edges[:-1] + edges[1:] - 1) / 2, np.diff(edges**2)
    elif iterations or keep_mean:
        raise InputError("iterations and keep_mean are for HEALPix maps. Leave them out.")
    else:
        kernel, settings, means, modes = _flat(grid, edges, weights, len(channels), decouple)

    i, j = np.triu_indices(len(channels))
    summary = blocks.apply(
        kernel,
        masks.noted_footprint(maps, grid),
        planes(maps),
        {"pair": len(i), "ell": len(modes)},
        drop=("channel", "noise", "nz", "order", "nside"),
        **settings,
    )
    summary = summary.assign_coords(pair_coords(channels, i, j)).assign_coords(
        ell=means,
        ell_low=("ell", edges[:-1]),
        ell_high=("ell", edges[1:]),
        modes=("ell", modes.astype(int)),
        statistic=labels.text("cl"),
    )
    if not checks.flag("cross", cross):
        summary = summary.isel(pair=np.flatnonzero(i == j))
    tapered = weights is not None and weights.dtype != bool
    options["weights"] = masks.digest(weights, grid) if tapered else None
    return record.noted(summary.rename("cl"), "cl", **options, edges=edges)

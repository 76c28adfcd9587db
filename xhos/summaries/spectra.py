"""Auto and cross power spectra of labelled maps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks, core
from xhos.checks import InputError
from xhos.core.pixels import UNSEEN_BELOW, require_finite
from xhos.maps import blocks, holes, labels, masks, noise_keys, record
from xhos.maps.flat import Flat
from xhos.maps.geometry import OF_MAPS, plain_maps, planes
from xhos.maps.healpix import Healpix
from xhos.maps.record import Keyed
from xhos.summaries import coupling
from xhos.summaries.pairs import pair_coords

MAX_BINS = 10_000
DEFAULT_BINS = 16
#: The settings that a spectrum's record holds.
OPTIONS = ("decouple", "iterations", "keep_mean", "edges")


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


@dataclass(frozen=True)
class _Modes:
    """The half plane's modes: each one's bin and weight, and each bin's count and mean ℓ."""

    bins: Keyed
    weights: Keyed
    counts: np.ndarray
    means: np.ndarray
    settings: dict[str, np.ndarray]


@lru_cache(maxsize=4)
def _modes(grid: Flat, edges: tuple[float, ...], guarded: bool) -> _Modes:
    """If ``guarded``, further bins take every mode outside the edges."""
    ell = np.hypot(*grid.wavenumbers())
    # A column of the half plane stands for its mirror image too, unless it is its own.
    copies = np.broadcast_to(np.where(2 * np.arange(ell.shape[1]) % grid.nx == 0, 1, 2), ell.shape)
    bins = _bins(ell, np.array(edges))

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins.ravel() + 1, values.ravel(), len(edges))[1:]

    if not (counts := sums(copies)).all():
        empty = int(np.argmin(counts))
        raise InputError(
            f"No Fourier mode lies in ℓ = {edges[empty]:g} to {edges[empty + 1]:g}. "
            f"These maps have modes from {ell[ell > 0].min():.0f} to {ell.max():.0f}. "
            "Widen or move the edges."
        )
    means = sums(copies * ell) / counts
    if guarded:
        others = (bins < 0) & (ell > 0)
        guards = np.searchsorted(np.sort([*default_edges(grid), edges[0]]), ell[others])
        bins[others] = len(counts) + np.unique(guards, return_inverse=True)[1]
    weights = np.where(bins < 0, 0, copies / sums(copies)[bins])
    positions = np.argsort(bins, axis=None, kind="stable")[np.sum(bins < 0) :]
    settings = {
        "positions": positions,
        "weights": weights.ravel()[positions] * grid.pixel_radians**2,
        "starts": np.searchsorted(bins.ravel()[positions], np.arange(bins.max() + 2)),
    }
    return _Modes(Keyed(bins), Keyed(weights), counts, means, settings)


@dataclass(frozen=True)
class Estimator:
    """Band powers under ``window``, the declared mask. A map with more holes gets its own."""

    grid: Flat | Healpix
    channels: int
    window: np.ndarray | None
    edges: tuple[float, ...]
    decouple: bool
    iterations: int
    keep_mean: bool

    def _per_pair(self, matrices: np.ndarray) -> np.ndarray:
        return np.broadcast_to(matrices, (math.comb(self.channels + 1, 2), *matrices.shape[1:]))

    def on_sphere(self, window: np.ndarray | None) -> list[np.ndarray]:
        """``coupling.on_sphere`` for every pair."""
        grid: Any = self.grid
        keyed = None if window is None else Keyed(grid.canonical(window[:, 0]))
        edges = tuple(map(int, self.edges))
        found = coupling.on_sphere(keyed, grid.nside, edges, self.iterations, self.decouple)
        return [self._per_pair(matrices) for matrices in found]

    def kernel(self, window: np.ndarray | None) -> Callable[[Any], np.ndarray]:
        if isinstance(self.grid, Healpix):
            return partial(
                core.run,
                "sphere_spectra",
                window=None if window is None else self.grid.canonical(window[:, 0]),
                binning=self.on_sphere(window)[0],
                iterations=self.iterations,
                keep_mean=self.keep_mean,
                nested=self.grid.nested,
            )
        modes = _modes(self.grid, self.edges, window is not None)
        run = partial(core.run, "spectra", **modes.settings)
        if window is None:
            return run
        unmixing = coupling.on_plane(Keyed(window), modes.bins, modes.weights, self.decouple)
        return partial(
            run, window=window, unmixing=self._per_pair(unmixing[:, : len(modes.counts)])
        )

    def __call__(self, block: Any) -> np.ndarray:
        seen, size = block > UNSEEN_BELOW, math.prod(block.shape[1:])
        window = np.ones((1, 1, 1), bool) if self.window is None else self.window
        declared = np.count_nonzero(window) * (size // window.size)
        if np.count_nonzero(seen) == declared * len(block):
            return self.kernel(self.window)(block)
        require_finite(not np.isinf(block).any())
        powers = []
        for row, own in enumerate(core.to_host(seen)):
            if not own.any(axis=(1, 2)).all():
                raise InputError(
                    "A channel of one map is wholly masked, and has no spectrum. Drop it."
                )
            own = own[:1] if (own == own[0]).all() else own
            powers.append(self.kernel(own * window)(block[row : row + 1]))
        return np.concatenate(powers)


def estimator(
    maps: xr.DataArray, edges: Any, decouple: Any, iterations: Any, keep_mean: Any
) -> Estimator:
    """The estimator for these maps, once its settings are known to suit them."""
    grid = plain_maps(maps, "cl")
    edges = checks.increasing("edges", default_edges(grid) if edges is None else edges, MAX_BINS)
    if edges.ndim > 1:
        raise InputError("edges must be one list of multipoles.")
    if isinstance(grid, Healpix):
        edges = np.ceil(edges)
        if edges[0] < 0 or (np.diff(edges) == 0).any():
            raise InputError("Each bin must hold a whole multipole of 0 or more. Widen or move it.")
        checks.multipole("The highest multipole of edges", int(edges[-1]) - 1, grid.nside)
    elif iterations or keep_mean:
        raise InputError("iterations and keep_mean are for HEALPix maps. Leave them out.")
    window = masks.weights(maps)
    found = Estimator(
        grid,
        len(labels.channels(maps)),
        None if window is None or (window == 1).all() else window,
        tuple(edges.tolist()),
        checks.flag("decouple", decouple),
        checks.integer("iterations", iterations, 0, 10),
        checks.flag("keep_mean", keep_mean),
    )
    found.kernel(found.window)  # fails now if the bins do not suit the grid or the mask
    return found


def cl(
    maps: xr.DataArray,
    edges: Any = None,
    cross: bool = True,
    decouple: bool = True,
    iterations: int = 0,
    keep_mean: bool = False,
) -> xr.DataArray:
    """Band powers of every pair of channels, or of each with itself."""
    estimate = estimator(maps, edges, decouple, iterations, keep_mean)
    noise_keys.require_independent_channels(maps)
    channels = labels.channels(maps)
    grid, window, edges = estimate.grid, estimate.window, np.array(estimate.edges)
    if isinstance(grid, Healpix):
        means, modes = (edges[:-1] + edges[1:] - 1) / 2, np.diff(edges**2)
    else:
        means, modes = attrgetter("means", "counts")(_modes(grid, estimate.edges, False))
    i, j = np.triu_indices(len(channels))
    summary = blocks.apply(
        estimate,
        masks.noted_footprint(maps, grid),
        planes(maps),
        {"pair": len(i), "ell": len(modes)},
        drop=("channel", *OF_MAPS),
    )
    summary = labels.assign(summary, {holes.NAME: holes.unrecorded(maps)})
    summary = summary.assign_coords(pair_coords(channels, i, j)).assign_coords(
        ell=means,
        ell_low=("ell", edges[:-1]),
        ell_high=("ell", edges[1:]),
        modes=("ell", modes.astype(int)),
        statistic=labels.text("cl"),
    )
    if not checks.flag("cross", cross):
        summary = summary.isel(pair=np.flatnonzero(i == j))
    tapered = window is not None and window.dtype != bool
    options = {name: getattr(estimate, name) for name in OPTIONS}
    weights = masks.digest(window, grid) if tapered else None
    return record.noted(summary.rename("cl"), "cl", **options, weights=weights)

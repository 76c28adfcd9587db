"""Bins of multipoles: the default edges, and the Fourier modes that fall in each bin of a plane."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xhos.checks import InputError
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.record import Keyed

DEFAULT_BINS = 16


def default_edges(grid: Flat | Healpix) -> np.ndarray:
    """On the sphere, even bins up to 2·nside. On the plane, logarithmic ones, none empty."""
    if isinstance(grid, Healpix):
        width = min(max(grid.nside // 4, 1), 40)
        return np.arange(max(width - 3, 2), 2 * grid.nside + 2, width)
    side = max(grid.shape)
    multiples = np.unique(np.round(np.geomspace(1, side // 2 + 1, DEFAULT_BINS + 1))) - 0.5
    return multiples * 2 * np.pi / (side * grid.pixel_radians)


def half_plane_copies(nx: int) -> np.ndarray:
    """A column of the half plane stands for its mirror image too, unless it is its own."""
    return np.where(2 * np.arange(nx // 2 + 1) % nx == 0, 1, 2)


def _bins(ell: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each mode's bin, or −1. One on an edge, give or take rounding, belongs to the bin above."""
    bins = np.searchsorted(edges, ell * (1 + 1e-9), side="right") - 1
    return np.where((ell > 0) & (bins < len(edges) - 1), bins, -1)


@dataclass(frozen=True)
class Modes:
    """The half plane's modes: each one's bin and weight, and each bin's count and mean ℓ."""

    bins: Keyed
    weights: Keyed
    counts: np.ndarray
    means: np.ndarray
    settings: dict[str, np.ndarray]


@lru_cache(maxsize=4)
def flat_modes(grid: Flat, edges: tuple[float, ...], guarded: bool) -> Modes:
    """If ``guarded``, further bins take every mode outside the edges."""
    ell = np.hypot(*grid.wavenumbers())
    copies = np.broadcast_to(half_plane_copies(grid.nx), ell.shape)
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
    return Modes(Keyed(bins), Keyed(weights), counts, means, settings)

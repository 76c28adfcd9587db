"""Undoing a mask's coupling of modes (MASTER, Hivon et al. 2002). Each is computed once per mask.

A spectrum is taken as constant within each bin. The power outside the bins asked for leaks into
them too, so guard bins are estimated with them and then dropped.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import scipy.fft

from xhos.checks import InputError
from xhos.core.harmonics import Transform, cross_power
from xhos.maps.record import Keyed
from xhos.summaries.modes import half_plane_copies

#: The narrowest guard bin above the edges, in multipoles.
_GUARD_WIDTH = 24
#: The largest share of a band power that may come from beyond the guard bins.
_MOST_LEAK = 0.005


def _inverse(coupling: np.ndarray) -> np.ndarray:
    if not np.isfinite(coupling).all() or np.linalg.cond(coupling) > 1e6:
        raise InputError(
            "The footprint is too small to tell these bins of ℓ apart. Widen the bins, or pass "
            "decouple=False for pseudo-spectra."
        )
    return np.linalg.inv(coupling)


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(zip(*np.triu_indices(count), strict=True))


@lru_cache(maxsize=32)
def on_plane(
    window: Keyed, bins: Keyed, weights: Keyed, decouple: bool, turns: Keyed | None = None
) -> np.ndarray:
    """(pair, bin, bin) from the band powers that ``core``'s spectra gives to the true ones.

    ``bins`` numbers each mode of the half plane, or is −1, and ``weights`` average over a bin.
    A shear's EE − BB couples by the cosine of four times the angle between two modes; for it,
    ``turns`` holds the cosine and the sine of four times each mode's own.
    """
    planes, count = window.values.astype(float), bins.values.max() + 1
    shape, modes = planes.shape[1:], scipy.fft.rfft2(window.values.astype(float))
    factors = np.ones((1, 1, 1)) if turns is None else turns.values
    inverses = []
    for i, j in _pairs(len(planes)):
        shared = max(np.count_nonzero(planes[i] * planes[j]), 1)
        coupling = np.eye(count) * np.sum(planes[i] * planes[j]) / shared
        overlap = scipy.fft.irfft2((modes[i] * modes[j].conj()).real, shape) / shared
        for b in range(count * decouple):
            in_bin = scipy.fft.irfft2((bins.values == b) * factors, shape)
            spread = np.sum(scipy.fft.rfft2(in_bin * overlap).real * factors, axis=0)
            coupling[:, b] = np.bincount(
                bins.values.ravel() + 1, (spread * weights.values).ravel()
            )[1:]
        inverses.append(_inverse(coupling))
    return np.array(inverses)


def flat_windows(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, turns: Keyed | None = None
) -> np.ndarray:
    """The (bin, ℓ_y, ℓ_x) weights of band powers on the true modes of the half plane.

    ``first`` and ``second`` are the masks of two channels, and ``weights`` those of the band powers
    on the masked maps' modes. ``turns`` is as for ``on_plane``.
    """
    shape, factors = first.shape, np.ones((1, 1, 1)) if turns is None else turns.values
    product = scipy.fft.rfft2(first.astype(float)) * scipy.fft.rfft2(second.astype(float)).conj()
    overlap = scipy.fft.irfft2(product.real, shape) / np.count_nonzero(first * second)
    copies = half_plane_copies(shape[1])
    spread = (
        scipy.fft.rfft2(scipy.fft.irfft2(one / copies * factors, shape) * overlap).real
        for one in weights
    )
    return np.array([np.sum(one * factors, axis=0) * copies for one in spread])


def _members(edges: np.ndarray) -> np.ndarray:
    ell = np.arange(edges[-1])
    return ((ell >= edges[:-1, None]) & (ell < edges[1:, None])).astype(float)


def _mode_coupling(mask_spectrum: np.ndarray, rows: int, columns: int, sign: int = 0) -> np.ndarray:
    """From each true multipole below ``columns`` to each pseudo-multipole below ``rows``.

    ``sign`` is 0 for a scalar, +1 for a shear's EE + BB, and −1 for its EE − BB.
    """
    import ducc0

    matrices = np.empty((2 if sign else 1, rows, columns))
    ducc0.misc.experimental.coupling_matrix_rect(mask_spectrum[None], [4 if sign else 0], matrices)
    matrix = matrices[0] + sign * matrices[1] if sign else matrices[0]
    return matrix * (2 * np.arange(columns) + 1)


def least_lmax(edges: Sequence[int], nside: int) -> int:
    """The end of the one guard bin that always lies above ``edges``."""
    return min(edges[-1] + max(edges[-1] - edges[-2], _GUARD_WIDTH), 3 * nside) - 1


@lru_cache(maxsize=8)
def needed_lmax(window: Keyed, nside: int, edges: tuple[int, ...]) -> int:
    """The highest multipole from which ``window`` brings power that matters into any bin.

    What a white spectrum above it adds to a bin is under 0.5%, and under a tenth of its scatter.
    """
    least, highest = least_lmax(edges, nside), 3 * nside - 1
    if least == highest:
        return least
    average = _members(np.array(edges)) / np.diff(edges)[:, None]
    needed = least
    for plane in window.values.astype(np.float32):
        alm = Transform(nside, highest, plane > 0).analysis(plane)
        coupled = average @ _mode_coupling(cross_power(alm, alm, highest), edges[-1], highest + 1)
        above = 1 - np.cumsum(coupled, axis=1) / coupled.sum(axis=1, keepdims=True)
        scatter = np.sqrt(2 / np.diff(np.square(edges)) / np.mean(plane > 0))
        matters = above > np.minimum(_MOST_LEAK, 0.1 * scatter)[:, None]
        needed = max(needed, int(matters.any(axis=0).sum()))
    return needed


def _guarded(edges: np.ndarray, nside: int, lmax: int) -> tuple[np.ndarray, slice]:
    """``edges`` with guard bins from ℓ = 2 up to ``lmax``, and where the bins asked for are."""
    count = -(-max(edges[0] - 2, 0) * 2 // max(edges[1] - edges[0], _GUARD_WIDTH))
    low = np.linspace(2, edges[0], count + 1)[:-1].round()
    high = [edges[-1], least_lmax(edges.tolist(), nside) + 1]
    while high[-1] <= lmax:  # ever wider, since less leaks from further away
        width = 3 * (high[-1] - high[-2]) // 2
        high.append(high[-1] + width if high[-1] + 2 * width <= lmax else lmax + 1)
    wanted = slice(len(low), len(low) + len(edges) - 1)
    return np.unique(np.concatenate([low, edges, high])).astype(int), wanted


@lru_cache(maxsize=8)
def on_sphere(
    window: Keyed | None,
    nside: int,
    edges: tuple[int, ...],
    lmax: int,
    iterations: int,
    decouple: bool,
    sign: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Two (pair, bin, ℓ) arrays: from pseudo-spectra to band powers, and from true spectra.

    ``window`` is (channel, cell) in RING order. With one row, so has each result. The guard bins
    reach ``lmax``, and ``sign`` is 0 for a scalar, or that of BB in a shear's EE ± BB.
    """
    if window is None:
        average = (_members(np.array(edges)) / np.diff(edges)[:, None])[None]
        return average, average
    guarded, wanted = _guarded(np.array(edges), nside, lmax)
    members, lmax = _members(guarded), guarded[-1] - 1
    average, reach = members / np.diff(guarded)[:, None], min(2 * lmax, 3 * nside - 1)
    planes = window.values.astype(float)
    alms = [Transform(nside, reach, p > 0).analysis(p, iterations) for p in planes]
    binnings, windows = [], []
    for i, j in _pairs(len(planes)):
        spectrum = cross_power(alms[i], alms[j], reach)
        coupled = average @ _mode_coupling(spectrum, lmax + 1, lmax + 1, sign)
        plain = np.eye(len(members)) * np.mean(planes[i] * planes[j])
        inverse = _inverse(coupled @ members.T if decouple else plain)[wanted]
        binnings.append(inverse @ average)
        windows.append(inverse @ coupled)
    return np.array(binnings), np.array(windows)

"""Undoing a mask's coupling of modes (MASTER, Hivon et al. 2002). Each is computed once per mask.

A spectrum is taken as constant within each bin. The power outside the bins asked for leaks into
them too, so guard bins are estimated with them and then dropped.
"""

from functools import lru_cache

import numpy as np
import scipy.fft

from xhos.checks import InputError
from xhos.core.harmonics import Transform, cross_power
from xhos.maps.record import Keyed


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
def on_plane(window: Keyed, bins: Keyed, weights: Keyed, decouple: bool) -> np.ndarray:
    """(pair, bin, bin) from the band powers that ``core``'s spectra gives to the true ones.

    ``bins`` numbers each mode of the half plane, or is −1, and ``weights`` average over a bin.
    """
    planes, count = window.values.astype(float), bins.values.max() + 1
    shape, modes = planes.shape[1:], scipy.fft.rfft2(window.values.astype(float))
    inverses = []
    for i, j in _pairs(len(planes)):
        shared = max(np.count_nonzero(planes[i] * planes[j]), 1)
        coupling = np.eye(count) * np.sum(planes[i] * planes[j]) / shared
        overlap = scipy.fft.irfft2((modes[i] * modes[j].conj()).real, shape) / shared
        for b in range(count * decouple):
            spread = scipy.fft.rfft2(scipy.fft.irfft2(bins.values == b, shape) * overlap).real
            coupling[:, b] = np.bincount(
                bins.values.ravel() + 1, (spread * weights.values).ravel()
            )[1:]
        inverses.append(_inverse(coupling))
    return np.array(inverses)


def _guarded(edges: np.ndarray, nside: int) -> tuple[np.ndarray, slice]:
    """``edges`` with guard bins down to ℓ = 2 and one above, and where the bins asked for are."""
    first, last = np.diff(edges)[[0, -1]]
    low = np.linspace(2, edges[0], -(-max(edges[0] - 2, 0) * 2 // max(first, 24)) + 1)[:-1]
    high = [min(edges[-1] + max(last, 24), 3 * nside)] * bool(edges[-1] < 3 * nside)
    wanted = slice(len(low), len(low) + len(edges) - 1)
    return np.concatenate([low.round(), edges, high]).astype(int), wanted


def _members(edges: np.ndarray) -> np.ndarray:
    ell = np.arange(edges[-1])
    return ((ell >= edges[:-1, None]) & (ell < edges[1:, None])).astype(float)


@lru_cache(maxsize=8)
def on_sphere(
    window: Keyed | None, nside: int, edges: tuple[int, ...], iterations: int, decouple: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Two (pair, bin, ℓ) arrays: from pseudo-spectra to band powers, and from true spectra.

    ``window`` is (channel, cell) in RING order. With one row, so has each result.
    """
    import ducc0

    if window is None:
        average = (_members(np.array(edges)) / np.diff(edges)[:, None])[None]
        return average, average
    guarded, wanted = _guarded(np.array(edges), nside)
    members, lmax = _members(guarded), guarded[-1] - 1
    average, reach = members / np.diff(guarded)[:, None], min(2 * lmax, 3 * nside - 1)
    planes = window.values.astype(float)
    alms = [Transform(nside, reach, p > 0).analysis(p, iterations) for p in planes]
    binnings, windows = [], []
    for i, j in _pairs(len(planes)):
        spectrum, matrix = cross_power(alms[i], alms[j], reach), np.empty((1, lmax + 1, lmax + 1))
        ducc0.misc.experimental.coupling_matrix_rect(spectrum[None], [0], matrix)
        coupled = average @ matrix[0] * (2 * np.arange(lmax + 1) + 1)
        plain = np.eye(len(members)) * np.mean(planes[i] * planes[j])
        inverse = _inverse(coupled @ members.T if decouple else plain)[wanted]
        binnings.append(inverse @ average)
        windows.append(inverse @ coupled)
    return np.array(binnings), np.array(windows)

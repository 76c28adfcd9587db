"""Kernels for HEALPix maps, which arrive as (…, 1, cell) and are RING unless ``nested``."""

import itertools
from collections.abc import Sequence

import numpy as np

from xhos.core import rings
from xhos.core.cpu.binning import fold, lookup
from xhos.core.cpu.histograms import RUN, tally
from xhos.core.cpu.jit import U, kernel
from xhos.core.cpu.linear import footprint_mean, subtract
from xhos.core.cpu.memory import aligned
from xhos.core.harmonics import Transform, cross_power
from xhos.core.pixels import UNSEEN_BELOW, require_finite, require_observed


def _centre(plane: np.ndarray, out: np.ndarray, keep_mean: bool = False) -> tuple[float, int]:
    """Write ``plane`` less its mean, and zero where masked. Returns the mean and its count."""
    mean, count = footprint_mean(plane)
    require_finite(np.isfinite(mean))
    subtract(plane, 0.0 if keep_mean else mean, 0.0, out)
    return mean, count


def sphere_bank(
    maps: np.ndarray, filters: Sequence[np.ndarray], iterations: int, nested: bool
) -> np.ndarray:
    """(…, band, 1, cell): the differences of ever smoother maps, then the last with the mean."""
    *leading, _, cells = maps.shape
    nside, planes = rings.nside_of(cells), maps.reshape(-1, cells)
    # Only iterations need the multipoles that every filter removes.
    lmax = 3 * nside if iterations else len(filters[0]) - 1
    out = aligned((len(planes), len(filters) + 1, cells), maps.dtype)
    out[:, 1:] = 0  # the transforms skip the rings that a mask leaves empty
    for plane, levels in zip(planes, out, strict=True):
        plane = rings.in_rings(plane, nested)
        mean, count = _centre(plane, levels[0])
        if iterations and count == cells:  # the published transform, in which the mean takes part
            levels[0], mean = plane, 0.0
        seen = plane > UNSEEN_BELOW if count < cells else None
        transform = Transform(nside, lmax, seen)
        alm = transform.analysis(levels[0], iterations)
        for (fine, smooth), gains in zip(itertools.pairwise(levels), filters, strict=True):
            fine -= transform.synthesis(alm, smooth, gains)
        levels[-1] += mean
        for level in levels:
            if seen is not None:
                np.copyto(level, np.nan, where=~seen)
            if nested:
                level[:] = rings.from_rings(level, nested)
    return out.reshape(*leading, len(filters) + 1, 1, cells)


def sphere_spectra(
    maps: np.ndarray,
    window: np.ndarray | None,
    binning: np.ndarray,
    iterations: int,
    keep_mean: bool,
    nested: bool,
) -> np.ndarray:
    """(sample, pair i ≤ j, bin): ``binning``, over (pair, bin, ℓ), times the pseudo-spectra.

    ``window`` is (channel, cell) in RING order, or has one row for all channels.
    """
    samples, cells = len(maps), maps.shape[-1]
    nside, lmax = rings.nside_of(cells), binning.shape[-1] - 1
    out, centred = np.empty((samples, *binning.shape[:2]), maps.dtype), np.empty(cells, maps.dtype)
    for sample, powers in zip(maps, out, strict=True):
        alms = []
        for c, plane in enumerate(sample[:, 0]):
            weights = None if window is None else window[c % len(window)]
            _centre(rings.in_rings(plane, nested), centred, keep_mean)
            transform = Transform(nside, lmax, None if weights is None else weights > 0)
            if weights is not None:
                centred *= weights
            alms.append(transform.analysis(centred, iterations))
        pairs = itertools.combinations_with_replacement(alms, 2)
        powers[:] = np.einsum("pbl,pl->pb", binning, [cross_power(a, b, lmax) for a, b in pairs])
    return out


def _band_limited(maps: np.ndarray, lmax: int, nested: bool) -> np.ndarray:
    """The maps without their multipoles above ``lmax``."""
    cells = maps.shape[-1]
    out, transform = np.empty_like(maps), Transform(rings.nside_of(cells), lmax)
    for plane, limited in zip(maps.reshape(-1, cells), out.reshape(-1, cells), strict=True):
        mean, _ = _centre(rings.in_rings(plane, nested), limited)
        transform.synthesis(transform.analysis(limited), limited)
        limited[:] = np.where(
            plane > UNSEEN_BELOW, rings.from_rings(limited, nested) + mean, np.nan
        )
    return out


@kernel()
def _gather(planes: np.ndarray, cells: np.ndarray, out: np.ndarray) -> int:
    """Returns the most holes in any patch."""
    most, blank = 0, out.dtype.type(np.nan)
    for n, p, c in np.ndindex(out.shape[:3]):
        plane, wanted, patch, holes = planes[n, c, 0], cells[p], out[n, p, c], 0
        for i in range(U(len(wanted))):
            patch[i] = plane[np.uint32(wanted[i])]
        for i in range(U(len(wanted))):
            seen = (patch[i] > UNSEEN_BELOW) | (patch[i] == -np.inf)
            patch[i] = patch[i] if seen else blank
            holes += not seen
        most = max(most, holes)
    return most


def patches(
    maps: np.ndarray, cells: np.ndarray, lmax: int | None, nested: bool, least: float = 0.0
) -> np.ndarray:
    """(sample, patch, channel, y, x) values at (patch, y, x) ``cells``, in the maps' own order."""
    maps = maps if lmax is None else _band_limited(maps, lmax, nested)
    out = aligned((len(maps), len(cells), maps.shape[1], cells[0].size), maps.dtype)
    holes = _gather(maps, cells.reshape(len(cells), -1), out)
    require_observed(np.array(1 - holes / cells[0].size), least)
    return out.reshape(*out.shape[:3], *cells.shape[1:])


@kernel()
def _extrema(
    plane: np.ndarray,
    sign: float,
    starts: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    out: np.ndarray,
) -> bool:
    heights, is_peak, infinite = np.empty(RUN, plane.dtype), np.empty(RUN, np.uint8), False
    for run in range(len(offsets)):
        for start in range(starts[run], starts[run + 1], RUN):
            size, here, count = U(min(RUN, starts[run + 1] - start)), U(start), U(0)
            for i in range(size):
                is_peak[i] = plane[here + i] > UNSEEN_BELOW
                infinite |= abs(plane[here + i]) == np.inf
            for offset in offsets[run]:
                there = U(start + offset)
                for i in range(size):  # no comparison with a masked (NaN) pixel holds
                    is_peak[i] &= sign * plane[here + i] > sign * plane[there + i]
            for i in range(size):
                heights[count] = plane[here + i]
                count += U(is_peak[i])
            tally(heights[:count], table, edges, out)
    return not infinite


def sphere_extrema(
    bands: np.ndarray,
    use: np.ndarray,
    edges: np.ndarray,
    sigma: np.ndarray,
    clamp: bool,
    minima: bool,
    nested: bool,
) -> np.ndarray:
    """Peaks or ``minima`` among all neighbours, counted per (sample, channel, band, bin)."""
    tables, levels = lookup(edges * sigma[..., None])
    runs = rings.neighbour_runs(rings.nside_of(bands.shape[-1]))
    sign = bands.dtype.type(-1 if minima else 1)
    slots = np.zeros((len(bands), *sigma.shape, edges.shape[-1] + 2), np.int32)
    for n, c, b in np.ndindex(slots.shape[:3]):
        plane = rings.in_rings(bands[n, c, use[b], 0], nested)
        require_finite(_extrema(plane, sign, *runs, tables[c, b], levels[c, b], slots[n, c, b]))
    return fold(slots, clamp)

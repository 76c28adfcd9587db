"""The ℓ1-norm, counts of peaks, minima and pixels, of wavelet bands.

Each takes (sample, channel, band, y, x) ``bands``, the positions ``use`` of the bands to read, and
for those bands (channel, band, edge) ``edges`` in ν and a (channel, band) ``sigma``.
"""

from functools import partial

import numpy as np

from xhos.core import shapes
from xhos.core.cpu.binning import fold, lookup, slot
from xhos.core.cpu.jit import U, kernel
from xhos.core.pixels import UNSEEN_BELOW, require_finite

#: Neighbouring pixels often share a bin. Taking turns over copies of the histogram lets their
#: additions overlap.
COPIES = 8
#: Pixels per pass, so that scratch arrays stay in the first-level cache.
RUN = 1024


def _planes(bands: np.ndarray) -> np.ndarray:
    return bands.reshape(*bands.shape[:3], bands.shape[3] * bands.shape[4])


@kernel()
def _sum_plane(plane: np.ndarray, table: np.ndarray, edges: np.ndarray, sums: np.ndarray) -> None:
    size, copies = U(plane.size), U(COPIES)
    for group in range(size // copies):
        for copy in range(COPIES):
            value = plane[group * copies + U(copy)]
            sums[slot(value, table, edges) * copies + U(copy)] += abs(value)
    for i in range(size - size % copies, size):
        sums[slot(plane[i], table, edges) * copies] += abs(plane[i])


@kernel()
def _collect(sums: np.ndarray, out: np.ndarray) -> None:
    """Add up the copies of each slot into ``out``, and clear them."""
    for k in range(U(len(out))):
        total = 0.0
        for copy in range(U(COPIES)):
            total += sums[k * U(COPIES) + copy]
        out[k] = total
    sums[:] = 0.0


@kernel()
def _l1(
    planes: np.ndarray, use: np.ndarray, table: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    sums = np.zeros(out.shape[-1] * COPIES)
    for n in range(len(planes)):
        for c in range(planes.shape[1]):
            for b in range(len(use)):
                _sum_plane(planes[n, c, use[b]], table[c, b], edges[c, b], sums)
                _collect(sums, out[n, c, b])


def l1(
    bands: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """Σ|ν| per (sample, channel, band, bin)."""
    levels = lookup(edges * sigma[..., None])
    slots = np.empty((len(bands), *sigma.shape, edges.shape[-1] + 2))
    _l1(_planes(bands), use, *levels, slots)
    require_finite(np.isfinite(slots[..., :-1]).all())
    return (fold(slots, clamp) / sigma[..., None]).astype(bands.dtype)


@kernel(inline="always")
def tally(values: np.ndarray, table: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    for i in range(U(len(values))):
        out[slot(values[i], table, edges)] += 1


@kernel()
def _peaks_plane(
    plane: np.ndarray, interior: np.ndarray, nx: int, heights: np.ndarray, is_peak: np.ndarray
) -> int:
    """Gather a raveled map's peaks in ``heights``. Returns their number, or −1 for infinity."""
    one, row, count, infinite = U(1), U(nx), U(0), False
    for i in range(U(plane.size)):
        infinite |= abs(plane[i]) == np.inf
    for start in range(nx + 1, plane.size - nx - 1, RUN):
        size = U(min(RUN, plane.size - nx - 1 - start))
        here, above, below = U(start), U(start) - row, U(start) + row
        for i in range(size):
            v = plane[here + i]  # no comparison with a masked (NaN) pixel holds
            peak = interior[here + i] & (v > plane[here - one + i]) & (v > plane[here + one + i])
            peak &= (v > plane[above - one + i]) & (v > plane[above + one + i])
            peak &= (v > plane[below - one + i]) & (v > plane[below + one + i])
            peak &= (v > plane[above + i]) & (v > plane[below + i])
            is_peak[i] = peak & (v > UNSEEN_BELOW)
        for i in range(size):  # without a branch, which would be mispredicted at every peak
            heights[count] = plane[here + i]
            count += U(is_peak[i])
    return -1 if infinite else int(np.int64(count))


@kernel()
def _peaks(
    planes: np.ndarray,
    interior: np.ndarray,
    minima: bool,
    use: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    out: np.ndarray,
) -> bool:
    heights, is_peak = np.empty(interior.size // 4 + 1, planes.dtype), np.empty(RUN, np.uint8)
    inside, nx = interior.reshape(interior.size), interior.shape[1]
    for n in range(len(planes)):
        for c in range(planes.shape[1]):
            for b in range(len(use)):
                plane = planes[n, c, use[b]]
                count = _peaks_plane(-plane if minima else plane, inside, nx, heights, is_peak)
                if count < 0:
                    return False
                values = -heights[:count] if minima else heights[:count]
                tally(values, table[c, b], edges[c, b], out[n, c, b])
    return True


def _extrema(
    bands: np.ndarray,
    use: np.ndarray,
    edges: np.ndarray,
    sigma: np.ndarray,
    clamp: bool,
    minima: bool,
) -> np.ndarray:
    """Pixels above or below eight observed neighbours, per (sample, channel, band, bin)."""
    levels = lookup(edges * sigma[..., None])
    slots = np.zeros((len(bands), *sigma.shape, edges.shape[-1] + 2), np.int32)
    interior = np.zeros(bands.shape[-2:], bool)
    interior[1:-1, 1:-1] = True
    require_finite(_peaks(_planes(bands), interior, minima, use, *levels, slots))
    return fold(slots, clamp)


peaks = partial(_extrema, minima=False)
minima = partial(_extrema, minima=True)


@kernel()
def _counts(
    planes: np.ndarray, use: np.ndarray, table: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    for n in range(len(planes)):
        for c in range(planes.shape[1]):
            for b in range(len(use)):
                tally(planes[n, c, use[b]], table[c, b], edges[c, b], out[n, c, b])


def counts(
    bands: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """Observed pixels, counted per (sample, channel, band, bin)."""
    levels = lookup(edges * sigma[..., None])
    slots = np.zeros((len(bands), *sigma.shape, edges.shape[-1] + 2), np.int32)
    require_finite(not np.isinf(bands).any())
    _counts(_planes(bands), use, *levels, slots)
    return fold(slots, clamp)


def pdf(
    bands: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """The probability density of the observed pixels, per (sample, channel, band, bin)."""
    return shapes.density(counts(bands, use, edges, sigma, clamp), edges).astype(bands.dtype)

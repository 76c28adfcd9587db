"""The joint ℓ1-norm of pairs of channels.

Its grids are coarse, so a pixel finds its bin by vector comparisons with every edge. Each axis has
one more bin at its end, for masked and dropped pixels.
"""

import numpy as np

from xhos.core.cpu.jit import U, kernel
from xhos.core.cpu.memory import aligned
from xhos.core.pixels import UNSEEN_BELOW, require_finite, rounded_up

W = np.uint32
#: Copies of each grid, taken in turn, so that additions to one cell overlap.
COPIES = 4
#: Pixels per pass, so that scratch arrays stay in the first-level cache.
RUN = 1024
#: Pixels summed in the maps' own precision before the sums move to float64.
FLUSH = 8 * RUN
#: Inner edges compared in one pass; ten bins have nine.
GROUP = 9


@kernel()
def _locate(
    values: np.ndarray,
    limits: np.ndarray,
    scale: float,
    spare: int,
    bins: np.ndarray,
    weights: np.ndarray,
) -> bool:
    """Each pixel's bin and ½|ν|. ``limits`` holds the two ends, then the inner edges."""
    size, low, high, infinite = U(len(values)), limits[0], limits[1], False
    for i in range(size):
        v = values[i]
        bins[i], weights[i] = 0, abs(v) * scale
        infinite |= abs(v) == np.inf
    for k in range(2, len(limits), GROUP):
        e0, e1, e2, e3, e4 = limits[k], limits[k + 1], limits[k + 2], limits[k + 3], limits[k + 4]
        e5, e6, e7, e8 = limits[k + 5], limits[k + 6], limits[k + 7], limits[k + 8]
        for i in range(size):
            v, position = values[i], bins[i]
            for step, edge in enumerate((e0, e1, e2, e3, e4, e5, e6, e7, e8)):
                position = W(k - 1 + step) if v >= edge else position
            bins[i] = position if (v >= low) & (v < high) else W(spare)
    return not infinite


@kernel()
def _add_pair(
    bins: np.ndarray, weights: np.ndarray, c: int, d: int, run: int, side: int, sums: np.ndarray
) -> None:
    """Add a run of channels ``c`` and ``d`` to their grid, using the last rows as scratch."""
    first, second, last, size, copies = U(c), U(d), U(len(bins) - 1), U(run), U(COPIES)
    for i in range(size):
        bins[last, i] = W(W(bins[first, i] * W(side)) + bins[second, i]) * W(COPIES)
        weights[last, i] = weights[first, i] + weights[second, i]
    for group in range(size // copies):
        for copy in range(COPIES):
            at = group * copies + U(copy)
            sums[bins[last, at] + U(copy)] += weights[last, at]
    for i in range(size - size % copies, size):
        sums[bins[last, i]] += weights[last, i]


@kernel()
def _flush(sums: np.ndarray, totals: np.ndarray) -> None:
    """Move the copies of each cell into its float64 total."""
    for cell in range(U(len(totals))):
        at = cell * U(COPIES)
        totals[cell] += (sums[at] + sums[at + U(1)]) + (sums[at + U(2)] + sums[at + U(3)])
    for i in range(U(len(sums))):
        sums[i] = 0


@kernel()
def _joint(
    planes: np.ndarray,
    use: np.ndarray,
    limits: np.ndarray,
    scale: np.ndarray,
    bins: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> bool:
    channels, size, spare = planes.shape[1], planes.shape[3], out.shape[-1]
    pairs, side = out.shape[1], spare + 1
    sums, totals = np.zeros((pairs, side**2 * COPIES), planes.dtype), np.zeros((pairs, side**2))
    finite = True
    for n in range(len(planes)):
        for b in range(len(use)):
            for start in range(0, size, RUN):
                run = min(RUN, size - start)
                for c in range(channels):
                    values = planes[n, c, use[b], start : start + run]
                    finite &= _locate(values, limits[c, b], scale[c, b], spare, bins[c], weights[c])
                pair = 0
                for c in range(channels):
                    for d in range(c + 1, channels):
                        _add_pair(bins, weights, c, d, run, side, sums[pair])
                        pair += 1
                if (start + RUN) % FLUSH == 0 or start + run == size:
                    _flush(sums.reshape(sums.size), totals.reshape(totals.size))
            for pair in range(pairs):
                for i in range(spare):
                    for j in range(spare):
                        out[n, pair, b, i, j] = totals[pair, U(i * side + j)]
            totals[:] = 0
    return finite


def _limits(levels: np.ndarray, clamp: bool, dtype: np.dtype) -> np.ndarray:
    """The two ends, then the inner edges in whole groups."""
    inner = levels.shape[-1] - 2
    limits = np.full((*levels.shape[:-1], 2 + GROUP * max(1, -(-inner // GROUP))), np.nan)
    limits[..., :2] = (UNSEEN_BELOW, np.inf) if clamp else levels[..., [0, -1]]
    limits[..., 2 : 2 + inner] = levels[..., 1:-1]
    return rounded_up(limits, dtype)


def joint_l1(
    bands: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """Σ ½(|ν_i| + |ν_j|) per (sample, pair i < j, band, bin, bin)."""
    samples, channels, count, ny, nx = bands.shape
    side, dtype = edges.shape[-1] - 1, bands.dtype
    out = np.empty((samples, channels * (channels - 1) // 2, len(use), side, side), dtype)
    limits = _limits(edges * sigma[..., None], clamp, dtype)
    scale = np.ascontiguousarray(0.5 / sigma, dtype)
    scratch = (aligned((channels + 1, RUN), np.dtype(kind)) for kind in (W, dtype))
    require_finite(
        _joint(bands.reshape(samples, channels, count, ny * nx), use, limits, scale, *scratch, out)
    )
    return out

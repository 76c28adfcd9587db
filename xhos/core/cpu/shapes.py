"""Minkowski functionals and moments of bands, from central differences.

``histograms`` describes the arguments. A pixel counts if the 13 that its derivatives read are
observed.
"""

import numpy as np

from xhos.core import shapes
from xhos.core.cpu.binning import lookup, slot
from xhos.core.cpu.jit import U, kernel
from xhos.core.pixels import require_finite


@kernel()
def _derivatives(plane: np.ndarray, y: int, scale: float, out: np.ndarray) -> None:
    """Rows of ν, |∇ν|², ∇²ν and |∇ν|³ × curvature along row ``y``; NaN if masked."""
    far_up = plane[y - 2]
    up = plane[y - 1]
    row = plane[y]
    down = plane[y + 1]
    far_down = plane[y + 2]
    for i in range(U(out.shape[1])):
        left, x, right = i + U(1), i + U(2), i + U(3)
        dx, dy = scale / 2 * (row[right] - row[left]), scale / 2 * (down[x] - up[x])
        dxx = scale / 4 * ((row[i + U(4)] - row[x]) - (row[x] - row[i]))
        dyy = scale / 4 * ((far_down[x] - row[x]) - (row[x] - far_up[x]))
        dxy = scale / 4 * ((down[right] - down[left]) - (up[right] - up[left]))
        out[0, i], out[1, i], out[2, i] = scale * row[x], dx * dx + dy * dy, dxx + dyy
        out[3, i] = 2 * dx * dy * dxy - dx * dx * dyy - dy * dy * dxx


@kernel()
def _contours(
    bands: np.ndarray,
    use: np.ndarray,
    sigma: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    out: np.ndarray,
) -> None:
    fields = np.empty((4, max(bands.shape[4] - 4, 0)))
    for n, c, b in np.ndindex(out.shape[:3]):
        plane, sums, cells, levels = bands[n, c, use[b]], out[n, c, b], table[c, b], edges[c, b]
        for y in range(2, len(plane) - 2):
            _derivatives(plane, y, 1 / sigma[c, b], fields)
            for i in range(U(fields.shape[1])):
                if not np.isnan(fields[3, i]):
                    at = slot(plane[y, i + U(2)], cells, levels)
                    sums[at, 0] += 1
                    sums[at, 1] += np.sqrt(fields[1, i])
                    sums[at, 2] += fields[3, i] / fields[1, i] if fields[1, i] else 0.0


def minkowski(
    bands: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray
) -> np.ndarray:
    """V0, V1 and V2 per (sample, channel, band, functional, bin)."""
    require_finite(not np.isinf(bands).any())
    levels = shapes.halved(edges) * sigma[..., None]
    sums = np.zeros((len(bands), *sigma.shape, levels.shape[-1] + 2, 3))
    _contours(bands, use, np.array(sigma), *lookup(levels), sums)
    return shapes.functionals(sums[..., :-1, :], edges).astype(bands.dtype)


@kernel()
def _products(bands: np.ndarray, use: np.ndarray, sigma: np.ndarray, out: np.ndarray) -> None:
    fields = np.empty((4, max(bands.shape[4] - 4, 0)))
    for n, c, b in np.ndindex(out.shape[:3]):
        plane, sums = bands[n, c, use[b]], out[n, c, b]
        for y in range(2, len(plane) - 2):
            _derivatives(plane, y, 1 / sigma[c, b], fields)
            for i in range(U(fields.shape[1])):
                if not np.isnan(fields[3, i]):
                    v, s, lap = fields[0, i], fields[1, i], fields[2, i]
                    v2, v3 = v * v, v * v * v
                    terms = (
                        1.0,
                        v,
                        v2,
                        s,
                        v3,
                        v2 * lap,
                        s * lap,
                        v2 * v2,
                        v3 * lap,
                        v * s * lap,
                        s * s,
                    )
                    for k, term in enumerate(terms):
                        sums[k] += term


def moments(bands: np.ndarray, use: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """The nine moments per (sample, channel, band, moment)."""
    require_finite(not np.isinf(bands).any())
    sums = np.zeros((len(bands), *sigma.shape, len(shapes.MOMENTS) + 2))
    _products(bands, use, np.array(sigma), sums)
    return shapes.moments(sums).astype(bands.dtype)

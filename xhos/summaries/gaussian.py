"""The ℓ1-norm and the joint ℓ1-norm that a Gaussian field with the maps' own spectra would give.

A band's covariance between channels is its filter's integral over their spectra, and for a Gaussian
field it fixes both statistics.
"""

from typing import Any

import numpy as np
from scipy import special

from xhos import core
from xhos.core.pixels import UNSEEN_BELOW, require_finite

#: Standard deviations that stand for infinity.
_FAR = 40.0


def _density(x: Any) -> np.ndarray:
    return np.exp(-np.square(x) / 2) / np.sqrt(2 * np.pi)


def _standard(edges: np.ndarray, spread: float, clamp: bool) -> np.ndarray:
    limits = (edges / max(spread, 1e-30)).clip(-_FAR, _FAR)
    return np.array([-_FAR, *limits[1:-1], _FAR]) if clamp else limits


def _weighted_cells(first: np.ndarray, second: np.ndarray, correlation: float) -> np.ndarray:
    """The integral of |x| over each cell of a grid, for unit normal x and y."""
    width = np.sqrt(max(1 - correlation**2, 1e-12))

    def integral(x: Any) -> np.ndarray:
        """Of x·φ(x)·P(y < each edge, given x), up to a constant."""
        below = special.ndtr((second - correlation * x) / width)
        other = special.ndtr((x - correlation * second) / width)
        return -_density(x) * below - correlation * _density(second) * other

    signed = np.sign(first)[:, None] * (integral(first[:, None]) - integral(0.0))
    return np.diff(np.diff(signed, axis=0), axis=1)


def _planes(block: Any, use: np.ndarray, sigma: np.ndarray) -> Any:
    """Each sample's and band's position, its (channel, pixel) ν, and where that is observed."""
    bands = core.to_host(block)
    require_finite(not np.isinf(bands).any())
    for n, b in np.ndindex(len(bands), len(use)):
        values = bands[n, :, use[b]].reshape(len(sigma), -1)
        seen = values > UNSEEN_BELOW
        yield n, b, np.where(seen, values, 0) / sigma[:, b, None], seen


def l1(block: Any, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool) -> Any:
    out = np.zeros((len(block), *sigma.shape, edges.shape[-1] - 1))
    for n, b, nu, seen in _planes(block, use, sigma):
        for c, count in enumerate(seen.sum(axis=1)):
            spread = np.sqrt(nu[c] @ nu[c] / max(count, 1))
            limits = _standard(edges[c, b], spread, clamp)
            below = np.sign(limits) * (_density(0) - _density(limits))  # ∫|x|φ from zero
            out[n, c, b] = count * spread * np.diff(below)
    return out


def joint_l1(block: Any, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool) -> Any:
    pairs, bins = np.transpose(np.triu_indices(len(sigma), 1)), edges.shape[-1] - 1
    out = np.zeros((len(block), len(pairs), len(use), bins, bins))
    for n, b, nu, seen in _planes(block, use, sigma):
        for position, pair in enumerate(pairs):
            both = nu[pair][:, seen[pair].all(axis=0)]
            moments = both @ both.T / max(both.shape[1], 1)
            spreads = np.sqrt(np.diag(moments))
            x, y = (_standard(edges[c, b], s, clamp) for c, s in zip(pair, spreads, strict=True))
            rho = moments[0, 1] / max(spreads.prod(), 1e-300)
            cells = _weighted_cells(x, y, rho), _weighted_cells(y, x, rho).T
            out[n, position, b] = both.shape[1] / 2 * np.tensordot(spreads, cells, 1)
    return out


KERNELS = {"l1": l1, "joint_l1": joint_l1}

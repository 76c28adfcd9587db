"""Per-mock scores of (mock, draw, parameter) draws against (mock, parameter) true values."""

import numpy as np
from scipy import special

from xhos.diagnostics.merit import covariance

_NEIGHBOUR = 3
_MOST_DRAWS = 1000


def _share(below: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rank among the draws (axis 1), jittered so that a true posterior's is uniform."""
    count = below.sum(axis=1)
    return (count + rng.random(count.shape)) / (below.shape[1] + 1)


def sbc_ranks(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulation-based calibration (Talts et al. 2018): the share of draws below the truth."""
    return _share(draws < truth[:, None], rng)


def tarp_levels(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """TARP-DRP (Lemos et al. 2023): the share of draws nearer a random point than the truth is."""
    low, high = np.quantile(draws[:, :10], [0.001, 0.999], axis=(0, 1))
    span = np.maximum(high - low, 1e-300)
    reference = low + span * rng.random(truth.shape)
    to_draws = np.sum(((draws - reference[:, None]) / span) ** 2, axis=-1)
    return _share(to_draws < np.sum(((truth - reference) / span) ** 2, axis=-1)[:, None], rng)


def _log_density(draws: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A nearest-neighbour estimate at each point from its own draws, up to one shared constant."""
    size = draws.shape[-1]
    factor = np.linalg.cholesky(covariance(draws) + 1e-12 * np.eye(size))
    offsets = (draws - points[:, None]) @ np.linalg.inv(factor).swapaxes(-1, -2)
    nearest = min(_NEIGHBOUR, draws.shape[1]) - 1
    squared = np.partition(np.sum(offsets**2, axis=-1), nearest, axis=1)[:, nearest]
    return -size / 2 * np.log(squared + 1e-300) - np.linalg.slogdet(factor)[1]


def information_gains(
    draws: np.ndarray, truth: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """ln posterior − ln prior at the truth, in nats.

    The mean of all posteriors stands for the prior, and both densities come from one estimator,
    so a posterior that ignores its observation scores zero whatever its shape.
    """
    draws = draws[:, :_MOST_DRAWS]
    mocks, count, size = draws.shape
    pool = draws[rng.choice(mocks, 2**17, p=weights), rng.integers(count, size=2**17)]
    # The gain does not depend on the coordinates; these have no edges to bias the neighbours.
    grid = np.linspace(-4, 4, 81)
    knots = np.quantile(pool, special.ndtr(grid), axis=0)

    def smooth(values: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(values[..., i], knots[:, i], grid) for i in range(size)], -1)

    pool, gains = smooth(pool), []
    for start in range(0, mocks, 256):
        own, points = smooth(draws[start : start + 256]), smooth(truth[start : start + 256])
        prior = pool[rng.integers(len(pool), size=own.shape[:2])]
        gains.append(_log_density(own, points) - _log_density(prior, points))
    return np.concatenate(gains)

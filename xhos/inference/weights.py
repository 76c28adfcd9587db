"""Weights that turn a design of cosmologies into a prior."""

import numpy as np
from scipy import optimize, special
from scipy.spatial import KDTree

from xhos.inference.priors import Prior

_PRIOR_DRAWS = 2**14
_REFERENCE_POINTS = 4096


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective number of points."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def _shares(prior: Prior, theta: np.ndarray) -> np.ndarray:
    """Points on the unit cube of the prior's marginal distribution functions."""
    return special.ndtr(prior.to_latent(theta))


def _density_ratio(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Prior draws per design point, in a ball around each point.

    Both are counted in the same ball, so the part of it beyond the prior's edge cancels.
    """
    reference = np.random.default_rng(0).permutation(points)[:_REFERENCE_POINTS]
    neighbours = max(2, round(np.sqrt(len(reference)) / 2))
    ratio = []
    for chunk in np.array_split(points, -(-len(points) // 256)):
        near, far = ((to**2).sum(axis=1) - 2 * chunk @ to.T for to in (reference, draws))
        radius = np.partition(near, neighbours, axis=1)[:, neighbours, None]
        ratio.append((far <= radius).sum(axis=1) + 0.5)
    return np.concatenate(ratio)


def _match_moments(weights: np.ndarray, points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The least change to ``weights`` that gives the points the draws' means and covariances.

    This takes out the bias that the balls' size leaves where the design's density is steep.
    """

    def moments(u: np.ndarray) -> np.ndarray:
        i, j = np.triu_indices(u.shape[1])
        return np.hstack([u - 0.5, (u[:, i] - 0.5) * (u[:, j] - 0.5)])

    target = moments(draws)
    excess = (moments(points) - target.mean(axis=0)) / target.std(axis=0)
    ridge = 2 / len(points)

    def dual(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.log(weights) + excess @ tilt
        value = special.logsumexp(logits) + ridge * tilt @ tilt / 2
        return value, special.softmax(logits) @ excess + ridge * tilt

    tilt = optimize.minimize(dual, np.zeros(excess.shape[1]), jac=True, method="L-BFGS-B").x
    return special.softmax(np.log(weights) + excess @ tilt)


def prior_weights(prior: Prior, design: np.ndarray) -> np.ndarray:
    """Prior density over design density at distinct (point, parameter) rows, summing to one."""
    inside = prior.contains(design)
    weights = inside / max(inside.sum(), 1)
    if inside.sum() > 4:
        points = _shares(prior, design[inside])
        draws = _shares(prior, prior.sample(_PRIOR_DRAWS).values)
        weights[inside] = _match_moments(_density_ratio(points, draws), points, draws)
    return weights


def uncovered_share(prior: Prior, design: np.ndarray) -> float:
    """The share of the prior that is farther from the design than the design's own spacing."""
    points = _shares(prior, design[prior.contains(design)])
    tree = KDTree(points)
    distance, nearest = tree.query(_shares(prior, prior.sample(2048).values))
    spacing = tree.query(points[nearest], k=[min(6, len(points))])[0][:, 0]
    return float(np.mean(distance > 1.25 * spacing))

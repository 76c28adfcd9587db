"""A linear compressor, for vectors that follow the parameters smoothly and have few simulations.

It is the estimator that is best for Gaussian features at the centre of the design (MOPED, Heavens
et al. 2000), with slopes and covariance from a quadratic fit to the training set.
"""

import numpy as np

from xhos.checks import InputError
from xhos.inference import grouping, regression

_FOLDS = 10
#: Added to the variance of each standardised feature, for combinations that never vary.
_FLOOR = 1e-8


def _estimator(theta: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(feature, parameter) weights."""
    slopes, scatter, _ = regression.slopes_and_scatter(theta, x)
    pulls = np.linalg.solve(scatter.T @ scatter / len(x) + _FLOOR * np.eye(x.shape[1]), slopes.T)
    return pulls @ np.linalg.inv(slopes @ pulls + np.eye(len(slopes)))


def samples_needed(features: int) -> int:
    """The fewest training samples from which weights for so many features are fitted."""
    return 2 * features + 20


def compression(theta: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and each row's summary by weights that were fitted without its cosmology.

    A flow that learned from those is not over-confident, as it would be from the fit's own rows.
    """
    if len(x) < samples_needed(x.shape[1]):
        raise InputError(
            f"The linear compressor needs twice as many training samples as features, and has "
            f'{len(x):,} for {x.shape[1]:,}. Use fewer bins, or compressor="vmim".'
        )
    x, theta = x.astype(float), (theta - theta.mean(axis=0)) / theta.std(axis=0)
    folds = grouping.numbered(theta) % _FOLDS
    summaries = np.empty(theta.shape)
    for fold in np.unique(folds):
        held = folds == fold
        summaries[held] = x[held] @ _estimator(theta[~held], x[~held])
    return _estimator(theta, x), summaries

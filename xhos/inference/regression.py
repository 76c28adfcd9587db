"""Regressions of a mean on the parameters, by least squares.

The emulator, Fisher information, the forecast of a cut and the linear compressor all fit with
these. ``offsets`` are (row, parameter) values in units of about the design's width.
"""

import numpy as np
from scipy import linalg


def products(offsets: np.ndarray) -> np.ndarray:
    """The (row, pair) products of each two columns, squares included."""
    first, second = np.triu_indices(offsets.shape[1])
    return offsets[:, first] * offsets[:, second]


def linear_terms(offsets: np.ndarray) -> np.ndarray:
    """The (row, term) values of 1 and of each offset."""
    return np.column_stack([np.ones(len(offsets)), offsets])


def quadratic_terms(offsets: np.ndarray) -> np.ndarray:
    """The linear terms, and then the products."""
    return np.hstack([linear_terms(offsets), products(offsets)])


def affordable_terms(offsets: np.ndarray) -> np.ndarray:
    """The quadratic terms if there are two distinct points for each, or else the linear ones."""
    terms = quadratic_terms(offsets)
    if len(np.unique(offsets, axis=0)) >= 2 * terms.shape[1]:
        return terms
    return linear_terms(offsets)


def coefficients(
    terms: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The (term, feature) fit to (row, feature) values, with a weight for each row."""
    if weights is not None:
        roots = np.sqrt(weights)[:, None]
        terms, values = terms * roots, values * roots
    return np.linalg.lstsq(terms, values)[0]


def residuals(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What a fit in the (row, term) ``terms`` leaves of ``values``."""
    basis = linalg.orth(terms)
    return values - basis @ (basis.T @ values)


def slopes_and_scatter(
    offsets: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit (row, feature) values in the affordable terms.

    Returns
    -------
    The (parameter, feature) slopes at zero offset; the rows' scatter about the fit, enlarged by
    what the fit took from it; and the slopes' covariance for a feature of unit scatter.
    """
    terms, linear = affordable_terms(offsets), slice(1, 1 + offsets.shape[1])
    fitted, rows = coefficients(terms, values), len(values)
    scatter = (values - terms @ fitted) * np.sqrt((rows - 1) / max(rows - len(fitted), 1))
    return fitted[linear], scatter, np.linalg.pinv(terms.T @ terms)[linear, linear]

"""A vector's mean as a polynomial of second order in the parameters."""

import itertools

import numpy as np


def polynomial(offsets: np.ndarray) -> np.ndarray:
    """The (row, term) values of 1, each offset, and their products if the design can bear them."""
    terms = [np.ones(len(offsets)), *offsets.T]
    products = [a * b for a, b in itertools.combinations_with_replacement(offsets.T, 2)]
    enough = len(np.unique(offsets, axis=0)) >= 2 * (len(terms) + len(products))
    return np.column_stack(terms + products * enough)


def slopes_and_scatter(offsets: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """The (parameter, feature) slopes at zero offset, the rows' scatter about the fit, and the
    slopes' covariance for a feature of unit scatter."""
    terms, own = polynomial(offsets), slice(1, 1 + offsets.shape[1])
    fitted = np.linalg.lstsq(terms, x)[0]
    scatter = (x - terms @ fitted) * np.sqrt((len(x) - 1) / max(len(x) - len(fitted), 1))
    return fitted[own], scatter, np.linalg.pinv(terms.T @ terms)[own, own]

"""The mean and covariance of a prior or a design, which draws carry for their calibration."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """The ``mean`` and ``covariance`` of the parameters ``names``, as plain lists."""

    names: list[str]
    mean: list[float]
    covariance: list[list[float]]

    @classmethod
    def of(cls, names: list[str], theta: np.ndarray) -> "Moments":
        """From (point, parameter) values."""
        covariance = np.atleast_2d(np.cov(theta.T, ddof=0))
        return cls(names, theta.mean(axis=0).tolist(), covariance.tolist())

    def centred_terms(self, theta: np.ndarray, most: int) -> np.ndarray:
        """(point, term) polynomials of ``theta`` that average to zero over the distribution.

        They are of second order, or of first, or there are none: the highest order that has no
        more than ``most`` terms.
        """
        widths = np.sqrt(np.diag(self.covariance))
        linear = (theta - self.mean) / widths
        i, j = np.triu_indices(len(widths))
        if len(widths) + len(i) <= most:
            correlation = np.array(self.covariance)[i, j] / (widths[i] * widths[j])
            return np.hstack([linear, linear[:, i] * linear[:, j] - correlation])
        if len(widths) <= most:
            return linear
        return linear[:, :0]

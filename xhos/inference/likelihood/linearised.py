"""The posterior where the mean is linear in the parameters, and how far it may be moved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

VERDICTS = ("pass", "inconclusive", "fail")
#: In posterior widths: an error of the likelihood is allowed to move the contours by the first,
#: and one that moves them by the second must pass no more often than ``MISS_RATE``.
MAX_SHIFT = 1 / 3
HARMFUL_SHIFT = 0.5
MISS_RATE = 0.1
#: How often chance alone may make a shift fail.
FALSE_ALARM_RATE = 0.01
#: Standard errors between a measurement that passes and the harmful value.
MARGIN = stats.norm.isf(MISS_RATE)


def verdict(shift: float, at_most: float, is_significant: bool) -> str:
    """For a measured ``shift`` in widths, which is ``at_most`` so large, given its error.

    The limit for a pass is fixed, so neither more parameters nor less data can earn one.
    """
    if shift > MAX_SHIFT and is_significant:
        return "fail"
    return "pass" if shift <= MAX_SHIFT and at_most <= HARMFUL_SHIFT else "inconclusive"


@dataclass(frozen=True)
class Finding:
    """What a check measured, its verdict, and what to tell the user of that."""

    size: float
    verdict: str
    comment: str = ""


def worst(findings: Sequence[Finding]) -> Finding:
    """The largest of those with the gravest verdict."""
    return max(findings, key=lambda finding: (VERDICTS.index(finding.verdict), finding.size))


@dataclass(frozen=True)
class Linearised:
    """A residual r of unit scatter moves the posterior's mean by ``gain`` @ r.

    The shift is in coordinates in which the posterior of the inferred parameters is a unit normal,
    so its length is in posterior widths along the worst direction. ``root`` @ shift is the same in
    the parameters themselves, each over its prior's standard deviation.
    """

    gain: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, slopes: np.ndarray, prior_covariance: np.ndarray, inferred: int) -> "Linearised":
        """From the mean's (…, parameter, feature) slopes. The first parameters are inferred."""
        spread = np.sqrt(np.diag(prior_covariance))
        slopes = slopes * spread[:, None]
        curvature = slopes @ slopes.swapaxes(-1, -2)
        curvature += np.linalg.inv(prior_covariance / np.outer(spread, spread))
        covariance = np.linalg.inv(curvature)[..., :inferred, :]
        variances, axes = np.linalg.eigh(covariance[..., :inferred])
        widths, turned = np.sqrt(variances.clip(1e-30))[..., None, :], axes.swapaxes(-1, -2)
        return cls((axes / widths) @ turned @ covariance @ slopes, (axes * widths) @ turned)

    @property
    def noise(self) -> np.ndarray:
        """The covariance of the shifts that the scatter gives: 1, less the prior's part."""
        return self.gain @ self.gain.swapaxes(-1, -2)

    def shifts(self, residuals: np.ndarray) -> np.ndarray:
        """(…, parameter) shifts for (…, feature) residuals."""
        return (self.gain @ residuals[..., None])[..., 0]

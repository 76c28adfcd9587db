"""How a summary's scatter changes away from the one cosmology at which mocks measure it.

Cosmic variance grows with the signal, so a covariance from the fiducial is too small for a sky of
higher amplitude. The simulations' residuals about the emulator show by how much. It grows mostly
in a few combinations of the features, which need not be those that the parameters move.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

#: The simulations are split by amplitude into this many groups, and each gives a covariance.
GROUPS = 5
#: Simulations that a group needs for each axis of that covariance.
ROWS_PER_AXIS = 10
#: A change counts if it is this many times its own error.
SIGNIFICANCE = 3
#: At the mocks' amplitude, the simulations must have the mocks' variance to within this factor.
#: If they are noiseless predictions, say, their scatter tells nothing about the covariance, which
#: is then left unscaled.
MAX_MISMATCH = 2


def _log_covariance(residuals: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return axes * np.log(variances.clip(1e-30)) @ axes.T


def _without_noise(slopes: np.ndarray, error: float) -> np.ndarray:
    """The eigenvalues of a symmetric matrix whose diagonal has this error, less what that adds.

    Their mean is known best. Their differences from it are shrunk by the share that is noise.
    """
    common, size = slopes.mean(), len(slopes)
    apart = slopes - common
    if abs(common) <= SIGNIFICANCE * error / np.sqrt(size):
        common = 0
    chi2, freedom = np.sum((apart / error) ** 2), size * (size + 1) / 2 - 1
    if size == 1 or chi2 <= stats.chi2.isf(2 * stats.norm.sf(SIGNIFICANCE), freedom):
        return np.full(size, common, float)
    return common + apart * (1 - freedom / chi2)


@dataclass(frozen=True)
class CovarianceScaling:
    """The logarithm of the covariance is linear in the amplitude, and zero at ``fiducial``.

    It is diagonal, with these ``slopes``, once the axes are turned by ``rotation``.
    """

    slopes: np.ndarray
    rotation: np.ndarray
    fiducial: float

    @classmethod
    def of(
        cls, amplitudes: np.ndarray, residuals: np.ndarray, fiducial: float, informative: int
    ) -> "CovarianceScaling":
        """From simulations' (row, axis) residuals, in units of the mocks' scatter.

        Only the first ``informative`` axes bear on the parameters, so the rest are left alone.
        """
        groups = np.array_split(np.argsort(amplitudes), GROUPS)
        size = max(min(informative, len(groups[-1]) // ROWS_PER_AXIS), 1)
        centres = np.array([amplitudes[group].mean() for group in groups]) - fiducial
        logarithms = [_log_covariance(residuals[group, :size]).ravel() for group in groups]
        change, mismatch = np.polyfit(centres, logarithms, 1).reshape(2, size, size)
        error = np.sqrt(special.polygamma(1, len(groups[-1]) / 2) / GROUPS) / centres.std()

        slopes, rotation = np.zeros(residuals.shape[1]), np.eye(residuals.shape[1])
        measured, turn = np.linalg.eigh(change)
        is_like_mocks = np.abs(np.diag(turn.T @ mismatch @ turn)) < np.log(MAX_MISMATCH)
        slopes[:size] = np.where(is_like_mocks, _without_noise(measured, error), 0)
        rotation[:size, :size] = turn
        return cls(slopes, rotation, fiducial)

    def scatter(self, means: np.ndarray) -> np.ndarray:
        """The standard deviations over the mocks', at (row, axis) means along the turned axes."""
        amplitudes = means @ self.rotation[0]
        return np.exp(np.outer(amplitudes - self.fiducial, self.slopes) / 2)

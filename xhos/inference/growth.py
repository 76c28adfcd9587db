"""How a summary's scatter changes away from the one cosmology at which mocks measure it.

Cosmic variance grows with the signal, so a covariance from the fiducial is too small for a sky of
higher amplitude. The simulations' residuals about the emulator show by how much.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

#: The simulations are split by amplitude into this many groups, and each gives a variance.
GROUPS = 5
#: A change counts if it is this many times its own error.
SIGNIFICANCE = 3
#: At the mocks' amplitude, the simulations must have the mocks' variance to within this factor.
#: Otherwise their residuals are of another kind, as those of predictions without noise are.
MAX_MISMATCH = 2


@dataclass(frozen=True)
class Growth:
    """The log variance along each axis is linear in the amplitude, and zero at ``fiducial``."""

    slopes: np.ndarray
    fiducial: float

    @classmethod
    def of(cls, amplitudes: np.ndarray, residuals: np.ndarray, fiducial: float) -> "Growth":
        """From simulations' (row, axis) residuals, in units of the mocks' scatter."""
        groups = np.array_split(np.argsort(amplitudes), GROUPS)
        centres = np.array([amplitudes[group].mean() for group in groups]) - fiducial
        variances = np.array([np.mean(residuals[group] ** 2, axis=0) for group in groups])
        slopes, mismatch = np.polyfit(centres, np.log(variances.clip(1e-30)), 1)
        error = np.sqrt(special.polygamma(1, len(groups[-1]) / 2) / GROUPS) / centres.std()
        real = (np.abs(slopes) > SIGNIFICANCE * error) & (np.abs(mismatch) < np.log(MAX_MISMATCH))
        return cls(np.where(real, slopes, 0), fiducial)

    def scatter(self, amplitudes: np.ndarray) -> np.ndarray:
        """The (row, axis) standard deviations, over those of the mocks."""
        return np.exp(np.outer(amplitudes - self.fiducial, self.slopes) / 2)

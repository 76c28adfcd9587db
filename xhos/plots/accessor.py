"""``.hos.plot``: the report's figures, one method each. All return a Matplotlib figure."""

from collections.abc import Sequence

import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from xhos.diagnostics.calibration.calibration import calibration
from xhos.maps.geometry.grids import has_pixels
from xhos.plots import (
    coverage,
    gaussian,
    images,
    information,
    nulling,
    posteriors,
    summaries,
    systematics,
    training,
)


class Plots:
    """Calling this draws the figure that suits the array."""

    def __init__(self, array: xr.DataArray) -> None:
        self._array = array

    def __call__(self) -> Figure:
        if "draw" in self._array.dims:
            return self.corner()
        if "curve" in self._array.dims:
            return self.losses()
        if "parameter" in self._array.dims:
            return self.fisher()
        if not has_pixels(self._array):
            return self.summary()
        return self.bands() if "band" in self._array.coords else self.maps()

    def maps(self) -> Figure:
        """The first sample's channels. Masked pixels are grey."""
        return images.maps(self._array)

    def bands(self) -> Figure:
        """The first sample's wavelet bands."""
        return images.bands(self._array)

    def filters(self) -> Figure:
        """The bands' responses in ℓ."""
        return systematics.filters(self._array)

    def response(self, contaminated: xr.DataArray) -> Figure:
        """The fractional change from this summary of mocks to their ``contaminated`` twins."""
        return systematics.response(self._array, contaminated)

    def gaussian(self, expected: xr.DataArray) -> Figure:
        """This ℓ1-norm or joint ℓ1-norm, over the ``expected`` one from ``.hos.gaussian()``."""
        return gaussian.gaussian(self._array, expected)

    def nulling(self, nz: xr.DataArray | None = None, matrix: ArrayLike | None = None) -> Figure:
        """The kernels, first maps and noise covariance before and after ``bnt(nz, matrix)``."""
        return nulling.nulling(self._array, nz, matrix)

    def summary(self, hue: str | None = "s8", statistic: str | None = None) -> Figure:
        """A summary or vector, averaged per cosmology and coloured by the coordinate ``hue``."""
        return summaries.summary(self._array, hue, statistic)

    def fisher(self) -> Figure:
        """The result of ``.hos.fisher()``, with its errors."""
        return information.fisher(self._array)

    def losses(self) -> Figure:
        """The training and validation losses in ``posterior.history``."""
        return training.losses(self._array)

    def corner(self, parameters: Sequence[str] | None = None) -> Figure:
        """The first observation's 68% and 95% regions. Draws joined along ``arm`` are overlaid."""
        return posteriors.corner(self._array, parameters)

    def fom(self, parameters: Sequence[str] | None = None) -> Figure:
        """Each arm's figure of merit, as a violin over the observations."""
        return posteriors.fom(self._array, parameters)

    def coverage(self, seed: int = 0) -> Figure:
        """Coverage, offsets and widths for the draws of many mocks, with each arm's verdict."""
        return coverage.coverage(calibration(self._array, seed))

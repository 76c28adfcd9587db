"""The two families of filters: what each band passes, its gain for white noise, and its kernel."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xhos.core import gaussians
from xhos.core.harmonics import smoothing
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid

#: On the sphere a Gaussian filter ends where it has fallen to this, at 2.5 times its edge.
_NEGLIGIBLE = 0.002


def _powers(low_passes: Any) -> np.ndarray:
    """The share of its power that each band keeps, from the filters of the ever smoother maps."""
    return np.diff([np.ones_like(low_passes[0]), *low_passes], axis=0, append=0) ** 2


def _sphere_gains(power: np.ndarray, cells: int) -> np.ndarray:
    shares = (2 * np.arange(power.shape[1]) + 1) / cells
    variances = power @ shares
    variances[0] += 1 - shares.sum()  # the modes beyond the transform's reach stay in band 1
    return np.sqrt(variances)


@dataclass(frozen=True)
class Starlet:
    """Dyadic B-spline filters."""

    grid: Grid
    bands: int
    border: str = "reflect"
    iterations: int = 0

    def kernel(self) -> tuple[str, dict[str, Any]]:
        if isinstance(grid := self.grid, Flat):
            return "starlet", {"bands": self.bands, "border": self.border}
        filters = [smoothing(grid.nside, level + 1) for level in range(self.bands)]
        settings = {"filters": filters, "iterations": self.iterations, "nested": grid.nested}
        return "sphere_bank", settings

    def responses(self) -> tuple[np.ndarray, np.ndarray]:
        """Multipoles, and the (band, ℓ) share of their power that each band keeps."""
        if not isinstance(self.grid, Flat):
            ell = np.arange(3.0 * self.grid.nside + 1)
            filters = self.kernel()[1]["filters"]
            return ell, _powers([np.pad(own, (0, len(ell) - len(own))) for own in filters])
        k = np.geomspace(2.0**-self.bands / 20, np.sqrt(2) * np.pi, 2000)[:, None]
        angles = np.linspace(0, np.pi / 4, 17)
        kx, ky = k * np.cos(angles), k * np.sin(angles)
        steps = [(np.cos(kx * 2**j / 2) * np.cos(ky * 2**j / 2)) ** 4 for j in range(self.bands)]
        power = np.mean(_powers(np.cumprod(steps, axis=0)), -1, where=kx <= np.pi * (1 + 1e-9))
        return k[:, 0] / self.grid.pixel_radians, power

    def ranges(self) -> np.ndarray:
        """Per band, the (low, high) multipoles that keep half its peak power or more."""
        ell, power = self.responses()
        ranges = np.array([ell[band >= band.max() / 2][[0, -1]] for band in power])
        ranges[-1, 0] = 0
        return ranges

    def gains(self) -> np.ndarray:
        """The standard deviation of each band, coarse map last, for unit white noise."""
        if not isinstance(self.grid, Flat):
            return _sphere_gains(self.responses()[1], self.grid.shape[1])
        fine = np.zeros(2 ** (self.bands + 2) + 1)
        fine[len(fine) // 2] = 1
        variances = []
        for j in range(self.bands):
            taps = zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True)
            smooth = np.sum([weight / 16 * np.roll(fine, at << j) for at, weight in taps], axis=0)
            # The 2-D kernels are outer products, so their inner products are squares of 1-D ones.
            variances.append((fine @ fine) ** 2 - 2 * (fine @ smooth) ** 2 + (smooth @ smooth) ** 2)
            fine = smooth
        return np.sqrt([*variances, (fine @ fine) ** 2])


@dataclass(frozen=True)
class Edged:
    """Differences of Gaussians, exp(−(ℓ/edge)²) for each of ``edges``, the highest first.

    Sharper edges spread a peak over more pixels, and lose much of what is not Gaussian.
    """

    grid: Grid
    edges: tuple[float, ...]

    def _sigmas(self, grid: Flat) -> tuple[float, ...]:
        return tuple(2**0.5 / edge / grid.pixel_radians for edge in self.edges)

    def _low_passes(self, ell: np.ndarray) -> np.ndarray:
        return np.exp(-((ell / np.array(self.edges)[:, None]) ** 2))

    def kernel(self) -> tuple[str, dict[str, Any]]:
        if isinstance(grid := self.grid, Flat):
            return "filter_bank", {"sigmas": self._sigmas(grid)}
        whole = self._low_passes(np.arange(grid.nyquist))
        filters = [own[own > _NEGLIGIBLE] for own in whole]
        return "sphere_bank", {"filters": filters, "iterations": 0, "nested": grid.nested}

    def responses(self) -> tuple[np.ndarray, np.ndarray]:
        ell = np.geomspace(self.edges[-1] / 8, self.grid.highest_ell, 2000)
        return ell, _powers(self._low_passes(ell))

    def ranges(self) -> np.ndarray:
        return np.column_stack([[*self.edges, 0], [self.grid.highest_ell, *self.edges]])

    def gains(self) -> np.ndarray:
        if not isinstance(grid := self.grid, Flat):
            return _sphere_gains(_powers(self._low_passes(np.arange(grid.nyquist))), grid.shape[1])
        # The filters are products over the axes, and so are their inner products. These modes give
        # them exactly on a plane without borders, since there are more than any filter has taps.
        sigmas = self._sigmas(grid)
        count = 64 + 16 * math.ceil(sigmas[-1])
        k = (np.arange(count) + 0.5) * np.pi / count
        levels = gaussians.cascade(sigmas)
        steps = [np.prod([one.response(k) for one in passes], axis=0) for passes in levels]
        smooth = np.cumprod([np.ones_like(k), *steps, 0 * k], axis=0)
        products = (smooth @ smooth.T / count) ** 2
        return np.sqrt(np.diag(np.diff(np.diff(products), axis=0)))


Bank = Starlet | Edged


@cache
def described(bank: Bank) -> tuple[np.ndarray, np.ndarray]:
    """A bank's ranges and gains, worked out once."""
    return bank.ranges(), bank.gains()

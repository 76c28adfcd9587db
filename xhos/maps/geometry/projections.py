"""Between places on the sky and the pixels of a grid. Angles are in radians."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from xhos.maps.geometry.flat import Flat
    from xhos.maps.geometry.healpix import Healpix

#: Places within a HEALPix cell are those of cells with this many times its nside.
_FINER = 256


def unit_vectors(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    return np.array([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])


def angles(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = vectors
    return np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))


@dataclass(frozen=True)
class Tangent:
    """A gnomonic projection around (``ra``, ``dec``), where x points east and y north."""

    grid: "Flat"
    ra: float
    dec: float

    @cached_property
    def _axes(self) -> np.ndarray:
        """East, north and the line of sight."""
        ra = self.ra + np.array([np.pi / 2, 0, 0])
        dec = np.array([0, self.dec + np.pi / 2, self.dec])
        return unit_vectors(ra, dec).T

    def offsets(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """x and y in pixels from the centre; NaN on the far side of the sky."""
        along = self._axes @ unit_vectors(ra, dec)
        return along[:2] / np.where(along[2] > 0, along[2], np.nan) / self.grid.pixel_radians

    def pixels(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """Positions in the raveled map, or −1 outside it."""
        ny, nx = self.grid.shape
        x, y = np.floor(self.offsets(ra, dec) + np.array([[nx], [ny]]) / 2)
        return np.where((x >= 0) & (x < nx) & (y >= 0) & (y < ny), y * nx + x, -1).astype(int)

    def turn(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """The factor that takes e1 + i·e2 from a place's own east and north to x and y."""
        east = self._axes @ unit_vectors(ra + np.pi / 2, 0 * dec)
        dx, dy = east[:2] - self.offsets(ra, dec) * self.grid.pixel_radians * east[2]
        return (dx + 1j * dy) ** 2 / (dx**2 + dy**2)

    def places(self, pixels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A random place within each of ``pixels``."""
        corners = np.array(np.divmod(pixels, self.grid.nx)) - np.array(self.grid.shape)[:, None] / 2
        y, x = (corners + rng.random(corners.shape)) * self.grid.pixel_radians
        return angles(self._axes.T @ np.array([x, y, np.ones_like(x)]))


@dataclass(frozen=True)
class Sphere:
    """The same for HEALPix cells, whose axes are those of each place."""

    grid: "Healpix"

    def pixels(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        import healpy

        return healpy.ang2pix(
            self.grid.nside, (np.pi / 2 - dec).clip(0, np.pi), ra, self.grid.nested
        )

    def turn(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        return np.ones(1)

    def places(self, pixels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        import healpy

        cells = pixels if self.grid.nested else healpy.ring2nest(self.grid.nside, pixels)
        finer = cells * _FINER**2 + rng.integers(_FINER**2, size=len(cells))
        theta, ra = healpy.pix2ang(self.grid.nside * _FINER, finer, nest=True)
        return ra, np.pi / 2 - theta


Projection = Tangent | Sphere

"""Flat geometry: wrapping arrays as maps, and reading the grid back from their coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps.geometry import placement
from xhos.maps.geometry.wcs import arcmin_per
from xhos.maps.geometry.wrapping import as_maps, axis_names

MAX_SIDE = 16_384
#: The share of a side over which a taper rises, at each end.
TAPER = 0.1


@dataclass(frozen=True)
class Flat:
    """A grid of square pixels on the flat sky."""

    ny: int
    nx: int
    pixel_arcmin: float

    dims: ClassVar[tuple[str, ...]] = ("y", "x")
    axes: ClassVar[tuple[str, str]] = ("y", "x")

    def __post_init__(self) -> None:
        if not 2 <= min(self.shape) <= max(self.shape) <= MAX_SIDE:
            raise InputError(
                f"A map must have 2 to {MAX_SIDE:,} pixels a side, not {self.ny:,} × {self.nx:,}. "
                "Check which axes are y and x, or cut a large map into tiles."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.ny, self.nx

    @property
    def pixel_radians(self) -> float:
        return math.radians(self.pixel_arcmin / 60)

    @property
    def nyquist(self) -> float:
        """The highest multipole that the pixels resolve in every direction."""
        return math.pi / self.pixel_radians

    @property
    def highest_ell(self) -> float:
        return math.sqrt(2) * self.nyquist

    @property
    def most_bands(self) -> int:
        return (min(self.shape) - 1).bit_length() - 1

    def __str__(self) -> str:
        return f"{self.ny} × {self.nx}"

    def canonical(self, planes: np.ndarray) -> np.ndarray:
        return planes

    def taper(self) -> np.ndarray:
        """A raised cosine at each edge, and one elsewhere."""
        positions = ((np.arange(size) + 0.5) / size for size in self.shape)
        rises = (np.minimum(np.minimum(at, 1 - at) / TAPER, 1) for at in positions)
        return np.outer(*(np.sin(np.pi / 2 * rise) ** 2 for rise in rises))

    def coords(self) -> dict[str, Any]:
        """Pixel positions in arcmin."""
        return {
            dim: (dim, np.arange(size) * self.pixel_arcmin, {"units": "arcmin"})
            for dim, size in zip(self.dims, self.shape, strict=True)
        }

    def wavenumbers(self) -> tuple[np.ndarray, np.ndarray]:
        """ℓ_y as a column and ℓ_x as a row, for the half plane of a real Fourier transform."""
        spacing = self.pixel_radians / (2 * np.pi)
        return np.fft.fftfreq(self.ny, spacing)[:, None], np.fft.rfftfreq(self.nx, spacing)[None]


@lru_cache(maxsize=16)
def _even_step(positions: bytes, dim: str) -> float:
    """Every step asks for the grid several times over, so it is worked out once."""
    return placement.even_step(np.frombuffer(positions), dim)


def _spacing(maps: xr.DataArray, dim: str) -> float:
    axis = maps.coords.variables[dim] if dim in maps.coords else maps[dim].variable
    unit = arcmin_per(axis.attrs.get("units", "arcmin" if axis.dtype.kind == "f" else "pixel"))
    if dim not in maps.coords or unit is None:
        raise InputError(
            f"The maps have no pixel scale: {dim!r} holds no angles. "
            "Wrap them with xhos.flat_maps(array, pixel_arcmin=...)."
        )
    return _even_step((axis.values.astype(float) * unit).tobytes(), dim)


def flat_grid(maps: xr.DataArray) -> Flat:
    """The grid of maps that have ``y`` and ``x``."""
    shape = Flat(maps.sizes["y"], maps.sizes["x"], 1.0).shape
    return Flat(*shape, placement.square_side(_spacing(maps, "y"), _spacing(maps, "x")))


def flat_maps(
    array: Any, pixel_arcmin: float | None = None, dims: Sequence[str] | None = None
) -> xr.DataArray:
    """Label a NumPy, Dask or xarray array as flat convergence maps.

    ``pixel_arcmin`` is a pixel's side. ``dims`` names the axes, and defaults to the last of
    (sample, channel, y, x). NaN, HEALPix's UNSEEN and a masked array's mask all mean masked.

    A DataArray keeps its coordinates. Its ``y`` and ``x`` keep their direction and their offset,
    and are rescaled to ``pixel_arcmin``.
    """
    if pixel_arcmin is None:
        raise InputError("The maps have no pixel scale. Pass pixel_arcmin=, a pixel's side.")
    pixel_arcmin = checks.number("pixel_arcmin", pixel_arcmin, 1e-6, 1e4)
    maps = as_maps(array, dims, Flat.dims, lambda ny, nx: Flat(ny, nx, 1.0))
    shape, stated = (maps.sizes["y"], maps.sizes["x"]), None
    if isinstance(array, xr.DataArray):
        former = dict(zip(axis_names(array, dims, Flat.dims), array.dims, strict=True))
        stated = placement.from_coords(array.coords.variables, shape, (former["y"], former["x"]))
    placed = replace(stated or placement.Placement(shape), pixel_arcmin=pixel_arcmin)
    return maps.assign_coords(placed.coords())

"""HEALPix geometry: wrapping arrays as maps, and reading the grid back from their coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core import rings
from xhos.maps import labels
from xhos.maps.geometry.wrapping import as_maps

MAX_NSIDE = 8192
ORDERS = {"ring": "ring", "nested": "nested", "nest": "nested"}


def is_size(cells: int) -> bool:
    """Whether a whole sky can have so many pixels."""
    return cells > 0 and cells == 12 * rings.nside_of(cells) ** 2


def checked_order(order: Any) -> str:
    if order is None:
        raise InputError(
            'The HEALPix ordering is unknown, and cannot be guessed. Pass order="ring" or "nested".'
        )
    return ORDERS[checks.choice("order", str(order).strip().lower(), list(ORDERS))]


@dataclass(frozen=True)
class Healpix:
    """The whole sphere. Kernels see it as an image of one row."""

    nside: int
    order: str

    dims: ClassVar[tuple[str, ...]] = ("cell",)
    axes: ClassVar[tuple[str, str]] = ("_row", "cell")

    @classmethod
    def of(cls, cells: int, order: Any) -> "Healpix":
        nside = rings.nside_of(cells)
        if not is_size(cells) or nside & (nside - 1) or nside > MAX_NSIDE:
            raise InputError(
                f"{cells:,} is no HEALPix size, which is 12·nside² for a power of two up to "
                f"{MAX_NSIDE}. Keep the whole sky along cell, with NaN where it is unobserved."
            )
        return cls(nside, checked_order(order))

    @property
    def nested(self) -> bool:
        return self.order == "nested"

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 12 * self.nside**2

    @property
    def pixel_arcmin(self) -> float:
        """The side of a square of a pixel's area."""
        return 10800 / math.sqrt(3 * math.pi) / self.nside

    @property
    def nyquist(self) -> float:
        return 3.0 * self.nside

    highest_ell = nyquist

    @property
    def most_bands(self) -> int:
        return self.nside.bit_length() - 1

    def __str__(self) -> str:
        return f"nside {self.nside}"

    def canonical(self, planes: np.ndarray) -> np.ndarray:
        """(…, cell) values in RING order, which digests and transforms use."""
        return rings.in_rings(planes, self.nested)


def healpix_grid(maps: xr.DataArray) -> Healpix:
    """The grid of maps that have a ``cell`` dimension."""
    order = labels.read(maps, "order").item() if "order" in maps.coords else None
    if order is None:
        raise InputError(
            "The HEALPix ordering is unknown. Call xhos.healpix_maps(maps, order=...)."
        )
    grid = Healpix.of(maps.sizes["cell"], order)
    if "nside" in maps.coords and labels.read(maps, "nside") != grid.nside:
        raise InputError("Cells have been selected or joined. Keep the whole sky, and mask it.")
    return grid


def require_whole_sky(maps: xr.DataArray, grid: Healpix) -> None:
    """Raise if the coordinates of ``maps`` say that their cells are not those of ``grid``."""
    if "cell" in maps.indexes:
        cells = maps.indexes["cell"]
        if not cells.is_monotonic_increasing:
            raise InputError(
                "The cells are not in their own order. Sort them with .sortby('cell')."
            )
        if not (cells.is_unique and cells[0] in (0, 1) and cells[-1] == cells[0] + len(cells) - 1):
            raise InputError(
                "The numbers along cell are not those of a whole sky. Keep every cell, with NaN "
                "where it is unobserved: .reindex(cell=range(12 * nside**2))."
            )
    if "nside" in maps.coords and (nside := labels.read(maps, "nside").item()) != grid.nside:
        raise InputError(
            f"The array says that its nside is {nside}, but has the cells of {grid}. Keep the "
            "whole sky, and mask it. If you changed the resolution, call .drop_vars('nside')."
        )


def coordinate_system(array: xr.DataArray) -> str | None:
    """The system that maps or a mask say they are in, such as "galactic"."""
    return labels.read(array, "coordsys").item() if "coordsys" in array.coords else None


def healpix_maps(
    array: Any, order: str | None = None, dims: Sequence[str] | None = None
) -> xr.DataArray:
    """Label a NumPy, Dask or xarray array as HEALPix maps, in "ring" or "nested" ``order``.

    ``dims`` names its axes, and defaults to the last of (sample, channel, cell). NaN, UNSEEN and a
    masked array's mask all mean masked. A DataArray keeps its other coordinates.
    """
    maps = as_maps(array, dims, Healpix.dims, lambda cells: Healpix.of(cells, "ring"))
    stated = labels.read(maps, "order").item() if "order" in maps.coords else None
    grid = Healpix.of(maps.sizes["cell"], stated if order is None else order)
    if stated and checked_order(stated) != grid.order:
        raise InputError(f"These maps say that they are {stated}. order= does not reorder them.")
    require_whole_sky(maps, grid)
    coords = {"order": labels.text(grid.order), "nside": np.array(grid.nside)}
    return labels.assign(maps.drop_vars("cell", errors="ignore"), coords)

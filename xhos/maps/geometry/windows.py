"""Making a mask fit a grid: reading it, changing its nside, and cutting a cap.

A mask is (channel, *grid.shape), or has one row for all channels. It is boolean, or holds weights.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core import rings, to_host
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import blocks, labels
from xhos.maps.geometry import placement
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid
from xhos.maps.geometry.healpix import Healpix, coordinate_system, require_whole_sky
from xhos.maps.geometry.wrapping import as_array, usual_name
from xhos.maps.record import Keyed

SKY_DEG2 = 4 * math.pi * math.degrees(1) ** 2


def _values(mask: Any) -> np.ndarray:
    values = blocks.to_host(mask) if isinstance(mask, xr.DataArray) else mask
    values = values if hasattr(values, "__array_function__") else as_array("The mask", values)
    values = to_host(np.ma.filled(values, 0) if np.ma.isMaskedArray(values) else values)
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"The mask must be an array, not {mask!r}. Read a file with xhos.open_mask(path)."
        )
    if values.dtype == bool:
        return values
    values = np.where(values.astype(float) > UNSEEN_BELOW, values, 0)
    if (other := (values < -1e-6) | (values > 1 + 1e-6)).any():
        raise InputError(
            "A mask holds 1 where observed, 0 elsewhere, and weights between, but this one holds "
            f"{checks.listing(np.unique(values[other]), 3)}. Threshold it, as in mask > 0.5."
        )
    return values == 1 if ((values == 0) | (values == 1)).all() else values.clip(0, 1).astype("f4")


def _laid_on(mask: xr.DataArray, maps: xr.DataArray) -> xr.DataArray:
    """A labelled mask with its rows and columns last, and each pixel where the maps have it."""
    dims = {usual_name(dim): dim for dim in mask.dims}
    rows, columns = (dims["y"], dims["x"]) if {"y", "x"} <= dims.keys() else mask.dims[-2:]
    shape, grid = (mask.sizes[rows], mask.sizes[columns]), placement.of_maps(maps)
    # Positions without a unit are in arcmin, unless they just count the pixels.
    floats = (mask[dim].values for dim in (rows, columns) if mask[dim].dtype.kind == "f")
    are_indices = all((np.abs(np.diff(positions)) == 1).all() for positions in floats)
    try:
        unit = "" if are_indices else "arcmin"
        stated = placement.from_coords(mask.coords.variables, shape, (rows, columns), unit)
    except InputError as error:
        raise InputError(f"The mask: {error}") from None
    if stated is None:
        stated = placement.Placement(shape, mask.attrs.get("pixel_arcmin"), grid.directions)
    elif not stated.header and stated.lowest is not None and not stated.lowest.any():
        # Coordinates that start at zero are a wrapped array's, which fits any crop of its shape.
        stated = stated.anywhere()
    try:
        overlay = placement.overlay(stated, grid)
    except InputError as error:
        raise InputError(
            f"The mask is not on the maps' grid: {error}. Resample it onto that grid. To lay it on "
            "them pixel by pixel, as on simulations, pass mask.values, or read it with "
            "open_mask's as_stored=True."
        ) from None
    rows, columns = (columns, rows) if overlay.swapped else (rows, columns)
    laid = mask.variable.transpose(..., rows, columns)[..., overlay.y, overlay.x]
    return xr.DataArray(laid)


def _on_plane(mask: Any, maps: xr.DataArray, grid: Flat) -> np.ndarray:
    count = len(labels.channels(maps))
    if isinstance(mask, xr.DataArray) and mask.ndim > 1 and "cell" not in mask.dims:
        mask = _laid_on(mask, maps)
    values = _values(mask)
    if values.shape not in (grid.shape, (count, *grid.shape)):
        raise InputError(
            f"The mask has shape {values.shape}, but the maps are {grid}. "
            f"Give one of shape {grid.shape}, or {(count, *grid.shape)} for one per channel."
        )
    return values.reshape(-1, *grid.shape)


@lru_cache(maxsize=4)
def _regridded(mask: Keyed, source: Healpix, grid: Healpix) -> np.ndarray:
    values = mask.values if source.nested else rings.from_rings(mask.values, True)
    if source.nside < grid.nside:
        values = values.repeat((grid.nside // source.nside) ** 2, axis=-1)
    else:
        parts = values.reshape(len(values), grid.shape[1], -1)
        seen = np.count_nonzero(parts, axis=-1) > parts.shape[-1] / 2
        values = seen if values.dtype == bool else seen * parts.mean(axis=-1)
    return rings.in_rings(values, not grid.nested)


def _on_sphere(mask: Any, maps: xr.DataArray, grid: Healpix) -> np.ndarray:
    order = None
    if isinstance(mask, xr.DataArray):
        order = labels.read(mask, "order").item() if "order" in mask.coords else None
        mask = mask.transpose(..., "cell", missing_dims="ignore")
        systems = coordinate_system(mask), coordinate_system(maps)
        if all(systems) and systems[0] != systems[1]:
            raise InputError(
                f"The mask is in {systems[0]} coordinates, but the maps in {systems[1]}. Rotate "
                "one with healpy.Rotator, or overrule the file: mask.drop_vars('coordsys')."
            )
    values = _values(mask)
    if not values.ndim or values.shape[:-1] not in ((), (1,), (len(labels.channels(maps)),)):
        raise InputError(
            f"The mask has shape {values.shape}. Give one HEALPix map, or one for each channel."
        )
    try:
        source = Healpix.of(values.shape[-1], order or grid.order)
        if isinstance(mask, xr.DataArray):
            require_whole_sky(mask, source)
    except InputError as error:
        raise InputError(f"The mask: {error}") from None
    if order is None and grid.nested and (values != values[..., :1]).any():
        raise InputError(
            "The maps are NESTED, and the mask does not state its ordering; healpy.read_map gives "
            'RING whatever the file holds. Pass xhos.healpix_maps(mask, order="ring" or "nested").'
        )
    values = values.reshape(-1, values.shape[-1])
    return (values if source == grid else _regridded(Keyed(values), source, grid))[:, None]


def given(mask: Any, maps: xr.DataArray, grid: Grid) -> np.ndarray:
    """A user's mask on ``grid``. A coarser pixel is observed if over half of it is."""
    if isinstance(mask, xr.DataArray) and "channel" in mask.dims:
        mask = labels.align("The mask", mask, "channel", labels.channels(maps))
    return _on_plane(mask, maps, grid) if isinstance(grid, Flat) else _on_sphere(mask, maps, grid)


def cap(area_deg2: Any, grid: Grid) -> np.ndarray:
    """The rings around the north pole that come closest to this area."""
    import healpy

    if isinstance(grid, Flat):
        raise InputError("area_deg2 cuts a cap from HEALPix maps. Give flat maps a mask.")
    area, cells = checks.number("area_deg2", area_deg2, 0, math.ceil(SKY_DEG2)), grid.shape[1]
    ends = np.append(healpy.ringinfo(grid.nside, np.arange(1, 4 * grid.nside))[0], cells)
    observed = np.zeros((1, *grid.shape), bool)
    observed[..., : ends[np.abs(ends - area / SKY_DEG2 * cells).argmin()]] = True
    return rings.from_rings(observed, grid.nested)

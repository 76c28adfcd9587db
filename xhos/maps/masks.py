"""Masks and footprints. Masked pixels are NaN; the ``mask`` coordinate says where, even lazily."""

import math
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core import to_host
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import blocks, labels, record
from xhos.maps.geometry import Flat, plain_maps

PLANES = ("channel", *Flat.dims)


def declared(maps: xr.DataArray) -> np.ndarray | None:
    """The (channel, y, x) pixels that the ``mask`` coordinate calls observed, if there is one."""
    return labels.read(maps, "mask", PLANES).astype(bool) if "mask" in maps.coords else None


def declare(maps: xr.DataArray, observed: np.ndarray) -> xr.DataArray:
    """``maps`` with (channel, y, x) ``observed`` as their ``mask`` coordinate."""
    if (observed == observed[0]).all():
        return maps.assign_coords(mask=(Flat.dims, observed[0]))
    return maps.assign_coords(mask=(PLANES, observed))


def _as_observed(mask: Any, maps: xr.DataArray, grid: Flat) -> np.ndarray:
    names = labels.channels(maps)
    if isinstance(mask, xr.DataArray) and set(Flat.dims) <= set(mask.dims):
        mask = labels.align("The mask", mask, "channel", names).transpose(..., *Flat.dims)
        for dim in set(Flat.dims) & set(mask.indexes):
            if mask.indexes[dim][::-1].equals(maps.indexes[dim]):
                mask = mask.isel({dim: slice(None, None, -1)})
    values = blocks.to_host(mask) if isinstance(mask, xr.DataArray) else mask
    values = to_host(np.ma.filled(values, 0) if np.ma.isMaskedArray(values) else values)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"The mask must be an array, not {mask!r}. Read a file with xhos.open_mask(path)."
        )
    if values.shape not in (grid.shape, (len(names), *grid.shape)):
        raise InputError(
            f"The mask has shape {values.shape}, but the maps are {grid.ny} × {grid.nx}. "
            f"Give one of shape {grid.shape}, or {(len(names), *grid.shape)} for one per channel."
        )
    observed = values == 1
    if (other := ~observed & (values != 0) & (values.astype(float) > UNSEEN_BELOW)).any():
        raise InputError(
            f"A mask holds 1 where observed and 0 elsewhere, but this one holds "
            f"{checks.listing(np.unique(values[other]), 3)}. Threshold it, as in mask > 0.5."
        )
    return np.broadcast_to(observed, (len(names), *grid.shape))


def mask(maps: xr.DataArray, mask: Any) -> xr.DataArray:
    """Set the pixels outside ``mask`` to NaN."""
    observed = _as_observed(mask, maps, plain_maps(maps, "mask"))
    if (before := declared(maps)) is not None:
        observed = observed & before
    if not observed.any(axis=(1, 2)).all():
        raise InputError("The mask leaves no pixel. It must be 1 (True) where the sky is observed.")
    return declare(blocks.apply("mask", maps, PLANES, observed=observed), observed)


def demean(maps: xr.DataArray) -> xr.DataArray:
    """Subtract from each map its mean over the observed pixels."""
    plain_maps(maps, "demean")
    return record.noted(blocks.apply("demean", maps, PLANES), "demean")


def stray_pixels(grid_size: int) -> int:
    """The holes allowed beyond a mask: a tenth of the scatter in a count of all pixels."""
    return max(1, math.isqrt(grid_size) // 10)


def footprint(maps: xr.DataArray) -> np.ndarray | None:
    """The (channel, y, x) pixels that every sample observes, or None if that is all of them.

    A few stray holes do not count. For lazy maps, only the ``mask`` coordinate can tell.
    """
    observed = declared(maps)
    if not blocks.is_lazy(maps) and maps.size:
        order = [*(d for d in maps.dims if d not in PLANES), *(d for d in PLANES if d in maps.dims)]
        planes = maps.data.transpose(maps.get_axis_num(order))
        if "band" in order:  # all bands have the holes of their map
            planes = planes[(slice(None),) * order.index("band") + (0,)]
        if not planes.min() > UNSEEN_BELOW:
            shape = [maps.sizes.get(dim, 1) for dim in PLANES]
            seen = (planes > UNSEEN_BELOW).reshape(-1, *shape)
            observed = np.ones(shape, bool) if observed is None else observed
            lacking = observed.sum(axis=(1, 2)) - to_host(np.count_nonzero(seen, axis=(2, 3)))
            for row in np.flatnonzero((lacking > stray_pixels(shape[1] * shape[2])).any(axis=1)):
                observed = observed & to_host(seen[int(row)])
    return None if observed is None or observed.all() else observed


def noted_footprint(maps: xr.DataArray, grid: Flat) -> xr.DataArray:
    """``maps`` with their channels, their grid and a digest of their mask in the record."""
    observed = footprint(maps)
    masked, digest = 0, None
    if observed is not None:
        masked, digest = (~observed).any(axis=0).sum(), record.digest(np.packbits(observed))
    return record.noted(
        maps,
        "footprint",
        channels=maps.sizes.get("channel", 1),
        pixels=grid.shape,
        pixel_arcmin=grid.pixel_arcmin,
        masked_pixels=masked,
        mask=digest,
    )

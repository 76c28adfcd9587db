"""Naming and labelling the axes of a user's array, on either grid."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import as_pixels, working_dtype
from xhos.maps import labels


def name_axes(ndim: int, dims: Sequence[Any] | None, space: Sequence[str]) -> tuple[str, ...]:
    """Checked names for an array's axes; by default the last of (sample, channel, *space)."""
    usual = ("sample", "channel", *space)
    named = usual[-ndim:] if dims is None else tuple(checks.names("dims", dims))
    if len(named) != ndim or not set(space) <= set(named):
        raise InputError(
            f"The array has {ndim} axes, which cannot be ({checks.listing(named)}). "
            f"Name every axis with dims=, {' and '.join(space)} among them."
        )
    return named


def _own_axes(dims: Sequence[Any], space: Sequence[str]) -> Sequence[Any] | None:
    """A DataArray's dimensions, if it names any as xhos does. The last others are ``space``."""
    if set(space) <= set(dims):
        return dims
    if not {"sample", "channel"} & set(dims):
        return None
    others = [dim for dim in dims if dim not in ("sample", "channel")]
    spatial = dict(zip(others[-len(space) :], space, strict=False))
    return [spatial.get(dim, dim) for dim in dims]


def as_maps(
    array: Any, dims: Sequence[str] | None, space: Sequence[str], check: Callable[..., Any]
) -> xr.DataArray:
    """``array`` as (…, channel, *space), with labels on every dimension but ``space``.

    ``check`` gets the sizes along ``space`` before any pixel is read.
    """
    old: tuple[Any, ...]
    coords: Any
    if not isinstance(array, xr.DataArray):
        array = array if hasattr(array, "dtype") else np.ma.asarray(array)
        old, coords, name = (), {}, None
    else:
        old, coords, name, array = array.dims, array.coords.variables, array.name, array.data
    named = name_axes(array.ndim, _own_axes(old, space) if dims is None else dims, space)

    check(*(array.shape[named.index(dim)] for dim in space))
    if isinstance(array, np.ndarray):
        array = as_pixels(array)
    maps = xr.DataArray(array.astype(working_dtype(array.dtype), copy=False), dims=old or named)
    renamed = {was: now for was, now in zip(maps.dims, named, strict=True) if was != now}
    maps = maps.assign_coords(coords).rename(renamed).rename(name or "kappa")

    added: dict[str, Any] = {}
    for dim in (dim for dim in named if dim not in space):
        if dim == "channel":
            added[dim] = labels.text(labels.channels(maps))
        else:
            added[dim] = (dim, maps[dim].values, {} if dim == "sample" else {labels.AXIS: 1})
    maps = maps.assign_coords(added)
    return maps.transpose(..., "channel", *space, missing_dims="ignore")

"""Reading and writing the coordinates that travel with maps."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys

#: Marks a leading coordinate as one that tells maps apart, even once selected to a scalar.
AXIS = "xhos_axis"


def text(values: Any) -> np.ndarray:
    """Strings as an object array, which NetCDF and Zarr both store."""
    return np.array(values, dtype=object)


def numbered(count: int) -> np.ndarray:
    """The default channel labels: "1", "2", …"""
    return text([str(i + 1) for i in range(count)])


def channels(array: xr.DataArray) -> list[str]:
    """The channel labels. A map without any is channel "1"."""
    if "channel" not in array.coords:
        return list(numbered(array.sizes.get("channel", 1)))
    labels = [str(label) for label in array["channel"].values.ravel()]
    if len(set(labels)) < len(labels):
        raise InputError(f"Channel labels must be distinct, not {checks.listing(labels)}.")
    return labels


def along(array: xr.DataArray, dims: Sequence[str], values: Any) -> xr.Variable:
    """``values`` on ``dims`` as a coordinate for ``array``, less the dimensions that it lacks."""
    return xr.Variable(dims, values).isel({dim: 0 for dim in dims if dim not in array.dims})


def read(array: xr.DataArray, name: str, dims: Sequence[str] = ()) -> np.ndarray:
    """A coordinate's values on ``dims``. It must not vary along any other dimension."""
    coord = array.coords[name].variable
    others = [dim for dim in coord.dims if dim not in dims]
    first = coord.isel(dict.fromkeys(others, 0))
    if others and not first.broadcast_equals(coord):
        raise InputError(
            f"The {name!r} coordinate varies along {checks.listing(others)}, so these arrays were "
            "made in different ways. Process each kind on its own."
        )
    return first.set_dims({dim: array.sizes.get(dim, 1) for dim in dims}).values


def align(name: str, value: xr.DataArray, dim: str, labels: Sequence[Any]) -> xr.DataArray:
    """``value`` with ``dim`` in the order of ``labels``: by label if it has any, else by position."""
    wanted = [str(label) for label in labels]
    if dim in value.dims and dim in value.coords:
        given = [str(label) for label in value[dim].values]
        if missing := [label for label in wanted if label not in given]:
            raise InputError(
                f"{name} has no {dim} {checks.listing(missing)}; it has {checks.listing(given)}."
            )
        return value.isel({dim: [given.index(label) for label in wanted]})
    if value.sizes.get(dim, len(wanted)) != len(wanted):
        raise InputError(
            f"{name} has {value.sizes[dim]} along {dim}, for {len(wanted)} in the maps."
        )
    return value


def per_channel(name: str, value: Any, labels: Sequence[str]) -> np.ndarray:
    """A positive number, or one for each channel, as one for each channel."""
    if isinstance(value, xr.DataArray):
        value = align(name, value, "channel", labels).values
    values = checks.positive(name, value)
    if values.shape not in ((), (len(labels),)):
        raise InputError(
            f"{name} has {values.size} values for {len(labels)} channels. "
            "Give one number, or one for each channel."
        )
    return np.broadcast_to(values, len(labels))


def sample_keys(array: xr.DataArray, leading: Sequence[Hashable], *salt: Any) -> np.ndarray:
    """A random key for each position on ``leading``, made from its labels and ``salt``."""
    scalars = [name for name, coord in array.coords.items() if not coord.ndim]
    selected = [name for name in scalars if name == "sample" or AXIS in array[name].attrs]
    parts: list[Any] = []
    for name in sorted([*leading, *selected], key=str):
        if name in array.indexes and not array.indexes[name].is_unique:
            raise InputError(
                f"{name!r} repeats a label, and maps with one label get the same random numbers. "
                f"Give each its own: .assign_coords({name}=range({array.sizes[name]}))."
            )
        shape = [array.sizes[dim] if dim == name else 1 for dim in leading]
        parts += [str(name), array[name].values.reshape(shape)]
    return keys(*salt, *parts)

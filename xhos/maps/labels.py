"""Reading and writing the coordinates that travel with maps."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from xarray.indexes import PandasIndex

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

#: Marks a leading coordinate as one that tells maps apart, even once selected to a scalar.
AXIS = "xhos_axis"
#: Marks one along which maps share their random numbers, as the steps around a fiducial do.
SHARED = "xhos_shared"


def text(values: object) -> np.ndarray:
    """Strings as an object array, which NetCDF and Zarr both store."""
    return np.array(values, dtype=object)


def natural(text: object) -> list[tuple[int, str]]:
    """A sort key under which bin2 comes before bin10."""
    parts = re.split(r"(\d+)", str(text))
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]


def numbered(count: int) -> np.ndarray:
    """The default channel labels: "1", "2", …"""
    return text([str(i + 1) for i in range(count)])


def _as_variable(name: str, value: object) -> xr.Variable:
    if isinstance(value, xr.Variable):
        return value
    dims, values = value if isinstance(value, tuple) else (None, value)
    if dims is None:
        dims = [name] if np.ndim(values) else []
    return xr.Variable(dims, values, fastpath=isinstance(values, np.ndarray))


def rebuilt(
    variable: xr.Variable, like: xr.DataArray, kept: Iterable[Hashable], added: Mapping[str, object]
) -> xr.DataArray:
    """``variable`` with the ``kept`` coordinates of ``like``, and the ``added`` ones.

    Each added value is a Variable, a (dims, values) pair, or bare values: a scalar or an index.
    ``assign_coords`` would align first, which takes longer than summarising a dozen patches.
    """
    source, source_indexes = like.coords.variables, like.xindexes
    coords = {name: source[name] for name in kept}
    indexes = {name: source_indexes[name] for name in coords if name in source_indexes}
    for name, value in added.items():
        coord = _as_variable(name, value)
        if coord.dims == (name,):
            indexes[name] = index = PandasIndex.from_variables({name: coord}, options={})
            coord = index.create_variables({name: coord})[name]
        coords[name] = coord
    return xr.DataArray(variable, coords, name=like.name, indexes=indexes, fastpath=True)


def assign(array: xr.DataArray, coords: Mapping[str, object]) -> xr.DataArray:
    """``array`` with more coordinates, which are known to fit it."""
    return rebuilt(array.variable, array, array.coords.variables, coords)


def joined_arms(parts: Mapping[str, Labelled]) -> Labelled:
    """Results by name, along ``arm``. Their other coordinates are those of the first."""
    joined = xr.concat(list(parts.values()), "arm", coords="minimal", compat="override")
    return joined.assign_coords(arm=text(list(parts)))


def channels(array: xr.DataArray) -> list[str]:
    """The channel labels. A map without any is channel "1"."""
    if "channel" not in array.coords:
        return list(numbered(array.sizes.get("channel", 1)))
    labels = [str(label) for label in array.coords.variables["channel"].values.ravel()]
    if len(set(labels)) < len(labels):
        raise InputError(f"Channel labels must be distinct, not {checks.listing(labels)}.")
    return labels


def along(array: xr.DataArray, dims: Sequence[str], values: np.ndarray) -> xr.Variable:
    """``values`` on ``dims`` as a coordinate for ``array``, less the dimensions that it lacks."""
    present = [dim for dim in dims if dim in array.dims]
    return xr.Variable(
        present, values.reshape([array.sizes[dim] for dim in present]), fastpath=True
    )


def read(array: xr.DataArray, name: str, dims: Sequence[str] = ()) -> np.ndarray:
    """A coordinate's values on ``dims``. It must not vary along any other dimension."""
    coord = array.coords.variables[name]
    if coord.dims == tuple(dims):
        return coord.values
    others = [dim for dim in coord.dims if dim not in dims]
    first = coord.isel(dict.fromkeys(others, 0))
    if others and not first.broadcast_equals(coord):
        raise InputError(
            f"The {name!r} coordinate varies along {checks.listing(others)}, so these arrays were "
            "made in different ways. Process each kind on its own."
        )
    return first.set_dims({dim: array.sizes.get(dim, 1) for dim in dims}).values


def align(name: str, value: xr.DataArray, dim: str, labels: Iterable[object]) -> xr.DataArray:
    """``value`` with ``dim`` in the order of ``labels``: by label, or else by position."""
    wanted = [str(label) for label in labels]
    if dim in value.dims and dim in value.coords:
        given = [str(label) for label in value[dim].values]
        if missing := [label for label in wanted if label not in given]:
            raise InputError(
                f"{name} has no {dim} {checks.listing(missing)}; it has {checks.listing(given)}."
            )
        return value.isel({dim: [given.index(label) for label in wanted]})
    if value.sizes.get(dim, len(wanted)) != len(wanted):
        raise InputError(f"{name} has {value.sizes[dim]} along {dim}, and needs {len(wanted)}.")
    return value


def per_channel(name: str, value: object, labels: Sequence[str]) -> np.ndarray:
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


def sample_keys(array: xr.DataArray, leading: Sequence[Hashable], *salt: int | str) -> np.ndarray:
    """A random key for each position on ``leading``, made from its labels and ``salt``."""
    coords = array.coords.variables
    selected = [n for n, c in coords.items() if not c.ndim and (n == "sample" or AXIS in c.attrs)]
    parts: list[ArrayLike] = []
    for name in sorted([*leading, *selected], key=str):
        axis = coords[name] if name in coords else array[name].variable
        if axis.ndim and not axis.to_index().is_unique:
            raise InputError(
                f"{name!r} repeats a label, and maps with one label get the same random numbers. "
                f"Give each its own: .assign_coords({name}=range({array.sizes[name]}))."
            )
        shape = [array.sizes[dim] if dim == name else 1 for dim in leading]
        parts += [str(name), axis.values.reshape(shape)]
    return keys(*salt, *parts)

"""Pairing the maps of the two components of a shear by their labels."""

import itertools
import re
from collections.abc import Hashable, Sequence

import xarray as xr

from xhos import checks
from xhos.checks import InputError


def _telling_parts(labels: Sequence[object]) -> list[tuple[str, ...]]:
    """The words and numbers of each label that set it apart: ("7",) of g1_007 beside g1_008."""
    words = [
        [word.lstrip("0") for word in re.findall(r"\d+|[^\W\d_]+|[-.]", str(label))]
        for label in labels
    ]
    for end in (0, -1):
        while all(words) and len({label[end] for label in words}) == 1:
            for label in words:
                del label[end]
    if len({len(label) for label in words}) > 1:
        return [tuple(label) for label in words]
    varies = [len(set(column)) > 1 for column in zip(*words, strict=True)]
    return [tuple(itertools.compress(label, varies)) for label in words]


def _partners(dim: Hashable, first: Sequence[object], second: Sequence[object]) -> list[int]:
    """The position in ``second`` of each label of ``first``."""
    keys: Sequence[Sequence[Hashable]] = [list(map(str, labels)) for labels in (first, second)]
    if set(keys[0]).isdisjoint(keys[1]):
        keys = [_telling_parts(labels) for labels in (first, second)]
    positions = {key: position for position, key in enumerate(keys[1])}
    if len(positions) < len(second) or positions.keys() != set(keys[0]):
        alone = [label for label, key in zip(first, keys[0], strict=True) if key not in positions]
        raise InputError(
            f"g1 and g2 are paired by their labels, but the {dim} "
            f"{checks.listing(alone or first, 3)} of g1 has no single partner among "
            f"{checks.listing(second, 3)}. If they are in the same order, pass "
            f"g2.assign_coords({dim}=g1[{dim!r}].values)."
        )
    return [positions[key] for key in keys[0]]


def paired(g2: xr.DataArray, g1: xr.DataArray, space: Sequence[str]) -> xr.DataArray:
    """``g2`` in the order of ``g1`` along every dimension but ``space``. They have one shape."""
    leading = [dim for dim in g1.dims if dim not in space]
    for dim in leading:
        if dim in g1.indexes and dim in g2.indexes and not g1.indexes[dim].equals(g2.indexes[dim]):
            g2 = g2.isel({dim: _partners(dim, list(g1.indexes[dim]), list(g2.indexes[dim]))})
    for name, values in g1.coords.variables.items():
        on_maps = values.dims and name not in leading and set(values.dims) <= set(leading)
        is_parameter = on_maps and (values.dtype.kind in "iuf" or name == "cosmology")
        if is_parameter and not values.broadcast_equals(g2.coords.variables.get(name, values)):
            raise InputError(
                f"Maps of g1 and g2 with the same label differ in {name!r}, so they are not of "
                "the same sky. Check the files, or drop that coordinate."
            )
    return g2

"""Applying a step to a DataArray, or to each variable of a Dataset."""

from collections.abc import Callable
from typing import TypeVar

import xarray as xr

from xhos.checks import InputError
from xhos.maps import alterations, blocks, holes
from xhos.maps.geometry.grids import WITHIN
from xhos.steps import Declaration

T = TypeVar("T", xr.DataArray, xr.Dataset)


def _applied(array: xr.DataArray, step: Callable[[xr.DataArray], xr.DataArray]) -> xr.DataArray:
    """``step`` of an array whose records have been checked, sealed for the next step."""
    result = step(alterations.checked(array))
    return alterations.sealed(result, alterations.is_without_holes(array))


def chunk(maps: xr.DataArray) -> xr.DataArray:
    """The maps as a Dask array, in chunks that suit the kernels."""
    return _applied(maps, lambda checked: blocks.rechunked(checked, ("band", *WITHIN)))


def each_variable(obj: T, declaration: Declaration, /, *args: object, **kwargs: object) -> T:
    """Apply ``step``. In a Dataset, masks and variables without pixels or bins pass through."""

    def step(array: xr.DataArray) -> xr.DataArray:
        return declaration.function(array, *args, **kwargs)

    if isinstance(obj, xr.DataArray):
        return _applied(obj, step)
    marks = {"x", "cell", "snr", "snr_i", "ell", "term", "feature"}
    names = [
        name
        for name, array in obj.data_vars.items()
        if marks & set(array.dims) and array.dtype != bool
    ]
    if not names:
        raise InputError(
            "The Dataset holds no maps. Wrap each variable with flat_maps or healpix_maps."
        )
    others = {name: array.variable for name, array in obj.data_vars.items() if name not in names}
    results = {name: _applied(obj[name], step) for name in names}
    if not all("noise" in result.coords for result in results.values()):
        # The variables share one record, so it must hold for them all.
        results = {
            name: alterations.without_noise_record(result) if "noise" in result.coords else result
            for name, result in results.items()
        }
    return alterations.with_all_witnesses(
        xr.Dataset(holes.pooled(results) | others, attrs=obj.attrs)
    )

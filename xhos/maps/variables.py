"""Applying a step to a DataArray, or to each variable of a Dataset."""

from collections.abc import Callable
from typing import TypeVar

import xarray as xr

from xhos.checks import InputError
from xhos.maps import alterations, blocks, holes
from xhos.maps.geometry.grids import WITHIN, has_pixels
from xhos.steps import Declaration

T = TypeVar("T", xr.DataArray, xr.Dataset)


def is_read_by_steps(variable: xr.DataArray) -> bool:
    """Whether a variable of a Dataset holds maps or a summary, and not a mask or a parameter."""
    has_bins = not {"snr", "snr_i", "ell", "term", "feature"}.isdisjoint(variable.dims)
    return variable.dtype != bool and (has_pixels(variable) or has_bins)


def _applied(array: xr.DataArray, step: Callable[[xr.DataArray], xr.DataArray]) -> xr.DataArray:
    """``step`` of an array whose records have been checked, sealed for the next step."""
    result = step(alterations.checked(array))
    return alterations.sealed(result, alterations.is_without_holes(array))


def chunk(maps: xr.DataArray) -> xr.DataArray:
    """The maps as a Dask array, in chunks that suit the kernels.

    Each chunk holds whole maps, with all their channels and bands: about 2 MB, or 512 MB on a GPU.
    Every later step is then lazy.

    Returns
    -------
    xarray.DataArray
        The same maps, with the same dimensions and coordinates.

    Examples
    --------
    >>> import numpy as np, xhos
    >>> maps = xhos.flat_maps(np.zeros((40, 4, 80, 80), "f4"), pixel_arcmin=5)
    >>> maps.hos.chunk().chunks
    ((20, 20), (4,), (80,), (80,))
    """
    return _applied(maps, lambda checked: blocks.rechunked(checked, ("band", *WITHIN)))


def each_variable(obj: T, declaration: Declaration, /, *args: object, **kwargs: object) -> T:
    """Apply a step. In a Dataset, masks and variables without pixels or bins pass through."""

    def step(array: xr.DataArray) -> xr.DataArray:
        return declaration.function(array, *args, **kwargs)

    if isinstance(obj, xr.DataArray):
        return _applied(obj, step)
    names = [name for name, array in obj.data_vars.items() if is_read_by_steps(array)]
    if not names:
        raise InputError(
            "The Dataset holds no maps. Wrap each variable with flat_maps or healpix_maps."
        )
    others = {name: array.variable for name, array in obj.data_vars.items() if name not in names}
    results = {name: _applied(obj[name], step) for name in names}
    if not all("noise" in result.coords for result in results.values()):
        # The variables share one record, so it must hold for them all.
        for name, result in results.items():
            if "noise" in result.coords:
                results[name] = alterations.without_noise_record(result)
    dataset = xr.Dataset(holes.pooled(results) | others, attrs=obj.attrs)
    return alterations.with_all_witnesses(dataset)

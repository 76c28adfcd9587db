"""Drawing a map's noise again from its key, to look for it in the pixels."""

import json
import math

import numpy as np
import xarray as xr

from xhos.core import rings
from xhos.core.keys import keys
from xhos.maps import record
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import geometry, planes
from xhos.maps.noise import depth, noise_keys
from xhos.maps.noise.shape_noise import DRAWN_ON, recorded_noise

#: The noise is looked for in about this many pixels of each channel.
_PIXELS = 2**15
#: The steps after which a pixel's noise still follows from its own draws and the record.
_PIXEL_WISE = {"demean", "demean_shear", "scale", "bnt", "whiten", "directions"}


def _drawn_pixels(one: xr.DataArray) -> tuple[tuple[int, int], list[np.ndarray]] | None:
    """The shape on which a flat map's noise was drawn, and where its rows and columns were."""
    ends, places = json.loads(one["noise"].attrs[DRAWN_ON]), []
    for dim in Flat.dims:
        first, last, size = ends[dim]
        place = np.rint((one[dim].values - first) / (last - first) * (size - 1)).astype(int)
        if len(place) == size:  # the whole axis, perhaps with another origin
            place -= place.min()
        if place.min() < 0 or place.max() >= size:
            return None
        places.append(place)
    return (ends["y"][2], ends["x"][2]), places


def is_pixel_wise(maps: xr.DataArray) -> bool:
    """Whether no step since the noise has spread it over other pixels."""
    return {step["step"] for step in record.since(record.steps(maps), "noise")} <= _PIXEL_WISE


def _redrawn(one: xr.DataArray) -> np.ndarray | None:
    """The noise that was added to ``one`` map, over ``planes``, if it can be drawn again."""
    from xhos.core import cpu

    if DRAWN_ON not in one["noise"].attrs or not is_pixel_wise(one):
        return None
    key = one.coords.variables.get(noise_keys.NAME)
    if key is None or key.ndim or key == noise_keys.NOT_DRAWN:
        return None
    noise, grid, ratios = recorded_noise(one), geometry(one), depth.ratios(one)
    drawn_on = _drawn_pixels(one) if isinstance(grid, Flat) else (grid.shape, [])
    if noise is None or drawn_on is None:
        return None
    shape, places = drawn_on
    total = np.zeros((len(noise.factor), *grid.shape), np.float32)
    for source, levels in zip(noise.sources, noise.factor.T.astype(np.float32), strict=True):
        draws = cpu.normals(keys(key.values, source), math.prod(shape)).reshape(shape)
        if isinstance(grid, Flat):
            draws = draws[np.ix_(*places)]
        else:
            draws = rings.from_rings(draws, grid.nested)
        draws *= ratios.get(source, 1)
        for channel in np.flatnonzero(levels):
            total[channel] += levels[channel] * draws
    return total


def differences(one: xr.DataArray) -> tuple[np.ndarray, np.ndarray] | None:
    """The (channel, pair) differences between neighbouring pixels of one map, and of its noise.

    It is None if xhos did not draw the noise, or a later step has spread it over other pixels.
    """
    noise = _redrawn(one)
    if noise is None:
        return None
    channels, rows, columns = noise.shape
    values = one.variable.set_dims(dict(zip(planes(one), noise.shape, strict=True))).values
    values, noise = values.reshape(channels, -1), noise.reshape(channels, -1)
    values = np.where(values == 0, np.nan, values)  # noisy pixels are zero only if set to it
    here = np.flatnonzero(np.isfinite(values).any(axis=0))
    here = here[:: len(here) // _PIXELS + 1]
    offsets = (1, columns) if rows > 1 else (1,)
    there = np.concatenate([(here + offset) % (rows * columns) for offset in offsets])
    here = np.tile(here, len(offsets))
    return values[:, here] - values[:, there], noise[:, here] - noise[:, there]

"""Masks and footprints. Masked pixels are NaN; the ``mask`` coordinate says where, even lazily.

That coordinate is boolean, or holds the weights of an apodised mask. Only ``cl`` reads weights.
"""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.core import to_host
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import blocks, labels, record
from xhos.maps.geometry import tapers, windows
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid, geometry, plain_maps, planes
from xhos.maps.noise import noise_keys
from xhos.steps import step


def weights(maps: xr.DataArray) -> np.ndarray | None:
    """The ``mask`` coordinate over ``planes``, with one channel if all share it."""
    return blocks.mask_of(maps, planes(maps))


def declared(maps: xr.DataArray) -> np.ndarray | None:
    """The pixels of each channel that the ``mask`` coordinate calls observed, if there is one."""
    values = weights(maps)
    if values is None:
        return None
    shape = maps.sizes.get("channel", 1), *values.shape[1:]
    return np.broadcast_to(values.astype(bool, copy=False), shape)


def declare(maps: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    """``maps`` with ``values``, over ``planes``, as their ``mask`` coordinate."""
    shared = all(np.array_equal(plane, values[0]) for plane in values[1:])
    mask = labels.along(maps, planes(maps)[shared:], values[0] if shared else values)
    return labels.assign(maps, {"mask": mask})


def combine(result: xr.DataArray, maps: xr.DataArray, terms: Any) -> xr.DataArray:
    """``result`` masked wherever one of each channel's ``terms``, positions in ``maps``, is."""
    values = weights(maps)
    if values is not None and len(values) > 1:
        values = np.array([values[list(own)].min(axis=0) for own in terms])
    return result if values is None else declare(result, values)


@step(takes="maps", gives="maps", sets="footprint")
def mask(
    maps: xr.DataArray,
    mask: ArrayLike | None = None,
    area_deg2: float | None = None,
    apodise_deg: float | None = None,
    periodic: bool = False,
) -> xr.DataArray:
    """Set pixels to NaN where ``mask``, one map or one per channel, is zero.

    On the sphere it may have any nside, and ``area_deg2`` keeps a cap around the north pole.
    Weights below one, or a taper over ``apodise_deg`` from the edge, are used by ``cl`` alone.
    A flat map's border is an edge too, unless the map is ``periodic``.
    """
    grid = plain_maps(maps, "mask")
    if checks.flag("periodic", periodic) and not (apodise_deg and isinstance(grid, Flat)):
        raise InputError("periodic is for apodise_deg on flat maps. Leave it out.")
    parts = [] if mask is None else [windows.given(mask, maps, grid)]
    parts += [] if area_deg2 is None else [windows.cap(area_deg2, grid)]
    if not parts and apodise_deg is None:
        raise InputError("mask needs a mask, or area_deg2 for a cap on the sphere.")
    values = parts.pop() if parts else np.ones((1, *grid.shape), bool)
    for other in (*parts, weights(settled(maps) if apodise_deg else maps)):
        values = values if other is None else np.minimum(values, other)
    if not values.any(axis=(1, 2)).all():
        raise InputError(
            "The mask leaves no pixel. It must be 1 (True) where the sky is observed"
            + (
                "."
                if area_deg2 is None
                else ", and reach the cap around the north pole. An area of 41253 keeps all of it."
            )
        )
    if apodise_deg:
        values = tapers.apodised(values, grid, apodise_deg, periodic)
    return _masked(maps, values)


def _masked(maps: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    observed = values.astype(bool, copy=False)
    return declare(blocks.apply("mask", maps, planes(maps), observed=observed), values)


def restricted(maps: xr.DataArray, observed: np.ndarray) -> xr.DataArray:
    """``maps`` masked outside ``observed`` too, which is over ``planes``."""
    values = observed if (own := weights(maps)) is None else np.minimum(observed, own)
    if not values.any(axis=(1, 2)).all():
        raise InputError("A channel has no galaxies within its mask. Check n_gal and the mask.")
    return _masked(maps, values)


@step(takes="maps", gives="maps")
def demean(maps: xr.DataArray) -> xr.DataArray:
    """Subtract from each map its mean over the observed pixels."""
    plain_maps(maps, "demean")
    # Later steps subtract a convergence's mean themselves, but not a shear's.
    step = "demean_shear" if "component" in maps.dims else "demean"
    noted = described_input(maps) if step == "demean_shear" else {}
    return record.noted(blocks.apply("demean", maps, planes(maps)), step, **noted)


def stray_pixels(grid_size: int) -> int:
    """The holes allowed beyond a mask: a tenth of the scatter in a count of all pixels."""
    return max(1, math.isqrt(grid_size) // 10)


def footprint(maps: xr.DataArray) -> np.ndarray | None:
    """The pixels of each channel that every sample observes, or None if that is all of them.

    A few stray holes do not count. Lazy maps are not read: theirs is the ``mask`` coordinate, and
    ``holes`` checks it later. Patches have their own holes, which the sphere's mask stands for.
    """
    observed, axes = declared(maps), planes(maps)
    cut_out = record.last(record.steps(maps), "patches") is not None
    if not (blocks.is_lazy(maps) or cut_out) and maps.size:
        order = [*(d for d in maps.dims if d not in axes), *(d for d in axes if d in maps.dims)]
        values = maps.data.transpose(maps.get_axis_num(order))
        if "band" in order:  # all bands have the holes of their map
            values = values[(slice(None),) * order.index("band") + (0,)]
        if not values.min() > UNSEEN_BELOW:
            shape = [maps.sizes.get(dim, 1) for dim in axes]
            seen = (values > UNSEEN_BELOW).reshape(-1, *shape)
            observed = np.ones(shape, bool) if observed is None else observed
            missing = to_host(seen) < observed
            for row in np.flatnonzero(missing.reshape(len(missing), -1).any(axis=1)):
                if missing[row].sum(axis=(1, 2)).max() > stray_pixels(shape[1] * shape[2]):
                    observed = observed & ~missing[row]
    return None if observed is None or observed.all() else observed


def settled(maps: xr.DataArray) -> xr.DataArray:
    """``maps`` with their whole footprint, undeclared holes included, as their mask."""
    observed, values = footprint(maps), weights(maps)
    if observed is None:
        return maps
    if values is not None and np.array_equal(observed, declared(maps)):  # type: ignore[arg-type]
        return maps
    return declare(maps, observed if values is None else observed * values)


def digest(values: np.ndarray | None, grid: Grid) -> str | None:
    """A mask's fingerprint, which is the same in either HEALPix order."""
    if values is None:
        return None
    values = grid.canonical(values)
    return record.digest(
        np.packbits(values) if values.dtype == bool else (255 * values).astype("u1")
    )


def described_input(maps: xr.DataArray) -> record.Step:
    """The pixels that a step reads, for its record: their number, and a digest of each mask.

    A step that spreads each pixel over others gives another result if a mask or a crop comes before
    it than if it comes after, although the final footprint is the same.
    """
    grid, observed = geometry(maps), footprint(maps)
    distinct = [] if observed is None else list(observed)
    if all(np.array_equal(plane, distinct[0]) for plane in distinct[1:]):
        distinct = distinct[:1]
    return {
        "input_pixels": [maps.sizes[dim] for dim in grid.dims],
        "input_masks": sorted({str(digest(plane, grid)) for plane in distinct}),
    }


def noted_footprint(maps: xr.DataArray, grid: Grid) -> xr.DataArray:
    """``maps`` with their channels, their grid and a digest of their mask in the record."""
    observed = footprint(maps)
    return record.noted(
        noise_keys.for_summary(maps, grid),
        "footprint",
        channels=maps.sizes.get("channel", 1),
        pixels=[maps.sizes[dim] for dim in grid.dims],
        pixel_arcmin=grid.pixel_arcmin,
        masked_pixels=0 if observed is None else np.count_nonzero(~observed.all(axis=0)),
        mask=digest(observed, grid),
    )


def area_deg2(steps: list[record.Step]) -> float:
    """The observed area of the maps behind a summary with this record; NaN if it has none."""
    for entry in steps:
        if entry["step"] == "footprint":
            pixels = math.prod(entry["pixels"]) - entry["masked_pixels"]
            return pixels * (entry["pixel_arcmin"] / 60) ** 2
    return math.nan

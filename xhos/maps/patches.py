"""Flat patches from HEALPix maps."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.geometry import patch_layouts
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import plain_maps, planes
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import band_noise, depth, noise_keys, patch_depth
from xhos.maps.noise.noise_filters import Colour
from xhos.maps.noise.shape_noise import Noise, recorded_noise
from xhos.maps.record import Keyed
from xhos.steps import step

#: Pixels in all the patches of one sphere.
MAX_PIXELS = 2**28
#: A patch's whole-number label is its sphere's times this, plus its own number.
STRIDE = 10**5


def _centres(
    observed: np.ndarray | None, grid: Healpix, size: float, pixels: int, share: float
) -> np.ndarray:
    if observed is None:
        return patch_layouts.whole_sky(size)
    centres = patch_layouts.within(Keyed(observed[:, 0].min(axis=0)), grid, size, pixels, share)
    if not len(centres):
        raise InputError(
            f"No patch of {size:g}° within {patch_layouts.LATITUDE}° of the equator is {share:.0%} "
            "observed. Lower size_deg or observed, or give centres."
        )
    return centres


def _checked_centres(centres: Any) -> np.ndarray:
    centres = np.atleast_2d(checks.finite("centres", centres))
    if centres.shape[1:] != (2,) or np.abs(centres[:, 1]).max() > 90 or len(centres) > STRIDE:
        raise InputError(f"centres must list up to {STRIDE:,} (longitude, latitude) in degrees.")
    return centres


def _as_samples(patches: xr.DataArray, centres: np.ndarray) -> xr.DataArray:
    """(…, patch, channel, y, x) with its spheres' samples and their patches as one dimension."""
    count, own = len(centres), np.arange(len(centres))
    spheres, coords = patches.sizes.get("sample", 1), patches.coords.variables
    values = patches.variable.set_dims({"sample": spheres, **patches.sizes})
    values = values.transpose(..., "sample", "patch", "channel", "y", "x", missing_dims="ignore")
    names = coords["sample"].values.ravel() if "sample" in coords else np.arange(spheres)
    if names.dtype.kind in "iu" and np.abs(names).max() < 2**63 // STRIDE - 1:
        names = (names[:, None].astype(np.int64) * STRIDE + own).ravel()
    else:
        names = labels.text([f"{name}/{patch}" for name in names for patch in own])
    at = values.get_axis_num("sample")
    data = values.data.reshape(*values.shape[:at], len(names), *values.shape[at + 2 :])
    places = {"patch": own, "lon": centres[:, 0], "lat": centres[:, 1]}
    added: dict[str, Any] = {
        str(name): coord.isel(sample=np.arange(spheres).repeat(count))
        for name, coord in coords.items()
        if "sample" in coord.dims and name != "sample"
    }
    added |= {"sample": names} | {n: ("sample", np.tile(v, spheres)) for n, v in places.items()}
    if noise_keys.NAME in coords:
        key = added.get(noise_keys.NAME, coords[noise_keys.NAME])
        others = {dim: size for dim, size in key.sizes.items() if dim != "sample"}
        key = key.set_dims(others | {"sample": len(names)})
        lon, lat = (np.tile(angles, spheres).view(np.int64) for angles in centres.T)
        added[noise_keys.NAME] = noise_keys.of_parts(key, lon, lat)
    merged = xr.Variable([dim for dim in values.dims if dim != "patch"], data, fastpath=True)
    return labels.rebuilt(merged, patches, [name for name in coords if name not in added], added)


def _relative_depth(maps: xr.DataArray, rms: dict[str, float]) -> dict[str, np.ndarray]:
    """Each source's σ in the cells that its noise comes from, over its ``rms``."""
    ratios = band_noise.contributing_ratios(maps)
    return {source: ratio / rms[source] for source, ratio in ratios.items()}


@step(takes="maps", gives="maps", sets="samples")
def patches(
    maps: xr.DataArray,
    size_deg: float = 10,
    pixels: int = 80,
    lmax: int | None = None,
    centres: ArrayLike | None = None,
    observed: float = 0.9,
) -> xr.DataArray:
    """Cut HEALPix maps into flat, gnomonic patches, which keep their ``lon`` and ``lat``.

    By default 180 cover the sky, or as many as a mask has ``observed`` that share of.
    ``centres`` lists others as (lon, lat) in degrees. ``lmax`` band-limits the sphere first.
    """
    grid = plain_maps(maps, "patches")
    if not isinstance(grid, Healpix):
        raise InputError("patches cuts HEALPix maps, and these are flat. Use .isel(y=..., x=...).")
    if "component" in maps.coords:
        raise InputError("patches does not turn a shear's axes. Call kaiser_squires first.")
    if record.has_cross_maps(maps):
        raise InputError(
            "Cross maps made on the sphere would carry information from outside each patch. "
            "Call patches first, then cross_maps."
        )
    size = checks.number("size_deg", size_deg, 1, 45)
    pixels = checks.integer("pixels", pixels, 4, 4096)
    lmax = None if lmax is None else checks.multipole("lmax", lmax, grid.nside)
    observed = checks.number("observed", observed, 0.01, 1)
    maps, flat = masks.settled(maps), Flat(pixels, pixels, 60 * size / pixels)
    sky = None if (sky := masks.declared(maps)) is None or sky.all() else sky
    centres = _centres(sky, grid, size, pixels, observed) if centres is None else centres
    centres = _checked_centres(centres)
    checks.integer("The number of pixels in all patches", len(centres) * pixels**2, 1, MAX_PIXELS)

    out = blocks.apply(
        "patches",
        maps,
        planes(maps),
        {"patch": len(centres), "channel": None, "y": pixels, "x": pixels},
        drop=("order", "nside"),
        cells=patch_layouts.cells(grid, Keyed(centres), size, pixels),
        lmax=lmax,
        least=observed,
        nested=grid.nested,
    )
    out = labels.assign(
        _as_samples(out, centres), {d: xr.Variable(*v) for d, v in flat.coords().items()}
    )
    settings = {"nside": grid.nside, "lmax": lmax, "sky": masks.digest(sky, grid)}
    if (noise := recorded_noise(maps)) is not None:
        before = noise.colours[0] or Colour()
        limit = min(filter(None, [lmax, before.lmax]), default=None)
        colour = replace(before, nside=grid.nside, lmax=limit, size_deg=size, pixels=pixels)
        gain = colour.pixel_gain(flat) / (before.pixel_gain(grid) if before.lmax else 1)
        rms = depth.rms(maps)
        factor = gain * noise.factor * [rms.get(source, 1) for source in noise.sources]
        out = Noise(factor, noise.sources, flat.pixel_arcmin, [colour] * len(factor)).attach(out)
        if not depth.is_even(ratios := _relative_depth(maps, rms)):
            text = labels.text(patch_depth.packed(ratios, grid, size, pixels))
            out = labels.assign(out, {depth.OF_SPHERE: text})
            settings["band_noise"] = "of each pixel"
    return record.noted(out, "patches", **settings)

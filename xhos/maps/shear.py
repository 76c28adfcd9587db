"""Shear maps, with γ₁ and γ₂ along ``component``: from convergence, and back by Kaiser–Squires.

γ₁ > 0 stretches along x, and γ₂ > 0 along the diagonal between x and y. On the sphere x points east
and y north.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import require_whole
from xhos.maps import blocks, labels, masks, record
from xhos.maps.components import COMPONENTS
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid, geometry, plain_maps
from xhos.maps.noise import depth, noise_keys
from xhos.maps.noise.noise_filters import Colour, gaussian
from xhos.maps.noise.shape_noise import recorded_noise
from xhos.steps import step

MODES = ("E", "B")
#: The attribute of ``component`` that holds the pixels over which a simulated flat shear repeats.
_PERIOD = "period_in_pixels"


def projections(grid: Flat, handedness: float) -> tuple[np.ndarray, np.ndarray]:
    """cos 2φ and sin 2φ of each mode, with lenspack's convention at the Nyquist frequency.

    Where one axis is at it, the sine has no sign and is zero. Where both are, it is one.
    """
    ly, lx = grid.wavenumbers()
    squared = (lx**2 + ly**2).clip(1e-300)
    last_y, last_x = (np.isclose(abs(k), grid.nyquist, 1e-9) for k in (ly, lx))
    sine = np.where(last_y | last_x, last_y & last_x, 2 * lx * ly / squared)
    return (lx**2 - ly**2) / squared, handedness * sine


def handedness(maps: xr.DataArray) -> float:
    """−1 for flat maps that are stored mirrored."""
    axes = (maps[dim].values for dim in Flat.dims if dim in maps.dims)
    return np.prod([np.sign(axis[1] - axis[0]) for axis in axes])


def require_components(shear: xr.DataArray, step: str) -> None:
    """Raise unless ``shear`` has both of its components, in their order."""
    if "component" not in shear.indexes or tuple(shear.indexes["component"]) != COMPONENTS:
        raise InputError(
            f"{step} needs a shear, with g1 and g2 along component. Get one from "
            "xhos.read_catalogue, xhos.shear_maps or .hos.shear()."
        )


def is_periodic(shear: xr.DataArray) -> bool:
    """Whether a flat shear is known to be periodic, as ``shear`` made it and nothing cropped it."""
    period = shear["component"].attrs.get(_PERIOD)
    return period is not None and sorted(period) == sorted(shear.sizes[dim] for dim in Flat.dims)


def _converted(maps: xr.DataArray, kernel: str, dim: str, names: Any, **settings: Any) -> Any:
    grid = geometry(maps)
    reads = ("channel", "component", *grid.axes)
    writes = {"channel": None, dim: len(names)} | dict.fromkeys(grid.axes)
    out = blocks.apply(kernel, maps, reads, writes, **settings)
    out = labels.assign(out, {dim: labels.text(names)})
    return out.transpose(..., dim, "channel", *grid.dims, missing_dims="ignore")


def _middle(maps: xr.DataArray, grid: Any, pixels: Any) -> xr.DataArray:
    if not isinstance(grid, Flat):
        raise InputError("pixels keeps the middle of flat maps. Mask the sphere instead.")
    sides = pixels if isinstance(pixels, list | tuple) and len(pixels) == 2 else (pixels, pixels)
    for dim, size, side in zip(grid.dims, grid.shape, sides, strict=True):
        start = (size - checks.integer("pixels", side, 2, size)) // 2
        maps = maps.isel({dim: slice(start, start + int(side))})
    return maps


def _unless_shear(maps: xr.DataArray, pixels: int | Sequence[int] | None = None) -> xr.DataArray:
    """An observation may be a shear already, where its simulations are convergence maps."""
    return maps if "component" in maps.dims else shear(maps, pixels)


@step(takes="maps", gives="maps", observed=_unless_shear)
def shear(maps: xr.DataArray, pixels: int | Sequence[int] | None = None) -> xr.DataArray:
    """The shear of whole, noiseless convergence maps, with γ₁ and γ₂ along ``component``.

    A flat map counts as periodic. Keep only its middle ``pixels``, one side or (y, x), so that
    matter outside the footprint shears it as on the sky.
    """
    grid = plain_maps(maps, "shear")
    if {"component", "noise"} & set(maps.coords):
        raise InputError("shear needs noiseless convergence maps. Call it once, before add_noise.")
    require_whole(masks.footprint(maps) is None)
    if record.has_cross_maps(maps):
        raise InputError("Cross maps have no shear. Call shear before cross_maps.")
    if isinstance(grid, Flat):
        gains = np.array(projections(grid, handedness(maps)))[:, None]
        out = _converted(maps, "fourier_mix", "component", COMPONENTS, gains=gains)
        out["component"].attrs[_PERIOD] = list(grid.shape)
    else:
        centred = blocks.apply("demean", maps, ("channel", *grid.axes))
        out = _converted(centred, "sphere_shear", "component", COMPONENTS, nested=grid.nested)
    return (out if pixels is None else _middle(out, grid, pixels)).rename("shear")


def reconstruction(
    grid: Grid, mode: str, smooth_arcmin: float, lmax: Any, handedness: float = 1
) -> tuple[str, dict[str, Any]]:
    """The kernel that takes a shear to one of its modes, and its settings."""
    if isinstance(grid, Flat):
        window = gaussian(np.hypot(*grid.wavenumbers()), smooth_arcmin)
        cosine, sine = window * np.array(projections(grid, handedness))
        gains = np.array([[cosine, sine], [-sine, cosine]])
        return "fourier_mix", {"gains": gains[[MODES.index(mode)]]}
    gains = gaussian(np.arange(lmax + 1), smooth_arcmin)
    return "sphere_convergence", {"mode": MODES.index(mode), "gains": gains, "nested": grid.nested}


@step(takes="maps", gives="maps")
def kaiser_squires(
    shear: xr.DataArray, mode: str = "E", smooth_arcmin: float = 0, lmax: int | None = None
) -> xr.DataArray:
    """The convergence of shear maps, or their "B" mode. Masked pixels count as zero shear.

    ``smooth_arcmin`` is the σ of a Gaussian, and ``lmax`` is for the sphere.
    """
    grid = plain_maps(shear, "kaiser_squires")
    require_components(shear, "kaiser_squires")
    mode = checks.choice("mode", str(mode).upper(), MODES)
    smooth = checks.number("smooth_arcmin", smooth_arcmin, 0, 600)
    if (observed := masks.weights(shear)) is not None:
        shear = depth.attach(masks.restricted(shear, observed), depth.observed(shear))

    if not isinstance(grid, Flat):
        lmax = checks.multipole("lmax", 3 * grid.nside - 1 if lmax is None else lmax, grid.nside)
        checks.integer("lmax", lmax, 2)
    elif lmax is not None:
        raise InputError("lmax is for the sphere. Smooth flat maps with smooth_arcmin.")
    kernel, settings = reconstruction(grid, mode, smooth, lmax, handedness(shear))
    out = _converted(noise_keys.merged(shear, ["component"]), kernel, "mode", [mode], **settings)
    if mode == "B" and noise_keys.NAME in out.coords:  # its noise is independent of the E mode's
        key = noise_keys.of_parts(out.coords.variables[noise_keys.NAME], MODES.index(mode))
        out = labels.assign(out, {noise_keys.NAME: key})

    if (noise := recorded_noise(shear)) is not None and (lmax or smooth):
        colour = Colour(lmax=lmax, smooth_arcmin=smooth)
        factor = noise.factor * colour.pixel_gain(grid)
        out = replace(noise, factor=factor, colours=[colour] * len(factor)).attach(out)
    noted = {"mode": mode, "smooth_arcmin": smooth, "lmax": lmax} | masks.described_input(shear)
    return record.noted(out.isel(mode=0, drop=True).rename("kappa"), "kaiser_squires", **noted)

"""The σ of every pixel of every band under uneven depth, from that of the source bins' pixels.

A band's variance in a pixel is that of the pixels around it, weighted by the square of the kernel
that made the band from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import xarray as xr
from scipy import fft

from xhos import core
from xhos.core import rings
from xhos.core.harmonics import Transform, cross_power
from xhos.maps import record
from xhos.maps.filters import Bank
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import depth
from xhos.maps.record import Keyed
from xhos.maps.shear import reconstruction

#: The weight of a pixel's own variance, which decides where it has no observed neighbours.
_OWN = 0.01

#: The smoothing and the ℓmax of a Kaiser–Squires step that came after the noise, if one did.
Inversion = tuple[float, int | None] | None


def inversion_of(maps: xr.DataArray) -> Inversion:
    """The settings of the Kaiser–Squires step that has spread the maps' noise, if one has."""
    step = record.last(record.since(record.steps(maps), "noise"), "kaiser_squires")
    return None if step is None else (step["smooth_arcmin"], step["lmax"])


@dataclass(frozen=True)
class _Unfiltered:
    """Stands for a bank whose one band is the map itself."""

    grid: Grid


def _squared_kernels(
    bank: Bank | _Unfiltered, inversion: Inversion, impulse: np.ndarray
) -> np.ndarray:
    """Each band's squared response to an ``impulse`` in the noise, with a sum of one."""
    maps = impulse[None, None]
    if inversion:
        kernel, settings = reconstruction(bank.grid, "E", *inversion)
        shears = np.eye(2, dtype=impulse.dtype)[:, None, :, None, None] * impulse
        maps = core.run(kernel, shears, **settings)[:, 0]
    if isinstance(bank, _Unfiltered):
        bands = maps[:, :, None]
    else:
        kernel, settings = bank.kernel()
        bands = core.run(kernel, maps, **settings)
    squared = np.square(bands).sum(axis=(0, 1))
    return squared / squared.sum(axis=(1, 2), keepdims=True)


def _flat_means(maps: np.ndarray, bank: Bank | _Unfiltered, inversion: Inversion) -> np.ndarray:
    (ny, nx), impulse = bank.grid.shape, np.zeros_like(maps[0])
    impulse[ny // 2, nx // 2] = 1
    size = (ny, nx) if inversion else (2 * ny, 2 * nx)  # an inversion wraps around the edges
    modes, means = fft.rfft2(maps, size), []
    for kernel in _squared_kernels(bank, inversion, impulse):
        moved = fft.irfft2(modes * fft.rfft2(kernel, size), size)
        means.append(np.roll(moved, (-(ny // 2), -(nx // 2)), (1, 2))[:, :ny, :nx].copy())
    return np.stack(means, axis=1)


def _sphere_means(
    maps: np.ndarray, bank: Bank | _Unfiltered, inversion: Inversion, grid: Healpix
) -> np.ndarray:
    transform, impulse = Transform(grid.nside, lmax := 3 * grid.nside - 1), np.zeros_like(maps[0])
    impulse[0, impulse.size // 2] = 1
    kernels = _squared_kernels(bank, inversion, rings.from_rings(impulse, grid.nested))
    point = transform.analysis(impulse[0])
    spreads = (transform.analysis(rings.in_rings(own[0], grid.nested)) for own in kernels)
    beams = [cross_power(own, point, lmax) / cross_power(point, point, lmax) for own in spreads]
    out = np.empty((len(maps), len(beams), *grid.shape), maps.dtype)
    for plane, means in zip(rings.in_rings(maps[:, 0], grid.nested), out, strict=True):
        alm = transform.analysis(plane)
        for beam, (mean,) in zip(beams, means, strict=True):
            # What a beam still passes at ℓmax is its weight on the pixel itself.
            transform.synthesis(alm, mean, beam - beam[-1])
            mean += beam[-1] * plane
    return rings.from_rings(out, grid.nested)


@lru_cache(maxsize=2)
def band_ratios(ratios: Keyed, bank: Bank | _Unfiltered, inversion: Inversion) -> np.ndarray:
    """(source, band, …) root mean squares of (source, …) ``ratios``, where those are not zero."""
    pixels, grid = ratios.values**2, bank.grid
    both = np.concatenate([pixels, pixels > 0])
    means = (
        _flat_means(both, bank, inversion)
        if isinstance(grid, Flat)
        else _sphere_means(both, bank, inversion, grid)
    )
    total, weight = np.split(means.clip(0) + _OWN * both[:, None], 2)
    local = np.divide(total, weight, out=np.ones_like(total), where=pixels[:, None] > 0)
    return np.sqrt(local.clip(pixels.min(where=pixels > 0, initial=1), pixels.max(initial=1)))


def after_inversion(
    ratios: Mapping[str, np.ndarray], grid: Grid, inversion: Inversion
) -> dict[str, np.ndarray]:
    """Each source's ``ratios`` in a convergence, from those in the shear that it was made of."""
    spread = band_ratios(Keyed(np.array([*ratios.values()])), _Unfiltered(grid), inversion)
    return dict(zip(ratios, spread[:, 0], strict=True))


def contributing_ratios(maps: xr.DataArray) -> dict[str, np.ndarray]:
    """Each source's σ over its recorded one, in the pixels that the maps' noise comes from.

    After an inversion these include pixels that were masked later, whose noise it has spread.
    """
    return depth.ratios(maps) if inversion_of(maps) else depth.observed(maps)


def with_depth(bands: xr.DataArray, maps: xr.DataArray, bank: Bank) -> xr.DataArray:
    """The ``bands`` that ``bank`` made of ``maps``, with their own σ per pixel."""
    if not (ratios := contributing_ratios(maps)):
        return bands
    spread = band_ratios(Keyed(np.array([*ratios.values()])), bank, inversion_of(maps))
    return depth.attach(bands, dict(zip(ratios, spread, strict=True)))

"""Noise that is not white, as in patches or a reconstruction. Its gains are measured."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from xhos import core
from xhos.core.keys import keys
from xhos.maps.filters import Bank, Edged
from xhos.maps.geometry import patch_layouts
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.record import Keyed

#: Gains are measured on about this many pixels of two channels.
_PIXELS = 2**21
#: A side so long that its borders hardly matter.
_BORDERLESS = 1024


@dataclass(frozen=True)
class Colour:
    """How white noise became a channel.

    It was smoothed, then limited to ``lmax``, then cut from a sphere of ``nside`` into patches;
    each where given. ``kind`` names a cross map made since.
    """

    nside: int | None = None
    lmax: int | None = None
    size_deg: float = 0.0
    pixels: int = 0
    kind: str | None = None
    smooth_arcmin: float = 0.0

    def pixel_gain(self, grid: Grid) -> float:
        """The noise in a pixel of ``grid``, over the white noise that it came from."""
        return _pixel_gain(replace(self, kind=None), _in_rings(grid))

    def band_gains(self, bank: Bank) -> np.ndarray:
        """The noise in each band, over that recorded for a pixel."""
        grid = _in_rings(bank.grid)
        is_local = not self.nside and self.kind != "convolution"
        if isinstance(bank, Edged) and isinstance(grid, Flat) and is_local:
            # Its filters can be as wide as a small map, whose mirrored borders would then count.
            grid = replace(grid, ny=max(grid.ny, _BORDERLESS), nx=max(grid.nx, _BORDERLESS))
        return _band_gains(self, replace(bank, grid=grid))


def _in_rings(grid: Grid) -> Grid:
    return grid if isinstance(grid, Flat) else Healpix(grid.nside, "ring")


def gaussian(ell: np.ndarray, arcmin: float) -> np.ndarray:
    """The gain of a Gaussian smoothing with this standard deviation."""
    return np.exp(-((ell * math.radians(arcmin / 60)) ** 2) / 2)


@lru_cache(maxsize=2)
def _noise(colour: Colour, grid: Grid) -> np.ndarray:
    """(sample, 2, …) fixed maps of such noise, which was of unit size while white."""
    from xhos.core import cpu

    origin = Healpix(colour.nside, "ring") if colour.nside else grid
    size = math.prod(origin.shape)
    count = 1 if colour.nside else max(_PIXELS // size, 1)
    maps = cpu.normals(keys("resampling", np.arange(2 * count)), size)
    maps = maps.reshape(count, 2, *origin.shape)
    if isinstance(origin, Flat):
        gains = gaussian(np.hypot(*origin.wavenumbers()), colour.smooth_arcmin)
        return np.fft.irfft2(np.fft.rfft2(maps) * gains, origin.shape).astype(np.float32)
    if colour.lmax:
        gains = gaussian(np.arange(colour.lmax + 1), colour.smooth_arcmin)
        maps = cpu.sphere_bank(maps, [gains], 0, False)[:, :, 1]
    if not colour.nside:
        return maps
    centres = patch_layouts.whole_sky(colour.size_deg)
    centres = centres[:: len(centres) * colour.pixels**2 // (2 * _PIXELS) + 1]
    cells = patch_layouts.cells(origin, Keyed(centres), colour.size_deg, colour.pixels)
    return cpu.patches(np.ascontiguousarray(maps), cells, None, False)[0]


@lru_cache(maxsize=64)
def _pixel_gain(colour: Colour, grid: Grid) -> float:
    return float(_noise(colour, grid).std(dtype=float))


@lru_cache(maxsize=64)
def _band_gains(colour: Colour, bank: Bank) -> np.ndarray:
    grid = bank.grid
    noise = _noise(replace(colour, kind=None), grid) / np.float32(colour.pixel_gain(grid))
    if colour.kind == "product":
        noise = core.run("products", noise, [0], [1])[:, 2:]
    elif colour.kind == "convolution" and isinstance(grid, Flat):
        taper = grid.taper()
        noise = core.run("convolutions", noise, [0], [1], taper)[:, 2:]
        noise = noise / np.float32(np.sum(taper**2) / np.sqrt(taper.size))
    kernel, settings = bank.kernel()
    levels = core.run(kernel, core.run("demean", noise), **settings)
    return np.sqrt(np.mean(levels**2, axis=(0, 1, 3, 4), dtype=float))

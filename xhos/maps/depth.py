"""Uneven depth: the σ of every pixel of every band, from that of the source bins' pixels.

A band's variance in a pixel is that of the pixels around it, weighted by the square of the kernel
that made the band from them.
"""

from functools import lru_cache

import numpy as np
import xarray as xr
from scipy import fft

from xhos import core
from xhos.core import rings
from xhos.core.harmonics import Transform, cross_power
from xhos.maps import blocks, labels, masks, record
from xhos.maps.filters import Bank
from xhos.maps.flat import Flat
from xhos.maps.geometry import planes
from xhos.maps.healpix import Healpix
from xhos.maps.noise import depth_of, required_noise
from xhos.maps.record import Keyed
from xhos.maps.shear import reconstruction
from xhos.maps.wavelets import bank_of

#: The weight of a pixel's own variance, which decides where it has no observed neighbours.
_OWN = 0.01

#: The smoothing and the ℓmax of a Kaiser–Squires step that came after the noise, if one did.
Inversion = tuple[float, int | None] | None


def _inversion(bands: xr.DataArray) -> Inversion:
    steps = record.steps(bands)
    since = steps[[step["step"] for step in steps].index("noise") :]
    found = (step for step in since if step["step"] == "kaiser_squires")
    return next(((step["smooth_arcmin"], step["lmax"]) for step in found), None)


def _squared_kernels(bank: Bank, inversion: Inversion, impulse: np.ndarray) -> np.ndarray:
    """Each band's squared response to an ``impulse`` in the noise, with a sum of one."""
    maps = impulse[None, None]
    if inversion:
        kernel, settings = reconstruction(bank.grid, "E", *inversion)
        shears = np.eye(2, dtype=impulse.dtype)[:, None, :, None, None] * impulse
        maps = core.run(kernel, shears, **settings)[:, 0]
    kernel, settings = bank.kernel()
    squared = np.square(core.run(kernel, maps, **settings)).sum(axis=(0, 1))
    return squared / squared.sum(axis=(1, 2), keepdims=True)


def _flat_means(maps: np.ndarray, bank: Bank, inversion: Inversion) -> np.ndarray:
    (ny, nx), impulse = bank.grid.shape, np.zeros_like(maps[0])
    impulse[ny // 2, nx // 2] = 1
    size = (ny, nx) if inversion else (2 * ny, 2 * nx)  # an inversion wraps around the edges
    modes, means = fft.rfft2(maps, size), []
    for kernel in _squared_kernels(bank, inversion, impulse):
        moved = fft.irfft2(modes * fft.rfft2(kernel, size), size)
        means.append(np.roll(moved, (-(ny // 2), -(nx // 2)), (1, 2))[:, :ny, :nx].copy())
    return np.stack(means, axis=1)


def _sphere_means(maps: np.ndarray, bank: Bank, inversion: Inversion, grid: Healpix) -> np.ndarray:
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
def _band_variances(variances: Keyed, bank: Bank, inversion: Inversion) -> np.ndarray:
    """(source, band, …) means of (source, …) ``variances``, over the pixels that have one."""
    pixels, grid = variances.values, bank.grid
    both = np.concatenate([pixels, pixels > 0])
    means = (
        _flat_means(both, bank, inversion)
        if isinstance(grid, Flat)
        else _sphere_means(both, bank, inversion, grid)
    )
    total, weight = np.split(means.clip(0) + _OWN * both[:, None], 2)
    local = np.divide(total, weight, out=np.ones_like(total), where=pixels[:, None] > 0)
    return local.clip(pixels.min(where=pixels > 0, initial=1), pixels.max(initial=1))


def evened(bands: xr.DataArray) -> xr.DataArray:
    """``bands`` scaled in each pixel so that their noise is the recorded σ everywhere."""
    noise = required_noise(bands, "ν")
    sources, ratios = depth_of(bands, noise)
    if not sources:
        return bands
    pixels, uneven = ratios**2, np.isin(noise.sources, sources)
    if (observed := masks.declared(bands)) is not None:
        pixels *= observed.any(axis=0)
    local = _band_variances(Keyed(pixels), bank_of(bands), _inversion(bands))
    excess = local[:, labels.read(bands, "band", ["band"]) - 1] - 1
    shares = (noise.factor[:, uneven] / noise.sigma[:, None]) ** 2
    gains = (1 + np.tensordot(shares.astype(excess.dtype), excess, 1)) ** -0.5
    return blocks.apply("weigh", bands, ("channel", "band", *planes(bands)[1:]), gains=gains)

"""The starlet transform of labelled maps, with each band's scales and noise level."""

from functools import cache

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, record
from xhos.maps.geometry import Flat, plain_maps
from xhos.maps.noise import recorded_noise

BORDERS = ("reflect", "edge", "symmetric")


@cache
def noise_gains(bands: int) -> np.ndarray:
    """The standard deviation of each band, coarse map last, for unit white noise."""
    fine = np.zeros(2 ** (bands + 2) + 1)
    fine[len(fine) // 2] = 1
    variances = []
    for j in range(bands):
        taps = zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True)
        smooth = np.sum([weight / 16 * np.roll(fine, shift << j) for shift, weight in taps], axis=0)
        # The 2-D kernels are outer products, so their inner products are squares of 1-D ones.
        variances.append((fine @ fine) ** 2 - 2 * (fine @ smooth) ** 2 + (smooth @ smooth) ** 2)
        fine = smooth
    return np.sqrt([*variances, (fine @ fine) ** 2])


@cache
def half_power_ranges(bands: int) -> np.ndarray:
    """Per band, the (low, high) radians per pixel that keep half its peak power or more."""
    k = np.geomspace(2.0**-bands / 20, np.sqrt(2) * np.pi, 2000)[:, None]
    angles = np.linspace(0, np.pi / 4, 17)
    kx, ky = k * np.cos(angles), k * np.sin(angles)
    on_grid = kx <= np.pi * (1 + 1e-9)
    steps = [(np.cos(kx * 2**j / 2) * np.cos(ky * 2**j / 2)) ** 4 for j in range(bands)]
    smooth = np.cumprod([np.ones_like(kx), *steps], axis=0)
    power = np.mean(np.diff(smooth, axis=0, append=0) ** 2, axis=-1, where=on_grid)
    ranges = np.array([k[band >= band.max() / 2, 0][[0, -1]] for band in power])
    ranges[-1, 0] = 0
    return ranges


def starlet(maps: xr.DataArray, bands: int = 4, border: str = "reflect") -> xr.DataArray:
    """Split maps into wavelet bands and a coarse map."""
    grid = plain_maps(maps, "starlet")
    bands = checks.integer("bands", bands, 1, 13)
    checks.choice("border", border, BORDERS)
    if min(grid.shape) <= 2**bands:
        most = (min(grid.shape) - 1).bit_length() - 1
        raise InputError(
            f"A {grid.ny} × {grid.nx} map is too small for {bands} bands, which need more than "
            f"{2**bands} pixels a side. Use a larger map" + (f", or bands={most}." if most else ".")
        )
    noise = recorded_noise(maps)
    sizes = {"channel": None, "band": bands + 1, "y": None, "x": None}
    reads = ("channel", *Flat.dims)
    out = blocks.apply(
        "starlet", blocks.split_large(maps, reads), reads, sizes, bands=bands, border=border
    )

    numbers = np.arange(1, bands + 2)
    low, high = half_power_ranges(bands).T / grid.pixel_radians
    with np.errstate(divide="ignore"):
        coords = {
            "band": numbers,
            "coarse": ("band", numbers > bands),
            "ell_low": ("band", low),
            "ell_high": ("band", high),
            "arcmin_low": ("band", 10800 / high),
            "arcmin_high": ("band", 10800 / low),
        }
    if noise is not None:
        sigma = np.outer(noise.sigma, noise_gains(bands))
        coords["sigma"] = labels.along(out, ["channel", "band"], sigma)
    return record.noted(labels.assign(out, coords), "starlet", bands=bands, border=border)

"""The starlet transform of labelled maps, with each band's scales and noise level."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, record
from xhos.maps.filters import half_power_ranges, noise_gains
from xhos.maps.flat import Flat
from xhos.maps.geometry import plain_maps, planes
from xhos.maps.noise import recorded_noise

BORDERS = ("reflect", "edge", "symmetric")


def starlet(
    maps: xr.DataArray, bands: int = 4, border: str = "reflect", iterations: int = 0
) -> xr.DataArray:
    """Split maps into wavelet bands and a coarse map."""
    grid = plain_maps(maps, "starlet")
    bands, iterations = (
        checks.integer("bands", bands, 1, 13),
        checks.integer("iterations", iterations, 0, 10),
    )
    checks.choice("border", border, BORDERS)
    if bands > (most := grid.most_bands):
        need = (
            f"more than {2**bands} pixels a side" if isinstance(grid, Flat) else f"nside {2**bands}"
        )
        raise InputError(
            f"A {grid} map is too small for {bands} bands, which need {need}. Use a larger map"
            + (f", or bands={most}." if most else ".")
        )
    if iterations if isinstance(grid, Flat) else border != "reflect":
        raise InputError("border is for flat maps, and iterations for the sphere. Leave one out.")
    settings: dict[str, Any]
    order: dict[str, Any]
    if isinstance(grid, Flat):
        kernel, settings, order = "starlet", {"border": border}, {}
    else:
        kernel, settings, order = (
            "sphere_starlet",
            {"iterations": iterations},
            {"nested": grid.nested},
        )
    noise, reads = recorded_noise(maps), planes(maps)
    sizes = {"channel": None, "band": bands + 1} | dict.fromkeys(grid.axes)
    out = blocks.apply(
        kernel, blocks.split_large(maps, reads), reads, sizes, bands=bands, **settings, **order
    )

    numbers = np.arange(1, bands + 2)
    low, high = half_power_ranges(grid, bands).T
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
        white = noise_gains(grid, bands)
        gains = [how.band_gains(bands) if how else white for how in noise.resampled]
        coords["sigma"] = labels.along(out, ["channel", "band"], noise.sigma[:, None] * gains)
    return record.noted(labels.assign(out, coords), "starlet", bands=bands, **settings)

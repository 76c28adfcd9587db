"""A mock catalogue: galaxies at random places, with a map's shear and shapes of their own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import WITHIN, plain_maps
from xhos.sources.galaxies.columns import ROWS
from xhos.sources.galaxies.projections import Projection, Sphere, Tangent

MAX_GALAXIES = 10**10
#: The centre of a flat mock, in degrees.
CENTRE = (150.0, 30.0)


def _tables(
    projection: Projection, shear: np.ndarray, counts: np.ndarray, sigma: np.ndarray, rng: Any
) -> Iterator[pd.DataFrame]:
    for channel, ends in enumerate(np.cumsum(counts, axis=1)):
        for start in range(0, ends[-1], ROWS):
            pixels = np.searchsorted(ends, np.arange(start, min(start + ROWS, ends[-1])), "right")
            ra, dec = projection.places(pixels, rng)
            own = sigma[channel] * rng.standard_normal(2 * len(pixels), np.float32).view(
                np.complex64
            )
            shapes = shear[channel, pixels] / projection.turn(ra, dec) + own
            columns = {"ra": np.degrees(ra), "dec": np.degrees(dec), "e1": shapes.real}
            columns |= {"e2": shapes.imag, "weight": 0.5 + rng.random(len(pixels), np.float32)}
            yield pd.DataFrame(columns | {"bin": np.int8(channel + 1)}, copy=False)


def galaxies(
    shear: xr.DataArray, sigma_e: ArrayLike, n_gal: ArrayLike, seed: int, unevenness: float = 0.0
) -> Iterator[pd.DataFrame]:
    """A mock catalogue of one noiseless shear, in tables for ``xhos.read_catalogue``.

    Its convention is "east-north". The density waves by ± ``unevenness`` across the footprint.
    """
    grid, names = plain_maps(shear, "galaxies"), labels.channels(shear)
    if set(shear.dims) - set(WITHIN) != {"component"} or "noise" in shear.coords:
        raise InputError(
            "galaxies needs one noiseless shear. Select a sample, and call .hos.shear()."
        )
    sigma = labels.per_channel("sigma_e", sigma_e, names).astype(np.float32)
    density = labels.per_channel("n_gal", n_gal, names) * grid.pixel_arcmin**2
    unevenness = checks.number("unevenness", unevenness, 0, 1)
    rng = np.random.default_rng(checks.integer("seed", seed))
    projection = Tangent(grid, *np.radians(CENTRE)) if isinstance(grid, Flat) else Sphere(grid)

    shear = shear.sortby(list(grid.dims)) if isinstance(grid, Flat) else shear
    ordered = shear.transpose("component", ..., *grid.dims)
    g1, g2 = blocks.to_host(ordered).reshape(2, len(names), -1)
    seen = np.isfinite(g1 + g2)
    ra, dec = projection.places(np.arange(seen.shape[1]), rng)
    waves = np.ceil(4 * np.pi / np.sqrt(seen[0].sum() + 1) / np.radians(grid.pixel_arcmin / 60))
    expected = seen * density[:, None] * (1 + unevenness * np.cos(waves * ra) * np.cos(waves * dec))
    if expected.sum() > MAX_GALAXIES:
        raise InputError(f"That is {expected.sum():.2g} galaxies; the limit is {MAX_GALAXIES:.0e}.")
    return _tables(projection, g1 + 1j * g2, rng.poisson(expected), sigma, rng)

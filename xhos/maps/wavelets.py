"""Splitting labelled maps into bands, each with its scales and its noise level."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.filters import Bank, Edged, Starlet, described
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid, geometry, plain_maps, planes
from xhos.maps.noise import band_noise
from xhos.maps.noise.shape_noise import recorded_noise
from xhos.steps import step

BORDERS = ("reflect", "edge", "symmetric")
MAX_BANDS = 32
DEFAULT_BANDS = 8


def _split(maps: xr.DataArray, bank: Bank) -> xr.DataArray:
    (ranges, white), (kernel, settings) = described(bank), bank.kernel()
    noise, reads, (low, high) = recorded_noise(maps), planes(maps), ranges.T
    sizes = {"channel": None, "band": len(white)} | dict.fromkeys(bank.grid.axes)
    out = blocks.apply(kernel, blocks.split_large(maps, reads), reads, sizes, **settings)

    numbers = np.arange(1, len(white) + 1)
    with np.errstate(divide="ignore"):
        coords = {
            "band": numbers,
            "coarse": ("band", numbers == len(white)),
            "ell_low": ("band", low),
            "ell_high": ("band", high),
            "arcmin_low": ("band", 10800 / high),
            "arcmin_high": ("band", 10800 / low),
        }
    if noise is not None:
        gains = [colour.band_gains(bank) if colour else white for colour in noise.colours]
        coords["sigma"] = labels.along(out, ["channel", "band"], noise.sigma[:, None] * gains)
    return band_noise.with_depth(labels.assign(out, coords), maps, bank)


@step(takes="maps", gives="bands")
def starlet(
    maps: xr.DataArray, bands: int = 4, border: str = "reflect", iterations: int = 0
) -> xr.DataArray:
    """Split maps into ``bands`` wavelet bands, finest first, and a coarse map with the mean.

    ``.sum("band")`` gives the maps back. ``border`` is "reflect", "edge" or "symmetric", as in
    ``numpy.pad``. On the sphere, ``iterations`` refine the harmonic analysis as in healpy.
    """
    grid = plain_maps(maps, "starlet")
    bands = checks.integer("bands", bands, 1, 13)
    iterations = checks.integer("iterations", iterations, 0, 10)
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
    noted = {"border": border} if isinstance(grid, Flat) else {"iterations": iterations}
    out = _split(maps, Starlet(grid, bands, border, iterations))
    return record.noted(out, "starlet", bands=bands, **noted, **masks.described_input(maps))


def _edges(grid: Grid, ell: Any, arcmin: Any, bands: Any) -> np.ndarray:
    """In ℓ, the highest first."""
    given = {"ell": ell, "arcmin": arcmin, "bands": bands}
    if len(named := [name for name, value in given.items() if value is not None]) > 1:
        raise InputError(
            f"Give filter_bank one of ell, arcmin and bands, not {' and '.join(named)}."
        )
    if ell is None and arcmin is None:
        count = checks.integer("bands", DEFAULT_BANDS if bands is None else bands, 1, MAX_BANDS)
        return grid.nyquist * 2 ** (-np.arange(1, count + 1) / 2)

    (name,) = named
    values = np.atleast_1d(checks.positive(name, given[name]))
    if values.ndim > 1 or len(values) > MAX_BANDS:
        raise InputError(f"{name} must be one list of at most {MAX_BANDS} edges.")
    if not ((steps := np.diff(np.log(values))) > 1e-3).all() and not (steps < -1e-3).all():
        raise InputError(
            f"The edges {checks.listing(f'{v:g}' for v in values)} are out of order, or repeat "
            "to 0.1%. "
            "List each once, all rising or all falling."
        )
    edges = np.sort(values if name == "ell" else 10800 / values)[::-1]
    if edges[0] >= grid.nyquist:
        raise InputError(
            f"The edge at ℓ = {edges[0]:.0f} ({10800 / edges[0]:.3g}′) is finer than the pixels, "
            f"which resolve ℓ below {grid.nyquist:.0f} (over {10800 / grid.nyquist:.3g}′). Leave "
            "it out: the first band holds all that lies above the highest edge."
        )
    return edges


@step(takes="maps", gives="bands")
def filter_bank(
    maps: xr.DataArray,
    ell: ArrayLike | None = None,
    arcmin: ArrayLike | None = None,
    bands: int | None = None,
) -> xr.DataArray:
    """Split maps into bands between edges in ``ell`` or ``arcmin``, and a coarse map.

    Without edges there are ``bands`` (8), each a factor √2 below the last. The first band
    holds all that lies above the highest edge, and ``.sum("band")`` gives the maps back.
    """
    grid = plain_maps(maps, "filter_bank")
    bank = Edged(grid, tuple(_edges(grid, ell, arcmin, bands).tolist()))
    if bank.edges[-1] < (lowest := grid.nyquist / max(grid.shape) if isinstance(grid, Flat) else 2):
        raise InputError(
            f"The edge at ℓ = {bank.edges[-1]:.3g} is beyond the largest scale of a {grid} map, "
            f"ℓ = {lowest:.3g}. Raise it, or ask for fewer bands."
        )
    noted = masks.described_input(maps)
    if isinstance(grid, Flat):
        noted["band_noise"] = "away from borders"
    return record.noted(_split(maps, bank), "filter_bank", ell=bank.edges, **noted)


def bank_of(bands: xr.DataArray) -> Bank:
    """The filters that made ``bands``."""
    step = record.last(record.steps(bands), "starlet", "filter_bank")
    if step is None or "coarse" not in bands.coords:
        raise InputError("These are no bands. Call .hos.starlet() or .hos.filter_bank() first.")
    if step["step"] == "starlet":
        return Starlet(geometry(bands), step["bands"])
    return Edged(geometry(bands), tuple(step["ell"]))

"""From a galaxy catalogue to maps of shear, weight and noise."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.maps import alterations, labels
from xhos.maps.components import COMPONENTS, signs
from xhos.maps.geometry import placement
from xhos.maps.geometry.flat import MAX_SIDE, Flat, flat_maps
from xhos.maps.geometry.grids import MAX_CHANNELS
from xhos.maps.geometry.healpix import Healpix, healpix_maps
from xhos.maps.noise.shape_noise import assign_noise
from xhos.sources.galaxies.projections import Projection, Sphere, Tangent, angles, unit_vectors
from xhos.sources.galaxies.rows import EXPECTED, Galaxies, Rows

#: Numbers summed over all pixels, bins and rotations.
MAX_SUMS = 2**31
#: A gnomonic map is refused beyond this far from its centre.
MAX_RADIUS_DEG = 30


class ExclusionWarning(UserWarning):
    """Some rows of a catalogue are flawed, and were left out."""


def _fitted(rows: Rows, pixel: float, centre: Any, pixels: Any) -> Tangent:
    """The plane that the arguments give, with whatever they leave open fitted to the galaxies."""
    if isinstance(rows.catalogue, Iterator) and (centre is None or pixels is None):
        raise InputError("These tables can be read only once, so give centre and pixels.")
    if centre is None:
        sums: list[np.ndarray] = []
        rows.each(lambda some: sums.append(unit_vectors(some.ra, some.dec).sum(axis=1)))
        centre = np.degrees(angles(np.sum(sums, axis=0)))
    centre = checks.finite("centre", centre)
    if centre.shape != (2,) or abs(centre[1]) > 90:
        raise InputError(f"centre must be (ra, dec) in degrees, not {centre.tolist()}.")
    ra, dec = np.radians(centre).tolist()
    if pixels is None:
        plane, reaches = Tangent(Flat(2, 2, pixel), ra, dec), []
        rows.each(lambda g: reaches.append(np.abs(plane.offsets(g.ra, g.dec)).max(1, initial=0)))
        reach = np.max(reaches, axis=0)[::-1]
        if not reach.max() * plane.grid.pixel_radians < math.tan(math.radians(MAX_RADIUS_DEG)):
            raise InputError(
                f"The galaxies reach over {MAX_RADIUS_DEG}° from their centre, too far for a flat "
                "map. Give nside instead, or centre and pixels to keep a part."
            )
        pixels = (2 * (reach.astype(int) + 1)).tolist()
    sides = pixels if isinstance(pixels, list | tuple) and len(pixels) == 2 else (pixels, pixels)
    ny, nx = (checks.integer("pixels", side, 2, MAX_SIDE) for side in sides)
    return Tangent(Flat(ny, nx, pixel), ra, dec)


def _projection(rows: Rows, nside: Any, pixel_arcmin: Any, centre: Any, pixels: Any) -> Projection:
    if nside is None and pixel_arcmin is not None:
        return _fitted(rows, checks.number("pixel_arcmin", pixel_arcmin, 1e-3, 600), centre, pixels)
    if nside is None or any(value is not None for value in (pixel_arcmin, centre, pixels)):
        raise InputError(
            "Give nside for the sphere, or pixel_arcmin (and centre, pixels) for a plane."
        )
    return Sphere(Healpix.of(12 * checks.integer("nside", nside, 1) ** 2, "ring"))


class _Sums:
    """Per bin and pixel: the count, Σw, Σw², Σw²|e|², and Σw·e as it is and when rotated."""

    def __init__(self, projection: Projection, sign: tuple[int, int], rotations: int, seed: int):
        self.projection, self.sign, self.rotations, self.seed = projection, sign, rotations, seed
        self.shape = (6 + 2 * rotations, math.prod(projection.grid.shape))
        self.bins: dict[int, np.ndarray] = {}
        self.outside = 0

    def _terms(self, some: Galaxies) -> Iterator[np.ndarray]:
        shape = self.sign[0] * some.shape.real + 1j * self.sign[1] * some.shape.imag
        weighted = some.weight * shape * self.projection.turn(some.ra, some.dec)
        yield from (np.ones(len(shape)), some.weight, some.weight**2)
        yield from (weighted.real**2 + weighted.imag**2, weighted.real, weighted.imag)
        for rotation in range(self.rotations):
            words = keys("rotation", self.seed, rotation, some.row) >> np.uint64(40)
            angle = words.astype(np.float32) * np.float32(2 * np.pi / 2**24)
            turned = weighted * (np.cos(angle) + 1j * np.sin(angle))
            yield from (turned.real, turned.imag)

    def add(self, galaxies: Galaxies) -> None:
        pixels = self.projection.pixels(galaxies.ra, galaxies.dec)
        self.outside += int(np.count_nonzero(pixels < 0))
        for number in np.flatnonzero(np.bincount(galaxies.bin)).tolist():
            if number not in self.bins:
                if (len(self.bins) + 1) * math.prod(self.shape) > MAX_SUMS:
                    raise InputError(
                        f"The maps would need over {MAX_SUMS:,} sums. Use larger pixels, or fewer "
                        "rotations or bins."
                    )
                self.bins[number] = np.zeros(self.shape)
            own = (galaxies.bin == number) & (pixels >= 0)
            places = pixels[own]
            for sums, values in zip(self.bins[number], self._terms(galaxies[own]), strict=True):
                np.add.at(sums, places, values)


def _require_filled(sums: _Sums, edges: np.ndarray | None) -> list[int]:
    """The bins' numbers in order, none of them empty."""
    numbers = range(min(sums.bins), max(sums.bins) + 1) if edges is None else range(len(edges) - 1)
    for number in numbers:
        if number not in sums.bins or not sums.bins[number][3].any():
            where = number if edges is None else f"{edges[number]:g} ≤ z < {edges[number + 1]:g}"
            raise InputError(
                f"Bin {where} is empty: the map has no galaxy of it with a shape and a weight. "
                "Check the bins, and the map's centre."
            )
    return list(numbers)


def _dataset(sums: _Sums, numbers: list[int], response: Any, coverage: float) -> xr.Dataset:
    grid, names = sums.projection.grid, labels.numbered(len(numbers))
    responses = labels.per_channel("response", response, list(names))
    size = len(numbers), sums.shape[1]
    shears = np.full((1 + sums.rotations, 2, *size), np.nan, np.float32)
    weight, n_gal = np.zeros((2, *size), np.float32)
    sigma_e, galaxies = [], []
    for channel, number in enumerate(numbers):
        own = sums.bins.pop(number)
        filled = np.flatnonzero(own[3] > 0)
        seen = filled[own[1, filled] >= coverage * np.median(own[1, filled])]
        (count, w, w2, variance), shapes = own[:4, seen], own[4:, seen]
        shears[:, :, channel, seen] = (shapes / w / responses[channel]).reshape(-1, 2, len(seen))
        # Rotated shapes have σ² = Σw²|e|²/2(Σw)², which defines n in σ_e²/(n·A).
        per_galaxy = variance.sum() / w2.sum()
        n_gal[channel, seen] = per_galaxy * w**2 / variance / grid.pixel_arcmin**2
        weight[channel, seen] = w
        sigma_e.append(np.sqrt(per_galaxy / 2) / responses[channel])
        galaxies.append(int(count.sum()))

    def maps(values: np.ndarray, *dims: str) -> xr.DataArray:
        named = (*dims, "channel", *grid.dims)
        if isinstance(grid, Healpix):
            return healpix_maps(values, "ring", named)
        return flat_maps(values.reshape(*values.shape[:-1], *grid.shape), grid.pixel_arcmin, named)

    density = maps(n_gal)
    both = maps(shears, "rotation", "component").assign_coords(component=labels.text(COMPONENTS))
    both = assign_noise(both, sigma_e, density)
    found = {
        "shear": both.isel(rotation=0, drop=True),
        "rotated": both.isel(rotation=slice(1, None)),
    }
    counts = {"sigma_e": ("channel", sigma_e), "galaxies": ("channel", galaxies)}
    planes = {"weight": maps(weight).variable, "n_gal": density.variable}
    return xr.Dataset(found | planes | counts)


def read_catalogue(
    path: Any,
    convention: str | None = None,
    *,
    nside: int | None = None,
    pixel_arcmin: float | None = None,
    centre: Any = None,
    pixels: Any = None,
    columns: Mapping[str, str | None] | None = None,
    z_edges: Any = None,
    unit: str | None = None,
    table: str | int | None = None,
    response: Any = 1.0,
    coverage: float = 0.1,
    rotations: int = 1,
    seed: int = 0,
) -> xr.Dataset:
    """Bin galaxies into HEALPix or flat maps, streaming the rows.

    ``path`` is FITS, LDAC, HDF5, Parquet or npy files, with some rows or one column in each, or
    tables in memory. ``convention`` says where the shapes' x and y point, such as "east-north".
    ``columns`` names those for ra, dec, e1, e2, and optionally weight and bin, or z to bin by
    ``z_edges``. Shapes are divided by ``response``. A pixel with under ``coverage`` times the
    median weight is masked.

    The result has the ``shear`` with its noise recorded, ``rotated`` for shapes turned at random,
    ``weight``, the ``sigma_e`` and map of ``n_gal`` that give simulations the same noise, and the
    counts of ``galaxies`` and of ``excluded`` rows.
    """
    edges = None if z_edges is None else checks.increasing("z_edges", z_edges, MAX_CHANNELS).ravel()
    sign, rotations = signs(convention), checks.integer("rotations", rotations, 0, 1000)
    coverage, seed = checks.number("coverage", coverage, 0, 1), checks.integer("seed", seed)
    checks.positive("response", response)
    rows = Rows(path, table, columns or {}, unit, edges)
    projection = _projection(rows, nside, pixel_arcmin, centre, pixels)
    sums = _Sums(projection, sign, rotations, seed)
    rows.each(sums.add)
    survey = _dataset(sums, _require_filled(sums, edges), response, coverage)

    sparse = rows.count - rows.excluded.total() - sums.outside - int(survey["galaxies"].sum())
    excluded = rows.excluded + Counter(
        {"outside the map": sums.outside, "in a nearly empty pixel": sparse}
    )
    if flaws := [
        f"{n:,} with {reason}" for reason, n in excluded.items() if reason not in EXPECTED
    ]:
        message = f"Of {rows.count:,} rows, these are left out: {', '.join(flaws)}."
        warnings.warn(message, ExclusionWarning, stacklevel=2)
    survey["excluded"] = xr.DataArray(
        np.array(list(excluded.values()), int), {"reason": labels.text(list(excluded))}
    )
    if isinstance(projection, Tangent):
        survey["centre"] = "angle", np.degrees([projection.ra, projection.dec])
        grid, middle = projection.grid, survey["centre"].values.tolist()
        survey = survey.assign_coords(
            placement.tangent(grid.shape, grid.pixel_arcmin, middle).coords()
        )
    shears = {name: alterations.sealed(survey[name]).variable for name in ("shear", "rotated")}
    return alterations.with_all_witnesses(survey.assign(shears))

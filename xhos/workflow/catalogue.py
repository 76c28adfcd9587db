"""A survey's catalogue, real or mock, as maps on the grid of its simulations."""

import inspect
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xhos import checks
from xhos.maps import blocks, labels
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import WITHIN, Grid, geometry
from xhos.sources.galaxies.binning import read_catalogue
from xhos.sources.galaxies.mocks import CENTRE
from xhos.workflow.engine.stamps import contents, fingerprint
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Inputs

#: Flat simulations must be this many times as wide as the survey, for the shear from around it.
MARGIN = 1.25

_REAL, _MOCK, _MASK = (("survey", name) for name in ("catalogue", "mock", "mask"))
_GALAXIES = ("sigma_e", "n_gal", "seed", "unevenness")
_NOT_SET_HERE = ("nside", "pixel_arcmin", "rotations")


def _on(grid: Grid) -> dict[str, Any]:
    return {"pixel_arcmin": grid.pixel_arcmin} if isinstance(grid, Flat) else {"nside": grid.nside}


def _real(document: Document, inputs: Inputs, grid: Grid) -> tuple[xr.Dataset, str]:
    known = inspect.signature(read_catalogue).parameters
    document.mapping(_REAL, [name for name in known if name not in _NOT_SET_HERE])
    values, identity = inputs.arguments(document, _REAL)
    mask, stamp = inputs.argument(document, _MASK)

    def read() -> tuple[xr.Dataset, str]:
        found = read_catalogue(**{n: v for n, v in values.items() if v is not None}, **_on(grid))
        if mask is not None:  # the forward model masks the pixels without galaxies
            found["n_gal"] = found["n_gal"].hos.mask(mask).fillna(0).variable
        # The rows are read in every run, so the maps themselves can name it, wherever they lay.
        return found, contents(found)

    with document.at(_REAL):
        return inputs.once(fingerprint("catalogue", identity, stamp, _on(grid)), read)


def _mock(document: Document, inputs: Inputs, grid: Grid) -> tuple[xr.Dataset, str, xr.DataArray]:
    if unused := document.named(_REAL):
        raise document.error(_REAL, f"{unused[0]} is for a catalogue, and none is given. Name one.")
    named = document.mapping(_MOCK, ("sky", "area_deg2", *_GALAXIES))
    if missing := [name for name in ("sky", "sigma_e", "n_gal") if named.get(name) is None]:
        needs = f"a catalogue with a path, or a mock with {checks.listing(missing)}"
        raise document.error(_MOCK, f"a survey needs {needs}.")
    sky = inputs.source(document, (*_MOCK, "sky"))
    if geometry(sky.maps) != grid:
        raise document.error((*_MOCK, "sky"), f"the sky must have the simulations' grid, {grid}.")
    given, identity = inputs.arguments(document, _MOCK, skip=["sky"])
    given["mask"], identity["mask"] = inputs.argument(document, _MASK)

    def those(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if given.get(name) is not None}

    def observe() -> xr.Dataset:
        where = _on(grid)
        if isinstance(grid, Flat):
            where |= {"centre": CENTRE, "pixels": [int(side / MARGIN) for side in grid.shape]}
        first = sky.maps.isel({dim: 0 for dim in sky.maps.dims if dim not in WITHIN})
        shear = blocks.loaded(first).hos.shear(where.get("pixels"))
        if footprint := those("mask", "area_deg2"):
            shear = shear.hos.mask(**footprint)
        galaxies = shear.hos.galaxies(**{"seed": 0} | those(*_GALAXIES))
        return read_catalogue(galaxies, "east-north", unit="deg", **where)

    digest = fingerprint("mock", sky.key, identity)
    with document.at(_MOCK):
        return inputs.once(digest, observe), digest, sky.maps


@dataclass(frozen=True)
class Catalogue:
    """What ``read_catalogue`` gave, and a digest of all that it depends on."""

    maps: xr.Dataset
    key: str
    sky: xr.DataArray | None  # the simulation that a mock is drawn from
    columns: dict[str, Any]

    @classmethod
    def of(cls, document: Document, inputs: Inputs, grid: Grid) -> "Catalogue":
        given = document.mapping(_REAL)
        if given.get("path") is None:
            maps, key, sky = _mock(document, inputs, grid)
        else:
            document.set_aside(_MOCK, "it is for the mock catalogue, and a real one is given")
            (maps, key), sky = _real(document, inputs, grid), None
        return cls(
            maps.drop_vars(["noise", "noise_key", "steps"]), key, sky, given.get("columns") or {}
        )

    @property
    def is_mock(self) -> bool:
        return self.sky is not None

    @property
    def depth(self) -> xr.DataArray:
        """``n_gal``, masked where there are no galaxies."""
        n_gal = self.maps["n_gal"].drop_vars("mask")
        return n_gal.where(n_gal > 0)

    def facts(self) -> dict[str, Any]:
        """What the report says of it. None of that tells of the cosmology."""
        grid = geometry(self.depth)
        columns = {
            "galaxies": self.maps["galaxies"],
            "area_deg2": self.depth.count(grid.dims) * (grid.pixel_arcmin / 60) ** 2,
            "sigma_e": self.maps["sigma_e"],
            "n_gal": self.depth.mean(grid.dims),
        }
        bins = {
            channel: {name: values.sel(channel=channel).item() for name, values in columns.items()}
            for channel in labels.channels(self.depth)
        }
        excluded = self.maps["excluded"].to_series().to_dict()
        return {"bins": bins, "excluded": excluded, "mock": self.is_mock, "columns": self.columns}

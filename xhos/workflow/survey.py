"""A recipe's ``survey`` section: a catalogue, and the forward model that it sets."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.likelihood import FAMILIES
from xhos.maps import blocks, labels
from xhos.maps.flat import Flat
from xhos.maps.geometry import WITHIN, Grid, geometry
from xhos.sources.catalogues import read_catalogue
from xhos.sources.galaxies import CENTRE
from xhos.workflow.chains import Step
from xhos.workflow.document import Document
from xhos.workflow.inputs import Inputs, Source, fingerprint

KEYS = (
    "name",
    "catalogue",
    "mock",
    "mask",
    "reconstruction",
    "seed",
    "mocks",
    "likelihood",
    "level",
)
MOCK = ("sky", "area_deg2", "sigma_e", "n_gal", "unevenness", "seed")
#: The source that the catalogue becomes.
OBSERVATION = "observation"
#: Flat simulations must be this many times as wide as the survey, for the shear from around it.
MARGIN = 1.25
#: The simulations set the grid.
_FROM_THE_GRID = ("nside", "pixel_arcmin", "rotations")


def _on(grid: Grid) -> dict[str, Any]:
    return {"pixel_arcmin": grid.pixel_arcmin} if isinstance(grid, Flat) else {"nside": grid.nside}


def _real(document: Document, inputs: Inputs, grid: Grid) -> tuple[xr.Dataset, str]:
    key = ("survey", "catalogue")
    known = [n for n in inspect.signature(read_catalogue).parameters if n not in _FROM_THE_GRID]
    document.mapping(key, known)
    values, identity = inputs.arguments(document, key)
    values = {name: value for name, value in values.items() if value is not None}
    mask, stamp = inputs.argument(document, ("survey", "mask"))

    def read() -> xr.Dataset:
        found = read_catalogue(**values, **_on(grid))
        if mask is not None:  # the forward model masks the pixels without galaxies
            found["n_gal"] = found["n_gal"].hos.mask(mask).fillna(0).variable
        return found

    digest = fingerprint("catalogue", identity, stamp, _on(grid))
    with document.at(key):
        return inputs.once(digest, read), digest


def _mock(document: Document, inputs: Inputs, grid: Grid) -> tuple[xr.Dataset, str]:
    key = ("survey", "mock")
    if missing := {"sky", "sigma_e", "n_gal"} - document.mapping(key, MOCK).keys():
        raise document.error(key, f"a mock catalogue needs {checks.listing(sorted(missing))}.")
    sky = inputs.source(document, (*key, "sky"))
    given, identity = inputs.arguments(document, key, skip=["sky"])
    given["mask"], identity["mask"] = inputs.argument(document, ("survey", "mask"))
    for name in document.named(("survey", "catalogue")):
        raise document.error(
            ("survey", "catalogue", name),
            f"{name} is for a catalogue, and none is given. Name one.",
        )
    if geometry(sky.maps) != grid:
        raise document.error((*key, "sky"), f"the sky must have the simulations' grid, {grid}.")

    def observe() -> xr.Dataset:
        where = _on(grid)
        if isinstance(grid, Flat):
            where |= {"centre": CENTRE, "pixels": [int(side / MARGIN) for side in grid.shape]}
        first = sky.maps.isel({dim: 0 for dim in sky.maps.dims if dim not in WITHIN})
        shear = blocks.loaded(first).hos.shear(where.get("pixels"))
        footprint = {n: given[n] for n in ("mask", "area_deg2") if given.get(n) is not None}
        shear = shear.hos.mask(**footprint) if footprint else shear
        settings = (
            given["sigma_e"],
            given["n_gal"],
            given.get("seed", 0),
            given.get("unevenness", 0),
        )
        return read_catalogue(shear.hos.galaxies(*settings), "east-north", unit="deg", **where)

    digest = fingerprint("mock", sky.key, identity)
    with document.at(key):
        return inputs.once(digest, observe), digest


def _facts(found: xr.Dataset) -> dict[str, Any]:
    """What the report says of a catalogue. None of it tells of the cosmology."""
    pixel, seen = geometry(found["n_gal"]).pixel_arcmin, found["n_gal"] > 0
    space = [dim for dim in seen.dims if dim != "channel"]
    columns = {
        "galaxies": found["galaxies"],
        "area_deg2": seen.sum(space) * (pixel / 60) ** 2,
        "sigma_e": found["sigma_e"],
        "n_gal": found["n_gal"].where(seen).mean(space),
    }
    bins = {
        c: {n: v.sel(channel=c).item() for n, v in columns.items()} for c in labels.channels(seen)
    }
    return {"bins": bins, "excluded": found["excluded"].to_series().to_dict()}


@dataclass(frozen=True)
class Survey:
    """``forward`` takes simulations to the maps that the ``observation``'s shear gives."""

    name: str
    observation: Source
    rotated: Source
    blank: Source  # maps of nothing, which the forward model fills with noise
    forward: list[Step]
    mocks: str
    family: str | None
    level: float
    facts: dict[str, Any]
    depth: xr.DataArray

    def b_modes(self, chain: list[Step]) -> list[Step]:
        """``chain``, which starts with ``forward``, for the B modes."""
        last, at = self.forward[-1], len(self.forward) - 1
        other = replace(last, arguments=last.arguments | {"mode": "B"}, digest=f"B{last.digest}")
        return [*chain[:at], other, *chain[at + 1 :]]

    @classmethod
    def of(cls, document: Document, sources: dict[str, Source], inputs: Inputs) -> "Survey | None":
        key = ("survey",)
        if not (given := document.mapping(key, KEYS)):
            return None
        with document.at(key):
            if OBSERVATION in sources or any(source.observed for source in sources.values()):
                raise InputError(
                    f"the catalogue becomes the source {OBSERVATION!r}. Remove any other."
                )
            train = checks.choice(
                "inference.train", document.get(("inference", "train")), [*sources]
            )
            mocks = checks.choice("mocks", given.get("mocks"), [n for n in sources if n != train])
            family = checks.choice(
                "likelihood", given.get("likelihood", "student"), [*FAMILIES, None]
            )
            level = checks.number("level", given.get("level", 0.01), 0, 0.5)
        maps = sources[train].maps
        real = document.mapping((*key, "catalogue")).get("path") is not None
        if not real and not given.get("mock"):
            raise document.error(key, "a survey needs a catalogue with a path, or a mock.")
        found, digest = (_real if real else _mock)(document, inputs, geometry(maps))
        with document.at(key):
            forward = _forward(document, found, maps, digest)

        def observed(name: str) -> Source:
            shear = found[name].drop_vars(["noise", "steps"])
            shear = shear.isel(rotation=0, drop=True, missing_dims="ignore")
            shear = shear.assign_coords(nz=maps["nz"].variable) if "nz" in maps.coords else shear
            return Source(shear.hos.chunk(), fingerprint(name, digest), True, True)

        nothing = xr.zeros_like(sources[mocks].maps)
        named = document.mapping((*key, "catalogue")).get("columns") if real else None
        return cls(
            str(given.get("name") or ("The survey" if real else "A mock survey")),
            observed("shear"),
            observed("rotated"),
            Source(nothing, fingerprint("blank", sources[mocks].key), False, False),
            forward,
            mocks,
            family,
            level,
            _facts(found) | {"mock": not real, "columns": named or {}},
            found["n_gal"].where(found["n_gal"] > 0).drop_vars(["noise", "steps", "mask"]),
        )


def _forward(document: Document, found: xr.Dataset, maps: xr.DataArray, digest: str) -> list[Step]:
    grid, own = geometry(maps), geometry(found["n_gal"])
    if labels.channels(maps) != labels.channels(found["n_gal"]):
        raise InputError(
            f"the catalogue has {found.sizes['channel']} bins, but the simulations have "
            f"{checks.listing(labels.channels(maps))}. Give them the survey's n(z)."
        )
    pixels = list(own.shape) if isinstance(own, Flat) else None
    if pixels and (MARGIN * np.array(pixels) > grid.shape).any():
        raise InputError(
            f"the survey covers {own} pixels, and is also sheared by matter around it. Simulate "
            f"{' × '.join(f'{np.ceil(MARGIN * side):.0f}' for side in pixels)} or more, not {grid}."
        )
    seed = checks.integer("seed", document.get(("survey", "seed")) or 0)
    n_gal = found["n_gal"].reset_coords(["noise", "steps", "mask"], drop=True)
    key = ("survey", "reconstruction")
    settings = document.mapping(key, ("smooth_arcmin", "lmax"))
    calls: dict[str, tuple[dict[str, Any], Any]] = {
        "shear": ({"pixels": pixels}, pixels),
        "add_noise": (
            {"sigma_e": found["sigma_e"].values, "n_gal": n_gal, "seed": seed},
            [digest, seed],
        ),
        "demean": ({}, None),  # which also takes out a constant additive bias
        "kaiser_squires": (settings, settings),
    }
    return [
        Step(
            name,
            arguments,
            fingerprint(name, identity),
            None,
            document,
            key if name == "kaiser_squires" else key[:1],
        )
        for name, (arguments, identity) in calls.items()
    ]

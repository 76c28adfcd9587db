"""A recipe's ``survey`` section: a catalogue, and the forward model that it sets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.likelihood.likelihood import FAMILIES
from xhos.maps import labels
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import geometry
from xhos.workflow.catalogue import MARGIN, Catalogue
from xhos.workflow.engine.stamps import fingerprint
from xhos.workflow.recipe.chains import Step
from xhos.workflow.recipe.document import Document, Key
from xhos.workflow.recipe.inputs import Inputs, Source, is_simulator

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
#: The source that the catalogue becomes.
OBSERVATION = "observation"

_AT = ("survey",)


def _observed(catalogue: Catalogue, name: str, like: xr.DataArray) -> Source:
    shear = catalogue.maps[name].isel(rotation=0, drop=True, missing_dims="ignore")
    redshifts = None
    if "nz" in like.coords:
        shear, redshifts = shear.assign_coords(nz=like["nz"].variable), like["nz"].values.tolist()
    return Source(shear.hos.chunk(), fingerprint(name, catalogue.key, redshifts), True, True)


def _middle(catalogue: Catalogue, simulations: xr.DataArray) -> list[int] | None:
    """The pixels to keep of flat simulations, once they are known to suit the catalogue."""
    grid, own, bins = geometry(simulations), geometry(catalogue.depth), labels.channels(simulations)
    if bins != labels.channels(catalogue.depth):
        raise InputError(
            f"the catalogue has {catalogue.maps.sizes['channel']} bins, but the simulations have "
            f"{checks.listing(bins)}. Give them the survey's n(z)."
        )
    if not isinstance(own, Flat):
        return None
    if ((needed := np.ceil(MARGIN * np.array(own.shape))) > grid.shape).any():
        raise InputError(
            f"the survey covers {own} pixels, and is also sheared by matter around it. "
            f"Simulate {needed[0]:.0f} × {needed[1]:.0f} or more, not {grid}."
        )
    return list(own.shape)


def _forward(document: Document, catalogue: Catalogue, pixels: Any, seed: int) -> list[Step]:
    def step(name: str, arguments: dict[str, Any], identity: Any = None, at: Key = _AT) -> Step:
        return Step(name, arguments, fingerprint(name, identity or arguments), None, document, at)

    # Simulations are of no place on the sky, so the depth is laid on them pixel by pixel.
    depth = catalogue.depth.drop_vars(Flat.dims, errors="ignore")
    noise = {"sigma_e": catalogue.maps["sigma_e"].values, "n_gal": depth, "seed": seed}
    at = (*_AT, "reconstruction")
    return [
        step("shear", {"pixels": pixels}),
        step("add_noise", noise, [catalogue.key, seed]),
        step("demean", {}),  # which also takes out a constant additive bias
        step("kaiser_squires", document.mapping(at, ("smooth_arcmin", "lmax")), at=at),
    ]


def _require_own_redshifts(document: Document, sources: dict[str, Source]) -> None:
    for name in sources:
        if is_simulator(document, name) and document.get(("sources", name, "nz")) is None:
            raise document.error(
                ("sources", name),
                "the simulator's default n(z) is not that of your catalogue, and would bias the "
                "result. Set nz.",
            )


def _require_nuisances_in_training(document: Document, train: str, mocks: str) -> None:
    """Nuisances that the user sets for the whole survey must reach the training simulations."""
    for key in (("sources", mocks, "nuisances"), (*_AT, "mock", "sky", "nuisances")):
        setting = document.setting_at(key)
        if setting is None or setting == document.setting_at(("sources", train, "nuisances")):
            continue
        origins = document.part(key).origins.values()
        if document.get(key) and any(
            given.name.split(".")[0] == setting for origin in origins for given in origin.given
        ):
            raise document.error(
                key,
                f"{setting} does not reach the source {train}, so no posterior would marginalise "
                f"over it. Add \"nuisances: '${setting}'\" to that source, or leave it out.",
            )


@dataclass(frozen=True)
class Survey:
    """``forward`` takes simulations to the maps that the ``observation``'s shear gives."""

    name: str
    catalogue: Catalogue
    observation: Source
    rotated: Source
    blank: Source  # maps of nothing, which the forward model fills with noise
    forward: list[Step]
    mocks: str
    family: str | None
    level: float

    @classmethod
    def of(cls, document: Document, sources: dict[str, Source], inputs: Inputs) -> "Survey | None":
        if not (given := document.mapping(_AT, KEYS)):
            return None
        given = {"seed": 0, "likelihood": "student", "level": 0.01} | given
        train = document.mapping(("inference",)).get("train")
        with document.at(_AT):
            if OBSERVATION in sources or any(source.observed for source in sources.values()):
                raise InputError(f"the catalogue is the one {OBSERVATION}. Remove any other.")
            maps = sources[checks.choice("inference.train", train, [*sources])].maps
            mocks = checks.choice("mocks", given.get("mocks"), [n for n in sources if n != train])
            family = checks.choice("likelihood", given["likelihood"], [*FAMILIES, None])
            level = checks.number("level", given["level"], 0, 0.5)
            seed = checks.integer("seed", given["seed"])
            _require_nuisances_in_training(document, str(train), mocks)
            if document.mapping((*_AT, "catalogue")).get("path") is not None:
                _require_own_redshifts(document, sources)
            catalogue = Catalogue.of(document, inputs, geometry(maps))
            forward = _forward(document, catalogue, _middle(catalogue, maps), seed)
        name = given.get("name") or ("A mock survey" if catalogue.is_mock else "The survey")
        shear, rotated = (_observed(catalogue, own, maps) for own in ("shear", "rotated"))
        nothing = xr.zeros_like(sources[mocks].maps)
        blank = Source(nothing, fingerprint("blank", sources[mocks].key), False, False)
        return cls(str(name), catalogue, shear, rotated, blank, forward, mocks, family, level)

    def b_modes(self, chain: list[Step]) -> list[Step]:
        """``chain``, which starts with ``forward``, for the B modes."""
        last, at = self.forward[-1], len(self.forward) - 1
        other = replace(last, arguments=last.arguments | {"mode": "B"}, digest=f"B{last.digest}")
        return [*chain[:at], other, *chain[at + 1 :]]

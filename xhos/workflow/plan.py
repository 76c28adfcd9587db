"""From a recipe to its stages. Planning builds every lazy graph, which checks the whole recipe."""

import functools
import hashlib
import inspect
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.draws import derive
from xhos.inference.design import Design
from xhos.inference.features import Features
from xhos.inference.fitting import checked_settings
from xhos.inference.posterior import MAX_DRAWS
from xhos.inference.priors import as_prior
from xhos.inference.settings import Training
from xhos.summaries.vectors import vector
from xhos.workflow import chains
from xhos.workflow.chains import Step
from xhos.workflow.document import Document
from xhos.workflow.inputs import Inputs, Source, fingerprint
from xhos.workflow.recipe import Recipe

#: Results call the held-out cosmologies of the training source by this name.
TEST = "test"
INFERENCE: dict[str, Any] = {
    "train": None,
    "parameters": None,
    "prior": None,
    "within_design": False,
    "compressor": "vmim",
    "flow": "maf",
    "seed": 0,
    "training": {},
    "draws": 2000,
    "derived": [],
}
_RESULT_NAMES = (
    "arm",
    "source",
    "parameter",
    "level",
    "fom",
    "mean",
    "sd",
    "low",
    "high",
    "median",
    "mocks",
)


@functools.cache
def code_digest() -> str:
    """Changes with xhos's own source, so that an upgrade never reuses an older stage."""
    files = sorted(f for f in Path(__file__).parents[1].rglob("*.*") if f.suffix in (".py", ".cu"))
    code = (f.read_bytes() for f in files if f.parent.name not in ("catalogs", "recipes"))
    return hashlib.sha256(b"".join(code)).hexdigest()


@dataclass(frozen=True)
class Stage:
    """One stored result, identified by a digest of everything it depends on."""

    kind: str
    key: str
    name: str = field(compare=False)
    size: str = field(default="", compare=False)

    @classmethod
    def of(cls, kind: str, name: str, size: str, *inputs: Any) -> "Stage":
        return cls(kind, fingerprint(code_digest(), kind, inputs), name, size)

    @property
    def file(self) -> str:
        suffix = {"posterior": "npz", "figure": "png"}.get(self.kind, "nc")
        return f"stages/{self.kind}-{self.key}.{suffix}"


@dataclass
class Arm:
    """One chain at one point of the sweep. Its stages are by source, and ``edges`` by step."""

    name: str
    chain: list[Step]
    edges: dict[int, Stage] = field(default_factory=dict)
    summaries: dict[str, Stage] = field(default_factory=dict)
    posterior: Stage | None = None
    draws: dict[str, Stage] = field(default_factory=dict)
    calibration: Stage | None = None

    @property
    def stages(self) -> list[Stage]:
        fitted = [self.posterior, *self.draws.values(), self.calibration]
        return [*self.edges.values(), *self.summaries.values(), *filter(None, fitted)]


@dataclass
class Point:
    """The work at one point of the sweep. ``fit`` holds the arguments of ``.hos.fit``."""

    labels: dict[str, Any]
    document: Document
    sources: dict[str, Source]
    prepare: list[Step]
    train: str | None
    inference: dict[str, Any] | None
    fit: dict[str, Any] = field(default_factory=dict)
    previews: dict[str, Stage] = field(default_factory=dict)
    arms: list[Arm] = field(default_factory=list)

    @property
    def stages(self) -> list[Stage]:
        return [*self.previews.values(), *(stage for arm in self.arms for stage in arm.stages)]


def size_of(array: xr.DataArray) -> str:
    """An array's shape and bytes, in words."""
    power = min(int(np.log10(max(array.nbytes, 1)) // 3), 4)
    amount = f"{array.nbytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    return f"{' × '.join(f'{n:,} {dim}' for dim, n in array.sizes.items())}, {amount}"


def _inference(document: Document, sources: dict[str, Source]) -> dict[str, Any] | None:
    if document.get(("inference",)) is None:
        return None
    settings = INFERENCE | document.mapping(("inference",), INFERENCE)
    training = document.mapping(("inference", "training"), inspect.signature(Training).parameters)
    rules = {
        "train": lambda v: checks.choice("inference.train", v, list(sources)),
        "parameters": lambda v: checks.names("inference.parameters", v),
        "derived": lambda v: checks.names("derived", v or []),
        "within_design": lambda v: checks.flag("within_design", v),
        "draws": lambda v: checks.integer("draws", v, 100, 10**6),
        "seed": lambda v: checks.integer("seed", v),
        "compressor": lambda v: checked_settings(v, "maf", 0, {}) and v,
        "flow": lambda v: checked_settings(None, v, 0, {}) and v,
        "training": lambda _: checked_settings(None, "maf", 0, training) and training,
    }
    for name, rule in rules.items():
        with document.at(("inference", name)):
            settings[name] = rule(settings[name])
    if training.get("test") == 0:
        raise document.error(
            ("inference", "training", "test"), "test must be above 0, for calibration."
        )
    with document.at(("inference", "derived")):
        names = settings["parameters"]
        derive(
            xr.DataArray(np.ones((1, len(names))), {"parameter": names}, ("draw", "parameter")),
            *settings["derived"],
        )

    for name, source in sources.items():
        if name == TEST:
            raise document.error(
                ("sources", name), f"{TEST!r} names the held-out mocks. Rename this source."
            )
        if name != settings["train"] and source.from_files and source.observed is None:
            raise document.error(
                ("sources", name),
                f"say whether {name!r} already holds shape noise (observed: true), "
                "or is a noiseless simulation (observed: false).",
            )
    return settings


class _Planner:
    def __init__(self) -> None:
        self.inputs = Inputs()
        self.vectors: dict[str, tuple[str, Features]] = {}
        self.designs: dict[str, tuple[Any, int]] = {}

    def point(self, labels: dict[str, Any], document: Document) -> Point:
        for section in ("sources", "arms"):
            if not document.mapping((section,)):
                raise document.error(
                    (section,), f"the recipe needs at least one entry under {section}."
                )
        sources = {
            name: self.inputs.source(document, name) for name in document.mapping(("sources",))
        }
        prepare = chains.parse_chain(document, ("prepare",), self.inputs)
        if any(
            step.name == "starlet" or step.name in chains.DEFAULT or step.name == "cl"
            for step in prepare
        ):
            raise document.error(
                ("prepare",), "prepare must give maps. Move starlet and summaries to the arms."
            )
        inference = _inference(document, sources)
        simulated = (name for name, source in sources.items() if not source.observed)
        train = inference["train"] if inference else next(simulated, None)
        point = Point(labels, document, sources, prepare, train, inference)
        for name, source in sources.items():
            inputs = source.key, [step.digest for step in prepare]
            point.previews[name] = Stage.of("preview", name, "the first map", inputs)
        point.arms = [self.arm(point, name) for name in document.mapping(("arms",))]
        if inference:
            self.inference(point, inference)
        return point

    def arm(self, point: Point, name: str) -> Arm:
        key = ("arms", name)
        arm = Arm(name, point.prepare + chains.parse_chain(point.document, key, self.inputs))
        digests = [step.digest for step in arm.chain]
        for position, step in enumerate(arm.chain):
            if step.freeze is not None:
                if point.train is None:
                    raise point.document.error(
                        step.key, "frozen edges need simulations, but every source is observed."
                    )
                inputs = point.sources[point.train].key, digests[: position + 1]
                arm.edges[position] = Stage.of("edges", name, f"from {point.train}", inputs)
        for source_name, source in point.sources.items():
            inputs = source.key, digests + [stage.key for stage in arm.edges.values()]
            digest = Stage.of("summary", "", "", inputs).key
            if digest not in self.vectors:
                summary = chains.apply(arm.chain, source.maps, bool(source.observed))
                with point.document.at(key):
                    self.vectors[digest] = size_of(summary), Features.of(vector(summary))
            arm.summaries[source_name] = Stage(
                "summary", digest, f"{name} of {source_name}", self.vectors[digest][0]
            )
        return arm

    def design(self, point: Point, settings: dict[str, Any]) -> tuple[Any, int]:
        """The prior and the number of cosmologies, once they are known to suit each other."""
        source, names, prior = (
            point.sources[settings["train"]],
            settings["parameters"],
            settings["prior"],
        )
        digest = fingerprint(source.key, names, prior, settings["within_design"])
        if digest not in self.designs:
            rows = source.maps.isel(channel=0, y=0, x=0, drop=True, missing_dims="ignore")
            with point.document.at(("inference", "parameters")):
                design = Design.of(rows, names, None)
            with point.document.at(("inference", "prior")):
                if prior is not None:
                    prior = as_prior(prior, names)
                    prior = prior.within(rows) if settings["within_design"] else prior
                    design = Design.of(rows, names, prior)
            self.designs[digest] = prior, len(np.unique(design.groups[design.weights > 0]))
        return self.designs[digest]

    def inference(self, point: Point, settings: dict[str, Any]) -> None:
        prior, cosmologies = self.design(point, settings)
        point.fit = {name: settings[name] for name in ("parameters", "compressor", "flow", "seed")}
        point.fit |= settings["training"]
        identity = sorted(point.fit.items()), prior and prior.to_dict()
        point.fit["prior"] = prior
        for arm in point.arms:
            training = arm.summaries[settings["train"]]
            features = self.vectors[training.key][1]
            size = f"{features.size:,} features, {cosmologies:,} cosmologies"
            arm.posterior = Stage.of("posterior", arm.name, size, training.key, identity)
            for name, summary in arm.summaries.items():
                if name == settings["train"]:
                    continue
                with point.document.at(("sources", name)):
                    features.require_same(self.vectors[summary.key][1])
                    maps = point.sources[name].maps
                    count = maps.isel(channel=0, y=0, x=0, missing_dims="ignore").size
                    if count * settings["draws"] > MAX_DRAWS:
                        raise InputError(
                            f"{count:,} observations need over {MAX_DRAWS:,} draws. Lower draws."
                        )
                inputs = arm.posterior.key, summary.key, settings["draws"], settings["derived"]
                size = f"{count:,} × {settings['draws']:,} draws"
                arm.draws[name] = Stage.of("draws", f"{arm.name} of {name}", size, inputs)
            inputs = arm.posterior.key, settings["derived"]  # type: ignore[assignment]
            arm.draws[TEST] = Stage.of("draws", f"{arm.name} of {TEST}", "held-out mocks", inputs)
            arm.calibration = Stage.of("calibration", arm.name, "held-out mocks", inputs)


def plan(recipe: Recipe) -> list[Point]:
    """Check ``recipe`` at every point of its sweep, computing nothing."""
    for name in recipe.sweep:
        if name in _RESULT_NAMES or not re.fullmatch(r"[\w.-]+", name):
            raise recipe.points[0][1].error(
                ("sweep", name), f"results cannot have a dimension {name!r}. Rename it."
            )
    planner = _Planner()
    return [planner.point(labels, document) for labels, document in recipe.points]

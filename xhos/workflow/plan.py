"""From a recipe to its stages. Planning builds every lazy graph, which checks the whole recipe."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.diagnostics.scale_cuts import require_searchable
from xhos.inference.design import Design, has_truth, truth
from xhos.inference.features import Features
from xhos.inference.neural import planes
from xhos.inference.observations import MAX_DRAWS
from xhos.inference.priors.prior import Prior, as_prior
from xhos.maps.geometry.grids import rows
from xhos.summaries.vectors import vector
from xhos.workflow import arms
from xhos.workflow.blinding import Blind, blind
from xhos.workflow.engine.graphs import first_map
from xhos.workflow.engine.stage import Stage
from xhos.workflow.engine.stamps import fingerprint
from xhos.workflow.inference import TEST, inference_settings
from xhos.workflow.points import FISHER, SEEDS, Arm, Point
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.chains import Step
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Inputs, Source
from xhos.workflow.recipe.loading import Recipe
from xhos.workflow.recipe.relevance import set_aside_unused
from xhos.workflow.recipe.usage import require_used
from xhos.workflow.recipe.user_code import Statistic
from xhos.workflow.sufficiency import require_enough_samples
from xhos.workflow.survey import OBSERVATION, Survey
from xhos.workflow.survey_plan import add_checks
from xhos.workflow.systematic import Systematic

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


def size_of(array: xr.DataArray) -> str:
    """An array's shape and bytes, in words."""
    power = min(int(np.log10(max(array.nbytes, 1)) // 3), 4)
    amount = f"{array.nbytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    return f"{' × '.join(f'{n:,} {dim}' for dim, n in array.sizes.items())}, {amount}"


def _mocks_of_one(maps: xr.DataArray, names: list[str]) -> int:
    """The number of maps if all are of one known cosmology, or else zero."""
    if "sample" not in maps.dims or not has_truth(maps, names, ["sample"]):
        return 0
    return maps.sizes["sample"] * (not np.ptp(truth(maps, names, ["sample"]), axis=0).any())


@dataclass(frozen=True)
class _Output:
    """What a chain makes of a source."""

    size: str
    dims: dict[Any, int]
    labels: xr.DataArray  # the features, with their coordinates
    features: Features

    @property
    def is_maps(self) -> bool:
        return "x" in self.dims


class _Planner:
    def __init__(self) -> None:
        self.inputs = Inputs()
        self.outputs: dict[str, _Output] = {}
        self.patched: dict[str, xr.DataArray] = {}
        self.designs: dict[str, tuple[Prior | None, Design]] = {}
        self.keys: dict[Path, Blind] = {}

    def point(self, labels: dict[str, Any], turn: int, document: Document) -> Point:
        named = document.named(("sources",))
        for section, found in (("sources", named), ("arms", document.named(("arms",)))):
            if not found:
                raise document.error(
                    (section,), f"the recipe needs at least one entry under {section}."
                )
        sources = {name: self.inputs.source(document, ("sources", name)) for name in named}
        prepare = chains.parse_chain(document, ("prepare",), self.inputs)
        if chains.on_maps(prepare) != prepare:
            raise document.error(
                ("prepare",), "prepare must give maps. Move starlet and summaries to the arms."
            )
        if survey := Survey.of(document, sources, self.inputs):
            if any(step.name in ("patches", "add_noise", "shear") for step in prepare):
                raise document.error(
                    ("prepare",), "a survey brings its own shear and noise, and takes no patches."
                )
            sources, prepare = sources | {OBSERVATION: survey.observation}, survey.forward + prepare

        # Patches are new samples, so the steps up to them are part of each source.
        early = max((i + 1 for i, step in enumerate(prepare) if step.name == "patches"), default=0)
        sources = {name: self.cut_out(source, prepare[:early]) for name, source in sources.items()}
        prepare, inference = prepare[early:], inference_settings(document, sources)
        simulated = (name for name, source in sources.items() if not source.observed)
        train = inference["train"] if inference else next(simulated, None)
        point = Point(
            labels,
            turn,
            document,
            sources,
            prepare,
            train,
            inference,
            Systematic.of(document, sources, inference),
            survey,
            blind(document, sources, inference, self.keys),
        )
        for name in (name for name in sources if not point.is_blind(name)):
            inputs = sources[name].key, [step.digest for step in prepare]
            point.previews[name] = Stage.of("preview", name, "the first map", inputs)
        for name, entry in arms.entries(document, self.inputs).items():
            point.arms.append((self.joined if entry.join else self.arm)(point, name, entry))
        point.arms = [arm for arm in point.arms if turn < (arm.entry.seeds or turn + 1)]
        if not point.arms:
            raise document.error(("arms",), "no arm runs over all the seeds. Sweep over fewer.")
        for arm in point.arms if inference else ():
            self.inference(point, arm, inference or {})
        return point

    def cut_out(self, source: Source, chain: list[Step]) -> Source:
        if not chain:
            return source
        key = fingerprint(source.key, [step.digest for step in chain])
        if key not in self.patched:
            self.patched[key] = chains.apply(chain, source.maps, bool(source.observed))
        return replace(source, maps=self.patched[key], key=key)

    def identified(self, chain: list[Step], point: Point) -> list[Step]:
        """``chain``, with all that a user's statistic depends on in the digest of its step."""
        source, chain = next(iter(point.sources.values())), list(chain)
        for position, step in enumerate(chain):
            if isinstance(statistic := step.arguments.get("function"), Statistic):
                steps = chain[: position + 1]
                trial = partial(chains.apply, steps, first_map(source.maps), bool(source.observed))
                tried = fingerprint(source.key, [s.digest for s in steps], statistic.script.token)
                identity = self.inputs.once(
                    tried, partial(statistic.identity, trial, step.arguments)
                )
                chain[position] = replace(step, digest=fingerprint(step.digest, identity))
        return chain

    def arm(self, point: Point, name: str, entry: arms.Entry) -> Arm:
        arm = Arm(name, entry, self.identified(point.prepare + entry.steps, point))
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
            arm.inputs[source_name] = digest = Stage.of("summary", "", "", inputs).key
            if digest not in self.outputs:
                made = chains.apply(arm.chain, source.maps, bool(source.observed))
                with point.document.at(("arms", name)):
                    read = planes.planes(made) if planes.are_maps(made) else vector(made)
                    self.outputs[digest] = _Output(
                        size_of(made), dict(made.sizes), read["feature"], Features.of(read)
                    )
            if not (output := self.outputs[digest]).is_maps:
                label = f"{name} of {source_name}"
                if not point.is_blind(source_name):
                    arm.summaries[source_name] = Stage("summary", digest, label, output.size)
            elif not point.inference:
                raise point.document.error(
                    ("arms", name),
                    f"{name} ends in maps, not in a summary. End it with one, such as l1 or cl, "
                    "or add inference to train a network on the maps.",
                )
        return arm

    def joined(self, point: Point, name: str, entry: arms.Entry) -> Arm:
        parts = [part for arm in point.arms if arm.name in entry.join for part in arm.parts]
        if not point.inference or any(part.reads_maps or part.entry.seeds for part in parts):
            raise point.document.error(
                ("arms", name), "join is for inference, from arms with a summary and every seed."
            )
        return Arm(name, entry, [], parts)

    def design(self, point: Point, settings: dict[str, Any]) -> tuple[Prior | None, Design]:
        """The prior as given, and the training set's design under it."""
        source = point.sources[settings["train"]]
        names = settings["parameters"]
        prior = settings["prior"]
        digest = fingerprint(source.key, names, prior, settings["within_design"])
        if digest not in self.designs:
            samples = rows(source.maps)
            with point.document.at(("inference", "parameters")):
                design = Design.of(samples, names, None)
            with point.document.at(("inference", "prior")):
                if prior is not None:
                    prior = as_prior(prior, names)
                    prior = prior.within(samples) if settings["within_design"] else prior
                    design = Design.of(samples, names, prior)
            self.designs[digest] = prior, design
        return self.designs[digest]

    def inference(self, point: Point, arm: Arm, settings: dict[str, Any]) -> None:
        prior, design = self.design(point, settings)
        in_force, cosmologies = design.prior, len(np.unique(design.groups[design.weights > 0]))
        fit = {name: settings[name] for name in ("parameters", "compressor", "flow", "seed")}
        fit |= settings["training"] | arm.entry.fit
        if arm.reads_maps and fit["compressor"] not in ("vmim", "mse"):
            raise point.document.error(("arms", arm.name), "maps need a compressor: vmim or mse.")
        arm.fit = fit | {"prior": prior}
        read = {name: [part.inputs[name] for part in arm.parts] for name in point.sources}
        training = read.pop(settings["train"])
        sizes = [self.outputs[digest].features.size for digest in training]
        features = sum(sizes)
        size = (
            f"{features:,} {'maps' if arm.reads_maps else 'features'}, {cosmologies:,} cosmologies"
        )
        identity = sorted(fit.items()), prior and prior.to_dict()
        if arm.entry.safe is not None:
            self.search(point, arm, settings["parameters"])
        made = [part.cut and part.cut.key for part in arm.parts]
        arm.posterior = Stage.of("posterior", arm.name, size, training, made, identity)
        for name, digests in read.items():
            with point.document.at(("sources", name)):
                for ours, theirs in zip(training, digests, strict=True):
                    self.outputs[ours].features.require_same(self.outputs[theirs].features)
                count = rows(point.sources[name].maps).size
                if count * settings["draws"] > MAX_DRAWS:
                    raise InputError(
                        f"{count:,} observations need over {MAX_DRAWS:,} draws. Lower draws."
                    )
            inputs = [arm.posterior.key, digests, settings["draws"], settings["derived"]]
            if point.blind and point.is_blind(name):
                key = point.blind.cover(in_force)
                inputs += [key.fingerprint, [key.spans[own] for own in in_force.names]]
                inputs.append(point.is_mock(name))
            size = f"{count:,} × {settings['draws']:,} draws"
            arm.draws[name] = Stage.of("draws", f"{arm.name} of {name}", size, inputs)
        inputs = [arm.posterior.key, settings["derived"]]
        arm.draws[TEST] = Stage.of("draws", f"{arm.name} of {TEST}", "held-out mocks", inputs)
        arm.calibration = Stage.of("calibration", arm.name, "held-out mocks", inputs)
        if (pair := point.systematic) and not arm.reads_maps:
            for kind, name in pair.twins.items():
                inputs = [arm.posterior.key, read[pair.clean], read[name]]
                arm.biases[kind] = Stage.of("bias", arm.name, f"from {name}", inputs)
        if (
            settings["leaks"]
            and not point.turn
            and "x" in point.sources[settings["train"]].maps.dims
        ):
            arm.leaks = Stage.of("leaks", arm.name, "held-out mocks", arm.posterior.key)
        if arm.name in settings["fisher"] and not point.turn:
            self.fisher(point, arm, settings["parameters"])
        if point.survey and not (point.turn or arm.reads_maps):
            add_checks(point, point.survey, arm, sizes)
        if fit["compressor"] == "linear":
            with point.document.at(("arms", arm.name)):
                require_enough_samples(arm, sizes, point.sources[settings["train"]], design)

    def search(self, point: Point, arm: Arm, names: list[str]) -> None:
        pair: Any = point.systematic
        with point.document.at(("arms", arm.name, "safe")):
            require_searchable(self.outputs[arm.inputs[pair.clean]].labels, **arm.entry.safe or {})
        read = [arm.inputs[str(name)] for name in (pair.clean, pair.contaminated, point.train)]
        size = f"for {pair.search['threshold']:g}σ"
        arm.cut = Stage.of("cut", arm.name, size, read, names, pair.search, arm.entry.safe)

    def fisher(self, point: Point, arm: Arm, names: list[str]) -> None:
        """Fisher information is taken at the first source with enough mocks of one cosmology."""
        output = self.outputs[arm.parts[0].inputs[str(point.train)]]
        if arm.joins or not set(FISHER["bins"]) <= set(output.dims):
            raise point.document.error(
                ("inference", "fisher"), f"{arm.name} must end in bins of ν per channel and band."
            )
        needed = output.features.size // output.dims["band"] + 10
        stored = {name: s for name, s in point.sources.items() if not point.is_blind(name)}
        mocks = (name for name, s in stored.items() if _mocks_of_one(s.maps, names) >= needed)
        if (name := next(mocks, None)) is not None:
            point.fiducial, inputs = name, (arm.inputs[name], arm.inputs[str(point.train)], names)
            arm.fisher = {by: Stage.of("fisher", arm.name, f"by {by}", inputs, by) for by in FISHER}


def plan(recipe: Recipe) -> list[Point]:
    """Check ``recipe`` at every point of its sweep, computing nothing."""
    for name in recipe.sweep:
        if name in _RESULT_NAMES or not re.fullmatch(r"[\w.-]+", name):
            raise recipe.points[0][1].error(
                ("sweep", name), f"results cannot have a dimension {name!r}. Rename it."
            )
    planner, points = _Planner(), []
    for labels, document in recipe.points:
        turns = (recipe.sweep[name].index(labels[name]) for name in SEEDS if name in labels)
        points.append(planner.point(labels, max(turns, default=0), document))
    set_aside_unused(points)
    require_used([point.document for point in points])
    return points

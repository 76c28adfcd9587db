"""The stages that a survey adds to an arm: its null tests, and its likelihood."""

from typing import Any

from xhos import checks
from xhos.inference import varied
from xhos.inference.design import has_truth
from xhos.inference.likelihood import gaussianity
from xhos.inference.likelihood.covariance import require_enough
from xhos.maps.geometry.grids import rows
from xhos.workflow import modelled
from xhos.workflow.engine.stage import Stage
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe.inputs import Source
from xhos.workflow.survey import OBSERVATION, Survey


def controls(point: Point, arm: Arm) -> dict[str, tuple[Source, Source, list[Any]]]:
    """For each test of maps without signal: the simulated and observed source, and the chain."""
    survey: Any = point.survey
    simulations = point.sources[str(point.train)]
    return {
        "B modes": (simulations, survey.observation, survey.b_modes(arm.chain)),
        "noise only": (survey.blank, survey.rotated, arm.chain),
    }


def _require_enough(point: Point, survey: Survey, arm: Arm, sizes: list[int]) -> None:
    """Raise if the null tests or the likelihood are sure to have too few mocks."""
    # A safe cut is not known yet, but it leaves at least one feature.
    features = sum(1 if part.cut else size for part, size in zip(arm.parts, sizes, strict=True))
    for name in (survey.mocks, str(point.train)):
        with point.document.at(("sources", name)):
            require_enough(rows(point.sources[name].maps).size, features)
    count = rows(point.sources[survey.mocks].maps).size
    if survey.family and count < gaussianity.MIN_MOCKS:
        raise point.document.error(
            ("sources", survey.mocks),
            f"{count} mocks are too few for the likelihood's checks. "
            f"Give at least {gaussianity.MIN_MOCKS}.",
        )


def _require_labelled_mocks(point: Point, survey: Survey, parameters: list[str]) -> None:
    """The likelihood compares each mock with the emulator at that mock's own parameters."""
    simulations, mocks = (rows(point.sources[n].maps) for n in (str(point.train), survey.mocks))
    # No summary is made yet to show which columns of a table matter, so all that may are needed.
    # A column of whole numbers is taken to count something.
    carried = modelled.columns(point)
    names = [*parameters] + [
        name
        for name in varied.candidates(simulations, parameters)
        if name in carried and (varied.is_known(name, simulations) or (carried[name] % 1).any())
    ]
    if missing := [name for name in names if not has_truth(mocks, [name], mocks.dims)]:
        raise point.document.error(
            ("sources", survey.mocks),
            f"the likelihood needs each mock's {checks.listing(missing)}. Open the mocks as a "
            "suite with a table and the simulations' nuisances, or set likelihood to null.",
        )


def add_checks(point: Point, survey: Survey, arm: Arm, sizes: list[int]) -> None:
    """Name the stages of an arm whose parts have so many features, before any safe cut."""
    cuts = [part.cut and part.cut.key for part in arm.parts]
    read = {name: [part.inputs[name] for part in arm.parts] for name in point.sources}
    _require_enough(point, survey, arm, sizes)

    for name, (source, _, chain) in controls(point, arm).items() if not arm.joins else ():
        inputs = source.key, [step.digest for step in chain], [s.key for s in arm.edges.values()]
        size = f"{rows(source.maps).size:,} simulations"
        arm.controls[name] = Stage.of("summary", f"{arm.name}, {name}", size, inputs)
    arm.nulls = Stage.of("nulls", arm.name, "p-values", read, cuts, arm.fit["parameters"])

    if survey.family:
        _require_labelled_mocks(point, survey, arm.fit["parameters"])
        posterior: Any = arm.posterior  # which stands for the prior, the split and the seed
        same = posterior.key, read[survey.mocks], survey.family
        for name in (OBSERVATION, survey.mocks, TEST):
            label = f"{arm.name} of {name}"
            arm.sampled[name] = Stage.of("draws", label, "by MCMC", same, arm.draws[name].key)
        for kind in ("likelihood", "calibration"):
            arm.likelihood[kind] = Stage.of(kind, arm.name, survey.family, same)

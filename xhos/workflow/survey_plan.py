"""The stages that a survey adds to an arm: its null tests, and its likelihood."""

from typing import Any

from xhos.inference.covariance import require_enough
from xhos.maps.geometry import rows
from xhos.workflow.inference import TEST
from xhos.workflow.inputs import Source
from xhos.workflow.points import Arm, Point
from xhos.workflow.stage import Stage
from xhos.workflow.survey import OBSERVATION, Survey


def controls(point: Point, arm: Arm) -> dict[str, tuple[Source, Source, list[Any]]]:
    """For each test of maps without signal: the simulated and observed source, and the chain."""
    survey: Any = point.survey
    simulations = point.sources[str(point.train)]
    return {
        "B modes": (simulations, survey.observation, survey.b_modes(arm.chain)),
        "noise only": (survey.blank, survey.rotated, arm.chain),
    }


def add_checks(point: Point, survey: Survey, arm: Arm, features: int) -> None:
    """Name the stages of an arm whose vector, before any safe cut, has so many ``features``."""
    train, cuts = str(point.train), [part.cut and part.cut.key for part in arm.parts]
    read = {name: [part.inputs[name] for part in arm.parts] for name in point.sources}
    for name in (survey.mocks, train) if not any(cuts) else ():
        with point.document.at(("sources", name)):
            require_enough(rows(point.sources[name].maps).size, features)

    for name, (source, _, chain) in controls(point, arm).items() if not arm.joins else ():
        inputs = source.key, [step.digest for step in chain], [s.key for s in arm.edges.values()]
        size = f"{rows(source.maps).size:,} simulations"
        arm.controls[name] = Stage.of("summary", f"{arm.name}, {name}", size, inputs)
    arm.nulls = Stage.of("nulls", arm.name, "p-values", read, cuts, arm.fit["parameters"])

    if survey.family:
        posterior: Any = arm.posterior  # which stands for the prior, the split and the seed
        same = posterior.key, read[survey.mocks], survey.family
        for name in (OBSERVATION, survey.mocks, TEST):
            label = f"{arm.name} of {name}"
            arm.sampled[name] = Stage.of("draws", label, "by MCMC", same, arm.draws[name].key)
        for kind in ("likelihood", "calibration"):
            arm.likelihood[kind] = Stage.of(kind, arm.name, survey.family, same)

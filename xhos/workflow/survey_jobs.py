"""The jobs that check a survey's analysis: null tests, and the second route to its posterior."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.diagnostics.calibration.calibration import calibration
from xhos.diagnostics.nulls import SPLITS, null_test, parts
from xhos.inference.likelihood.likelihood import likelihood
from xhos.inference.neural.settings import Training
from xhos.maps import labels
from xhos.summaries.vectors import vector
from xhos.workflow.engine.jobs import Job
from xhos.workflow.engine.stage import Stage
from xhos.workflow.engine.store import Store
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point
from xhos.workflow.readings import Drawing, Reading, Stored, Unstored, frozen_edges, reading
from xhos.workflow.survey import OBSERVATION
from xhos.workflow.survey_plan import controls

#: MCMC runs for this many held-out cosmologies, and for this many mocks of the fiducial.
SAMPLED_TESTS = 1024
SAMPLED_MOCKS = 64

Test = tuple[Reading, Reading, dict[str, Any]]


def _test(store: Store, point: Point, arm: Arm, name: str) -> Test:
    """What is observed and what simulated in one null test, and its arguments."""
    arguments = {} if name == "noise only" else {"parameters": arm.fit["parameters"]}
    if name not in arm.parts[0].controls:
        ours, theirs = (reading(store, point, arm, n) for n in (OBSERVATION, str(point.train)))
        return ours, theirs, arguments | {"between": None if name == "fit" else name}
    chains = [(controls(point, p)[name][2], frozen_edges(store, p), p.cut) for p in arm.parts]
    observed = Unstored(controls(point, arm)[name][1].maps, True, chains)
    return observed, Stored([(part.controls[name], part.cut) for part in arm.parts]), arguments


@dataclass(frozen=True)
class Nulls(Job):
    """An arm's null tests, of which only the p-values are kept."""

    tests: dict[str, Test]
    stage: Any

    @property
    def outputs(self) -> list[Stage]:
        return [self.stage]

    @classmethod
    def of(cls, job: tuple[Store, str, str], point: Point, arm: Arm) -> "Nulls":
        names = [*arm.parts[0].controls, "fit", *SPLITS]
        return cls(*job, {name: _test(job[0], point, arm, name) for name in names}, arm.nulls)

    def work(self) -> None:
        found = {}
        for name, (observed, simulated, arguments) in self.tests.items():
            x = vector(observed.read(self.store))
            if name in SPLITS and not parts(x, name):
                continue
            try:
                p = null_test(x, simulated.read(self.store), **arguments)
            except InputError as error:
                raise InputError(f"For {name} in {self.name}: {error}") from None
            found[name] = p.item(), p["simulations"].item()
        values, counts = np.transpose(list(found.values()))
        columns = {"p": ("test", values), "simulations": ("test", counts)}
        self.store.write(self.stage, xr.Dataset(columns, {"test": labels.text(list(found))}))


@dataclass(frozen=True)
class Sample(Job):
    """A likelihood's checks, its draws, and the calibration of those for the held-out mocks."""

    simulations: Reading
    mocks: Reading
    arguments: dict[str, Any]
    draws: dict[Stage, Drawing]
    calibration: Stage
    checks: Stage

    @property
    def outputs(self) -> list[Stage]:
        return [*self.draws, self.calibration, self.checks]

    @classmethod
    def of(cls, job: tuple[Store, str, str], point: Point, arm: Arm) -> "Sample":
        survey: Any = point.survey
        arguments = {name: arm.fit[name] for name in ("parameters", "prior", "seed")}
        arguments |= {"family": survey.family, "test": arm.fit.get("test", Training.test)}
        most = {TEST: SAMPLED_TESTS, survey.mocks: SAMPLED_MOCKS}
        draws = {
            stage: replace(Drawing.of(job[0], point, arm, name), most=most.get(name))
            for name, stage in arm.sampled.items()
        }
        train, mocks = (reading(job[0], point, arm, n) for n in (str(point.train), survey.mocks))
        stages = arm.likelihood["calibration"], arm.likelihood["likelihood"]
        return cls(*job, train, mocks, arguments, draws, *stages)

    def work(self) -> None:
        store, seed = self.store, self.arguments["seed"]
        try:
            route = likelihood(
                self.simulations.read(store), self.mocks.read(store), **self.arguments
            )
        except InputError as error:
            raise InputError(f"For {self.name}: {error}") from None
        for stage, drawing in self.draws.items():
            if not store.has(stage):
                store.write(stage, drawing.draw(route, store, seed))
            if drawing.source == TEST:
                store.write(self.calibration, calibration(store.read(stage), seed))
        others = route.sampled.names[len(route.parameters) :]
        store.write(self.checks, route.checks.assign(marginalised=labels.text(json.dumps(others))))

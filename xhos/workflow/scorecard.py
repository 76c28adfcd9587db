"""A survey's scorecard: each check with its figure and verdict, and what is not modelled."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos.diagnostics.agreement import agreement
from xhos.inference.likelihood.mcmc import MAX_RHAT
from xhos.sources import nuisances
from xhos.sources.galaxies.rows import EXPECTED
from xhos.workflow import modelled
from xhos.workflow.comparison import VERDICTS
from xhos.workflow.engine.store import Store
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe.inputs import is_simulator
from xhos.workflow.survey import OBSERVATION, Survey

#: The share of a catalogue's rows that may be flawed.
MAX_FLAWED = 0.01
TESTS = {
    "B modes": "B modes are as in the simulations",
    "noise only": "Rotated shapes give the simulated noise",
    "bands": "Ranges of ℓ agree",
    "bins": "Redshift bins agree",
    "fit": "The simulations could give the observation",
}
UNMODELLED = (
    "reduced shear, magnification and the clustering of sources",
    "additive bias that varies over the sky, as from the PSF",
    "an n(z) that changes with depth, or is wrong in its shape",
    "alignments beyond the non-linear alignment model",
    "structure finer than the simulations resolve",
    "the tails of shape noise in pixels with few galaxies",
)
_LOGNORMAL = "haloes and filaments: the simulator is lognormal, and cannot stand for the real sky"

Row = tuple[str, str, str]


def _verdict(passed: Any) -> str:
    return "pass" if passed else "fail"


def _nulls(found: xr.Dataset, level: float) -> Iterator[Row]:
    for name, claim in TESTS.items():
        if name not in found["test"].values:
            yield claim, f"this summary does not read two {name} apart", "not applicable"
            continue
        p, count = (found[own].sel(test=name).item() for own in ("p", "simulations"))
        least = 1 / (1 + count)
        figure = f"p {'≤' if np.isclose(p, least) else '='} {p:.2g}"
        if least < level:
            yield claim, figure, _verdict(p >= level)
        else:
            yield claim, f"{figure}, from too few simulations to reach {level:g}", "inconclusive"


def _calibrated(route: str, calibration: xr.Dataset) -> Row:
    return f"The {route} is calibrated", calibration["reason"].item(), calibration["verdict"].item()


def _leaks(leaks: xr.Dataset) -> Row:
    claim = "Nothing unobservable moves it"
    if leaking := leaks["check"].values[leaks["verdict"] == "leak"].tolist():
        return claim, ", ".join(leaking), "fail"
    if (leaks["verdict"] == "inconclusive").any():
        needed = leaks["mocks_needed"].max().item()
        return claim, f"too few held-out mocks to tell; it takes {needed:,.0f}", "inconclusive"
    return claim, "no leak", "pass"


def _likelihood(point: Point, arm: Arm, survey: Survey, store: Store) -> Iterator[Row]:
    found = {name: value.item() for name, value in store.read(arm.likelihood["likelihood"]).items()}
    yield (
        "The covariance has converged",
        "{mocks} mocks for {features} features widen errors {widening:.2f} times; unseen ones have "
        "{unseen_chi2:.2f} of the χ² expected".format(**found),
        found["covariance"],
    )
    yield "The emulator is accurate", found["emulator_reason"], found["emulator"]
    yield "The features are Gaussian enough", found["gaussianity_reason"], found["gaussianity"]
    rhat = store.read(arm.sampled[OBSERVATION])["rhat"].item()
    yield "The chains have converged", f"R̂ = {rhat:.3f}", _verdict(rhat < MAX_RHAT)
    yield _calibrated("likelihood", store.read(arm.likelihood["calibration"]))
    observed, mocks = (
        tuple(point.true_draws(store.read(route[name])) for route in (arm.draws, arm.sampled))
        for name in (OBSERVATION, survey.mocks)
    )
    routes = agreement(observed, mocks)
    yield "The two routes agree", routes["reason"].item(), routes["verdict"].item()


def _arm(point: Point, seeded: Sequence[Any], survey: Survey, store: Store) -> Iterator[Row]:
    """Of one arm at each seed. The worst calibration counts, and the rest is of the first."""
    arm = seeded[0]
    yield from _nulls(store.read(arm.nulls), survey.level) if arm.nulls else ()
    outside = store.read(arm.draws[OBSERVATION])["outlier"].item()
    yield (
        "The network has seen data like it",
        "far outside" if outside else "within",
        _verdict(not outside),
    )
    calibrations = (_calibrated("neural posterior", store.read(own.calibration)) for own in seeded)
    yield min(calibrations, key=lambda row: VERDICTS.index(row[2]))
    if arm.leaks and "check" in (leaks := store.read(arm.leaks)).dims:
        yield _leaks(leaks)
    yield from _likelihood(point, arm, survey, store) if arm.sampled else ()


def _modelled(point: Point) -> tuple[dict[str, str], list[str]]:
    """Each nuisance of the simulations, as inferred, marginalised or fixed, and all left out."""
    maps = point.sources[str(point.train)].maps
    roles, varied = {}, set()
    for name, parameter in modelled.parameters(point).items():
        if kind := modelled.nuisance_kind(name, maps):
            roles[name] = parameter["role"]
            if parameter["role"] != "fixed":
                varied.add(kind)
    left = [
        f"uncertainty in {meaning}"
        for kind, (meaning, *_) in nuisances.KINDS.items()
        if kind not in varied
    ]
    lognormal = is_simulator(point.document, str(point.train))
    return roles, [*[_LOGNORMAL] * lognormal, *left, *UNMODELLED]


def failed_checks(failed: Mapping[str, str]) -> list[tuple[str, str, str, str]]:
    """A row for each arm that failed, from the reasons by its name."""
    return [(name, "The arm ran to its end", error, "fail") for name, error in failed.items()]


def as_checks(rows: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    return [dict(zip(("arm", "check", "figure", "verdict"), row, strict=True)) for row in rows]


def scorecard(points: Sequence[Point], store: Store) -> dict[str, Any]:
    """For points with a survey that differ only by their seed, once their stages are stored."""
    point = points[0]
    survey: Any = point.survey
    facts = survey.catalogue.facts()
    excluded = facts["excluded"]
    total = sum(excluded.values()) + sum(own["galaxies"] for own in facts["bins"].values())
    flawed = sum(count for reason, count in excluded.items() if reason not in EXPECTED)
    sound = (
        "The catalogue is sound",
        f"{flawed:,} of {total:,} rows are flawed",
        _verdict(flawed <= MAX_FLAWED * total),
    )
    rows = [("", *sound)]
    for name in (arm.name for arm in point.arms):
        seeded = [arm for own in points for arm in own.arms if arm.name == name]
        rows += [(name, *row) for row in _arm(point, seeded, survey, store)]
    rows += failed_checks(point.failed)
    roles, unmodelled = _modelled(point)
    return {
        "name": survey.name,
        "sweep": point.unseeded,
        "level": survey.level,
        "null_tests": sum(row[1] in TESTS.values() and row[3] in ("pass", "fail") for row in rows),
        "catalogue": facts,
        "checks": as_checks(rows),
        "nuisances": roles,
        "unmodelled": unmodelled,
    }

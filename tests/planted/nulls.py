"""The five null tests, on sound observations and on the fault that each is meant for."""

from functools import cache

import numpy as np

from planted import SOUND
from planted._summaries import NAMES, survey

TRIALS = 1000
#: Trials that share a set of simulations.
TOGETHER = 50
LEVEL = 0.01
STATED = {f"null test: {name}": "1%" for name in ("B modes", "noise only", "bands", "bins", "fit")}
ARTEFACT = "a 9σ peak in an empty bin"


def _p_values(model, simulated, cases, theta, *arguments):
    """Of each case's (observation, feature) values, and of the first with an artefact."""
    cases = cases | {ARTEFACT: model.with_artefact(cases[SOUND])}
    observed = model.labelled(np.vstack(list(cases.values())), np.tile(theta, (len(cases), 1)))
    p = observed.hos.null_test(simulated, *arguments).values
    return dict(zip(cases, p.reshape(len(cases), -1), strict=True))


@cache
def p_values(size, seed):
    """For each test and case, those of ``TOGETHER`` observations."""
    model, rng = survey(size), np.random.default_rng(seed)
    design, theta = model.design(rng), model.theta(rng, TOGETHER)
    simulated, sound = model.summary(rng, design), model.values(rng, theta)
    is_usual = np.arange(len(model.bins)) < model.features

    def moved(features, sigmas):
        return sound + sigmas * (features & is_usual)

    zigzag = np.where(np.arange(len(model.bins)) % 2, 1.5, -1.5)
    tests = {
        "bands": ({SOUND: sound, "one band 5σ low": moved(model.bands == 2, -5)}, NAMES, "bands"),
        "bins": ({SOUND: sound, "one bin 3σ high": moved(model.bins == 0, 3)}, NAMES, "bins"),
        "fit": (
            {SOUND: sound, "features 1.5σ high and low in turn": moved(is_usual, zigzag)},
            NAMES,
        ),
    }
    p = {
        name: _p_values(model, simulated, cases, theta, *arguments)
        for name, (cases, *arguments) in tests.items()
    }

    # A tenth of the signal leaks into B modes, and none into rotated shapes.
    leaked = model.labelled(model.values(rng, design / 10), design)
    b_modes = model.values(rng, theta / 10)
    cases = {SOUND: b_modes, "one bin 3σ high": b_modes + 3 * ((model.bins == 0) & is_usual)}
    p["B modes"] = _p_values(model, leaked, cases, theta, NAMES)
    blank = model.summary(rng, 0 * model.fiducial(rng))
    noise = model.values(rng, 0 * theta)
    cases = {SOUND: noise, "10% more noise": noise * np.where(is_usual, 1.1**2, 1)}
    p["noise only"] = _p_values(model, blank, cases, theta)
    return p


def trial(size, seed):
    block, row = divmod(seed, TOGETHER)
    return {
        (f"null test: {name}", case): "fail" if p[row] < LEVEL else "pass"
        for name, cases in p_values(size, block).items()
        for case, p in cases.items()
    }

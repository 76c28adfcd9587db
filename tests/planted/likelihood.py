"""The emulator's check, the likelihood's Gaussianity, and its outlier flag."""

import warnings

import numpy as np

import xhos
from planted import SOUND
from planted._summaries import NAMES, survey

TRIALS = 40
STATED = {
    "emulator": "about 1%, or 2% with 100 mocks",
    "Gaussianity of the likelihood": "1% or less",
    "the likelihood's outlier flag": "under 0.1%",
}


def outliers(likelihood, observed):
    """The flag that ``sample`` gives its draws, without the cost of the chains."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xhos.OutlierWarning)
        return likelihood._observed(observed)[0].values


def _flags(model, rng, likelihood):
    theta = model.theta(rng, 1)
    sound = model.values(rng, theta)
    cases = {
        SOUND: sound,
        "a 9σ peak in an empty bin": model.with_artefact(sound),
        "twice the signal": 2 * sound,
    }
    observed = model.labelled(np.vstack(list(cases.values())), theta.repeat(len(cases), axis=0))
    return dict(zip(cases, np.where(outliers(likelihood, observed), "fail", "pass"), strict=True))


def trial(size, seed):
    model, rng = survey(size), np.random.default_rng(seed)
    design = model.design(rng)
    simulations, mocks = model.summary(rng, design), model.summary(rng, model.fiducial(rng))

    def fitted(simulations, mocks):
        return simulations.hos.likelihood(mocks, NAMES, seed=seed)

    sound = fitted(simulations, mocks)
    offset = fitted(simulations, mocks + model.offset(0.5))
    # Three waves across the design, with an r.m.s. of 1, are more than a quintic can follow. They
    # are zero at the mocks.
    waves = 2**0.5 * np.sin(3 * np.pi * design[:, :1]) * model.offset(0.5)
    wavy = fitted(simulations + waves, mocks)
    tails = rng.exponential(size=(model.mocks, 1))
    skewed = fitted(simulations, mocks + (tails - tails.mean()) * model.offset(2.5))
    return {
        ("emulator", SOUND): sound.checks.emulator.item(),
        ("emulator", "0.5σ off at the mocks"): offset.checks.emulator.item(),
        ("emulator", "0.5σ off over the design, r.m.s."): wavy.checks.emulator.item(),
        ("Gaussianity of the likelihood", SOUND): sound.checks.gaussianity.item(),
        ("Gaussianity of the likelihood", "an exponential tail along the thinnest axis"): (
            skewed.checks.gaussianity.item()
        ),
    } | {
        ("the likelihood's outlier flag", case): str(verdict)
        for case, verdict in _flags(model, rng, sound).items()
    }

"""Whether the likelihood's chains have converged. Observations share a run of the sampler."""

import warnings
from functools import cache

import numpy as np

from planted import SOUND
from planted._summaries import NAMES, survey
from xhos.inference.likelihood import mcmc

TRIALS = 16
#: Up to 32 observations get 32 chains each, as a single one does.
TOGETHER = 16
STATED = {"R̂": "under 1%"}


def _rhat(likelihood, observed, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return likelihood.sample(observed, 4000, seed).rhat.values


@cache
def rhats(size, seed):
    model, rng = survey(size), np.random.default_rng(seed)
    design, fiducial = model.design(rng), model.fiducial(rng)
    mocks = model.summary(rng, fiducial)
    theta = model.theta(rng, TOGETHER)
    sound = model.summary(rng, design).hos.likelihood(mocks, NAMES)

    def folded(theta):
        """The summary knows only the square of c, so the posterior has two modes, far apart."""
        mirrored = theta.copy()
        mirrored[:, 2] = 4 * theta[:, 2] ** 2
        return model.labelled(model.values(rng, mirrored), theta)

    two_modes = folded(design).hos.likelihood(mocks, NAMES)
    far = theta.copy()
    far[:, 2] = 0.7
    return {
        SOUND: _rhat(sound, model.summary(rng, theta), seed),
        "two modes that no chain crosses": _rhat(two_modes, folded(far), seed),
    }


def trial(size, seed):
    block, row = divmod(seed, TOGETHER)
    return {
        ("R̂", case): "pass" if values[row] < mcmc.MAX_RHAT else "fail"
        for case, values in rhats(size, block).items()
    }

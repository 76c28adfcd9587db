"""The covariance's check, and the test of Gaussianity that needs mocks alone."""

import numpy as np

from planted import SOUND
from planted._summaries import survey

TRIALS = 300
STATED = {"covariance": "under 1%", "Gaussianity of the mocks alone": "about 1%"}


def trial(size, seed):
    model, rng = survey(size), np.random.default_rng(seed)
    theta = model.fiducial(rng)
    values, usual = model.values(rng, theta), slice(model.features)
    mocks = model.labelled(values, theta)

    spiky, skewed = values.copy(), values.copy()
    spiky[:, usual] += 0.3 * rng.standard_t(1.2, spiky[:, usual].shape)
    skewed[:, usual] *= 1 + 0.1 * rng.exponential(size=(len(values), 1))
    covariances = {
        SOUND: mocks,
        "twice as many mocks as features": mocks[: 2 * model.features],
        "features with wild tails": mocks.copy(data=spiky),
    }
    shapes = {SOUND: mocks, "an amplitude with an exponential tail": mocks.copy(data=skewed)}
    return {
        ("covariance", case): x.hos.covariance().verdict.item() for case, x in covariances.items()
    } | {
        ("Gaussianity of the mocks alone", case): x.hos.gaussianity().verdict.item()
        for case, x in shapes.items()
    }

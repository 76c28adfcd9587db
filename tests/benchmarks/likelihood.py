"""What each of the likelihood's corrections does to its calibration.

Run as ``python tests/benchmarks/likelihood.py FOLDER``, on the results of the recipe ``survey``.
Half of its cosmologies are held out, which shows faults that a scorecard's 256 cannot.
"""

import sys
from unittest import mock

import numpy as np

import xhos
from xhos.inference.likelihood import covariance_scaling, denoised_emulator

#: For the smallest share that an axis keeps, and the significance that a growing scatter needs.
VARIANTS = {
    "neither": (1, np.inf),
    "scaled covariance": (1, covariance_scaling.SIGNIFICANCE),
    "both": (denoised_emulator.LEAST_SHARE, covariance_scaling.SIGNIFICANCE),
}


def s8_errors(draws):
    """The r.m.s. error of S₈ over its claimed s.d., for the lowest and highest third of means."""
    s8 = draws.hos.derive("S8").sel(parameter="S8")
    means = s8.mean("draw")
    pulls = ((means - s8.S8) / s8.std("draw")).values[np.argsort(means.values)]
    return np.array([np.sqrt(np.mean(third**2)) for third in np.array_split(pulls, 3)[::2]])


if __name__ == "__main__":
    results = xhos.open_results(sys.argv[1])
    for arm in ("cl", "l1"):
        x, mocks = (results.summary(arm, source).load() for source in ("simulations", "mocks"))
        for name, (share, significance) in VARIANTS.items():
            with (
                mock.patch.object(denoised_emulator, "LEAST_SHARE", share),
                mock.patch.object(covariance_scaling, "SIGNIFICANCE", significance),
            ):
                likelihood = x.hos.likelihood(mocks, ["Om", "s8", "A_IA"], test=0.5)
            draws = likelihood.sample(likelihood.unseen(x), 1000)
            found = draws.hos.calibration()
            ranks, errors = found.rank_sd.values.round(3), s8_errors(draws).round(2)
            print(f"{arm}, {name}: {found.verdict.item()}, rank s.d. {ranks}, S8 errors {errors}")

"""Pairs of arms whose true figures of merit are equal, or differ by a known factor."""

import numpy as np

from planted import SOUND
from xhos.diagnostics.ranking import median_error, standings

TRIALS = 1000
#: For each arm, its number of seeds and the relative spread over them.
PAIRS = {
    "ranking, 3 seeds each": ((3, 0.06), (3, 0.06)),
    "ranking, 2 seeds each": ((2, 0.06), (2, 0.06)),
    "ranking, 3 seeds each, spreads of 2% and 12%": ((3, 0.02), (3, 0.12)),
    "ranking, 3 seeds each, spreads of 0.5%": ((3, 0.005), (3, 0.005)),
    "ranking, 3 seeds against 1": ((3, 0.06), (1, 0.06)),
    "ranking, 3 seeds against 1, spreads of 2% and 20%": ((3, 0.02), (1, 0.2)),
}
STATED = dict.fromkeys(PAIRS, "at most 5%")
MOCKS = {"quickstart": 100, "survey": 600}
CASES = {SOUND: 1, "one arm is 30% better": 1.3, "one arm is twice as good": 2}


def trial(size, seed):
    rng, results = np.random.default_rng(seed), {}
    for check, arms in PAIRS.items():
        foms, errors = {}, {}
        for name, (seeds, spread) in zip("ab", arms, strict=True):
            # Each mock has its own FoM, skewed, and every seed of an arm reads the same mocks.
            low, median, high = np.quantile(rng.lognormal(8, 0.3, MOCKS[size]), [0.16, 0.5, 0.84])
            foms[name] = median * rng.lognormal(0, spread, seeds)
            errors[name] = median_error(low, high, MOCKS[size])
        for case, factor in CASES.items():
            scaled = foms | {"b": factor * foms["b"]}
            ties = standings(scaled, {"a": True, "b": True}, errors)["a"].ties
            results[check, case] = "pass" if ties else "ranked apart"
    return results

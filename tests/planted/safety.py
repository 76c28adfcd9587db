"""Safe cuts and biases of known size, with parameters added that the data hardly constrain."""

from functools import cache

import numpy as np
import xarray as xr

import xhos
from planted import SOUND
from xhos.diagnostics.merit import allowed_shift
from xhos.workflow.analyses.comparison import with_bias

TRIALS = 50
COUNTS = {1: "1 parameter", 3: "3 parameters", 6: "6 parameters"}
STATED = {
    f"{check}, {words}": "none; it holds the shift to 0.42 widths"
    for check in ("safe cut", "biased arm")
    for words in COUNTS.values()
} | {"bias of two clean halves": "5%"}
#: Cosmologies, the maps of each, mocks, and further nuisances.
DESIGNS = {"quickstart": (800, 40, 100, 0), "survey": (3000, 1, 600, 9)}
#: True shifts of the first parameter, in its widths.
SHIFTS = {SOUND: 0.25, "a shift of 0.6 widths": 0.6}
PAIRS, BINS = 6, 16


@cache
def template():
    maps = xhos.flat_maps(np.ones((3, 64, 64)), 7.5)
    return maps.hos.cl(np.linspace(100, 1400, BINS + 1)).hos.vector()


class Exact(xhos.Posterior):
    """For unit Gaussian priors, and a linear model with these slopes and this covariance."""

    def __init__(self, slopes, covariance):
        self.names = [f"p{i}" for i in range(len(slopes))]
        pulls = np.linalg.solve(covariance, slopes.T)
        self.matrix = np.linalg.inv(np.eye(len(slopes)) + slopes @ pulls)
        self.estimator = pulls @ self.matrix

    def sample(self, x, draws=2000, seed=0):
        unit = np.random.default_rng(seed).standard_normal((draws, len(self.names)))
        values = (x.values @ self.estimator)[:, None] + unit @ np.linalg.cholesky(self.matrix).T
        return xr.DataArray(values, {"parameter": self.names}, ("sample", "draw", "parameter"))


class Analysis:
    """96 skewed features, one of them rare, that measure the first of ``count`` parameters."""

    def __init__(self, count, nuisances, rng):
        self.rng, size = rng, PAIRS * BINS
        self.slopes = np.vstack([np.ones(size), rng.normal(0, 0.05, (count - 1, size))])
        self.nuisances = rng.normal(0, 0.2, (nuisances, size))
        self.slopes[:, 0] = self.nuisances[:, 0] = 0
        self.covariance = np.eye(size) + self.nuisances.T @ self.nuisances
        self.posterior = Exact(self.slopes, self.covariance)

    def summaries(self, theta):
        noise = (self.rng.gamma(9, size=(len(theta), PAIRS * BINS)) - 9) / 3
        noise += self.rng.standard_normal((len(theta), len(self.nuisances))) @ self.nuisances
        values = (theta + 0.05 * theta**2) @ self.slopes + noise
        values[:, 0] = self.rng.random(len(theta)) < 0.01
        rows = template().expand_dims(sample=np.arange(len(theta))).copy(data=values)
        columns = zip(self.posterior.names, theta.T, strict=True)
        return rows.assign_coords({name: ("sample", column) for name, column in columns})

    def contaminated(self, clean, shift):
        """``clean`` with a systematic that mimics the first parameter, and has its own scatter."""
        moved = self.slopes[0] @ self.posterior.estimator
        widths = np.sqrt(moved @ np.linalg.solve(self.posterior.matrix, moved))
        scatter = self.rng.normal(0, 0.1, clean.shape) * self.slopes[0]
        return clean.copy(data=clean.values + shift / widths * self.slopes[0] + scatter)


def verdicts(size, count, seed):
    """By (check, case), whether all the features count as safe, and the arm as unbiased."""
    cosmologies, repeats, mocks, nuisances = DESIGNS[size]
    rng = np.random.default_rng([seed, count])
    analysis, results = Analysis(count, nuisances, rng), {}
    design = rng.standard_normal((cosmologies, count))
    varied = analysis.summaries(np.repeat(design, repeats, axis=0))
    clean = analysis.summaries(np.zeros((mocks, count)))
    for case, shift in SHIFTS.items():
        contaminated = analysis.contaminated(clean, shift)
        cut = clean.hos.safe_cut(contaminated, varied, analysis.posterior.names)
        results["safe cut", case] = "cut" if cut.cuts else "pass"
        pair = [x.sel(sample=cut.unused) for x in (clean, contaminated)]
        measured = pair[0].hos.bias(pair[1], analysis.posterior)["shift"].item()
        results["biased arm", case] = with_bias("pass", measured, allowed_shift(0.3))
    return results


def null(size, seed, shift=0):
    """Whether two halves of the mocks differ by more than ``chance``."""
    _, _, mocks, nuisances = DESIGNS[size]
    analysis = Analysis(3, nuisances, np.random.default_rng(seed))
    first, second = (analysis.summaries(np.zeros((mocks // 2, 3))) for _ in range(2))
    if shift:
        second = analysis.contaminated(second, shift)
    result = first.hos.bias(second, analysis.posterior, paired=False)
    return "over chance" if result["tension"] > result["chance"] else "pass"


def trial(size, seed):
    results = {
        (f"{check}, {words}", case): verdict
        for count, words in COUNTS.items()
        for (check, case), verdict in verdicts(size, count, seed).items()
    }
    results["bias of two clean halves", SOUND] = null(size, seed)
    results["bias of two clean halves", "one half is off by a width"] = null(size, seed, 1)
    return results

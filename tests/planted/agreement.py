"""The agreement of two routes, each of which is right for its own compression of the data."""

import numpy as np
import xarray as xr

from planted import SOUND
from xhos.diagnostics.agreement import agreement

TRIALS = 300
STATED = {"the two routes agree": "1 to 2%"}
MOCKS, DRAWS = 64, 400
#: The scatter of the gap between the routes along each principal axis, in its widths. On the
#: recipe ``survey`` the parameters' gaps scatter by 0.2 to 0.45.
GAP = 0.3
MEAN = np.array([0.3, 0.8, -1.0])
#: Its rows are the principal axes. The first is thin, and runs along S8.
AXES = np.array([[0.008, 0.006, 0], [-0.024, 0.032, 0], [0, 0, 0.2]])


def _draws(rng, means, unconstrained):
    """For (sample, axis) means, with so many more parameters that only repeat their prior."""
    values = MEAN + (means[:, None] + rng.standard_normal((len(means), DRAWS, 3))) @ AXES
    more = rng.standard_normal((len(means), DRAWS, unconstrained))
    names = ["Om", "s8", "w0", *(f"free{i}" for i in range(unconstrained))]
    coords = {"sample": np.arange(len(means)), "parameter": names}
    dims = ("sample", "draw", "parameter")
    return xr.DataArray(np.concatenate([values, more], -1), coords, dims).hos.derive("S8")


def trial(size, seed):
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((1 + MOCKS, 3))
    means = [shared + rng.normal(0, GAP / 2**0.5, shared.shape) for _ in range(2)]
    errors = {SOUND: 0, "one route 1.5 widths off in S8": 1.5, "one route 2 widths off in S8": 2}
    # At the survey's size three unconstrained parameters are inferred too.
    unconstrained = 3 if size == "survey" else 0
    first, second = (_draws(rng, route, unconstrained) for route in means)
    verdicts = {}
    for case, error in errors.items():
        observed = first[0], _draws(rng, means[1][:1] + np.array([error, 0, 0]), unconstrained)[0]
        verdict = agreement(observed, (first[1:], second[1:])).verdict.item()
        verdicts["the two routes agree", case] = verdict
    apart = _draws(rng, means[1] + np.array([0.8, 0, 0]), unconstrained)
    verdict = agreement((first[0], apart[0]), (first[1:], apart[1:])).verdict.item()
    verdicts["the two routes agree", "one route 0.8 widths off in S8, on the mocks too"] = verdict
    return verdicts

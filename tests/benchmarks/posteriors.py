"""C2ST of xhos's posteriors on four tasks of Lueckmann et al. (2021), at 10,000 simulations.

Run as ``python tests/benchmarks/posteriors.py FLOW [task ...]`` with XHOS_TEST_DATA set.
FLOW is maf or spline, and 0.5 is perfect.
"""

import os
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import xhos

SIMULATIONS = 10_000


def gaussian_linear(theta, rng):
    return theta + rng.normal(0, 0.1**0.5, theta.shape)


def two_moons(theta, rng):
    angle, radius = (
        rng.uniform(-np.pi / 2, np.pi / 2, len(theta)),
        rng.normal(0.1, 0.01, len(theta)),
    )
    a, b = theta.T
    x = radius * np.cos(angle) + 0.25 - np.abs(a + b) / 2**0.5
    return np.column_stack([x, radius * np.sin(angle) + (b - a) / 2**0.5])


def slcp(theta, rng):
    a, b, c, d, e = theta.T[..., None]
    u, v = rng.standard_normal((2, len(theta), 4))
    pairs = [a + c**2 * u, b + d**2 * (np.tanh(e) * u + v / np.cosh(e))]
    return np.stack(pairs, axis=-1).reshape(-1, 8)


def gaussian_mixture(theta, rng):
    return theta + rng.choice([1, 0.1], (len(theta), 1)) * rng.standard_normal(theta.shape)


#: Simulator, number of parameters, each one's prior, and the published C2ST of each flow.
TASKS = {
    "gaussian_linear": (
        gaussian_linear,
        10,
        {"mean": 0, "sd": 0.1**0.5},
        {"maf": 0.564, "spline": 0.552},
    ),
    "two_moons": (two_moons, 2, (-1, 1), {"maf": 0.814, "spline": 0.606}),
    "slcp": (slcp, 5, (-3, 3), {"maf": 0.938, "spline": 0.901}),
    "gaussian_mixture": (gaussian_mixture, 2, (-10, 10), {"maf": 0.752, "spline": 0.661}),
}


def c2st(reference, draws):
    both = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    classes = np.repeat([0, 1], [len(reference), len(draws)])
    classifier = MLPClassifier([10 * both.shape[1]] * 2, max_iter=10_000, random_state=0)
    folds = KFold(5, shuffle=True, random_state=0)
    return cross_val_score(classifier, both.astype(np.float32), classes, cv=folds).mean()


def score(task, flow):
    simulate, size, marginal, published = TASKS[task]
    rng = np.random.default_rng(0)
    shape = (SIMULATIONS, size)
    uniform = isinstance(marginal, tuple)
    theta = rng.uniform(*marginal, shape) if uniform else rng.normal(0, marginal["sd"], shape)
    coords = {f"p{i}": ("sample", column) for i, column in enumerate(theta.T)}
    x = xr.DataArray(simulate(theta, rng), coords, ("sample", "feature"))
    posterior = x.hos.fit(list(coords), xhos.Prior(**dict.fromkeys(coords, marginal)), flow=flow)
    scores = []
    for folder in sorted(Path(os.environ["XHOS_TEST_DATA"], "sbibm", task).iterdir()):
        observation, reference = (
            np.loadtxt(folder / name, delimiter=",", skiprows=1)
            for name in ("observation.csv", "reference_posterior_samples.csv.bz2")
        )
        scores.append(c2st(reference, posterior.sample(observation, len(reference)).values))
    each = " ".join(f"{value:.3f}" for value in scores)
    print(f"{task:18} {np.mean(scores):.3f}  published {published[flow]:.3f}  ({each})", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or TASKS:
        score(name, sys.argv[1])

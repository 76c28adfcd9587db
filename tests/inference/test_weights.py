"""Weighted to a prior, any part of a design holds the prior's own mass there."""

import numpy as np
import pandas as pd
import pytest

import xhos
from xhos.inference.priors.weights import effective_size, prior_weights

CORES = {
    "box": (3, lambda u: (np.abs(u - 0.5) < 0.35).all(axis=1)),
    "box in six dimensions": (6, lambda u: (np.abs(u - 0.45) < 0.28).all(axis=1)),
    "ball": (3, lambda u: np.sum((u - 0.45) ** 2, axis=1) < 0.1),
    "slanted strip": (2, lambda u: np.abs(u.sum(axis=1) - 1) < 0.1),
}


def cube(size):
    return xhos.Prior(**{f"p{i}": (0, 1) for i in range(size)})


@pytest.mark.parametrize("shape", CORES)
def test_a_dense_core_keeps_only_its_own_volume(shape, rng):
    size, inside = CORES[shape]
    even = rng.random((100_000, size))
    design = np.vstack([rng.random((1000, size)), even[inside(even)][:1000]])
    weights = prior_weights(cube(size), design)
    assert weights @ inside(design) == pytest.approx(inside(even).mean(), rel=0.12)
    exact = 1 / (1 + inside(design) / inside(even).mean())
    assert effective_size(weights) == pytest.approx(effective_size(exact), rel=0.1)


@pytest.mark.parametrize(("size", "step"), [(3, 1), (6, 1), (3, 7)])
def test_cosmogrids_narrow_half_keeps_only_its_own_volume(data, size, step):
    table = pd.read_csv(data / "cosmogrid" / "parameters.csv").query("sim_type == 'grid'")
    names = ["Om", "s8", "w0", "ns", "Ob", "H0"][:size]
    prior = xhos.Prior(**{n: (table[n].min(), table[n].max()) for n in names}).within(table)
    low, high = [0.15, 0.5, -1.25, 0.93, 0.04, 65], [0.45, 1.3, -0.75, 1, 0.05, 75]

    def is_narrow(theta):
        return ((theta >= low[:size]) & (theta <= high[:size])).all(axis=1)

    design = table[names].values[::step]
    share = prior_weights(prior, design) @ is_narrow(design)
    assert share == pytest.approx(is_narrow(prior.sample(20_000).values).mean(), rel=0.1)


def test_a_narrow_gaussian_prior_gets_its_own_mass(rng):
    prior = xhos.Prior(a={"mean": 0.5, "sd": 0.1}, b={"mean": 0.5, "sd": 0.1})
    design = rng.random((2000, 2))
    weights, exact = prior_weights(prior, design), np.exp(prior.log_prob(design))
    assert weights.min() > 0
    assert np.abs(weights - exact / exact.sum()).sum() < 0.2


@pytest.mark.parametrize(("count", "least"), [(25, 0.6), (100, 0.85), (1000, 0.98)])
def test_an_even_design_keeps_its_cosmologies(count, least, rng):
    sizes = [effective_size(prior_weights(cube(3), rng.random((count, 3)))) for _ in range(5)]
    assert np.mean(sizes) > least * count


def test_the_planes_of_a_grid_are_not_taken_for_dense_cores():
    design = np.stack(np.meshgrid(*[(np.arange(6) + 0.5) / 6] * 3), axis=-1).reshape(-1, 3)
    assert effective_size(prior_weights(cube(3), design)) > 0.98 * len(design)


@pytest.mark.parametrize("count", [6, 11, 25])
def test_points_on_the_priors_bounds_are_not_taken_for_dense_cores(count):
    weights = prior_weights(cube(1), np.linspace(0, 1, count)[:, None])
    assert effective_size(weights) > 0.9 * count

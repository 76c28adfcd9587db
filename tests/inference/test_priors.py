import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xhos
from xhos.inference.design import Design
from xhos.inference.priors.weights import effective_size, prior_weights, uncovered_share

TRIANGLE = {"a": [0, 1, 0], "b": [0, 0, 1]}
PRIORS = {
    "box": xhos.Prior(a=(0, 1), b=(-1, 1)),
    "gaussian": xhos.Prior(
        a={"mean": 0.5, "sd": 0.2}, b={"mean": 0, "sd": 0.3}, correlation=[[1, 0.7], [0.7, 1]]
    ),
    "truncated": xhos.Prior(a={"mean": 0, "sd": 0.5, "low": 0}, b=stats.beta(2, 3, scale=1.5)),
    "triangle": xhos.Prior(a=(0, 1), b=(0, 1), polygons=[TRIANGLE]),
}


@pytest.mark.parametrize("name", PRIORS)
def test_density_is_normalised_and_is_that_of_the_draws(name):
    prior = xhos.Prior(**PRIORS[name].to_dict())
    axis = np.arange(-3, 3, 0.005)
    points = np.stack(np.meshgrid(axis + 0.0025, axis + 0.0026), axis=-1).reshape(-1, 2)
    mass = np.exp(prior.log_prob(points)) * 0.005**2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    draws = prior.sample(20_000).values
    assert draws.shape == (20_000, 2)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(points.T, aweights=mass), atol=2e-3)


def test_a_correlated_gaussian_is_scipys():
    expected = stats.multivariate_normal([0.5, 0], [[0.04, 0.042], [0.042, 0.09]]).logpdf(
        [0.7, -0.2]
    )
    assert PRIORS["gaussian"].log_prob([0.7, -0.2]) == pytest.approx(expected)
    assert PRIORS["gaussian"].ordered(["b", "a"]).log_prob([-0.2, 0.7]) == pytest.approx(expected)


def test_within_cuts_to_an_outline_but_not_to_a_boxs_sampling_noise(rng):
    a, b = rng.random((2, 600))
    box = xhos.Prior(a=(0, 1), b=(0, 1))
    assert not box.within({"a": a, "b": b}).is_cut
    cut = box.within({"a": a[a + b < 1], "b": b[a + b < 1]})
    assert cut.sample(1000).sum("parameter").max() < 1


@pytest.mark.parametrize(
    "settings",
    [
        {"a": (1, 0)},
        {"a": {"mean": 0}},
        {"a": 3},
        {"a": {"distribution": "describe", "args": [1]}},
        {"a": (0, 1), "correlation": [[2]]},
        {"a": (0, 1), "polygons": [TRIANGLE]},
        {},
    ],
)
def test_bad_priors_are_refused(settings):
    with pytest.raises(xhos.InputError, match=r"prior|polygon"):
        xhos.Prior(**settings)


def test_weights_are_the_known_density_ratio(rng):
    design = rng.normal(0.3, 0.4, (3000, 2))
    weights = prior_weights(PRIORS["box"], design)
    exact = PRIORS["box"].contains(design) / stats.norm(0.3, 0.4).pdf(design).prod(axis=1)
    assert np.corrcoef(np.log(weights[exact > 0]), np.log(exact[exact > 0]))[0, 1] > 0.9
    np.testing.assert_allclose(weights @ design, [0.5, 0], atol=0.02)
    assert not weights[exact == 0].any()


@pytest.mark.parametrize("size", [1, 3, 10])
def test_a_design_drawn_from_the_prior_keeps_its_size_and_covers_it(rng, size):
    prior = xhos.Prior(**{f"p{i}": {"mean": 0, "sd": 1} for i in range(size)})
    design = rng.standard_normal((1000, size))
    assert effective_size(prior_weights(prior, design)) > 800
    assert uncovered_share(prior, design) < 0.02


@pytest.mark.parametrize(
    ("marginal", "shown"),
    [
        ((0.1, 0.5), "(0.1, 0.5)"),
        (stats.uniform(0.1, 0.5), "(0.1, 0.6)"),
        ({"distribution": "uniform", "args": [2]}, "(2, 3)"),
        ({"mean": -1, "sd": 0.2}, "{'mean': -1, 'sd': 0.2}"),
        ({"mean": -1, "sd": 0.2, "high": -0.34}, "{'mean': -1, 'sd': 0.2, 'high': -0.34}"),
        (stats.truncnorm(-1, 2, 5, 2), "{'mean': 5, 'sd': 2, 'low': 3, 'high': 9}"),
        (stats.loguniform(1e12, 1e15), "scipy.stats.loguniform(1e+12, 1e+15)"),
        (stats.beta(2, 3, 1, 1.5), "scipy.stats.beta(2, 3, loc=1, scale=1.5)"),
    ],
)
def test_a_prior_is_shown_as_it_would_be_typed(marginal, shown):
    assert repr(xhos.Prior(a=marginal)) == f"Prior(a={shown})"


def test_a_prior_shows_its_correlation_and_cuts_and_is_stored_in_scipys_terms():
    prior = xhos.Prior(a=(0, 1), b=(-1, 1), correlation=[[1, 0.5], [0.5, 1]], polygons=[TRIANGLE])
    assert repr(prior).endswith("correlation=[[1.0, 0.5], [0.5, 1.0]], polygons=[<in a and b>])")
    assert prior.to_dict()["b"] == {"distribution": "uniform", "args": [-1, 2]}


def test_a_narrow_prior_inside_the_design_is_told_the_bounds_that_make_it_work(rng):
    a, b = rng.random((2, 300))
    x = xr.DataArray(
        np.zeros((300, 1)), {"a": ("sample", a), "b": ("sample", b)}, ("sample", "feature")
    )
    narrow = {"mean": 0.5, "sd": 0.04}
    with pytest.raises(xhos.InputError, match=r"inside the design.*a from 0\.4 to 0\.6,"):
        Design.of(x, ["a", "b"], {"a": narrow, "b": (0, 1)})
    design = Design.of(x, ["a", "b"], {"a": narrow | {"low": 0.4, "high": 0.6}, "b": (0, 1)})
    np.testing.assert_array_equal(design.weights > 0, np.abs(a - 0.5) < 0.1)
    with pytest.raises(xhos.InputError, match="where there are no simulations"):
        Design.of(x, ["a", "b"], {"a": narrow, "b": (0, 2)})

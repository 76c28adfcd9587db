"""Nuisances of any name, with correlations, and a user's own features, in both routes."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xhos
from xhos.inference.design import Design

UNIT = {"mean": 0, "sd": 1}
TIE = 0.8
#: The features' slopes in a, leak and psf_seed. The last of those has a label's name.
SLOPES = np.array([[2.0, 0, 0], [0, 3, 0], [2, 0, 0]])


def simulated(a, seed):
    """Only ``leak`` is measured well. Through their tie, it tells what ``psf_seed`` adds to a."""
    rng, samples = np.random.default_rng(seed), seed * 10**5 + np.arange(len(a))
    maps = xhos.flat_maps(rng.standard_normal((len(a), 1, 4, 4)), 5)
    maps = maps.assign_coords(sample=samples, a=("sample", a))
    maps = maps.hos.add_nuisances({"leak": UNIT, "psf_seed": UNIT}, {"leak": {"psf_seed": TIE}})
    theta = np.column_stack([a, maps.leak, maps.psf_seed])
    mine = xr.DataArray(
        theta @ SLOPES + rng.standard_normal((len(a), 3)), dims=("sample", "feature")
    )
    spectrum = maps.hos.cl([500, 2000], periodic=True).hos.vector()  # which tells nothing
    return xr.concat([mine.hos.vector(), spectrum], "feature", coords="minimal", compat="override")


def exact(observed, tie=TIE):
    """The posterior's mean and standard deviations."""
    prior = np.array([[1, 0, 0], [0, 1, tie], [0, tie, 1]])
    covariance = np.linalg.inv(SLOPES @ SLOPES.T + np.linalg.inv(prior))
    return covariance @ SLOPES @ observed.values[:3], np.sqrt(np.diag(covariance))


@pytest.fixture(scope="module")
def suite():
    return simulated(np.random.default_rng(0).standard_normal(3000), 1), simulated(
        np.zeros(2000), 2
    )


@pytest.fixture(scope="module")
def observed(suite):
    mean = suite[1].mean("sample") + np.array([1, 3, 0, 0])
    assert abs(exact(mean)[0][0] - exact(mean, tie=0)[0][0]) > 0.3  # half a width
    return mean


def test_both_routes_marginalise_a_correlated_nuisance(suite, observed):
    x, mocks = suite
    names, prior = ["a", "leak"], {"a": UNIT, "leak": UNIT}
    mean, sd = (values[:2] for values in exact(observed))
    neural = x.hos.fit(names, prior, "linear", "realnvp", flow_layers=0, max_steps=400)
    for route in (x.hos.likelihood(mocks, names, prior), neural):
        draws = route.sample(observed, 4000)
        np.testing.assert_allclose((draws.mean("draw") - mean) / sd, 0, atol=0.25)
        np.testing.assert_allclose(draws.std("draw"), sd, rtol=0.1)


@pytest.mark.parametrize(
    ("parameters", "prior", "tie"),
    [
        (["a"], {"a": UNIT}, TIE),
        (["a", "leak"], None, TIE),
        (["a", "leak", "psf_seed"], None, TIE),
        (
            ["a", "leak", "psf_seed"],
            dict.fromkeys(["a", "leak", "psf_seed"], (-0.7, 0.7)),  # the user's word is last
            0,
        ),
    ],
)
def test_a_likelihood_samples_the_correlation_that_was_drawn(suite, parameters, prior, tie):
    sampled = suite[0][:1000].hos.likelihood(suite[1][:100], parameters, prior).sampled
    assert sampled.names == ["a", "leak", "psf_seed"]
    np.testing.assert_allclose(sampled.correlation, [[1, 0, 0], [0, 1, tie], [0, tie, 1]])


def test_a_likelihood_refuses_another_prior_for_one_of_a_correlated_pair(suite):
    with pytest.raises(xhos.InputError, match=r"leak was drawn with a correlation.*partners"):
        suite[0][:1000].hos.likelihood(suite[1], ["a", "leak"], {"a": UNIT, "leak": (-1, 1)})


def small_suite(s8, first=0):
    """Four features measure s8 + 0.04·C to 0.02 between them, and nothing measures A or B."""
    maps = xhos.flat_maps(np.zeros((len(s8), 1, 2, 2), "f4"), 5)
    maps = maps.assign_coords(sample=first + np.arange(len(s8)), s8=("sample", s8))
    ties = {"A": {"B": 0.8, "C": 0.5}, "B": {"C": 0.4}}
    rows = maps.hos.add_nuisances(dict.fromkeys("ABC", UNIT), ties)["sample"]
    noise = np.random.default_rng(first).normal(0, 0.04, (len(s8), 4))
    x = xr.DataArray(
        (s8 + 0.04 * rows.C.values)[:, None] + noise, rows.coords, ("sample", "feature")
    )
    return x.assign_coords(cosmology=("sample", np.unique(s8, return_inverse=True)[1]))


def test_without_a_prior_a_small_suite_keeps_the_nuisances_as_they_were_drawn():
    x, names = small_suite(np.linspace(0.6, 1, 30).repeat(8)), ["s8", "A", "B"]
    mocks = small_suite(np.full(400, 0.8), 1000)
    neural = x.hos.fit(names, flow_layers=0, max_steps=700)
    assert "principal axes" in repr(neural)
    sd = np.hypot(0.02, 0.04)
    ties = [-0.5 * 0.04 / sd, -0.4 * 0.04 / sd, 0.8]  # through C, which is marginalised
    for route in (neural, x.hos.likelihood(mocks, names)):
        draws = route.sample(0 * mocks.mean("sample") + 0.8, 4000).values
        assert route.prior.contains(draws).all()
        np.testing.assert_allclose(draws[:, 1:].std(axis=0), 1, atol=0.07)
        assert draws[:, 0].std() == pytest.approx(sd, rel=0.15)
        np.testing.assert_allclose(np.corrcoef(draws.T)[np.triu_indices(3, 1)], ties, atol=0.12)


def test_nuisances_that_no_longer_follow_their_record_have_the_designs_density():
    x = small_suite(np.linspace(0.6, 1, 30).repeat(16))
    selected = x[x.A.values > 0]
    draws = Design.of(selected, ["s8", "A"], None).prior_draws(4096, 0)
    assert stats.kstest(draws[:, 1], stats.halfnorm.cdf).statistic < 0.1
    joined = x.assign_coords(nuisances=("sample", np.resize([x.nuisances.item(), "{}"], len(x))))
    bounds = Design.of(joined, "A", None).prior.bounds["A"]
    np.testing.assert_allclose(bounds, [x.A.min(), x.A.max()])


@pytest.mark.parametrize(
    "drawn", [stats.uniform(), stats.norm(), stats.loguniform(1, 100)], ids=lambda d: d.dist.name
)
def test_without_a_prior_examples_have_the_density_of_a_small_design(drawn):
    a = drawn.ppf((np.arange(80) + 0.5) / 80)
    x = xr.DataArray(np.zeros((80, 1)), {"a": ("sample", a)}, ("sample", "feature"))
    draws = Design.of(x, "a", None).prior_draws(4096, 0)
    assert stats.kstest(draws[:, 0], drawn.cdf).statistic < 0.06

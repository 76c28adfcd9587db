import json
from collections import Counter

import numpy as np
import pytest
import xarray as xr

import xhos

NOISE = np.array([0.2, 0.5, 2.0])  # the last parameter is barely constrained, as w0 is
WIDTH = (1 + NOISE**-2) ** -0.5


def mocks(seed=0, cosmologies=300, each=8, width=1.0, bias=0.0, noise=NOISE, design=1.0):
    """Draws of the exact posterior under a unit normal prior, unless told otherwise."""
    rng = np.random.default_rng(seed)
    theta = design * rng.standard_normal((cosmologies, 3)).repeat(each, axis=0)
    sd = (1 + noise**-2.0) ** -0.5
    mean = (theta + noise * rng.standard_normal(theta.shape)) * (sd / noise) ** 2
    values = mean[:, None] + sd * (bias + width * rng.standard_normal((len(theta), 200, 3)))
    coords = {"parameter": list("abc")} | {
        n: ("sample", t) for n, t in zip("abc", theta.T, strict=True)
    }
    return xr.DataArray(values, coords, ("sample", "draw", "parameter"))


def test_the_exact_posterior_passes_with_the_exact_information():
    result = mocks().hos.calibration()
    assert result.verdict == "pass"
    assert result.information_gain == pytest.approx(-np.log(WIDTH).sum(), abs=0.15)
    np.testing.assert_allclose(result.rank_sd, 12**-0.5, atol=0.015)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"width": 0.8}, "over-confident"),
        ({"width": 1.3}, "under-confident"),
        ({"bias": 0.3}, "ranks of a"),
    ],
)
def test_faulty_posteriors_fail(fault, reason):
    result = mocks(**fault).hos.calibration()
    assert result.verdict == "fail"
    assert reason in result.reason.item()


def test_the_prior_passes_coverage_but_is_called_uninformative():
    results = [mocks(seed, 1000, 2, noise=np.full(3, 1e3)).hos.calibration() for seed in range(10)]
    results = xr.concat(results, "seed")
    assert results.tarp_deviation.mean() < 0.05
    assert (results.verdict == "uninformative").sum() >= 9
    assert (results.verdict != "pass").all()
    assert abs(results.information_gain.mean()) < 0.03


@pytest.mark.parametrize(
    ("cosmologies", "expected"), [(5, "inconclusive"), (26, "inconclusive"), (120, "pass")]
)
def test_few_cosmologies_do_not_condemn_a_true_posterior(cosmologies, expected):
    verdicts = Counter(
        mocks(seed, cosmologies).hos.calibration().verdict.item() for seed in range(25)
    )
    assert verdicts[expected] >= 24


def test_errors_come_from_cosmologies_and_match_the_scatter():
    results = xr.concat([mocks(seed, 50, 20).hos.calibration() for seed in range(30)], "seed")
    np.testing.assert_allclose(
        results.rank_sd_error.mean("seed"), results.rank_sd.std("seed"), rtol=0.35
    )
    assert (
        results.rank_sd_error.sel(parameter="c").mean()
        > 2.5 * results.rank_sd_error.sel(parameter="a").mean()
    )


def test_units_do_not_matter():
    draws, scales = mocks(cosmologies=60), {"a": 1e-9, "b": 1.0, "c": 1e14}
    scaled = (draws * list(scales.values())).assign_coords(
        {n: draws[n] * s for n, s in scales.items()}
    )
    xr.testing.assert_allclose(scaled.hos.calibration(), draws.hos.calibration())


def test_mocks_from_a_wider_design_are_weighted_to_the_prior():
    draws = mocks(cosmologies=1500, each=1, design=1.4)
    assert draws.hos.calibration().verdict == "fail"
    prior = xhos.Prior(**{name: {"mean": 0, "sd": 1} for name in "abc"})
    labelled = draws.assign_coords(prior=json.dumps({"from": "given", "prior": prior.to_dict()}))
    assert labelled.hos.calibration().verdict == "pass"


def test_truths_are_required():
    with pytest.raises(xhos.InputError, match="needs the true a, b, c"):
        mocks(cosmologies=5).drop_vars("b").hos.calibration()


def test_arms_are_never_pooled():
    arms = xr.concat([mocks(width=width) for width in (1, 0.5, 1.6)], "arm")
    assert arms.hos.calibration().verdict.values.tolist() == ["pass", "fail", "fail"]

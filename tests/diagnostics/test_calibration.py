import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest
import xarray as xr
from planted import SOUND
from planted import calibration as planted
from scipy import stats

import xhos
from xhos.inference.priors.recording import Moments

NOISE = np.array([0.2, 0.5, 2.0])  # the last parameter is barely constrained, as w0 is
WIDTH = (1 + NOISE**-2) ** -0.5


def mocks(seed=0, cosmologies=300, each=8, width=1.0, bias=0.0, noise=NOISE, design=1.0):
    """Draws of the exact posterior under a unit normal prior, unless told otherwise."""
    rng = np.random.default_rng(seed)
    theta = design * rng.standard_normal((cosmologies, 3)).repeat(each, axis=0)
    sd = (1 + noise**-2.0) ** -0.5
    mean = (theta + noise * rng.standard_normal(theta.shape)) * (sd / noise) ** 2
    values = mean[:, None] + sd * (bias + width * rng.standard_normal((len(theta), 100, 3)))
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
        ({"bias": 0.3}, "a is biased by +0.3"),
    ],
)
def test_faulty_posteriors_fail(fault, reason):
    result = mocks(**fault).hos.calibration()
    assert result.verdict == "fail"
    assert reason in result.reason.item()


def test_the_prior_passes_coverage_but_is_called_uninformative():
    results = [mocks(seed, 1000, 2, noise=np.full(3, 1e3)).hos.calibration() for seed in range(6)]
    results = xr.concat(results, "seed")
    assert results.tarp_deviation.mean() < 0.05
    assert (results.verdict == "uninformative").sum() >= 5
    assert (results.verdict != "pass").all()
    assert abs(results.information_gain.mean()) < 0.03


@pytest.mark.parametrize(
    ("cosmologies", "expected"), [(5, "inconclusive"), (26, "inconclusive"), (1000, "pass")]
)
def test_few_cosmologies_do_not_condemn_a_true_posterior(cosmologies, expected):
    verdicts = Counter(
        mocks(seed, cosmologies, 2).hos.calibration().verdict.item() for seed in range(12)
    )
    assert verdicts[expected] == 12


@pytest.mark.parametrize("is_prior_known", [False, True])
def test_errors_come_from_cosmologies_and_match_the_scatter(is_prior_known):
    unit = json.dumps(asdict(Moments(list("abc"), [0, 0, 0], np.eye(3).tolist())))
    coords = {"design_moments": unit} if is_prior_known else {}
    sets = (mocks(seed, 80, 8)[:, :50].assign_coords(coords) for seed in range(30))
    results = xr.concat([draws.hos.calibration() for draws in sets], "seed")
    results = results.sel(region=["all mocks", "high a"], direction=list("abc"))
    for name in ("rank_sd", "offset", "width"):
        errors = results[f"{name}_error"].mean("seed")
        np.testing.assert_allclose(errors, results[name].std("seed"), rtol=0.5)
    errors = results.offset_error.sel(region="all mocks").mean("seed")
    # The barely measured parameter's pull follows its truth, which a known prior takes out.
    assert (errors[2] > 2 * errors[0]) != is_prior_known


def test_offsets_and_widths_are_the_planted_ones():
    result = mocks(0, 2000, 2, width=1.25, bias=0.25).hos.calibration().sel(region="all mocks")
    np.testing.assert_allclose(result.offset[:3], 0.25 / 1.25, atol=0.05)
    np.testing.assert_allclose(result.width[:3], 1.25 / np.hypot(1, 0.25), atol=0.06)


@pytest.mark.parametrize(("size", "seed"), [("quickstart", 0), ("survey", 2)])
def test_an_error_in_any_direction_and_half_does_not_pass(size, seed):
    verdicts = planted.trial(size, seed)
    assert verdicts.pop(("calibration", SOUND)) == "pass"
    assert "pass" not in verdicts.values()
    assert [*verdicts.values()].count("fail") >= len(verdicts) - 1


def test_s8_is_tested_without_being_asked_for(rng):
    truth, draws, moments = planted.exact("survey", rng)
    narrow = planted.spoiled(draws, [(0.75, 0)] * 2, np.eye(3)[1], np.eye(3)[0])
    result = planted.as_draws(truth, narrow, moments).hos.calibration()
    assert result.reason.item().startswith("S8 is over-confident")
    widths = result.width.sel(region="all mocks", direction=["Om", "s8", "S8"])
    np.testing.assert_allclose(widths, [1, 1, 0.75], atol=0.06)


def test_mocks_that_are_chosen_by_their_data_do_not_fail(rng):
    draws = planted.as_draws(*planted.exact("quickstart", rng))
    high = draws.hos.derive("S8").sel(parameter="S8").mean("draw").values > 0.8
    assert draws[high].hos.calibration().verdict != "fail"


@pytest.mark.parametrize("seed", range(3))
def test_opposite_errors_across_any_plane_are_found_among_six_parameters(seed):
    rng = np.random.default_rng(seed)
    direction, normal = stats.uniform_direction(6).rvs(2, random_state=rng)
    means = rng.standard_normal((1500, 6))
    theta = means + 0.3 * rng.standard_normal(means.shape)
    means += 0.3 * 0.3 * np.sign(means @ normal)[:, None] * direction
    coords = {name: ("sample", column) for name, column in zip("abcdef", theta.T, strict=True)}
    values = means[:, None] + 0.3 * rng.standard_normal((len(means), 100, 6))
    draws = xr.DataArray(
        values, coords | {"parameter": list("abcdef")}, ("sample", "draw", "parameter")
    )
    assert draws.hos.calibration().verdict == "fail"


def test_a_chains_repeats_and_correlation_change_nothing(rng):
    draws = mocks(0, 1000, 1)
    plain = draws.hos.calibration()
    repeated = draws.isel(draw=np.repeat(np.arange(100), 5)).hos.calibration()
    assert (plain.verdict, repeated.verdict) == ("pass", "pass")
    assert repeated.information_gain == pytest.approx(plain.information_gain.item(), abs=0.15)
    shuffled = draws.isel(draw=rng.permutation(np.repeat(np.arange(100), 2))).hos.calibration()
    assert shuffled.information_gain == pytest.approx(plain.information_gain.item(), abs=0.3)
    with pytest.raises(xhos.InputError, match="independent draws each"):
        draws.isel(draw=np.repeat(np.arange(8), 30)).hos.calibration()

    draws[3] = draws[3, 0].values  # one chain is stuck
    assert draws.hos.calibration().information_gain > plain.information_gain - 0.1


def test_columns_that_follow_from_others_are_not_taken_as_fitted(rng):
    draws = planted.as_draws(*planted.exact("survey", rng))[:200].hos.derive("S8")
    xr.testing.assert_allclose(
        draws.drop_vars("derived").hos.calibration(), draws.hos.calibration()
    )
    summed = mocks(cosmologies=20).hos.derive(d=lambda p: p["a"] + p["b"]).drop_vars("derived")
    with pytest.raises(xhos.InputError, match="a, b, d cannot vary freely"):
        summed.hos.calibration()


def test_the_cosmologies_asked_for_are_enough():
    few = mocks(0, 60, 1).hos.calibration()
    assert few.verdict == "inconclusive"
    assert f"about {few.cosmologies_needed.item():,} cosmologies" in few.reason.item()
    assert 400 < few.cosmologies_needed < 2000
    assert mocks(1, few.cosmologies_needed.item(), 1).hos.calibration().verdict == "pass"


@pytest.mark.parametrize("width", [0.5, 0.75, 1.5])
def test_a_wrong_width_loses_the_information_that_it_should(width):
    loss = 3 * (np.log(width) + (width**-2 - 1) / 2)  # the Kullback–Leibler divergence
    result = mocks(0, 3000, 1, width, noise=np.full(3, 0.3)).hos.calibration()
    assert result.information_gain == pytest.approx(1.5 * np.log(1 + 0.3**-2) - loss, abs=0.25)


def test_two_modes_gain_what_their_shape_gives(rng):
    """The data tell |a| to 0.05, so the posterior is two thin peaks inside one wide Gaussian."""
    a = rng.uniform(-2, 2, 1500)
    sizes = np.abs(a) + 0.05 * rng.standard_normal(len(a))
    values = stats.norm(sizes[:, None], 0.05).rvs((len(a), 300), rng)
    values *= rng.choice([-1, 1], values.shape)
    draws = xr.DataArray(
        values[..., None], {"parameter": ["a"], "a": ("sample", a)}, ("sample", "draw", "parameter")
    )
    exact = np.log(2) - stats.norm(0, 0.05).entropy()
    assert draws.hos.calibration().information_gain == pytest.approx(exact, abs=0.15)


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
    with pytest.raises(xhos.InputError, match="needs the true b as"):
        mocks(cosmologies=5).drop_vars("b").hos.calibration()


def test_arms_are_never_pooled():
    arms = xr.concat([mocks(width=width) for width in (1, 0.5, 1.6)], "arm")
    assert arms.hos.calibration().verdict.values.tolist() == ["pass", "fail", "fail"]

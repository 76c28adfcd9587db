import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xhos
from xhos.diagnostics.blinding import Key

MEAN = np.array([0.3, 0.8, -1.0])
COVARIANCE = np.array([[4, -5, 2], [-5, 9, -3], [2, -3, 50]]) * 1e-4


@pytest.fixture
def draws(rng):
    values = rng.multivariate_normal(MEAN, COVARIANCE, (2, 50_000))
    coords = {"parameter": ["Om", "s8", "w0"], "Om": 0.27, "s8": 0.9, "w0": -1.0}
    return xr.DataArray(values, coords, ("sample", "draw", "parameter"))


def test_fom_and_marginals_are_the_gaussians(draws):
    np.testing.assert_allclose(draws.T.hos.fom(), np.linalg.det(COVARIANCE) ** -0.5, rtol=0.02)
    np.testing.assert_allclose(draws.hos.fom(["s8"]), 1 / 0.03, rtol=0.02)
    np.testing.assert_allclose((draws * [1e-9, 1, 1e14]).hos.fom(), draws.hos.fom() * 1e-5)
    marginals = draws[0].hos.marginals()
    np.testing.assert_allclose(
        marginals.high - marginals.low, 2 * np.sqrt(np.diag(COVARIANCE)), rtol=0.02
    )


def test_tension_matches_the_published_conversion(draws):
    direction = np.linalg.cholesky(np.cov(draws[0].T))[:, 0]
    tension = draws[0].hos.tension(draws[0] + np.sqrt(2 * 1.1535) * direction)
    np.testing.assert_allclose(
        [tension, tension.Q, tension["shift"]], [0.3, 1.1535, 1.52], rtol=2e-3
    )


@pytest.mark.parametrize("sigmas", [0.5, 6, 31, 32, 300])
def test_tension_in_one_parameter_is_the_plain_distance(draws, sigmas):
    shifted = draws + sigmas * np.sqrt(2) * draws.std("draw")
    np.testing.assert_allclose(draws.hos.tension(shifted[..., ::-1], "s8"), sigmas, rtol=1e-3)


def test_tension_broadcasts_one_posterior_against_many(draws):
    tension = draws.hos.tension(draws[0, :20_000])
    assert tension.dims == ("sample",)
    assert stats.chi2.sf(tension.Q, 3).min() > 0.99


def test_derived_parameters_follow_their_formula_and_stay_out_of_the_fom(draws):
    derived = draws.hos.derive("S8", w=lambda p: 1 + p["w0"])
    np.testing.assert_allclose(
        derived.sel(parameter="S8"), draws.values[..., 1] * np.sqrt(draws.values[..., 0] / 0.3)
    )
    assert pytest.approx(0.9 * 0.9**0.5) == derived.S8.item()
    np.testing.assert_array_equal(derived.hos.fom(), draws.hos.fom())
    with pytest.raises(xhos.InputError, match="needs 'Om'"):
        draws[..., 1:].hos.derive("S8")


def test_getdist_sees_the_same_posterior(draws):
    samples = draws[0].hos.derive("S8").hos.to_getdist()
    np.testing.assert_allclose(samples.cov(["Om", "s8", "w0"]), np.cov(draws[0].T), rtol=1e-3)
    assert samples.paramNames.getDerivedNames() == ["S8"]
    with pytest.raises(xhos.InputError, match=r"isel\(sample=0\)"):
        draws.hos.to_getdist()


def test_marginals_are_a_clean_table(draws):
    draws = draws[[0, 0], :100].assign_coords(sample=[4, 7], prior="{}", outlier=("sample", [0, 1]))
    draws = draws.hos.derive("S8")
    for one in (draws[0], draws[:1], draws[0].drop_vars("sample")):
        table = one.hos.marginals().to_pandas()
        assert list(table.columns) == ["mean", "sd", "low", "median", "high"]
        assert list(table.index) == ["Om", "s8", "w0", "S8"]
        np.testing.assert_allclose(table["mean"], draws[0].mean("draw"))
    many = draws.hos.marginals().to_dataframe()
    assert list(many.columns) == list(table.columns)
    np.testing.assert_allclose(many.xs(7, level="sample"), table)


def test_marginals_keep_the_marks_of_blinding_and_of_outliers(draws):
    draws = draws[:, :100].assign_coords(outlier=("sample", [False, True]))
    key = Key.new().covering(xhos.Prior(Om=(0.1, 0.5), s8=(0.6, 1), w0=(-2, 0)))
    assert draws[0].hos.marginals().attrs == {"outliers": 0}
    for blinded in (key.blind(draws), key.blind(draws)[1]):
        assert blinded.hos.marginals().attrs == {"blinded": key.fingerprint, "outliers": 1}
    assert list(blinded.hos.marginals().to_pandas()) == ["mean", "sd", "low", "median", "high"]

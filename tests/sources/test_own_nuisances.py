"""Nuisances that the user names: their draws, their record, and their recovery."""

import intake
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xhos
from xhos.sources import nuisances

DRAWN = {"A_psf": (-1, 1), "B_psf": stats.lognorm(0.5), "C_psf": {"mean": 0, "sd": 2}, "fixed": 3}
TIES = {"B_psf": {"A_psf": -0.7}}


def blank(count, side=2):
    return xhos.flat_maps(np.zeros((count, 1, side, side), np.float32), 5)


def source(**drawn):
    entry = intake.cat.xhos.lognormal_patches(fiducial=True, realisations=2000, pixels=4, shells=2)
    return entry(nuisances=drawn).read()


def test_draws_have_their_marginals_and_their_copula():
    maps = blank(4000).hos.add_nuisances(DRAWN, TIES)
    truths = {"A_psf": stats.uniform(-1, 2), "B_psf": stats.lognorm(0.5), "C_psf": stats.norm(0, 2)}
    shares = [truth.cdf(maps[name]) for name, truth in truths.items()]
    assert min(stats.kstest(row, "uniform").pvalue for row in shares) > 0.01
    expected = np.array([[1, -0.7, 0], [-0.7, 1, 0], [0, 0, 1]])
    np.testing.assert_allclose(np.corrcoef(stats.norm.ppf(shares)), expected, atol=0.04)
    np.testing.assert_array_equal(nuisances.correlation(maps, list(truths)), expected)
    assert (maps.fixed == 3).all()
    assert list(nuisances.marginals(maps)) == list(truths)
    xr.testing.assert_identical(blank(4000).hos.add_nuisances(DRAWN, expected), maps)


def test_draws_follow_labels_and_seeds_and_never_order():
    maps = blank(6).hos.add_nuisances(DRAWN, TIES)
    backwards = blank(6)[[4, 1]].hos.add_nuisances(dict(reversed(DRAWN.items())), TIES)
    one = blank(6)[4].hos.add_nuisances(DRAWN, TIES)
    for name in DRAWN:
        np.testing.assert_array_equal(backwards[name], maps[name][[4, 1]])
        assert one[name] == maps[name][4]
    assert (blank(6).hos.add_nuisances(DRAWN, TIES, seed=1).B_psf != maps.B_psf).all()
    runs = xhos.flat_maps(np.zeros((3, 2, 2, 2)), 5, ("cosmology", "run", "y", "x"))
    assert len(np.unique(runs.hos.add_nuisances(DRAWN).A_psf)) == 6


def test_a_source_takes_them_beside_its_own_whose_draws_stay():
    built_in = {"m": (-0.1, 0.1), "dz": {"mean": 0, "sd": 0.01}}
    plain = source(**built_in)
    ties = {"dz1": {"dz2": 0.5, "A_psf": 0.6}}
    both = source(**built_in, A_psf={"mean": 0, "sd": 1}, correlation=ties)
    for name in ("m1", "m4", "dz3"):
        np.testing.assert_array_equal(both[name], plain[name])
    measured = np.corrcoef([both.dz1, both.dz2, both.A_psf])
    np.testing.assert_allclose(measured[0], [1, 0.5, 0.6], atol=0.05)
    more = both.hos.add_nuisances(DRAWN | {"A_psf": None}, {"B_psf": {"C_psf": 0.2}})
    assert nuisances.recorded(more).keys() == {*nuisances.recorded(both), *DRAWN}
    recorded = nuisances.correlation(more, ["dz1", "A_psf", "B_psf", "C_psf"])
    assert (recorded[0, 1], recorded[2, 3], recorded[1, 2]) == (0.6, 0.2, 0)


@pytest.mark.parametrize("name", ["A_ia", "m5", "m_1", "dZ", "BaryonStrength"])
def test_a_source_refuses_a_misspelling_of_its_own(name):
    with pytest.raises(xhos.InputError, match="This source has no nuisance"):
        nuisances.Nuisances.of({name: 0.1}, "1234", list(nuisances.KINDS))


@pytest.mark.parametrize(
    ("drawn", "ties", "message"),
    [
        ({"sigma": 1}, None, "uses the name"),
        ({"A psf": 1}, None, "needs a name"),
        ({"Om": (0, 1)}, None, "already have a coordinate Om"),
        (DRAWN, {"A_psf": {"fixed": 0.5}}, "partner of A_psf cannot be 'fixed'"),
        (DRAWN, {"A_PSF": {"B_psf": 0.5}}, "Did you mean 'A_psf'"),
        (DRAWN, np.eye(4), "matrix over A_psf, B_psf, C_psf"),
        (DRAWN, np.tri(3), "two correlations"),
        (DRAWN, {"A_psf": {"B_psf": 0.9, "C_psf": 0.9}}, "positive definite"),
    ],
)
def test_mistakes_are_named(drawn, ties, message):
    with pytest.raises(xhos.InputError, match=message):
        blank(3).assign_coords(Om=0.3).hos.add_nuisances(drawn, ties)


def test_a_templates_amplitude_is_recovered_with_the_width_that_the_noise_allows(rng):
    psf = rng.choice([-0.003, 0.003], (8, 8))

    def summary(maps, seed):
        noisy = maps.hos.add_noise(0.26, 10, seed)
        estimate = (noisy * psf).sum(["y", "x"]) / np.sum(psf**2)
        return estimate.rename(channel="feature").hos.vector(), noisy.hos.noise_covariance().item()

    def simulated(count, amplitude, seed):
        maps = blank(count, 8).hos.add_nuisances({"A_psf": amplitude})
        return summary(maps.hos.add_template(psf, "A_psf"), seed)

    (x, variance), (mocks, _) = simulated(600, (-10, 10), 1), simulated(1500, 0, 2)
    likelihood = x.hos.likelihood(mocks, "A_psf", family="gaussian")
    # The sky holds the leakage without any step, and has no such coordinate.
    observed, _ = summary(blank(1, 8)[0] + 4 * psf, 3)
    draws = likelihood.sample(observed, draws=1000).sel(parameter="A_psf")
    width = np.sqrt(variance / np.sum(psf**2))
    assert draws.std() == pytest.approx(width, rel=0.12)
    assert draws.mean() == pytest.approx(observed.item(), abs=0.25 * width)
    assert draws.mean() == pytest.approx(4, abs=3 * width)


def test_every_map_of_a_grid_draws_its_own_value():
    grid = blank(2).expand_dims(cosmology=range(50)).hos.add_nuisances({"A": (0, 1)})
    assert len(np.unique(grid.A)) == 100
    part = blank(2)[[1]].expand_dims(cosmology=[9, 3]).hos.add_nuisances({"A": (0, 1)})
    np.testing.assert_array_equal(part.A, grid.A.sel(cosmology=[9, 3], sample=[1]))


def test_a_source_refuses_only_near_misses_of_its_own_names():
    def of(name):
        return nuisances.Nuisances.of({name: (0, 0.1)}, ["1", "2"], ["m", "A_IA"])

    for name in ("A1_IA", "A2_IA", "A_IA_z", "m0", "m_psf", "bary"):
        assert name in of(name)
    for name in ("a_ia", "AIA", "M", "m_1", "m3", "dz", "dz1", "baryon_strength"):
        with pytest.raises(xhos.InputError, match="add_nuisances"):
            of(name)
        assert name in blank(1).hos.add_nuisances({name: (0, 1)}).coords

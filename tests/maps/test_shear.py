"""Shear, Kaiser–Squires and uneven noise."""

import dask.array
import healpy
import numpy as np
import pytest
from compare import assert_close
from hypothesis import given
from hypothesis import strategies as st

import xhos
from xhos.inference.features import Features


def shear_of(g1, g2, pixel=1.0, convention="east-north"):
    return xhos.shear_maps(xhos.flat_maps(g1, pixel), xhos.flat_maps(g2, pixel), convention)


@pytest.mark.parametrize("size", ["odd", "even"])
def test_lenspack(data, place, size):
    golden = {
        n.removeprefix(f"{size}_"): v
        for n, v in np.load(data / "golden/kaiser_squires.npz").items()
    }
    assert_close(
        place(xhos.flat_maps(golden["kappa"], 1)).hos.shear(), [golden["g1"], golden["g2"]]
    )
    noisy = place(shear_of(golden["g1_noisy"], golden["g2_noisy"]))
    assert_close(noisy.hos.kaiser_squires(), golden["kE"])
    assert_close(noisy.hos.kaiser_squires("B"), golden["kB"])


def test_cosmos(data):
    def read(name):
        return xhos.open_maps(next((data / "shear/cosmos_maps").glob(f"*{name}*")), 0.29).compute()

    shear = xhos.shear_maps(read("full_e1"), read("full_e2"), "east-north")
    published = read("ks_e").values[:, ::-1]
    found = shear.hos.kaiser_squires(smooth_arcmin=2 * 0.29).values
    assert (found - published).std() < 0.01 * published.std()

    seen, variance = (
        read("mask").values > 0,
        (read("std1").values ** 2 + read("std2").values ** 2) / 2,
    )
    n_gal = np.divide(0.26**2 / 0.29**2, variance, out=0 * variance, where=seen & (variance > 0))
    nothing = xhos.flat_maps(np.zeros((150, 1, 360, 360), "f4"), 0.29).hos.chunk().hos.shear()

    def spectrum(maps, mode):
        return maps.hos.kaiser_squires(mode).hos.cl([600, 1500, 3000, 6000], decouple=False)

    noise, observed = nothing.hos.add_noise(0.26, n_gal, 1), shear.hos.assign_noise(0.26, n_gal)
    p = {mode: spectrum(observed, mode).hos.null_test(spectrum(noise, mode)) for mode in "EB"}
    assert p["E"] < 0.01
    assert p["E"].chi2 > 5 * p["B"].chi2


@given(st.integers(0, 99), st.sampled_from([(9, 15), (21, 7)]))
def test_a_convergence_comes_back_without_b_modes(seed, shape):
    kappa = np.random.default_rng(seed).standard_normal(shape)
    shear = xhos.flat_maps(kappa, 2).hos.shear()
    assert_close(shear.hos.kaiser_squires(), kappa - kappa.mean(), 1e-12)
    assert abs(shear.hos.kaiser_squires("B")).max() < 1e-12
    assert_close(shear[..., ::-1].hos.kaiser_squires()[:, ::-1], kappa - kappa.mean(), 1e-12)
    turned = shear_of(-shear.values[1], shear.values[0])  # every shape by 45°
    assert_close(turned.hos.kaiser_squires("B"), kappa - kappa.mean(), 1e-12)


@pytest.mark.parametrize("order", ["ring", "nested"])
def test_a_mass_on_the_sphere_shears_tangentially(wrap_sphere, order):
    nest = order == "nested"
    vectors = np.array(healpy.pix2vec(32, np.arange(12288), nest))
    kappa = np.exp((healpy.ang2vec(40, 20, lonlat=True) @ vectors - 1) / 0.15**2)
    shear = wrap_sphere(kappa, order).hos.shear().compute()
    north, north_east = (healpy.ang2pix(32, *at, nest, True) for at in ((40, 38), (54, 33)))
    assert shear[0, north] > 0.1 > 5 * abs(shear[1, north])  # stretched from east to west
    assert -shear[1, north_east] > 0.2 > 3 * abs(shear[0, north_east])
    assert_close(shear.hos.kaiser_squires(), healpy.remove_dipole(kappa, nest), 5e-3)
    assert abs(shear.hos.kaiser_squires("B")).max() < 5e-3
    turned = xhos.shear_maps(-shear[1], shear[0], "east-north")  # every shape by 45°
    assert_close(turned.hos.kaiser_squires("B"), shear.hos.kaiser_squires())


def test_each_pixel_gets_the_noise_of_its_galaxies(wrap, rng):
    n_gal = rng.choice([0, 2.0, 18.0], (2, 20, 24))
    noisy = (
        wrap(np.zeros((100, 2, 20, 24))).hos.shear().hos.add_noise([0.2, 0.3], n_gal, 1).compute()
    )
    scatter = noisy.std(["sample", "component"]).values
    for channel, sigma_e in enumerate([0.2, 0.3]):
        found = [scatter[channel][n_gal[channel] == n].mean() for n in (2, 18)]
        np.testing.assert_allclose(found, sigma_e / 7.5 / np.sqrt([2, 18]), rtol=0.02)
    np.testing.assert_array_equal(np.isnan(scatter), n_gal == 0)
    recorded = np.diag(noisy.hos.noise_covariance())
    np.testing.assert_allclose(np.nanmean(scatter**2, axis=(1, 2)), recorded, rtol=0.03)
    assert abs(np.corrcoef(noisy.fillna(0).values.swapaxes(0, 1).reshape(2, -1))[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("zeros", "settings", "then"),
    [
        (np.zeros((30, 1, 64, 64)), {}, None),
        (np.zeros((30, 1, 64, 64)), {"smooth_arcmin": 10}, None),
        (np.zeros((12, 1, 12288)), {}, None),
        (np.zeros((12, 1, 12288)), {"lmax": 50, "smooth_arcmin": 60}, None),
        (np.zeros((12, 1, 12288)), {"lmax": 60}, {"size_deg": 40, "pixels": 24}),
    ],
)
def test_sigma_follows_the_reconstruction(zeros, settings, then):
    maps = xhos.flat_maps(zeros, 7.5) if zeros.ndim == 4 else xhos.healpix_maps(zeros, "ring")
    noise = maps.hos.shear().hos.add_noise(0.26, 5, 1).hos.kaiser_squires(**settings)
    bands = (noise.hos.patches(**then) if then else noise).hos.starlet(2)[:, 0, :2]
    measured = bands.std([dim for dim in bands.dims if dim != "band"])
    np.testing.assert_allclose(measured, bands.sigma, rtol=0.04)


def test_a_posterior_would_refuse_another_depth_mode_or_mean(rng):
    shear, n_gal = xhos.flat_maps(rng.random((12, 12)), 5).hos.shear(), 1 + rng.random((12, 12))

    def vector(n_gal=n_gal, mode="E", demean=False):
        noisy = shear.hos.assign_noise(0.26, n_gal)
        return (
            (noisy.hos.demean() if demean else noisy).hos.kaiser_squires(mode).hos.cl().hos.vector()
        )

    for change, message in [
        ({"n_gal": n_gal.T}, "depth"),
        ({"mode": "B"}, "mode"),
        ({"demean": True}, "demean"),
    ]:
        with pytest.raises(xhos.InputError, match=message):
            Features.of(vector()).match(vector(**change))


def test_unseen_stays_masked_when_a_convention_negates_it():
    values = dask.array.from_array(np.where(np.arange(768) < 100, healpy.UNSEEN, 0.01))
    shear = xhos.shear_maps(*[xhos.healpix_maps(values, "ring")] * 2, "south-east")
    assert shear.hos.kaiser_squires().count() == 668


def test_the_middle_keeps_the_shear_of_matter_outside_it():
    kappa = np.zeros((40, 40))
    kappa[20, 3] = 1
    middle = xhos.flat_maps(kappa, 1).hos.shear(pixels=(20, 24))
    assert middle.shape == (2, 20, 24)
    assert middle[0, 10, :4].mean() < -1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.hos.add_noise(0.26, 10, 1).hos.shear(), "before add_noise"),
        (lambda m: m.where(m.x > 30).hos.shear(), "whole"),
        (lambda m: m.where(m.x > 30).chunk().hos.shear().compute(), "whole"),
        (lambda m: m.hos.kaiser_squires(), "needs a shear"),
        (lambda m: m.hos.shear().hos.kaiser_squires("C"), "mode cannot be"),
        (lambda m: m.hos.shear().hos.kaiser_squires(lmax=100), "for the sphere"),
        (lambda m: xhos.shear_maps(m, m), "State the shear's convention"),
        (lambda m: xhos.shear_maps(m.values, m.values, "east-north"), "xhos.flat_maps"),
        (lambda m: xhos.shear_maps(m, m[:1], "east-north"), "one shape"),
        (lambda m: m.hos.add_noise(0.26, -np.ones((36, 44)), 1), "zero where there are none"),
        (lambda m: m.hos.add_noise(0.26, np.ones((30, 44)), 1), "n_gal must fit"),
    ],
)
def test_mistakes_are_named(kappa, call, message):
    with pytest.raises(xhos.InputError, match=message):
        call(xhos.flat_maps(kappa, 7.5))

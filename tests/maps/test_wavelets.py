import numpy as np
import pytest
from compare import assert_close
from hypothesis import given
from hypothesis import strategies as st

import xhos
from xhos.core import reference


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("border", "key"),
    [
        ("reflect", "wst_bands"),
        ("edge", "pycs_bands"),
        ("edge", "lenspack_bands"),
        ("symmetric", "pycs_py_bands_symmetric"),
    ],
)
def test_bands_match_other_packages(data, wrap, border, key, dtype):
    golden = np.load(data / "golden/flat_starlet.npz")
    assert_close(wrap(golden["kappa"].astype(dtype)).hos.starlet(border=border), golden[key])


@given(
    st.integers(1, 5),
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from(["reflect", "edge", "symmetric"]),
)
def test_any_shape_matches_the_definition_and_sums_to_the_map(count, taller, wider, border):
    image = np.random.default_rng(taller).normal(3, 1, (2**count + taller, 2**count + wider))
    bands = xhos.flat_maps(image, 1).hos.starlet(count, border)
    assert_close(bands, reference.starlet(image, count, border), 1e-12)
    assert_close(bands.sum("band"), image, 1e-12)


def test_sigma_is_the_published_gain_and_the_measured_scatter():
    maps = xhos.flat_maps(np.zeros((1500, 1500), np.float32), 7.5)
    bands = maps.hos.add_noise(7.5, 1, seed=0).hos.starlet()
    gains = [0.890796, 0.200664, 0.085508, 0.041217, 0.030015]
    np.testing.assert_allclose(bands.sigma, gains, atol=1e-6)
    np.testing.assert_allclose(bands[:, 32:-32, 32:-32].std(["y", "x"]), gains, rtol=0.03)


def test_bands_know_their_scales(kappa):
    band = xhos.flat_maps(kappa, 7.5).hos.starlet().sel(band=2)
    np.testing.assert_allclose([band.ell_low, band.ell_high], [250, 610], rtol=0.02)
    assert band.arcmin_high == pytest.approx(10800 / band.ell_low.item())


def test_a_map_too_small_for_its_bands_is_refused(wrap):
    with pytest.raises(xhos.InputError, match=r"too small for 4 bands.*bands=3"):
        wrap(np.zeros((16, 100))).hos.starlet()
    with pytest.raises(xhos.InputError, match="Did you mean 'reflect'"):
        wrap(np.zeros((32, 32))).hos.starlet(border="reflekt")

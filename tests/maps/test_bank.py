"""The filter bank, against Gaussian smoothing by SciPy and healpy."""

import healpy
import numpy as np
import pytest
from compare import assert_close
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import xhos
from xhos.core import gaussians


def test_flat_bands_are_differences_of_gaussians(wrap, kappa):
    bands = wrap(kappa).hos.filter_bank(ell=[150, 400])
    # exp(−(ℓ/edge)²) has σ = √2/edge, and the Nyquist multipole of 7.5′ pixels is 1440.
    smooth = [
        ndimage.gaussian_filter(kappa, 2**0.5 * 1440 / np.pi / edge, axes=(2, 3), truncate=6)
        for edge in (400, 150)
    ]
    assert_close(bands, np.stack([kappa - smooth[0], smooth[0] - smooth[1], smooth[1]], 2), 3e-3)
    np.testing.assert_allclose(bands.ell_low, [400, 150, 0])
    assert list(bands.coarse) == [False, False, True]


@pytest.mark.parametrize("order", ["ring", "nested"])
def test_on_the_sphere_too(wrap_sphere, rng, order):
    sky = rng.standard_normal(12 * 32**2).astype(np.float32)
    sky -= sky.mean()
    turned = (lambda m: healpy.reorder(m, r2n=True)) if order == "nested" else np.asarray
    bands = wrap_sphere(turned(sky), order).hos.filter_bank(arcmin=[400, 1080])
    windows = (np.exp(-((np.arange(96) / edge) ** 2)) for edge in (27, 10))
    fine, coarse = (turned(healpy.smoothing(sky, beam_window=w, iter=0)) for w in windows)
    assert_close(bands[1], fine - coarse, 3e-3)
    assert_close(bands.sum("band"), turned(sky))


@given(
    st.sets(st.integers(8, 280).map(lambda n: 5 * n), min_size=1, max_size=6), st.integers(0, 99)
)
def test_bands_sum_to_the_map_whatever_lies_under_its_mask(edges, seed):
    rng = np.random.default_rng(seed)
    values, observed = rng.normal(3, 1, (2, 37, 50)), rng.random((37, 50)) > 0.1
    first, second = (
        xhos.flat_maps(v, 7.5).hos.mask(observed).hos.filter_bank(sorted(edges))
        for v in (values, np.where(observed, values, 1e6))
    )
    np.testing.assert_array_equal(first, second)
    assert_close(first.sum("band", skipna=False), np.where(observed, values, np.nan), 1e-12)


@given(st.lists(st.floats(0.03, 1.5), min_size=1, max_size=6))
def test_the_cascade_is_gaussian_at_any_widths(steps):
    sigmas, k = np.exp(np.cumsum(steps)), np.linspace(0, np.pi, 4000)
    response, levels = np.ones_like(k), gaussians.cascade(tuple(sigmas))
    for sigma, passes in zip(sigmas, levels, strict=True):
        response *= np.prod([own.response(k) for own in passes], axis=0)
        assert abs(response - np.exp(-((k * sigma) ** 2) / 2)).max() < 0.015
    assert sum(map(len, levels)) <= 2 * len(sigmas) + 2 * np.log2(sigmas[-1]) + 1


def test_the_default_edges_fall_by_root_two(kappa):
    bands = xhos.flat_maps(kappa, 7.5).hos.filter_bank()
    np.testing.assert_allclose(bands.ell_low[:-1], 1440 / 2 ** (np.arange(1, 9) / 2))


@pytest.mark.parametrize(
    "zeros",
    [
        lambda: xhos.flat_maps(np.zeros((60, 1, 90, 70)), 7.5),
        lambda: xhos.healpix_maps(np.zeros((30, 1, 12 * 32**2)), "ring"),
    ],
)
def test_sigma_is_the_scatter_of_noise(zeros):
    bands = zeros().hos.add_noise(0.26, 10, 1).hos.filter_bank(bands=5)[:, 0, :5]
    measured = bands.std([dim for dim in bands.dims if dim != "band"])
    np.testing.assert_allclose(measured, bands.sigma, rtol=0.03)


def test_a_cut_slides_over_its_edges(kappa):
    l1 = xhos.flat_maps(kappa, 7.5).hos.filter_bank([700, 500, 450, 200]).hos.l1(sigma=0.01)
    assert set(l1.hos.cut(lmax=500).band.values) == {3, 4}
    assert set(l1.hos.cut(lmax=499).band.values) == {4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ell": [100, 400, 200]}, "out of order"),
        ({"ell": [100, 100]}, "repeat"),
        ({"ell": [100, 1500]}, "finer than the pixels"),
        ({"arcmin": [5, 30]}, r"\(5′\) is finer than the pixels"),
        ({"ell": [10, 100]}, "largest scale"),
        ({"ell": [100], "bands": 3}, "one of"),
        ({"ell": [-1, 100]}, "above zero"),
    ],
)
def test_bad_edges_are_named(kappa, arguments, message):
    with pytest.raises(xhos.InputError, match=message):
        xhos.flat_maps(kappa, 7.5).hos.filter_bank(**arguments)


@pytest.mark.parametrize("side", [64, 256])
def test_sigma_does_not_depend_on_the_size_of_a_flat_map(side):
    """A Gaussian of s pixels leaves 1/(2√π·s) of white noise, and two add in quadrature."""
    blank = xhos.flat_maps(np.zeros((side, side), "f4"), 1)
    white = blank.hos.assign_noise(1, 1)
    smoothed = blank.hos.shear().hos.assign_noise(1, 1).hos.kaiser_squires(smooth_arcmin=3)
    for maps, width in ((white, 4), (smoothed, 5)):
        coarse = maps.hos.filter_bank(arcmin=[4 * np.pi / 2**0.5]).sigma[-1]
        assert coarse == pytest.approx(1 / (2 * np.sqrt(np.pi) * width), rel=0.02)

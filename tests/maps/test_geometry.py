import healpy
import numpy as np
import pytest
import xarray as xr
from astropy import units
from compare import assert_close

import xhos
from xhos.maps.geometry.grids import geometry


def chain(maps):
    noisy = maps.hos.add_noise(0.26, 10, seed=1)
    return noisy.hos.starlet(bands=3).hos.l1().hos.vector()


@pytest.mark.parametrize("dtype", ["i2", "u1", "i8", ">i4", "f2", ">f4", ">f8"])
def test_any_real_dtype_gives_the_float64_answer(wrap, rng, dtype):
    values = rng.integers(0, 100, (2, 20, 24))
    expected = wrap(values.astype(float)).hos.starlet(3).values
    assert_close(wrap(values.astype(dtype)).hos.starlet(3).values, expected)
    raw = wrap(values).copy(data=values.astype(dtype))
    assert_close(raw.hos.starlet(3).values, expected)


def test_transposed_dimensions_give_the_same_vector(wrap, kappa):
    expected = chain(wrap(kappa))
    xr.testing.assert_identical(
        chain(wrap(kappa).transpose("x", "sample", "y", "channel")), expected
    )
    named = wrap(kappa.transpose(3, 1, 2, 0), dims=("x", "channel", "y", "sample"))
    xr.testing.assert_identical(chain(named), expected)


def test_sample_and_channel_are_optional(wrap, kappa):
    maps = wrap(kappa)
    xr.testing.assert_equal(chain(maps.isel(sample=1)), chain(maps).isel(sample=1))
    assert_close(chain(maps.sel(channel="2")), chain(maps).isel(feature=slice(120, 240)))
    assert chain(wrap(kappa[0, 0])).dims == ("feature",)


def test_pixel_scale_follows_striding_and_coarsening(kappa):
    maps = xhos.flat_maps(kappa, 1.5)
    assert geometry(maps[..., ::2, ::-2]).pixel_arcmin == 3
    assert geometry(maps.coarsen(x=4, y=4).mean()).pixel_arcmin == 6
    with pytest.raises(xhos.InputError, match="square"):
        maps[..., ::2].hos.cl()
    with pytest.raises(xhos.InputError, match="unevenly"):
        maps.isel(x=[0, 1, 2, 5, 6]).hos.cl()


def test_no_pixel_scale_is_guessed(kappa):
    bare = xr.DataArray(kappa[0, 0], dims=("y", "x"))
    for call in (
        lambda: xhos.flat_maps(kappa),
        bare.hos.cl,
        bare.assign_coords(x=range(44), y=range(36)).hos.cl,
    ):
        with pytest.raises(xhos.InputError, match="no pixel scale"):
            call()


def test_a_data_array_keeps_its_coordinates(kappa):
    array = xr.DataArray(kappa[:, 0], {"Om": ("run", [0.2, 0.3, 0.4])}, ("run", "row", "column"))
    maps = xhos.flat_maps(array, 2, dims=("sample", "y", "x"))
    assert maps.hos.cl().Om.dims == ("sample",)
    assert maps.Om.values.tolist() == [0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(9), "1 axes"),
        (np.zeros((1, 1, 1, 4, 4)), "Name every axis"),
        (np.zeros((4, 4), complex), "real numbers"),
        (np.broadcast_to(np.float32(0), (10**5, 10**5)), "16,384"),
    ],
)
def test_unusable_arrays_are_refused(array, message):
    with pytest.raises(xhos.InputError, match=message):
        xhos.flat_maps(array, 1)


def test_units_are_not_dropped(kappa):
    with pytest.raises(xhos.InputError, match="to_value"):
        xhos.flat_maps(kappa, 30 * units.arcsec)


def test_named_dimensions_keep_their_meaning(kappa):
    array = xr.DataArray(kappa[0].transpose(1, 2, 0), dims=("row", "column", "channel"))
    xr.testing.assert_equal(xhos.flat_maps(array, 1), xhos.flat_maps(kappa[0], 1))


def test_a_bare_mask_on_nested_maps_must_state_its_ordering():
    maps = xhos.healpix_maps(np.ones(768), "nested")
    north = healpy.pix2ang(8, np.arange(768))[0] < 1
    for bare in (north, xr.DataArray(north, dims="cell")):
        for step, arguments in ((maps.hos.mask, [bare]), (maps.hos.assign_noise, [0.26, 5 * bare])):
            with pytest.raises(xhos.InputError, match="does not state its ordering"):
                step(*arguments)
    masked = maps.hos.mask(xhos.healpix_maps(north, "ring"))
    np.testing.assert_array_equal(masked.notnull(), healpy.reorder(north, r2n=True))
    assert maps.hos.mask(masked.mask).count() == north.sum()
    assert maps.hos.mask(np.ones(768)).count() == 768


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: xhos.flat_maps("kappa.fits", 1), "open_maps"),
        (lambda m: xhos.flat_maps(m.to_dataset(), 1), "not a Dataset"),
        (lambda m: xhos.flat_maps([[1, 2], [3]], 1), "one length"),
        (lambda m: xhos.flat_maps(m[:0], 1), "holds no maps"),
        (lambda m: xhos.flat_maps(m.isel(x=[0, 2, 1, 3]), 1), "unevenly spaced"),
        (lambda m: xhos.flat_maps(m[..., ::2], 1), "must be square"),
        (lambda m: m.hos.mask(m.to_dataset()), "not a Dataset"),
        (lambda m: m.hos.mask([[1, 0], [1]]), "one length"),
        (lambda m: m.hos.mask(xhos.flat_maps(np.ones((36, 44)), 3)), "3′ wide, not 1′"),
    ],
)
def test_mistakes_are_named(kappa, call, message):
    with pytest.raises(xhos.InputError, match=message):
        call(xhos.flat_maps(kappa, 1))

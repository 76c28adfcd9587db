import numpy as np
import pytest
from compare import assert_close
from scipy import signal

import xhos
from xhos.maps.geometry.flat import Flat

BOTH = ("product", "convolution")


def test_products_and_convolutions_follow_their_definitions(wrap, kappa):
    maps = wrap(kappa[:1, :3]).hos.cross_maps("product").hos.cross_maps("convolution")
    assert list(maps.channel.values[2:7]) == [
        "3",
        "prod(1,2)",
        "prod(1,3)",
        "prod(2,3)",
        "conv(1,2)",
    ]
    np.testing.assert_array_equal(maps[:, :3], kappa[:1, :3])
    a, b = (image - image.mean(dtype=float) for image in kappa[0, [0, 2]])
    assert_close(maps.sel(channel="prod(1,3)")[0], a * b)
    window = Flat(36, 44, 1).taper()
    wrapped = np.pad(a * window, [(35, 0), (43, 0)], "wrap")
    assert_close(maps.sel(channel="conv(1,3)")[0], signal.convolve2d(wrapped, b * window, "valid"))


def test_the_taper_rises_over_a_tenth_of_each_side():
    window = Flat(80, 40, 1).taper()
    assert (window[8:72, 4:36] == 1).all()
    assert (window[[7, 72]] < 1).all()
    assert window[:8, 20].mean() == pytest.approx(0.5)


@pytest.mark.parametrize("kind", BOTH)
def test_neither_the_mean_nor_masked_values_reach_a_cross_map(wrap, kappa, kind):
    mask = np.indices((36, 44)).sum(axis=0) > 20
    one, other = (
        wrap(values).hos.mask(mask).hos.cross_maps(kind)[:, 4:]
        for values in (kappa, np.where(mask, kappa + 0.1, 9).astype("f4"))
    )
    assert_close(one, other, 1e-4)
    assert (np.isnan(one.values) == ~mask).all()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", BOTH)
def test_the_recorded_noise_is_that_of_noise_maps_in_a_mixed_frame(kind, masked):
    maps = xhos.flat_maps(np.zeros((200, 3, 64, 64), "f4"), 7.5).hos.add_noise(0.26, [10, 5, 20], 0)
    maps = maps.hos.mask(np.indices((64, 64)).sum(axis=0) % 7 > 1) if masked else maps
    maps = maps.hos.bnt(matrix=[[1, 0, 0], [-1, 1, 0], [0.4, -1.4, 1]]).hos.cross_maps(kind)
    pixels = maps.transpose("channel", ...).values.reshape(6, -1)
    expected = maps.hos.noise_covariance().values
    scale = np.outer(*[np.sqrt(np.diag(expected))] * 2)
    measured = np.cov(pixels[:, np.isfinite(pixels[0])])
    np.testing.assert_allclose(measured / scale, expected / scale, atol=0.03)
    if not masked:
        bands = maps.hos.starlet(2)[:, :, :2]
        np.testing.assert_allclose(bands.std(["sample", "y", "x"]), bands.sigma, rtol=0.06)


def test_a_cut_by_channel_reaches_the_cross_maps_made_of_it(kappa):
    bands = (
        xhos.flat_maps(kappa[:, :3], 7.5).hos.assign_noise(0.26, 10).hos.cross_maps().hos.starlet(1)
    )
    assert set(bands.hos.l1().hos.cut(channel="1").channel_i.values) == {"2", "3", "prod(2,3)"}
    left = bands.hos.joint_l1().hos.cut(channel="1")
    assert {*left.channel_i.values, *left.channel_j.values} == {"2", "3", "prod(2,3)"}
    assert "1" in bands.hos.l1().hos.cut(channel="prod(1,2)").channel_i


def test_thirteen_bins_have_room_for_their_cross_maps():
    maps = xhos.flat_maps(np.ones((13, 8, 8)), 1).hos.assign_noise(0.26, 2).hos.cross_maps()
    assert maps.hos.starlet(1).hos.l1().sizes["channel"] == 91


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda m: m.hos.cross_maps().hos.add_noise(0.26, 10, 0), "before bnt, whiten and cross"),
        (lambda m: m.hos.cross_maps().hos.bnt(), "bnt before cross_maps"),
        (lambda m: m.hos.cross_maps().hos.cross_maps(), "already have"),
        (lambda m: m.isel(channel=0).hos.cross_maps(), "two or more"),
        (lambda m: m.hos.cross_maps("products"), "Did you mean 'product'"),
        (lambda m: m.hos.starlet(1).hos.cross_maps(), "before starlet"),
    ],
)
def test_steps_in_the_wrong_order_are_refused(kappa, chain, message):
    with pytest.raises(xhos.InputError, match=message):
        chain(xhos.flat_maps(kappa, 7.5))

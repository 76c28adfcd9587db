import numpy as np
import pytest
import xarray as xr

import xhos

EDGES = [-3, -1, 0, 1, 3]


def joined(maps):
    bands = maps.hos.starlet(3)
    parts = [
        bands.hos.l1(EDGES),
        bands.hos.peaks(EDGES),
        bands.hos.joint_l1(EDGES),
        maps.hos.cl([100, 400, 800, 1400]),
    ]
    return xr.concat([part.hos.vector() for part in parts], "feature")


@pytest.fixture
def noisy(wrap, kappa):
    return wrap(kappa).assign_coords(Om=("sample", [0.2, 0.3, 0.4])).hos.assign_noise(0.26, 10)


@pytest.mark.filterwarnings("error")
def test_vectors_join_and_each_feature_says_what_it_is(noisy):
    x = joined(noisy)
    assert x.dims == ("sample", "feature")
    assert x.Om.dims == ("sample",)
    assert x.indexes["feature"].is_unique
    cell = noisy.hos.starlet(3).hos.joint_l1(EDGES).sel(pair="2x4", band=3).isel(snr_i=1, snr_j=3)
    np.testing.assert_array_equal(x.sel(feature="joint_l1 2x4 band 3 snr -1:0 snr_j 1:inf"), cell)
    assert [step["step"] for step in x.sel(feature="cl 1x2 ell 100:400").hos.steps()] == [
        "noise",
        "footprint",
        "cl",
    ]


def test_a_cut_channel_can_hold_anything(noisy):
    spoiled = noisy + xr.DataArray([0, 1, 0, 0], dims="channel") * np.sin(noisy.x * noisy.y)
    clean, dirty = (joined(maps).hos.cut(channel="2") for maps in (noisy, spoiled))
    np.testing.assert_allclose(dirty, clean, rtol=1e-4, atol=1e-12)
    assert clean.sizes["feature"] == joined(noisy.drop_sel(channel="2")).sizes["feature"]


@pytest.mark.parametrize(
    ("cut", "dropped"),
    [
        ({"band": 1}, 2 * 16 + 6 * 16),
        ({"channel": 1, "band": [1, 2]}, 2 * (2 * 4 + 3 * 16)),
        ({"snr": slice(1, None)}, 2 * 12 + 18 * 7),
        ({"snr": slice(50, None), "statistic": "l1"}, 12),
        ({"ell": slice(800, None)}, 2 * 16 + 6 * 16 + 10),
        ({"ell": [500, None], "statistic": "cl"}, 20),
    ],
)
def test_cuts_drop_what_matches_every_condition(noisy, cut, dropped):
    x = joined(noisy)
    assert x.sizes["feature"] - x.hos.cut(**cut).sizes["feature"] == dropped


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({}, "at least one"),
        ({"channel": ["1", "7"]}, "matches nothing"),
        ({"band": 4}, "matches nothing"),
        ({"ell": slice(5000, None)}, "matches nothing"),
        ({"band": 1, "statistic": "cl"}, "matches nothing"),
        ({"ell": slice(0, None)}, "leaves nothing"),
        ({"snr": 3}, "range"),
    ],
)
def test_bad_cuts_are_refused(noisy, cut, message):
    with pytest.raises(xhos.InputError, match=message):
        joined(noisy).hos.cut(**cut)


def test_no_cut_by_channel_after_whitening(noisy):
    nulled = noisy.hos.bnt(matrix=np.tri(4))
    assert "1" not in joined(nulled).hos.cut(channel="1").channel_i
    white = joined(nulled.hos.whiten())
    assert 1 not in white.hos.cut(band=1).band
    with pytest.raises(xhos.InputError, match="Whitening"):
        white.hos.cut(channel="1")


def test_only_the_outermost_bins_are_open_ended(noisy):
    inner = noisy.hos.starlet(3).hos.l1(EDGES).isel(snr=slice(1, 3))
    assert set(inner.hos.vector().snr_high.values) == {0, 1}
    assert inner.sum("channel").hos.vector().sizes["feature"] == 6

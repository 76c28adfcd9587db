import numpy as np
import pytest
import xarray as xr
from compare import assert_close

import xhos
from xhos.core import reference

UNSEEN = -1.6375e30


@pytest.fixture
def footprint():
    y, x = np.indices((36, 44))
    return (np.hypot(y - 12, x - 20) > 5) & (x < 40)


def everything(maps):
    maps = maps[:1, :2].hos.assign_noise(0.26, 10)  # the CUDA emulator takes long over each plane
    bands = maps.hos.starlet(3)
    return [
        s.values for s in (bands.hos.l1(), bands.hos.peaks(), bands.hos.joint_l1(), maps.hos.cl())
    ]


@pytest.mark.parametrize("junk", [1e9, np.nan, np.inf, -np.inf, UNSEEN])
def test_values_under_the_mask_never_matter(wrap, kappa, footprint, junk):
    dirty = np.where(footprint, kappa, junk).astype(np.float32)
    expected = everything(wrap(kappa).hos.mask(footprint))
    for ours, theirs in zip(everything(wrap(dirty).hos.mask(footprint)), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_nan_unseen_and_masked_arrays_all_mean_masked(wrap, kappa, footprint):
    masked = wrap(kappa).hos.mask(footprint)
    hidden = np.ma.array(kappa, mask=np.broadcast_to(~footprint, kappa.shape))
    spellings = [
        wrap(hidden),
        *(wrap(kappa).where(footprint, np.float32(v)) for v in (np.nan, UNSEEN)),
    ]
    for maps in (*spellings, masked.hos.mask(footprint)):
        for ours, theirs in zip(everything(maps), everything(masked), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_the_mean_never_leaks_through_a_mask(wrap, kappa, footprint):
    kappa = kappa.astype(float)
    plain, raised = (everything(wrap(kappa + c).hos.mask(footprint)) for c in (0, 0.5))
    for ours, theirs in zip(raised, plain, strict=True):
        assert_close(ours, theirs, 1e-9)


def test_masked_bands_are_those_of_the_demeaned_and_zeroed_map(wrap, kappa, footprint):
    image = kappa[0, 0]
    mean = image[footprint].mean()
    expected = reference.starlet(np.where(footprint, image - mean, 0), 3)
    expected[-1] += mean
    masked = wrap(image).hos.mask(footprint)
    assert_close(masked.hos.starlet(3), np.where(footprint, expected, np.nan))
    assert_close(masked.hos.demean(), np.where(footprint, image - mean, np.nan))


def test_one_nan_costs_only_the_peaks_beside_it(wrap, kappa):
    holed = kappa.copy()
    holed[..., 17, 20] = np.nan
    whole, rest = (everything(wrap(k))[1].sum(axis=-1) for k in (kappa, holed))
    assert whole.min() > 5
    assert np.abs(whole - rest).max() <= 5


@pytest.mark.parametrize("sign", [1, -1])
def test_infinity_is_an_error(wrap, kappa, sign):
    bands = wrap(kappa).hos.assign_noise(0.26, 10).hos.starlet(3).compute()
    kappa[1, 2, 3, 4] = bands[1, 2, 0, 3, 4] = sign * np.inf
    maps = wrap(kappa)
    steps = [maps.hos.demean, maps.hos.starlet, maps.hos.cl, lambda: maps.hos.bnt(matrix=np.tri(4))]
    for step in (
        *steps,
        lambda: maps.hos.rebin(2),
        bands.hos.l1,
        bands.hos.peaks,
        bands.hos.joint_l1,
    ):
        with pytest.raises(xhos.InputError, match="infinite"):
            step().compute()


def test_masks_by_channel_and_by_label(wrap, kappa, footprint):
    each = np.stack([footprint, ~footprint, footprint, footprint])
    labelled = xr.DataArray(each, {"channel": list("1234")}, ("channel", "y", "x"))
    masked = wrap(kappa).hos.mask(labelled.isel(channel=[1, 0, 3, 2]).T)
    np.testing.assert_array_equal(masked.notnull()[0], each)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((44, 36)), r"shape \(44, 36\)"),
        (np.full((36, 44), 2.5), "Threshold"),
        (np.zeros((36, 44)), "no pixel"),
        ("mask.fits", "open_mask"),
    ],
)
def test_bad_masks_are_refused(wrap, kappa, mask, message):
    with pytest.raises(xhos.InputError, match=message):
        wrap(kappa).hos.mask(mask)


def test_a_mask_outlives_methods_that_fill_its_holes(wrap, kappa, footprint):
    masked = wrap(kappa.astype(float) + 1).hos.mask(footprint)
    for filled in (masked.fillna(5), masked.hos.starlet().sum("band")):
        assert_close(filled.hos.cl(), masked.hos.cl())
        assert filled.hos.cl().hos.steps()[-2] == masked.hos.cl().hos.steps()[-2]

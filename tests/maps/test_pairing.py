"""The two components of a shear are paired by label."""

import healpy
import numpy as np
import pytest

import xhos


def component(numbers, labels):
    values = np.multiply.outer(numbers, np.ones((4, 4)))
    return xhos.flat_maps(values, 1, ("sample", "y", "x")).assign_coords(sample=labels)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2, 10], [10, 1, 2]),
        (["g1_1", "g1_2", "g1_10"], ["g2_10", "g2_1", "g2_2"]),
        (["1_Q", "2_Q", "10_Q"], ["010_U", "001_U", "002_U"]),
        (["a/e1_1", "a/e1_2", "b/e1_1"], ["b/e2_1", "a/e2_1", "a/e2_2"]),
        (["fid_g1", "Om0.2_g1", "Om0.4_g1"], ["Om0.4_g2", "fid_g2", "Om0.2_g2"]),
    ],
)
def test_samples_in_another_order(first, second):
    shear = xhos.shear_maps(component([1, 2, 3], first), component([3, 1, 2], second), "pixels")
    np.testing.assert_array_equal(shear[..., 0, 0], [[1, 1], [2, 2], [3, 3]])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2], [2, 3]),
        (["g1_1", "g1_2"], ["g2_1", "g2_3"]),
        (["g1_10", "g1_11"], ["g2_20", "g2_21"]),
    ],
)
def test_a_sample_without_a_partner_is_refused(first, second):
    with pytest.raises(xhos.InputError, match="no single partner"):
        xhos.shear_maps(component([1, 2], first), component([1, 2], second), "pixels")


def test_channels_masks_and_axes_follow_their_labels(kappa, rng):
    g1 = xhos.flat_maps(kappa, 2).assign_coords(Om=("sample", [0.2, 0.3, 0.4]))
    g2 = (2 * g1).hos.mask(seen := rng.random(kappa.shape[1:]) < 0.9)
    shear = xhos.shear_maps(g1, g2[::-1, [2, 0, 3, 1], ::-1].T, "east-north")
    np.testing.assert_array_equal(shear.sel(component="g2"), np.where(seen, 2 * kappa, np.nan))
    with pytest.raises(xhos.InputError, match="differ in 'Om'"):
        xhos.shear_maps(g1, g2[::-1].assign_coords(sample=range(3)), "east-north")
    with pytest.raises(xhos.InputError, match="offset by 0 pixels in y and 1 in x"):
        xhos.shear_maps(g1[..., :-1], g2[..., 1:], "east-north")


def test_components_share_their_coordinate_system(tmp_path):
    for name in ("C", "G", None):
        healpy.write_map(tmp_path / f"{name}.fits", np.ones(48), coord=name)
    equatorial, galactic, silent = (
        xhos.open_maps(tmp_path / f"{n}.fits") for n in ("C", "G", None)
    )
    assert xhos.shear_maps(silent, galactic, "south-east").coordsys == "galactic"
    with pytest.raises(
        xhos.InputError, match="g1 is in equatorial coordinates, but g2 in galactic"
    ):
        xhos.shear_maps(equatorial, galactic, "south-east")

import numpy as np
import pytest
import xarray as xr

import xhos


def noise(maps, seed=1, **options):
    return maps.hos.add_noise(sigma_e=0.26, n_gal=10, seed=seed, **options)


def unrelated(a, b):
    return abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]) < 5 / np.sqrt(a.size)


def test_sigma_is_sigma_e_over_the_root_of_galaxies_per_pixel(wrap):
    noisy = wrap(np.zeros((20, 2, 64, 64)), 47.2103**0.5).hos.add_noise(0.26, [10, 2.5], seed=0)
    expected = np.array([0.01196617, 2 * 0.01196617])
    np.testing.assert_allclose(noisy.std(["sample", "y", "x"]), expected, rtol=0.01)
    np.testing.assert_allclose(noisy.hos.noise_covariance(), np.diag(expected**2), rtol=1e-5)


def test_chunking_and_selection_never_change_the_noise():
    maps = xhos.flat_maps(np.zeros((7, 3, 9, 31), np.float32), 7.5)
    whole = noise(maps)
    for chunks in (1, 3, 7):
        xr.testing.assert_identical(noise(maps.chunk(sample=chunks, x=8)).compute(), whole)
    for picked in (
        {"sample": [5, 2]},
        {"sample": 4},
        {"channel": [2, 0]},
        {"sample": 1, "channel": 1},
    ):
        np.testing.assert_array_equal(noise(maps.isel(picked)), whole.isel(picked))


def test_samples_channels_seeds_and_tiles_are_independent():
    maps = xhos.flat_maps(np.zeros((2, 2, 64, 128)), 7.5)
    noisy = noise(maps)
    assert unrelated(noisy[0], noisy[1])
    assert unrelated(noisy[:, 0], noisy[:, 1])
    assert unrelated(noisy, noise(maps, seed=2))
    assert unrelated(noise(maps[..., :64]), noise(maps[..., 64:]))


def test_other_leading_dimensions_are_independent_unless_shared(wrap):
    maps = wrap(np.zeros((2, 3, 40, 40)), dims=("run", "sample", "y", "x"))
    noisy = noise(maps)
    assert unrelated(noisy[0], noisy[1])
    np.testing.assert_array_equal(noise(maps.isel(run=1)), noisy[1])
    np.testing.assert_array_equal(*noise(maps, shared="run"))


def test_repeated_sample_labels_are_refused(kappa):
    maps = xhos.flat_maps(kappa, 7.5)
    with pytest.raises(xhos.InputError, match="repeats a label"):
        noise(xr.concat([maps, maps], "sample"))


def test_assigned_noise_changes_no_pixel_and_leaves_the_same_record(kappa):
    maps = xhos.flat_maps(kappa, 7.5)
    assigned = maps.hos.assign_noise(0.26, 10)
    np.testing.assert_array_equal(assigned, kappa)
    drawn = noise(maps)
    assert assigned.drop_vars("noise_key").coords.equals(drawn.drop_vars("noise_key").coords)


def test_noise_cannot_follow_mixing_or_be_added_twice(kappa):
    maps = xhos.flat_maps(kappa, 7.5)
    with pytest.raises(xhos.InputError, match="before bnt"):
        noise(maps.hos.bnt(matrix=np.tri(4)))
    with pytest.raises(xhos.InputError, match="already hold"):
        noise(noise(maps))
    with pytest.raises(xhos.InputError, match="before starlet"):
        noise(maps.hos.starlet())


def test_a_record_from_another_pixel_scale_is_refused(kappa):
    noisy = noise(xhos.flat_maps(kappa, 7.5))
    with pytest.raises(xhos.InputError, match="rebin"):
        noisy.coarsen(x=2, y=2).mean().hos.starlet(2)
    with pytest.raises(xhos.InputError, match="rebin"):
        noisy.hos.starlet(2).coarsen(x=2, y=2).mean().hos.l1()


@pytest.mark.parametrize(
    "bad", [{"sigma_e": -1}, {"n_gal": [1, 2]}, {"n_gal": "ten"}, {"seed": 0.5}, {"seed": None}]
)
def test_bad_settings_are_named(kappa, bad):
    with pytest.raises(xhos.InputError, match=next(iter(bad))):
        xhos.flat_maps(kappa, 7.5).hos.add_noise(**{"sigma_e": 0.26, "n_gal": 10, "seed": 0} | bad)


def test_bins_that_got_their_noise_before_being_joined_are_refused(kappa):
    bins = [noise(xhos.flat_maps(image, 7.5)) for image in kappa[0]]
    with pytest.raises(xhos.InputError, match="Join the bins first"):
        xr.concat(bins, "channel", coords="all").assign_coords(steps=bins[0].steps).hos.starlet()

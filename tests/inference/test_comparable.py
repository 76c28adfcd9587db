"""Summaries are only treated as independent, or compared, when their maps allow it."""

import numpy as np
import pytest
import xarray as xr

import xhos

ELL = [300, 900, 2000]
SEEN = np.random.default_rng(1).uniform(size=(16, 16)) > 0.2


def fields(count=40, seed=0):
    rng = np.random.default_rng(seed)
    amplitude = rng.uniform(1, 2, count)
    values = 0.01 * amplitude[:, None, None, None] * rng.standard_normal((count, 2, 16, 16))
    return xhos.flat_maps(values.astype("f4"), 5).assign_coords(a=("sample", amplitude))


def noisy(maps, seed=1, **options):
    return maps.hos.add_noise(0.26, 10, seed=seed, **options)


def l1(maps):
    return maps.hos.starlet(1).hos.l1([-9, 9]).hos.vector()


def looped(maps, seeds):
    parts = [
        noisy(xhos.flat_maps(one.values, 5), seed).hos.cl(ELL)
        for one, seed in zip(maps, seeds, strict=True)
    ]
    return xr.concat(parts, "sample").assign_coords(sample=maps.sample, a=maps.a.variable)


@pytest.fixture(scope="module")
def same_noise():
    return looped(fields(), [1] * 40)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.hos.fit(["a"]),
        lambda x: x.hos.emulator(["a"]),
        lambda x: x.hos.covariance(),
        lambda x: x.hos.gaussianity(),
        lambda x: x[0].hos.null_test(x),
        lambda x: noisy(fields()).hos.cl(ELL).hos.likelihood(x, ["a"]),
        lambda x: x.assign_coords(a=1.5).hos.fisher(noisy(fields()).hos.cl(ELL), ["a"]),
        lambda x: noisy(fields()).hos.cl(ELL).assign_coords(a=1.5).hos.fisher(x, ["a"]),
        lambda x: x.hos.safe_cut(x, x, ["a"]),
        lambda x: (
            x[:, 0, 0]
            .drop_vars("a")
            .assign_coords(b=x.a.variable)
            .expand_dims(draw=9, parameter=["b"], axis=[1, 2])
            .hos.calibration()
        ),
    ],
)
def test_maps_that_got_the_same_noise_in_a_loop_are_not_independent(same_noise, use):
    with pytest.raises(xhos.InputError, match="only 1 different draws of the noise"):
        use(same_noise)


def test_the_keys_follow_the_noise_through_files_inversions_and_sharing(same_noise, tmp_path):
    same_noise.to_netcdf(tmp_path / "x.nc")
    shared = noisy(fields().hos.shear(), shared="sample").hos.kaiser_squires()
    twice = xr.concat([noisy(fields()).hos.cl(ELL)] * 2, "sample").drop_vars("sample")
    for x in (xr.load_dataarray(tmp_path / "x.nc"), l1(shared), twice):
        with pytest.raises(xhos.InputError, match="different draws"):
            x.hos.covariance()


def test_other_seeds_tiles_patches_and_observations_are_independent():
    large = noisy(xhos.flat_maps(np.zeros((2, 16, 16 * 20), "f4"), 5))
    tiles = xr.concat([l1(large[..., 16 * i : 16 * i + 16]) for i in range(20)], "sample")
    sphere = noisy(xhos.healpix_maps(np.zeros(12 * 16**2, "f4"), "ring"))
    observed = l1(fields().hos.assign_noise(0.26, 10))
    for x in (looped(fields(), range(40)), tiles, l1(sphere.hos.patches(30, 8)), observed):
        assert np.diag(x.hos.covariance()["covariance"]).min() > 0


def test_bins_that_got_the_same_noise_are_refused_by_spectra_and_vectors():
    def bins(*seeds):
        return [noisy(fields()[:, i].drop_vars("channel"), seed) for i, seed in enumerate(seeds)]

    def joined(maps):
        return xr.concat(maps, xr.Variable("channel", ["1", "2"]))

    with pytest.raises(xhos.InputError, match="Join the bins first"):
        joined(bins(1, 1)).hos.cl(ELL)
    spectra = joined(bins(1, 2)).hos.cl(ELL).mean(["sample", "ell"])
    assert abs(spectra.sel(pair="1x2")) < 0.1 * spectra.sel(pair="1x1")

    def vector(maps):
        named = (one.assign_coords(channel=name) for one, name in zip(maps, "12", strict=True))
        return xr.concat(map(l1, named), "feature")

    with pytest.raises(xhos.InputError, match="Join the bins first"):
        vector(bins(1, 1)).hos.covariance()
    with pytest.raises(xhos.InputError, match="Join the bins first"):
        xr.concat(map(l1, bins(1, 1)), "feature").hos.covariance()
    assert vector(bins(1, 2)).hos.covariance()["covariance"].shape == (2, 2)


def test_the_e_and_b_modes_have_noise_of_their_own():
    shears = shear(fields()[:, 0].drop_vars("channel"))
    modes = [shears.hos.kaiser_squires(mode).drop_vars("steps") for mode in "EB"]
    spectra = xr.concat(modes, xr.Variable("channel", ["E", "B"])).hos.cl(ELL).mean("sample")
    assert (abs(spectra.sel(pair="ExB")) < 0.2 * spectra.sel(pair="BxB")).all()


def test_the_keys_follow_maps_that_are_saved_one_at_a_time(tmp_path):
    for number, sample in enumerate(fields(12)):
        noisy(xhos.flat_maps(sample.values[0], 5)).to_netcdf(tmp_path / f"{number}.nc")
    with pytest.raises(xhos.InputError, match="different draws"):
        l1(xhos.open_maps(tmp_path / "*.nc")).hos.covariance()
    with pytest.raises(xhos.InputError, match="Join the bins first"):
        xhos.open_maps(tmp_path / "*.nc", along="channel")


def test_twins_must_hold_the_same_noise_even_where_it_is_faint():
    clean, dirty = (fields().hos.add_noise(0.001, 10, seed).hos.cl(ELL) for seed in (1, 2))
    with pytest.raises(xhos.InputError, match="not paired"):
        clean.hos.safe_cut(dirty, clean, ["a"])


def shear(maps):
    return noisy(maps.hos.shear())


def crop(array):
    return array.isel(x=slice(12))


@pytest.mark.parametrize(
    ("early", "late", "cause"),
    [
        (
            lambda m: l1(shear(m).hos.mask(SEEN).hos.kaiser_squires()),
            lambda m: l1(shear(m).hos.kaiser_squires().hos.mask(SEEN)),
            "kaiser_squires read another mask",
        ),
        (
            lambda m: l1(crop(shear(m)).hos.kaiser_squires()),
            lambda m: l1(crop(shear(m).hos.kaiser_squires())),
            "kaiser_squires read 16 × 1. pixels",
        ),
        (
            lambda m: l1(noisy(m).hos.mask(SEEN).hos.cross_maps("convolution")),
            lambda m: l1(noisy(m).hos.cross_maps("convolution").hos.mask(SEEN)),
            "cross_maps read another mask",
        ),
        (
            lambda m: l1(noisy(m).hos.mask(SEEN)),
            lambda m: noisy(m).hos.starlet(1).where(SEEN).hos.l1([-9, 9]),
            "starlet read another mask",
        ),
    ],
)
def test_a_mask_or_crop_before_a_step_is_not_one_after_it(early, late, cause):
    for simulated, observed in ((early, late), (late, early)):
        simulations = simulated(fields())
        assert 0 < simulated(fields(1, seed=1)).hos.null_test(simulations) <= 1
        with pytest.raises(xhos.InputError, match=cause):
            observed(fields(1, seed=1)).hos.null_test(simulations)


def test_the_order_of_a_mask_and_the_noise_or_a_selection_does_not_matter():
    simulations = noisy(fields().hos.mask(SEEN)).hos.starlet(1)[:, 1:].hos.l1([-9, 9])
    observed = noisy(fields(1, seed=1))[:, 1:].where(SEEN)
    assert 0 < l1(observed).hos.null_test(simulations) <= 1


@pytest.mark.parametrize("summarise", [l1, lambda maps: maps.hos.cl(ELL)])
@pytest.mark.parametrize("computed", [False, True])
def test_lazy_maps_with_holes_of_their_own_are_summarised_but_not_compared(summarise, computed):
    sky = fields(3, seed=1)
    sky[1, :, 4:8, 4:8] = np.nan
    simulations, x = summarise(noisy(fields())), summarise(noisy(sky.chunk(sample=2)))
    x = x.compute() if computed else x
    np.testing.assert_allclose(x, summarise(noisy(sky)), rtol=1e-5)
    with pytest.raises(xhos.InputError, match="lack pixels"):
        x.hos.null_test(simulations)
    assert x[[0, 2]].hos.null_test(simulations).min() > 0

    covering = sky[1, 0].notnull().values
    simulations, x = (summarise(noisy(m).hos.mask(covering)) for m in (fields(), sky.chunk()))
    assert x.hos.null_test(simulations).min() > 0


def test_maps_in_memory_with_holes_of_their_own_have_no_covariance():
    mocks = fields()
    mocks[:5, :, :8] = np.nan
    for x in (l1(noisy(mocks)), noisy(mocks).hos.cl(ELL)):
        assert x.hos.vector().holes.values.reshape(40, -1).any(axis=1).sum() == 5
        with pytest.raises(xhos.InputError, match="lack pixels"):
            x.hos.covariance()


def test_too_few_mocks_are_refused_before_any_matrix_of_the_features(rng):
    x = xr.DataArray(rng.normal(size=(30, 200_000)).astype("f4"), dims=("sample", "feature"))
    for use in (x.hos.covariance, lambda: x[0].hos.null_test(x)):
        with pytest.raises(xhos.InputError, match="too few"):
            use()


def test_more_features_than_mocks_are_fine_if_they_repeat_a_few(rng):
    few = rng.normal(size=(40, 3))
    p = [
        xr.DataArray(values[0], dims="feature").hos.null_test(
            xr.DataArray(values[1:], dims=("sample", "feature"))
        )
        for values in (few, few @ rng.normal(size=(3, 100)))
    ]
    assert p[0].chi2 == pytest.approx(p[1].chi2.item())

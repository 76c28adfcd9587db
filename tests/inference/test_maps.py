"""Networks on maps."""

import gaussian
import numpy as np
import pytest
import xarray as xr

import xhos
from xhos.inference.neural import streams
from xhos.inference.splits import TRAINING

NAMES = list(gaussian.PRIOR)
QUICK = {"flow_layers": 0, "flow": "realnvp"}


@pytest.fixture(scope="module")
def maps():
    return gaussian.simulate(3000, 16, seed=1)


@pytest.fixture(scope="module")
def mocks():
    return gaussian.add_noise(gaussian.simulate(200, 16, seed=2))


@pytest.fixture(scope="module")
def posterior(maps):
    lazy = maps.chunk(sample=100)
    return lazy.hos.fit(NAMES, gaussian.PRIOR, prepare=gaussian.add_noise, max_steps=250, **QUICK)


def test_the_network_comes_close_to_the_exact_posterior_and_is_no_tighter(posterior, mocks):
    draws = posterior.sample(mocks, 500)
    ratio = (draws.std("draw") / gaussian.exact_widths(mocks)).mean("sample")
    assert ((ratio > 0.95) & (ratio < 1.4)).all()  # the prior is over twice as wide
    calibration = draws.hos.calibration().sel(region="all mocks", direction=NAMES)
    np.testing.assert_allclose(calibration.width, 1, atol=0.15)
    np.testing.assert_allclose(calibration.offset, 0, atol=0.2)
    assert draws.outlier.sum() <= 2


def test_the_mean_never_reaches_the_network(posterior, mocks):
    xr.testing.assert_allclose(
        posterior.sample(mocks[:5] + 3, 10), posterior.sample(mocks[:5], 10), atol=1e-3
    )


def test_it_is_stored_whole_and_reads_channels_by_label(posterior, mocks, tmp_path):
    posterior.save(tmp_path / "cnn.npz")
    loaded = xhos.load_posterior(tmp_path / "cnn.npz")
    turned = mocks[0, ::-1].transpose("x", "channel", "y")
    xr.testing.assert_identical(loaded.sample(turned, 10), posterior.sample(mocks[0], 10))
    assert list(loaded.history.curve) == ["maps 1", "compressor 1"]
    assert len(loaded.history.hos.plot().axes) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m[..., :12], r"pixels=\[16, 12\] instead of \[16, 16\]"),
        (lambda m: m[:, :1], "channels=1 instead of 2"),
        (lambda m: m.assign_coords(channel=["1", "3"]), "lacks channel 2, and adds channel 3"),
        (lambda m: m.hos.whiten(), "whiten"),
        (lambda m: m.hos.mask(np.tri(16)), "mask"),
        (lambda m: m.hos.cl(), "trained on maps, but the observation is a summary"),
    ],
)
def test_maps_unlike_the_training_maps_are_refused(posterior, mocks, change, message):
    with pytest.raises(xhos.InputError, match=message):
        posterior.sample(change(mocks))


def test_maps_in_other_units_are_flagged(posterior, mocks):
    with pytest.warns(xhos.OutlierWarning):
        assert posterior.sample(10 * mocks[:3], 10).outlier.all()


def test_the_compressor_is_a_lazy_step_whose_vector_joins_others(posterior, mocks, no_compute):
    with no_compute():
        lazy = mocks.hos.chunk().hos.compress(posterior)
        x = xr.concat([lazy, mocks.hos.cl().hos.vector()], "feature")
    xr.testing.assert_allclose(lazy.compute(), mocks.hos.compress(posterior), atol=1e-4)
    assert list(x.statistic[9:11]) == ["learned", "cl"]
    assert x.hos.cut(statistic="cl", channel="1").sizes["feature"] < x.sizes["feature"]
    with pytest.raises(xhos.InputError, match="reads every channel"):
        x.hos.cut(channel="1")


def test_a_flow_on_the_frozen_summary_keeps_the_compressors_test_set(posterior, maps, mocks):
    x = gaussian.add_noise(maps).hos.compress(posterior)
    anew = x.hos.fit(NAMES, gaussian.PRIOR, None, seed=7, max_steps=300, **QUICK)
    np.testing.assert_array_equal(anew.unseen(x).sample, posterior.unseen(maps).sample)
    widths = anew.sample(mocks.hos.compress(posterior), 300).std("draw")
    assert 0.95 < (widths / gaussian.exact_widths(mocks)).mean() < 1.4
    with pytest.raises(xhos.InputError, match="keeps the compressor's split"):
        x[np.isin(x.amplitude, posterior.seen[posterior.roles == TRAINING])].hos.fit(NAMES)


def test_resnet18_trains_on_masked_bands_from_zarr(maps, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_SURVEYED", (256, 256))
    maps[:60].to_dataset().to_zarr(tmp_path / "suite.zarr", consolidated=False)

    def prepare(maps):
        return gaussian.add_noise(maps).hos.mask(np.tri(16, k=8)).hos.starlet(2)

    stored = xhos.open_maps(tmp_path / "suite.zarr")
    settings = {"network": "resnet18", "batch": 8, "max_steps": 2} | QUICK
    posterior = stored.hos.fit(NAMES, None, "mse", prepare=prepare, **settings)
    assert sum(w.size for w in posterior.ensemble.members[0]) == pytest.approx(11.2e6, rel=0.01)
    assert posterior.info["shape"] == [16, 16, 4]  # two channels of two bands, and no coarse map
    assert np.isfinite(posterior.sample(prepare(maps[70:72]), 5)).all()


def stream(maps, inputs, symmetries=8):
    count = len(maps)
    theta = np.arange(count)[:, None]
    return streams.Stream(maps, np.arange(count), theta, np.ones(count), symmetries, inputs)


def test_each_use_of_a_map_is_turned_first_and_gets_new_noise(maps):
    one = maps[:1].hos.scale(100)
    mask = np.tri(16, dtype=bool)
    feed = stream(one, lambda m: gaussian.add_noise(m).hos.mask(mask).values)
    batches = feed.batches(32, 0, 0)
    images = np.concatenate([next(batches)[1][:, 0] for _ in range(3)])
    assert (np.isfinite(images) == mask).all()
    symmetric = [np.rot90(image, k) for image in (one[0, 0], one[0, 0].T) for k in range(4)]
    residuals = (images[:, None] - np.array(symmetric))[..., mask]
    nearest = residuals.std(axis=-1).argmin(axis=1)
    assert set(nearest) == set(range(8))
    noise = residuals[np.arange(96), nearest]
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert np.abs(np.corrcoef(noise) - np.eye(96)).max() < 0.45


def test_a_large_suite_passes_through_a_bounded_window_and_resumes(maps, monkeypatch):
    monkeypatch.setattr(streams, "WINDOW_BYTES", maps[:200].nbytes)
    feed = stream(maps[:1000].chunk(sample=20), lambda m: m.values, symmetries=1)
    windows = feed._windows(0, 0, 100)
    assert max(len(next(windows)) for _ in range(30)) == 200
    batches = feed.batches(16, 0, 0)
    seen = [next(batches) for _ in range(600)]
    rows = np.concatenate([theta[:, 0] for theta, _ in seen])
    assert len(set(rows)) == 1000
    np.testing.assert_array_equal(seen[-1][1], maps[rows[-16:]])
    np.testing.assert_array_equal(next(feed.batches(16, 0, 433))[1], seen[433][1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m[:4].hos.fit(NAMES), "4 distinct cosmologies"),
        (lambda m: m.hos.fit(NAMES, compressor=None), "need a compressor"),
        (lambda m: m.hos.fit(NAMES, batch=2), "at least 8"),
        (lambda m: m.hos.fit(NAMES, prepare=lambda m: m.hos.cl()), "call fit on the summary"),
        (lambda m: m.hos.cl().hos.fit(NAMES, prepare=gaussian.add_noise), "training on maps"),
        (
            lambda m: m.hos.mask(np.tri(16)).hos.fit(NAMES, prepare=gaussian.add_noise),
            "move the mask",
        ),
    ],
)
def test_bad_training_on_maps_is_refused(maps, call, message):
    with pytest.raises(xhos.InputError, match=message):
        call(maps[:100])

"""Each check passes on clean maps, and finds its own planted leak."""

from functools import cache, partial

import gaussian
import numpy as np
import pytest
import xarray as xr
from planted import leaks as planted

import xhos
from xhos.diagnostics import leaks

RAMP = np.linspace(-1, 1, 16, dtype=np.float32)


def features(nu):
    return [np.log(nu.var()), nu.mean(), np.mean(nu * RAMP)]


def chain(maps, coarse=False):
    return gaussian.add_noise(maps).hos.starlet(2).hos.measure(features, coarse=coarse)


def plant(maps, leak):
    if leak == "constant":  # a mass sheet that tells the amplitude
        return maps + 20 * maps.amplitude.astype("f4")
    if leak == "rotation":  # a pattern along x that does
        stripes = xr.DataArray(np.sign(RAMP), dims="x")
        return maps + (20 * maps.amplitude * stripes).astype("f4")
    if leak == "place":  # a projection that stretches the field towards the poles
        return maps * (1 + 0.5 * np.sin(np.radians(maps.lat)) ** 2).astype("f4")
    return maps


@cache
def trained(leak):
    """A posterior for maps with this leak, its held-out maps, and its chain."""
    rng, maps = np.random.default_rng(0), gaussian.simulate(2000, 16, seed=1)[:, :1]
    places = {"lon": rng.uniform(0, 360, 2000), "lat": rng.uniform(-75, 75, 2000)}
    maps = plant(maps.assign_coords({n: ("sample", v) for n, v in places.items()}), leak)
    own = partial(chain, coarse=leak == "constant")
    settings = {"flow": "realnvp", "flow_layers": 0, "max_steps": 400, "test": 0.2}
    posterior = own(maps).hos.fit(list(gaussian.PRIOR), gaussian.PRIOR, **settings)
    return posterior, posterior.unseen(maps), own


@pytest.mark.parametrize("leak", [None, "place", "constant", "rotation"])
def test_a_planted_leak_is_found(leak):
    if leak == "place":  # which moves a posterior whether or not it was trained on it
        posterior, mocks, own = trained(None)
        mocks = plant(mocks, leak)
    else:
        posterior, mocks, own = trained(leak)
    found = mocks.hos.leaks(posterior, own)
    assert list(found.check[found.verdict != "pass"]) == [leak] * bool(leak)
    if leak is None:
        with pytest.raises(xhos.InputError, match="30 or more"):
            mocks[:5].hos.leaks(posterior, own)
        assert mocks.drop_vars("lat").hos.leaks(posterior, own).verdict[2] == "not applicable"


def test_modes_from_outside_the_patch_show_in_the_largest_scales(wrap, rng):
    values = rng.standard_normal((200, 2, 20, 20))
    phases = rng.uniform(0, 2 * np.pi, (200, 1, 1))
    values[:, 1] += 4 * np.sin(2 * np.pi * np.arange(20) / 200 + phases)  # ten patches long
    tilt = 4**2 / 2 * (2 * np.pi / 200) ** 2 * np.arange(20).var()
    found = wrap(values + 5).hos.largest_scales()
    np.testing.assert_allclose(found, [2 / 399, (tilt + 2 / 400) / (1 + tilt)], rtol=0.2)
    masked = wrap(values[:, 0], dims=("sample", "y", "x")).hos.mask(np.tri(20))
    assert masked.hos.largest_scales().item() == pytest.approx(2 / 209, rel=0.2)


@pytest.mark.parametrize("leak", [None, "constant", "rotation", "place"])
def test_an_exact_posterior_shows_its_planted_leak_and_no_other(leak):
    table = planted.findings(450, 1, 0, leak, new_noise=False)
    assert list(table.index[table["verdict"] != "pass"]) == ([leak] if leak else [])
    if leak:
        assert table["shift"][leak] == pytest.approx(planted.LEAK, rel=0.35)


def test_new_noise_and_few_mocks_are_inconclusive_and_not_leaks():
    assert planted.findings(100, 1, 0)["verdict"]["constant"] == "inconclusive"
    few = planted.findings(32, 1, 0)
    assert set(few["verdict"]) == {"inconclusive"}
    enough = planted.findings(2 * int(few["mocks_needed"]["place"]), 1, 0)
    assert enough["verdict"]["place"] == "pass"


def test_a_move_is_as_large_forwards_as_backwards(rng):
    usual, changed = rng.normal(0, 1, (5, 50, 2)), rng.normal(1, 3, (5, 50, 2))
    np.testing.assert_allclose(leaks._moves(usual, changed), -leaks._moves(changed, usual))


def test_shared_and_uneven_errors_keep_to_the_stated_rate(rng, monkeypatch):
    monkeypatch.setattr(leaks, "FALSE_ALARM", 0.1)
    monkeypatch.setattr(leaks, "TOLERANCE", 1e-9)
    monkeypatch.setattr(leaks, "_FLIPS", 199)
    groups, alarms = np.repeat(np.arange(60), 4), []
    for _ in range(600):
        causes = rng.standard_normal((60, 2))[groups]
        errors = rng.standard_normal((60, 3))[groups] + rng.standard_normal((240, 3))
        errors *= 0.2 + np.abs(causes[:, :1])
        shift, limit = leaks._explained(errors, causes, np.ones((240, 1)), groups)
        alarms.append(shift > limit)
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.04)

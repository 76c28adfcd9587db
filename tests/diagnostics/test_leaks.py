"""Each check passes on clean maps, and finds its own planted leak."""

import gaussian
import numpy as np
import pytest
import xarray as xr

import xhos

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


@pytest.mark.parametrize("leak", [None, "constant", "rotation", "place"])
def test_a_planted_leak_is_found(leak, rng):
    maps = gaussian.simulate(2000, 16, seed=1)[:, :1]
    places = {"lon": rng.uniform(0, 360, 2000), "lat": rng.uniform(-75, 75, 2000)}
    maps = plant(maps.assign_coords({n: ("sample", v) for n, v in places.items()}), leak)

    def own(maps):
        return chain(maps, coarse=leak == "constant")

    settings = {"flow": "realnvp", "flow_layers": 1, "max_steps": 400, "test": 0.2}
    posterior = own(maps).hos.fit(list(gaussian.PRIOR), gaussian.PRIOR, **settings)
    mocks = posterior.unseen(maps)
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

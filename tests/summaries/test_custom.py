import numpy as np
import pytest
from scipy import stats

import xhos


def tails(nu, above=1.0):
    seen = nu[np.isfinite(nu)]
    return {"share": np.mean(seen > above), "skew": stats.skew(seen)}


@pytest.fixture
def bands(wrap, kappa):
    return (
        wrap(kappa).hos.assign_noise(0.26, 10).hos.mask(np.indices((36, 44))[0] > 3).hos.starlet(2)
    )


def test_a_function_becomes_a_lazy_labelled_step(bands, no_compute):
    with no_compute():
        found = bands.hos.measure(tails, above=0.5)
        x = found.hos.cut(channel="2", band=1)
    assert found.dims == ("sample", "channel", "band", "term")
    assert (found.chunks is None) == (bands.chunks is None)
    nu = (bands / bands.sigma).values[2, 1, 0]
    np.testing.assert_allclose(found[2, 1, 0], list(tails(nu, 0.5).values()), rtol=1e-4)
    assert x.feature.values[1] == "tails 1 band 1 skew"
    assert x.sizes["feature"] == 14


def test_a_function_of_pairs(bands):
    found = bands.hos.measure(lambda a, b: np.nanmean(a * b), pairs=True).sel(pair="2x4")
    nu = (bands / bands.sigma)[:, :, :2]
    np.testing.assert_allclose(found[..., 0], (nu[:, 1] * nu[:, 3]).mean(["y", "x"]), rtol=1e-4)


def test_the_record_follows_what_the_function_does(kappa):
    bands = xhos.flat_maps(kappa, 7.5).hos.assign_noise(0.26, 10).hos.starlet(2)
    first, same, other = (
        bands.hos.measure(lambda nu, power=power: np.mean(nu**power)).hos.steps()
        for power in (3, 3, 4)
    )
    assert first == same != other
    far = [bands.hos.measure(tails, above=above).hos.steps() for above in (1e5, 1e6)]
    assert far[0] != far[1]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("tails", {}, "needs a function"),
        (tails, {"abve": 1}, "cannot take a band with the options abve"),
        (lambda nu, sigma=1: sigma, {"sigma": 2}, "has its own sigma"),
        (lambda nu: nu.mean(), {}, "finite"),
        (lambda nu: nu[nu > 1], {}, "same numbers for every map"),
        (lambda nu: {"a": [1, 2]}, {}, "same numbers for every map"),
    ],
)
def test_functions_that_cannot_be_a_summary_are_refused(bands, function, options, message):
    with pytest.raises(xhos.InputError, match=message):
        bands.hos.measure(function, **options).compute()

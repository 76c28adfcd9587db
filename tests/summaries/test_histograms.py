import itertools

import numpy as np
import pytest
import xarray as xr
from compare import assert_close
from scipy import stats

import xhos
from xhos.core import reference


@pytest.fixture
def bands(wrap, kappa):
    kappa[0, 1, 5:9, 7] = np.nan
    return wrap(kappa).hos.assign_noise(0.26, [10, 20, 5, 10]).hos.starlet(3)


@pytest.mark.parametrize(("package", "border"), [("wst", "reflect"), ("pycs", "edge")])
def test_l1_and_peaks_match_other_packages(data, wrap, package, border):
    golden = np.load(data / "golden/flat_starlet.npz")
    bands = wrap(golden["kappa"]).hos.starlet(border=border)
    settings = {"edges": golden["edges"], "sigma": golden["sigma"], "outside": "drop"}
    assert_close(bands.hos.l1(**settings), golden[f"{package}_l1"][:4])
    assert_close(bands.hos.l1(**settings, coarse=True), golden[f"{package}_l1"])
    np.testing.assert_array_equal(
        bands.hos.peaks(**settings, coarse=True), golden[f"{package}_peaks"]
    )


@pytest.mark.parametrize("outside", ["clamp", "drop"])
@pytest.mark.parametrize("frozen", [False, True])
def test_all_three_match_the_float64_definitions(bands, outside, frozen):
    edges = bands.hos.freeze_edges(bins=6, percentiles=(5, 95)) if frozen else [-2, -0.5, 0.3, 1, 3]
    l1, peaks, joint = (
        getattr(bands.hos, s)(edges, outside=outside).values for s in ("l1", "peaks", "joint_l1")
    )
    nu = bands.values.astype(float) / bands.sigma.values[..., None, None]
    edges, clamp = np.broadcast_to(edges, (4, 3, np.shape(edges)[-1])), outside == "clamp"
    for s, b in np.ndindex(3, 3):
        for c in range(4):
            assert_close(l1[s, c, b], reference.l1(nu[s, c, b], edges[c, b], clamp))
            assert list(peaks[s, c, b]) == list(reference.peaks(nu[s, c, b], edges[c, b], clamp))
        for p, (c, d) in enumerate(itertools.combinations(range(4), 2)):
            expected = reference.joint_l1(nu[s, c, b], nu[s, d, b], edges[c, b], edges[d, b], clamp)
            assert_close(joint[s, p, b], expected)


def test_gaussian_noise_follows_the_formulas():
    bands = (
        xhos.flat_maps(np.zeros((2, 1024, 1024), np.float32), 1)
        .hos.add_noise(0.3, 5, 0)
        .hos.starlet(1)
    )
    edges = np.array([0, 0.5, 1, 2, 3])
    weight, share = -np.diff(stats.norm.pdf(edges)), np.diff(stats.norm.cdf(edges))
    np.testing.assert_allclose(
        bands.hos.l1(edges, outside="drop")[0, 0], 1024**2 * weight, rtol=0.02
    )
    cells = 1024**2 * (np.outer(weight, share) + np.outer(share, weight)) / 2
    assert_close(bands.hos.joint_l1(edges, outside="drop")[0, 0], cells, 0.02)


def test_a_plateau_is_no_peak():
    bands = xhos.flat_maps(np.zeros((9, 9)), 1).hos.starlet(1)
    bands[0, 2, 2] = bands[0, 5, 5] = bands[0, 6, 6] = bands[0, 0, 7] = 1
    assert bands.hos.peaks(sigma=1).sum() == 1


def test_selection_commutes_with_the_summary(bands):
    whole = bands.hos.l1()
    for picked in ({"band": 2}, {"band": [3, 1]}, {"channel": "3"}, {"channel": "3", "band": 1}):
        xr.testing.assert_equal(
            *(x.drop_vars("steps") for x in (bands.sel(picked).hos.l1(), whole.sel(picked)))
        )


def test_sigma_in_each_form(bands):
    expected = bands.hos.l1()
    shuffled = bands.sigma.isel(channel=[2, 0, 3, 1], band=[3, 2, 1, 0]).T
    for sigma in (shuffled, bands.sigma.values, bands.sigma.values[:, :3]):
        np.testing.assert_array_equal(bands.hos.l1(sigma=sigma), expected)
    np.testing.assert_array_equal(bands.hos.l1(sigma=0.01), bands.hos.l1(sigma=[0.01] * 3))


def test_no_sigma_is_guessed(wrap, kappa):
    with pytest.raises(xhos.InputError, match=r"add_noise.*assign_noise.*sigma="):
        wrap(kappa).hos.starlet().hos.l1()


def test_the_coarse_map_is_read_only_on_request(bands):
    assert bands.hos.l1().band.values.tolist() == [1, 2, 3]
    assert bands.hos.joint_l1(coarse=True).band.values.tolist() == [1, 2, 3, 4]
    with pytest.raises(xhos.InputError, match="coarse=True"):
        bands.sel(band=4).hos.l1()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda b: b.hos.l1(edges=40), "never follow the map"),
        (lambda b: b.hos.l1(edges=[1, 0]), "increasing"),
        (lambda b: b.hos.l1(edges=[0, np.nan]), "finite"),
        (lambda b: b.hos.joint_l1(edges=np.arange(200)), "limit is 100"),
        (lambda b: b.hos.l1(sigma=[1, 2]), "one per band"),
        (lambda b: b.hos.l1(sigma=0), "above zero"),
        (lambda b: b.hos.l1(outside="clip"), "outside"),
        (lambda b: b.sel(channel="1").hos.joint_l1(), "only one"),
        (lambda b: b.sum("band").hos.l1(), "starlet"),
    ],
)
def test_bad_requests_are_refused(bands, step, message):
    with pytest.raises(xhos.InputError, match=message):
        step(bands)

"""Minima, the PDF, Minkowski functionals and moments."""

import numpy as np
import pytest
import xarray as xr
from compare import assert_close
from scipy import ndimage, special

import xhos
from xhos.core import reference

EDGES = np.linspace(-2, 2, 9)


def as_band(maps):
    """Maps that the summaries read as they are."""
    return maps.assign_coords(band=1, coarse=False)


def test_lenstools_gives_the_same(wrap, data):
    golden = np.load(data / "golden/lenstools.npz")
    kappa, edges = golden["kappa"], golden["thresholds"]
    periodic = as_band(wrap(np.pad(kappa, 2, "wrap")))
    functionals = periodic.hos.minkowski(edges, sigma=1)
    for name in ("V0", "V1", "V2"):
        assert_close(functionals.sel(term=name), golden[name])
    np.testing.assert_allclose(periodic.hos.moments(sigma=1), golden["moments"], rtol=1e-5)
    assert_close(as_band(wrap(kappa)).hos.pdf(edges, sigma=1, outside="drop"), golden["pdf"])


def test_a_gaussian_field_has_tomitas_functionals(rng):
    field = ndimage.gaussian_filter(rng.standard_normal((1500, 1500)), 4, mode="wrap")
    band = as_band(xhos.flat_maps(field / field.std(), 1))
    found = band.hos.minkowski(np.linspace(-3, 3, 25), sigma=1)
    nu, slope = found.snr.values, band.hos.moments(sigma=1).sel(term="sigma1").item()
    assert slope == pytest.approx(1 / 4, rel=0.03)
    bell = np.exp(-(nu**2) / 2)
    assert_close(found.sel(term="V0"), special.ndtr(-nu), 0.01)
    assert_close(found.sel(term="V1"), slope / 8 / 2**0.5 * bell, 0.03)
    assert_close(found.sel(term="V2"), slope**2 / 2 / (2 * np.pi) ** 1.5 * nu * bell, 0.1)


def test_masked_bands_match_the_definitions(wrap, kappa):
    kappa[0, 1, 10:14, 5] = np.nan
    bands = wrap(kappa[:1, :2]).hos.assign_noise(0.26, 10).hos.starlet(2)
    nu = (bands / bands.sigma).values[0, 1, 1]
    assert_close(bands.hos.minkowski(EDGES)[0, 1, 1], reference.minkowski(nu, EDGES), 1e-4)
    np.testing.assert_allclose(bands.hos.moments()[0, 1, 1], reference.moments(nu), rtol=1e-3)
    np.testing.assert_array_equal(bands.hos.minima(EDGES)[0, 1, 1], reference.minima(nu, EDGES))
    np.testing.assert_allclose(bands.hos.pdf(EDGES).sum("snr"), 2, rtol=1e-5)


def test_minima_are_the_peaks_of_the_negated_map(wrap, kappa):
    minima, peaks = (wrap(k).hos.assign_noise(0.26, 10).hos.starlet(2).hos for k in (kappa, -kappa))
    np.testing.assert_array_equal(minima.minima(EDGES), peaks.peaks(EDGES)[..., ::-1])


def test_every_statistic_joins_one_vector_and_is_cut_alike(kappa):
    bands = xhos.flat_maps(kappa, 7.5).hos.assign_noise(0.26, 10).hos.starlet(2)
    parts = [
        getattr(bands.hos, n)(bands.hos.freeze_edges(n, 4)) for n in ("minima", "pdf", "minkowski")
    ]
    x = xr.concat([p.hos.vector() for p in (*parts, bands.hos.moments())], "feature")
    assert x.indexes["feature"].is_unique
    assert x.sizes["feature"] == 4 * 2 * (4 + 4 + 12 + 9)
    assert x.hos.cut(channel="1", band=1).sizes["feature"] == 7 * 29

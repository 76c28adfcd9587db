"""EE, EB and BB."""

import healpy as hp
import numpy as np
import pytest
import spheres
import xarray as xr
from compare import assert_close

import xhos
from xhos.core import reference

#: 1000 times the (pair, mode, bin) band powers that NaMaster 3.0 gives for the test below.
NAMASTER = [
    [[13.435, 17.6983, 15.2302], [-1.3406, -2.6232, 0.4697], [10.758, 16.8212, 13.6714]],
    [[6.9599, 10.4083, 8.7791], [1.9079, -3.8234, -1.4509], [4.9544, 8.9585, 7.1283]],
    [[20.3157, 27.8442, 19.827], [-1.2081, -4.588, 1.0678], [22.8572, 31.2581, 24.0896]],
]


@pytest.mark.parametrize("order", ["ring", "nested"])
def test_the_masked_sphere_gives_namasters_band_powers(place, order):
    shapes = np.random.RandomState(0).standard_normal((2, 2, 768))
    shapes[1] += 0.5 * shapes[0, ::-1] + 0.7 * shapes[0]
    x, _, z = hp.pix2vec(8, np.arange(768))
    weights = xhos.healpix_maps(np.array([z + 0.6, x + z + 0.8]).clip(0, 1), "ring")
    shapes = spheres.nested(shapes) if order == "nested" else shapes
    g1, g2 = (xhos.healpix_maps(shapes[:, part], order) for part in range(2))
    shear = place(xhos.shear_maps(g1, g2, "east-north")).hos.mask(weights)
    spectra = shear.hos.cl([2, 10, 17, 24])
    assert spectra.dims == ("pair", "mode", "ell")
    assert list(spectra["mode"]) == ["EE", "EB", "BB"]
    assert_close(1000 * spectra, NAMASTER, 1e-4)


def turned(shear, degrees):
    """Each shape turned, which moves sin(2·angle) of its E mode into B."""
    values = (shear[:, 0].values + 1j * shear[:, 1].values) * np.exp(2j * np.radians(degrees))
    return shear.copy(data=np.stack([values.real, values.imag], axis=1))


@pytest.mark.parametrize("mirrored", [False, True])
def test_flat_spectra_are_those_of_the_e_and_b_maps(place, kappa, mirrored):
    edges = [100, 500, 1300]
    maps = xhos.flat_maps(kappa[:, :2], 7.5)
    shear = turned(maps.hos.shear(), 15)
    spectra = place(shear.isel(x=slice(None, None, -1)) if mirrored else shear).hos.cl(edges)
    shares = np.cos(np.pi / 6) ** 2, np.cos(np.pi / 6) * np.sin(np.pi / 6), np.sin(np.pi / 6) ** 2
    for mode, share in zip(("EE", "EB", "BB"), shares, strict=True):
        assert_close(spectra.sel(mode=mode), share * maps.hos.cl(edges), 1e-4)


def test_a_flat_mask_leaks_no_e_into_b(rng):
    edges = [200, 500, 900, 1400]
    shear = xhos.flat_maps(rng.standard_normal((150, 1, 32, 40)), 7.5).hos.shear()
    masked = shear.hos.mask(np.kron(rng.random((16, 20)) < 0.7, np.ones((2, 2))))
    truth = shear.hos.cl(edges).mean("sample").sel(mode="EE").values
    spectra = masked.hos.cl(edges).mean("sample")[0] / truth
    np.testing.assert_allclose(spectra, np.outer([1, 0, 0], np.ones(3)), atol=0.04)
    assert masked.hos.cl(edges, decouple=False).mean("sample")[0, 2, 0] > 0.08 * truth[0, 0]


def test_every_back_end_gives_the_same_masked_spectra(place, kappa):
    shear = xhos.flat_maps(kappa[:1, :2], 7.5).hos.shear().hos.mask(apodise_deg=0.5)
    expected = shear.copy(data=shear.values.astype(float)).hos.cl([100, 500, 1300])
    assert_close(place(shear).hos.cl([100, 500, 1300]), expected)


def test_the_modes_are_features_of_one_sample(kappa):
    shear = xhos.flat_maps(kappa, 7.5).hos.shear().hos.add_noise(0.26, 10, seed=1)
    x = shear.hos.cl([100, 500, 1300]).sel(mode=["EE", "BB"]).hos.vector()
    assert x.sizes == {"sample": 3, "feature": 10 * 2 * 2}
    assert x.feature[2] == "cl 1x1 BB ell 100:500"
    with pytest.raises(xhos.InputError, match="g1 and g2"):
        shear.sel(component="g1").hos.cl()

    maps = xr.concat(
        [shear.hos.kaiser_squires().drop_vars("steps")] * 2, xr.Variable("mode", ["E", "B"])
    )
    assert maps.hos.cl().hos.vector().dims == ("mode", "sample", "feature")


def test_a_part_of_a_wider_field_has_no_b_mode(rng):
    edges, ell = [300, 600, 1000, 2000], reference.multipoles((96, 96), 4)
    fields = np.fft.ifft2(np.fft.fft2(rng.standard_normal((60, 1, 96, 96))) * (ell + 50) ** -0.6)
    kappa = xhos.flat_maps(fields.real, 4)
    truth, part = kappa.hos.cl(edges).mean("sample").values, kappa.hos.shear(pixels=32)
    bare = xhos.shear_maps(*(xhos.flat_maps(part.values[:, i], 4) for i in range(2)), "pixels")
    for spectra in (part.hos.cl(edges), bare.hos.cl(edges)):
        ratios = spectra.mean("sample")[0] / truth
        np.testing.assert_allclose(ratios.sel(mode="EE"), 1, atol=0.06)
        np.testing.assert_allclose(ratios.sel(mode="BB"), 0, atol=0.03)
    assert bare.hos.cl(edges, periodic=True).mean("sample")[0, 2, 0] > 0.1 * truth[0, 0]

    # A bare shear that is periodic after all loses nothing by being taken as a part.
    whole = kappa[:20].hos.shear()
    bare = xhos.shear_maps(*(xhos.flat_maps(whole.values[:, i], 4) for i in range(2)), "pixels")
    ratios = bare.hos.cl(edges).mean("sample")[0] / kappa[:20].hos.cl(edges).mean("sample").values
    np.testing.assert_allclose(ratios, np.outer([1, 0, 0], np.ones(3)), atol=0.03)

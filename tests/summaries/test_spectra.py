import itertools

import numpy as np
import pytest
from compare import assert_close

import xhos
from xhos.core import reference


@pytest.mark.parametrize("shape", [(32, 32), (31, 44), (40, 27)])
def test_autos_and_crosses_match_the_full_plane_definition(wrap, rng, shape):
    images = (rng.standard_normal((3, *shape)) + rng.standard_normal(shape) + 5).astype(np.float32)
    edges = [50.5, 200.5, 500.5, 1000.5, 2100.5]
    spectra = wrap(images).hos.cl(edges)
    assert list(spectra.pair) == ["1x1", "1x2", "1x3", "2x2", "2x3", "3x3"]
    pairs = itertools.combinations_with_replacement(images, 2)
    assert_close(spectra, [reference.cl(a, b, 7.5, edges) for a, b in pairs])
    assert spectra.modes.sum() == images[0].size - 1


@pytest.mark.parametrize("masked", [False, True])
def test_shape_noise_has_the_power_and_scatter_of_the_gaussian_formulas(masked):
    noisy = xhos.flat_maps(np.zeros((400, 2, 48, 48), np.float32), 7.5).hos.add_noise(
        0.26, 10, seed=0
    )
    noisy = noisy.hos.mask(np.indices((48, 48))[0] > 20) if masked else noisy
    spectra = noisy.hos.cl([300, 700, 1400]).compute() / (0.26**2 / (10 * (10800 / np.pi) ** 2))
    np.testing.assert_allclose(spectra.mean("sample"), [[1, 1], [0, 0], [1, 1]], atol=0.02)
    if not masked:
        np.testing.assert_allclose(
            spectra.sel(pair="1x1").std("sample"), np.sqrt(2 / spectra.modes), rtol=0.12
        )


@pytest.mark.parametrize("shape", [(4, 4), (9, 200), (80, 80), (257, 256)])
def test_default_bins_all_hold_modes(rng, shape):
    assert (xhos.flat_maps(rng.standard_normal(shape), 0.29).hos.cl() > 0).all()


def test_an_empty_bin_is_refused(wrap, kappa):
    with pytest.raises(xhos.InputError, match="No Fourier mode lies in ℓ = 10 to 20"):
        wrap(kappa).hos.cl([10, 20, 500])


@pytest.fixture(scope="module")
def smooth():
    """Periodic fields with a red spectrum, smoothed by two pixels."""
    ell = reference.multipoles((192, 192), 1).clip(1)
    white = np.random.default_rng(0).standard_normal((12, 1, 192, 192))
    gains = ell**-0.6 * np.exp(-((ell * np.radians(2 / 60)) ** 2) / 2)
    return xhos.flat_maps(np.fft.ifft2(np.fft.fft2(white) * gains).real, 1)


def test_the_borders_of_a_smooth_field_are_refused_or_tapered_away(smooth):
    edges = [1000, 2000, 3000, 3500, 4000, 4500]
    fields = xhos.flat_maps(
        smooth.values.reshape(12, 3, 64, 3, 64).swapaxes(2, 3).reshape(-1, 1, 64, 64), 1
    )
    truth = smooth.hos.cl(edges).mean("sample").values
    assert (fields.hos.cl(edges, periodic=True).mean("sample") / truth).max() > 3
    with pytest.raises(xhos.InputError, match=r"opposite borders.*apodise_deg=0\.21"):
        fields[:4].chunk().hos.cl(edges).compute()
    cropped = smooth[:2].hos.shear(64)  # a shear's border is undone instead, with a record or none
    bare = cropped.assign_coords(component=["g1", "g2"])
    np.testing.assert_array_equal(bare.hos.cl(edges), cropped.hos.cl(edges))
    tapered = fields.hos.mask(apodise_deg=0.21).hos.cl(edges).mean("sample")
    np.testing.assert_allclose(tapered / truth, 1, atol=0.15)
    with pytest.raises(xhos.InputError, match="falls so steeply"):
        fields[:4].hos.mask(apodise_deg=0.21).hos.cl()


def test_periodic_or_noisy_fields_are_not_refused(smooth):
    np.testing.assert_array_equal(smooth.hos.cl(), smooth.hos.cl(periodic=True))
    noisy = smooth[..., :64, :64].hos.add_noise(smooth.std().item(), 1, seed=1)
    np.testing.assert_array_equal(noisy.hos.cl(), noisy.hos.cl(periodic=True))

import healpy as hp
import numpy as np
import pytest
import spheres
from compare import assert_close

import xhos


def separations(patches):
    vectors = hp.ang2vec(patches.lon.values, patches.lat.values, lonlat=True)
    return np.degrees(np.arccos((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]))


def test_the_published_layout_and_its_noise():
    noise = xhos.healpix_maps(np.zeros(12 * 512**2, "f4"), "ring").hos.add_noise(0.26, 10, seed=3)
    patches = noise.hos.patches(lmax=1024)
    assert dict(patches.sizes) == {"sample": 180, "y": 80, "x": 80}
    assert patches.x[1] == 7.5
    assert separations(patches).min() >= 14.2 - 1e-6
    assert abs(patches.lat).max() < 75
    published = [5.007e-3, 2.179e-3, 9.896e-4, 4.982e-4, 3.956e-4]
    np.testing.assert_allclose(patches.hos.starlet().sigma, published, rtol=0.02)


@pytest.mark.parametrize("lmax", [None, 100])
def test_sigma_is_that_of_resampled_noise_in_cross_maps_too(lmax):
    noise = xhos.healpix_maps(np.zeros((2, 2, 49152), "f4"), "ring").hos.add_noise(0.26, [5, 9], 3)
    patches = noise.hos.patches(20, 32, lmax).hos.bnt(matrix=[[1, 0], [-1, 1]])
    bands = patches.hos.cross_maps().hos.cross_maps("convolution").hos.starlet(2)[:, :, :2]
    np.testing.assert_allclose(bands.std(["sample", "y", "x"]), bands.sigma, rtol=0.07)


def test_a_patch_is_healpys_gnomonic_view_and_keeps_its_labels(wrap_sphere, rng):
    sky = rng.standard_normal((2, 2, 12288)).astype("f4")
    centres = [(30.3, 41.2), (200.1, -60.7), (0.2, 0.1)]
    maps = wrap_sphere(spheres.nested(sky), "nested").assign_coords(Om=("sample", [0.2, 0.3]))
    patches = maps.hos.patches(20, 16, centres=centres)
    view = hp.projector.GnomonicProj(rot=centres[1], xsize=16, reso=75, flipconv="geo")
    expected = view.projmap(sky[1, 0], lambda x, y, z: hp.vec2pix(32, x, y, z))
    np.testing.assert_array_equal(patches[4, 0], expected)
    assert [patches[n][4].item() for n in ("Om", "patch", "lon", "lat")] == [0.3, 1, 200.1, -60.7]
    assert patches.indexes["sample"].is_unique
    assert (patches.sample[3:] == maps[1].hos.patches(20, 16, centres=centres).sample).all()


def test_band_limiting_keeps_the_large_scales_alone(wrap_sphere, rng):
    low, high = (spheres.gaussian(1.0 * (np.arange(40) // 20 == i), 32, 1, rng) for i in (0, 1))
    found = wrap_sphere(spheres.nested(low + high), "nested").hos.patches(30, 8, lmax=19)
    assert_close(found, xhos.healpix_maps(low, "ring").hos.patches(30, 8), 0.01)


def test_patches_lie_inside_a_mask(rng):
    maps = xhos.healpix_maps(rng.standard_normal(49152), "ring").hos.mask(area_deg2=10_000)
    patches = maps.hos.assign_noise(0.26, 10).hos.patches(pixels=20)
    assert patches.sizes["sample"] > 25
    assert patches.notnull().mean(["y", "x"]).min() >= 0.9
    assert separations(patches).min() >= 14.2 - 1e-6
    assert maps.hos.patches(pixels=20, observed=1).notnull().all()
    records = [own.hos.starlet(2).hos.l1().hos.steps() for own in (patches[0], patches.chunk())]
    assert records[0] == records[1]
    with pytest.raises(xhos.InputError, match="only 0% observed"):
        maps.drop_vars("mask").chunk().hos.patches(pixels=20).compute()
    with pytest.raises(xhos.InputError, match="No patch of 10°"):
        maps.hos.mask(area_deg2=300).hos.patches()


def test_cross_maps_from_the_sphere_are_refused():
    with pytest.raises(xhos.InputError, match="outside each patch"):
        xhos.healpix_maps(np.ones((2, 768)), "ring").hos.cross_maps().hos.patches()

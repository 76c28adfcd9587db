"""CosmoGrid v1.1 as its pipeline writes it: far down, baryonified, and with shifted n(z)."""

import shutil

import h5py
import healpy
import intake
import numpy as np
import pytest
import spheres
import xarray as xr
from compare import assert_close

import xhos

Z = np.arange(0.005, 3, 0.01)
RELEASE = "processed/v11desy3/CosmoGrid/bary"


def redshifts(shifts=(0, 0, 0, 0)):
    means = np.array([0.35, 0.5, 0.75, 0.95]) + shifts
    return np.exp(-((Z - means[:, None]) ** 2) / 0.02)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("v11"), np.random.default_rng(0)
    spheres.cosmogrid(root, "v1.1")
    shutil.move(root / "v11desy3", root / RELEASE)
    for path in (root / RELEASE).glob("grid/*/*/*v11dmo.h5"):
        path.unlink()
    for path in sorted((root / RELEASE).glob("*/*/*/*.h5")):
        shifts = rng.normal(0, 0.015, 4) if "grid" in path.parts else np.zeros(4)
        with h5py.File(path, "a") as file:
            for number, row in enumerate(redshifts(shifts), 1):
                del file[f"nz/metacal{number}"]
                file[f"nz/metacal{number}"] = np.c_[Z, row]
    (root / "latest").symlink_to(root / RELEASE)
    return root


@pytest.fixture
def root(download, tmp_path):
    """A copy to change."""
    return shutil.copytree(download, tmp_path / "copy", ignore=shutil.ignore_patterns("latest"))


def read(root, **settings):
    return intake.cat.xhos.cosmogrid(root=root, **settings).read()


def stored(root, folder, ending, number):
    with h5py.File(root / RELEASE / folder / f"projected_probes_maps_{ending}.h5") as file:
        return file[f"map/kg/metacal{number}"][()]


def test_the_grid_opens_with_baryons_and_the_fiducial_without(download):
    grid = read(download).sel(sample="cosmo_000004/perm_0001", channel="3")
    np.testing.assert_array_equal(
        grid, stored(download, "grid/cosmo_000004/perm_0001", "v11dmb", 3)
    )
    fiducial = read(download, subset="fiducial")[0, 0]
    expected = stored(download, "fiducial/cosmo_fiducial/perm_0000", "v11dmo", 1)
    np.testing.assert_array_equal(fiducial, expected)
    assert (grid.attrs["baryons"], fiducial.attrs["baryons"]) == (1, 0)


def test_baryonified_maps_never_stand_in_for_clean_ones(root):
    for path in (root / RELEASE).glob("fiducial/*/*/*v11dmo.h5"):
        path.unlink()
    for settings in ({"baryons": False}, {"subset": "fiducial"}):
        with pytest.raises(xhos.InputError, match="only baryonified maps"):
            read(root, **settings)


def test_every_part_is_nulled_by_the_unshifted_matrix(root):
    matrix = xhos.bnt_matrix(xr.DataArray(redshifts(), {"z": Z}, ("channel", "z")))
    shutil.rmtree(root / RELEASE / "fiducial/cosmo_fiducial/perm_0000")
    parts = [{}, {"cosmologies": [7], "permutations": [1]}, {"subset": "fiducial"}]
    for maps in (read(root, **settings) for settings in parts):
        assert_close(maps.hos.bnt(), matrix.values @ maps.values)


def test_a_grid_alone_is_not_nulled_by_a_shifted_matrix(root):
    shutil.rmtree(root / RELEASE / "fiducial")
    for settings in ({}, {"cosmologies": 1, "permutations": 1}):
        with pytest.raises(xhos.InputError, match=r"carry no n\(z\). Pass nz="):
            read(root, **settings).hos.bnt()


def test_a_grid_whose_files_agree_gives_their_redshifts(tmp_path):
    spheres.cosmogrid(tmp_path, "v1.1", mocks=0)
    nz = read(tmp_path, cosmologies=1, permutations=1).hos.nz()
    np.testing.assert_allclose(nz.idxmax("z"), [0.3, 0.6, 0.9, 1.2], atol=0.03)


def test_one_bin_is_that_bin_of_all(download):
    settings = {"subset": "fiducial", "nuisances": {"m": [-0.1, 0.1], "A_IA": [0, 1]}}
    one, every = read(download, samples=["metacal4"], **settings), read(download, **settings)
    assert one.dims == every.dims
    assert list(one.channel) == ["4"]
    np.testing.assert_array_equal(one, every.sel(channel=["4"]))
    xr.testing.assert_allclose(one.hos.nz(), every.hos.nz().sel(channel=["4"]))


def test_a_lower_nside_averages_each_pixels_children(download):
    fine, coarse = read(download), read(download, nside=8)
    parents = healpy.ang2pix(8, *healpy.pix2ang(16, np.arange(3072)))
    assert coarse.nside == 8
    assert_close(coarse[3, 1], np.bincount(parents, fine[3, 1]) / 4)
    for nside in (3, 32):
        with pytest.raises(xhos.InputError, match="nside must be"):
            read(download, nside=nside)

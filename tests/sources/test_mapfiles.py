import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits

import xhos
from xhos.maps.geometry.grids import geometry


def hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["maps/kappa"] = array


def labelled(array):
    return xr.DataArray(array, dims=("sample", "channel", "y", "x")[-array.ndim :], name="kappa")


WRITERS = {
    "a.fits": fits.writeto,
    "a.FITS": fits.writeto,
    "a.fits.gz": fits.writeto,
    "a.npy": np.save,
    "a.npz": lambda path, array: np.savez(path, kappa=array, ids=np.arange(3)),
    "a.h5": hdf5,
    "a.nc": lambda path, array: labelled(array).to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path, array: labelled(array).to_netcdf(path, engine="scipy"),
    "a.zarr": lambda path, array: labelled(array).to_zarr(path, consolidated=False),
    "bare.zarr": lambda path, array: zarr.save_array(str(path), array),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("index", [(), (0,), (0, 0)])
def test_every_format_opens_as_the_array_would(tmp_path, kappa, name, index):
    WRITERS[name](tmp_path / name, kappa[index])
    maps = xhos.open_maps(tmp_path / name, pixel_arcmin=2)
    assert maps.chunks
    xr.testing.assert_identical(maps.compute(), xhos.flat_maps(kappa[index], 2))
    with pytest.raises(xhos.InputError, match="no pixel scale"):
        xhos.open_maps(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in WRITERS if "zarr" not in name])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named_when_opened(tmp_path, kappa, name, share):
    path = tmp_path / name
    WRITERS[name](path, kappa)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(xhos.InputError, match=f"{name}.*truncated"):
        xhos.open_maps(path, 2)


def test_long_stacks_are_read_in_chunks(tmp_path, rng):
    stack = rng.standard_normal((150, 128, 128), np.float32)
    fits.writeto(tmp_path / "stack.fits", stack)
    maps = xhos.open_maps(tmp_path / "stack.fits", 1, dims=("sample", "y", "x"))
    assert maps.chunks[0] == (32, 32, 32, 32, 22)
    np.testing.assert_array_equal(maps, stack)


def test_globs_label_samples_by_file_or_join_channels(tmp_path, kappa):
    for number, image in zip((2, 10, 1), kappa[:, 0], strict=True):
        np.save(tmp_path / f"map{number}.npy", image)
    maps = xhos.open_maps(tmp_path / "map*.npy", 2)
    assert list(maps.sample) == ["map1", "map2", "map10"]
    np.testing.assert_array_equal(maps, kappa[[2, 0, 1], 0])
    bins = xhos.open_maps([tmp_path / "map10.npy", tmp_path / "map1.npy"], 2, along="channel")
    xr.testing.assert_equal(bins, xhos.flat_maps(kappa[1:, 0], 2))
    np.save(tmp_path / "map3.npy", kappa[0, 0, :-1])
    with pytest.raises(xhos.InputError, match=r"map3\.npy"):
        xhos.open_maps(tmp_path / "map*.npy", 2)


def test_stored_maps_keep_their_noise_record_and_parameters(tmp_path, kappa):
    maps = (
        xhos.flat_maps(kappa, 2)
        .assign_coords(Om=("sample", [0.2, 0.3, 0.4]))
        .hos.add_noise(0.26, 10, 0)
    )
    maps.to_netcdf(tmp_path / "all.nc")
    xr.testing.assert_equal(
        xhos.open_maps(tmp_path / "all.nc").hos.starlet().hos.l1(), maps.hos.starlet().hos.l1()
    )
    for i in range(3):
        maps[i].to_netcdf(tmp_path / f"part{i}.nc")
    parts = xhos.open_maps(tmp_path / "part*.nc")
    assert parts.Om.values.tolist() == [0.2, 0.3, 0.4]
    np.testing.assert_array_equal(parts.hos.starlet().hos.l1(), maps.hos.starlet().hos.l1())


def test_pixel_scale_comes_from_a_celestial_header_only(tmp_path, kappa):
    steps = {"CDELT1": -0.05, "CDELT2": 0.05}
    fits.writeto(tmp_path / "sky.fits", kappa[0, 0], fits.Header(steps | {"CTYPE1": "RA---TAN"}))
    fits.writeto(tmp_path / "plain.fits", kappa[0, 0], fits.Header(steps))
    assert geometry(xhos.open_maps(tmp_path / "sky.fits")).pixel_arcmin == pytest.approx(3)
    with pytest.raises(xhos.InputError, match="3′ pixels, but pixel_arcmin says 2′"):
        xhos.open_maps(tmp_path / "sky.fits", 2)
    with pytest.raises(xhos.InputError, match="no pixel scale"):
        xhos.open_maps(tmp_path / "plain.fits")


def test_several_arrays_need_a_name_and_a_list_gives_channels(tmp_path, kappa):
    np.savez(tmp_path / "two.npz", near=kappa[0, 0], far=kappa[0, 1], pixel_arcmin=2)
    with pytest.raises(xhos.InputError, match=r"near, far.*variable="):
        xhos.open_maps(tmp_path / "two.npz")
    np.testing.assert_array_equal(
        xhos.open_maps(tmp_path / "two.npz", variable=["near", "FAR"]), kappa[0, :2]
    )
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'two\.npz'"):
        xhos.open_maps(tmp_path / "tow.npz")


def test_holes_in_a_file_count_as_its_mask(tmp_path, kappa):
    footprint = np.indices(kappa.shape[-2:])[0] > 4
    np.save(tmp_path / "holed.npy", np.where(footprint, kappa, np.nan))
    expected = xhos.flat_maps(kappa, 2).hos.mask(footprint).hos.cl()
    assert xhos.open_maps(tmp_path / "holed.npy", 2).hos.cl().hos.steps() == expected.hos.steps()


def test_every_public_flat_map_goes_through_the_chain(data):
    files = sorted((data / "kappa_flat").glob("*/*"))
    assert len(files) == 8
    for path in files:
        variable = "std_noise" if "noise_mask" in path.name else None
        dims = ("sample", "y", "x") if "runs001-010" in path.name else None
        maps = xhos.open_maps(path, 0.29, variable=variable, dims=dims)
        assert maps.sizes["y"] == maps.sizes["x"] >= 256
        bands = maps.hos.add_noise(0.26, 30, seed=0).hos.demean().hos.starlet()
        assert (bands.hos.peaks().sum("snr") > 20).all()
    with pytest.raises(xhos.InputError, match="HEALPix"):
        xhos.open_maps(data / "masks/DESY3_Mask.fits", 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: xhos.open_maps(xhos.open_maps(path, 1)), "not a DataArray"),
        (lambda path: xhos.open_maps(path, 1, variable=[]), "list of distinct names"),
        (lambda path: xhos.open_maps(path, 1, along="bins"), "along cannot be"),
        (lambda path: xhos.open_mask(path), "masks of several samples"),
        (lambda path: xhos.open_mask(path.with_name("a" * 999)), "Check the path"),
    ],
)
def test_mistakes_are_named(tmp_path, kappa, call, message):
    np.save(tmp_path / "maps.npy", kappa)
    with pytest.raises(xhos.InputError, match=message):
        call(tmp_path / "maps.npy")

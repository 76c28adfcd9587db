"""What map files say of their values, their axes and their sky. Each is written by its spec."""

import h5py
import healpy
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from astropy.table import Table

import xhos
from xhos.maps.geometry.grids import geometry

CELLS = 3072
COUNTS = np.arange(48, dtype="i2").reshape(6, 8)
HOLES = COUNTS % 7 == 3


def table(name=None, keywords=(), **columns):
    hdu = fits.table_to_hdu(Table(columns))
    hdu.header.update(keywords)
    if name:
        hdu.name = name
    return hdu


def save(path, *hdus):
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path, overwrite=True)
    return path


def packed_fits(path, numbers, marker, kind=fits.ImageHDU):
    hdu = kind(numbers)
    hdu.header.update(BSCALE=0.5, BZERO=-2.0, BLANK=marker)
    save(path, hdu)


def packed_hdf5(path, numbers, marker):
    with h5py.File(path, "w") as file:
        file["map"] = numbers
        file["map"].attrs.update(scale_factor=[0.5], add_offset=-2.0, missing_value=[marker, 1234])


def packed_zarr(path, numbers, marker):
    attrs = {"scale_factor": 0.5, "add_offset": -2.0, "_FillValue": marker}
    zarr.create_array(str(path), data=numbers, attributes=attrs)


def packed_netcdf(path, numbers, marker, **attrs):
    attrs = {"scale_factor": 0.5, "add_offset": -2.0} | (attrs or {"_FillValue": np.int16(marker)})
    xr.DataArray(numbers, dims=("y", "x"), attrs=attrs, name="map").to_netcdf(path)


PACKERS = {
    "a.fits": packed_fits,
    "a.fits.gz": packed_fits,
    "a.fits.fz": lambda *args: packed_fits(*args, fits.CompImageHDU),
    "a.h5": packed_hdf5,
    "a.zarr": packed_zarr,
    "a.nc": packed_netcdf,
    "range.nc": lambda *args: packed_netcdf(*args, valid_range=[0, 47]),
}


@pytest.mark.parametrize("name", PACKERS)
def test_packed_and_missing_values(tmp_path, name):
    PACKERS[name](tmp_path / name, np.where(HOLES, -99, COUNTS).astype("i2"), -99)
    maps = xhos.open_maps(tmp_path / name, 1)
    np.testing.assert_array_equal(maps, np.where(HOLES, np.nan, COUNTS / 2 - 2))
    PACKERS[name](tmp_path / f"mask{name}", np.where(HOLES, -99, 6).astype("i2"), -99)
    masked = xhos.flat_maps(COUNTS, 1).hos.mask(xhos.open_mask(tmp_path / f"mask{name}"))
    np.testing.assert_array_equal(masked.isnull(), HOLES)


def test_a_scale_factor_that_may_be_the_universes_is_refused(tmp_path):
    zarr.create_array(str(tmp_path / "a.zarr"), data=COUNTS / 9, attributes={"scale_factor": 0.5})
    with pytest.raises(xhos.InputError, match="add_offset"):
        xhos.open_maps(tmp_path / "a.zarr", 1)


def test_blank_in_unsigned_images_and_at_zero(tmp_path):
    unsigned = fits.ImageHDU(np.where(HOLES, 65535, COUNTS).astype("u2"), name="UNSIGNED")
    signed = fits.ImageHDU(np.where(HOLES, 0, COUNTS + 1).astype("i2"), name="SIGNED")
    unsigned.header["BLANK"], signed.header["BLANK"] = 32767, 0
    maps = xhos.open_maps(save(tmp_path / "a.fits", unsigned, signed), 1, variable=[1, "signed"])
    np.testing.assert_array_equal(maps, np.where(HOLES, np.nan, [COUNTS, COUNTS + 1]))


def test_pixels_that_were_never_written(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, fill in (("marked", -999.9), ("ones", 1)):
            file.create_dataset(name, (6, 8), "f4", fillvalue=fill)[:2] = 0
    unwritten = np.indices((6, 8))[0] >= 2
    maps = xhos.open_maps(tmp_path / "a.h5", 1, variable=["marked", "ones"])
    np.testing.assert_array_equal(maps, [np.where(unwritten, np.nan, 0), unwritten])
    values = xr.DataArray(
        np.where(unwritten, 9.96921e36, 0).astype("f4"), dims=("y", "x"), name="k"
    )
    values.to_netcdf(tmp_path / "a.nc", encoding={"k": {"_FillValue": None}})
    np.testing.assert_array_equal(xhos.open_maps(tmp_path / "a.nc", 1).isnull(), unwritten)


def test_null_and_scaled_columns(tmp_path):
    numbers = np.where(np.arange(CELLS) % 5, np.arange(CELLS), -1).astype("i4")
    keywords = {"ORDERING": "RING", "NSIDE": 16, "TNULL1": -1, "TSCAL1": 0.25, "TZERO1": 3.0}
    path = save(tmp_path / "a.fits", table(T=numbers))
    with fits.open(path, "update") as hdus:
        hdus[1].header.update(keywords)
    expected = np.where(numbers < 0, np.nan, numbers / 4 + 3)
    np.testing.assert_array_equal(xhos.open_maps(path), expected)
    np.testing.assert_array_equal(xhos.open_mask(path), expected)


def test_lenstools_states_the_side_in_degrees(tmp_path):
    fits.writeto(tmp_path / "a.fit", np.ones((64, 64)), fits.Header({"ANGLE": 3.2}))
    np.savez(tmp_path / "a.npz", np.ones((64, 64)), angle_deg=3.2)
    for name in ("a.fit", "a.npz"):
        assert geometry(xhos.open_maps(tmp_path / name)).pixel_arcmin == pytest.approx(3)
        with pytest.raises(xhos.InputError, match="3′ pixels, but pixel_arcmin says 1′"):
            xhos.open_maps(tmp_path / name, 1)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize("row", [(), (1024,), (CELLS,)])
def test_a_table_without_keywords(tmp_path, rng, name, row):
    sky = rng.standard_normal(CELLS)
    path = save(tmp_path / name, table(kappa=sky.reshape(-1, *row)))
    np.testing.assert_array_equal(healpy.read_map(path), sky)
    np.testing.assert_array_equal(xhos.open_maps(path, order="ring"), sky)
    with pytest.raises(xhos.InputError, match="ordering is unknown"):
        xhos.open_maps(path)


def test_other_layouts_of_a_table(tmp_path, rng):
    skies, cells = rng.standard_normal((4, CELLS)), rng.permutation(CELLS)
    stated = {"NSIDE": 16, "ORDERING": "RING"}
    run = np.where((np.arange(CELLS) >= 100) & (np.arange(CELLS) < 868), skies[0], np.nan)
    for hdu, expected in [
        (table(K=skies.T), skies),
        (table(None, stated, K=skies.T), skies),
        (table(None, stated, K=skies), skies),
        (table(K=skies[0, cells], hpix=cells), skies[0]),
        (table(None, stated, PIXEL=np.arange(100, 868), K=run[100:868]), run),
        (table(None, stated | {"FIRSTPIX": 100, "LASTPIX": 867}, K=run[100:868]), run),
    ]:
        maps = xhos.open_maps(save(tmp_path / "a.fits", hdu), order="ring")
        np.testing.assert_array_equal(maps, expected)
    for hdu, message in [
        (table(None, stated, K=skies[0, :768]), "its NSIDE, 16, has 3,072"),
        (table(PIXEL=cells[:768], K=skies[0, :768]), "Add the keyword NSIDE"),
        (table(None, stated, PIXEL=[-1, 5], K=[1.0, 2]), "not distinct whole numbers"),
        (table(None, stated, PIXEL=[5, 5], K=[1.0, 2]), "not distinct whole numbers"),
        (table(None, {"ORDERING": "NUNIQ"}, UNIQ=np.arange(4, 16)), "multi-order"),
        (table(ra=np.ones(100)), "read_catalogue"),
    ]:
        with pytest.raises(xhos.InputError, match=message):
            xhos.open_maps(save(tmp_path / "a.fits", hdu), order="ring")


def test_extensions_that_share_a_column_name(tmp_path):
    stated = {"PIXTYPE": "HEALPIX", "ORDERING": "RING", "NSIDE": 16}
    names = ["BIN1", "BIN2", None]
    hdus = [table(name, stated, T=np.full(CELLS, i + 1.0)) for i, name in enumerate(names)]
    path = save(tmp_path / "a.fits", *hdus)
    assert xhos.open_maps(path, variable=["3/T", "bin1", 2]).values[:, 0].tolist() == [3, 1, 2]
    for variable in (None, "T"):
        with pytest.raises(xhos.InputError, match="BIN1/T, BIN2/T, 3/T"):
            xhos.open_maps(path, variable=variable)


def test_every_format_can_state_its_ordering_and_system(tmp_path):
    sky = np.ones(CELLS)
    fits.writeto(tmp_path / "a.fits", sky, fits.Header({"ORDERING": "NESTED", "COORDSYS": "G"}))
    np.savez(tmp_path / "a.npz", kappa=sky, nest=True, coordsys="G")
    attrs = {"Ordering": "NEST", "coordsys": "galactic"}
    xr.Dataset({"kappa": ("pixel", sky)}, attrs=attrs).to_netcdf(tmp_path / "a.nc")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["maps/kappa"] = sky
        file["maps"].attrs.update(ORDERING=np.bytes_("NESTED"), COORDSYS="G")
    for path in tmp_path.iterdir():
        for array in (xhos.open_maps(path), xhos.open_mask(path)):
            assert (array.order, array.coordsys) == ("nested", "galactic")
        with pytest.raises(xhos.InputError, match="its ordering is nested"):
            xhos.open_maps(path, order="ring")


@pytest.mark.parametrize("along", ["sample", "channel"])
def test_files_share_their_coordinate_system(tmp_path, along):
    for name in ("C", "G", None):
        healpy.write_map(tmp_path / f"{name}.fits", np.ones(CELLS), coord=name)
    maps = xhos.open_maps([tmp_path / "None.fits", tmp_path / "G.fits"], along=along)
    with pytest.raises(xhos.InputError, match="equatorial coordinates, but the maps in galactic"):
        maps.hos.mask(xhos.open_mask(tmp_path / "C.fits"))
    with pytest.raises(xhos.InputError, match=r"G\.fits is in galactic coordinates, but .*C\.fits"):
        xhos.open_maps(tmp_path / "*.fits", along=along)


def test_part_of_a_sky_is_not_taken_for_a_coarser_one(tmp_path):
    quarter = xhos.healpix_maps(np.ones(CELLS), "ring")[:768]
    numbered = xr.DataArray(np.ones(768), {"cell": np.arange(768) * 4}, attrs={"order": "ring"})
    for array, message in ((quarter, "(?i)its nside"), (numbered, "not those of a whole sky")):
        array.rename("kappa").to_netcdf(tmp_path / "a.nc")
        for call in (
            xhos.open_maps,
            xhos.open_mask,
            lambda _, a=array: xhos.healpix_maps(a, "ring"),
        ):
            with pytest.raises(xhos.InputError, match=message):
                call(tmp_path / "a.nc")


def sparse(sky, sentinel, coarse=(17, 3, 40)):
    """HealSparse's coverage index and blocks for a NESTED sky, of which ``coarse`` pixels count."""
    blocks = sky.reshape(48, 64)
    index = -64 * np.arange(48)
    index[list(coarse)] += 64 * np.arange(1, len(coarse) + 1)
    covered = np.isin(np.arange(CELLS) // 64, coarse)
    return index, np.concatenate([np.full(64, sentinel, sky.dtype), *blocks[list(coarse)]]), covered


def sparse_fits(path, index, hdu, **keywords):
    cover = fits.PrimaryHDU(index)
    cover.header.update(EXTNAME="COV", PIXTYPE="HEALSPARSE", NSIDE=2)
    hdu.header.update(EXTNAME="SPARSE", PIXTYPE="HEALSPARSE", NSIDE=16, **keywords)
    fits.HDUList([cover, hdu]).writeto(path, overwrite=True)
    return path


@pytest.mark.parametrize(
    ("dtype", "sentinel"), [("f4", healpy.UNSEEN), ("f8", -9999.0), ("i4", -(2**31)), ("u2", 0)]
)
def test_healsparse_maps(tmp_path, rng, dtype, sentinel):
    valid = rng.random(CELLS) < 0.8
    sky = np.where(valid, rng.integers(1, 60000, CELLS), sentinel).astype(dtype)
    index, blocks, covered = sparse(sky, sentinel)
    compressed = fits.CompImageHDU(blocks, compression_type="GZIP_2", quantize_level=0)
    sparse_fits(tmp_path / "a.hsp", index, compressed, SENTINEL=sentinel)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["map/cov_index_map"], file["map/sparse_map"] = index, blocks.reshape(-1, 64)
        file["map"].attrs.update(nside_sparse=16, nside_coverage=2, sentinel=sentinel, primary="")
    for path in tmp_path.iterdir():
        maps = xhos.open_maps(path)
        assert maps.order == "nested"
        np.testing.assert_array_equal(maps, np.where(valid & covered, sky, np.nan))


def test_healsparse_records_and_masks(tmp_path, rng):
    seen = rng.random(CELLS) < 0.8
    index, flags, covered = sparse(seen, False)
    maps = xhos.healpix_maps(np.ones(CELLS), "ring")
    for values, keywords in [
        (flags.astype("i2"), {"SENTINEL": False}),
        (flags.astype("i4"), {"SENTINEL": 0}),
        (np.packbits(flags, bitorder="little"), {"SENTINEL": False, "BITPACK": True}),
    ]:
        path = sparse_fits(tmp_path / "a.fits", index, fits.ImageHDU(values), **keywords)
        masked = maps.hos.mask(xhos.open_mask(path))
        np.testing.assert_array_equal(masked.notnull(), healpy.reorder(seen & covered, n2r=True))

    kappa = rng.standard_normal(CELLS)
    records = table(kappa=sparse(kappa, 0)[1], count=np.where(flags, 7, -1))
    path = sparse_fits(tmp_path / "a.fits", index, records, SENTINEL=-1, PRIMARY="count")
    expected = np.where(seen & covered, kappa, np.nan)
    np.testing.assert_array_equal(xhos.open_maps(path, variable="kappa"), expected)
    wide = sparse_fits(tmp_path / "a.fits", index, fits.ImageHDU(flags.astype("u1")), WIDEMASK=True)
    with pytest.raises(xhos.InputError, match="HealSparse wide mask"):
        xhos.open_mask(wide)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((7, 20, 20), ("sample", "y", "x")),
        ((20, 20, 7), ("y", "x", "sample")),
        ((7, CELLS), ("sample", "cell")),
        ((CELLS, 7), ("cell", "sample")),
    ],
)
def test_an_unnamed_axis_of_over_six_needs_dims(tmp_path, shape, dims):
    grid = {"order": "ring"} if "cell" in dims else {"pixel_arcmin": 1}
    np.save(tmp_path / "seven.npy", np.ones(shape))
    np.save(tmp_path / "six.npy", np.ones([6 if size == 7 else size for size in shape]))
    with pytest.raises(xhos.InputError) as error:
        xhos.open_maps(tmp_path / "seven.npy", **grid)
    assert f"dims={dims}" in str(error.value)
    assert xhos.open_maps(tmp_path / "seven.npy", dims=dims, **grid).sizes["sample"] == 7
    assert xhos.open_maps(tmp_path / "six.npy", **grid).sizes["channel"] == 6
    assert len(xhos.open_mask(tmp_path / "seven.npy", order=grid.get("order"))) == 7


@pytest.mark.parametrize(("name", "meaning"), [("realization", "sample"), ("ZBIN", "channel")])
def test_a_named_third_axis_needs_no_dims(tmp_path, name, meaning):
    xr.DataArray(np.ones((9, 12, 12)), dims=(name, "row", "column")).to_netcdf(tmp_path / "a.nc")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["kappa"] = np.ones((9, 12, 12))
        file["kappa"].dims[0].label = name
    for path in tmp_path.iterdir():
        assert xhos.open_maps(path, 1).dims == (meaning, "y", "x")


def test_variables_can_be_samples(tmp_path, kappa):
    np.savez(tmp_path / "a.npz", p1=kappa[0], p2=kappa[1])
    maps = xhos.open_maps(tmp_path / "a.npz", 1, variable=["p2", "p1"], along="sample")
    assert maps.sample.values.tolist() == ["p2", "p1"]
    np.testing.assert_array_equal(maps, kappa[[1, 0]])


def test_files_of_channels_keep_their_coordinates(tmp_path, kappa):
    clean = xhos.flat_maps(kappa, 2).assign_coords(Om=("sample", [0.2, 0.3, 0.4]))
    maps = clean.hos.add_noise([0.2, 0.3, 0.4, 0.5], 10, 0).hos.mask(clean.x + clean.y < 99)[:, 1:]
    for channel in "234":
        maps.sel(channel=channel).to_netcdf(tmp_path / f"bin{channel}.nc")
        clean.sel(channel=channel, drop=True).to_netcdf(tmp_path / f"clean{channel}.nc")
    joined = xhos.open_maps(tmp_path / "bin*.nc", along="channel")
    xr.testing.assert_equal(joined.hos.starlet(2).hos.l1(), maps.hos.starlet(2).hos.l1())
    assert xhos.open_maps(tmp_path / "clean*.nc", along="channel").Om.equals(clean.Om)
    maps[::-1, 0].to_netcdf(tmp_path / "bin2.nc")
    with pytest.raises(xhos.InputError, match="do not hold the same samples"):
        xhos.open_maps(tmp_path / "bin*.nc", along="channel")

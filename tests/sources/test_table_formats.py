"""A catalogue gives the same maps however its files hold it, and mark what is missing."""

import gzip
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table

import xhos
from xhos.sources.galaxies import columns, fits_columns
from xhos.sources.galaxies.table_formats import each_table

pytestmark = pytest.mark.filterwarnings("ignore::xhos.ExclusionWarning")


@pytest.fixture
def table(rng, monkeypatch):
    monkeypatch.setattr(columns, "ROWS", 170)
    monkeypatch.setattr(fits_columns, "FITS_BYTES", 3000)
    places = {"ra": rng.uniform(30, 34, 500), "dec": rng.uniform(-34, -30, 500)}
    shapes = {name: rng.integers(-500, 500, 500) / 1024 for name in ("e1", "e2")}
    others = {"weight": rng.integers(1, 9, 500) / 4, "bin": rng.integers(2, size=500)}
    return pd.DataFrame(places | shapes | others)


def read(source, **arguments):
    return xhos.read_catalogue(source, "west-north", nside=32, coverage=0, **arguments)


def assert_same(survey, rows):
    kept = ["shear", "weight", "n_gal"]
    xr.testing.assert_allclose(survey[kept], read(rows)[kept])
    assert survey.galaxies.sum() == len(rows)


def extension(rows, name):
    return fits.BinTableHDU(Table.from_pandas(rows), name=name)


def test_gzipped_and_ldac_files(table, tmp_path):
    cards = fits.Column("Field Header Card", "160A", dim="(80, 2)", array=[["A", "END"]])
    header = fits.BinTableHDU.from_columns([cards], name="LDAC_IMHEAD")
    first, second = (extension(rows, "LDAC_OBJECTS") for rows in (table[:200], table[200:]))
    files = {
        "a.fits.gz": [extension(table, "")],
        "kids.cat": [extension(table, "OBJECTS"), extension(table[:1][["ra", "dec"]], "FIELDS")],
        "detectors.cat": [header, first, header.copy(), second],
    }
    for name, hdus in files.items():
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / name)
        assert_same(read(tmp_path / name), table)


def test_columns_of_every_other_type_are_stepped_over(table, tmp_path):
    others = [
        fits.Column("name", "7A", array=["galaxy"] * 500),
        fits.Column("flags", "11X", array=np.ones((500, 11), bool)),
        fits.Column("stamp", "6E", dim="(3, 2)", array=np.ones((500, 2, 3))),
        fits.Column("exposures", "PJ()", array=[[1, 2]] * 500),
    ]
    rows = extension(table.assign(weight=table.weight > 1), "A").columns
    fits.BinTableHDU.from_columns(fits.ColDefs(others) + rows).writeto(tmp_path / "a.fits")
    assert_same(read(tmp_path / "a.fits"), table[table.weight > 1].assign(weight=1))


def write_column(path, name, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".parquet":
        pd.DataFrame({name: values}).to_parquet(path, row_group_size=len(name) * 30)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["catalog/data"] = values
    elif path.suffix == ".fit":
        Table({name: values}).write(path)
    else:
        fits.writeto(path, values)


@pytest.mark.parametrize("suffix", [".fits", ".fits.gz", ".fit", ".npy", ".h5", ".parquet"])
def test_a_file_for_each_column(table, tmp_path, suffix):
    for tile, rows in (("north", table[:320]), ("south", table[320:])):
        (tmp_path / tile).mkdir()
        for name in rows:
            write_column(tmp_path / tile / f"{name}{suffix}", name, rows[name].to_numpy())
    assert_same(read(tmp_path / f"*/*{suffix}"), table)
    (tmp_path / f"south/e2{suffix}").unlink()
    write_column(tmp_path / f"south/e2{suffix}", "e2", np.zeros(170))
    with pytest.raises(xhos.InputError, match="e2 has fewer rows"):
        read(tmp_path / f"*/*{suffix}")


def test_an_image_for_each_column(table, tmp_path):
    images = [fits.ImageHDU(table[name].to_numpy(), name=name) for name in table]
    images[0].data, images[0].header["BUNIT"] = np.radians(table.ra.to_numpy()), "rad"
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto(tmp_path / "a.fits")
    assert_same(read(tmp_path / "a.fits"), table)


@pytest.mark.filterwarnings("ignore:Invalid keyword for column 5")
def test_a_null_is_the_stored_number_before_scaling(table, tmp_path):
    stored = table.assign(e1=(1024 * table.e1).astype("i2"), bin=(table.bin - 2**15).astype("i2"))
    stored.loc[:9, "e1"], stored.loc[10:19, "bin"], stored.loc[20:29, "weight"] = -999, -32760, 99
    hdu = extension(stored, "A")
    hdu.writeto(tmp_path / "a.fits")
    keywords = {"TSCAL3": 1 / 1024, "TNULL3": -999, "TZERO6": 2**15, "TNULL6": -32760, "TNULL5": 99}
    with (tmp_path / "a.fits").open("r+b") as file:
        hdu.header.update(keywords)
        file.seek(2880)
        file.write(hdu.header.tostring().encode())
    assert_same(read(tmp_path / "a.fits"), table[30:])


def test_astropys_masked_unsigned_column(table, tmp_path):
    saved = Table.from_pandas(table)
    saved["bin"] = np.ma.array(table.bin, "u2", mask=table.index < 30, fill_value=9)
    saved.write(tmp_path / "a.fits")
    assert_same(read(tmp_path / "a.fits"), table[30:])


def test_netcdfs_fill_values_and_packing(table, tmp_path):
    holed = table.astype(float)
    holed.loc[:9, "e1"] = holed.loc[10:19, "weight"] = holed.loc[20:29, "bin"] = np.nan
    encoding = {
        "e1": {"dtype": "i2", "scale_factor": 1 / 1024, "_FillValue": -999},
        "weight": {"dtype": "f4", "_FillValue": 99.9},
        "bin": {"dtype": "u1", "_FillValue": 2},
    }
    holed.to_xarray().to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding=encoding)
    assert_same(read(tmp_path / "a.nc"), table[30:])


def test_fill_values_of_plain_hdf5(table, tmp_path):
    marked = table.astype({"weight": "f4"})
    marked.loc[:29, "weight"] = np.float32(99.9)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"group/{name}": column for name, column in marked.items()})
        file["rows"] = marked.to_records(index=False)
        file["group/weight"].attrs["_FillValue"] = file["rows"].attrs["_FillValue"] = 99.9
    for name in ("group", "rows"):
        assert_same(read(tmp_path / "a.h5", table=name), table[30:])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "f4"])
def test_columns_and_maps_decode_as_xarray_does(tmp_path, rng, dtype):
    stored = rng.integers(-5, 40, (6, 8)).astype(dtype)
    for _ in range(12):
        precision = rng.choice([np.float32, np.float64])
        options = {
            "add_offset": precision(0.3),
            "_FillValue": stored[0, 0],
            "_Unsigned": "false" if dtype == "u1" else "true",
        }
        attrs = {name: value for name, value in options.items() if rng.random() < 0.6}
        attrs["scale_factor"] = precision(1.1)
        if dtype == "f4":
            attrs.pop("_Unsigned", None)
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["map"], file["rows/a"], file["rows/b"] = stored, stored.ravel(), stored.ravel()
            for name in ("map", "rows/a"):
                file[name].attrs.update(attrs)
        expected = xr.decode_cf(xr.Dataset({"a": (("y", "x"), stored, attrs)})).a.values
        chunks = []
        each_table(tmp_path / "a.h5", "rows", lambda table, to=chunks: to.extend(table.read(["a"])))
        np.testing.assert_array_equal(chunks[0]["a"], expected.ravel())
        np.testing.assert_allclose(xhos.open_mask(tmp_path / "a.h5"), expected, rtol=1e-6)


def test_values_outside_a_columns_valid_range_are_missing(table, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(dict(table.items()))
        file["weight"].attrs["valid_max"] = 1.5
    assert_same(read(tmp_path / "a.h5"), table[table.weight <= 1.5])


def test_tables_that_share_a_columns_name_stay_apart(table, tmp_path):
    other = table.assign(e1=table.e2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"sheared/{name.upper()}": column for name, column in table.items()})
        file["e1"] = other.e1
    assert_same(read(tmp_path / "a.h5", table="sheared"), table)
    assert_same(read(tmp_path / "a.h5", table="sheared", columns={"e1": "/e1"}), other)
    hdus = [fits.PrimaryHDU(), extension(table, "A"), extension(other, "B"), extension(other, "B")]
    fits.HDUList(hdus).writeto(tmp_path / "a.fits")
    assert_same(read(tmp_path / "a.fits", table="a"), table)
    with pytest.raises(xhos.InputError, match="The choices are: A, 2, 3"):
        read(tmp_path / "a.fits", table="B")


@pytest.mark.parametrize("types", ["f8", "f4", "f4 f8", "f2"])
def test_a_redshift_on_an_edge_opens_its_bin(table, types):
    hundredths = np.arange(500) % 130
    z = hundredths / 100
    for dtype in types.split():
        z = z.astype(dtype)
    expected = [np.sum((low <= hundredths) & (hundredths < low + 20)) for low in range(10, 110, 20)]
    for edges in ([0.1, 0.3, 0.5, 0.7, 0.9, 1.1], np.linspace(0.1, 1.1, 6)):
        assert list(read(table.assign(z=z), z_edges=edges).galaxies) == expected


@pytest.mark.parametrize(
    ("role", "name"), [("weight", "W"), ("weight", "recal_weight"), ("bin", "TOMO_BIN")]
)
def test_a_weight_or_bin_under_another_name_is_not_passed_over(table, role, name):
    renamed = table.rename(columns={role: name})
    with pytest.raises(xhos.InputError, match=f"no column '{role}', but has {name}"):
        read(renamed)
    assert_same(read(renamed, columns={role: None}), table.drop(columns=role))


def test_a_gzipped_copy_or_a_short_file_is_refused(table, tmp_path):
    Table.from_pandas(table).write(tmp_path / "a.fits")
    (tmp_path / "a.fits.gz").write_bytes(gzip.compress((tmp_path / "a.fits").read_bytes()[:-9000]))
    with pytest.raises(xhos.InputError, match="count twice"):
        read(tmp_path / "a.fits*")
    with pytest.raises(xhos.InputError, match="truncated"):
        read(tmp_path / "a.fits.gz")


def test_a_gzipped_table_is_streamed(table, tmp_path):
    wide = Table.from_pandas(table)
    wide["stamp"] = np.zeros((500, 5000))
    wide.write(tmp_path / "a.fits.gz")
    read(table)  # imports what is needed
    tracemalloc.start()
    try:
        survey = read(tmp_path / "a.fits.gz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert survey.galaxies.sum() == 500
    assert peak < wide["stamp"].nbytes / 4

import h5py
import numpy as np
import pytest
import sacc
from astropy.io import fits
from compare import assert_close

import xhos

Z = np.linspace(0.05, 2.95, 30)
N = np.array([np.exp(-((Z - centre) ** 2) / 0.08) for centre in (0.6, 1.0, 1.5)])
EXPECTED = N / np.trapezoid(N, Z)[:, None]


def test_one_file_per_bin_in_natural_order_and_unnormalised(tmp_path):
    for number, row in zip((2, 9, 10), N, strict=True):
        np.savetxt(tmp_path / f"bin{number}.txt", np.column_stack([Z, number * 1e4 * row]))
    nz = xhos.read_nz(tmp_path / "bin*.txt")
    assert nz.dims == ("channel", "z")
    assert_close(nz, EXPECTED)
    np.savetxt(tmp_path / "binned_lenses1.txt", np.column_stack([Z, N[0]]))
    with pytest.raises(xhos.InputError, match="differ by more than a bin number"):
        xhos.read_nz(tmp_path / "bin*.txt")


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", [Z, *N]),
        ("z 1 2 3", [Z[::-1], *N[:, ::-1]]),
        ("Z_LOW Z_MID Z_HIGH BIN1 BIN2 BIN3", [Z - 0.05, Z, Z + 0.05, *N]),
        ("zmin zmax n1 n2 n3 total", [Z - 0.05, Z + 0.05, *N, N.sum(axis=0)]),
        ("bin3 bin1 bin2 redshift", [*N[[2, 0, 1]], Z]),
    ],
)
def test_one_table_for_all_bins(tmp_path, header, columns):
    np.savetxt(tmp_path / "nz.dat", np.transpose(columns), header=header, comments="")
    nz = xhos.read_nz(tmp_path / "nz.dat")
    assert_close(nz, EXPECTED)
    assert_close(nz.z, Z)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([Z - 0.05, Z, Z + 0.05, *N], "look like redshifts"),
        ([Z, 0 * Z], "empty"),
        ([Z - 1, N[0]], "between 0 and"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, columns, message):
    np.savetxt(tmp_path / "nz.dat", np.transpose(columns))
    with pytest.raises(xhos.InputError, match=message):
        xhos.read_nz(tmp_path / "nz.dat")


def test_sacc_in_fits_gives_the_sources(tmp_path):
    file = sacc.Sacc()
    file.add_tracer("NZ", "lens_0", Z, N[2], quantity="galaxy_density")
    for i, row in enumerate(N):
        file.add_tracer("NZ", f"wl_{i}", Z, row, quantity="galaxy_shear")
    file.save_fits(tmp_path / "data.sacc")
    assert_close(xhos.read_nz(tmp_path / "data.sacc"), EXPECTED)


def normalised(z, n):
    return n / np.trapezoid(n, z)


def test_public_files_match_their_own_columns(data):
    for path in (data / "nz/cosmogrid").iterdir():
        assert_close(xhos.read_nz(path)[0], normalised(*np.loadtxt(path).T))
    (euclid,) = (data / "nz/euclid").iterdir()
    assert_close(xhos.read_nz(euclid)[2], normalised(*np.loadtxt(euclid).T[[0, 3]]))

    (twopoint,) = (data / "nz/twopoint").iterdir()
    des = fits.getdata(twopoint, "nz_source_des")
    assert xhos.read_nz(twopoint).sizes["channel"] == 9
    assert_close(
        xhos.read_nz(twopoint, sample="DES").sel(channel="4"), normalised(des["Z_MID"], des["BIN4"])
    )

    nz = xhos.read_nz(data / "nz/sacc/sacc_data.hdf5")
    with h5py.File(data / "nz/sacc/sacc_data.hdf5") as file:
        assert_close(
            nz, [normalised(*(file[f"tracer/src{i}"][c] for c in ("z", "nz"))) for i in range(4)]
        )

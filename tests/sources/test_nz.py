import h5py
import numpy as np
import pytest
import sacc
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from compare import assert_close
from scipy import integrate, stats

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


def mean_redshifts(nz):
    return np.trapezoid(nz * nz.z, nz.z)


def saved(path, header, columns):
    """As a FITS table, or as text under a commented header."""
    if ".fits" in path.name:
        Table(list(columns), names=header.split()).write(path)
    else:
        np.savetxt(path, np.transpose(columns), header=header)
    return path


EDGES = np.linspace(0, 3, 61)
SHARES = np.diff(stats.norm(0.8, 0.15).cdf(EDGES))


@pytest.mark.parametrize("name", ["nz.asc", "nz.fits"])
@pytest.mark.parametrize(
    ("headers", "redshifts"),
    [
        (["binstart density", "z_low n", "ZMIN NZ", "bin_left N", "lower count"], [EDGES[:-1]]),
        (["z_high n", "zmax dndz", "binend n", "z_upper_edge p(z)"], [EDGES[1:]]),
        (["z nz", "REDSHIFT N_Z", "Z_MID NZ", "bin_center n", "z mean"], [EDGES[1:] - 0.025]),
        (["z_lo z_hi n", "low high total"], [EDGES[:-1], EDGES[1:]]),
        (["zmin dz n"], [EDGES[:-1], np.diff(EDGES)]),
        (["bin z_low z_mid n"], [np.arange(60), EDGES[:-1], EDGES[:-1] + 0.025]),
    ],
)
def test_a_column_is_the_edge_or_centre_that_its_name_says(tmp_path, name, headers, redshifts):
    for number, header in enumerate(headers):
        nz = xhos.read_nz(saved(tmp_path / f"{number}{name}", header, [*redshifts, SHARES]))
        np.testing.assert_allclose(mean_redshifts(nz), [0.8], atol=1e-4, err_msg=header)


@pytest.mark.parametrize(
    "header",
    [
        "# binstart, density",
        "binstart,density",
        "binstart, density\nredshift distribution",
        "z (lower edge), n",
        "z_low [dimensionless] n [arcmin^-2]",
        "hist",
    ],
)
def test_an_edge_is_found_however_the_header_is_typed(tmp_path, header):
    nz = xhos.read_nz(saved(tmp_path / "nz.txt", header, [EDGES[:-1], SHARES]))
    np.testing.assert_allclose(mean_redshifts(nz), [0.8], atol=1e-4)


def test_kids_lower_edges_give_the_redshifts_of_its_2pt_file(data, tmp_path):
    (twopoint,) = (data / "nz/twopoint").iterdir()
    kids = fits.getdata(twopoint, "nz_source_kids")
    for i in range(1, 6):
        saved(tmp_path / f"TOMO{i}_Nz.asc", "# binstart, density", [kids["Z_LOW"], kids[f"BIN{i}"]])
    nz = xhos.read_nz(tmp_path / "TOMO*_Nz.asc")
    xr.testing.assert_allclose(nz, xhos.read_nz(twopoint, sample="kids"))
    expected = [np.average(kids["Z_MID"], weights=kids[f"BIN{i}"]) for i in range(1, 6)]
    np.testing.assert_allclose(mean_redshifts(nz), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_any_histogram_keeps_the_galaxies_of_each_interval(tmp_path, seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum([seed % 2 / 10, *rng.uniform(0.03, 0.5, 8)])
    counts = rng.integers(1, 1000, (2, 8)).astype(float)
    held = np.arange(8) != 3  # the row of an empty interval is left out
    counts[:, ~held] = 0
    low, high, widths = edges[:-1], edges[1:], np.diff(edges)
    shares = counts / counts.sum(axis=1, keepdims=True)
    forms = [
        ("z_low z_high count1 count2", [low, high, *counts], None),
        ("zmin zmax dndz1 dndz2", [low, high, *counts / widths], None),
        ("Z_LOW Z_MID Z_HIGH BIN1 BIN2", [low, low + widths / 2, high, *shares], None),
        ("Z_LOW Z_MID Z_HIGH BIN1 BIN2", [low, low + widths / 2, high, *shares / widths], None),
        ("z_mid width n1 n2", [low + widths / 2, widths, *counts], "counts"),
    ]
    for number, (header, columns, values) in enumerate(forms):
        path = tmp_path / f"{number}.{'fits' if seed < 2 else 'txt'}"
        nz = xhos.read_nz(saved(path, header, [c[held][::-1] for c in columns]), values=values)
        for row, expected in zip(nz.values, counts, strict=True):
            truth = stats.rv_histogram((expected, edges), density=False)
            below = integrate.cumulative_trapezoid(row, nz.z, initial=0)
            np.testing.assert_allclose(below, truth.cdf(nz.z), atol=1e-4)


def test_full_intervals_at_the_ends_of_an_even_histogram_count_whole(tmp_path):
    path = saved(tmp_path / "a.txt", "z_low n", [[0.2, 0.4, 0.6], [10, 20, 30]])
    np.testing.assert_allclose(mean_redshifts(xhos.read_nz(path)), [34 / 60], atol=1e-5)
    path = saved(tmp_path / "b.txt", "hist", [[0.2, 0.4, 0.6, 0.8], [10, 20, 30, 0]])
    np.testing.assert_allclose(mean_redshifts(xhos.read_nz(path)), [34 / 60], atol=1e-5)


def test_bins_on_grids_of_their_own_gain_no_galaxies(tmp_path):
    for number, start in enumerate((0.2, 0.9)):
        saved(
            tmp_path / f"bin{number}.txt", "z n", [np.linspace(start, start + 0.2, 5), np.ones(5)]
        )
    nz = xhos.read_nz(tmp_path / "bin*.txt")
    np.testing.assert_allclose(mean_redshifts(nz), [0.3, 1.0], atol=1e-5)


def test_errors_and_lenses_are_no_source_bins(tmp_path):
    columns = [Z, N[0], 0.1 * N[0], N[1], N[2]]
    for name in ("nz.txt", "nz.fits"):
        path = saved(tmp_path / name, "z cfhtlens source1_err source2 lens1", columns)
        assert_close(xhos.read_nz(path), EXPECTED[:2])


def test_extensions_of_one_name_are_all_read(tmp_path):
    tables = [Table({"Z": [Z], "NZ": [row]}) for row in N]  # one row of arrays each
    hdus = [fits.BinTableHDU(table, name="NZ") for table in tables]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "nz.fits.gz")
    assert_close(xhos.read_nz(tmp_path / "nz.fits.gz"), EXPECTED)


UNEVEN = np.geomspace(0.1, 3, 31)


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("z_low z_high n", [UNEVEN[:-1], UNEVEN[1:], N[0]], 'Pass values="counts"'),
        ("hist", [UNEVEN[:-1], N[0]], 'Pass values="counts"'),
        ("z counts", [UNEVEN[:-1], N[0]], "Give its edges"),
        ("z_low counts", [UNEVEN[:-1], N[0] + 1], "width of the one at z = 2.678"),
        ("", [UNEVEN[:-1], UNEVEN[1:], N[0]], "look like redshifts"),
        ("bin_edges n", [Z, N[0]], "Name it z_low"),
        ("high-z sources", [Z, N[0]], "Name it z_low"),
        ("z is the lower edge of each bin\nz n", [Z, N[0]], "speak of 'lower edge'"),
        ("photometric redshift", [Z, N[0]], "named as a redshift"),
        ("", [N[0], Z], "may not be z"),
        ("z z_high n", [Z, Z + 0.1, N[0]], "not overlap"),
        ("z n1 n2", [Z, N[0], np.nan * Z], "'nan' is not a number"),
    ],
)
def test_a_table_that_could_mean_two_things_is_refused(tmp_path, header, columns, message):
    with pytest.raises(xhos.InputError, match=rf"nz\.txt.*{message}"):
        xhos.read_nz(saved(tmp_path / "nz.txt", header, columns))


def test_a_null_in_a_fits_table_is_no_count(tmp_path):
    counts = np.ma.masked_less((1000 * N[0]).astype(int), 1)
    with pytest.raises(xhos.InputError, match="missing"):
        xhos.read_nz(saved(tmp_path / "nz.fits", "Z N", [Z, counts]))


@pytest.mark.parametrize("header", ["z_lower_limit n", "z_lim_low n"])
def test_a_limit_is_an_edge(tmp_path, header):
    low = np.arange(0, 3, 0.05)
    heights = np.exp(-((low + 0.025 - 0.8) ** 2) / 0.045)
    nz = xhos.read_nz(saved(tmp_path / "nz.txt", header, [low, heights]))
    np.testing.assert_allclose(mean_redshifts(nz), 0.8, atol=1e-3)
    with pytest.raises(xhos.InputError, match="may hold an edge"):
        xhos.read_nz(saved(tmp_path / "nz.txt", "lowest_z n", [low, heights]))


@pytest.mark.parametrize("header", ["z small large", "z low high"])
def test_bins_may_have_names_that_resemble_totals_or_edges(tmp_path, header):
    z = np.linspace(0.1, 1, 19)
    nz = xhos.read_nz(saved(tmp_path / "nz.txt", header, [z, np.exp(-9 * (z - 0.4) ** 2), z**3]))
    assert nz.sizes["channel"] == 2

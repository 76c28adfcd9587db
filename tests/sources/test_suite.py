import intake
import numpy as np
import pytest

import xhos

TABLE = "ID,Omega_m,sigma8,mask\n10,0.10,1.0,3\n2,0.02,0.9,3\n33,0.33,0.8,3\n1,0.01,0.7,3\n"


def write(folder, pattern, channels=(None,)):
    """Maps whose every pixel is their cosmology's number, plus a tenth of their channel's."""
    (folder / "table.csv").write_text(TABLE)
    for number in (1, 2, 10):
        for run in (0, 1):
            for channel in channels:
                path = folder / pattern.format(id=number, run=run, channel=channel)
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(path, np.full((8, 8), number + (channel or 0) / 10))


def read(folder, pattern, key="id"):
    entry = intake.cat.xhos.suite(
        maps=str(folder / pattern), table=folder / "table.csv", key=key, pixel_arcmin=1
    )
    return entry.read()


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        ("cosmo_{id:04d}/run{run}.npy", "cosmo_{id}/run*.npy"),
        ("c_{id}_real_{run}.npy", "c_{id}_*.npy"),
        ("r{run}/k_{id}.npy", "r{run}/k_{ID}.npy"),
        ("a/b/{id}_{run}.npy", "**/{id}_?.npy"),
    ],
)
def test_files_meet_their_rows_by_key(tmp_path, written, asked):
    write(tmp_path, written)
    maps = read(tmp_path, asked)
    assert maps.sizes == {"sample": 6, "y": 8, "x": 8}
    assert maps.indexes["sample"].is_unique
    np.testing.assert_allclose(maps[:, 0, 0], 100 * maps.Om)
    np.testing.assert_array_equal(maps[:, 0, 0], maps.cosmology.astype(float))
    assert maps.hos.cl().table_mask.size == 6


def test_one_file_per_bin(tmp_path):
    write(tmp_path, "c{id}_r{run}_bin{channel}.npy", channels=(1, 2, 10))
    maps = read(tmp_path, "c{id}_r*_bin{channel}.npy")
    np.testing.assert_allclose(maps[:, :, 0, 0], 100 * maps.Om.values[:, None] + [0.1, 0.2, 1.0])
    (tmp_path / "c2_r1_bin2.npy").unlink()
    with pytest.raises(xhos.InputError, match=r"c2_r1_bin#\.npy has no file for # = 2"):
        read(tmp_path, "c{id}_r*_bin{channel}.npy")


def test_a_column_of_file_names(tmp_path):
    write(tmp_path, "k{id}.npy")
    (tmp_path / "table.csv").write_text("file,Om\nk2.npy,0.02\nk10,0.10\nK1.npy,0.01\n")
    maps = read(tmp_path, "k*.npy", key="file")
    np.testing.assert_allclose(maps[:, 0, 0], 100 * maps.Om)


@pytest.mark.parametrize(
    ("table", "pattern", "key", "message"),
    [
        (TABLE, "k*.npy", "id", "mark the key's place"),
        (TABLE, "k{id}.npy", "idd", "Did you mean 'ID'"),
        (TABLE.replace("\n2,", "\n3,"), "k{id}.npy", "id", r"k2\.npy has no row"),
        (TABLE + "02,0.5,0.5,3\n", "k{id}.npy", "id", "lines 3 and 6"),
    ],
)
def test_nothing_is_matched_by_order(tmp_path, table, pattern, key, message):
    write(tmp_path, "k{id}.npy")
    (tmp_path / "table.csv").write_text(table)
    with pytest.raises(xhos.InputError, match=message):
        read(tmp_path, pattern, key)


def test_a_field_called_bin_is_the_channel(tmp_path):
    write(tmp_path, "c{id}_bin{channel}.npy", channels=(1, 2))
    assert read(tmp_path, "c{id}_bin{bin}.npy").sizes == {"sample": 3, "channel": 2, "y": 8, "x": 8}


@pytest.mark.parametrize("name", ["h", "h0", r"$H_0$ [km/s/Mpc]"])
def test_the_hubble_constant_is_in_kilometres_per_second_and_megaparsec(tmp_path, name):
    write(tmp_path, "k{id}.npy")
    (tmp_path / "table.csv").write_text(f"id,{name}\n1,0.55\n2,0.7\n10,0.9\n")
    assert list(read(tmp_path, "k{id}.npy").H0) == [55, 70, 90]


def test_a_parameter_that_is_the_key_stays_a_coordinate(tmp_path):
    np.save(tmp_path / "Om0.25.npy", np.zeros((8, 8)))
    (tmp_path / "table.csv").write_text("Om,s8\n0.25,0.8\n0.3,0.9\n")
    assert read(tmp_path, "Om{Om}.npy", key="Om").Om == 0.25


def results_of(maps):
    depth = xhos.flat_maps(10 + np.arange(64.0).reshape(8, 8), 1)
    noisy = maps.hos.add_noise(0.26, depth, 0).hos.mask(np.tri(8, k=5))
    shear, bands = maps.hos.shear(), noisy.hos.starlet(1)
    names = ("l1", "peaks", "minima", "pdf", "minkowski", "moments", "joint_l1")
    summaries = [maps.hos.cl(), *(getattr(bands.hos, name)() for name in names)]
    summaries.append(bands.hos.gaussian("l1", [-1, 0, 1]))
    return [noisy, shear, shear.hos.kaiser_squires(), bands, *summaries, summaries[1].hos.vector()]


def test_columns_named_like_any_label_of_a_result_travel_beside_it(tmp_path):
    write(tmp_path, "c{id}_bin{channel}.npy", channels=(1, 2))
    (tmp_path / "table.csv").write_text("id,a\n1,1\n2,2\n10,3\n")
    plain = results_of(read(tmp_path, "c{id}_bin{channel}.npy").drop_vars("a"))
    names = sorted({name for array in plain for name in (array.name, *array.dims, *array.coords)})
    rows = [["id", *names], *([str(number)] * (len(names) + 1) for number in (1, 2, 10))]
    (tmp_path / "table.csv").write_text("\n".join(map(",".join, rows)))
    for array in results_of(read(tmp_path, "c{id}_bin{channel}.npy")):
        dataset = array.to_dataset()
        columns = [c for name, c in dataset.coords.items() if name.startswith("table_")]
        np.testing.assert_array_equal(columns, [[1, 2, 10]] * len(names))


def test_a_nuisance_never_overwrites_a_column(tmp_path):
    write(tmp_path, "k{id}.npy")
    (tmp_path / "table.csv").write_text("id,m1\n1,0.01\n2,0.02\n10,0.03\n")
    entry = intake.cat.xhos.suite(
        maps=str(tmp_path / "k{id}.npy"), table=tmp_path / "table.csv", key="id", pixel_arcmin=1
    )
    with pytest.raises(xhos.InputError, match="already have a coordinate m1"):
        entry(nuisances={"m": 0.1}).read()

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

import numpy as np
import pytest

import xhos

CLEAN = "name,Om,s8\na,0.3,0.8\nb,0.25,1\n"
SAVED = {
    "semicolons and decimal commas": "name;Om;s8\na;0,3;0,8\nb;0,25;1\n",
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "name   Om     s8\n  a    0.3\t0.8\n  b    0.25   1\n",
    "commented header": "# made in 2026\n# name Om s8\na 0.3 0.8\nb 0.25 1  # last\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "Run 3 of the suite,,\n,,\n" + CLEAN.replace("\nb", "\n\n,,\nb"),
    "other spellings": "name,OMEGA_M,Sigma 8\na,3e-1,8.0D-01\nb,.25,+1.\n",
    "quoted": '"name","Om","s8"\n"a","0,3","0,8"\n"b","0,25","1"\n',
    "a line break in a cell": 'name,Om,s8\n"a\n",0.3,0.8\nb,0.25,1\n',
    "comments below the header": CLEAN.replace("\na", "\n#name,s8,Om\n#z,0.2,0.7\na"),
    "index and trailing commas": ",name,Om,s8,\n0,a,0.3,0.8,\n1,b,0.25,1,\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(SAVED[form].encode())
    table = xhos.read_parameters(tmp_path / "t.csv")
    assert table.to_dict("list") == {"name": ["a", "b"], "Om": [0.3, 0.25], "s8": [0.8, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "c,n/a,0.7\n", "line 4, column 'Om': 'n/a' is not a number"),
        (CLEAN + "c,,0.7\n", "line 4, column 'Om'"),
        ("name Om s8\na 0.3 0.8\nb 0.2\nc 0.1 0.9\n", "line 3: 2 values"),
        ("name;Om;box\na;0.3;1,000\nb;0.2;2,000\n", "thousands separator"),
        ("name;Om;box\na;0,3;900\nb;0,2;2.000\n", "line 3.*point among decimal commas"),
        ("name,Om,S8\na,0.3,0.8\n", "sigma8"),
        ("name,Om,omega_m\na,0.3,0.8\n", "several columns"),
        ("0.3,0.8\n0.2,0.9\n", "no header"),
        ("", "no table"),
        ("omega_m,h\n0.14,0.7\n", "Ω or Ω·h²"),
        ("Om,s8\n#DIV/0!,0.8\n0.2,0.9\n0.3,0.7\n", "line 2"),
        ("Om,w0\n0.3,(1.2)\n", "column 'w0'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(xhos.InputError, match=message):
        xhos.read_parameters(tmp_path / "t.csv")


def test_capital_s8_beside_sigma8_stays_apart(tmp_path):
    (tmp_path / "t.csv").write_text("S8,sigma8\n0.7,0.8\n")
    assert xhos.read_parameters(tmp_path / "t.csv").to_dict("list") == {"S8": [0.7], "s8": [0.8]}


def test_cosmogrids_table_matches_numpy(data):
    path = data / "cosmogrid/parameters.csv"
    expected = np.genfromtxt(path, delimiter=",", names=True, dtype=None)
    table = xhos.read_parameters(path)
    for name in ("As", "Om", "s8", "w0"):
        np.testing.assert_array_equal(table[name], expected[name])

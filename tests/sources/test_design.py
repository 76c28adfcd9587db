"""Every column of a user's design is simulated, or refused."""

import intake
import numpy as np
import pandas as pd
import pyccl
import pytest
import xarray as xr
from astropy.table import Table

import xhos

TRUE = {"Om": [0.3, 0.25], "s8": [0.8, 0.9], "H0": [55.0, 90.0], "Ob": [0.04, 0.05]}


def simulated(design):
    settings = {"realisations": 1, "pixels": 8, "shells": 2}
    return intake.cat.xhos.lognormal_patches(design=design, **settings).read()


@pytest.fixture(scope="module")
def columns():
    """The cosmologies under other names and in other terms, as pyccl relates them."""
    rows = []
    for Om, s8, H0, Ob in zip(*TRUE.values(), strict=True):
        model = pyccl.Cosmology(Omega_c=Om - Ob, Omega_b=Ob, h=H0 / 100, sigma8=s8, n_s=0.96)
        row = {name: model[name] for name in ("Omega_m", "Omega_c", "Omega_b", "h", "sigma8", "H0")}
        row |= {"ombh2": Ob * model["h"] ** 2, "omch2": model["Omega_c"] * model["h"] ** 2}
        row |= {"Omega_L": model["Omega_l"], "h0": model["h"], "S8": s8 * (Om / 0.3) ** 0.5}
        rows.append(row | {"m_nu": 0, "wa": 0, "A_s": 2e-9, "id": len(rows), "name": "a"})
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "names",
    [
        "Omega_m sigma8 h Omega_b",
        "id name Omega_c Omega_b h0 sigma8",
        "ombh2 omch2 H0 h sigma8",
        "Omega_m Omega_c Omega_b Omega_L h sigma8 S8 A_s m_nu wa",
    ],
)
def test_the_same_cosmologies_in_any_terms(columns, tmp_path, names):
    table = columns[names.split()]
    table.to_csv(tmp_path / "design.csv")
    for design in (tmp_path / "design.csv", table, table.to_dict("list"), Table.from_pandas(table)):
        maps = simulated(design)
        for name, values in TRUE.items():
            np.testing.assert_allclose(maps[name], values, rtol=1e-10)


def test_h_reaches_the_maps():
    with_h = simulated({"Om": 0.3, "h": [0.55, 0.9]})
    xr.testing.assert_equal(with_h, simulated({"Om": 0.3, "H0": [55, 90]}))
    assert abs(with_h - simulated({"Om": [0.3, 0.3]})).max() > 0.05 * with_h.std()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"m_nu": [0, 0.1]}, "neutrinos' mass at 0"),
        ({"Mnu": "0.06 eV"}, "neutrinos' mass at 0"),
        ({"w_a": 0.2}, "holds wa at 0"),
        ({"Omega_k": 0.05}, "curvature"),
        ({"ln10^10As": 3.0}, "Add a column sigma8"),
        ({"logT_AGN": 7.8}, "cannot use the design's logT_AGN"),
        ({"A_IA": [0, 1]}, "as nuisances"),
        ({"Omega_c": 0.2}, "Omega_c is not the Ωc"),
        ({"Omega_Lambda": 0.6}, "flat universe"),
        ({"omega_cdm": 0.12}, "Ω or Ω·h²"),
        ({"omega_b": 0.0224}, "Ω or Ω·h²"),
        ({"h": 0.7, "H0": 60}, "disagree"),
        ({"h": [0.7, 70]}, "in every row"),
    ],
)
def test_a_column_that_cannot_be_simulated_is_refused(extra, message):
    with pytest.raises(xhos.InputError, match=message):
        simulated(pd.DataFrame({"Omega_m": [0.3, 0.3]} | extra))

"""The Intake entries explain themselves, and xhos's readers work in a user's own catalog."""

import inspect
import pickle
import pydoc
import shutil
import subprocess
import sys
from pathlib import Path

import intake
import numpy as np
import pytest
import xarray as xr

import xhos

catalog = intake.cat.xhos


def defaults(item):
    return {name: p.default for name, p in inspect.signature(item).parameters.items()}


@pytest.mark.parametrize("name", list(catalog))
def test_help_shows_every_parameter_with_the_entrys_default(name):
    entry = catalog[name]
    expected = defaults(entry.function) | catalog.entries[name].kwargs
    assert defaults(entry) == expected
    text = pydoc.render_doc(entry, renderer=pydoc.plaintext)
    assert "*args" not in text
    for parameter, default in expected.items():
        (line,) = (line for line in text.splitlines() if line.strip().startswith(f"{parameter} :"))
        if default is not inspect.Parameter.empty:
            assert f"{parameter}={default!r}" in text
            assert line.endswith("optional" if default is None else f"default {default!r}")


def test_settings_are_replaced_by_position_or_by_name():
    entry = catalog.lognormal_fiducial(1, 3, pixels=8)
    assert defaults(entry)["realisations"] == 3
    assert defaults(catalog.lognormal_fiducial)["realisations"] == 200
    assert entry.read().shape == (3, 4, 8, 8)
    assert pickle.loads(pickle.dumps(entry)).read(1, 2).shape == (2, 4, 8, 8)
    assert type(entry)(args=[1, 3], fiducial=True, pixels=8).kwargs == entry.kwargs
    assert entry.apply(len).read() == 3
    with pytest.raises(xhos.InputError, match="Did you mean 'realisations'"):
        entry(realizations=2)
    with pytest.raises(xhos.InputError, match="missing a required argument: 'table'"):
        catalog.suite("a.npy").read()


def test_a_partly_set_entry_still_has_a_signature():
    entry = catalog.suite(maps="a.npy", nz=xr.DataArray([1.0, 2.0]))
    assert entry.__doc__.startswith("suite(maps='a.npy', *, table, key, pixel_arcmin=None,")
    assert "nz=<DataArray>" in entry.__doc__


@pytest.fixture
def group(tmp_path, kappa):
    (tmp_path / "sims").mkdir()
    for number in (1, 2):
        np.save(tmp_path / f"sims/cosmo_{number}.npy", kappa[number])
    (tmp_path / "sims/table.csv").write_text("id, Omega_m\n2, 0.35\n1, 0.25\n")
    np.save(tmp_path / "observed.npy", kappa[0])
    xhos.flat_maps(kappa, 2.0).to_dataset(name="kappa").to_netcdf(
        tmp_path / "mocks.nc", engine="h5netcdf"
    )
    shutil.copy(Path(__file__).with_name("group.yaml"), tmp_path)
    return intake.from_yaml_file(str(tmp_path / "group.yaml"))


def test_a_users_catalog_reads_with_xhoss_readers_and_intakes(group, kappa):
    simulations = group.simulations.read()
    np.testing.assert_array_equal(simulations, kappa[1:])
    assert list(simulations.Om) == [0.25, 0.35]
    spectra = xhos.flat_maps(kappa, 2.0).hos.cl()
    np.testing.assert_array_equal(group.observed.read().hos.cl(), spectra[0])
    np.testing.assert_array_equal(group.mocks.read().kappa.hos.cl(), spectra)
    assert "Our N-body suite." in group.simulations.__doc__
    assert "pixel_arcmin : float, default 2.0" in group.observed.__doc__


def test_a_saved_catalog_names_the_readers_by_their_short_path(group, tmp_path, kappa):
    group.observed(pixel_arcmin=3.0).to_cat("coarse").to_yaml_file(str(tmp_path / "saved.yaml"))
    assert "reader: xhos.sources:MapFiles" in (tmp_path / "saved.yaml").read_text()
    maps = intake.from_yaml_file(str(tmp_path / "saved.yaml")).coarse.read()
    np.testing.assert_array_equal(maps, kappa[0])
    assert maps.x[1] - maps.x[0] == 3.0


def test_importing_intake_and_listing_the_entries_stays_light():
    code = """
import sys, intake
assert "xhos" not in sys.modules
assert "suite" in list(intake.cat.xhos)
assert not {"numba", "pyccl", "tensorflow", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)

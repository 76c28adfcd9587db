import shutil

import examples
import numpy as np
import pytest

from xhos.diagnostics import bias
from xhos.workflow.report import page

RECIPE = """\
settings:
  n_gal: 10
sources:
  maps:
    files: maps.npy
    pixel_arcmin: 75e-1
prepare:
  - add_noise: {sigma_e: 0.26, n_gal: $n_gal, seed: 1}
arms:
  l1:
    - starlet:
        bands: 2
    - l1: {edges: frozen}
  cl: [cl]
"""


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(page, "ILLUSTRATED", 0)


@pytest.fixture(autouse=True)
def quick_biases(monkeypatch):
    """These tests follow a bias through a recipe. Its accuracy is tested with the diagnostics."""
    monkeypatch.setattr(bias, "_DRAWS", 2000)
    monkeypatch.setattr(bias, "_RESAMPLED_DRAWS", 100)


@pytest.fixture
def run_examples(tmp_path_factory, monkeypatch):
    """Runs the docstrings' examples that open ``results/<name>``, on a copy of a finished run."""

    def run(name, results, files=None):
        monkeypatch.chdir(tmp_path_factory.mktemp("examples"))
        shutil.copytree(results.folder, f"results/{name}")
        for target, file in (files or {}).items():
            shutil.copy(file, target)
        assert examples.reading(name)
        assert all(map(examples.passes, examples.reading(name)))

    return run


@pytest.fixture
def recipe(tmp_path, kappa):
    """Writes a small recipe beside its maps, with one piece of text replaced or some appended."""
    np.save(tmp_path / "maps.npy", kappa[:, :2])

    def write(old="", new="", append=""):
        assert old in RECIPE
        (tmp_path / "r.yaml").write_text((RECIPE.replace(old, new) if old else RECIPE) + append)
        return tmp_path / "r.yaml"

    return write

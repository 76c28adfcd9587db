"""A user's own steps, nuisances, catalogs and analyses in a recipe."""

import dataclasses
import importlib
import json
import shutil
import sys
from pathlib import Path

import healpy
import intake
import numpy as np
import pytest
import xarray as xr
from planning import planned

import xhos
from xhos.workflow.analyses import blinding
from xhos.workflow.analyses.survey.forward_model import Survey
from xhos.workflow.recipe import chains

MINE = """\
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import xhos

def leak(maps, A_psf):
    return maps + A_psf

def cropped(maps):
    return maps[..., 1:]

def broken(maps):
    return 1 / 0

def level(summary, how, factor):
    return getattr(summary, how)("sample") * (np.loadtxt(factor) if factor else 1)

def curve(values):
    import matplotlib.pyplot as plt
    return plt.plot(values.values.ravel())[0].figure

@dataclass
class Level(xhos.Analysis):
    template = "level.html"

    how: Literal["mean", "std"] = "mean"
    factor: Path | None = None
    source: str = "maps"

    def tasks(self, point, arm):
        inputs = {"summary": arm.summary(self.source), "how": self.how, "factor": self.factor}
        return {"level": xhos.Task(level, inputs)}

    def record(self, point, arm, store):
        return {"highest": store.read(arm.tasks["level"]).max()}

    def panel(self, view):
        return {"figure": view.figure(curve, values=view.point.arms[0].tasks["level"])}

class Closure(xhos.Analysis):
    def tasks(self, point, arm):
        return {"level": xhos.Task(lambda: arm, {})}

class Misspelt(xhos.Analysis):
    def tasks(self, point, arm):
        return {"level": xhos.Task(level, {"sumary": 1})}

class Bare(xhos.Analysis):
    template = "nowhere.html"

class Clash(xhos.Analysis):
    table: str = "a.csv"

class Lazy(xhos.Analysis):
    def tasks(self, point, arm):
        return {"mean": xhos.Task(curve, {"values": point.sources["maps"].maps})}

def weight(file):
    return float(np.loadtxt(file))

def weights():
    from lib.sub import factor
    return factor.VALUE * sum(map(np.loadtxt, Path(__file__).parent.glob("cal/*.txt")))

def gain(maps, sample):
    return maps * np.loadtxt(f"cal/{sample}.txt")

class Weights(xhos.Analysis):
    def tasks(self, point, arm):
        return {"weights": xhos.Task(weights, {})}

class Weight(xhos.Analysis):
    def tasks(self, point, arm):
        return {"weight": xhos.Task(weight, {"file": "weight" + ".txt"})}

    def record(self, point, arm, store):
        return {"weight": store.read(arm.tasks["weight"])}

def build(shape, summaries):
    import keras
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(size())])

def size():
    return int(Path("size.txt").read_text().split()[0])
"""
TEMPLATE = "<h2>{{ settings.how }}</h2>{% for name in arms %}{{ name }}{% endfor %}"
TEMPLATE += "{{ picture(figure, 'A curve.') }}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)
    Path("level.html").write_text(TEMPLATE)


def written(recipe):
    Path("r.yaml").write_text(json.dumps(recipe))
    return "r.yaml"


def test_a_step_reads_the_nuisance_of_each_map_and_skips_an_observation(kappa, no_figures):
    np.save("maps.npy", kappa)
    files = {"files": "maps.npy", "pixel_arcmin": 5}
    sources = {"maps": files | {"nuisances": {"A_psf": [1, 2]}}, "sky": files | {"observed": True}}
    step = {"apply": {"function": "mine.py:leak", "systematic": True}}
    mean = [
        {"starlet": {"bands": 1}},
        {"measure": {"function": "m.py:m", "sigma": 1, "coarse": True}},
    ]
    Path("m.py").write_text("def m(nu):\n    return nu.mean()")
    results = xhos.run(written({"sources": sources, "prepare": [step], "arms": {"mean": mean}}))
    leaky, sky = (results.summary("mean", name).isel(band=-1, term=0) for name in sources)
    assert 1 < leaky.A_psf.min() < leaky.A_psf.max() < 2
    np.testing.assert_allclose(leaky.values - sky.values, np.tile(leaky.A_psf, (4, 1)).T, 1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("cropped", "cropped must return real numbers in the shape"),
        ("broken", r"broken failed at .*mine.py, line 15: ZeroDivisionError"),
        ("leek", "Did you mean 'leak'"),
        ("leak", "leak cannot take .* 'A_psf'"),
    ],
)
def test_a_faulty_step_is_named_with_its_line_before_any_work(
    recipe, no_compute, function, message
):
    path = recipe("prepare:\n", f"prepare:\n  - apply: {{function: mine.py:{function}}}\n")
    with no_compute(), pytest.raises(xhos.InputError, match=rf"r\.yaml, line 8: .*{message}"):
        xhos.run(path)


SURVEY = {
    **{"geometry": "flat", "pixels": 20, "pixel_arcmin": 20, "cosmologies": 40, "mocks": 40},
    **{"ell": [100, 400], "arms.l1": None, "n_gal": 0.2, "compressor": "mse"},
}


def test_a_survey_puts_systematics_into_its_simulations_and_its_mock_catalogue_alone():
    template = np.random.default_rng(0).normal(0, 0.5, (2, 16, 16))
    np.save("psf.npy", template)
    steps = {"shear": [{"add_template": {"template": "psf.npy", "amplitude": "A_psf"}}]}
    settings = SURVEY | {"nuisances.A_psf": [0.5, 1], "systematics": steps}
    (clean,), (leaky,) = planned("survey", SURVEY), planned("survey", settings)

    def shears(name, steps):
        both = (
            chains.apply(p.sources[name], p.prepare[: n + steps])
            for n, p in enumerate((clean, leaky))
        )
        return [shear.transpose(..., "channel", "component", "y", "x") for shear in both]

    before, after = shears("mocks", 1)
    added = after.A_psf.values[:, None, None, None] * template
    np.testing.assert_allclose((after.values - before.values)[:, 0], added, atol=1e-5)
    before, after = shears("observation", 1)
    np.testing.assert_array_equal(after, leaky.sources["observation"].maps.transpose(*after.dims))
    amplitude = leaky.get(Survey).galaxies.sky.A_psf.item()
    assert np.median((after.values - before.values) / template) == pytest.approx(
        amplitude, rel=0.05
    )
    rotated = leaky.arms[0].tasks["controls", "noise only"].inputs["chain"]
    assert "add_template" not in [step.name for step in rotated]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nuisances.A_psf": [0, 1]}, "no step reads the nuisance A_psf"),
        ({"systematics": {"kappa": ["demean"]}}, "Move demean to prepare"),
        ({"systematics": {"sheer": ["demean"]}}, "Did you mean 'shear'"),
        (
            {"analyses.level": "mine.py:Level", "level.source": "observation"},
            "level would store what it makes of a blinded source",
        ),
    ],
)
def test_what_would_mislead_a_survey_is_refused(settings, message):
    with pytest.raises(xhos.InputError, match=message):
        xhos.dry_run("survey", overrides=SURVEY | settings)


def test_a_network_and_a_split_are_tried_before_any_work(no_compute):
    settings = {"cosmologies": 150, "realisations": 1, "arms": {"cl": ["cl"]}}
    settings["inference.training"] = {"network": "mine.py:build", "test": [3, 5]}

    def posterior(size, **more):
        Path("size.txt").write_text(size)
        with no_compute():
            return planned("quickstart", settings | more)[0].arms[0].tasks["posterior"]

    assert posterior("10") == posterior("10") != posterior("10 and a file that it reads")
    with pytest.raises(xhos.InputError, match=r"--set inference\.training: .*gives 3 numbers"):
        posterior("3")
    with pytest.raises(xhos.InputError, match="would learn their list"):
        posterior("10", cosmologies=50)
    settings["inference.training"]["test"] = [3, 999]
    with pytest.raises(xhos.InputError, match="999"):
        posterior("10")


@pytest.fixture
def group(kappa):
    """A catalog with an entry that xhos reads, and one that Intake reads."""
    shutil.copy(Path(__file__).parents[1] / "sources/group.yaml", ".")
    np.save("observed.npy", kappa)
    xr.Dataset({"kappa": (("sample", "channel", "y", "x"), kappa)}).to_netcdf("mocks.nc")


@pytest.mark.parametrize(
    "source",
    [
        {"catalog": "group.yaml:observed"},
        {"catalog": "group.yaml:mocks", "pixel_arcmin": 2},
        {"catalog": "ours:mocks", "pixel_arcmin": 2, "variable": "kappa"},
    ],
)
def test_any_catalog_is_a_source_and_is_followed_when_it_changes(
    group, kappa, source, no_figures, monkeypatch
):
    monkeypatch.setattr(intake, "cat", {"ours": intake.from_yaml_file("group.yaml")})
    recipe = written({"sources": {"maps": source}, "arms": {"cl": ["cl"]}})
    expected = xhos.flat_maps(kappa, 2).hos.cl()
    np.testing.assert_array_equal(xhos.run(recipe).summary("cl"), expected)
    assert "0 of 2 stages to do" in xhos.dry_run(recipe)
    np.save("observed.npy", 2 * kappa)
    xr.Dataset({"kappa": (("sample", "channel", "y", "x"), 2 * kappa)}).to_netcdf("new.nc")
    Path("new.nc").replace("mocks.nc")
    np.testing.assert_array_equal(xhos.run(recipe).summary("cl"), 4 * expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"catalog": "group.yaml"}, "name one entry"),
        ({"catalog": "group.yaml:mokcs"}, "Did you mean 'mocks'"),
        ({"catalog": "grup.yaml:mocks"}, "Did you mean 'group.yaml'"),
        ({"catalog": "nobodys:mocks"}, "An installed catalog cannot be 'nobodys'"),
        ({"catalog": "group.yaml:mocks"}, "does not say what grid"),
        ({"catalog": "group.yaml:mocks", "pixel_arcmn": 2}, "pixel_arcmn"),
    ],
)
def test_a_catalog_that_cannot_be_read_says_why(group, source, message):
    with pytest.raises(xhos.InputError, match=f"line 1: .*{message}"):
        xhos.dry_run(written({"sources": {"maps": source}, "arms": {"cl": ["cl"]}}))


def test_a_catalog_that_intake_wrote_takes_its_parameters_and_needs_its_axes_named(kappa):
    for tag, values in (("a", kappa), ("b", 2 * kappa)):
        xr.Dataset({"kappa": (("sim", "zbin", "y", "x"), values)}).to_netcdf(f"{tag}.nc")
    catalog = intake.readers.entry.Catalog()
    catalog["theirs"] = intake.readers.XArrayDatasetReader(intake.datatypes.HDF5("{tag}.nc"))
    catalog["ours"] = xhos.sources.MapFiles(path="{tag}.nc", pixel_arcmin=2)
    catalog.user_parameters["tag"] = intake.readers.user_parameters.SimpleUserParameter(
        dtype=str, default="a"
    )
    catalog.to_yaml_file("c.yaml")

    def maps(**source):
        (point,) = planned(written({"sources": {"maps": source}, "arms": {"cl": ["cl"]}}))
        return point.sources["maps"].maps

    theirs = {"catalog": "c.yaml:theirs", "pixel_arcmin": 2, "tag": "b"}
    with pytest.raises(xhos.InputError, match="cannot tell whether sim"):
        maps(**theirs)
    np.testing.assert_array_equal(maps(**theirs, dims=["sample", "channel", "y", "x"]), 2 * kappa)
    np.testing.assert_array_equal(maps(catalog="c.yaml:ours", tag="b"), 2 * kappa)
    np.testing.assert_array_equal(maps(catalog="c.yaml:ours"), kappa)


def test_an_installed_catalog_of_version_2_is_found_by_its_entry_point(group, kappa, monkeypatch):
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1")
    Path("plug-1.dist-info/entry_points.txt").write_text("[intake.catalogs]\nplug = plug:catalog")
    Path("plug.py").write_text("import intake\ncatalog = intake.open_catalog('group.yaml')")
    monkeypatch.syspath_prepend(".")
    recipe = {"sources": {"maps": {"catalog": "plug:observed"}}, "arms": {"cl": ["cl"]}}
    np.testing.assert_array_equal(planned(written(recipe))[0].sources["maps"].maps, kappa)


def test_an_analysis_has_a_section_a_record_and_a_panel_and_is_redone_alone(recipe):
    Path("factor.txt").write_text("2")
    path = recipe(
        "  cl:", "  <b>:", "analyses: {level: mine.py:Level}\nlevel: {factor: factor.txt}"
    )
    results = xhos.run(path, "out")
    expected = 2 * results.summary("l1").mean("sample")
    np.testing.assert_allclose(results.read("level", "l1"), expected)
    assert results.record["points"][0]["arms"]["l1"]["highest"] == expected.max()
    assert "<h2>mean</h2>l1&lt;b&gt;" in results.report.read_text()
    assert "A curve." in results.report.read_text()

    assert "0 of" in xhos.dry_run(path, "out")
    assert "2 of" in xhos.dry_run(path, "out", {"level.how": "std"})
    Path("factor.txt").write_text("3")
    assert "2 of" in xhos.dry_run(path, "out")

    xhos.run(path, "out")
    Path("level.html").write_text("{{ nothing.here }}")
    assert "0 of" in xhos.dry_run(path, "out")
    with pytest.raises(xhos.InputError, match=r"Level failed.*'nothing' is undefined") as raised:
        xhos.run(path, "out")
    assert "A part of this report failed" in raised.value.results.report.read_text()


def test_a_task_follows_a_file_that_it_is_told_of_and_fails_alone(recipe, no_figures):
    path = recipe(append="analyses: {weight: mine.py:Weight}")
    for text in ("1", "2"):
        Path("weight.txt").write_text(text)
        assert xhos.run(path).record["points"][0]["arms"]["cl"]["weight"] == float(text)
    Path("weight.txt").write_text("heavy")
    with pytest.raises(xhos.InputError, match=r"weight failed at .*mine\.py") as raised:
        xhos.run(path)
    assert raised.value.results.summary("cl").size
    assert "A part of this report failed" in raised.value.results.report.read_text()


def test_files_and_modules_that_are_found_only_while_running_are_followed(recipe, no_figures):
    for folder in ("cal", "lib/sub"):
        Path(folder).mkdir(parents=True)
    step = "prepare:\n  - apply: {function: mine.py:gain}\n"
    path = recipe("prepare:\n", step, "analyses: {weights: mine.py:Weights}")

    def run(gains, factor=1):
        Path("lib/sub/factor.py").write_text(f"VALUE = {factor}")
        for sample, gain in enumerate(gains):
            Path(f"cal/{sample}.txt").write_text(str(gain))
        results = xhos.run(path, "out", {"n_gal": 1e12})
        return results.read("weights", "cl").item(), results.summary("cl").values

    try:
        total, spectra = run([1, 1, 1])
        assert (total, "0 of" in xhos.dry_run(path, "out", {"n_gal": 1e12})) == (3, True)
        total, changed = run([1, 1, 2])
        assert total == 4
        np.testing.assert_allclose(changed / spectra / [[[1]], [[1]], [[4]]], 1, rtol=1e-2)
        assert run([1, 1, 2, 5])[0] == 9
        assert run([1, 1, 2, 5], factor=2)[0] == 18
    finally:
        for name in ("lib", "lib.sub", "lib.sub.factor"):
            sys.modules.pop(name, None)


def test_blinded_maps_cannot_be_read_once_the_tasks_have_run(kappa):
    np.save("sky.npy", kappa)
    sky = {"files": "sky.npy", "pixel_arcmin": 5, "observed": True}
    (point,) = planned(written({"sources": {"sky": sky}, "arms": {"cl": ["cl"]}}))
    point.sources["sky"] = dataclasses.replace(point.sources["sky"], blinded=True)
    blinding.withhold([point])
    with pytest.raises(xhos.InputError, match="These maps are blinded"):
        point.sources["sky"].maps.std().compute()


def test_a_shear_template_is_read_from_a_healpix_file_with_unseen_pixels(rng):
    components = rng.standard_normal((2, 12 * 4**2))
    components[:, :9] = healpy.UNSEEN
    healpy.write_map("psf.fits", components, column_names=["E1", "E2"], dtype=float)
    template = {"path": "psf.fits", "variable": ["E1", "E2"], "convention": "south-east", "fill": 0}
    recipe = {
        "sources": {"maps": {"files": "zero.npy", "order": "ring"}},
        "prepare": ["shear", {"add_template": {"template": template, "amplitude": 1}}],
        "arms": {"cl": [{"cl": {"edges": [2, 6]}}]},
    }
    np.save("zero.npy", np.zeros((1, 1, 12 * 4**2)))
    (point,) = planned(written(recipe))
    shear = chains.apply(point.sources["maps"], point.prepare).squeeze()
    components[:, :9] = 0
    first, second = (xhos.healpix_maps(component, "ring") for component in components)
    np.testing.assert_allclose(shear, xhos.shear_maps(first, second, "south-east").squeeze(), 1e-6)


def test_a_declared_step_follows_its_helper_as_python_holds_it(recipe, monkeypatch, no_figures):
    Path("scaling.py").write_text("FACTOR = 1")
    Path("own_steps.py").write_text(
        "import scaling, xhos\n@xhos.step('summary')\n"
        "def scaled(summary):\n    return summary * scaling.FACTOR"
    )
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    helper = importlib.import_module("own_steps").scaling
    try:
        path = recipe("[cl]", "[cl, scaled]")
        first = xhos.run(path).summary("cl").values
        Path("scaling.py").write_text("FACTOR = 2")
        np.testing.assert_array_equal(xhos.run(path).summary("cl"), first)
        importlib.reload(helper)
        np.testing.assert_array_equal(xhos.run(path).summary("cl"), 2 * first)
    finally:
        del sys.modules["scaling"], sys.modules["own_steps"]


def test_an_installed_analysis_needs_only_its_section(recipe, no_figures, monkeypatch):
    site = Path("site-packages").absolute()
    (site / "levels-1.dist-info").mkdir(parents=True)
    (site / "levels-1.dist-info/METADATA").write_text("Name: levels\nVersion: 1")
    (site / "levels-1.dist-info/entry_points.txt").write_text(
        "[xhos.analyses]\nlevel = levels:Level"
    )
    Path("mine.py").rename(site / "levels.py")
    Path("level.html").rename(site / "level.html")
    monkeypatch.syspath_prepend(site)
    results = xhos.run(recipe(append="level: {how: std}"), "out")
    np.testing.assert_allclose(results.read("level", "cl"), results.summary("cl").std("sample"))
    assert "<h2>std</h2>" in results.report.read_text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("analyses: {level: mine.py:Level}\nlevel: {how: max}", "16: level.how cannot be 'max'"),
        ("analyses: {level: mine.py:Level}\nlevel: {hw: std}", "16: .*Did you mean 'how'"),
        ("analyses: {level: mine.py:Level}\nlevel: {source: map}", "15: .*Did you mean 'maps'"),
        ("analyses: {level: mine.py:level}", "15: level must be a subclass of xhos.Analysis"),
        ("analyses: {level: mine.py:Closure}", "15: .*mine.py, line 44: .*top level of its file"),
        ("analyses: {level: mine.py:Misspelt}", "15: .*Did you mean 'summary'"),
        ("analyses: {level: mine.py:Bare}", "15: .*no template nowhere.html"),
        ("analyses: {level: mine.py:Clash}", "15: Clash cannot have a setting table"),
        ("analyses: {level: mine.py:Lazy}", "15: .*Give the source itself"),
        ("analyses: {survey: mine.py:Level}", "15: survey is a section of xhos's own"),
        ("analyses: {a: mine.py:Level, b: mine.py:Level}", "15: .*has a task named 'level'"),
    ],
)
def test_a_faulty_analysis_is_named_before_any_work(recipe, no_compute, lines, message):
    with no_compute(), pytest.raises(xhos.InputError, match=rf"r\.yaml, line {message}"):
        xhos.run(recipe(append=lines))

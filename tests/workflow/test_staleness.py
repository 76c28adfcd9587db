"""A rerun gives what a run in a new folder does, whichever of its inputs has changed."""

import os
import shutil
import sys

import cloudpickle
import h5py
import numpy as np
import pytest
import spheres
import xarray as xr
from planning import planned

import xhos
from xhos.workflow.engine.store import Store

pytestmark = pytest.mark.usefixtures("no_figures")

MEASURED = """\
sources: {maps: {files: maps.npy, pixel_arcmin: 5}}
arms: {mine: [starlet: {bands: 1}, measure: {function: "mine.py:level", sigma: 1}]}
"""


def keys(path):
    """The names of the summaries that a recipe would store."""
    arms = planned(path)[0].arms
    return [task.key for arm in arms for task in arm.group("summaries").values()]


def spectra_of(source, folder):
    (folder / "r.yaml").write_text(f"sources: {{maps: {source}}}\narms: {{cl: [cl]}}")
    return folder / "r.yaml"


@pytest.mark.filterwarnings("ignore:.*lacks")
def test_cosmogrid_is_known_by_the_files_that_are_read(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    for root in (first, second):
        root.mkdir()
        spheres.cosmogrid(root, cosmologies=2, mocks=1)
    recipe = spectra_of("{catalog: cosmogrid}", tmp_path)
    monkeypatch.setenv("COSMOGRID_ROOT", str(first))
    seen = [keys(recipe)]
    (first / "notes.txt").write_text("no map")
    assert keys(recipe) == seen[0]

    monkeypatch.setenv("COSMOGRID_ROOT", str(second))
    seen.append(keys(recipe))
    grid = next(second.rglob("grid"))
    grid.symlink_to(grid.rename(tmp_path / "elsewhere"))
    seen.append(keys(recipe))
    for path in (tmp_path / "elsewhere").glob("*/*/*.h5"):
        os.utime(path, (1, 1))
    seen.append(keys(recipe))
    with h5py.File(second / "CosmoGridV1_metainfo.h5", "a") as file:
        table = file["parameters/grid"]
        table["Om"] = table["Om"] + 0.01
    seen.append(keys(recipe))
    assert len({key for (key,) in seen}) == 5


@pytest.mark.parametrize("kind", ["link", "zarr", "virtual"])
def test_maps_are_followed_to_where_their_values_lie(kind, tmp_path, rng):
    image, target = rng.standard_normal((16, 16)), tmp_path / "target.h5"

    def write(values):
        if kind == "zarr":  # the array's folder is a link
            maps = xr.Dataset({"kappa": (("y", "x"), values)})
            maps.to_zarr(tmp_path / "elsewhere.zarr", mode="w", consolidated=False)
        else:
            with h5py.File(target, "w") as file:
                file["kappa"] = values

    write(image)
    path = tmp_path / ("maps.zarr" if kind == "zarr" else "maps.h5")
    if kind == "zarr":
        path.mkdir()
        (path / "zarr.json").write_bytes((tmp_path / "elsewhere.zarr/zarr.json").read_bytes())
        (path / "kappa").symlink_to(tmp_path / "elsewhere.zarr/kappa")
    elif kind == "link":
        path.symlink_to(target)
    else:
        layout = h5py.VirtualLayout(image.shape, image.dtype)
        layout[:] = h5py.VirtualSource(target.name, "kappa", image.shape)
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("kappa", layout)
    recipe = spectra_of(f"{{files: {path.name}, variable: kappa, pixel_arcmin: 5}}", tmp_path)
    before = keys(recipe)
    assert keys(recipe) == before
    write(2 * image)
    assert keys(recipe) != before


@pytest.fixture
def measure(tmp_path, monkeypatch, rng):
    """Runs a statistic, and gives the value that it had for the map."""
    np.save(tmp_path / "maps.npy", rng.standard_normal((16, 16)))
    (tmp_path / "r.yaml").write_text(MEASURED)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield lambda: xhos.run(tmp_path / "r.yaml", tmp_path / "out").summary("mine").item()
    for name in [name for name in sys.modules if name.split(".")[0] in ("helper", "tools")]:
        del sys.modules[name]


#: Each returns the level for the map, and zero for the trial map, whose values reach far higher.
SCRIPTS = {
    "module": "import helper\nread = lambda: helper.LEVEL",
    "package": "from tools import inner\nread = lambda: inner.LEVEL",
    "late import": "def read():\n    import helper\n    return helper.LEVEL",
    "by name": "read = lambda m=__import__('hel' + 'per'): m.LEVEL",
    "text": "L = float(np.loadtxt(HERE / ('level' + '.txt')))\nread = lambda: L",
    "hdf5": "import h5py\nread = lambda: h5py.File(HERE / 'link.h5')['level'][()]",
    "variable": "import os\nread = lambda: float(os.environ['THE_LEVEL'])",
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_statistic_follows_all_that_it_reads(kind, measure, tmp_path, monkeypatch):
    start = "import numpy as np, pathlib\nHERE = pathlib.Path(__file__).parent\n"
    end = "\ndef level(nu):\n    return read() if nu.max() < 9 else 0\n"
    (tmp_path / "mine.py").write_text(start + SCRIPTS[kind] + end)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/inner.py").write_text("from .deep import LEVEL")
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["level"] = h5py.ExternalLink("level.h5", "level")
    for level in (1, 2):
        for path in (tmp_path / "helper.py", tmp_path / "tools/deep.py"):
            path.write_text(f"LEVEL = {level}")
            os.utime(path, (1e9, 1e9))  # as if within one second, which bytecode cannot tell
        (tmp_path / "level.txt").write_text(str(level))
        with h5py.File(tmp_path / "level.h5", "w") as file:
            file["level"] = level
        monkeypatch.setenv("THE_LEVEL", str(level))
        assert measure() == level
    assert xhos.dry_run(tmp_path / "r.yaml", tmp_path / "out").count("to do") == 1


def test_a_helper_that_the_caller_or_a_worker_holds_is_not_used(measure, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("def level(nu):\n    import helper\n    return helper.LEVEL")
    (tmp_path / "helper.py").write_text("LEVEL = 1")
    monkeypatch.syspath_prepend(tmp_path)
    import helper

    (tmp_path / "helper.py").write_text("LEVEL = 2")
    search_path = list(sys.path)
    assert measure() == 2
    assert (sys.modules["helper"], sys.path) == (helper, search_path)

    def sent():
        statistic = planned(tmp_path / "r.yaml")[0].arms[0].chain[-1].arguments["function"]
        sys.modules["helper"] = helper
        return cloudpickle.loads(cloudpickle.dumps(statistic))

    assert sent()(np.zeros(3)) == 2
    on_worker = sent()
    (tmp_path / "helper.py").write_text("LEVEL = 3")
    with pytest.raises(xhos.InputError, match=r"helper\.py has changed since the run began"):
        on_worker(np.zeros(3))


def test_a_log_that_a_statistic_writes_is_no_input(measure, tmp_path):
    log = tmp_path / "log.txt"
    script = f"def level(nu):\n    with open({str(log)!r}, 'a') as f: f.write('x')\n    return 1"
    (tmp_path / "mine.py").write_text(script)
    assert keys(tmp_path / "r.yaml") == keys(tmp_path / "r.yaml")


@pytest.fixture
def to_do(recipe, tmp_path):
    """Runs a recipe with a mask and a statistic. Gives what is left to do in a project's folder."""
    np.save(tmp_path / "mask.npy", np.indices((36, 44))[1] > 4)
    np.savetxt(tmp_path / "level.txt", [2.0])
    script = "import numpy as np, pathlib\n"
    script += "L = np.loadtxt(pathlib.Path(__file__).with_name('level.txt'))\n"
    (tmp_path / "mine.py").write_text(script + "def level(nu):\n    return L * np.nanstd(nu)")
    arm = "  mine: [mask: {mask: mask.npy}, starlet: {bands: 1}, "
    arm += 'measure: {function: "mine.py:level"}]'
    xhos.run(recipe(append=arm), tmp_path / "out")

    def left(folder=tmp_path):
        lines = xhos.dry_run(folder / "r.yaml", folder / "out").splitlines()[:-1]
        return {line.split()[1] for line in lines if "to do" in line}

    return left


def test_moving_copying_or_touching_the_project_redoes_nothing(
    to_do, tmp_path, tmp_path_factory, no_compute
):
    for path in tmp_path.glob("*.*"):
        path.chmod(0o600)
        os.utime(path, (1e9, 1e9))
    (tmp_path / "mine.py").write_text("# a comment\n" + (tmp_path / "mine.py").read_text())
    assert to_do() == set()

    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "project")
    before = {path.name for path in (copy / "out/stages").iterdir()}
    xhos.run(copy / "r.yaml", copy / "out")
    assert {path.name for path in (copy / "out/stages").iterdir()} == before
    with no_compute():  # the maps were read once, to know them again
        assert to_do(copy) == set()


@pytest.mark.parametrize(
    ("file", "redone"),
    [("maps.npy", {"maps", "l1", "cl", "mine"}), ("mask.npy", {"mine"}), ("level.txt", {"mine"})],
)
def test_one_changed_bit_is_noticed_under_the_same_size_and_time(to_do, tmp_path, file, redone):
    path = tmp_path / file
    original, status = path.read_bytes(), path.stat()
    changed = bytearray(original)
    changed[0 if file == "level.txt" else -4] ^= 1
    path.write_bytes(changed)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert to_do() == redone
    path.write_bytes(original)
    assert to_do() == set()


def test_maps_that_change_during_a_run_are_not_known_again(recipe, tmp_path, kappa, monkeypatch):
    """Its edges are from the old maps, and its checksums from the new."""
    write = Store.write

    def replacing(store, task, value):
        write(store, task, value)
        np.save(tmp_path / "maps.npy", 2 * kappa[:, :2])

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", replacing)
        xhos.run(recipe(), tmp_path / "out")
    assert "stored" not in xhos.dry_run(tmp_path / "r.yaml", tmp_path / "out")

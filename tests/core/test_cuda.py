"""The CUDA back end beyond the tests that it shares with the CPU's."""

import importlib.util
import inspect
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from compare import assert_close
from emulator import KernelError

import xhos
from xhos import core
from xhos.core import cpu, portable, reference, selftest
from xhos.core.cuda import device, summaries
from xhos.core.cuda import maps as cuda_maps
from xhos.maps import blocks

SOURCES = sorted({path.stem for path in Path(device.__file__).parent.glob("*.cu")} - {"common"})
KERNELS = {
    source: re.findall(r"^KERNEL (\w+)", device.program(source, "f4")[0], re.M)
    for source in SOURCES
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("source", SOURCES)
def test_nvrtc_compiles_every_kernel(needs, source, dtype):
    needs(importlib.util.find_spec("cupy"), "the nvrtc extra")
    from cupy.cuda import nvrtc

    code, options = device.program(source, dtype)
    for architecture in ("sm_75", "sm_90"):
        program = nvrtc.createProgram(code, f"{source}.cu", [], [])
        try:
            nvrtc.compileProgram(program, [*options, f"-arch={architecture}"])
        finally:
            assert not nvrtc.getProgramLog(program)
        assert all(name.encode() in nvrtc.getCUBIN(program) for name in KERNELS[source])


def kernels_of(*modules):
    """The public functions that the modules define, without those that Numba compiles."""
    return {
        name
        for module in modules
        for name, item in vars(module).items()
        if not name.startswith("_")
        if isinstance(item, partial)
        or (inspect.isfunction(item) and item.__module__ == module.__name__)
    }


def test_the_self_test_covers_every_kernel():
    errors = selftest.errors(np.asarray)
    imported = {name for name, item in vars(cpu).items() if inspect.isfunction(item)}
    kernels = imported | kernels_of(*cpu.STATISTICS, summaries, portable)
    assert set(errors) == kernels - {"normals", "aligned"}
    assert max(errors.values()) < selftest.TOLERANCE


@pytest.mark.cuda
def test_every_kernel_matches_its_reference_and_leaves_its_result_where_it_says(cupy, monkeypatch):
    on_host, run = {}, core.run

    def watched(kernel, *args, **kwargs):
        result = run(kernel, *args, **kwargs)
        on_host[kernel] = not core.on_gpu(result)
        return result

    monkeypatch.setattr(core, "run", watched)
    assert max(selftest.errors(cupy.asarray).values()) < selftest.TOLERANCE
    assert on_host == {kernel: kernel in core.SUMMARIES for kernel in on_host}
    assert on_host["l1"] and not on_host["products"] and not on_host["starlet"]


@pytest.mark.cuda
def test_a_new_statistic_takes_only_its_kernel(cupy, monkeypatch, kappa):
    def largest(maps):
        return maps.max(axis=(-2, -1))

    monkeypatch.setattr(cpu.histograms, "largest", largest, raising=False)
    host = xhos.flat_maps(kappa, 7.5)
    for maps in (host, blocks.to_gpu(host.chunk())):
        summary = blocks.apply("largest", maps, ["channel", "y", "x"], {"channel": None})
        assert not blocks.on_gpu(summary)
        np.testing.assert_array_equal(summary, kappa.max(axis=(-2, -1)))


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_every_kernel_is_clean_under_the_sanitizers(emulate, monkeypatch, sanitizer):
    stand_in = emulate(sanitizer)
    monkeypatch.setattr(device, "library", lambda: stand_in)
    # A row wider than a block tests the bounds of memory. Threads meet as they do in a patch.
    shapes = [(1, 2, 38, 42), (1, 2, 10, 1030)] if sanitizer == "address" else [(1, 2, 38, 42)]
    errors = selftest.errors(stand_in.asarray, [np.float32], shapes)
    monkeypatch.setattr(device, "shared_bytes", lambda: 0)
    monkeypatch.setattr(cuda_maps, "_STRIP", 3)
    image = np.random.default_rng(0).standard_normal((9, 10), np.float32)
    assert_close(
        cuda_maps.starlet(stand_in.asarray(image), 3, "edge").get(),
        reference.starlet(image, 3, "edge"),
    )
    assert max(errors.values()) < selftest.TOLERANCE
    assert stand_in.launched == {name for names in KERNELS.values() for name in names}


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "report"),
    [
        ("thread", "y++;\n        }\n        __syncthreads();", "y++;\n        }", "data race"),
        ("address", "across = fine + size", "across = fine + size + 1", "use-after-poison"),
        (None, "int margin, int bands, real*", "int margin, int64 bands, real*", "wrong type"),
        (
            None,
            "    real mean = sum",
            "    if (threadIdx.x) __syncthreads();\n    real mean = sum",
            "skipped a barrier",
        ),
    ],
)
def test_the_emulator_catches_planted_faults(emulate, monkeypatch, sanitizer, old, new, report):
    stand_in = emulate(sanitizer)
    code, options = device.program("starlet", "f4")
    assert old in code
    monkeypatch.setattr(device, "library", lambda: stand_in)
    monkeypatch.setattr(
        device, "_module", lambda *_: stand_in.RawModule(code.replace(old, new), options)
    )
    with pytest.raises(KernelError, match=report):
        cuda_maps.starlet(stand_in.asarray(np.ones((24, 24), np.float32)), 2, "reflect")


@pytest.mark.cuda
@pytest.mark.parametrize("border", ["reflect", "edge", "symmetric"])
@pytest.mark.parametrize("strip", [7, 1024])
def test_strips_give_the_bands_of_a_whole_patch(cupy, monkeypatch, kappa, border, strip):
    kappa[0, 0, 4, 5] = np.nan
    monkeypatch.setattr(device, "shared_bytes", lambda: 0)
    monkeypatch.setattr(cuda_maps, "_STRIP", strip)
    assert_close(
        cuda_maps.starlet(cupy.asarray(kappa[0, :2]), 5, border).get(),
        cpu.starlet(kappa[0, :2], 5, border),
    )


@pytest.mark.cuda
@pytest.mark.parametrize("lazy", [False, True])
def test_maps_stay_on_the_device_and_summaries_come_back(cupy, kappa, lazy, no_compute):
    def chain(maps):
        maps = (
            maps.hos.add_noise(0.26, 10, seed=1).hos.mask(np.indices((36, 44))[0] > 3).hos.demean()
        )
        maps = maps.hos.bnt(matrix=np.tri(4)).hos.whiten().hos.scale(2).hos.rebin(2)
        bands = maps.hos.starlet(2).transpose("band", ...)
        edges = [-100, 0, 100]
        return (
            maps,
            bands,
            maps.hos.cl(),
            bands.hos.l1(edges),
            bands.hos.joint_l1(edges).hos.vector(),
        )

    host = xhos.flat_maps(kappa, 7.5)
    maps = xhos.flat_maps(cupy.asarray(kappa), 7.5)
    with no_compute():
        results = chain(blocks.to_gpu(host.chunk()).chunk(sample=2) if lazy else maps)
    assert [blocks.on_gpu(array) for array in results] == [True, True, False, False, False]
    for ours, theirs in zip(results, chain(host), strict=True):
        assert core.on_gpu(ours.compute().data) == blocks.on_gpu(ours)
        assert_close(blocks.to_host(ours), theirs)
        assert ours.coords.identical(theirs.coords)


@pytest.mark.cuda
def test_a_seed_gives_the_same_noise_on_both_devices(cupy):
    zeros = np.zeros((2, 2, 97, 131), np.float32)
    host, gpu = (
        xhos.flat_maps(a, 1).hos.add_noise(1, 1, seed=7) for a in (zeros, cupy.asarray(zeros))
    )
    np.testing.assert_allclose(blocks.to_host(gpu), host, atol=1e-5)


@pytest.mark.cuda
def test_cupy_xarray_is_enough(cupy, kappa):
    if not hasattr(cupy, "__version__"):
        pytest.skip("needs a real GPU")
    pytest.importorskip("cupy_xarray")
    maps = xhos.flat_maps(kappa, 7.5)
    for moved in (maps.cupy.as_cupy(), maps.chunk(sample=1).cupy.as_cupy()):
        bands = moved.hos.add_noise(0.26, 10, 1).hos.starlet()
        assert bands.cupy.is_cupy
        expected = maps.hos.add_noise(0.26, 10, 1).hos.starlet().hos.l1([-9, 0, 9])
        xr.testing.assert_allclose(bands.hos.l1([-9, 0, 9]).compute(), expected, rtol=1e-4)

"""CuPy: finding a GPU, compiling the kernels' sources and launching them."""

from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from xhos.checks import InputError
from xhos.core.pixels import GpuArray

if TYPE_CHECKING:
    from cupy import RawModule

THREADS = 256
#: Pixels per block; a multiple of the noise streams' 256.
TILE = 8192
#: Shared memory that a block gets on every GPU without asking.
DEFAULT_SHARED_BYTES = 48 * 1024


@cache
def library() -> ModuleType:
    """CuPy, once it is known to have a GPU."""
    try:
        import cupy
    except ImportError:
        raise InputError(
            'A GPU was asked for, but CuPy is not installed. Run pip install ".[cuda13]" in the '
            "clone of xhos, or .[cuda12] for an older driver."
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(
            f"A GPU was asked for, but none can be used ({error}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or run without a GPU."
        ) from None
    return cupy


def program(source: str, dtype: DTypeLike) -> tuple[str, tuple[str, ...]]:
    """One source's code, and the compiler options for maps of ``dtype``."""
    code = "".join(
        Path(__file__).with_name(f"{n}.cu").read_text("utf-8") for n in ("common", source)
    )
    real = {"float32": "float", "float64": "double"}[np.dtype(dtype).name]
    return code, (f"-DREAL={real}", f"-DTHREADS={THREADS}", f"-DTILE={TILE}")


@cache
def _module(cupy: ModuleType, source: str, dtype: np.dtype) -> "RawModule":
    code, options = program(source, dtype)
    return cupy.RawModule(code=code, options=options)


def shared_bytes() -> int:
    """The most shared memory that a block may ask for on this GPU."""
    return library().cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]


def tiles(items: int, size: int) -> int:
    """The blocks that cover ``items`` planes of ``size`` pixels."""
    return items * -(-size // TILE)


def launch(name: str, blocks: int, maps: GpuArray, *arguments: object, shared: int = 0) -> None:
    """Run ``source.kernel`` on ``maps``. Python integers pass as int, and NumPy arrays are sent."""
    if not blocks:
        return
    cupy = library()
    source, function = name.split(".")
    kernel = _module(cupy, source, maps.dtype).get_function(function)
    if shared > DEFAULT_SHARED_BYTES:
        kernel.max_dynamic_shared_size_bytes = shared_bytes()

    def passed(value: object) -> object:
        if isinstance(value, np.ndarray):
            return cupy.asarray(np.ascontiguousarray(value))
        return np.int32(value) if isinstance(value, int) else value

    kernel((blocks,), (THREADS,), (maps, *map(passed, arguments)), shared_mem=shared)

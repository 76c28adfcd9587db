"""Kernels: arrays in, arrays out, no labels. The back end follows the data.

A kernel is a function of a back end, and ``run`` finds it by its name. To add a statistic, write
its function in one of ``cpu.STATISTICS``, one of the same name in ``cuda.summaries``, and a case in
``selftest``. Without the second it is computed on the host.
"""

from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import TypeGuard

import numpy as np

from xhos.core import portable
from xhos.core.pixels import Array, GpuArray, working_dtype


def on_gpu(array: object) -> TypeGuard[GpuArray]:
    """Whether ``array`` is in a GPU's memory."""
    return hasattr(array, "__cuda_array_interface__")


def to_gpu(array: Array) -> GpuArray:
    """``array`` in the memory of the current GPU."""
    from xhos.core.cuda import device

    return device.library().asarray(array)


def to_host(array: object) -> np.ndarray:
    """``array`` in main memory."""
    return array.get() if on_gpu(array) else np.asarray(array)


class _HostResults:
    def __contains__(self, kernel: object) -> bool:
        from xhos.core.cuda import maps

        return not (hasattr(maps, str(kernel)) or hasattr(portable, str(kernel)))


#: The kernels whose results are on the host, wherever their input is: all that give no maps.
SUMMARIES = _HostResults()


def _find(
    kernel: str, modules: Iterable[ModuleType], backend: portable.Backend
) -> Callable[..., Array] | None:
    """The function called ``kernel`` in a back end's ``modules``, or else the portable one."""
    for module in modules:
        if callable(function := getattr(module, kernel, None)):
            return function
    return partial(getattr(portable, kernel), backend) if hasattr(portable, kernel) else None


def run(kernel: str, block: Array, *args: object, **kwargs: object) -> Array:
    """Call the named kernel on ``block``, in its working dtype and C order."""
    dtype = working_dtype(block.dtype)
    if on_gpu(block):
        from xhos.core.cuda import device, maps, summaries

        if function := _find(kernel, (maps, summaries), maps.backend()):
            return function(device.library().ascontiguousarray(block, dtype), *args, **kwargs)
        block = block.get()
    from xhos.core import cpu

    if function := _find(kernel, (cpu, *cpu.STATISTICS), cpu.BACKEND):
        return function(np.ascontiguousarray(block, dtype), *args, **kwargs)
    raise LookupError(f"There is no kernel called {kernel!r}.")

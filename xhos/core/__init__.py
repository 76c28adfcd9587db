"""Kernels: arrays in, arrays out, no labels. The back end follows the data."""

from typing import Any

import numpy as np

from xhos.core.pixels import working_dtype

#: Kernels whose results are on the host, wherever their input is.
SUMMARIES = (
    "l1",
    "peaks",
    "minima",
    "counts",
    "pdf",
    "joint_l1",
    "minkowski",
    "moments",
    "spectra",
    "sphere_extrema",
    "sphere_spectra",
)


def on_gpu(array: Any) -> bool:
    """Whether ``array`` is in a GPU's memory."""
    return hasattr(array, "__cuda_array_interface__")


def to_gpu(array: Any) -> Any:
    """``array`` in the memory of the current GPU."""
    from xhos.core.cuda import device

    return device.library().asarray(array)


def to_host(array: Any) -> np.ndarray:
    """``array`` in main memory."""
    return array.get() if on_gpu(array) else np.asarray(array)


def run(kernel: str, block: Any, *args: Any, **kwargs: Any) -> Any:
    """Call the named kernel on ``block``, in its working dtype and C order."""
    if on_gpu(block):
        from xhos.core import cuda

        block = cuda.device.library().ascontiguousarray(block, working_dtype(block.dtype))
        return getattr(cuda, kernel)(block, *args, **kwargs)
    from xhos.core import cpu

    block = np.ascontiguousarray(block, working_dtype(block.dtype))
    return getattr(cpu, kernel)(block, *args, **kwargs)

"""Output arrays for kernels that write more than they compute."""

import ctypes
import math
import platform
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

#: Fresh pages from the system cost about as much as the transform that fills them, so the last
#: few chunk-sized buffers are kept for reuse once no array refers to them.
_SPARE: deque[np.ndarray] = deque(maxlen=4)
_REUSED_BYTES = range(2**20, 2**25)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, so that vector loads do not straddle two."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(0, np.uint8)
    if size in _REUSED_BYTES:
        with suppress(IndexError):
            while not size + 64 <= len(memory) < 3 * size:
                memory = _SPARE.pop()
    if not size + 64 <= len(memory) < 3 * size:
        memory = np.empty(size + 64, np.uint8)
    # Every view of an array made from a buffer keeps that array alive, and so delays the reuse.
    owner = np.frombuffer(memory.data, np.uint8, size, offset=-memory.ctypes.data % 64)
    if size in _REUSED_BYTES:
        weakref.finalize(owner, _SPARE.append, memory)
    return owner.view(dtype).reshape(shape)


def keep_freed_memory() -> None:
    """Have glibc reuse chunk-sized blocks in this process.

    Dask starts workers with a setting that hands every such block back to the system at once, and
    faulting the pages in again takes a third of a worker's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**26)
        mallopt(mmap_threshold, 2**25)

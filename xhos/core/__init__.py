"""Kernels: arrays in, arrays out, no labels."""

from typing import Any

import numpy as np

from xhos.core.pixels import working_dtype


def run(kernel: str, block: Any, *args: Any, **kwargs: Any) -> Any:
    """Call the named kernel on ``block``, in its working dtype and C order."""
    from xhos.core import cpu

    block = np.ascontiguousarray(block, working_dtype(block.dtype))
    return getattr(cpu, kernel)(block, *args, **kwargs)

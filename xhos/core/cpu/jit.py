"""How the CPU kernels are compiled, and the low-level pieces they share."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.typing import Signature
from numba.extending import intrinsic

#: Offsets are unsigned so that numba drops its negative-index branch and loops vectorise.
U = np.uint64


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile for one thread without the GIL; Dask spreads the work."""
    # Of fast math, only fused multiply-adds: NaN and infinity carry meaning here, and reordered
    # sums differ between a kernel that was just compiled and one from the cache.
    options |= {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

    def compile_(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no writable cache folder
            return numba.njit(**options)(function)

    return compile_


def _bitcast(source: Any, target: Any) -> Any:
    def define(_context: Any, _value: Any) -> Any:
        def build(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), build

    return intrinsic(define)


float_bits = _bitcast(numba.float32, numba.uint32)
bits_float = _bitcast(numba.uint32, numba.float32)


def _count_zeros(_typing: object, _value: object) -> tuple[Signature, Callable[..., ir.Value]]:
    def build(_context: object, builder: ir.IRBuilder, _signature: object, args: list) -> ir.Value:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), False))

    return numba.uint64(numba.uint64), build


#: The zeros below an unsigned number's lowest set bit: the logarithm of a power of two.
trailing_zeros = cast("Callable[[np.uint64], np.uint64]", intrinsic(_count_zeros))

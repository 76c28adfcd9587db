"""How the CPU kernels are compiled, and the low-level pieces they share."""

from collections.abc import Callable
from functools import partial
from typing import Literal, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

#: Offsets are unsigned so that numba drops its negative-index branch and loops vectorise.
U = np.uint64


def kernel(inline: Literal["never", "always"] = "never") -> Callable[[Callable], Callable]:
    """Compile for one thread without the GIL; Dask spreads the work."""
    # Of fast math, only fused multiply-adds: NaN and infinity carry meaning here, and reordered
    # sums differ between a kernel that was just compiled and one from the cache.
    jit = partial(numba.njit, inline=inline, nogil=True, error_model="numpy", fastmath={"contract"})

    def compile_(function: Callable) -> Callable:
        try:
            return jit(function, cache=True)
        except RuntimeError:  # no writable cache folder
            return jit(function)

    return compile_


def _bitcast(source: numba.types.Type, target: numba.types.Type) -> Callable:
    def define(_typing: object, _value: object) -> tuple[Signature, Callable[..., ir.Value]]:
        def build(context: BaseContext, builder: ir.IRBuilder, _: object, args: list) -> ir.Value:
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

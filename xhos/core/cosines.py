"""Filters of flat maps in the cosine basis, which mirrors a map at its borders.

Each axis is transformed by a matrix product. That runs on either back end, costs only the modes
that a filter keeps, and beats the FFT on patches.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft


@lru_cache(maxsize=64)
def _basis(size: int, modes: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The first (mode, pixel) rows of the orthonormal DCT-II, and their transpose."""
    rows = scipy.fft.idct(np.eye(modes, size), norm="ortho").astype(dtype)
    return rows, np.ascontiguousarray(rows.T)


def smoothed(
    maps: Any, filters: Sequence[np.ndarray], send: Callable[[np.ndarray], Any] = np.asarray
) -> Iterator[Any]:
    """(…, y, x) maps under each (mode y, mode x) filter. None is larger than the first."""

    def bases(gains: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (
            _basis(*both, maps.dtype) for both in zip(maps.shape[-2:], gains.shape, strict=True)
        )

    (down, _), (_, across) = bases(filters[0])
    modes = send(down) @ maps @ send(across)
    for gains in filters:
        (_, up), (along, _) = bases(gains)
        kept = modes[..., : gains.shape[0], : gains.shape[1]] * send(gains.astype(maps.dtype))
        yield send(up) @ (kept @ send(along))

"""Running a kernel over labelled maps, eagerly or as one Dask task per chunk.

This is the only module that builds Dask graphs. Dask is imported when a lazy array needs it.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xhos import core
from xhos.core.pixels import working_dtype

#: Bytes of maps per chunk. Their bands, five times as large, then still fit in the CPU's cache.
CHUNK_BYTES = 4 * 2**20


def is_lazy(array: xr.DataArray) -> bool:
    """Whether the values are still to be computed."""
    return array.chunks is not None


def samples_per_chunk(sample_shape: Iterable[int], itemsize: int = 4) -> int:
    """How many samples of this shape make a good chunk."""
    return max(1, CHUNK_BYTES // (math.prod(sample_shape) * itemsize))


def chunk(maps: xr.DataArray, whole: Iterable[str]) -> xr.DataArray:
    """``maps`` as a Dask array of good chunks, never split along ``whole``; coordinates stay eager."""
    chunks = {dim: -1 for dim in whole if dim in maps.dims}
    room = samples_per_chunk((maps.sizes[dim] for dim in chunks), maps.dtype.itemsize)
    for dim in reversed([str(dim) for dim in maps.dims if dim not in chunks]):
        chunks[dim] = max(1, min(room, maps.sizes[dim]))
        room //= chunks[dim]
    return maps.copy(deep=False, data=maps.variable.chunk(chunks).data)


def generate(
    name: str,
    make: Callable[[Any], np.ndarray],
    jobs: Sequence[Any],
    lengths: Sequence[int],
    sample_shape: tuple[int, ...],
    dtype: Any,
) -> Any:
    """A lazy array whose i-th chunk is ``make(jobs[i])``, holding ``lengths[i]`` samples."""
    import dask.array
    from dask.base import tokenize

    name = f"{name}-{tokenize(make, jobs)}"
    zeros = (0,) * len(sample_shape)
    graph = {(name, i, *zeros): (partial(make, job),) for i, job in enumerate(jobs)}
    chunks = (tuple(lengths), *((size,) for size in sample_shape))
    return dask.array.Array(graph, name, chunks, meta=np.empty((0, *zeros), dtype))


def _run(
    block: Any,
    keys: np.ndarray | None = None,
    *,
    kernel: str,
    leading: int,
    shapes: tuple[tuple[int, ...], tuple[int, ...]],
    settings: Mapping[str, Any],
) -> Any:
    batch = block.shape[:leading]
    count = math.prod(batch)
    extra = () if keys is None else (keys.reshape(count, keys.shape[-1]),)
    result = core.run(kernel, block.reshape(count, *shapes[0]), *extra, **settings)
    return result.reshape(*batch, *shapes[1])


def _lazily(
    run: Callable[..., Any],
    name: str,
    data: Any,
    leading: int,
    keys: np.ndarray | None,
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Any:
    import dask.array
    from dask.layers import ArraySliceDep, ArrayValuesDep

    data = data.rechunk(dict.fromkeys(range(leading, data.ndim), -1))
    inputs = tuple(range(data.ndim))
    new_axes = {data.ndim + i: size for i, size in enumerate(shape)}
    arguments: list[Any] = [data, inputs]
    if keys is not None:
        chunks = data.chunks[:leading]
        slices = ArraySliceDep(chunks)
        per_block = {index: keys[slices[index]] for index in np.ndindex(slices.numblocks)}
        arguments += (
            [ArrayValuesDep(chunks, per_block), inputs[:leading]] if leading else [keys, None]
        )
    return dask.array.blockwise(
        run,
        (*inputs[:leading], *new_axes),
        *arguments,
        token=name,
        new_axes=new_axes,
        concatenate=True,
        align_arrays=False,
        meta=np.empty_like(data._meta, dtype, shape=(0,) * (leading + len(shape))),
    )


def apply(
    kernel: str,
    array: xr.DataArray,
    reads: Sequence[str],
    writes: Mapping[str, int | None] | None = None,
    *,
    keys: np.ndarray | None = None,
    dtype: Any = None,
    **settings: Any,
) -> xr.DataArray:
    """Run a core kernel that turns (sample, *reads) blocks into (sample, *writes) blocks.

    All other dimensions are flattened into the kernel's ``sample``. A dimension of ``reads`` that
    the array lacks reaches the kernel with length 1. ``writes`` defaults to ``reads``, and a size
    of None passes that dimension through with its coordinates. ``keys`` is (…, channel).
    """
    writes = dict.fromkeys(reads) if writes is None else writes
    leading = [dim for dim in array.dims if dim not in reads]
    kept = {*leading, *(dim for dim, size in writes.items() if size is None)}
    sizes = {
        dim: array.sizes[dim] if size is None else size
        for dim, size in writes.items()
        if size is not None or dim in array.dims
    }
    shapes = tuple(array.sizes.get(dim, 1) for dim in reads), tuple(sizes.values())
    run = partial(_run, kernel=kernel, leading=len(leading), shapes=shapes, settings=settings)
    data = array.variable.transpose(*leading, *reads, missing_dims="ignore").data
    if is_lazy(array):
        dtype = working_dtype(array.dtype) if dtype is None else np.dtype(dtype)
        data = _lazily(run, kernel, data, len(leading), keys, shapes[1], dtype)
    else:
        data = run(data, keys)
    lost = [name for name, coord in array.coords.items() if not kept.issuperset(coord.dims)]
    return xr.DataArray(data, array.drop_vars(lost).coords, (*leading, *sizes), array.name)

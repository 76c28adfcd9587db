"""The CUDA back end: the CPU back end's functions, on CuPy arrays.

Maps and bands stay on the GPU, and summaries come back as NumPy arrays.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xhos.core.cuda import device
from xhos.core.cuda.device import THREADS, launch, tiles
from xhos.core.pixels import require_finite, rounded_up

_SUM_BYTES = 8 * THREADS
#: Shared memory for a block's private histograms, which leaves room for several blocks at once.
_HISTOGRAM_BYTES = 16 * 1024
_STRIP = 1024


@contextmanager
def _finite() -> Iterator[Any]:
    """A flag for kernels to raise at an infinite pixel."""
    flag = device.library().zeros(1, np.int32)
    yield flag
    require_finite(not flag.get()[0])


def _planes(maps: Any) -> tuple[int, int]:
    size = maps.shape[-2] * maps.shape[-1]
    return maps.size // size, size


def _like(maps: Any, shape: tuple[int, ...] | None = None) -> Any:
    return device.library().empty(maps.shape if shape is None else shape, maps.dtype)


def _demeaned(maps: Any, fill: float) -> tuple[Any, Any]:
    """The maps less their means, and each plane's sum and number of observed pixels."""
    count, size = _planes(maps)
    moments, out = device.library().zeros((count, 2), np.float64), _like(maps)
    with _finite() as flag:
        launch("linear.footprint", tiles(count, size), maps, size, moments, flag, shared=_SUM_BYTES)
        launch(
            "linear.subtract", tiles(count, size), maps, size, moments, maps.dtype.type(fill), out
        )
    return out, moments


def demean(maps: Any) -> Any:
    return _demeaned(maps, np.nan)[0]


def mask(maps: Any, observed: np.ndarray) -> Any:
    (count, size), out = _planes(maps), _like(maps)
    launch("linear.mask", tiles(count, size), maps, size, observed, len(observed), out)
    return out


def mix(maps: Any, matrix: np.ndarray) -> Any:
    (count, size), out = _planes(maps), _like(maps)
    with _finite() as flag:
        launch(
            "linear.mix",
            tiles(count, size),
            maps,
            size,
            matrix.astype(maps.dtype),
            len(matrix),
            out,
            flag,
        )
    return out


def rebin(maps: Any, factor: int) -> Any:
    *leading, ny, nx = maps.shape
    out = _like(maps, (*leading, ny // factor, nx // factor))
    count, size = _planes(out)
    with _finite() as flag:
        launch("linear.rebin", tiles(count, size), maps, size, nx // factor, factor, out, flag)
    return out


def add_noise(maps: Any, keys: np.ndarray, sigma: np.ndarray) -> Any:
    (count, size), out = _planes(maps), _like(maps)
    launch(
        "noise.add_noise",
        tiles(count, size),
        maps,
        size,
        keys,
        sigma.astype(maps.dtype),
        len(sigma),
        out,
    )
    return out


def starlet(maps: Any, bands: int, border: Any) -> Any:
    *leading, ny, nx = maps.shape
    (count, size), margin = _planes(maps), 2**bands
    out = _like(maps, (*leading, bands + 1, ny, nx))
    padded = (np.pad(np.arange(n, dtype=np.int32), margin, border) for n in (ny, nx))
    grid = (*map(device.library().asarray, padded), margin, bands)

    shared = _SUM_BYTES + 2 * size * maps.dtype.itemsize
    if shared <= device.shared_bytes():
        with _finite() as flag:
            launch("starlet.patch", count, maps, ny, nx, *grid, out, flag, shared=shared)
        return out

    (fine, moments), smooth = _demeaned(maps, 0.0), _like(maps)
    width = min(nx, _STRIP)
    for level in range(bands):
        shared = (width + 4 * min(2**level, width)) * maps.dtype.itemsize
        arguments = (fine, ny, nx, width, *grid, level, moments, smooth, out)
        launch("starlet.strip", count * ny * -(-nx // width), maps, *arguments, shared=shared)
        fine, smooth = smooth, fine
    return out


def _histogram(
    kind: str, bands: Any, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    samples, channels, stored, ny, nx = bands.shape
    bins = edges.shape[-1] - 1
    levels = edges * sigma[..., None]
    if clamp:
        levels[..., [0, -1]] = -np.inf, np.inf
    binning = rounded_up(levels, bands.dtype), bins, sigma.astype(bands.dtype)
    layout = channels, stored, use.astype(np.int32), len(use)

    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    if kind == "joint":
        pairs = np.column_stack(np.triu_indices(channels, 1)).astype(np.int32)
        name, shape, cells = "joint", (len(pairs), len(use), bins, bins), bins**2
        arguments = (*layout, pairs, *binning)
    else:
        name, shape, cells = "single", (channels, len(use), bins), bins
        arguments = (nx, *layout, *binning, ("l1", "peaks", "counts").index(kind))
    copies = min(32, 1 << (_HISTOGRAM_BYTES // (8 * cells)).bit_length() >> 1)
    totals = device.library().zeros((samples, *shape), np.float64)
    with _finite() as flag:
        blocks = tiles(totals.size // cells, ny * nx)
        launch(
            f"histograms.{name}",
            blocks,
            bands,
            ny * nx,
            *arguments,
            copies,
            totals,
            flag,
            shared=8 * cells * copies,
        )
    return totals.astype(np.int32 if kind in ("peaks", "counts") else bands.dtype).get()


def l1(bands: Any, **settings: Any) -> np.ndarray:
    return _histogram("l1", bands, **settings)


def peaks(bands: Any, **settings: Any) -> np.ndarray:
    return _histogram("peaks", bands, **settings)


def counts(bands: Any, **settings: Any) -> np.ndarray:
    return _histogram("counts", bands, **settings)


def joint_l1(bands: Any, **settings: Any) -> np.ndarray:
    return _histogram("joint", bands, **settings)


def spectra(
    maps: Any, positions: np.ndarray, weights: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    samples, channels, ny, nx = maps.shape
    pairs = np.column_stack(np.triu_indices(channels)).astype(np.int32)
    out = _like(maps, (samples, len(pairs), len(starts) - 1))
    if samples:
        cupy = device.library()
        modes = cupy.ascontiguousarray(cupy.fft.rfft2(_demeaned(maps, 0.0)[0])).view(maps.dtype)
        layout = ny * nx, modes, ny * (nx // 2 + 1), channels, pairs
        binning = positions.astype(np.int32), weights, starts.astype(np.int32), len(starts) - 1
        launch(
            "spectra.band_powers",
            samples * len(pairs),
            maps,
            *layout,
            *binning,
            out,
            shared=_SUM_BYTES,
        )
    return out.get()

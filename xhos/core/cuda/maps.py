"""Launching the kernels from maps to maps."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xhos.core import gaussians, rings
from xhos.core.cuda import device
from xhos.core.cuda.device import THREADS, launch, tiles
from xhos.core.pixels import UNSEEN_BELOW, require_finite, require_whole

SUM_BYTES = 8 * THREADS
_STRIP = 1024


@contextmanager
def finite() -> Iterator[Any]:
    """A flag for kernels to raise at an infinite pixel."""
    flag = device.library().zeros(1, np.int32)
    yield flag
    require_finite(not flag.get()[0])


def _planes(maps: Any) -> tuple[int, int]:
    size = maps.shape[-2] * maps.shape[-1]
    return maps.size // size, size


def _like(maps: Any, shape: tuple[int, ...] | None = None) -> Any:
    return device.library().empty(maps.shape if shape is None else shape, maps.dtype)


def demeaned(maps: Any, fill: float) -> tuple[Any, Any]:
    """The maps less their means, and each plane's sum and number of observed pixels."""
    count, size = _planes(maps)
    moments, out = device.library().zeros((count, 2), np.float64), _like(maps)
    with finite() as flag:
        launch("linear.footprint", tiles(count, size), maps, size, moments, flag, shared=SUM_BYTES)
        launch(
            "linear.subtract", tiles(count, size), maps, size, moments, maps.dtype.type(fill), out
        )
    return out, moments


def demean(maps: Any, fill: float = np.nan) -> Any:
    return demeaned(maps, fill)[0]


def mask(maps: Any, observed: np.ndarray) -> Any:
    (count, size), out = _planes(maps), _like(maps)
    launch("linear.mask", tiles(count, size), maps, size, observed, len(observed), out)
    return out


def weigh(bands: Any, gains: np.ndarray) -> Any:
    return bands * device.library().asarray(gains.astype(bands.dtype))


def mix(maps: Any, matrix: np.ndarray) -> Any:
    out = _like(maps, (len(maps), matrix.shape[1], *maps.shape[2:]))
    (count, size), weights = _planes(out), matrix.astype(maps.dtype)
    with finite() as flag:
        launch("linear.mix", tiles(count, size), maps, size, weights, *matrix.shape, out, flag)
    return out


def rebin(maps: Any, factor: int) -> Any:
    *leading, ny, nx = maps.shape
    out = _like(maps, (*leading, ny // factor, nx // factor))
    count, size = _planes(out)
    with finite() as flag:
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


def shaped_noise(
    maps: Any, keys: np.ndarray, sigma: np.ndarray, depth: np.ndarray, nested: bool
) -> Any:
    cupy = device.library()
    noise = rings.from_rings(add_noise(cupy.zeros(maps.shape, maps.dtype), keys, sigma), nested)
    return maps + noise * cupy.asarray(depth.astype(maps.dtype))


def fourier_mix(maps: Any, gains: np.ndarray) -> Any:
    cupy, seen = device.library(), np.all(maps > UNSEEN_BELOW, axis=2, keepdims=True)
    require_finite(not np.any(np.isinf(maps)))
    require_whole(maps.shape[2] > 1 or bool(np.all(seen)))
    modes = cupy.fft.rfft2(np.where(seen, maps, maps.dtype.type(0)))
    modes = np.sum(modes[:, :, None] * cupy.asarray(gains.astype(maps.dtype)), axis=3)
    return np.where(seen, cupy.fft.irfft2(modes, maps.shape[-2:]), maps.dtype.type(np.nan))


def starlet(maps: Any, bands: int, border: Any) -> Any:
    *leading, ny, nx = maps.shape
    (count, size), margin = _planes(maps), 2**bands
    out = _like(maps, (*leading, bands + 1, ny, nx))
    padded = (np.pad(np.arange(n, dtype=np.int32), margin, border) for n in (ny, nx))
    grid = (*map(device.library().asarray, padded), margin, bands)

    shared = SUM_BYTES + 2 * size * maps.dtype.itemsize
    if shared <= device.shared_bytes():
        with finite() as flag:
            launch("starlet.patch", count, maps, ny, nx, *grid, out, flag, shared=shared)
        return out

    (fine, moments), smooth = demeaned(maps, 0.0), _like(maps)
    width = min(nx, _STRIP)
    for level in range(bands):
        shared = (width + 4 * min(2**level, width)) * maps.dtype.itemsize
        arguments = (fine, ny, nx, width, *grid, level, moments, smooth, out)
        launch("starlet.strip", count * ny * -(-nx // width), maps, *arguments, shared=shared)
        fine, smooth = smooth, fine
    return out


def filter_bank(maps: Any, sigmas: tuple[float, ...]) -> Any:
    *leading, ny, nx = maps.shape
    (count, size), levels = _planes(maps), gaussians.cascade(sigmas)
    margin, out = gaussians.margin(levels), _like(maps, (*leading, len(sigmas) + 1, ny, nx))
    padded = (np.pad(np.arange(n, dtype=np.int32), margin, "symmetric") for n in (ny, nx))
    axes = list(zip((ny, nx), (nx, 1), map(device.library().asarray, padded), strict=True))
    fine = centred = demeaned(maps, 0.0)[0]
    holes = np.where(maps > UNSEEN_BELOW, maps.dtype.type(0), maps.dtype.type(np.nan))
    for level, passes in enumerate(levels):
        smooth = fine
        for (gap, weights), axis in itertools.product(passes, axes):
            source, smooth = smooth, _like(maps)
            taps = margin, gap, weights.astype(maps.dtype)
            launch("starlet.seven_taps", tiles(count, size), source, size, *axis, *taps, smooth)
        out[..., level, :, :], fine = fine - smooth + holes, smooth
    out[..., -1, :, :] = maps - centred + fine + holes
    return out


def products(maps: Any, first: list[int], second: list[int]) -> Any:
    centred = demean(maps)
    return np.concatenate([maps, centred[:, first] * centred[:, second]], axis=1)


def convolutions(maps: Any, first: list[int], second: list[int], taper: np.ndarray) -> Any:
    cupy = device.library()
    modes = cupy.fft.rfft2(demeaned(maps, 0.0)[0] * cupy.asarray(taper.astype(maps.dtype)))
    crossed = cupy.fft.irfft2(modes[:, first] * modes[:, second], taper.shape)
    seen, blank = maps > UNSEEN_BELOW, maps.dtype.type(np.nan)
    return np.concatenate([maps, np.where(seen[:, first] & seen[:, second], crossed, blank)], 1)

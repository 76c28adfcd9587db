"""Patches per second on a GPU, beside plain ``cupyx.scipy.ndimage`` and ``bincount``.

Run as ``python tests/benchmarks/gpu.py``. It needs only CuPy and xarray beside xhos. The maps start
on the device, and both routes end with the summaries on the host.
"""

import itertools
import time

import numpy as np

import xhos
from xhos.core.cuda import device

PATCHES, SIGMA_E, N_GAL, PIXEL = 16_384, 0.26, 10, 7.5
SIGMA = SIGMA_E / (N_GAL**0.5 * PIXEL)


def ours(maps):
    bands = maps.hos.add_noise(SIGMA_E, N_GAL, seed=1).hos.starlet()
    return bands.hos.l1(np.linspace(-5, 5, 41)).values, bands.hos.joint_l1(
        np.linspace(-5, 5, 11)
    ).values


def baseline(xp, ndimage, maps):
    def histogram(index, weights, bins):
        count = index[..., 0, 0].size
        index = index.reshape(count, -1) + bins * xp.arange(count, dtype=xp.int32)[:, None]
        return xp.bincount(index.ravel(), weights.ravel(), count * bins).reshape(
            len(maps), -1, bins
        )

    fine = maps + SIGMA * xp.random.default_rng(1).standard_normal(maps.shape, dtype=xp.float32)
    l1, joint = [], []
    for j, gain in enumerate([0.890796, 0.200664, 0.085508, 0.041217]):
        taps = np.zeros(4 * 2**j + 1, np.float32)
        taps[:: 2**j] = np.array([1, 4, 6, 4, 1]) / 16
        smooth = ndimage.convolve1d(fine, xp.asarray(taps), axis=-1, mode="mirror")
        smooth = ndimage.convolve1d(smooth, xp.asarray(taps), axis=-2, mode="mirror")
        nu, fine = (fine - smooth) / (SIGMA * gain), smooth
        index, size = ((nu + 5) * 4).clip(0, 39).astype(xp.int32), abs(nu)
        l1.append(histogram(index, size, 40))
        index //= 4
        pairs = itertools.combinations(range(4), 2)
        cells = [
            histogram(10 * index[:, a] + index[:, b], (size[:, a] + size[:, b]) / 2, 100)
            for a, b in pairs
        ]
        joint.append(xp.concatenate(cells, axis=1))
    return xp.stack(l1, axis=2), xp.stack(joint, axis=2)


def rate(function):
    """Patches per second in the best of six runs, and the result, whose fetch waits for the GPU."""
    best = np.inf
    for _ in range(6):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return PATCHES / best, result


def main():
    cupy = device.library()
    from cupyx.scipy import ndimage

    array = 0.005 * cupy.random.default_rng(0).standard_normal(
        (PATCHES, 4, 80, 80), dtype=cupy.float32
    )
    maps = xhos.flat_maps(array, PIXEL)
    fast, found = rate(lambda: ours(maps))
    plain, expected = rate(lambda: [part.get() for part in baseline(cupy, ndimage, array)])
    for a, b in zip(found, expected, strict=True):  # the noise differs, so only the means agree
        np.testing.assert_allclose(
            a.mean(axis=0).ravel(), b.mean(axis=0).ravel(), atol=0.01 * b.max()
        )
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    print(f"xhos {fast:,.0f} patches/s; baseline {plain:,.0f} patches/s; {fast / plain:.1f}×")


if __name__ == "__main__":
    main()

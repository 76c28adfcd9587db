"""The accessor's speed on one thread, as ratios to plain SciPy and NumPy in the same run.

Run as ``python tests/benchmarks/kernels.py``. With wl-stats-torch installed, it is timed too.
"""

import importlib.util
import itertools
import time
from functools import partial

import dask
import numpy as np
from scipy import ndimage

import xhos

SIGMA = np.float32([0.890796, 0.200664, 0.085508, 0.041217])
BINS = {"l1": 40, "peaks": 40, "joint_l1": 10}
SHAPES = [(256, 4, 80, 80), (1, 4, 512, 512)]


def seconds(*functions, repeats=7):
    """Each function's best time. They take turns, so that drift in the machine hits all alike."""
    best = np.full(len(functions), np.inf)
    for _, (i, function) in itertools.product(range(repeats), enumerate(functions)):
        start = time.perf_counter()
        function()
        best[i] = min(best[i], time.perf_counter() - start)
    return best


def histogram(index, weights, bins):
    """One ``bincount`` over all maps of a (…, y, x) batch."""
    count = index[..., 0, 0].size
    index = index.reshape(count, -1) + bins * np.arange(count)[:, None]
    return np.bincount(index.ravel(), weights.ravel(), count * bins)


def baseline(maps, statistic):
    """``convolve1d`` and ``bincount`` in float32, over the whole batch at once."""
    bins, fine, out = BINS[statistic], maps, []
    for j, sigma in enumerate(SIGMA):
        taps = np.zeros(4 * 2**j + 1, np.float32)
        taps[:: 2**j] = np.array([1, 4, 6, 4, 1]) / 16
        smooth = ndimage.convolve1d(fine, taps, axis=-1, mode="mirror")
        smooth = ndimage.convolve1d(smooth, taps, axis=-2, mode="mirror")
        nu, fine = (fine - smooth) / sigma, smooth
        index = ((nu + 5) * (bins / 10)).astype(np.intp).clip(0, bins - 1)
        if statistic == "l1":
            out.append(histogram(index, np.abs(nu), bins))
        elif statistic == "peaks":
            windows = np.lib.stride_tricks.sliding_window_view(nu, (3, 3), (-2, -1))
            others = [windows[..., a, b] for a, b in np.ndindex(3, 3) if (a, b) != (1, 1)]
            is_peak = np.all([windows[..., 1, 1] > other for other in others], axis=0)
            out.append(histogram(index[..., 1:-1, 1:-1], is_peak, bins))
        else:
            size = np.abs(nu) / 2
            pairs = itertools.combinations(range(4), 2)
            cells = [
                histogram(index[:, a] * bins + index[:, b], size[:, a] + size[:, b], bins**2)
                for a, b in pairs
            ]
            out.append(np.stack([cell.reshape(len(maps), -1) for cell in cells], axis=1).ravel())
    return out


def accessor(maps, statistic):
    edges = np.linspace(-5, 5, BINS[statistic] + 1)
    return getattr(maps.hos.starlet().hos, statistic)(edges, SIGMA).values


def torch_l1(maps):
    import torch
    from wl_stats_torch import WLStatistics

    torch.set_num_threads(1)
    statistics = WLStatistics(n_scales=5, device=torch.device("cpu"), dtype=torch.float32)
    for image in torch.from_numpy(maps.reshape(-1, *maps.shape[-2:])):
        statistics.compute_wavelet_transform(image, torch.ones_like(image))
        statistics.compute_wavelet_l1_norms(n_bins=40, min_snr=-5, max_snr=5)


def main():
    dask.config.set(scheduler="synchronous")
    for shape in SHAPES:
        array = np.random.default_rng(0).standard_normal(shape, np.float32)
        eager = xhos.flat_maps(array, 7.5)
        lazy, per_band = eager.hos.chunk(), 1e9 / (4 * array.size)
        print(" × ".join(map(str, shape)), "(ns per pixel and band)")
        for statistic in BINS:
            ours, theirs = (
                accessor(eager, statistic)[:, :, 0].ravel(),
                baseline(array, statistic)[0],
            )
            np.testing.assert_allclose(ours, theirs, atol=2e-2 * theirs.max())
            calls = [partial(baseline, array), partial(accessor, eager), partial(accessor, lazy)]
            scipy, now, later = seconds(*(partial(call, statistic) for call in calls)) * per_band
            print(
                f"  {statistic:9} SciPy {scipy:5.1f}  eager {now:.2f} ({scipy / now:.1f}×)"
                f"  Dask {later:.2f} ({scipy / later:.1f}×)"
            )
        if importlib.util.find_spec("wl_stats_torch"):
            (torch,) = seconds(partial(torch_l1, array), repeats=2) * per_band
            now, later = seconds(*(partial(accessor, m, "l1") for m in (eager, lazy))) * per_band
            print(
                f"  l1        wl-stats-torch {torch:.0f}"
                f"  eager {torch / now:.0f}×  Dask {torch / later:.0f}×"
            )

        def philox(array=array):
            return array + 0.01 * np.random.Generator(np.random.Philox(0)).standard_normal(
                array.shape, np.float32
            )

        numpy, ours = seconds(philox, partial(eager.hos.add_noise, 0.26, 10, 0))
        print(f"  noise     {numpy / ours:.1f}× NumPy's Philox")


if __name__ == "__main__":
    main()

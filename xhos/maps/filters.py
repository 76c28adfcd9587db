"""What each starlet band passes: its response in ℓ, and its gain for white noise."""

from functools import cache

import numpy as np

from xhos.core.harmonics import smoothing
from xhos.maps.flat import Flat
from xhos.maps.geometry import Grid


@cache
def _flat_gains(bands: int) -> np.ndarray:
    fine = np.zeros(2 ** (bands + 2) + 1)
    fine[len(fine) // 2] = 1
    variances = []
    for j in range(bands):
        taps = zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True)
        smooth = np.sum([weight / 16 * np.roll(fine, shift << j) for shift, weight in taps], axis=0)
        # The 2-D kernels are outer products, so their inner products are squares of 1-D ones.
        variances.append((fine @ fine) ** 2 - 2 * (fine @ smooth) ** 2 + (smooth @ smooth) ** 2)
        fine = smooth
    return np.sqrt([*variances, (fine @ fine) ** 2])


@cache
def responses(grid: Grid, bands: int) -> tuple[np.ndarray, np.ndarray]:
    """Multipoles, and the (band, ℓ) share of their power that each band keeps."""
    if not isinstance(grid, Flat):
        smooth = np.zeros((bands + 1, 3 * grid.nside + 1))
        smooth[0] = 1
        for level in range(1, bands + 1):
            gains = smoothing(grid.nside, level)
            smooth[level, : len(gains)] = gains
        return np.arange(smooth.shape[1], dtype=float), np.diff(smooth, axis=0, append=0) ** 2
    k = np.geomspace(2.0**-bands / 20, np.sqrt(2) * np.pi, 2000)[:, None]
    angles = np.linspace(0, np.pi / 4, 17)
    kx, ky = k * np.cos(angles), k * np.sin(angles)
    on_grid = kx <= np.pi * (1 + 1e-9)
    steps = [(np.cos(kx * 2**j / 2) * np.cos(ky * 2**j / 2)) ** 4 for j in range(bands)]
    smooth = np.cumprod([np.ones_like(kx), *steps], axis=0)
    power = np.mean(np.diff(smooth, axis=0, append=0) ** 2, axis=-1, where=on_grid)
    return k[:, 0] / grid.pixel_radians, power


@cache
def half_power_ranges(grid: Grid, bands: int) -> np.ndarray:
    """Per band, the (low, high) multipoles that keep half its peak power or more."""
    ell, power = responses(grid, bands)
    ranges = np.array([ell[band >= band.max() / 2][[0, -1]] for band in power])
    ranges[-1, 0] = 0
    return ranges


def noise_gains(grid: Grid, bands: int) -> np.ndarray:
    """The standard deviation of each band, coarse map last, for unit white noise."""
    if isinstance(grid, Flat):
        return _flat_gains(bands)
    ell, power = responses(grid, bands)
    shares = (2 * ell + 1) / grid.shape[1]
    variances = power @ shares
    variances[0] += 1 - shares.sum()  # the modes beyond the transform's reach stay in band 1
    return np.sqrt(variances)

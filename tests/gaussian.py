"""A Gaussian field whose exact posterior is known, for tests and benchmarks.

Two channels see one periodic field, of power exp(amplitude)·(k/K)^slope, through their own noise.
"""

import numpy as np

import xhos

PRIOR = {"amplitude": (-1.0, 1.0), "slope": (-2.5, -0.5)}
PIVOT = 0.2


def _power(amplitude, slope, side):
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    k[0, 0] = PIVOT
    return np.exp(amplitude)[..., None, None] * (k / PIVOT) ** slope[..., None, None]


def simulate(count, side, seed):
    """Noiseless maps, with parameters drawn from the prior."""
    rng = np.random.default_rng(seed)
    theta = {name: rng.uniform(*span, count) for name, span in PRIOR.items()}
    modes = np.fft.fft2(rng.standard_normal((count, side, side)))
    field = np.fft.ifft2(modes * np.sqrt(_power(*theta.values(), side))).real.astype(np.float32)
    maps = xhos.flat_maps(np.stack([field, field], axis=1), 1)
    coords = {name: ("sample", values) for name, values in theta.items()}
    return maps.assign_coords(sample=seed * 10**6 + np.arange(count), **coords)


def add_noise(maps):
    return maps.hos.add_noise(1, 1, seed=1)


def exact_widths(noisy):
    """(sample, parameter) standard deviations. The channels' mean holds all the information."""
    side = noisy.sizes["x"]
    grid = np.meshgrid(*(np.linspace(*span, 241)[1::2] for span in PRIOR.values()), indexing="ij")
    points = np.reshape(grid, (2, -1))
    total = (_power(*points, side) + 1 / 2).reshape(points.shape[1], -1)[:, 1:]
    seen = np.abs(np.fft.fft2(noisy.mean("channel").values)) ** 2 / side**2
    log_l = -(seen.reshape(len(seen), -1)[:, 1:] @ (1 / total).T + np.log(total).sum(axis=1)) / 2
    weights = np.exp(log_l - log_l.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return np.sqrt(weights @ points.T**2 - (weights @ points.T) ** 2)

"""The leak checks on an exact posterior, and the share of variance at the largest scales."""

import numpy as np
import xarray as xr
from scipy import special

import xhos
from planted import SOUND
from xhos.diagnostics.leaks import LARGEST_SHARE

TRIALS = 100
STATED = {
    "leak: constant": "at most 0.5%",
    "leak: rotation": "at most 0.5%",
    "leak: place": "at most 0.5%",
    "largest scales": "none; it marks a measured share of over 10%",
}
#: Held-out cosmologies, and the mocks of each that a recipe's leak checks read.
HELD_OUT = {"quickstart": (120, 4), "survey": (450, 1)}
NAMES = ["a", "b", "c"]
#: Each leak moves the first parameter by this many of its widths (r.m.s.).
LEAK = 0.3
#: A quarter turn leaves the first pattern as it is, and changes the sign of the second.
ROUND = np.array([[1, 0, 0, 1], [0, -1, -1, 0], [0, -1, -1, 0], [1, 0, 0, 1]]) / 8**0.5
CROSSED = np.array([[0, 1, 1, 0], [-1, 0, 0, -1], [-1, 0, 0, -1], [0, 1, 1, 0]]) / 8**0.5


class Exact(xhos.Posterior):
    """For a uniform prior, and features whose logarithm is θ with Gaussian errors of ``widths``."""

    def __init__(self, widths):
        self.prior, self.widths = xhos.Prior(**dict.fromkeys(NAMES, (0, 1))), widths[:, None]

    def sample(self, x, draws=300, seed=0):
        centre = np.log(x)[:, None]
        low, high = (special.ndtr((edge - centre) / self.widths) for edge in (0, 1))
        shares = np.random.default_rng(seed).random((draws, len(NAMES)))
        values = centre + self.widths * special.ndtri(low + (high - low) * shares)
        return xr.DataArray(values, dims=("sample", "draw", "parameter"))


def findings(cosmologies, repeats, seed, leak=None, new_noise=True):
    """The leak checks of an analysis that reads nothing unobservable, or only ``leak``.

    The mocks of a cosmology are neighbouring patches with some cosmic variance in common. The noise
    is three times as high at the poles. Without ``new_noise`` it is the same at each call of the
    chain, as that of ``add_noise`` is.
    """
    rng = np.random.default_rng(seed)
    theta, shared, place = (
        np.repeat(values, repeats, axis=0)
        for values in (
            rng.random((cosmologies, 3)),
            rng.standard_normal((cosmologies, 3)),
            rng.random((cosmologies, 2)),
        )
    )
    height = 2 * place[:, 1] - 1
    widths = 0.04 * np.outer(1 + 2 * height**2, [1, 2, 4])
    signal = theta + 0.6 * widths * shared
    if leak == "place":
        signal[:, 0] += LEAK * widths[:, 0] * height * 3**0.5
    maps = xhos.flat_maps(signal[..., None, None] * ROUND + CROSSED, 7.5)
    coords = dict(zip(NAMES, theta.T, strict=True))
    coords |= {"lon": 360 * place[:, 0], "lat": np.degrees(np.arcsin(height))}
    maps = maps.assign_coords({name: ("sample", values) for name, values in coords.items()})

    def chain(maps):
        noise = (rng if new_noise else np.random.default_rng([seed, 1])).normal(0, 0.8 * widths)
        logs = np.sum(maps.values * ROUND, (2, 3)) + noise
        first = maps.values[:, 0]
        if leak == "constant":
            logs[:, 0] += LEAK * widths[:, 0] * first.mean((1, 2)) / first.std((1, 2))
        if leak == "rotation":
            logs[:, 0] += LEAK * widths[:, 0] * (np.sum(first * CROSSED, (1, 2)) - 1) / 2
        return np.exp(logs)

    return maps.hos.leaks(Exact(widths), chain).to_pandas()


def largest_scales(count, seed):
    """Verdicts on skewed patches with a lensing-like spectrum, alone and with a wider wave."""
    rng = np.random.default_rng(seed)
    waves = np.hypot(*np.meshgrid(np.fft.fftfreq(32), np.fft.rfftfreq(32), indexing="ij"))
    modes = np.fft.rfft2(rng.standard_normal((count, 32, 32))) / np.sqrt(waves + 0.02)
    fields = np.fft.irfft2(modes)[:, :20, :20]
    fields = np.exp(0.5 * fields / fields.std())
    tilts = rng.standard_normal((count, 1, 1)) * np.linspace(-1, 1, 20)
    tilted = fields + 0.5 * fields.std() * tilts / tilts.std()
    shares = xhos.flat_maps(np.stack([fields, tilted], axis=1), 7.5).hos.largest_scales()
    return ["marked" if share > LARGEST_SHARE else "pass" for share in shares.values]


def trial(size, seed):
    cosmologies, repeats = HELD_OUT[size]
    results = {}
    for check in ("constant", "rotation", "place"):
        for case, leak in ((SOUND, None), (f"moves one parameter by {LEAK} widths", check)):
            # With the same noise, this statistic would not move at all under a turn.
            table = findings(cosmologies, repeats, seed, leak, new_noise=check == "rotation")
            results[f"leak: {check}", case] = table["verdict"][check]
    plain, tilted = largest_scales(cosmologies * repeats, seed)
    results["largest scales", SOUND] = plain
    results["largest scales", "a fifth of the variance from outside the patch"] = tilted
    return results

"""A summary with a known mean and scatter, for the checks of the likelihood and the null tests.

It has four redshift bins and three bands. Its mean is curved, and its noise is skewed, correlated
and grows with the signal. Each band of each bin also has two tail bins, which are seldom filled.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import xarray as xr

from xhos.inference.likelihood.covariance import added_variance

NAMES = ["a", "b", "c"]
NUISANCES = [f"{kind}{i}" for kind in ("m", "dz") for i in range(1, 5)] + ["baryon_strength"]
#: How often the two tail bins of a band are filled.
TAIL_RATES = (3e-3, 1e-6)
#: The shape of the gamma distribution of the noise, whose skewness is 2/√shape = 0.5.
SHAPE = 16


@dataclass(frozen=True)
class Survey:
    """Every parameter is uniform from −1 to 1, and the mocks have 0 for those in ``NAMES``."""

    cosmologies: int
    realisations: int
    mocks: int
    names: list[str]
    bins: np.ndarray
    bands: np.ndarray
    slopes: np.ndarray
    root: np.ndarray

    @property
    def features(self):
        """How many there are without the tail bins, which come last."""
        return len(self.root)

    def mean(self, theta):
        return 30 * np.exp(theta @ self.slopes / 30)

    def theta(self, rng, count):
        return rng.uniform(-1, 1, (count, len(self.names)))

    def design(self, rng):
        return self.theta(rng, self.cosmologies).repeat(self.realisations, axis=0)

    def fiducial(self, rng, count=None):
        theta = self.theta(rng, count or self.mocks)
        theta[:, : len(NAMES)] = 0
        return theta

    def values(self, rng, theta):
        mean = self.mean(theta)
        noise = (rng.standard_gamma(SHAPE, mean.shape) - SHAPE) / SHAPE**0.5 @ self.root.T
        tails = rng.random((len(theta), 24)) < np.repeat(TAIL_RATES, 12)
        heights = rng.uniform(0.9, 1.1, tails.shape) * np.repeat([4.5, 5.5], 12)
        return np.hstack([mean + noise * mean / 30, tails * heights])

    def labelled(self, values, theta):
        coords = {name: ("sample", theta[:, i]) for i, name in enumerate(self.names)}
        channels = ("feature", (self.bins + 1).astype(str).astype(object))
        coords |= {"channel_i": channels, "channel_j": channels}
        coords["ell_high"] = ("feature", 100.0 * 2**self.bands)
        coords["frame"] = ("feature", np.full(len(self.bins), "plain", object))
        coords["steps"] = ("feature", np.full(len(self.bins), "[]", object))
        return xr.DataArray(values, coords, ("sample", "feature"))

    def summary(self, rng, theta):
        return self.labelled(self.values(rng, theta), theta)

    @property
    def posterior(self):
        """At the fiducial, and linearised: the covariance of ``NAMES``, and the (parameter,
        feature) response of their means. It includes what a covariance from the mocks costs."""
        precision = np.linalg.inv(self.root @ self.root.T)
        precision /= added_variance(self.mocks, self.features, len(NAMES))
        curvature = self.slopes @ precision @ self.slopes.T + 3 * np.eye(len(self.names))
        covariance = np.linalg.inv(curvature)[: len(NAMES)]
        return covariance[:, : len(NAMES)], covariance @ self.slopes @ precision

    def offset(self, widths):
        """Added to a summary, this moves the posterior so far along its thinnest axis alone."""
        covariance, response = self.posterior
        variances, axes = np.linalg.eigh(covariance)
        slopes = self.slopes[: len(NAMES)]
        step = np.linalg.solve(response @ slopes.T, widths * variances[0] ** 0.5 * axes[:, 0])
        return np.concatenate([step @ slopes, np.zeros(24)])

    def with_artefact(self, values):
        """With a 9σ peak in a tail bin that hardly any simulation fills."""
        values = values.copy()
        values[:, -1] = 9
        return values


@cache
def survey(size):
    """The quickstart's 100 mocks allow a covariance of some 24 features."""
    *counts, names, each = {
        "quickstart": (800, 40, 100, NAMES, 2),
        "survey": (3000, 1, 600, NAMES + NUISANCES, 8),
    }[size]
    rng, places = np.random.default_rng(0), np.arange(12)
    places = np.concatenate([places.repeat(each), places, places])
    bins, bands = np.divmod(places, 3)
    count = 12 * each
    own_bin, own_band = bins[:count], bands[:count]
    slopes = rng.standard_normal((len(names), count)) / count**0.5
    # As for Ωm and σ8, a and b mostly set one amplitude. The nuisances are weaker.
    amplitude = (0.5 + own_bin / 3) * 12 / count**0.5
    slopes[:3] = slopes[:3] * [[3], [3], [5]] + np.outer([1, 1.2, 0], amplitude)
    correlation = 0.7 * np.eye(count) + 0.3 * (own_band[:, None] == own_band)
    return Survey(*counts, names, bins, bands, slopes, np.linalg.cholesky(correlation))

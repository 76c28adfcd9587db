"""Training examples all over the prior, from a suite with few cosmologies.

A network that is shown a few dozen cosmologies learns their list, not the trend between them. So
the features are reduced to their principal axes, a Gaussian process emulates the mean along each,
and the flow learns from examples that are drawn from it. They carry the simulations' scatter and
the emulator's own uncertainty, so the posterior widens where simulations are sparse.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from xhos.inference.covariance import added_variance, hartlap
from xhos.inference.examples import Examples

#: A suite is small if it has fewer cosmologies than this for training and validation together.
ENOUGH_COSMOLOGIES = 100
#: The number of examples that are drawn. Every eighth validates.
EXAMPLES = 2**15
#: There is one principal axis for every so many simulations, at most.
ROWS_PER_AXIS = 10
#: The most points that choose a Gaussian process's kernel, and that it then passes through.
_KERNEL_POINTS, _POINTS = 150, 1500
#: The scatter is measured in this many overlapping ranges of the amplitude.
_RANGES = 16


def principal_axes(theta: np.ndarray, x: np.ndarray, most: int) -> np.ndarray:
    """(feature, axis) weights, for the directions in which standardised features vary most.

    Each feature is first divided by its scatter about a linear fit in the parameters, so those
    that follow the parameters lead. Every axis has unit variance.
    """
    from sklearn.utils.extmath import randomized_svd

    x = x - x.mean(axis=0)
    terms = np.column_stack([np.ones(len(theta)), theta]).astype(x.dtype)
    scatter = (x - terms @ (np.linalg.pinv(terms) @ x)).std(axis=0).clip(0.1)
    count = max(1, min(most, x.shape[1], len(x) // ROWS_PER_AXIS))
    _, singular, axes = randomized_svd(x / scatter, count, random_state=0)
    varies = singular > 1e-4 * singular[0]
    return np.asarray(axes[varies].T / scatter[:, None] / singular[varies] * np.sqrt(len(x)))


@dataclass(frozen=True)
class _Emulated:
    """One axis: its ``mean`` and that mean's ``error`` at new points, and for the simulations their
    ``fitted`` mean and their ``residuals``, which are enlarged by what the fit took from them."""

    mean: np.ndarray
    error: np.ndarray
    fitted: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, theta: np.ndarray, values: np.ndarray, new: np.ndarray) -> "_Emulated":
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        points, point, repeats = np.unique(theta, axis=0, return_inverse=True, return_counts=True)
        means = np.bincount(point, values) / repeats
        noise = np.sum((values - means[point]) ** 2) / max(len(values) - len(points), 1) / repeats
        used = np.random.default_rng(0).permutation(len(points))[:_POINTS]

        # A trend, and smooth departures from it on no less than about a third of the prior.
        trend = kernels.ConstantKernel(1, (1e-4, 1e2)) * kernels.DotProduct(1, "fixed")
        smooth = kernels.RBF(np.full(theta.shape[1], 2.0), (0.5, 1e2))
        kernel = trend + kernels.ConstantKernel(1, (1e-4, 1e3)) * smooth
        kernel += kernels.WhiteKernel(0.01, (1e-7, 2))
        few = used[:_KERNEL_POINTS]
        with warnings.catch_warnings():  # a parameter without effect ends at its bound
            warnings.simplefilter("ignore", ConvergenceWarning)
            process = GaussianProcessRegressor(kernel, alpha=noise[few]).fit(
                points[few], means[few]
            )
        signal, noise = process.kernel_.k1, noise + process.kernel_.k2.noise_level
        precision = linalg.inv(signal(points[used]) + np.diag(noise[used]), assume_a="pos")
        pulls = precision @ means[used]

        mean, variance = [], []
        for part in np.array_split(new, -(-len(new) // 2048)):
            between = signal(part, points[used])
            mean.append(between @ pulls)
            variance.append(signal.diag(part) - np.vecdot(between @ precision, between))
        fitted = signal(points, points[used]) @ pulls
        leverage = np.zeros(len(points))
        leverage[used] = (1 - noise[used] * np.diag(precision)) / repeats[used]
        residuals = (values - fitted[point]) / np.sqrt(1 - leverage[point]).clip(1e-3)
        error = np.sqrt(np.concatenate(variance).clip(0))
        return cls(np.concatenate(mean), error, fitted[point], residuals)


def _scatter(axes: list[_Emulated], parameters: int, rng: np.random.Generator) -> np.ndarray:
    """(example, axis) noise with the covariance of the simulations of a like amplitude.

    The first axis measures the amplitude. The noise is raised for what a covariance from so few
    simulations leaves unknown, or the posterior would be too tight.
    """
    order = np.argsort(axes[0].fitted)
    residuals = np.column_stack([axis.residuals[order] for axis in axes])
    count, size = residuals.shape
    near = min(count, max(count // 4, 2 * ROWS_PER_AXIS * size))
    spare = max(near, size + 6)
    raised = added_variance(spare, size, parameters) / hartlap(spare, size)

    starts = np.linspace(0, count - near, _RANGES).round().astype(int)
    middles = axes[0].fitted[order][starts + near // 2]
    nearest = np.abs(axes[0].mean[:, None] - middles).argmin(axis=1)
    noise = np.empty((len(nearest), size))
    for position, start in enumerate(starts):
        local, rows = residuals[start : start + near], nearest == position
        covariance = raised * local.T @ local / near
        noise[rows] = rng.multivariate_normal(np.zeros(size), covariance, rows.sum(), "ignore")
    return noise


def emulated(
    theta: np.ndarray, x: np.ndarray, prior_draws: np.ndarray, size: int, seed: int
) -> tuple[np.ndarray, Examples, Examples]:
    """A linear compressor, and examples of its summaries.

    Parameters
    ----------
    theta, x : the simulations' (row, parameter) flow coordinates and (row, feature) scaled values.
    prior_draws : the (example, parameter) flow coordinates at which to emulate.
    size : the number of summaries. Those beyond the last principal axis are zero.

    Returns
    -------
    The (feature, summary) weights, and the examples for training and for validation.
    """
    rng, weights = np.random.default_rng(seed), principal_axes(theta, x, size)
    along_axes = (x @ weights).astype(float)
    centre = along_axes.mean(axis=0)
    axes = [_Emulated.of(theta.astype(float), v, prior_draws) for v in (along_axes - centre).T]
    means = [axis.mean + axis.error * rng.standard_normal(len(prior_draws)) for axis in axes]
    summaries = centre + np.column_stack(means) + _scatter(axes, theta.shape[1], rng)

    padding = [(0, 0), (0, size - len(axes))]
    summaries, points = np.pad(summaries, padding).astype("f4"), prior_draws.astype("f4")
    validates = rng.permutation(len(points)) % 8 == 0
    training, validation = (
        Examples(points[rows], summaries[rows], np.ones(rows.sum()))
        for rows in (~validates, validates)
    )
    return np.pad(weights, padding), training, validation

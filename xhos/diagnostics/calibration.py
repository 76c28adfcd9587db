"""Whether posteriors cover the truth as often as they claim, with errors and a verdict."""

import numpy as np
import xarray as xr
from scipy import stats

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics import scores
from xhos.diagnostics.draws import parameter_names, recorded_prior, select
from xhos.inference.design import cosmology_groups, has_truth, row_weights, truth
from xhos.inference.weights import effective_size
from xhos.maps import labels, noise_keys

LEVELS = np.linspace(0, 1, 41)
UNIFORM_SD = 12**-0.5
RESAMPLES = 2000

#: A test fails when it is off by more than its tolerance, and by more than chance allows.
COVERAGE_TOLERANCE = 0.05
RANK_SD_TOLERANCE = 0.015
#: The chance that a true posterior is off by more than chance allows, over all tests together.
FALSE_ALARM = 0.01
#: A pass needs this many cosmologies, and a 95% noise in the TARP curve below this.
MIN_COSMOLOGIES = 40
MAX_NOISE = 0.10
#: Below this many cosmologies the bootstrap itself cannot be trusted.
BOOTSTRAP_COSMOLOGIES = 10
MIN_GAIN = 0.05


def _mocks(draws: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The draws, truths, cosmology numbers and weights of the mocks that count."""
    names, leading = parameter_names(draws), draws.dims[:-2]
    if not has_truth(draws, names, leading):
        raise InputError(
            f"Calibration needs the true {checks.listing(names)} as coordinates of the draws. "
            "Sample for simulated mocks, such as posterior.unseen(x)."
        )
    rows = draws.isel(draw=0, parameter=0, drop=True)
    theta = truth(rows, names, leading)
    values = draws.values.reshape(len(theta), *draws.shape[-2:])
    if not (np.isfinite(values).all() and np.isfinite(theta).all()):
        raise InputError("The draws or their true values hold NaN or infinity. Drop those mocks.")
    fresh = np.ones(len(theta), bool)
    if "seen" in draws.coords:
        fresh = ~truth(rows, ["seen"], leading)[:, 0].astype(bool)
    if not fresh.any():
        raise InputError(
            "Training or validation saw all these cosmologies, so they cannot test calibration. "
            "Sample for posterior.unseen(x), and fit with test above zero."
        )

    prior, given = recorded_prior(draws)
    weights = np.zeros(len(theta))
    if prior is not None and set(prior.names) == set(names):
        weights[fresh] = row_weights(theta[fresh], prior.ordered(names), reweight=given)
    elif given:
        raise InputError("Calibration weights the mocks by the prior, so it needs every parameter.")
    else:
        weights[fresh] = 1 / fresh.sum()
    if not weights.any():
        raise InputError("None of these mocks lies inside the prior. Use posterior.unseen(x).")
    kept = weights > 0
    groups = cosmology_groups(rows, theta, leading)
    noise_keys.require_independent_rows(rows, leading, "mocks", groups)
    groups = np.unique(groups[kept], return_inverse=True)[1]
    return values[kept], theta[kept], groups, weights[kept]


class _Bootstrap:
    """Weighted means over mocks: as measured, and with whole cosmologies resampled."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> None:
        # Many cosmologies are pooled into 1,000 blocks, which bounds the work and changes no error.
        self._blocks, self._weights = rng.permutation(groups.max() + 1)[groups] % 1000, weights
        count = self._blocks.max() + 1
        self._counts = np.vstack(
            [np.ones(count), rng.multinomial(count, [1 / count] * count, RESAMPLES)]
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(1 + resample, …) means of (mock, …) values; the measured one comes first."""
        sums = np.zeros((self._counts.shape[1], *values.shape[1:]))
        np.add.at(sums, self._blocks, (values.T * self._weights).T)
        totals = self._counts @ np.bincount(self._blocks, self._weights)
        return (np.tensordot(self._counts, sums, 1).T / totals).T


def _verdict(
    faults: list[str], effective: float, noise: float, gain: float, error: float
) -> tuple[str, str]:
    few = f"{int(effective + 1e-6)} effective cosmologies"
    if effective < BOOTSTRAP_COSMOLOGIES:
        return "inconclusive", f"{few} are too few to judge; use {MIN_COSMOLOGIES} or more"
    if faults:
        return "fail", "; ".join(faults)
    if gain < max(MIN_GAIN, 3 * error):
        verdict = "uninformative" if error < MIN_GAIN else "inconclusive"
        return verdict, f"no sign of information beyond the prior: {gain:.2f} ± {error:.2f} nats"
    if effective < MIN_COSMOLOGIES or noise > MAX_NOISE:
        return "inconclusive", f"with {few} the coverage is known only to ±{noise:.2f}; use more"
    return "pass", f"coverage agrees with its claim, measured to ±{noise:.2f} on {few}"


def calibration(draws: xr.DataArray, seed: int = 0) -> xr.Dataset:
    """Test draws for many mocks against their true parameters.

    Dimensions such as ``arm`` hold other posteriors for the same mocks, and each gets its verdict.
    """
    draws = select(draws)
    names = parameter_names(draws)
    over_mocks = {"sample", *(dim for n in names if n in draws.coords for dim in draws[n].dims)}
    for dim in draws.dims[:-2]:
        if dim == "arm" or ("sample" in draws.dims and dim not in over_mocks):
            results = [calibration(draws.isel({dim: i}), seed) for i in range(draws.sizes[dim])]
            return xr.concat(results, dim, data_vars="all").assign_coords({dim: draws[dim].values})
    values, theta, groups, weights = _mocks(draws)
    rng = np.random.default_rng(checks.integer("seed", seed))
    resampled = _Bootstrap(groups, weights, rng)
    effective = effective_size(np.bincount(groups, weights))

    ranks = scores.sbc_ranks(values, theta, rng)
    uniform = np.column_stack([scores.tarp_levels(values, theta, rng), ranks])
    curves = resampled(uniform[..., None] <= LEVELS)
    deviation = np.abs(curves[0] - LEVELS).max(axis=-1)
    chance = np.abs(curves[1:] - curves[0]).max(axis=-1)
    noise = np.quantile(chance, 0.95, axis=0)
    rank_sd = np.sqrt(resampled((ranks - 0.5) ** 2))
    gain = resampled(scores.information_gains(values, theta, weights, rng))

    # Student's t widens the limits by what few cosmologies leave unknown of the errors themselves.
    alarm = FALSE_ALARM / (2 * len(names) + 1)
    sigmas = stats.t.isf(alarm / 2, max(effective / 2 - 1, 1))
    limits = np.quantile(chance, 1 - alarm, axis=0) * sigmas / stats.norm.isf(alarm / 2)
    tests = ["TARP coverage", *(f"the ranks of {name}" for name in names)]
    faults = [
        f"{test}: off by {off:.2f}"
        for test, off, limit in zip(tests, deviation, limits, strict=True)
        if off > max(COVERAGE_TOLERANCE, limit)
    ]
    faults += [
        f"{name} is {'over' if sd > UNIFORM_SD else 'under'}-confident: "
        f"rank s.d. {sd:.3f}, not {UNIFORM_SD:.3f}"
        for name, sd, error in zip(names, rank_sd[0], rank_sd[1:].std(axis=0), strict=True)
        if abs(sd - UNIFORM_SD) > max(RANK_SD_TOLERANCE, sigmas * error)
    ]
    verdict, reason = _verdict(faults, effective, noise[0], gain[0], gain[1:].std())
    return xr.Dataset(
        {
            "verdict": labels.text(verdict),
            "reason": labels.text(reason),
            "tarp_deviation": deviation[0],
            "tarp_noise": noise[0],
            "sbc_deviation": ("parameter", deviation[1:]),
            "sbc_noise": ("parameter", noise[1:]),
            "rank_sd": ("parameter", rank_sd[0]),
            "rank_sd_error": ("parameter", rank_sd[1:].std(axis=0)),
            "information_gain": gain[0],
            "information_gain_error": gain[1:].std(),
            "cosmologies": groups.max() + 1,
            "effective_cosmologies": effective,
            "mocks": len(theta),
            "tarp_coverage": ("level", curves[0, 0]),
            "sbc_coverage": (("parameter", "level"), curves[0, 1:]),
        },
        {"level": LEVELS, "parameter": labels.text(names)},
    )

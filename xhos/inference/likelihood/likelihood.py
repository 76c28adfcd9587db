"""The second route to a posterior: an emulated mean and a covariance, sampled by MCMC."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from xhos import checks
from xhos.checks import InputError
from xhos.inference import varied
from xhos.inference.design import Design, has_truth, truth
from xhos.inference.features import Features, finite_rows, row_labels
from xhos.inference.likelihood import covariance, gaussianity, mcmc
from xhos.inference.likelihood.covariance_scaling import Growth
from xhos.inference.likelihood.denoised_emulator import Axes
from xhos.inference.likelihood.emulator import Emulator, fit_emulator
from xhos.inference.likelihood.unweighted import Rarity, Unweighted
from xhos.inference.likelihood.validation import Validation
from xhos.inference.neural.settings import Training
from xhos.inference.observations import MAX_DRAWS, Trained, warn_of
from xhos.inference.priors.prior import Prior
from xhos.sources import nuisances
from xhos.summaries.vectors import vector

FAMILIES = ("gaussian", "student")
#: Draws that give the prior's covariance, for the checks.
_PRIOR_DRAWS = 1024


def _sharpness(mocks: int, features: int, fitted: int) -> float:
    """The factor on χ², under an unbiased precision, in the Gaussian family's −2 ln L."""
    added = covariance.added_variance(mocks, features, fitted)
    return (mocks - features + fitted - 1) / (mocks - features - 2) / added


@dataclass(eq=False, repr=False)
class Likelihood(Trained):
    """An explicit likelihood with its prior. ``checks`` says whether its parts can be trusted."""

    features: Features
    emulator: Emulator
    sampled: Prior  # over the parameters, and then all that is marginalised
    white: np.ndarray
    axes: Axes
    growth: Growth
    rarity: Rarity
    mocks: int
    family: str
    origin: str
    checks: xr.Dataset

    def __repr__(self) -> str:
        others = self.sampled.names[len(self.parameters) :]
        verdicts = (
            f"{n}: {self.checks[n].item()}" for n in ("covariance", "emulator", "gaussianity")
        )
        return (
            f"<xhos.Likelihood, {self.family}, over {', '.join(self.parameters)} "
            f"from {self.features.size} features and {self.mocks} mocks>\n"
            f"  marginalised: {checks.listing(others, 64)}\n  {'; '.join(verdicts)}"
        )

    def _log_likelihood(self, chi2: Any, library: Any) -> Any:
        """Percival et al.'s (2022) forms, whose widths match the scatter of the best fit."""
        n, size, fitted = self.mocks, self.white.shape[1], len(self.parameters)
        if self.family == "gaussian":
            return -chi2 * _sharpness(n, size, fitted) / 2
        added = covariance.added_variance(n, size, fitted)
        chi2 = chi2 / (covariance.hartlap(n, size) * (n - 1))
        return -library.log1p(chi2) * (fitted + 2 + (n - 2 + added) / added) / 2

    def _observed(self, x: Any) -> tuple[xr.DataArray, mcmc.Model, mcmc.Observed]:
        """Which observations are outliers, and each with the scatter at its own best fit."""
        x = self.features.match(vector(checks.instance("x", x, xr.DataArray, "a summary")))
        features = finite_rows(x)
        values, floor = self.axes.split(features @ self.white)
        model = mcmc.Model(self.sampled, self.emulator, self.axes.response, self._log_likelihood)
        modes, _ = model.best_fit(mcmc.Observed(values, np.ones_like(values), floor))
        best = model.mean(modes[:, 0])
        scatter = self.growth.scatter(best)
        least = floor + np.sum(((values - best) / scatter) ** 2, axis=1)
        rows = row_labels(x)
        far = least > 3 * stats.chi2.isf(1e-6, self.white.shape[1])
        far |= self.rarity(features) > self.rarity.simulated.max()
        warn_of(outside := rows.copy(data=far.reshape(rows.shape)))
        return outside, model, mcmc.Observed(values, scatter, floor)

    def sample(self, x: xr.DataArray, draws: int = 2000, seed: int = 0) -> xr.DataArray:
        """Draw (…, draw, parameter) for one observation or many, as ``Posterior.sample`` does.

        ``rhat`` is each observation's largest Gelman–Rubin ratio; under 1.02 its chains agree.
        """
        outside, model, data = self._observed(x)
        most = MAX_DRAWS // outside.size // len(model.prior.names)
        draws = checks.integer("draws", draws, 1, most)
        theta, rhat = mcmc.sample(model, data, draws, checks.integer("seed", seed))
        if (typical := np.median(rhat)) >= mcmc.MAX_RHAT:
            message = f"The chains disagree (R̂ = {typical:.3f}). Ask for more draws."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        found = self._labelled(theta[..., : len(self.parameters)], outside, self.origin)
        return found.assign_coords(rhat=(outside.dims, rhat.reshape(outside.shape)))


def _sampled_prior(x: xr.DataArray, design: Design, names: list[str]) -> Prior:
    """The prior over ``names``: the inferred parameters, and then those that are marginalised."""
    inferred = design.prior.names
    marginals = {name: varied.marginal(name, x) for name in names[len(inferred) :]}
    if design.is_prior:
        marginals |= {n: drawn for n, drawn in nuisances.marginals(x).items() if n in inferred}
    correlation = nuisances.correlation(x, names)
    if not design.is_prior:
        correlation[: len(inferred), : len(inferred)] = design.prior.to_dict()["correlation"]
    values = design.prior.extended(marginals).to_dict()
    values["correlation"] = correlation
    return Prior(**values)


def likelihood(
    simulations: xr.DataArray,
    mocks: xr.DataArray,
    parameters: str | Sequence[str],
    prior: Any = None,
    family: str = "student",
    seed: int = 0,
    test: float = 0.15,
) -> Likelihood:
    """A "student" or "gaussian" likelihood, whose ``sample`` runs MCMC.

    Its mean is emulated from these simulations, but for a ``test`` share of their cosmologies,
    and its covariance comes from ``mocks``. Their other nuisances are marginalised.
    """
    checks.choice("family", family, FAMILIES)
    x, settings = vector(simulations), Training(test=test)
    design, features = Design.of(x, parameters, prior), Features.of(x)
    mocks = features.match(vector(checks.instance("mocks", mocks, xr.DataArray, "a summary")))
    _, values = covariance.mock_rows(mocks)
    rows = np.concatenate(design.split(settings, checks.integer("seed", seed))[:2])
    fit = fit_emulator(x, design, rows)
    emulator, leading = fit.emulator, [dim for dim in mocks.dims if dim != "feature"]
    if missing := [name for name in emulator.parameters if not has_truth(mocks, [name], leading)]:
        raise InputError(
            f"The mocks have no coordinate {checks.listing(missing)}, which the simulations vary. "
            "Give the mocks their own values, fixed or drawn, with assign_coords."
        )
    sampled = _sampled_prior(x, design, emulator.parameters)

    theta = checks.finite("the mocks' parameters", truth(mocks, sampled.names, leading))
    at_mocks = emulator.monomials(theta)
    scatter = values - at_mocks @ emulator.coefficients
    scatter[:, ~covariance.often_varies(values)] = 0
    white = covariance.whitener(scatter)
    covariance.require_variation(white)
    gaussianity.require_enough(len(values))

    monomials, whitened = emulator.monomials(fit.theta), fit.values @ white
    axes = Axes.of(monomials, emulator.coefficients @ white, whitened, fit.weights)
    means, fiducial = monomials @ axes.response, np.mean(at_mocks @ axes.response[:, 0])
    growth = Growth.of(means[:, 0], axes.split(whitened)[0] - means, fiducial, axes.informative)
    axes = axes.turned(growth.rotation)
    validation = Validation(
        fit,
        white,
        axes,
        growth,
        _sharpness(len(values), white.shape[1], len(design.prior.names)),
        design.prior.names,
        np.atleast_2d(np.cov(sampled.sample(_PRIOR_DRAWS).values.T)),
    )
    return Likelihood(
        prior=design.prior,
        seen=np.unique(design.theta[rows], axis=0),
        features=features,
        emulator=emulator,
        sampled=sampled,
        white=white,
        axes=axes,
        growth=growth,
        rarity=Rarity.of(Unweighted.of(values, white), np.vstack([fit.values, values])),
        mocks=len(values),
        family=family,
        origin="the design" if design.is_prior else "given",
        checks=validation.checks(theta, values, scatter),
    )

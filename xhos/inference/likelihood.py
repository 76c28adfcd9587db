"""The second route to a posterior: an emulated mean and a covariance, sampled by MCMC."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.models import FIDUCIAL
from xhos.inference import covariance, mcmc
from xhos.inference.axes import Axes
from xhos.inference.design import Design, has_truth, truth
from xhos.inference.emulator import Emulator, fit_emulator
from xhos.inference.features import Features, finite_rows, row_labels
from xhos.inference.growth import Growth
from xhos.inference.observations import MAX_DRAWS, Trained, warn_of
from xhos.inference.priors import Prior
from xhos.inference.settings import Training
from xhos.maps import labels
from xhos.sources import nuisances
from xhos.summaries.vectors import vector

FAMILIES = ("gaussian", "student")
#: The emulator may miss the mocks' mean by this share of their scatter, r.m.s. once whitened.
MAX_OFFSET = 0.25
#: Held-out residuals may be this many times the mocks' scatter, in the median feature.
MAX_RESIDUAL = 1.3


@dataclass(eq=False, repr=False)
class Likelihood(Trained):
    """An explicit likelihood with its prior. ``checks`` says whether its parts can be trusted."""

    features: Features
    emulator: Emulator
    sampled: Prior  # over the parameters, and then all that is marginalised
    white: np.ndarray
    axes: Axes
    growth: Growth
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
        added = covariance.added_variance(n, size, fitted)
        chi2 = chi2 / (covariance.hartlap(n, size) * (n - 1))
        if self.family == "gaussian":
            return -chi2 * (n - size + fitted - 1) / added / 2
        return -library.log1p(chi2) * (fitted + 2 + (n - 2 + added) / added) / 2

    def _observed(self, x: Any) -> tuple[xr.DataArray, mcmc.Model, mcmc.Observed]:
        """Which observations are outliers, and each with the scatter at its own best fit."""
        x = self.features.match(vector(checks.instance("x", x, xr.DataArray, "a summary")))
        values, floor = self.axes.split(finite_rows(x) @ self.white)
        model = mcmc.Model(self.sampled, self.emulator, self.axes.response, self._log_likelihood)
        best = model.mean(model.best_fit(mcmc.Observed(values, np.ones_like(values), floor))[0])
        scatter = self.growth.scatter(best[:, 0])
        least = floor + np.sum(((values - best) / scatter) ** 2, axis=1)
        rows = row_labels(x)
        far = least > 3 * stats.chi2.isf(1e-6, self.white.shape[1])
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


def _sampled_prior(x: xr.DataArray, design: Design) -> Prior:
    """The prior, with every other known parameter that the simulations vary, as they vary it."""
    leading, drawn = [dim for dim in x.dims if dim != "feature"], nuisances.marginals(x)
    others = {}
    for name in (name for name in FIDUCIAL if has_truth(x, [name], leading)):
        if name == "H0" and "h" in design.prior.names:  # the same parameter in other units
            continue
        if name not in design.prior.names and np.ptp(x[name].values):
            others[name] = x[name].values.min(), x[name].values.max()
    drawn = {n: m for n, m in drawn.items() if design.is_prior or n not in design.prior.names}
    return design.prior.extended(others | drawn)


def _checked(emulator: Emulator, scatter: np.ndarray, white: np.ndarray) -> xr.Dataset:
    """From the mocks' (mock, feature) differences from the emulator."""
    converged, normal = covariance.convergence(scatter), covariance.normality(scatter)
    chance = 1 / len(scatter)
    offset = np.sqrt(max(np.mean((scatter.mean(axis=0) @ white) ** 2) - chance, 0))
    used = white.any(axis=1)
    relative = (emulator.errors.isel(feature=used) / scatter[:, used].std(axis=0, ddof=1)).median()
    worst = emulator.errors["feature"].values[np.nanargmin(normal["p"].values)]
    good = offset <= MAX_OFFSET and relative["residual"] <= MAX_RESIDUAL
    return xr.Dataset(
        {
            "covariance": converged["verdict"],
            "mocks": len(scatter),
            "features": white.shape[1],
            "widening": converged["widening"].values[-1],
            "unseen_chi2": converged["unseen_chi2"].values[-1],
            "emulator": labels.text("pass" if good else "fail"),
            "terms": len(emulator.terms),
            "offset": offset,
            "error": relative["error"],
            "residual": relative["residual"],
            "gaussianity": normal["verdict"],
            "non_gaussian": int((~normal["gaussian"]).sum()),
            "least_gaussian": labels.text(str(worst)),
        }
    )


def likelihood(
    simulations: xr.DataArray,
    mocks: xr.DataArray,
    parameters: Any,
    prior: Any = None,
    family: str = "student",
    seed: int = 0,
    test: float = Training.test,
) -> Likelihood:
    """An emulator from ``simulations``, and a covariance from ``mocks`` of one cosmology."""
    checks.choice("family", family, FAMILIES)
    x, settings = vector(simulations), Training(test=test)
    design, features = Design.of(x, parameters, prior), Features.of(x)
    mocks = features.match(vector(checks.instance("mocks", mocks, xr.DataArray, "a summary")))
    sampled, (_, values) = _sampled_prior(x, design), covariance.mock_rows(mocks)
    leading = [dim for dim in mocks.dims if dim != "feature"]
    if missing := [name for name in sampled.names if not has_truth(mocks, [name], leading)]:
        raise InputError(
            f"The mocks have no coordinate {checks.listing(missing)}. Give them the simulations' "
            "parameters and nuisances, fixed or drawn."
        )

    rows = np.concatenate(design.split(settings, checks.integer("seed", seed))[:2])
    theta = truth(x, sampled.names, [dim for dim in x.dims if dim != "feature"])
    emulator = fit_emulator(x, replace(design, theta=theta, prior=sampled), rows)
    at_mocks = emulator.monomials(truth(mocks, sampled.names, leading))
    scatter = values - at_mocks @ emulator.coefficients
    scatter[:, ~covariance.often_varies(values)] = 0
    white = covariance.whitener(scatter)
    verdicts = _checked(emulator, scatter, white)

    monomials, whitened = emulator.monomials(theta[rows]), finite_rows(x)[rows] @ white
    axes = Axes.of(monomials, emulator.coefficients @ white, whitened)
    means, fiducial = monomials @ axes.response, np.mean(at_mocks @ axes.response[:, 0])
    return Likelihood(
        prior=design.prior,
        seen=np.unique(design.theta[rows], axis=0),
        features=features,
        emulator=emulator,
        sampled=sampled,
        white=white,
        axes=axes,
        growth=Growth.of(means[:, 0], axes.split(whitened)[0] - means, fiducial),
        mocks=len(values),
        family=family,
        origin="the design" if design.is_prior else "given",
        checks=verdicts,
    )

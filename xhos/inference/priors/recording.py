"""What draws record of their prior, in the JSON coordinates ``prior`` and ``design_moments``."""

import json
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.inference.priors.prior import Prior
from xhos.inference.regression import products
from xhos.maps import labels


@dataclass(frozen=True)
class Moments:
    """The ``mean`` and ``covariance`` of the parameters ``names``, as plain lists."""

    names: list[str]
    mean: list[float]
    covariance: list[list[float]]

    @classmethod
    def of(cls, names: list[str], theta: np.ndarray) -> "Moments":
        """From (point, parameter) values."""
        covariance = np.atleast_2d(np.cov(theta.T, ddof=0))
        return cls(names, theta.mean(axis=0).tolist(), covariance.tolist())

    def centred_terms(self, theta: np.ndarray, most: int) -> np.ndarray:
        """(point, term) polynomials of ``theta`` that average to zero over the distribution.

        They are of second order, or of first, or there are none: the highest order that has no
        more than ``most`` terms.
        """
        widths = np.sqrt(np.diag(self.covariance))
        linear = (theta - self.mean) / widths
        i, j = np.triu_indices(len(widths))
        if len(widths) + len(i) <= most:
            correlation = np.array(self.covariance)[i, j] / (widths[i] * widths[j])
            return np.hstack([linear, products(linear) - correlation])
        if len(widths) <= most:
            return linear
        return linear[:, :0]


def coordinates(prior: Prior, origin: str, design: np.ndarray) -> dict[str, np.ndarray]:
    """The coordinates for draws under a prior whose ``origin`` is "given" or "the design".

    ``design`` holds the (cosmology, parameter) points that were trained on.
    """
    records: dict[str, object] = {"prior": {"from": origin, "prior": prior.to_dict()}}
    if origin != "given":
        moments = Moments.of(prior.names, design)
        records["design_moments"] = {
            "names": moments.names,
            "mean": moments.mean,
            "covariance": moments.covariance,
        }
    return {name: labels.text(json.dumps(record)) for name, record in records.items()}


def recorded_prior(draws: xr.DataArray) -> tuple[Prior | None, bool]:
    """The prior that the draws were made under, if known, and whether it was given explicitly."""
    if "prior" not in draws.coords:
        return None, False
    text = labels.read(draws, "prior").item()
    try:
        record = json.loads(text)
        return Prior(**record["prior"]), record["from"] == "given"
    except (ValueError, TypeError, KeyError):
        raise InputError(
            "The coordinate 'prior' is the record that a posterior puts on its draws. Drop it from "
            "draws of your own."
        ) from None


def recorded_moments(draws: xr.DataArray, names: list[str]) -> Moments | None:
    """Those of the prior that was given, or of the design that stood for one; None if unknown."""
    prior, is_given = recorded_prior(draws)
    if prior is not None and is_given:
        return Moments.of(names, prior.ordered(names).sample(2**14).values)
    if "design_moments" not in draws.coords or draws["design_moments"].dims:
        return None
    record = json.loads(draws["design_moments"].item())
    return Moments(record["names"], record["mean"], record["covariance"])

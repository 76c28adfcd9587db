"""Priors: a distribution per parameter, optionally correlated and cut by polygons."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import special, stats

from xhos import checks
from xhos.checks import InputError
from xhos.inference.priors import outlines
from xhos.sources.distributions import FORMS, described, frozen, written


class Prior:
    """A prior over named parameters, apart from any set of simulations.

    Each marginal is ``(low, high)``, a Gaussian ``{"mean": …, "sd": …}`` with optional ``low`` and
    ``high``, or a continuous ``scipy.stats`` distribution. ``correlation`` ties them by a Gaussian
    copula, in the order given. Each of ``polygons`` maps two parameters to its corners' values,
    and only its inside is kept.
    """

    def __init__(
        self,
        *,
        correlation: Any = None,
        polygons: Sequence[Mapping[str, Sequence[float]]] = (),
        **marginals: Any,
    ) -> None:
        self.names = list(marginals)
        self._marginals = {name: described(name, given) for name, given in marginals.items()}
        self._frozen = [frozen(name, marginal) for name, marginal in self._marginals.items()]
        size = len(self.names)
        self._correlation = (
            np.eye(size) if correlation is None else checks.finite("correlation", correlation)
        )
        matrix = self._correlation
        fits = size and matrix.shape == (size, size) and np.allclose(matrix, matrix.T)
        if not (fits and np.allclose(np.diag(matrix), 1) and np.linalg.eigvalsh(matrix)[0] > 0):
            raise InputError(
                "A prior needs one or more parameters, and its correlation must be a positive "
                "definite matrix over them with ones on the diagonal."
            )
        self._polygons = [self._checked_polygon(polygon) for polygon in polygons]

    def _checked_polygon(self, polygon: Any) -> dict[str, list[float]]:
        if isinstance(polygon, Mapping) and len(polygon) == 2:
            corners = checks.finite("a polygon", list(polygon.values()))
            if corners.ndim == 2 and outlines.area(corners.T):
                names = [
                    checks.choice("A polygon's parameter", name, self.names) for name in polygon
                ]
                return dict(zip(names, corners.tolist(), strict=True))
        raise InputError(
            f"A polygon maps two parameters to the corners of an area, not {polygon!r}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values from which ``Prior(**values)`` rebuilds this prior."""
        return self._marginals | {
            "correlation": self._correlation.tolist(),
            "polygons": self._polygons,
        }

    def __repr__(self) -> str:
        parts = [f"{name}={written(marginal)}" for name, marginal in self._marginals.items()]
        if not np.array_equal(self._correlation, np.eye(len(self.names))):
            parts.append(f"correlation={self._correlation.tolist()}")
        if self._polygons:
            pairs = (f"<in {' and '.join(polygon)}>" for polygon in self._polygons)
            parts.append(f"polygons=[{', '.join(pairs)}]")
        return f"Prior({', '.join(parts)})"

    def ordered(self, names: Sequence[str]) -> "Prior":
        """This prior with its parameters, which must be exactly ``names``, in that order."""
        if set(names) != set(self.names):
            raise InputError(
                f"The prior is over {checks.listing(self.names)}, but the parameters are "
                f"{checks.listing(names)}. Give each parameter a prior, and no other."
            )
        order = [self.names.index(name) for name in names]
        marginals = {name: self._marginals[name] for name in names}
        return Prior(
            correlation=self._correlation[np.ix_(order, order)],
            polygons=self._polygons,
            **marginals,
        )

    def within(self, design: Any) -> "Prior":
        """This prior, cut to the outline of ``design`` wherever that is clearly smaller than a box.

        ``design`` is anything with a column or coordinate per parameter, such as maps.
        """
        polygons = list(self._polygons)
        for pair in itertools.combinations(self.names, 2):
            points = np.unique(np.column_stack([np.ravel(design[name]) for name in pair]), axis=0)
            unit = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)
            if np.linalg.matrix_rank(unit - unit[0], tol=1e-6) < 2:
                raise InputError(
                    f"In this design {pair[0]} fixes {pair[1]}. Leave one of them out."
                )
            rows, count = outlines.outline(unit), len(points)
            # Random points in a box leave some of it outside their outline too.
            if 1 - outlines.area(unit[rows]) > 0.02 + 2 / math.sqrt(count) + 4 / count * math.log(
                count
            ):
                polygons.append(dict(zip(pair, points[rows].T.tolist(), strict=True)))
        return Prior(correlation=self._correlation, polygons=polygons, **self._marginals)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """Each parameter's lowest and highest value, infinite where it has none."""
        supports = (marginal.support() for marginal in self._frozen)
        return {n: (float(a), float(b)) for n, (a, b) in zip(self.names, supports, strict=True)}

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of the latent coordinates' correlation."""
        return np.linalg.cholesky(self._correlation)

    def extended(self, marginals: Mapping[str, Any]) -> "Prior":
        """This prior with more, independent parameters, or with other marginals for its own."""
        joined = self._marginals | dict(marginals)
        correlation = np.eye(len(joined))
        correlation[: len(self.names), : len(self.names)] = self._correlation
        return Prior(correlation=correlation, polygons=self._polygons, **joined)

    @property
    def is_cut(self) -> bool:
        """Whether polygons cut the region that the marginals span."""
        return bool(self._polygons)

    def contains(self, theta: np.ndarray, strictly: bool = False) -> np.ndarray:
        """Which (…, parameter) points lie in the prior, or ``strictly`` off its edges."""
        low, high = np.array(list(self.bounds.values())).T
        slack = 0 if strictly else 1e-7 * np.abs(theta)  # bounds typed by hand, values in float32
        above, below = (np.greater, np.less) if strictly else (np.greater_equal, np.less_equal)
        inside = (above(theta + slack, low) & below(theta - slack, high)).all(axis=-1)
        for polygon in self._polygons:
            (a, xs), (b, ys) = polygon.items()
            inside &= outlines.inside(
                theta[..., self.names.index(a)], theta[..., self.names.index(b)], xs, ys
            )
        return inside

    def shares(self, theta: np.ndarray) -> np.ndarray:
        """The share of each marginal that lies below (…, parameter) points."""
        return np.stack([f.cdf(theta[..., i]) for i, f in enumerate(self._frozen)], axis=-1)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The inverse of ``shares``."""
        return np.stack([f.ppf(shares[..., i]) for i, f in enumerate(self._frozen)], axis=-1)

    def marginal_log_probs(self, theta: np.ndarray) -> np.ndarray:
        """Each marginal's log density at (…, parameter) points."""
        return np.stack([f.logpdf(theta[..., i]) for i, f in enumerate(self._frozen)], axis=-1)

    def to_latent(self, theta: np.ndarray) -> np.ndarray:
        """Points mapped so that each marginal is a unit normal, and bounds lie at infinity."""
        return special.ndtri(self.shares(theta).clip(1e-15, 1 - 1e-15))

    def from_latent(self, latent: np.ndarray) -> np.ndarray:
        """The inverse of ``to_latent``."""
        return self.quantiles(special.ndtr(latent.astype(np.float64)))

    def _uncut_draws(self, count: int, seed: int) -> np.ndarray:
        unit = stats.qmc.Sobol(len(self.names), rng=seed).random_base2((count - 1).bit_length())
        latent = special.ndtri(unit[:count].clip(1e-12))
        return self.from_latent(latent @ self.root.T)

    @cached_property
    def _kept(self) -> float:
        """The share of the uncut prior that the polygons keep."""
        kept = float(self.contains(self._uncut_draws(2**16, 0)).mean()) if self.is_cut else 1.0
        if kept < 0.01:
            raise InputError(
                "The polygons keep under 1% of the prior. Narrow its marginals to them."
            )
        return kept

    def sample(self, draws: int, seed: int = 0) -> xr.DataArray:
        """(draw, parameter) points that fill the prior evenly."""
        draws = checks.integer("draws", draws, 1, 10**7)
        theta = self._uncut_draws(
            int(1.2 * (draws + 200) / self._kept), checks.integer("seed", seed)
        )
        theta = theta[self.contains(theta, strictly=True)][:draws]
        return xr.DataArray(
            theta, {"parameter": np.array(self.names, object)}, ("draw", "parameter")
        )

    def columns(self, table: Any) -> list[Any]:
        """Each parameter's values in a mapping, a DataFrame or a Series."""
        if missing := [name for name in self.names if name not in table]:
            raise InputError(f"theta lacks {checks.listing(missing)}.")
        return [table[name] for name in self.names]

    def log_prob(self, theta: Any) -> np.ndarray:
        """The normalised log density at (…, parameter) points, or at a mapping of values."""
        if hasattr(theta, "keys"):
            theta = np.stack(np.broadcast_arrays(*self.columns(theta)), axis=-1)
        theta = np.asarray(theta, float)
        latent = self.to_latent(theta).reshape(-1, len(self.names))
        copula = (
            stats.multivariate_normal(cov=self._correlation)
            .logpdf(latent)
            .reshape(theta.shape[:-1])
        )
        copula -= stats.norm.logpdf(latent).sum(axis=-1).reshape(copula.shape)
        marginals = self.marginal_log_probs(theta).sum(axis=-1)
        return np.where(self.contains(theta), copula + marginals - math.log(self._kept), -np.inf)


def as_prior(prior: Any, names: Sequence[str]) -> Prior:
    """A user's ``prior`` argument as a prior over ``names``."""
    if not isinstance(prior, Prior | Mapping):
        raise InputError(f"prior must be an xhos.Prior, or map each parameter to {FORMS}.")
    return (
        prior if isinstance(prior, Prior) else Prior(**{str(k): v for k, v in prior.items()})
    ).ordered(names)

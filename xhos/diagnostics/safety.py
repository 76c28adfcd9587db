"""The search for the least costly cut that makes a systematic harmless."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.bias import twins
from xhos.diagnostics.fisher import (
    fiducial_point,
    often_varies,
    parameters_of,
    polynomial,
    require_alike,
    require_around,
    whitener,
)
from xhos.diagnostics.merit import sigmas
from xhos.inference.features import finite_rows
from xhos.maps import labels
from xhos.summaries import cuts
from xhos.summaries.vectors import vector

#: Of a large design, the cosmologies nearest the mocks' are fitted: this many for each feature.
ROWS_PER_FEATURE = 8
MIN_ROWS = 2000


@dataclass(frozen=True)
class SafeCut:
    """The result of a search.

    ``table`` has the Fisher estimates of ``tension``, ``shift`` and ``fom``, and the ``features``
    kept, against ``lmax``. ``unused`` lists the mocks that the search did not read.
    """

    stored: xr.Dataset

    @property
    def table(self) -> xr.Dataset:
        return self.stored.drop_dims("unused")

    def __repr__(self) -> str:
        if not self.is_safe:
            return "<xhos.SafeCut: no cut is safe>"
        tension = self.table["tension"].sel(lmax=self.lmax).item()
        return f"<xhos.SafeCut: {self.arguments or 'nothing to cut'}, for about {tension:.2f}σ>"

    @property
    def is_safe(self) -> bool:
        return bool(self.table["safe"].any())

    @property
    def lmax(self) -> float:
        """The highest that is safe, or else the lowest tried."""
        return self.table["lmax"].values[max(int(self.table["safe"].sum()) - 1, 0)].item()

    @property
    def unused(self) -> np.ndarray:
        return self.stored["unused"].values

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of ``.hos.cut``; none if nothing needs cutting."""
        channel = self.table["channel"].item()
        if self.lmax == self.table["lmax"].max():
            return {}
        return {"lmax": {channel: self.lmax} if channel else self.lmax}

    def apply(self, summary: xr.DataArray, anyway: bool = False) -> xr.DataArray:
        """``summary`` as a vector with the cut made, which must be safe unless ``anyway``."""
        if not (self.is_safe or anyway):
            raise InputError(
                "No cut is safe. Pass anyway=True to make the tightest that was tried."
            )
        return cuts.cut(summary, **self.arguments) if self.arguments else vector(summary)


@dataclass(frozen=True)
class _Linear:
    """A vector's slopes at one cosmology with their noise, its scatter, and the design's prior."""

    slopes: np.ndarray
    slope_noise: np.ndarray
    scatter: np.ndarray
    prior_root: np.ndarray  # of the design's covariance

    @classmethod
    def of(cls, varied: xr.DataArray, names: list[str], point: np.ndarray, size: int) -> "_Linear":
        theta = parameters_of(varied, names)
        width, own = theta.std(axis=0), slice(1, 1 + len(names))
        offsets = (theta - point) / np.where(width > 0, width, np.nan)
        if len(theta) != varied.sizes["sample"] or not np.isfinite(offsets).all():
            raise InputError("varied must be one design along sample, varying every parameter.")
        require_around(theta, point, names)
        nearest = np.argsort(np.linalg.norm(offsets, axis=1))
        rows = np.sort(nearest[: max(ROWS_PER_FEATURE * size, MIN_ROWS)])
        terms, values = polynomial(offsets[rows]), finite_rows(vector(varied.isel(sample=rows)))
        if len(rows) < size + terms.shape[1] + 10:
            raise InputError(
                f"{len(rows):,} simulations are too few for the covariance of {size:,} features. "
                "Give more, or use fewer bins."
            )
        fitted = np.linalg.lstsq(terms, values)[0]
        scatter = (values - terms @ fitted) * np.sqrt((len(rows) - 1) / (len(rows) - len(fitted)))
        scatter[:, ~often_varies(values)] = 0
        noise = np.linalg.pinv(terms.T @ terms)[own, own] / np.outer(width, width)
        prior_root = np.linalg.cholesky(np.atleast_2d(np.cov(theta.T)))
        return cls(fitted[own] / width[:, None], noise, scatter, prior_root)

    def judge(self, difference: np.ndarray, kept: np.ndarray) -> tuple[float, float]:
        """The shift in posterior widths, and the figure of merit, from the ``kept`` features."""
        white = whitener(self.scatter[:, kept])
        root = self.prior_root  # to units of the prior's width
        slopes, noise = root.T @ self.slopes[:, kept] @ white, root.T @ self.slope_noise @ root
        gains, axes = np.linalg.eigh(slopes @ slopes.T - white.shape[1] * noise)
        precision = 1 + gains.clip(0)
        pull = axes.T @ slopes @ (difference[kept] @ white)
        return np.sqrt(np.sum(pull**2 / precision)), np.sqrt(precision.prod()) / np.diag(
            root
        ).prod()


def safe_cut(
    clean: xr.DataArray,
    contaminated: xr.DataArray,
    varied: xr.DataArray,
    parameters: Any,
    threshold: float = 0.3,
    channel: Any = None,
) -> SafeCut:
    """Slide ℓmax up until the estimated tension first passes ``threshold``."""
    names, threshold = (
        checks.names("parameters", parameters),
        checks.number("threshold", threshold, 0, 100),
    )
    x, ours, theirs = twins(clean, contaminated)
    point, half, size = fiducial_point(x, names), len(ours) // 2, ours.shape[1]
    require_alike(x, varied)
    checks.instance("channel", channel, str | int | None, "one channel's label")
    reach, sliding = cuts.reach(x, channel)
    model = _Linear.of(varied, names, point, size)
    difference = np.mean(theirs[:half] - ours[:half], axis=0)

    candidates = [0.0] * (not sliding.all()) + np.unique(reach[sliding]).tolist()
    kept = [~sliding | (reach <= lmax) for lmax in candidates]
    shift, fom = np.transpose([model.judge(difference, own) for own in kept])
    tension = sigmas(shift**2 / 2, len(names))
    columns = {"tension": tension, "shift": shift, "fom": fom, "features": np.sum(kept, axis=1)}
    # A tension that dips under the threshold again has crossed zero by accident.
    columns["safe"] = np.logical_and.accumulate(tension <= threshold)
    table = xr.Dataset({name: ("lmax", v) for name, v in columns.items()}, {"lmax": candidates})
    settings = {
        "threshold": threshold,
        "channel": labels.text("" if channel is None else str(channel)),
    }
    return SafeCut(table.assign_coords(settings | {"unused": x["sample"].values[half:]}))

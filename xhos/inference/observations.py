"""What both routes to a posterior do with observations: tell the unseen ones, and label draws."""

import json
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.design import has_truth, truth
from xhos.inference.priors.moments import Moments
from xhos.inference.priors.prior import Prior
from xhos.maps import labels

MAX_DRAWS = 10**8


class OutlierWarning(UserWarning):
    """An observation lies far outside the simulations that the posterior was trained on."""


def warn_of(outside: xr.DataArray) -> None:
    if count := int(outside.sum()):
        warnings.warn(
            f"{count} of {outside.size} observations lie far outside the training set, "
            "so their posteriors mean little. Check units, noise, mask and the order of bins.",
            OutlierWarning,
            stacklevel=4,
        )


@dataclass(eq=False, repr=False)
class Trained:
    """A ``prior``, or the design's outline, and the cosmologies ``seen`` in training."""

    prior: Prior
    seen: np.ndarray

    @property
    def parameters(self) -> list[str]:
        return self.prior.names

    def _was_seen(self, rows: xr.DataArray) -> np.ndarray:
        known = {point.tobytes() for point in self.seen.astype(np.float32)}
        theta = truth(rows, self.parameters, rows.dims).astype(np.float32)
        return np.array([point.tobytes() in known for point in theta]).reshape(rows.shape)

    def unseen(self, x: xr.DataArray) -> xr.DataArray:
        """The samples of ``x`` inside the prior whose cosmologies were held out from training."""
        if "sample" not in x.dims or not has_truth(x, self.parameters, ["sample"]):
            raise InputError(
                f"unseen needs {checks.listing(self.parameters)} as coordinates on sample."
            )
        rows = x["sample"]
        inside = self.prior.contains(truth(rows, self.parameters, rows.dims))
        return x.isel(sample=np.flatnonzero(inside & ~self._was_seen(rows)))

    def _labelled(self, theta: np.ndarray, outside: xr.DataArray, origin: str) -> xr.DataArray:
        """(row, draw, parameter) draws with the labels of the observations, which are ``outside``
        the training set or not. ``origin`` says where the prior came from."""
        coords: dict[str, Any] = {
            "parameter": labels.text(self.parameters),
            "prior": labels.text(json.dumps({"from": origin, "prior": self.prior.to_dict()})),
            "outlier": (outside.dims, outside.values),
        }
        if origin != "given":
            moments = Moments.of(self.parameters, self.seen)
            coords["design_moments"] = labels.text(json.dumps(asdict(moments)))
        if has_truth(outside, self.parameters, outside.dims):
            coords["seen"] = (outside.dims, self._was_seen(outside))
        dims = (*outside.dims, "draw", "parameter")
        theta = theta.reshape(*outside.shape, *theta.shape[1:])
        return xr.DataArray(theta, outside.coords, dims, "draws").assign_coords(coords)

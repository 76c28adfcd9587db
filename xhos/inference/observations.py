"""What both routes to a posterior do with observations: tell the unseen ones, and label draws."""

import warnings
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.design import has_truth, truth
from xhos.inference.priors import recording
from xhos.inference.priors.prior import Prior
from xhos.maps import labels

MAX_DRAWS = 10**8


class OutlierWarning(UserWarning):
    """An observation lies far outside the simulations that the posterior was trained on.

    Its draws are marked by their coordinate ``outlier``, and mean little. The usual causes are
    other units, noise or masks, and bins in another order.

    Examples
    --------
    To make it an error:

    >>> import warnings, xhos
    >>> with warnings.catch_warnings(action="error", category=xhos.OutlierWarning):
    ...     warnings.warn("far from the training set", xhos.OutlierWarning)
    Traceback (most recent call last):
    xhos.inference.observations.OutlierWarning: far from the training set
    """


def warn_of_outliers(outside: xr.DataArray) -> None:
    if count := int(outside.sum()):
        warnings.warn(
            f"{count} of {outside.size} observations lie far outside the training set, "
            "so their posteriors mean little. Check units, noise, mask and the order of bins.",
            OutlierWarning,
            stacklevel=4,
        )


@dataclass(eq=False, repr=False)
class Route:
    """A way from observations to draws.

    It has a ``prior``, or the design's outline, and the (cosmology, parameter) points that were
    ``seen`` in training.
    """

    prior: Prior
    seen: np.ndarray

    @property
    def parameters(self) -> list[str]:
        """The names of the inferred parameters, in the order of the draws."""
        return self.prior.names

    def _was_seen(self, rows: xr.DataArray) -> np.ndarray:
        known = {point.tobytes() for point in self.seen.astype(np.float32)}
        theta = truth(rows, self.parameters, rows.dims).astype(np.float32)
        return np.array([point.tobytes() in known for point in theta]).reshape(rows.shape)

    def unseen(self, x: xr.DataArray) -> xr.DataArray:
        """The samples of ``x`` inside the prior whose cosmologies were held out from training.

        Only these can test the calibration.

        Parameters
        ----------
        x : xarray.DataArray
            Maps or summaries, with every inferred parameter as a coordinate on ``sample``.

        Returns
        -------
        xarray.DataArray
            ``x``, with fewer samples.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xhos
        >>> rng = np.random.default_rng(0)
        >>> s8 = rng.uniform(0.6, 1.0, 400)  # four features measure it to 0.02 between them
        >>> values = s8[:, None] + rng.normal(0, 0.04, (400, 4))
        >>> x = xr.DataArray(values, {"s8": ("sample", s8)}, ("sample", "feature"))
        >>> mocks = xr.DataArray(rng.normal(0.8, 0.04, (200, 4)), {"s8": 0.8}, x.dims)
        >>> x.hos.likelihood(mocks, "s8", test=0.25).unseen(x).sizes["sample"]
        100
        """
        if "sample" not in x.dims or not has_truth(x, self.parameters, ["sample"]):
            raise InputError(
                f"unseen needs {checks.listing(self.parameters)} as coordinates on sample."
            )
        rows = x["sample"]
        inside = self.prior.contains(truth(rows, self.parameters, rows.dims))
        return x.isel(sample=np.flatnonzero(inside & ~self._was_seen(rows)))

    def _labelled(self, theta: np.ndarray, outside: xr.DataArray, origin: str) -> xr.DataArray:
        """(row, draw, parameter) draws with the labels of their observations.

        ``outside`` carries those labels and marks the outliers. ``origin`` is that of the prior.
        """
        coords: dict[str, object] = {"parameter": labels.text(self.parameters)}
        coords |= recording.coordinates(self.prior, origin, self.seen)
        coords["outlier"] = (outside.dims, outside.values)
        if has_truth(outside, self.parameters, outside.dims):
            coords["seen"] = (outside.dims, self._was_seen(outside))
        dims = (*outside.dims, "draw", "parameter")
        theta = theta.reshape(*outside.shape, *theta.shape[1:])
        return xr.DataArray(theta, outside.coords, dims, "draws").assign_coords(coords)

"""Several posteriors in one corner plot, with no more than blinding allows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xhos.diagnostics import disclosure
from xhos.diagnostics.blinding import without_seal
from xhos.diagnostics.draws import select
from xhos.maps import labels
from xhos.workflow.points import Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _first(draws: xr.DataArray) -> xr.DataArray:
    return without_seal(draws).isel(dict.fromkeys(draws.dims[:-2], 0))


def _together(posteriors: Mapping[str, xr.DataArray]) -> xr.DataArray:
    flags = ["outlier", "rhat", "smoothed"]
    parts = [draws.drop_vars(flags, errors="ignore") for draws in posteriors.values()]
    joined = xr.concat(parts, "arm", coords="minimal", compat="override")
    return joined.assign_coords(arm=labels.text(list(posteriors)))


def _shapes(posteriors: Mapping[str, xr.DataArray]) -> "Figure":
    """Gaussians about zero with the covariances of ``posteriors``, which tell of no position."""
    draws = select(_together(posteriors))
    centred = (draws - draws.mean("draw")).values
    shapes = disclosure.smoothed(centred, np.zeros(draws.sizes["parameter"], bool))
    figure = draws.copy(data=shapes).hos.plot.corner()
    for axes in figure.axes:
        for label in (axes.xaxis.label, axes.yaxis.label):
            if label.get_text():
                label.set_text(f"Δ{label.get_text()}")
    figure.legends[0].set_title("Blinded: each about its own mean")
    return figure


def contours(stored: Mapping[str, xr.DataArray], point: Point) -> "Callable[[], Figure] | None":
    """What draws the first observation's posteriors, from their ``stored`` draws by name.

    Parameters that blinding withholds are left out. If that leaves no contour, only the posteriors'
    shapes are drawn, and for outliers nothing: the result is then None.
    """
    firsts = {name: _first(draws) for name, draws in stored.items()}
    if shown := {name: draws for name, draws in firsts.items() if draws.notnull().any()}:
        together = _together(shown)
        known = together.dropna("parameter")
        if known.sizes["parameter"] >= min(2, together.sizes["parameter"]):
            return known.hos.plot.corner
    sound = [name for name, draws in firsts.items() if not draws["outlier"]]
    if not sound:
        return None
    return partial(_shapes, {name: _first(point.true_draws(stored[name])) for name in sound})

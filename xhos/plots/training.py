"""Loss curves."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.checks import InputError
from xhos.plots import style


def losses(history: xr.DataArray) -> Figure:
    """Draw the training and validation losses in ``posterior.history``.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each phase of each member, with a dot at the step whose weights were kept.

    Examples
    --------
    An array like ``posterior.history``, whose validation loss is least at step 100:

    >>> import xarray as xr, xhos
    >>> coords = {"curve": ["flow"], "set": ["training", "validation"], "step": [0, 100, 200]}
    >>> history = xr.DataArray([[[3.0, 2.0, 1.0], [3.0, 2.2, 2.4]]], coords)
    >>> history.hos.plot.losses().axes[0].lines[-1].get_xdata()
    array([100])
    """
    if "curve" not in history.dims:
        raise InputError("plot.losses draws posterior.history.")
    names = history["curve"].values[: style.MOST_PANELS]
    figure, axes = style.wrapped(len(names), min(len(names), 4), (2.8, 2.0))
    for ax, name in zip(axes.flat, names, strict=False):
        curves = history.sel(curve=name).dropna("step", how="any")
        for index, part in enumerate(curves["set"].values):
            ax.plot(curves["step"], curves.sel(set=part), color=style.colour(index), label=part)
        validation = curves.sel(set="validation")
        best = validation[int(np.argmin(validation.values))]
        ax.plot(best["step"], best, "o", color="0.2", markersize=4, label="kept")
        ax.set(title=name, xlabel="step")
        ax.title.set_fontsize(10)
    axes[0, 0].set_ylabel("loss")
    axes[0, 0].legend(frameon=False, fontsize=8)
    return figure

"""Loss curves."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.checks import InputError
from xhos.plots import style


def losses(history: xr.DataArray) -> Figure:
    """A panel per phase of each member, with the checkpoint that was kept."""
    if "curve" not in history.dims:
        raise InputError("plot.losses draws posterior.history.")
    names = history["curve"].values[: style.MOST_PANELS]
    columns = min(len(names), 4)
    figure, axes = style.grid(-(-len(names) // columns), columns, (2.8, 2.0))
    for ax, name in zip(axes.flat, names, strict=False):
        curves = history.sel(curve=name).dropna("step", how="any")
        for index, part in enumerate(curves["set"].values):
            ax.plot(curves["step"], curves.sel(set=part), color=style.colour(index), label=part)
        validation = curves.sel(set="validation")
        best = validation[int(np.argmin(validation.values))]
        ax.plot(best["step"], best, "o", color="0.2", markersize=4, label="kept")
        ax.set(title=name, xlabel="step")
        ax.title.set_fontsize(10)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    axes[0, 0].set_ylabel("loss")
    axes[0, 0].legend(frameon=False, fontsize=8)
    return figure

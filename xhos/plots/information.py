"""Where a summary's Fisher information sits."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.checks import InputError
from xhos.plots import style


def fisher(information: xr.DataArray) -> Figure:
    """A row per parameter: bars over one dimension, or curves in ν for each band and channel."""
    dims = set(information.dims) - {"parameter"}
    if "error" not in information.coords or not (
        len(dims) == 1 or {"band", "snr"} <= dims <= {"channel", "band", "snr"}
    ):
        raise InputError(
            "plot.fisher draws the result of .hos.fisher() by one dimension, or by band and snr "
            "with or without channel."
        )
    names = [str(name) for name in information["parameter"].values]
    if len(dims) == 1:
        (dim,) = dims
        figure, axes = style.grid(1, len(names), (2.6, 2.0))
        for ax, name, own in zip(axes[0], names, information, strict=True):
            ticks = [
                f"{v:.3g}" if isinstance(v, float) else style.plain(v) for v in own[dim].values
            ]
            ax.bar(range(own.size), own, yerr=own["error"], color=style.colour(0), ecolor="0.2")
            step = -(-own.size // 6)
            ax.set_xticks(range(0, own.size, step), ticks[::step])
            ax.set(xlabel=dim, title=style.symbol(name))
        axes[0, 0].set_ylabel("Fisher information")
        return figure

    information = information if "channel" in dims else information.expand_dims(channel=["all"])
    figure, axes = style.grid(len(names), information.sizes["band"], (2.5, 1.7), sharex="col")
    for (i, j), ax in np.ndenumerate(axes):
        for index in range(min(information.sizes["channel"], len(style.COLOURS))):
            own = information.isel(parameter=i, band=j, channel=index)
            binned = "snr_low" in own.coords
            at = (own["snr_low"] + own["snr_high"]) / 2 if binned else np.arange(own.size)
            colour, label = style.colour(index), style.plain(own["channel"].item())
            ax.plot(at, own, color=colour, linewidth=1, label=label)
            ax.fill_between(
                at, own - own["error"], own + own["error"], color=colour, alpha=0.2, lw=0
            )
        axes[0, j].set_title(f"band {own['band'].item()}", fontsize=10)
        axes[-1, j].set_xlabel("ν" if binned else "bin of ν")
        axes[i, 0].set_ylabel(f"information on {style.symbol(names[i])}", fontsize=9)
    figure.legend(
        *ax.get_legend_handles_labels(), title="channel", loc="outside right upper", frameon=False
    )
    return figure

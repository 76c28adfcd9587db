"""Corner plots and figures of merit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from xhos.diagnostics import merit
from xhos.diagnostics.draws import parameter_names, select
from xhos.diagnostics.export import to_getdist
from xhos.plots import style


def _draw_posterior(axes: np.ndarray, draws: xr.DataArray, colour: str) -> None:
    import getdist.chains

    talkative, getdist.chains.print_load_details = getdist.chains.print_load_details, False
    try:
        samples = to_getdist(draws)
    finally:
        getdist.chains.print_load_details = talkative
    # A fixed, wide kernel: the automatic one follows the shot noise of a few thousand draws.
    smoothing = {"smooth_scale_1D": 0.4, "smooth_scale_2D": 0.45}
    for (i, j), ax in np.ndenumerate(axes):
        if i == j:
            density = samples.get1DDensityGridData(i, **smoothing)
            ax.plot(density.x, density.P / density.P.max(), color=colour)
        elif j < i:
            density = samples.get2DDensityGridData(j, i, get_density=True, **smoothing)
            levels = [*density.getContourLevels([0.95, 0.68]), 2 * density.P.max()]
            fills = [to_rgba(colour, 0.1), to_rgba(colour, 0.3)]
            ax.contourf(density.x, density.y, density.P, levels, colors=fills)
            ax.contour(density.x, density.y, density.P, levels[:2], colors=colour, linewidths=1.1)


def corner(draws: xr.DataArray, parameters: Any = None) -> Figure:
    """The 68% and 95% regions for the first observation, in a colour per ``arm``."""
    draws = select(draws, parameter_names(draws) if parameters is None else parameters)
    draws = style.first(draws, ("arm", "draw", "parameter"))
    names = parameter_names(draws)
    figure, axes = style.grid(len(names), len(names), (1.8, 1.8 + 0.6 / len(names)))
    handles: list[Any] = []
    for index, (arm, own) in enumerate(style.arms(draws).items()):
        _draw_posterior(axes, own, style.colour(index))
        handles += [Patch(color=style.colour(index), label=style.plain(arm))] if arm else []

    truths = [float(draws[n].values.flat[0]) if n in draws.coords else np.nan for n in names]
    limits = np.quantile(draws.values.reshape(-1, len(names)), [0.0005, 0.9995], axis=0)
    if "blinded" in draws.coords:  # the draws end at the prior's edges, which the frame must not
        values = draws.values.reshape(-1, len(names))
        limits = values.mean(axis=0) + np.array([[-4], [4]]) * values.std(axis=0)
    limits = np.array([np.fmin(limits[0], truths), np.fmax(limits[1], truths)]).T
    line: dict[str, Any] = {"color": "0.25", "linewidth": 0.8, "linestyle": "--"}
    for (i, j), ax in np.ndenumerate(axes):
        ax.set(visible=j <= i, xlim=limits[j], ylim=limits[i] if i != j else (0, 1.08))
        ax.locator_params(nbins=4)
        ax.axvline(truths[j], **line)
        if i == j:
            ax.set_yticks([])
        else:
            ax.axhline(truths[i], **line)
        ax.set(xlabel=style.symbol(names[j]), ylabel=style.symbol(names[i]) if i else "")
        ax.label_outer()
    handles += [Line2D([], [], label="truth", **line)] if np.isfinite(truths).any() else []
    if handles or "blinded" in draws.coords:
        title = "Blinded: shifted by a secret offset" if "blinded" in draws.coords else None
        figure.legend(handles=handles, loc="upper right", frameon=False, title=title)
    return figure


def violins(foms: Mapping[str, Sequence[np.ndarray]], parameters: Sequence[str]) -> Figure:
    """For each arm, the figures of merit of its observations, and each run's median."""
    figure, axes = style.grid(1, 1, (6, 0.45 * len(foms) + 0.5))
    ax = axes[0, 0]
    for index, runs in enumerate(foms.values()):
        values, colour = np.concatenate([np.ravel(run) for run in runs]), style.colour(index)
        low, high = np.quantile(values, [0.005, 0.995])
        if len(inner := values[(values > low) & (values < high)]) > 9:
            drawn: Any = ax.violinplot(
                inner, [index], orientation="horizontal", widths=0.85, showextrema=False
            )
            drawn["bodies"][0].set(facecolor=colour, alpha=0.55)
        else:
            ax.plot(values, np.full(len(values), index), "o", color=colour)
        medians = [np.median(run) for run in runs]
        ax.vlines(medians, index - 0.25, index + 0.25, color="0.15", linewidth=1)
    ax.set_yticks(range(len(foms)), [style.plain(arm) for arm in foms], fontsize=10)
    ax.invert_yaxis()
    ax.set_xlim(left=0)
    ax.set_xlabel(f"figure of merit in {', '.join(map(style.symbol, parameters))}")
    return figure


def fom(draws: xr.DataArray, parameters: Any = None) -> Figure:
    """Each arm's figure of merit over its observations."""
    foms = {arm: [own.values] for arm, own in style.arms(merit.fom(draws, parameters)).items()}
    return violins(foms, parameter_names(select(draws, parameters)))

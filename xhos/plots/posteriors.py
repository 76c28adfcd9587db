"""Corner plots and figures of merit."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from xhos.diagnostics import merit
from xhos.diagnostics.calibration.calibration import calibration
from xhos.diagnostics.draws import parameter_names, select
from xhos.diagnostics.export import to_getdist
from xhos.plots import style
from xhos.plots.coverage import coverage as draw_calibration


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


def corner(draws: xr.DataArray, parameters: Sequence[str] | None = None) -> Figure:
    """Draw the 68% and 95% regions of the first observation's posterior.

    Draws that are joined along ``arm`` are overlaid, and true values are marked where known.

    Parameters
    ----------
    parameters : sequence of str, optional
        Which to show, in this order. By default all are, derived ones included.

    Returns
    -------
    matplotlib.figure.Figure
        A triangle of panels, with each parameter's own density on the diagonal.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xhos
    >>> values = np.random.default_rng(0).normal([0.3, 0.8], 0.02, (500, 2))
    >>> draws = xr.DataArray(values, {"parameter": ["Om", "s8"]}, ("draw", "parameter"))
    >>> [ax.get_visible() for ax in draws.hos.plot.corner().axes]
    [True, False, True, True]
    """
    draws = select(draws, parameter_names(draws) if parameters is None else parameters)
    draws = style.first(draws, ("arm", "draw", "parameter"))
    names = parameter_names(draws)
    figure, axes = style.grid(len(names), len(names), (1.8, 1.8 + 0.6 / len(names)))
    handles: list[Artist] = []
    for index, (arm, arm_draws) in enumerate(style.arms(draws).items()):
        _draw_posterior(axes, arm_draws, style.colour(index))
        if arm:
            handles.append(Patch(color=style.colour(index), label=style.plain(arm)))

    truths = [float(draws[n].values.flat[0]) if n in draws.coords else np.nan for n in names]
    values = draws.values.reshape(-1, len(names))
    limits = np.quantile(values, [0.0005, 0.9995], axis=0)
    if "blinded" in draws.coords:  # the draws end at the prior's edges, which the frame must not
        limits = values.mean(axis=0) + np.array([[-4], [4]]) * values.std(axis=0)
    limits = np.array([np.fmin(limits[0], truths), np.fmax(limits[1], truths)]).T
    for (i, j), ax in np.ndenumerate(axes):
        ax.set(visible=j <= i, xlim=limits[j], ylim=limits[i] if i != j else (0, 1.08))
        ax.locator_params(nbins=4)
        truth = style.mark(ax.axvline, truths[j], "0.25")
        if i == j:
            ax.set_yticks([])
        else:
            style.mark(ax.axhline, truths[i], "0.25")
        ax.set(xlabel=style.symbol(names[j]), ylabel=style.symbol(names[i]) if i else "")
        ax.label_outer()
    if np.isfinite(truths).any():
        truth.set_label("truth")
        handles.append(truth)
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
        inner = values[(values > low) & (values < high)]
        if len(inner) > 9:
            drawn = ax.violinplot(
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


def fom(draws: xr.DataArray, parameters: Sequence[str] | None = None) -> Figure:
    """Draw each arm's figure of merit, 1/√det Cov, as a violin over the observations.

    Parameters
    ----------
    parameters : sequence of str, optional
        Those whose covariance is taken. By default they are the fitted ones.

    Returns
    -------
    matplotlib.figure.Figure
        One panel, with a row for each label of ``arm`` and a line at its median.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xhos
    >>> values = np.random.default_rng(0).normal([0.3, 0.8], 0.02, (2, 20, 100, 2))
    >>> coords = {"arm": ["cl", "l1"], "parameter": ["Om", "s8"]}
    >>> draws = xr.DataArray(values, coords, ("arm", "sample", "draw", "parameter"))
    >>> [label.get_text() for label in draws.hos.plot.fom().axes[0].get_yticklabels()]
    ['cl', 'l1']
    """
    foms = {arm: [fom.values] for arm, fom in style.arms(merit.fom(draws, parameters)).items()}
    return violins(foms, parameter_names(select(draws, parameters)))


def coverage(draws: xr.DataArray, seed: int = 0) -> Figure:
    """Draw the calibration of the draws of many mocks, whose true parameters are coordinates.

    Each coverage curve is shown less the diagonal, in the band that chance fills 95% of the time.

    Parameters
    ----------
    seed : int, default 0
        Sets the random numbers of ``.hos.calibration``.

    Returns
    -------
    matplotlib.figure.Figure
        A row for each arm, labelled with its verdict. The panels are TARP, the highest density,
        each parameter's ranks (SBC), and the posteriors' offsets and widths.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xhos
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.normal(0, 1, 60)
    >>> values = rng.normal(rng.normal(truth, 0.1), 0.1, (1, 100, 60)).T
    >>> coords = {"parameter": ["A"], "A": ("sample", truth)}
    >>> draws = xr.DataArray(values, coords, ("sample", "draw", "parameter"))
    >>> [ax.get_title() for ax in draws.hos.plot.coverage().axes]
    ['TARP', 'highest density', 'SBC, A', 'each direction and half']
    """
    return draw_calibration(calibration(draws, seed))

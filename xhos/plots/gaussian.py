"""A measured summary over what a Gaussian field with the same spectra would give."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from xhos import checks
from xhos.checks import InputError
from xhos.maps import labels
from xhos.plots import style
from xhos.summaries.vectors import SUMMARY_DIMS

_MOST = 6


def _mean(summary: xr.DataArray) -> xr.DataArray:
    """Over the samples, as (channel or pair, band, …)."""
    mean = summary.mean([dim for dim in summary.dims if dim not in SUMMARY_DIMS]).compute()
    for dim in ("band", "pair" if "snr_i" in mean.dims else "channel"):
        mean = mean if dim in mean.dims else mean.expand_dims(dim)
    return mean.transpose(*SUMMARY_DIMS, missing_dims="ignore")[:_MOST, :_MOST]


def _edges(part: xr.DataArray, dim: str) -> np.ndarray:
    return np.append(part[f"{dim}_low"].values, part[f"{dim}_high"].values[-1])


def _curves(ax: Any, measured: xr.DataArray, expected: xr.DataArray) -> None:
    edges = _edges(measured, "snr")
    filled = np.flatnonzero(measured.values + expected.values > 1e-5 * measured.values.max())
    ax.stairs(expected.values, edges, fill=True, color="0.82")
    ax.stairs(measured.values, edges, color=style.colour(0), linewidth=1.3)
    if filled.size:
        ax.set(xlim=edges[[filled[0], filled[-1] + 1]], xlabel="ν", yscale="log")
        ax.set_ylim(np.array([1e-3, 2]) * measured.values.max())
    ratio, colour = ax.twinx(), style.colour(3)
    shown = measured / expected.where(expected > 1e-3 * expected.max())
    ratio.plot((edges[1:] + edges[:-1]) / 2, shown, color=colour, linewidth=1.1)
    ratio.axhline(1, color=colour, linewidth=0.5, linestyle=":")
    ratio.set(ylim=(0.5, 2), yticks=[0.5, 1, 1.5, 2])
    ratio.tick_params(labelsize=8, labelcolor=colour, labelright=ax.get_subplotspec().is_last_col())


def _cells(ax: Any, measured: xr.DataArray, expected: xr.DataArray) -> Any:
    x, y = _edges(measured, "snr_i"), _edges(measured, "snr_j")
    total = (measured.values + expected.values).T
    excess = np.divide((measured - expected).values.T, total, where=total > 0, out=0 * total)
    shown = np.ma.masked_where(total <= 3e-3 * total.max(), excess)
    image = ax.pcolormesh(x, y, shown, cmap="RdBu_r", vmin=-0.5, vmax=0.5)
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x, y)]
    for summary, line in ((expected, "--"), (measured, "-")) if total.any() and len(x) > 2 else ():
        levels = np.array([0.03, 0.3]) * expected.values.max()
        ax.contour(
            *centres, summary.values.T, levels, colors="0.15", linewidths=0.7, linestyles=line
        )
    for axis, name in ((ax.xaxis, "channel_i"), (ax.yaxis, "channel_j")):
        axis.set_label_text(f"ν of {style.plain(measured[name].item())}", fontsize=8)
    return image


def gaussian(measured: xr.DataArray, expected: Any) -> Figure:
    """The mean ℓ1-norm or joint ℓ1-norm, with a panel for each channel or pair, and band."""
    checks.instance("expected", expected, xr.DataArray, "the result of .hos.gaussian()")
    names = [
        labels.read(x, "statistic").item()
        for x in (measured, expected)
        if "feature" not in x.dims and "statistic" in x.coords
    ]
    if names not in (["l1"] * 2, ["joint_l1"] * 2) or not all(
        np.array_equal(measured[name], expected[name])
        for name in measured.coords
        if str(name).startswith("snr")
    ):
        raise InputError("Give an l1 or joint_l1, and .hos.gaussian() of it with the same edges.")
    measured, expected, joint = _mean(measured), _mean(expected), names[0] == "joint_l1"
    figure, axes = style.grid(measured.shape[1], len(measured), (1.9, 1.8) if joint else (2.5, 1.8))
    for (band, own), ax in np.ndenumerate(axes):
        part = measured[own, band]
        image: Any = (_cells if joint else _curves)(ax, part, expected[own, band])
        name = "" if joint else f"channel {labels.channels(measured)[own]}, "
        ax.set_title(style.plain(f"{name}band {part['band'].item()}"), fontsize=9)
    handles: list[Any] = [
        Line2D([], [], color="0.15" if joint else style.colour(0), label="measured")
    ]
    if joint:
        figure.colorbar(
            image, ax=axes, label="(measured − Gaussian) / their sum", shrink=0.6, extend="both"
        )
        handles += [Line2D([], [], color="0.15", linestyle="--", label="Gaussian")]
    else:
        figure.supylabel("ℓ1-norm", fontsize=10)
        handles += [Patch(color="0.82", label="Gaussian")]
        handles += [Line2D([], [], color=style.colour(3), label="their ratio, on the right")]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    return figure

"""What a systematic does to summaries and posteriors, and what cutting it costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xhos.checks import InputError
from xhos.diagnostics.bias import twins
from xhos.diagnostics.safety import SafeCut
from xhos.maps import labels, record
from xhos.maps.filters import responses
from xhos.maps.geometry import geometry
from xhos.plots import style
from xhos.plots.summaries import centres
from xhos.summaries.vectors import NUMBERS, TEXTS

_LINE: dict[str, Any] = {"color": "0.3", "linewidth": 0.8, "linestyle": "--"}


def filters(bands: xr.DataArray) -> Figure:
    """Each band's response in ℓ, over its peak."""
    if "coarse" not in bands.coords:
        raise InputError("plot.filters draws wavelet bands. Call .hos.starlet() first.")
    count = next(step["bands"] for step in record.steps(bands) if step["step"] == "starlet")
    ell, power = responses(geometry(bands), count)
    figure, axes = style.grid(1, 1, (6, 2.2))
    ax = axes[0, 0]
    for j in labels.read(bands, "band", ["band"]) - 1:
        name = "coarse" if j == count else f"band {j + 1}"
        ax.plot(ell, power[j] / power[j].max(), color=style.colour(j), label=name)
    ax.axhline(0.5, **_LINE)
    ax.set(xscale="log", xlim=(ell[-1] / 2 ** (count + 4), ell[-1]), xlabel="ℓ", ylabel="response²")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


def response(clean: xr.DataArray, contaminated: xr.DataArray) -> Figure:
    """The fractional change of each channel's mean summary, with a panel per band."""
    x, ours, theirs = twins(clean, contaminated)
    features = pd.DataFrame({name: x[name].values for name in TEXTS | NUMBERS})
    mean, change = ours.mean(axis=0), theirs - ours
    # A bin that is mostly empty has no fraction worth showing.
    mean[np.abs(mean) <= ours.std(axis=0)] = np.nan
    features["change"] = 100 * change.mean(axis=0) / mean
    features["error"] = 100 * change.std(axis=0) / np.abs(mean) / len(change) ** 0.5
    alone = (features["channel_j"] == "") | (features["channel_j"] == features["channel_i"])
    features = features[alone & (features["statistic"] == features["statistic"].iloc[0])]
    if features.empty or (features["term"] != "").any():
        raise InputError("plot.response draws spectra, or a statistic of one channel in bins of ν.")
    bands = list(features.groupby("band", dropna=False))
    figure, axes = style.grid(1, len(bands), (2.6 if len(bands) > 1 else 5, 2.2))
    for ax, (band, own) in zip(axes[0], bands, strict=True):
        axis, symbol, title = ("snr", "ν", f"band {band:g}") if band == band else ("ell", "ℓ", "")
        for index, (name, part) in enumerate(own.groupby("channel_i", sort=False)):
            at, colour = centres(part[f"{axis}_low"], part[f"{axis}_high"]), style.colour(index)
            ax.errorbar(
                at, part["change"], part["error"], color=colour, lw=1, label=style.plain(name)
            )
        ax.axhline(0, **_LINE)
        ax.set(xlabel=symbol, title=title)
    axes[0, 0].set_ylabel("change, %")
    figure.legend(
        *ax.get_legend_handles_labels(), title="channel", loc="outside right upper", frameon=False
    )
    return figure


def searches(found: Mapping[str, Mapping[str, SafeCut]]) -> Figure:
    """The estimated tension against ℓmax, with a panel for each arm and the cuts chosen."""
    figure, axes = style.grid(1, len(found), (3.0, 2.4), sharey=True)
    for ax, (arm, cases) in zip(axes[0], found.items(), strict=True):
        for index, (name, cut) in enumerate(cases.items()):
            tension, colour = cut.table["tension"], style.colour(index)
            ax.plot(tension["lmax"], tension, ".-", color=colour, lw=1, label=style.plain(name))
            if cut.is_safe:
                ax.plot(cut.lmax, tension.sel(lmax=cut.lmax), "o", color=colour, mfc="none", ms=9)
        ax.axhline(cut.table["threshold"].item(), **_LINE)
        ax.set(xlabel="ℓmax", title=style.plain(arm))
    axes[0, 0].set_ylabel("estimated tension, σ")
    if any(cases):
        axes[0, 0].legend(frameon=False, fontsize=8)
    return figure


def against_area(
    areas: Sequence[float], series: Mapping[str, Any], label: str, threshold: float | None = None
) -> Figure:
    """Each arm's (values, errors). Without a ``threshold`` to mark, both axes are logarithmic."""
    figure, axes = style.grid(1, 1, (6, 2.8))
    ax = axes[0, 0]
    for index, (name, (values, errors)) in enumerate(series.items()):
        line = "o-" if index < len(style.COLOURS) else "s:"
        ax.errorbar(
            areas,
            values,
            errors,
            fmt=line,
            color=style.colour(index),
            ms=4,
            label=style.plain(name),
        )
    if threshold is None:
        ax.set(xscale="log", yscale="log")
        ax.set_xticks(areas, [f"{area:,.0f}" for area in areas])
        ax.xaxis.set_minor_formatter("")
    else:
        ax.axhline(threshold, **_LINE)
    ax.set(xlabel="area, deg²", ylabel=label)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure

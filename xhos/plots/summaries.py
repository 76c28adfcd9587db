"""Summaries, as curves coloured by a parameter."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xhos import checks
from xhos.checks import InputError
from xhos.plots import style
from xhos.summaries.vectors import NUMBERS, TEXTS, summary_dims, vector

_MOST_CURVES = 48
_MOST_PANELS = 16
_AXIS = {"l1": "ℓ1-norm", "pdf": "density", "cl": r"$\ell(\ell+1)\,C_\ell/2\pi$"}


def _curves(array: xr.DataArray, hue: str | None) -> tuple[xr.DataArray, np.ndarray, Any]:
    """A vector's features, (curve, feature) values and their ``hue``. Only those rows are read.

    The curves are the means of cosmologies spread over ``hue``, or else the first samples.
    """
    leading = [dim for dim in array.dims if dim not in summary_dims(array)]
    coloured = hue in array.coords and array[hue].ndim == 1 and np.ptp(array[hue].values) > 0
    along = array[hue].dims[0] if coloured else next(iter(leading), None)
    array = array.isel({dim: 0 for dim in leading if dim != along})
    if not coloured:
        x = vector(array.isel({along: slice(_MOST_CURVES)}, missing_dims="ignore"))
        return x, np.atleast_2d(x.transpose(..., "feature").values), None
    hues = array[hue].values
    distinct = np.unique(hues)
    chosen = distinct[
        np.unique(np.linspace(0, len(distinct) - 1, _MOST_CURVES).round().astype(int))
    ]
    rows = np.concatenate([np.flatnonzero(hues == value)[:_MOST_CURVES] for value in chosen])
    x = vector(array.isel({along: np.sort(rows)})).transpose(..., "feature")
    values = x.values
    return x, np.array([values[x[hue].values == value].mean(axis=0) for value in chosen]), chosen


def centres(low: pd.Series, high: pd.Series) -> np.ndarray:
    """Bin centres, an open-ended bin being drawn as wide as its neighbour."""
    widths = (high - low).replace(np.inf, np.nan).bfill().ffill().fillna(1)
    return np.nan_to_num(np.where(np.isfinite(low), low + widths / 2, high - widths / 2), posinf=0)


def _lines(ax: Any, part: pd.DataFrame, curves: np.ndarray, colours: Any) -> None:
    statistic, values = part["statistic"].iloc[0], curves[:, part.index]
    if statistic == "cl":
        at = centres(part["ell_low"], part["ell_high"])
        values = values * at * (at + 1) / (2 * np.pi)
        ax.set(
            xscale="log", xlabel="ℓ", yscale="log" if (values.mean(axis=0) > 0).all() else "linear"
        )
        ax.xaxis.set_minor_formatter("")
    elif part["snr_low"].isna().all():
        at, values = np.arange(len(part)), values / np.abs(values).max(axis=0).clip(1e-300)
        step = -(-len(part) // 10)
        ax.set_xticks(at[::step], [*map(style.plain, part["term"][::step])], rotation=90)
    else:
        at = centres(part["snr_low"], part["snr_high"])
        filled = np.flatnonzero(values.any(axis=0))
        shown = slice(max(filled[0] - 1, 0), filled[-1] + 2) if filled.size else slice(None)
        at, values = at[shown], values[:, shown]
        ax.set_xlabel("ν")
    for curve, colour in zip(values, colours, strict=True):
        ax.plot(at, curve, color=colour, linewidth=0.8, marker="." if len(at) == 1 else "")


def _cells(ax: Any, part: pd.DataFrame, curves: np.ndarray, hues: np.ndarray | None) -> Any:
    """A joint grid: how each cell follows the parameter, or else its share of the largest."""
    values = curves[:, part.index]
    if hues is None:
        shown = values.mean(axis=0) / (values.mean(axis=0).max() or 1)
        options = {"cmap": "viridis", "vmin": 0}
    else:
        centred, offsets = values - values.mean(axis=0), hues - hues.mean()
        with np.errstate(invalid="ignore"):
            shown = offsets @ centred / np.linalg.norm(centred, axis=0) / np.linalg.norm(offsets)
        options = {"cmap": mpl.colormaps["PuOr_r"].with_extremes(bad="0.85"), "vmin": -1}
    table = part.assign(value=shown).pivot_table("value", "snr_j_low", "snr_low", dropna=False)
    image = ax.imshow(table.to_numpy(), origin="lower", vmax=1, aspect="auto", **options)
    for axis, lows in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        ticks = np.arange(1, len(lows), max(1, (len(lows) - 2) // 2))
        axis.set_ticks(ticks - 0.5, [f"{lows[i]:.2g}" for i in ticks])
    ax.set_xlabel(f"ν of {style.plain(part['channel_i'].iloc[0])}", fontsize=8, labelpad=1)
    ax.set_ylabel(f"ν of {style.plain(part['channel_j'].iloc[0])}", fontsize=8, labelpad=1)
    return image


def summary(array: xr.DataArray, hue: str | None = "s8", statistic: str | None = None) -> Figure:
    """One statistic of a summary or vector, with a panel per channel or pair, and band."""
    x, curves, hues = _curves(array, hue)
    if "statistic" not in x.coords:
        raise InputError("plot.summary needs the feature labels that .hos.vector() writes.")
    features = pd.DataFrame({name: x[name].values for name in TEXTS | NUMBERS})
    known = list(features["statistic"].unique())
    statistic = checks.choice("statistic", statistic or known[0], known)
    features = features[features["statistic"] == statistic]
    features = features[features["steps"] == features["steps"].iloc[0]]
    features["channels"] = (features["channel_i"] + " × " + features["channel_j"]).str.removesuffix(
        " × "
    )

    features["part"] = [f"band {band:g}" * (band == band) for band in features["band"]]
    is_scalar_spectrum = statistic == "cl" and (features["term"] == "").all()
    if statistic == "cl":
        features["part"] = features["term"]
    elif features["snr_low"].notna().all():
        features["part"] = (features["part"] + ", " + features["term"]).str.removesuffix(", ")

    order = features.sort_values("band", kind="stable")  # a cut may have taken the first planes
    by_row, by_column = ("channel_j", "channel_i") if is_scalar_spectrum else ("part", "channels")
    rows, columns = (
        list((order if key == "part" else features)[key].unique())[:_MOST_PANELS]
        for key in (by_row, by_column)
    )
    if not is_scalar_spectrum and (len(columns) == 1 or len(columns) > max(len(rows), 6)):
        rows, columns, by_row, by_column = columns, rows, by_column, by_row
    joint = statistic == "joint_l1"
    figure, axes = style.grid(
        len(rows), len(columns), (1.8, 1.7) if joint else (2.5, 1.8 + 0.6 / len(rows))
    )
    scale = mpl.cm.ScalarMappable(cmap="viridis")
    colours = [style.colour(0)] * len(curves) if hues is None else scale.to_rgba(hues)

    for (i, j), ax in np.ndenumerate(axes):
        part = features[(features[by_row] == rows[i]) & (features[by_column] == columns[j])]
        if part.empty:
            ax.set_visible(False)
            continue
        name, detail = part[["channels", "part"]].iloc[0]
        title = ("channel " * name.isdecimal() + name, detail)
        ax.set_title(style.plain(", ".join(filter(None, title))), fontsize=9)
        if joint:
            scale = _cells(ax, part, curves, hues)
        else:
            _lines(ax, part, curves, colours)
    if joint:
        label = (
            "share of the largest cell"
            if hues is None
            else f"correlation with {style.symbol(str(hue))}"
        )
        figure.colorbar(scale, ax=axes, label=label, shrink=0.6, pad=0.02)
    else:
        scaled = statistic != "cl" and features["snr_low"].isna().all()
        label = _AXIS.get(statistic, style.plain(statistic)) + ", over its largest" * bool(scaled)
        figure.supylabel(label, fontsize=10)
        if hues is not None:
            figure.colorbar(scale, ax=axes, label=style.symbol(str(hue)), shrink=0.6, pad=0.02)
    return figure

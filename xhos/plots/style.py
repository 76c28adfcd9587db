"""What the figures share: colours, labels, and picking one of many arrays."""

from collections.abc import Callable, Collection
from typing import Literal

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from xhos.diagnostics.export import SYMBOLS

#: Okabe and Ito's colours, which people with any common colour blindness tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
MOST_PANELS = 13


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: object) -> str:
    """Users' text, kept from being read as mathematics or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def symbol(parameter: str) -> str:
    """A parameter's axis label."""
    return f"${SYMBOLS[parameter]}$" if parameter in SYMBOLS else plain(parameter)


def grid(
    rows: int,
    columns: int,
    panel: tuple[float, float],
    sharex: Literal["col", False] = False,
    sharey: bool = False,
) -> tuple[Figure, np.ndarray]:
    """A figure with a 2-D array of axes, each about ``panel`` inches in size."""
    size = (max(panel[0] * columns + 0.9, 4.2), panel[1] * rows + 0.6)
    figure, axes = plt.subplots(
        rows,
        columns,
        figsize=size,
        squeeze=False,
        layout="constrained",
        sharex=sharex,
        sharey=sharey,
    )
    for ax in axes.flat:
        ax.tick_params(which="both", labelsize=8)
    return figure, axes


def wrapped(
    count: int, columns: int, panel: tuple[float, float], sharey: bool = False
) -> tuple[Figure, np.ndarray]:
    """A grid of ``count`` panels in rows of ``columns``. The axes that are left over are hidden."""
    figure, axes = grid(-(-count // columns), columns, panel, sharey=sharey)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    return figure, axes


def mark(draw: Callable[..., Line2D], at: float, grey: str = "0.3") -> Line2D:
    """A dashed line at a limit or a true value. ``draw`` is an ``axhline`` or ``axvline``."""
    return draw(at, color=grey, linewidth=0.8, linestyle="--")


def channel_legend(figure: Figure) -> None:
    """A legend beside the panels, for the channels' curves in the last of them."""
    handles, names = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, names, title="channel", loc="outside right upper", frameon=False)


def first(array: xr.DataArray, keep: Collection[str]) -> xr.DataArray:
    """``array`` at the first position of every dimension but ``keep``."""
    return array.isel({dim: 0 for dim in array.dims if dim not in keep})


def arms(array: xr.DataArray) -> dict[str, xr.DataArray]:
    """``array`` for each label of its ``arm`` dimension, or alone without one."""
    if "arm" not in array.dims:
        return {str(array["arm"].item()) if "arm" in array.coords else "": array}
    return {str(name): array.isel(arm=i) for i, name in enumerate(array["arm"].values)}

"""What the figures share: colours, labels, and picking one of many arrays."""

from collections.abc import Collection
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.diagnostics.export import SYMBOLS

#: Okabe and Ito's colours, which people with any common colour blindness tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
MOST_PANELS = 13


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: Any) -> str:
    """Users' text, kept from being read as mathematics or hidden from a legend."""
    return (
        str(text)
        .replace("$", r"\$")
        .replace("_", "\N{ZERO WIDTH SPACE}_", str(text).startswith("_"))
    )


def symbol(parameter: str) -> str:
    """A parameter's axis label."""
    return f"${SYMBOLS[parameter]}$" if parameter in SYMBOLS else plain(parameter)


def grid(
    rows: int, columns: int, panel: tuple[float, float], **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure with a 2-D array of axes, each about ``panel`` inches in size."""
    size = (max(panel[0] * columns + 0.9, 4.2), panel[1] * rows + 0.6)
    figure, axes = plt.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", **options
    )
    for ax in axes.flat:
        ax.tick_params(which="both", labelsize=8)
    return figure, axes


def first(array: xr.DataArray, keep: Collection[str]) -> xr.DataArray:
    """``array`` at the first position of every dimension but ``keep``."""
    return array.isel({dim: 0 for dim in array.dims if dim not in keep})


def arms(array: xr.DataArray) -> dict[str, xr.DataArray]:
    """``array`` for each label of its ``arm`` dimension, or alone without one."""
    if "arm" not in array.dims:
        return {str(array["arm"].item()) if "arm" in array.coords else "": array}
    return {str(name): array.isel(arm=i) for i, name in enumerate(array["arm"].values)}

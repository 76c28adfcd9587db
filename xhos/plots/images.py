"""Pictures of maps and of their wavelet bands."""

from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.checks import InputError
from xhos.maps import blocks, frames, labels
from xhos.maps.geometry import Flat, geometry
from xhos.plots import style

_MOST_PIXELS = 1024


def first_planes(array: xr.DataArray, dims: tuple[str, ...]) -> np.ndarray:
    """The first sample over ``dims``, thinned to what a figure can show."""
    stride = slice(None, None, -(-max(geometry(array).shape) // _MOST_PIXELS))
    array = style.first(array, dims).isel(
        channel=slice(style.MOST_PANELS), y=stride, x=stride, missing_dims="ignore"
    )
    planes = xr.Variable(array.dims, blocks.to_host(array))
    return planes.set_dims({dim: array.sizes.get(dim, 1) for dim in dims}).values


def show(ax: Any, plane: np.ndarray, grid: Flat, limit: float) -> Any:
    extent = (0, grid.nx * grid.pixel_arcmin / 60, 0, grid.ny * grid.pixel_arcmin / 60)
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.6")
    return ax.imshow(plane, colours, vmin=-limit, vmax=limit, origin="lower", extent=extent)


def colour_limit(values: np.ndarray) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.quantile(finite, 0.995) or 1) if finite.size else 1.0


def _channel(array: xr.DataArray, name: str) -> str:
    frame = frames.frame(array)
    return f"channel {style.plain(name)}" + (f" ({frame})" if frame != "standard" else "")


def maps(array: xr.DataArray) -> Figure:
    """The first sample's channels, on one colour scale."""
    planes, grid = first_planes(array, ("channel", *Flat.dims)), geometry(array)
    columns = min(len(planes), 5)
    figure, axes = style.grid(-(-len(planes) // columns), columns, (2.5, 2.4), sharey=True)
    for ax, plane, name in zip(axes.flat, planes, labels.channels(array), strict=False):
        image = show(ax, plane, grid, colour_limit(planes))
        ax.set_title(_channel(array, name), fontsize=10)
        ax.set_xlabel("deg", fontsize=9)
    for ax in axes.flat[len(planes) :]:
        ax.set_visible(False)
    axes[0, 0].set_ylabel("deg", fontsize=9)
    figure.colorbar(image, ax=axes, label="κ", shrink=0.85, pad=0.02)
    return figure


def bands(array: xr.DataArray) -> Figure:
    """The first sample's bands: a row per channel, and a colour scale per band."""
    if "coarse" not in array.coords:
        raise InputError("plot.bands draws wavelet bands. Call .hos.starlet() first.")
    planes, grid = first_planes(array, ("channel", "band", *Flat.dims)), geometry(array)
    figure, axes = style.grid(len(planes), planes.shape[1], (2.0, 2.0 + 0.4 / len(planes)))
    described = (
        labels.read(array, name, ["band"]) for name in ("band", "coarse", "ell_low", "ell_high")
    )
    for j, (number, coarse, low, high) in enumerate(zip(*described, strict=True)):
        for ax, plane in zip(axes[:, j], planes[:, j], strict=True):
            image = show(ax, plane, grid, colour_limit(planes[:, j]))
            ax.set(xticks=[], yticks=[])
        name = "coarse" if coarse else f"band {number}"
        axes[0, j].set_title(f"{name}\nℓ {low:.0f}–{high:.0f}", fontsize=9)
        bar = figure.colorbar(
            image, ax=axes[:, j], location="bottom", shrink=0.8, aspect=12, pad=0.01
        )
        bar.ax.tick_params(labelsize=7)
        limit = float(f"{0.7 * image.norm.vmax:.1g}")
        bar.set_ticks([-limit, 0, limit], labels=[f"−{limit:g}", "0", f"{limit:g}"])
    for ax, name in zip(axes[:, 0], labels.channels(array), strict=False):
        ax.set_ylabel(_channel(array, name), fontsize=9)
    return figure

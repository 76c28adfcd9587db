"""Pictures of maps and of their wavelet bands."""

from functools import lru_cache
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from xhos.checks import InputError
from xhos.maps import blocks, frames, labels
from xhos.maps.geometry.grids import Grid, geometry
from xhos.maps.geometry.healpix import Healpix
from xhos.plots import style

_MOST_PIXELS = 1024


@lru_cache(maxsize=2)
def _mollweide(grid: Healpix) -> np.ndarray:
    """The cell behind each pixel of a picture of the whole sky, or −1."""
    import healpy

    x, y = np.meshgrid(np.linspace(-1, 1, 600), np.linspace(-0.999, 0.999, 300))
    angle = np.arcsin(y)
    lat, lon = np.arcsin((2 * angle + np.sin(2 * angle)) / np.pi), -np.pi * x / np.cos(angle)
    cells = healpy.ang2pix(grid.nside, np.pi / 2 - lat, lon, nest=grid.nested)
    return np.where(np.abs(lon) <= np.pi, cells, -1)


def first_planes(array: xr.DataArray, outer: tuple[str, ...]) -> np.ndarray:
    """The first sample's images over ``outer``, thinned to what a figure can show."""
    grid = geometry(array)
    dims, stride = (*outer, *grid.dims), slice(None, None, -(-max(grid.shape) // _MOST_PIXELS))
    array = style.first(array, dims).isel(
        channel=slice(style.MOST_PANELS), y=stride, x=stride, missing_dims="ignore"
    )
    planes = xr.Variable(array.dims, blocks.to_host(array))
    values = planes.set_dims({dim: array.sizes.get(dim, 1) for dim in dims}).values
    return values[..., _mollweide(grid)] if isinstance(grid, Healpix) else values


def show(ax: Any, plane: np.ndarray, grid: Grid, limit: float) -> Any:
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.6")
    if isinstance(grid, Healpix):
        image = ax.imshow(
            plane, colours, vmin=-limit, vmax=limit, origin="lower", extent=(-2, 2, -1, 1)
        )
        image.set_clip_path(Ellipse((0, 0), 3.98, 1.99, transform=ax.transData))
        ax.set(xticks=[], yticks=[], frame_on=False)
        return image
    extent = (0, grid.nx * grid.pixel_arcmin / 60, 0, grid.ny * grid.pixel_arcmin / 60)
    return ax.imshow(plane, colours, vmin=-limit, vmax=limit, origin="lower", extent=extent)


def colour_limit(values: np.ndarray) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.quantile(finite, 0.995) or 1) if finite.size else 1.0


def _channel(array: xr.DataArray, name: str) -> str:
    frame = frames.frame(array)
    return f"channel {style.plain(name)}" + (f" ({frame})" if frame != "standard" else "")


def maps(array: xr.DataArray) -> Figure:
    """The first sample's channels, on one colour scale."""
    planes, grid = first_planes(array, ("channel",)), geometry(array)
    most, panel, unit = (2, (3.6, 1.9), "") if isinstance(grid, Healpix) else (5, (2.5, 2.4), "deg")
    columns, amounts = min(len(planes), most), array.name in ("n_gal", "weight")
    span = np.nanquantile(planes, [0.01, 0.99]) if amounts else None
    label = {"shear": "γ", "rotated": "γ"}.get(str(array.name), array.name if amounts else "κ")
    figure, axes = style.grid(-(-len(planes) // columns), columns, panel, sharey=True)
    for ax, plane, name in zip(axes.flat, planes, labels.channels(array), strict=False):
        image = show(ax, plane, grid, colour_limit(planes))
        if amounts:
            image.set(cmap=mpl.colormaps["viridis"].with_extremes(bad="0.85"), clim=span)
        ax.set_title(_channel(array, name), fontsize=10)
        ax.set_xlabel(unit, fontsize=9)
    for ax in axes.flat[len(planes) :]:
        ax.set_visible(False)
    axes[0, 0].set_ylabel(unit, fontsize=9)
    figure.colorbar(image, ax=axes, label=label, shrink=0.85, pad=0.02)
    return figure


def bands(array: xr.DataArray) -> Figure:
    """The first sample's bands: a row per channel, and a colour scale per band."""
    if "coarse" not in array.coords:
        raise InputError("plot.bands draws wavelet bands. Call .hos.starlet() first.")
    planes, grid = first_planes(array, ("channel", "band")), geometry(array)
    gone = frames.dropped(array)[: len(planes)]
    planes = np.where(gone[..., None, None], np.nan, planes)
    height = 1.2 if isinstance(grid, Healpix) else 2.0
    figure, axes = style.grid(len(planes), planes.shape[1], (2.0, height + 0.4 / len(planes)))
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
        ax.set_ylabel(_channel(array, name).replace(" (", "\n("), fontsize=8)
    for ax in axes[gone]:
        ax.text(0.5, 0.5, "cut", transform=ax.transAxes, ha="center", va="center")
    return figure

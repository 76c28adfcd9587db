"""What nulling does to the lensing kernels, the maps and the noise."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xhos.cosmology.lensing import kernels
from xhos.cosmology.models import FIDUCIAL, model
from xhos.maps import frames, labels, record, redshifts
from xhos.maps.geometry.grids import WITHIN, geometry
from xhos.maps.noise.shape_noise import recorded_noise
from xhos.plots import images, style

_MOST_MAPS = 5


def _kernels(ax: Any, nz: xr.DataArray, matrix: np.ndarray, names: list[str]) -> None:
    z = nz["z"].values
    lens_z = np.linspace(0, z[np.flatnonzero((nz > 0.02 * nz.max("z")).any("channel"))[-1]], 300)
    weights = 1e5 * matrix @ kernels(model(FIDUCIAL), z, nz.values, lens_z)
    for index, (name, weight) in enumerate(zip(names, weights, strict=True)):
        ax.plot(lens_z, weight, color=style.colour(index), label=style.plain(name))
    ax.set(xlabel="lens redshift", ylabel="10⁻⁵/Mpc", xlim=(0, lens_z[-1]))
    ax.legend(fontsize=7, frameon=False, ncols=1 + len(names) // 6)


def _covariance(ax: Any, covariance: np.ndarray, names: list[str]) -> None:
    limit = np.abs(covariance).max()
    ax.imshow(covariance, "RdBu_r", vmin=-limit, vmax=limit)
    for (i, j), value in np.ndenumerate(covariance if len(names) <= 6 else np.empty((0, 0))):
        colour = "white" if abs(value) > 0.6 * limit else "black"
        ax.text(j, i, f"{value + 0:.2g}", ha="center", va="center", fontsize=7, color=colour)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(range(len(names)), [style.plain(name) for name in names])


def nulling(maps: xr.DataArray, nz: Any = None, matrix: Any = None) -> Figure:
    """A row before BNT and a row after: the kernels, the first sample, the noise covariance."""
    before = style.first(maps, WITHIN)
    before = before if nz is None else redshifts.assign_nz(before, nz)
    after = frames.bnt(before, matrix=matrix)
    names, noise = labels.channels(before), recorded_noise(before)
    shown = min(len(names), _MOST_MAPS)
    widths = [1.5] * ("nz" in before.coords) + [1] * (shown + (noise is not None))
    figure, axes = plt.subplots(
        2, len(widths), figsize=(1.85 * sum(widths), 4.4), width_ratios=widths, layout="constrained"
    )
    mixings = np.eye(len(names)), np.array(record.steps(after)[-1]["matrix"])
    for row, own, mixing, when in zip(
        axes, (before, after), mixings, ("before", "after"), strict=True
    ):
        panels, planes = iter(row), images.first_planes(own, ("channel",))
        if "nz" in before.coords:
            _kernels(ax := next(panels), redshifts.nz(before), mixing, names)
            ax.set_title(f"kernels, {when}", fontsize=9)
        for name, plane in zip(names[:shown], planes, strict=False):
            images.show(ax := next(panels), plane, geometry(own), images.colour_limit(planes))
            ax.set(xticks=[], yticks=[])
            ax.set_title(f"channel {style.plain(name)}, {when}", fontsize=9)
        if noise is not None:
            covariance = mixing @ noise.covariance @ mixing.T / noise.covariance[0, 0]
            _covariance(ax := next(panels), covariance.round(3), names)
            ax.set_title(f"noise covariance, {when}", fontsize=9)
    for ax in axes.flat:
        ax.tick_params(labelsize=8)
    return figure

"""What nulling does to the lensing kernels, the maps and the noise."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from xhos.cosmology.lensing import kernels
from xhos.cosmology.models import FIDUCIAL, model
from xhos.maps import frames, labels, record, redshifts
from xhos.maps.geometry.grids import WITHIN, geometry
from xhos.maps.noise.noise_record import recorded_noise
from xhos.plots import images, style

_MOST_MAPS = 5


def _kernels(ax: Axes, nz: xr.DataArray, matrix: np.ndarray, names: list[str]) -> None:
    z = nz["z"].values
    lens_z = np.linspace(0, z[np.flatnonzero((nz > 0.02 * nz.max("z")).any("channel"))[-1]], 300)
    weights = 1e5 * matrix @ kernels(model(FIDUCIAL), z, nz.values, lens_z)
    for index, (name, weight) in enumerate(zip(names, weights, strict=True)):
        ax.plot(lens_z, weight, color=style.colour(index), label=style.plain(name))
    ax.set(xlabel="lens redshift", ylabel="10⁻⁵/Mpc", xlim=(0, lens_z[-1]))
    ax.legend(fontsize=7, frameon=False, ncols=1 + len(names) // 6)


def _covariance(ax: Axes, covariance: np.ndarray, names: list[str]) -> None:
    limit = np.abs(covariance).max()
    ax.imshow(covariance, "RdBu_r", vmin=-limit, vmax=limit)
    if len(names) <= 6:
        for (i, j), value in np.ndenumerate(covariance):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(j, i, f"{value + 0:.2g}", ha="center", va="center", fontsize=7, color=colour)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(range(len(names)), [style.plain(name) for name in names])


def nulling(
    maps: xr.DataArray, nz: xr.DataArray | None = None, matrix: ArrayLike | None = None
) -> Figure:
    """Draw what ``bnt`` does to the lensing kernels, the first sample and the noise.

    Parameters
    ----------
    nz : xarray.DataArray, optional
        The sources' n(z) over (channel, z). By default it is the maps' own.
    matrix : array_like, optional
        A (channel, input) matrix to apply instead of the BNT matrix of the n(z).

    Returns
    -------
    matplotlib.figure.Figure
        A row before and a row after. Each has the kernels if there is an n(z), up to five channels,
        and the noise covariance over the first channel's variance if noise is recorded.

    Examples
    --------
    >>> import numpy as np, xhos
    >>> kappa = np.random.default_rng(0).normal(0, 0.02, (2, 16, 16))
    >>> figure = xhos.flat_maps(kappa, 2.0).hos.plot.nulling(matrix=[[1, 0], [-1, 1]])
    >>> [ax.get_title() for ax in figure.axes]
    ['channel 1, before', 'channel 2, before', 'channel 1, after', 'channel 2, after']
    """
    before = style.first(maps, WITHIN)
    before = before if nz is None else redshifts.assign_nz(before, nz)
    after = frames.bnt(before, matrix=matrix)
    names, noise = labels.channels(before), recorded_noise(before)
    shown, has_nz = names[:_MOST_MAPS], "nz" in before.coords
    widths = [1.0] * (len(shown) if noise is None else len(shown) + 1)
    if has_nz:
        widths.insert(0, 1.5)
    figure, axes = plt.subplots(
        2, len(widths), figsize=(1.85 * sum(widths), 4.4), width_ratios=widths, layout="constrained"
    )
    mixings = np.eye(len(names)), np.array(record.steps(after)[-1]["matrix"])
    rows = zip(axes, (before, after), mixings, ("before", "after"), strict=True)
    for row, sample, mixing, when in rows:
        planes = images.first_planes(sample, ("channel",))
        if has_nz:
            _kernels(row[0], redshifts.nz(before), mixing, names)
            row[0].set_title(f"kernels, {when}", fontsize=9)
        for ax, name, plane in zip(row[1:] if has_nz else row, shown, planes, strict=False):
            images.show(ax, plane, geometry(sample), images.colour_limit(planes))
            ax.set(xticks=[], yticks=[])
            ax.set_title(f"channel {style.plain(name)}, {when}", fontsize=9)
        if noise is not None:
            covariance = mixing @ noise.covariance @ mixing.T / noise.covariance[0, 0]
            _covariance(row[-1], covariance.round(3), names)
            row[-1].set_title(f"noise covariance, {when}", fontsize=9)
    for ax in axes.flat:
        ax.tick_params(labelsize=8)
    return figure

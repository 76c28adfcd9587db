"""Auto and cross power spectra of labelled flat maps."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.geometry import Flat, plain_maps
from xhos.summaries.pairs import pair_coords

MAX_BINS = 10_000
DEFAULT_BINS = 16


def default_edges(grid: Flat) -> np.ndarray:
    """Logarithmic bins from the longest mode to the Nyquist frequency, none of them empty."""
    side = max(grid.shape)
    multiples = np.unique(np.round(np.geomspace(1, side // 2 + 1, DEFAULT_BINS + 1))) - 0.5
    return multiples * 2 * np.pi / (side * grid.pixel_radians)


def cl(maps: xr.DataArray, edges: Any = None, cross: bool = True) -> xr.DataArray:
    """Band powers of every pair of channels, or of each with itself."""
    grid = plain_maps(maps, "cl")
    edges = checks.increasing("edges", default_edges(grid) if edges is None else edges, MAX_BINS)
    if edges.ndim > 1:
        raise InputError("edges must be one list of multipoles.")
    ly, lx = grid.wavenumbers()
    ell = np.hypot(ly, lx).ravel()
    # Modes that sit on an edge, give or take rounding, belong to the bin above it.
    bins = np.searchsorted(edges, ell * (1 + 1e-9), side="right") - 1
    positions = np.flatnonzero((ell > 0) & (bins >= 0) & (bins < len(edges) - 1))
    positions = positions[np.argsort(bins[positions], kind="stable")]
    bins = bins[positions]

    # A column of the half plane stands for its mirror image too, unless it is its own.
    copies = np.where(2 * (positions % lx.size) % grid.nx == 0, 1, 2)
    modes = np.bincount(bins, copies, len(edges) - 1)
    if not modes.all():
        empty = int(np.argmin(modes))
        raise InputError(
            f"No Fourier mode lies in ℓ = {edges[empty]:g} to {edges[empty + 1]:g}. "
            f"These maps have modes from {ell[ell > 0].min():.0f} to {ell.max():.0f}. "
            "Widen or move the edges."
        )

    channels = labels.channels(maps)
    i, j = np.triu_indices(len(channels))
    summary = blocks.apply(
        "spectra",
        masks.noted_footprint(maps, grid),
        masks.PLANES,
        {"pair": len(i), "ell": len(modes)},
        drop=("channel", "noise", "nz"),
        positions=positions,
        weights=copies / modes[bins] * grid.pixel_radians**2,
        starts=np.searchsorted(bins, np.arange(len(edges))),
    )
    summary = summary.assign_coords(pair_coords(channels, i, j)).assign_coords(
        ell=np.bincount(bins, copies * ell[positions]) / modes,
        ell_low=("ell", edges[:-1]),
        ell_high=("ell", edges[1:]),
        modes=("ell", modes.astype(int)),
        statistic=labels.text("cl"),
    )
    if not checks.flag("cross", cross):
        summary = summary.isel(pair=np.flatnonzero(i == j))
    return record.noted(summary.rename("cl"), "cl")

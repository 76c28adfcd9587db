"""Linear changes of channel frame and resolution, which carry the noise record with them."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.lensing import bnt_matrix
from xhos.maps import blocks, labels, masks, record, redshifts
from xhos.maps.flat import Flat
from xhos.maps.geometry import only_flat, plain_maps, planes
from xhos.maps.noise import recorded_noise, required_noise


def frame(array: xr.DataArray) -> str:
    """How the channels are mixed: "standard", "bnt" or "whitened"."""
    return labels.read(array, "frame").item() if "frame" in array.coords else "standard"


def _mix(maps: xr.DataArray, matrix: np.ndarray) -> xr.DataArray:
    mixed = blocks.apply("mix", maps, planes(maps), matrix=matrix)
    if (noise := recorded_noise(maps)) is not None:
        mixed = noise.mixed(matrix).attach(mixed)
    return masks.combine(mixed, maps, map(np.flatnonzero, matrix))


def _into_frame(maps: xr.DataArray, matrix: np.ndarray, name: str) -> xr.DataArray:
    mixed = _mix(maps, matrix).drop_vars("nz", errors="ignore")
    return mixed.assign_coords(frame=labels.text(name))


def _checked_matrix(matrix: Any, names: list[str]) -> np.ndarray:
    size = len(names)
    values = checks.finite("matrix", matrix)
    if values.shape != (size, size):
        raise InputError(f"matrix must be {size} × {size} for these maps, not {values.shape}.")
    if isinstance(matrix, xr.DataArray) and set(matrix.dims) == {"channel", "input"}:
        matrix = labels.align("matrix", matrix, "channel", names)
        values = labels.align("matrix", matrix, "input", names).transpose("channel", "input").values
    if np.linalg.matrix_rank(values) < size:
        raise InputError("matrix is singular, so it would lose a channel. Give an invertible one.")
    return values


def bnt(maps: xr.DataArray, nz: Any = None, matrix: Any = None) -> xr.DataArray:
    """Null the low-redshift lensing of each channel."""
    plain_maps(maps, "bnt")
    if frame(maps) != "standard":
        raise InputError(
            f"These maps are in the {frame(maps)} frame. Call bnt once, before whiten."
        )
    if record.has_cross_maps(maps):
        raise InputError("Nulling mixes redshift bins, not cross maps. Call bnt before cross_maps.")
    if nz is not None and matrix is not None:
        raise InputError("Give bnt either nz or matrix, not both.")
    if matrix is None:
        matrix = bnt_matrix(redshifts.nz(maps if nz is None else redshifts.assign_nz(maps, nz)))
    values = _checked_matrix(matrix, labels.channels(maps))
    return record.noted(_into_frame(maps, values, "bnt"), "bnt", matrix=values.round(9))


def whiten(maps: xr.DataArray) -> xr.DataArray:
    """Mix the channels so that their noise is independent with unit variance."""
    plain_maps(maps, "whiten")
    variances, axes = np.linalg.eigh(required_noise(maps, "whiten").covariance)
    if variances[0] < 1e-12 * variances[-1]:
        raise InputError("The channels' noise covariance is singular. Drop the repeated channel.")
    matrix = axes / np.sqrt(variances) @ axes.T
    matrix[np.abs(matrix) < 1e-12 * np.abs(matrix).max()] = 0
    return record.noted(_into_frame(maps, matrix, "whitened"), "whiten")


def scale(maps: xr.DataArray, factor: Any) -> xr.DataArray:
    """Multiply the maps and their recorded noise by a factor, or by one for each channel."""
    plain_maps(maps, "scale")
    factors = labels.per_channel("factor", factor, labels.channels(maps))
    return record.noted(_mix(maps, np.diag(factors)), "scale", factor=factors)


def rebin(maps: xr.DataArray, factor: int) -> xr.DataArray:
    """Average blocks of pixels."""
    grid = only_flat(plain_maps(maps, "rebin"), "rebin")
    factor = checks.integer("factor", factor, 1, min(grid.shape) // 2)
    if grid.ny % factor or grid.nx % factor:
        raise InputError(
            f"{factor} does not divide the maps' {grid.ny} × {grid.nx} pixels. "
            "Trim them first with .isel(y=slice(...), x=slice(...))."
        )
    ny, nx = grid.ny // factor, grid.nx // factor
    sizes = {"channel": None, "y": ny, "x": nx}
    rebinned = blocks.apply("rebin", maps, planes(maps), sizes, factor=factor)
    for dim in Flat.dims:
        centres = maps[dim].values.reshape(-1, factor).mean(axis=1)
        rebinned.coords[dim] = (dim, centres, maps[dim].attrs)
    if (noise := recorded_noise(maps)) is not None:
        if any(noise.resampled):
            raise InputError(
                "The noise of patches is not white. Cut them with fewer pixels instead."
            )
        averaged = replace(
            noise, factor=noise.factor / factor, pixel_arcmin=noise.pixel_arcmin * factor
        )
        rebinned = averaged.attach(rebinned)
    if (observed := masks.weights(maps)) is not None:
        rebinned = masks.declare(rebinned, observed.reshape(-1, ny, factor, nx, factor).min((2, 4)))
    return record.noted(rebinned, "rebin", factor=factor)

"""Linear changes of channel frame and resolution, which carry the noise record with them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.lensing import bnt_matrix
from xhos.maps import blocks, labels, masks, record, redshifts
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import geometry, only_flat, plain_maps, planes
from xhos.maps.noise import depth
from xhos.maps.noise.shape_noise import Noise, over_footprint, recorded_noise, required_noise
from xhos.steps import step


def frame(array: xr.DataArray) -> str:
    """How the channels are mixed: "standard", "bnt" or "whitened"."""
    return labels.read(array, "frame").item() if "frame" in array.coords else "standard"


def dropped(array: xr.DataArray) -> np.ndarray:
    """Which (channel, band) planes a cut has emptied. Maps count as one band."""
    if "dropped" in array.coords:
        return labels.read(array, "dropped", ["channel", "band"])
    return np.zeros((array.sizes.get("channel", 1), array.sizes.get("band", 1)), bool)


def mix_planes(array: xr.DataArray, matrices: np.ndarray, names: Any = None) -> xr.DataArray:
    """Each band's (row, channel) matrix times the channels. ``names`` makes the rows new ones."""
    reads = ["channel", *["band"] * ("coarse" in array.coords), *planes(array)[1:]]
    writes = dict.fromkeys(reads) | ({} if names is None else {"channel": len(names)})
    mixed = blocks.apply("mix", array, reads, writes, matrix=matrices)
    mixed = mixed if names is None else labels.assign(mixed, {"channel": labels.text(names)})
    terms = [
        np.flatnonzero(row) if row.any() else range(len(row))
        for row in np.abs(matrices).sum(axis=0)
    ]
    return masks.combine(mixed, array, terms)


def band_gains(bands: xr.DataArray, noise: Noise) -> np.ndarray:
    """Each (channel, band)'s σ over that of the channel's pixels."""
    return labels.read(bands, "sigma", ["channel", "band"]) / noise.sigma[:, None]


def with_noise(mixed: xr.DataArray, before: xr.DataArray, noise: Noise) -> xr.DataArray:
    """``mixed`` with ``noise`` as its record, and any bands' σ in step with it."""
    if "sigma" in before.coords:
        own = required_noise(before, "Mixing")
        gains = dict(zip(own.colours, band_gains(before, own), strict=True))
        sigma = noise.sigma[:, None] * [gains[colour] for colour in noise.colours]
        mixed = labels.assign(mixed, {"sigma": labels.along(mixed, ["channel", "band"], sigma)})
    return noise.attach(mixed)


def band_factors(bands: xr.DataArray) -> tuple[Sequence[str], np.ndarray]:
    """The sources, and each band's factor over them. Whitening after a cut sets bands apart."""
    if "band_factor" not in bands.coords:
        noise = required_noise(bands, "ν")
        return noise.sources, np.repeat(noise.factor[None], bands.sizes.get("band", 1), axis=0)
    texts = labels.read(bands, "band_factor", ["band", "channel"])
    rows = [json.loads(text) for text in texts.flat]
    return [*rows[0]], np.reshape([[*row.values()] for row in rows], (*texts.shape, -1))


def whitened(
    array: xr.DataArray, matrices: np.ndarray, white: Noise, names: Any = None
) -> xr.DataArray:
    """``mix_planes`` into the whitened frame, where uncut bands have the noise ``white``."""
    mixed = in_frame(with_noise(mix_planes(array, matrices, names), array, white), "whitened")
    if not dropped(array).any():
        return mixed
    sources, factors = band_factors(array)
    rows = (matrices @ factors).reshape(-1, len(sources)).tolist()
    texts = labels.text([json.dumps(dict(zip(sources, row, strict=True))) for row in rows])
    return labels.assign(mixed, {"band_factor": labels.along(mixed, ["band", "channel"], texts)})


def _mix(array: xr.DataArray, matrix: np.ndarray) -> xr.DataArray:
    mixed = mix_planes(array, np.repeat(matrix[None], array.sizes.get("band", 1), axis=0))
    noise = recorded_noise(array)
    return mixed if noise is None else with_noise(mixed, array, noise.mixed(matrix))


def in_frame(array: xr.DataArray, name: str) -> xr.DataArray:
    """``array`` labelled as mixed, which leaves its channels without an n(z) of their own."""
    return array.drop_vars("nz", errors="ignore").assign_coords(frame=labels.text(name))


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


@step(takes="maps", gives="maps")
def bnt(
    maps: xr.DataArray, nz: xr.DataArray | None = None, matrix: ArrayLike | None = None
) -> xr.DataArray:
    """Null each channel's low-redshift lensing, with the maps' own n(z), ``nz`` or ``matrix``.

    Labels are kept, and ``frame`` becomes "bnt". Add noise first.
    """
    geometry(maps)
    if "dropped" in maps.coords:
        raise InputError("Nulling would refill the planes that were cut. Call bnt first, then cut.")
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
    return record.noted(in_frame(_mix(maps, values), "bnt"), "bnt", matrix=values.round(9))


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    if variances[0] < 1e-12 * variances[-1]:
        raise InputError(
            "The channels' noise covariance is singular. Drop any repeated channel, and call "
            "neither whiten nor directions after directions."
        )
    matrix = axes / np.sqrt(variances) @ axes.T
    matrix[np.abs(matrix) < 1e-12 * np.abs(matrix).max()] = 0
    return matrix


def whitening(noise: Noise, gone: np.ndarray) -> np.ndarray:
    """Each band's matrix C^(−1/2) among the channels that are not ``gone``, and zero elsewhere."""
    matrices = np.zeros((gone.shape[1], len(gone), len(gone)))
    for matrix, kept in zip(matrices, ~gone.T, strict=True):
        if kept.any():
            matrix[np.ix_(kept, kept)] = _inverse_root(noise.covariance[np.ix_(kept, kept)])
    return matrices


@step(takes=("maps", "bands"))
def whiten(maps: xr.DataArray) -> xr.DataArray:
    """Mix the channels by C^(−1/2), so that their noise is independent with unit variance.

    Bands that were cut are each whitened among the channels that they keep.
    """
    geometry(maps)
    maps, noted = over_footprint(maps)
    noise = required_noise(maps, "whiten")
    white = noise.mixed(_inverse_root(noise.covariance))
    return record.noted(whitened(maps, whitening(noise, dropped(maps)), white), "whiten", **noted)


@step(takes="maps", gives="maps")
def scale(maps: xr.DataArray, factor: ArrayLike) -> xr.DataArray:
    """Multiply the maps and their recorded noise by a number, or by one per channel."""
    plain_maps(maps, "scale")
    factors = labels.per_channel("factor", factor, labels.channels(maps))
    return record.noted(_mix(maps, np.diag(factors)), "scale", factor=factors)


@step(takes="maps", gives="maps")
def rebin(maps: xr.DataArray, factor: int) -> xr.DataArray:
    """Average blocks of ``factor`` × ``factor`` pixels, and update the recorded noise."""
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
        if any(noise.colours):
            raise InputError(
                "The noise of patches and of smoothed maps is not white. Cut the patches with "
                "fewer pixels, or rebin before smoothing."
            )
        averaged = replace(
            noise, factor=noise.factor / factor, pixel_arcmin=noise.pixel_arcmin * factor
        )
        ratios = {
            source: np.sqrt(np.mean(own.reshape(ny, factor, nx, factor) ** 2, axis=(1, 3)))
            for source, own in depth.ratios(maps).items()
        }
        rebinned = depth.attach(averaged.attach(rebinned), ratios)
    if (observed := masks.weights(maps)) is not None:
        rebinned = masks.declare(rebinned, observed.reshape(-1, ny, factor, nx, factor).min((2, 4)))
    return record.noted(rebinned, "rebin", factor=factor)

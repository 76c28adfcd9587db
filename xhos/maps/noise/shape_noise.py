"""Shape noise: drawing it, and the record from which every σ follows.

The ``noise`` coordinate holds one JSON string per channel: that channel's row of the factor L of
the pixel noise covariance C = L·Lᵀ, keyed by source bin, and the pixel scale it holds for. A row
stays true when channels are selected, and rows mix as the channels do.
"""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.maps import blocks, labels, masks, record
from xhos.maps.geometry.grids import geometry, plain_maps, planes
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import depth, noise_keys
from xhos.maps.noise.noise_filters import Colour
from xhos.steps import step

#: The attribute of a record of noise that xhos drew. For flat maps it holds the first and the last
#: position and the number of pixels along each axis, so that the draw can be repeated after a crop.
DRAWN_ON = "drawn_on"


@dataclass(frozen=True)
class Noise:
    """Pixel noise, as a (channel, source) factor of its covariance; white without a colour."""

    factor: np.ndarray
    sources: Sequence[str]
    pixel_arcmin: float
    colours: Sequence[Colour | None]

    @property
    def covariance(self) -> np.ndarray:
        return self.factor @ self.factor.T

    @property
    def sigma(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=1)

    def mixed(self, matrix: np.ndarray) -> "Noise":
        """The noise of ``matrix`` times the channels."""
        kinds = [{self.colours[term] for term in np.flatnonzero(row).tolist()} for row in matrix]
        if any(len(own) > 1 for own in kinds):
            raise InputError(
                "The noise of these channels differs in colour. Mix before cross_maps."
            )
        return replace(self, factor=matrix @ self.factor, colours=[own.pop() for own in kinds])

    def attach(self, maps: xr.DataArray) -> xr.DataArray:
        """``maps`` with this as their noise record."""
        rows = [
            {source: x for source, x in zip(self.sources, row, strict=True) if x}
            for row in self.factor.tolist()
        ]
        texts = [
            json.dumps(
                {"factor": row, "pixel_arcmin": self.pixel_arcmin, "resampled": how and asdict(how)}
            )
            for row, how in zip(rows, self.colours, strict=True)
        ]
        coord = labels.along(maps, ["channel"], labels.text(texts))
        if "noise" in maps.coords:
            coord.attrs = maps.coords.variables["noise"].attrs
        return labels.assign(maps, {"noise": coord})


def recorded_noise(maps: xr.DataArray) -> Noise | None:
    """The noise that ``maps`` are recorded to hold, if any."""
    if "noise" not in maps.coords:
        return None
    rows = [json.loads(row) for row in labels.read(maps, "noise", ["channel"])]
    pixel = geometry(maps).pixel_arcmin
    for row in rows:
        if not math.isclose(row["pixel_arcmin"], pixel, rel_tol=1e-4):
            raise InputError(
                f"The noise was recorded for {row['pixel_arcmin']:g}′ pixels, but these are "
                f"{pixel:g}′, so its σ no longer holds. Change the resolution with .hos.rebin(), "
                "or before adding noise."
            )
    sources = sorted({source for row in rows for source in row["factor"]})
    factor = np.array([[row["factor"].get(source, 0.0) for source in sources] for row in rows])
    if "frame" not in maps.coords and len(sources) < len(rows):
        raise InputError(
            "Several channels record one and the same noise, as when bins get their noise before "
            "they are joined. Join the bins first, then call add_noise or assign_noise once."
        )
    colours = [row["resampled"] and Colour(**row["resampled"]) for row in rows]
    return Noise(factor, sources, pixel, colours)


def required_noise(maps: xr.DataArray, step: str) -> Noise:
    """The recorded noise, for a step that cannot go without."""
    noise = recorded_noise(maps)
    if noise is None and record.last(record.steps(maps), "noise"):
        raise InputError(
            f"{step} needs the noise level, but the maps have been changed since it was recorded, "
            "as by arithmetic, a mean or smoothing. Multiply with .hos.scale(factor), average "
            "pixels with .hos.rebin(factor), and add any signal before the noise. If the noise is "
            "still white, state its new level with .hos.assign_noise(sigma_e=, n_gal=)."
        )
    if noise is None:
        raise InputError(
            f"{step} needs the noise level, and none is recorded. First call "
            ".hos.add_noise(sigma_e=, n_gal=, seed=) on simulations, or "
            ".hos.assign_noise(sigma_e=, n_gal=) on maps that already hold noise."
        )
    return noise


def over_footprint(maps: xr.DataArray) -> tuple[xr.DataArray, record.Step]:
    """``maps`` with the r.m.s. σ of their present footprint on record, for a step that whitens.

    A mask or a crop may have left a deeper part than the record was made for. Each pixel's own σ
    stays as it is. The second result is what that step should note if the levels have moved.
    """
    ratios, seen = depth.ratios(maps), masks.declared(maps)
    if not ratios or "band_factor" in maps.coords:
        return maps, {}
    noise = required_noise(maps, "Whitening")
    finest = {source: ratio[0] if ratio.ndim > 2 else ratio for source, ratio in ratios.items()}
    anywhere = None if seen is None else np.max(seen, axis=0, keepdims=True)
    (levels,) = depth.levels(finest, noise.sources, anywhere)
    if np.abs(levels - 1).max() <= 5 * depth.EVEN:
        return maps, {}
    by_source = dict(zip(noise.sources, levels.astype(np.float32), strict=True))
    moved = replace(noise, factor=noise.factor * levels)
    maps = depth.attach(maps, {name: r / by_source.get(name, 1) for name, r in ratios.items()})
    if "sigma" in maps.coords:
        sigma = (
            labels.read(maps, "sigma", ["channel", "band"]) * (moved.sigma / noise.sigma)[:, None]
        )
        maps = labels.assign(maps, {"sigma": labels.along(maps, ["channel", "band"], sigma)})
    return moved.attach(maps), {"levels": "of the footprint"}


def _assigned(maps: xr.DataArray, sigma_e: Any, n_gal: Any) -> tuple[xr.DataArray, Any]:
    """The maps with their record, and each pixel's σ over the recorded one if that varies."""
    grid = plain_maps(maps, "Noise")
    if "frame" in maps.coords or record.has_cross_maps(maps):
        raise InputError(
            "Shape noise is independent between source bins, but these channels are already "
            "mixed. Call add_noise or assign_noise before bnt, whiten and cross_maps."
        )
    if "noise" in maps.coords:
        raise InputError(
            "These maps already hold recorded noise. Call add_noise or assign_noise once, "
            "on the maps as they were opened."
        )
    names, ratios, noted = labels.channels(maps), None, {}
    if (density := depth.density(n_gal, maps, grid)) is not None:
        seen = density > 0
        maps = masks.restricted(maps, seen)
        variance = seen / np.where(seen, density, 1)
        n_gal = seen.sum(axis=(1, 2)) / variance.sum(axis=(1, 2), dtype=float)
        ratios = np.sqrt(variance * n_gal[:, None, None]).astype(np.float32)
        n_gal = np.broadcast_to(n_gal, len(names))
        noted["depth"] = record.digest(np.rint(100 * grid.canonical(ratios)))
    maps = depth.forgotten(maps)
    if ratios is not None:
        maps = depth.attach(maps, dict(zip(names, itertools.cycle(ratios))))
    galaxies = labels.per_channel("n_gal", n_gal, names) * grid.pixel_arcmin**2
    sigma = labels.per_channel("sigma_e", sigma_e, names) / np.sqrt(galaxies)
    maps = Noise(np.diag(sigma), names, grid.pixel_arcmin, [None] * len(names)).attach(maps)
    levels = dict(zip(names, sigma.tolist(), strict=True))
    if record.last(record.steps(maps), "noise") == {"step": "noise", "sigma": levels, **noted}:
        return maps, ratios  # the same level stated again, after a change that left the noise alone
    return record.noted(maps, "noise", sigma=levels, **noted), ratios


@step(takes="maps", gives="maps", sets="noise")
def assign_noise(maps: xr.DataArray, sigma_e: ArrayLike, n_gal: ArrayLike) -> xr.DataArray:
    """Record the shape noise that observed maps already hold, and draw none."""
    try:
        recorded_noise(maps)
    except InputError:  # a record that cannot be used, as one of other pixels, is stated anew
        noise_keys.require_independent_channels(maps)
        maps = maps.drop_vars("noise")
    maps = _assigned(maps, sigma_e, n_gal)[0]
    return maps if noise_keys.NAME in maps.coords else noise_keys.attach(maps, None)


def _recorded_only(
    maps: xr.DataArray,
    sigma_e: ArrayLike,
    n_gal: ArrayLike,
    seed: int,
    shared: str | Sequence[str] = (),
) -> xr.DataArray:
    """An observation holds its noise already."""
    return assign_noise(maps, sigma_e, n_gal)


@step(takes="maps", gives="maps", sets="noise", observed=_recorded_only)
def add_noise(
    maps: xr.DataArray,
    sigma_e: ArrayLike,
    n_gal: ArrayLike,
    seed: int,
    shared: str | Sequence[str] = (),
) -> xr.DataArray:
    """Draw Gaussian shape noise and record it.

    ``sigma_e`` is per shear component and ``n_gal`` per arcmin² and bin; each is a number or
    one per channel. ``n_gal`` may also be a map, which gives each pixel its own σ and masks
    those without galaxies. The noise depends only on ``seed`` and each map's labels. Maps get
    the same noise along the dimensions named in ``shared``, and across a Dataset's variables.
    """
    seed = checks.integer("seed", seed)
    if record.last(record.steps(maps), "noise"):
        raise InputError(
            "These maps already hold noise. Call add_noise once, on noiseless maps. If arithmetic "
            "has changed its level, state the new one with .hos.assign_noise(sigma_e=, n_gal=)."
        )
    maps, ratios = _assigned(maps, sigma_e, n_gal)
    noise = required_noise(maps, "add_noise")
    grid, reads = geometry(maps), planes(maps)
    leading = [dim for dim in maps.dims if dim not in reads]
    shared = checks.names("shared", shared)
    for dim in shared:
        checks.choice("shared", dim, leading)

    # Tiles cut from one large map start at different pixels, and so draw different noise.
    ends = {}
    if not isinstance(grid, Healpix):
        axes = {dim: maps.coords.variables[dim].values for dim in grid.dims}
        ends = {dim: [float(axis[0]), float(axis[-1]), len(axis)] for dim, axis in axes.items()}
    maps.coords.variables["noise"].attrs[DRAWN_ON] = json.dumps(ends)
    corner = [round(first / noise.pixel_arcmin) for first, _, _ in ends.values()]
    own = [dim for dim in leading if dim not in shared and labels.SHARED not in maps[dim].attrs]
    per_map = xr.Variable(own, labels.sample_keys(maps, own, "noise", seed, *corner))
    maps = noise_keys.attach(maps, per_map)
    per_map = per_map.set_dims({dim: maps.sizes[dim] for dim in leading})
    per_channel = keys(per_map.values[..., None], labels.channels(maps))
    nested = isinstance(grid, Healpix) and grid.nested
    if ratios is None and not nested:
        return blocks.apply("add_noise", maps, reads, keys=per_channel, sigma=noise.sigma)
    shape: dict[str, Any] = {
        "depth": np.ones(1, np.float32) if ratios is None else ratios,
        "nested": nested,
    }
    return blocks.apply("shaped_noise", maps, reads, keys=per_channel, sigma=noise.sigma, **shape)

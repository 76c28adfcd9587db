"""Flat geometry: wrapping arrays as maps, and reading the grid back from their coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import as_pixels, working_dtype
from xhos.maps import labels, record

MAX_SIDE = 16_384
MAX_CHANNELS = 64

DIMS = ("sample", "channel", "y", "x")
_ARCMIN_PER = {"arcsec": 1 / 60, "arcmin": 1.0, "deg": 60.0, "rad": 10800 / math.pi}


def arcmin_per(unit: str) -> float | None:
    """Arcminutes in one ``unit``, or None if it is no angle."""
    return next((n for name, n in _ARCMIN_PER.items() if unit.lower().startswith(name)), None)


@dataclass(frozen=True)
class Flat:
    """A grid of square pixels on the flat sky."""

    ny: int
    nx: int
    pixel_arcmin: float

    dims: ClassVar[tuple[str, str]] = ("y", "x")

    def __post_init__(self) -> None:
        if not 2 <= min(self.shape) <= max(self.shape) <= MAX_SIDE:
            raise InputError(
                f"A map must have 2 to {MAX_SIDE:,} pixels a side, not {self.ny:,} × {self.nx:,}. "
                "Check which axes are y and x, or cut a large map into tiles."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.ny, self.nx

    @property
    def pixel_radians(self) -> float:
        return math.radians(self.pixel_arcmin / 60)

    def coords(self) -> dict[str, Any]:
        """Pixel positions in arcmin."""
        return {
            dim: (dim, np.arange(size) * self.pixel_arcmin, {"units": "arcmin"})
            for dim, size in zip(self.dims, self.shape, strict=True)
        }

    def wavenumbers(self) -> tuple[np.ndarray, np.ndarray]:
        """ℓ_y as a column and ℓ_x as a row, for the half plane of a real Fourier transform."""
        spacing = self.pixel_radians / (2 * np.pi)
        return np.fft.fftfreq(self.ny, spacing)[:, None], np.fft.rfftfreq(self.nx, spacing)[None]


def _spacing(maps: xr.DataArray, dim: str) -> float:
    axis = maps.coords.variables[dim] if dim in maps.coords else maps[dim].variable
    unit = arcmin_per(axis.attrs.get("units", "arcmin" if axis.dtype.kind == "f" else "pixel"))
    if dim not in maps.coords or unit is None:
        raise InputError(
            f"The maps have no pixel scale: {dim!r} holds no angles. "
            "Wrap them with xhos.flat_maps(array, pixel_arcmin=...)."
        )
    positions = axis.values.astype(float) * unit
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    if not (np.abs(np.diff(positions) - step) < 1e-2 * abs(step)).all():
        raise InputError(f"Pixels are unevenly spaced along {dim!r}. Select with slices only.")
    return float(f"{abs(step):.10g}")


def geometry(maps: xr.DataArray) -> Flat:
    """The grid of ``maps``, from their ``y`` and ``x`` coordinates."""
    if not set(Flat.dims) <= set(maps.dims):
        raise InputError(
            f"This step needs maps with dimensions y and x, not ({checks.listing(maps.dims)}). "
            "Wrap an array with xhos.flat_maps(array, pixel_arcmin=...)."
        )
    shape = Flat(maps.sizes["y"], maps.sizes["x"], 1.0).shape
    if maps.sizes.get("channel", 1) > MAX_CHANNELS and not record.has_cross_maps(maps):
        raise InputError(
            f"The maps have {maps.sizes['channel']:,} channels; the limit is {MAX_CHANNELS}. "
            "If these are separate maps, open them with dims=('sample', 'y', 'x')."
        )
    dy, dx = (_spacing(maps, dim) for dim in Flat.dims)
    if not math.isclose(dy, dx, rel_tol=1e-4):
        raise InputError(f"Pixels must be square, not {dy:g}′ × {dx:g}′. Resample y and x alike.")
    return Flat(*shape, dx)


def plain_maps(maps: xr.DataArray, step: str) -> Flat:
    """The grid of ``maps``, for a step that comes before the wavelet transform."""
    if "band" in maps.coords or "band" in maps.dims:
        raise InputError(f"{step} works on maps, not on wavelet bands. Call it before starlet.")
    return geometry(maps)


def name_axes(ndim: int, dims: Sequence[Any] | None) -> tuple[str, ...]:
    """Checked names for an array's axes; by default the last of (sample, channel, y, x)."""
    named = DIMS[-ndim:] if dims is None else tuple(checks.names("dims", dims))
    if len(named) != ndim or not set(Flat.dims) <= set(named):
        raise InputError(
            f"The array has {ndim} axes, which cannot be ({checks.listing(named)}). "
            "Name every axis with dims=, y and x among them."
        )
    return named


def _own_axes(dims: Sequence[Any]) -> Sequence[Any] | None:
    """A DataArray's dimensions, if it names any as xhos does. The last two others are y and x."""
    if set(Flat.dims) <= set(dims):
        return dims
    if not {"sample", "channel"} & set(dims):
        return None
    others = [dim for dim in dims if dim not in ("sample", "channel")]
    spatial = dict(zip(others[-2:], Flat.dims, strict=False))
    return [spatial.get(dim, dim) for dim in dims]


def flat_maps(
    array: Any, pixel_arcmin: float | None = None, dims: Sequence[str] | None = None
) -> xr.DataArray:
    """Label a NumPy, Dask or xarray array as flat convergence maps.

    ``dims`` names its axes, and defaults to the last of (sample, channel, y, x). NaN, HEALPix's
    UNSEEN and a masked array's mask all mean masked. A DataArray keeps its other coordinates.
    """
    if pixel_arcmin is None:
        raise InputError("The maps have no pixel scale. Pass pixel_arcmin=, a pixel's side.")
    pixel_arcmin = checks.number("pixel_arcmin", pixel_arcmin, 1e-6, 1e4)
    old: tuple[Any, ...]
    coords: Any
    if not isinstance(array, xr.DataArray):
        array = array if hasattr(array, "dtype") else np.asarray(array)
        old, coords, name = (), {}, None
    else:
        old, coords, name, array = array.dims, array.coords.variables, array.name, array.data
    named = name_axes(array.ndim, _own_axes(old) if dims is None else dims)
    sizes = dict(zip(named, array.shape, strict=True))
    grid = Flat(sizes["y"], sizes["x"], pixel_arcmin)

    if isinstance(array, np.ndarray):
        array = as_pixels(array)
    maps = xr.DataArray(array.astype(working_dtype(array.dtype), copy=False), dims=old or named)
    renamed = {was: now for was, now in zip(maps.dims, named, strict=True) if was != now}
    maps = maps.assign_coords(coords).rename(renamed).rename(name or "kappa")

    added = grid.coords()
    for dim in set(named) - set(Flat.dims):
        if dim == "channel":
            added[dim] = labels.text(labels.channels(maps))
        else:
            added[dim] = (dim, maps[dim].values, {} if dim == "sample" else {labels.AXIS: 1})
    maps = maps.assign_coords({dim: added[dim] for dim in named})
    return maps.transpose(..., "channel", *Flat.dims, missing_dims="ignore")

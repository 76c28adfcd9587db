"""Where the pixels of a flat map lie, and how one map is laid on another.

Pixels stay in their stored order, so ``y`` and ``x`` descend in a mirrored image. What world
coordinates add to that is kept in the attributes of ``y`` and ``x``. It stays true when maps are
cropped, flipped or rebinned, and leaves with those dimensions when maps are summarised.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps.geometry import wcs
from xhos.maps.geometry.wrapping import LONGITUDES, usual_name
from xhos.maps.labels import Labelled

#: Two pixels are the same if their centres are closer than this many pixels.
TOLERANCE = 0.1


def even_step(positions: np.ndarray, dim: Hashable) -> float:
    """The signed step between evenly spaced ``positions``."""
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    if not (np.abs(np.diff(positions) - step) < 1e-2 * abs(step)).all():
        raise InputError(f"Pixels are unevenly spaced along {dim!r}. Select with slices only.")
    return float(step)


def square_side(dy: float, dx: float) -> float:
    """The side of a pixel that measures ``dy`` by ``dx`` arcmin, which must be square."""
    dy, dx = (float(f"{abs(step):.10g}") for step in (dy, dx))
    if not math.isclose(dy, dx, rel_tol=1e-4):
        raise InputError(f"Pixels must be square, not {dy:g}′ × {dx:g}′. Resample y and x alike.")
    return dx


@dataclass(frozen=True)
class Placement:
    """What a flat map says of its pixels. Pairs are in the order y, x.

    ``directions`` are the signs of the steps from one row or column to the next, and ``starts`` the
    first pixel's coordinates, in pixels. ``angle_deg`` runs from east, through north, to x, and is
    NaN if it differs between samples. ``header`` holds FITS world coordinates, one of whose pixels
    spans ``header_steps`` of these. ``flipped_files`` says that some files were turned over to lie
    like the first. None stands for what is not stated.
    """

    shape: tuple[int, int]
    pixel_arcmin: float | None = None
    directions: tuple[int, int] = (1, 1)
    starts: tuple[float, float] | None = None
    angle_deg: float | None = None
    header: str | None = None
    header_steps: tuple[float, float] = (1, 1)
    flipped_files: bool = False

    @property
    def lowest(self) -> np.ndarray | None:
        """The lowest y and x, in pixels."""
        if self.starts is None:
            return None
        return self.starts + np.minimum(self.directions, 0) * (np.array(self.shape) - 1)

    def anywhere(self) -> "Placement":
        """The same grid, lying the same way, but at no particular place."""
        return replace(self, starts=None, header=None)

    def coords(self) -> dict[str, xr.Variable]:
        """``y`` and ``x``: in arcmin, or in pixels if their size is not stated."""
        coords, side = {}, self.pixel_arcmin or 1.0
        for axis, dim in enumerate(("y", "x")):
            steps = self.directions[axis] * np.arange(self.shape[axis])
            start = -steps.min() if self.starts is None else self.starts[axis]
            attrs: dict[str, object] = {"units": "arcmin" if self.pixel_arcmin else "pixel"}
            if self.header:
                attrs["wcs_step"] = self.header_steps[axis] * side
            coords[dim] = xr.Variable(dim, (start + steps) * side, attrs)
        if self.header:
            coords["x"].attrs["wcs"] = self.header
        if self.angle_deg is not None:
            coords["x"].attrs["angle_from_east_deg"] = self.angle_deg
        if self.flipped_files:
            coords["x"].attrs["flipped_files"] = 1
        return coords


def from_keywords(
    keywords: Mapping[str, object], shape: tuple[int, int], axes: tuple[int, int] = (1, 2)
) -> Placement | None:
    """The placement that FITS world coordinates give, whose ``axes`` are the numbers of x and y."""
    grid = wcs.image_grid(keywords, shape, axes)
    if grid is None:
        return None
    signs = grid.directions
    return Placement(shape, grid.pixel_arcmin, signs, (0, 0), grid.angle_deg, grid.header, signs)


def tangent(shape: tuple[int, int], pixel_arcmin: float, centre_deg: Sequence[float]) -> Placement:
    """A gnomonic grid around ``centre_deg``, which is (RA, Dec), with x to the east and y north."""
    header = wcs.tangent_header(shape, pixel_arcmin, centre_deg)
    return Placement(shape, pixel_arcmin, starts=(0, 0), angle_deg=0.0, header=header)


def _positions(
    coords: Mapping[Hashable, xr.Variable], dim: Hashable, axis: str, size: int
) -> tuple[Hashable, xr.Variable]:
    """The name and values of the coordinate on ``dim`` that stands for ``axis``, or its indices."""
    for name in (dim, *(name for name in coords if usual_name(name) == axis)):
        values = coords.get(name)
        if values is not None and values.sizes == {dim: size} and values.dtype.kind in "iuf":
            return name, values
    return None, xr.Variable(dim, np.arange(size))


def _from_longitudes(lat: xr.Variable, lon: xr.Variable, units: list[float]) -> Placement | None:
    """Evenly spaced longitudes and latitudes, which are a plate carrée."""
    keywords: dict[str, object] = {"CTYPE1": "RA", "CTYPE2": "DEC"}
    for number, values, unit in ((2, lat, units[0]), (1, lon, units[1])):
        degrees = np.unwrap(values.values.astype(float) * unit / 60, period=360)
        keywords[f"CDELT{number}"] = even_step(degrees, values.dims[0])
        keywords |= {f"CRVAL{number}": float(degrees[0]), f"CRPIX{number}": 1}
    return from_keywords(keywords, (lat.size, lon.size))


def from_coords(
    coords: Mapping[Hashable, xr.Variable],
    shape: tuple[int, int],
    dims: tuple[Hashable, Hashable] = ("y", "x"),
    float_unit: str = "",
) -> Placement | None:
    """The placement that ``coords`` give, or None if there are none on ``dims``.

    ``dims`` name the rows and the columns. ``float_unit`` is that of floats which state no unit.
    """
    y_name, y = _positions(coords, dims[0], "y", shape[0])
    x_name, x = _positions(coords, dims[1], "x", shape[1])
    if (y_name is None and x_name is None) or min(shape) < 2:
        return None
    is_longitude = str(x_name).lower() in LONGITUDES
    are_floats = y.dtype.kind == x.dtype.kind == "f"
    default = float_unit if are_floats and not is_longitude else ""
    units = [wcs.arcmin_per(axis.attrs.get("units", default)) or 0.0 for axis in (y, x)]
    if is_longitude and all(units):
        return _from_longitudes(y, x, units)

    dy, dx = (even_step(axis.values.astype(float), axis.dims[0]) for axis in (y, x))
    starts = round(y.values[0].item() / abs(dy), 6), round(x.values[0].item() / abs(dx), 6)
    header = x.attrs.get("wcs") if "wcs_step" in y.attrs else None
    return Placement(
        shape,
        square_side(dy * units[0], dx * units[1]) if all(units) else None,
        (1 if dy > 0 else -1, 1 if dx > 0 else -1),
        starts if are_floats or all(units) or header else None,
        x.attrs.get("angle_from_east_deg", 0.0 if is_longitude else None),
        header,
        (y.attrs["wcs_step"] / abs(dy), x.attrs["wcs_step"] / abs(dx)) if header else (1, 1),
        "flipped_files" in x.attrs,
    )


def of_maps(maps: xr.DataArray) -> Placement:
    """The placement of flat maps."""
    shape = maps.sizes["y"], maps.sizes["x"]
    return from_coords(maps.coords.variables, shape, float_unit="arcmin") or Placement(shape)


@dataclass(frozen=True)
class Overlay:
    """How to lay an image on a grid: swap its axes if ``swapped``, then take ``y`` and ``x``."""

    y: slice
    x: slice
    swapped: bool = False

    @property
    def flips(self) -> bool:
        """Whether the image is mirrored or turned."""
        return self.swapped or -1 in (self.y.step, self.x.step)

    def apply(self, image: Labelled) -> Labelled:
        """``image`` on the grid, without its own ``y`` and ``x`` coordinates."""
        image = image.drop_vars(["y", "x"], errors="ignore")
        if self.swapped and {"y", "x"} <= set(image.dims):
            image = image.rename({"y": "x", "x": "y"})
        return image.isel(y=self.y, x=self.x, missing_dims="ignore")


AS_STORED = Overlay(slice(None), slice(None))


def _by_direction(image: Placement, grid: Placement) -> Overlay:
    """The overlay that makes the y and x of ``image`` run as those of ``grid`` do."""
    steps = (one * other for one, other in zip(image.directions, grid.directions, strict=True))
    rows, columns = (slice(None, None, step) for step in steps)
    return Overlay(rows, columns)


def _by_world_coordinates(image: Placement, grid: Placement) -> Overlay:
    """The overlay that puts the corners, the centre and two sides of ``grid`` at their places."""
    assert image.header and grid.header and image.starts and grid.starts
    last = np.array(grid.shape) - 1
    shares = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0.5, 0.5], [0.5, 0], [0, 0.5]])
    pixels = (grid.starts + shares * last * grid.directions) / grid.header_steps
    pixels = wcs.same_places(pixels[:, ::-1], grid.header, image.header)[:, ::-1]
    indices = (pixels * image.header_steps - image.starts) * image.directions

    first = np.rint(indices[0])
    steps = np.rint((indices[1:3] - first) / last[:, None])  # (axis of the grid, axis of the image)
    errors = np.abs(first + shares * last @ steps - indices)
    inside = (indices > -0.5) & (indices < np.array(image.shape) - 0.5)
    keeps_neighbours = (steps @ steps.T == np.eye(2)).all()
    if not (inside.all() and errors.max() < TOLERANCE and keeps_neighbours):
        raise InputError("its world coordinates put its pixels at other places on the sky")
    swapped = not steps[0, 0]
    slices = []
    for axis, size in enumerate(grid.shape):
        source = 1 - axis if swapped else axis
        start, step = int(first[source]), int(steps[axis, source])
        stop = start + step * size
        slices.append(slice(start, None if stop < 0 else stop, step))
    return Overlay(slices[0], slices[1], swapped)


def overlay(image: Placement, grid: Placement) -> Overlay:
    """How to lay ``image`` on ``grid``, pixel for pixel.

    If that cannot be done, the error's message is a clause about the image, for a caller to
    complete.
    """
    sizes = image.pixel_arcmin, grid.pixel_arcmin
    if sizes[0] and sizes[1] and not math.isclose(sizes[0], sizes[1], rel_tol=1e-3):
        raise InputError(f"its pixels are {sizes[0]:g}′ wide, not {sizes[1]:g}′")
    if image.header and grid.header:
        return _by_world_coordinates(image, grid)
    if image.angle_deg is not None and grid.angle_deg is not None:
        if not math.isclose(image.angle_deg, grid.angle_deg, abs_tol=0.01):
            raise InputError("its axes are turned another way on the sky")
        return _by_direction(image, grid)
    if image.angle_deg is not None or grid.angle_deg is not None:
        # A plain array says nothing of east and north, so it is stored as the other is.
        plain = grid if grid.angle_deg is None else image
        if plain.directions != (1, 1) and image.directions != grid.directions:
            raise InputError("its axes run another way, and only one of the two says where east is")
        return AS_STORED
    comparable = image.shape == grid.shape and not (image.header or grid.header)
    if comparable and image.lowest is not None and grid.lowest is not None:
        rows, columns = image.lowest - grid.lowest
        if max(abs(rows), abs(columns)) > TOLERANCE:
            raise InputError(f"it is offset by {rows:.4g} pixels in y and {columns:.4g} in x")
    return _by_direction(image, grid)

"""Map files as one lazy, labelled array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import as_pixels, working_dtype
from xhos.files import PathLike
from xhos.maps import blocks, labels, masks
from xhos.maps.flat import MAX_SIDE, Flat, flat_maps
from xhos.maps.geometry import WITHIN
from xhos.maps.healpix import Healpix, checked_order, healpix_maps, is_size
from xhos.maps.wrapping import name_axes
from xhos.sources import formats, paths

_CHANNEL_NAMES = ("bin", "bins", "channels", "tomo", "tomo_bin", "zbin", "z_bin", "redshift_bin")


@dataclass(frozen=True)
class Part:
    """One stored array. ``axis`` is the one that counts its samples, if it has several."""

    path: Path
    variable: str | None
    axis: int | None = None

    def read(self, rows: slice) -> np.ndarray:
        with formats.opened(self.path, self.variable) as stored:
            index = tuple(rows if i == self.axis else slice(None) for i in range(len(stored.shape)))
            values = as_pixels(np.asarray(stored.read(index)))
        return values[None] if self.axis is None else np.moveaxis(values, self.axis, 0)


@dataclass(frozen=True)
class Header:
    """What a file says of its maps. ``sizes`` leaves out the axis that counts them."""

    part: Part
    counted: str | None
    count: int
    sizes: dict[str, int]
    dtype: np.dtype
    pixel_arcmin: float | None
    sliceable: bool
    coords: xr.Dataset | None
    order: str | None


def _sphere_axes(stored: formats.Stored, dims: Sequence[str] | None) -> tuple[str, ...]:
    if dims is None and stored.dims and "cell" in stored.dims:
        dims = ["channel" if dim.lower() in _CHANNEL_NAMES else dim for dim in stored.dims]
    elif dims is None and len(stored.shape) == 2 and stored.shape[0] > stored.shape[1]:
        dims = ("cell", "channel")
    return name_axes(len(stored.shape), dims, Healpix.dims)


def _axes(stored: formats.Stored, dims: Sequence[str] | None, order: Any) -> tuple[str, ...]:
    shape = stored.shape
    wide = shape[-1] > MAX_SIDE and is_size(shape[-1])
    if order or stored.order or wide or len(shape) == 1 or "cell" in (dims or stored.dims or ()):
        return _sphere_axes(stored, dims)
    if dims is None and stored.dims and set(Flat.dims) <= {dim.lower() for dim in stored.dims}:
        dims = ["channel" if dim.lower() in _CHANNEL_NAMES else dim for dim in stored.dims]
        dims = [dim.lower() if dim.lower() in Flat.dims else dim for dim in dims]
    elif dims is None and len(shape) in (3, 4):
        *_, first, second, last = shape
        if last < 5 <= min(first, second) or last <= 16 < first == second:  # too narrow to be x
            dims = ("sample", "y", "x", "channel")[-len(shape) :]
    return name_axes(len(shape), dims, Flat.dims)


def _agreed_order(cells: int, stated: str | None, given: str | None) -> str:
    order = Healpix.of(cells, stated or given).order
    if given and checked_order(given) != order:
        raise InputError(f"its ordering is {order}, not {given}. Leave out order=.")
    return order


def read_header(
    path: Path, variable: str | None, dims: Sequence[str] | None, order: str | None
) -> Header:
    """Look at one file without reading its pixels."""
    with formats.opened(path, variable) as stored:
        try:
            axes = _axes(stored, dims, order)
            sizes = dict(zip(axes, stored.shape, strict=True))
            if "cell" in sizes:
                pixel, order = None, _agreed_order(sizes["cell"], stored.order, order)
            else:
                Flat(sizes["y"], sizes["x"], 1.0)
                pixel = stored.pixel_arcmin()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        coords = None
        if stored.coords and stored.dims:
            renamed = {was: now for was, now in zip(stored.dims, axes, strict=True) if was != now}
            coords = stored.coords()
            coords = coords.rename({was: now for was, now in renamed.items() if was in coords.dims})
            coords = coords.drop_vars([*Flat.dims, "order", "nside"], errors="ignore")
        counted = next(
            (dim for dim in ("sample", *axes) if dim in sizes and dim not in WITHIN), None
        )
        part = Part(path, variable, None if counted is None else axes.index(counted))
        count = 1 if counted is None else sizes.pop(counted)
        if not count:
            raise InputError(f"{path} holds no maps. Write it again, or leave it out.")
        dtype = working_dtype(stored.dtype)
        return Header(part, counted, count, sizes, dtype, pixel, stored.sliceable, coords, order)


def _pixel_scale(headers: Sequence[Header], given: float | None) -> float:
    stated = [(h.pixel_arcmin, str(h.part.path)) for h in headers if h.pixel_arcmin is not None]
    if given is not None:
        stated.insert(0, (checks.number("pixel_arcmin", given, 1e-6, 1e4), "pixel_arcmin"))
    elif silent := [h.part.path for h in headers if h.pixel_arcmin is None]:
        raise InputError(
            f"{silent[0]} states no pixel scale. Pass pixel_arcmin=, a pixel's side, or for "
            "HEALPix maps order=."
        )
    for pixel, origin in stated:
        if not math.isclose(pixel, stated[0][0], rel_tol=1e-3):
            raise InputError(
                f"{origin} has {pixel:g}′ pixels, but {stated[0][1]} says {stated[0][0]:g}′. To "
                "overrule a file, open it and then call xhos.flat_maps(maps, pixel_arcmin=...)."
            )
    return float(stated[0][0])


Piece = tuple[tuple[Part, ...], slice]


def _read(pieces: Sequence[Piece], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """One chunk. Each piece is some rows of one array, or of one array per channel."""
    stacks = [np.stack([part.read(rows) for part in parts], axis=1) for parts, rows in pieces]
    return np.concatenate(stacks, dtype=dtype).reshape(-1, *shape)


def _plan_chunks(
    groups: Sequence[Sequence[Header]], size: int
) -> tuple[list[list[Piece]], list[int]]:
    jobs: list[list[Piece]] = []
    lengths: list[int] = []
    for group in groups:
        count = group[0].count
        step = size if all(header.sliceable for header in group) else count
        for start in range(0, count, step):
            stop = min(start + step, count)
            if not jobs or lengths[-1] + stop - start > size:
                jobs.append([])
                lengths.append(0)
            jobs[-1].append((tuple(header.part for header in group), slice(start, stop)))
            lengths[-1] += stop - start
    return jobs, lengths


def _check_alike(groups: Sequence[Sequence[Header]]) -> None:
    first = groups[0][0]
    for group in groups:
        for header in group:
            like = first if header.sizes != first.sizes else group[0]
            if header.order != first.order:
                raise InputError(
                    f"{header.part.path} is {header.order or 'flat'}, but {first.part.path} is "
                    f"{first.order or 'flat'}. Open them separately."
                )
            if (header.sizes, header.count) != (like.sizes, like.count):
                raise InputError(
                    f"{header.part.path} holds {header.count} × {header.sizes}, but "
                    f"{like.part.path} holds {like.count} × {like.sizes}. Open them separately."
                )
    if len(groups[0]) > 1 and "channel" in first.sizes:
        raise InputError(
            f"{first.part.path} is to be one channel, but has three axes or more. If it holds "
            "several samples, pass dims=('sample', 'y', 'x')."
        )


def _stacked_coords(groups: Sequence[Sequence[Header]], names: Sequence[str]) -> xr.Dataset:
    """The files' own coordinates, with a sample label from each file's name."""
    heads = [group[0] for group in groups]
    samples = [
        name if head.counted is None else f"{name}/{row}"
        for name, head in zip(names, heads, strict=True)
        for row in range(head.count)
    ]
    coords = xr.Dataset()
    if len(groups[0]) == 1 and all(head.coords is not None for head in heads):
        parts = []
        for head in heads:
            own: Any = head.coords
            own = own.drop_vars(["sample", head.counted or "sample"], errors="ignore")
            own = own.rename({head.counted: "sample"} if head.counted in own.dims else {})
            parts.append(own.assign_coords(sample=range(head.count)))
        try:
            coords = xr.concat(parts, "sample", "minimal", "different", "equals", join="exact")
        except ValueError as error:
            raise InputError(f"The files' coordinates disagree: {error}") from None
    return coords.assign_coords(sample=labels.text(samples))


def assemble(
    groups: Sequence[Sequence[Header]], names: Sequence[str] | None, pixel_arcmin: float | None
) -> xr.DataArray:
    """Lazy maps from groups of files: a group's are channels, and ``names`` label the groups.

    Without ``names`` there is one group, which keeps its own leading dimensions and labels.
    """
    _check_alike(groups)
    headers = [header for group in groups for header in group]
    first, dtype = headers[0], np.result_type(*{header.dtype for header in headers})
    if first.order and pixel_arcmin is not None:
        raise InputError(f"{first.part.path} is a HEALPix map. Leave out pixel_arcmin.")
    pixel_arcmin = None if first.order else _pixel_scale(headers, pixel_arcmin)
    sizes = ({"channel": len(groups[0])} if len(groups[0]) > 1 else {}) | first.sizes
    shape = tuple(sizes.values())
    read = partial(_read, shape=shape, dtype=dtype)
    jobs, lengths = _plan_chunks(groups, blocks.samples_per_chunk(shape, dtype.itemsize))
    data = blocks.generate("open_maps", read, jobs, lengths, shape, dtype)

    if names is not None:
        maps = xr.DataArray(data, _stacked_coords(groups, names).coords, ("sample", *sizes))
    else:
        coords = first.coords.coords if first.coords is not None and len(headers) == 1 else None
        dims = (first.counted, *sizes) if first.counted else tuple(sizes)
        maps = xr.DataArray(data if first.counted else data[0], coords, dims)
    maps = maps.rename("kappa")
    maps = healpix_maps(maps, first.order) if first.order else flat_maps(maps, pixel_arcmin)
    if "mask" in maps.coords:
        return maps

    # Holes that the first and the last map share are the footprint, which lazy steps cannot see.
    ends = [(jobs[0][0][0], slice(0, 1)), (jobs[-1][-1][0], slice(groups[-1][0].count - 1, None))]
    either = np.fmax.reduce(read(ends[: len(data)]))
    observed = masks.footprint(xr.DataArray(either, dims=tuple(sizes)))
    return maps if observed is None else masks.declare(maps, observed)


def open_maps(
    path: paths.Paths,
    pixel_arcmin: float | None = None,
    order: str | None = None,
    variable: str | Sequence[str] | None = None,
    dims: Sequence[str] | None = None,
    along: str = "sample",
) -> xr.DataArray:
    """Open flat or HEALPix maps lazily from FITS, npy, npz, HDF5, NetCDF or Zarr.

    ``path`` is a file, a glob or a list. Several files are joined ``along`` "sample", labelled by
    file name, or along "channel", in natural order. ``variable`` names the array in a file that
    holds several; a list of names gives one channel each. ``dims`` names the stored axes where the
    file does not; it defaults to the last of (sample, channel, y, x) or (sample, channel, cell).
    ``pixel_arcmin``, or the HEALPix ``order``, is needed unless the file states it.
    """
    checks.choice("along", along, ("sample", "channel"))
    files = paths.expand(path)
    variables = list(variable) if isinstance(variable, list | tuple) else [variable]
    groups = [[read_header(file, name, dims, order) for name in variables] for file in files]  # type: ignore[arg-type]
    if along == "channel" or paths.is_single(path):
        return assemble([[header for group in groups for header in group]], None, pixel_arcmin)
    return assemble(groups, paths.short_names(files, path), pixel_arcmin)


def open_mask(path: PathLike, variable: str | None = None, order: str | None = None) -> Any:
    """Read a mask for ``.hos.mask``, from any format that ``open_maps`` reads."""
    with formats.opened(paths.existing(path), variable) as stored:
        values = np.asarray(stored.read((slice(None),) * len(stored.shape)))
        if order or stored.order or values.ndim == 1:
            try:
                order = _agreed_order(values.shape[-1], stored.order, order)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            mask = healpix_maps(values, order).drop_vars("channel", errors="ignore")
            stated = stored.coords().coords if stored.coords else {}
            return mask.assign_coords({n: stated[n] for n in ("coordsys",) if n in stated})
        if stored.dims and set(stored.dims) <= set(WITHIN):
            return xr.Variable(stored.dims, values).transpose(..., *Flat.dims).values
    return values

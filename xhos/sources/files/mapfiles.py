"""Map files as one lazy, labelled array."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.files import PathLike
from xhos.maps import alterations, blocks, labels, masks
from xhos.maps.geometry.flat import Flat, flat_maps
from xhos.maps.geometry.grids import WITHIN
from xhos.maps.geometry.healpix import healpix_maps
from xhos.sources.files import formats, joining, paths
from xhos.sources.files.headers import Header, Part, describe, read_header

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


def assemble(
    groups: Sequence[Sequence[Header]], names: Sequence[str] | None, pixel_arcmin: float | None
) -> xr.DataArray:
    """Lazy maps from groups of files: a group's are channels, and ``names`` label the groups.

    Without ``names`` there is one group, which keeps its own leading dimensions and labels.
    """
    joining.check_alike(groups)
    headers = [header for group in groups for header in group]
    first, dtype = headers[0], np.result_type(*{header.dtype for header in headers})
    if first.order and pixel_arcmin is not None:
        raise InputError(f"{first.part.path} is a HEALPix map. Leave out pixel_arcmin.")
    pixel_arcmin = None if first.order else joining.common_scale(headers, pixel_arcmin)
    system = joining.common_system(headers)
    groups, place = joining.laid_alike(groups)
    sizes = ({"channel": len(groups[0])} if len(groups[0]) > 1 else {}) | first.sizes
    shape = tuple(sizes.values())
    read = partial(_read, shape=shape, dtype=dtype)
    jobs, lengths = _plan_chunks(groups, blocks.samples_per_chunk(shape, dtype.itemsize))
    data = blocks.generate("open_maps", read, jobs, lengths, shape, dtype)

    if names is not None:
        maps = xr.DataArray(data, joining.sample_coords(groups, names).coords, ("sample", *sizes))
    else:
        stated = joining.channel_coords(groups[0])
        dims = (first.counted, *sizes) if first.counted else tuple(sizes)
        coords = None if stated is None else stated.coords
        maps = xr.DataArray(data if first.counted else data[0], coords, dims)
    maps = maps.rename("kappa")
    if place:
        maps = maps.assign_coords(replace(place, pixel_arcmin=pixel_arcmin).coords())
    if system:
        maps = maps.assign_coords(coordsys=labels.text(system))
    maps = healpix_maps(maps, first.order) if first.order else flat_maps(maps, pixel_arcmin)
    if "noise" in maps.coords:
        maps = alterations.sealed(alterations.checked(maps))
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
    along: str | None = None,
) -> xr.DataArray:
    """Open flat or HEALPix maps lazily from FITS, HealSparse, npy, npz, HDF5, NetCDF or Zarr.

    ``path`` is a file, a glob or a list. ``pixel_arcmin``, a pixel's side, or the HEALPix ``order``
    is needed unless the file states it.

    ``variable`` names the array in a file that holds several, or is a list of names.

    ``dims`` names the stored axes where the file does not. It defaults to the last of
    (sample, channel, y, x) or (sample, channel, cell), and is needed for a third axis of over six.

    ``along`` is "sample" or "channel". It says what the files of a glob or list are, by default
    samples labelled by file name; each file's variables are then its channels. For a single file it
    says what the variables are, by default channels.
    """
    checks.choice("along", along, (None, "sample", "channel"))
    files = paths.expand(path)
    variables: list[str | None] = [None]
    if variable is not None:
        listed = variable if isinstance(variable, list | tuple) else [variable]
        variables = [str(name) for name in listed]
    if not variables or len(set(variables)) < len(variables):
        raise InputError(f"variable must be a name, or a list of distinct names, not {variable!r}.")

    groups = [[read_header(file, name, dims, order) for name in variables] for file in files]
    if paths.is_single(path) and along == "sample" and len(variables) > 1:
        names = [str(name).strip("/") for name in variables]
        return assemble([[header] for header in groups[0]], names, pixel_arcmin)
    if along == "channel" or paths.is_single(path):
        return assemble([[header for group in groups for header in group]], None, pixel_arcmin)
    return assemble(groups, paths.short_names(files, path), pixel_arcmin)


def open_mask(
    path: PathLike, variable: str | None = None, order: str | None = None, as_stored: bool = False
) -> xr.DataArray | np.ndarray:
    """Read a mask for ``.hos.mask``, from any format that ``open_maps`` reads.

    ``variable`` and ``order`` are as in ``open_maps``. The mask is a DataArray with what the file
    says of its grid, or a plain array if the file says nothing. With ``as_stored``, a flat mask is
    always a plain array, which is laid on the maps pixel by pixel wherever they lie.
    """
    checks.flag("as_stored", as_stored)
    file = paths.existing(path)
    with formats.opened(file, variable) as stored:
        header = describe(stored, Part(file, variable), None, order, is_mask=True)
        if header.count > 1 or not header.sizes.keys() <= set(WITHIN):
            raise InputError(
                "It holds the masks of several samples. Give one mask, or one for each channel "
                "along an axis called channel."
            )
        if header.order and as_stored:
            raise InputError("It is a HEALPix mask, and as_stored is for flat ones. Leave it out.")
        values = np.asarray(stored.read((slice(None),) * len(stored.shape)))
    mask = xr.DataArray(values.reshape(*header.sizes.values()), dims=tuple(header.sizes))
    if header.coords is not None:
        indexes = {dim: header.coords[dim].values for dim in mask.dims if dim in header.coords}
        mask = mask.assign_coords(indexes)
    has_labels = "channel" in mask.coords

    if header.order:
        mask = healpix_maps(mask, header.order)
        mask = mask if has_labels else mask.drop_vars("channel", errors="ignore")
        return (
            mask.assign_coords(coordsys=labels.text(header.coordsys)) if header.coordsys else mask
        )
    mask = mask.transpose(..., *Flat.dims)
    if as_stored or not (header.place or header.pixel_arcmin or has_labels):
        return mask.values
    if header.place:
        return mask.assign_coords(replace(header.place, pixel_arcmin=header.pixel_arcmin).coords())
    return mask.assign_attrs(pixel_arcmin=header.pixel_arcmin) if header.pixel_arcmin else mask

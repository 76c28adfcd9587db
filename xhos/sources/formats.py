"""The map file formats, each as a set of named arrays that can be sliced without being loaded."""

import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps.flat import Flat, arcmin_per, flat_grid
from xhos.maps.healpix import ORDERS, is_size
from xhos.sources.paths import reading


@dataclass(frozen=True)
class Stored:
    """An array in an open file, and what the file says about it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[slice, ...]], Any]
    pixel_arcmin: Callable[[], float | None] = lambda: None
    sliceable: bool = True
    dims: tuple[str, ...] | None = None
    coords: Callable[[], xr.Dataset] | None = None
    order: str | None = None


Arrays = Iterator[dict[str, Stored]]


_SYSTEMS = {
    **dict.fromkeys(("C", "Q", "CELESTIAL", "EQUATORIAL"), "equatorial"),
    **dict.fromkeys(("G", "GALACTIC"), "galactic"),
    **dict.fromkeys(("E", "ECLIPTIC"), "ecliptic"),
}


def _order(*attributes: Any) -> str | None:
    """The HEALPix ordering that an array's attributes state, or else its file's."""
    names = ("order", "ordering", "ORDERING")
    stated = (
        np.array(a[name]).astype(str).item() for a in attributes for name in names if name in a
    )
    return next((order for order in stated if order.strip().lower() in ORDERS), None)


def _wcs_pixel(header: Any) -> float | None:
    """A FITS header's pixel scale. Only celestial axes are in degrees without saying so."""
    if "PIXEL_ARCMIN" in header:
        return float(header["PIXEL_ARCMIN"])
    celestial = str(header.get("CTYPE1", ""))[:4] in (
        "RA--",
        "DEC-",
        "GLON",
        "GLAT",
        "ELON",
        "ELAT",
    )
    unit = arcmin_per(str(header.get("CUNIT1", "")).strip() or ("deg" if celestial else ""))
    if unit is None or not ("CDELT1" in header or "CD1_1" in header or "CD1_2" in header):
        return None

    def side(axis: int) -> float:
        if "CD1_1" in header or "CD1_2" in header:
            return math.hypot(*(header.get(f"CD{i}_{axis}", 0.0) for i in (1, 2)))
        steps = [header.get(f"CDELT{i}", header["CDELT1"]) for i in (1, 2)]
        return math.hypot(*(steps[i - 1] * header.get(f"PC{i}_{axis}", i == axis) for i in (1, 2)))

    if not math.isclose(side(1), side(2), rel_tol=1e-4):
        raise InputError(f"Pixels must be square, not {side(1) * unit:g}′ × {side(2) * unit:g}′.")
    return side(1) * unit


def _is_healpix(hdu: Any) -> bool:
    stated = (
        str(hdu.header.get("PIXTYPE", "")).strip().upper() == "HEALPIX" or "NSIDE" in hdu.header
    )
    return stated and hdu.header.get("XTENSION") == "BINTABLE"


def _healpix_columns(hdu: Any) -> dict[str, Stored]:
    """The maps in a table, which lists every pixel in turn or names each in its first column."""
    header, columns = hdu.header, list(hdu.columns)
    partial = "EXPLICIT" in str(header.get("INDXSCHM")) or "PARTIAL" in str(header.get("OBJECT"))
    first = columns.pop(0) if partial else None

    def coords() -> xr.Dataset:
        system = _SYSTEMS.get(str(header.get("COORDSYS", "")).strip().upper())
        return xr.Dataset(coords={"coordsys": np.array(system, object)} if system else {})

    def stored(column: Any) -> Stored:
        dtype = np.dtype(np.float64 if column.dtype.base.itemsize == 8 else np.float32)
        cells = (
            12 * header["NSIDE"] ** 2 if first else header["NAXIS2"] * math.prod(column.dtype.shape)
        )

        def read(index: tuple[slice, ...]) -> np.ndarray:
            values = hdu.data[column.name].astype(dtype).ravel()
            values[values == dtype.type(header.get("BAD_DATA", np.nan))] = np.nan
            if first is None:
                return values[index]
            sky = np.full(cells, np.nan, dtype)
            sky[hdu.data[first.name].ravel()] = values
            return sky[index]

        return Stored(
            (cells,), dtype, read, dims=("cell",), coords=coords, order=header.get("ORDERING")
        )

    return {column.name: stored(column) for column in columns}


@contextmanager
def _fits(path: Path) -> Arrays:
    from astropy.io import fits

    def stored(hdu: Any) -> Stored:
        plain = path.suffix.lower() != ".gz"
        dtype = np.dtype(np.float64 if abs(hdu.header["BITPIX"]) == 64 else np.float32)
        read = (hdu.section if plain else hdu.data).__getitem__
        if plain:
            read((-1,) * len(hdu.shape))  # fails now, not mid-run, if the file is cut short
        return Stored(hdu.shape, dtype, read, lambda: _wcs_pixel(hdu.header), plain)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "File may have been truncated")
        with fits.open(path, memmap=False) as hdus:
            if tables := [hdu for hdu in hdus if _is_healpix(hdu)]:
                yield {n: array for hdu in tables for n, array in _healpix_columns(hdu).items()}
                return
            images = [(i, hdu) for i, hdu in enumerate(hdus) if hdu.is_image and hdu.shape]
            names = [hdu.name for hdu in hdus]
            yield {
                (h.name if h.name and names.count(h.name) == 1 else str(i)): stored(h)
                for i, h in images
            }


@contextmanager
def _npy(path: Path) -> Arrays:
    array = np.load(path, mmap_mode="r")
    yield {"array": Stored(array.shape, array.dtype, lambda index: np.array(array[index]))}


@contextmanager
def _npz(path: Path) -> Arrays:
    def stored(name: str) -> Stored:
        with archive.zip.open(f"{name}.npy") as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            header = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = header(member)
        return Stored(shape, dtype, lambda index: archive[name][index], pixel, sliceable=False)

    def pixel() -> float | None:
        return archive["pixel_arcmin"].item() if "pixel_arcmin" in archive else None

    if not zipfile.is_zipfile(path):
        raise zipfile.BadZipFile("the end of the archive is missing")
    with np.load(path) as archive:
        yield {name: stored(name) for name in archive}


@contextmanager
def _hdf5(path: Path) -> Arrays:
    import h5py

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            pixel = node.attrs.get("pixel_arcmin", file.attrs.get("pixel_arcmin"))
            order = _order(node.attrs, file.attrs)
            found[name] = Stored(
                node.shape, node.dtype, node.__getitem__, lambda: pixel, order=order
            )

    found: dict[str, Stored] = {}
    with h5py.File(path) as file:
        if "_NCProperties" in file.attrs:
            with _labelled(path) as labelled:
                yield labelled
        else:
            file.visititems(visit)
            yield found


@contextmanager
def _labelled(path: Path) -> Arrays:
    import h5py

    def stored(array: xr.DataArray) -> Stored:
        def pixel() -> float | None:
            if all(
                dim in array.dims and arcmin_per(array[dim].attrs.get("units", ""))
                for dim in Flat.dims
            ):
                return flat_grid(array).pixel_arcmin
            return array.attrs.get("pixel_arcmin", dataset.attrs.get("pixel_arcmin"))

        def coords() -> xr.Dataset:
            return array.coords.to_dataset().drop_encoding().compute()

        dims = tuple(map(str, array.dims))
        order = str(array["order"].values) if "order" in array.coords else _order(array.attrs)
        return Stored(
            array.shape,
            array.dtype,
            lambda i: array.variable[i].values,
            pixel,
            True,
            dims,
            coords,
            order,
        )

    options: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    if not path.is_dir():
        options = {"engine": "h5netcdf" if h5py.is_hdf5(path) else "scipy"}
    with xr.open_dataset(path, chunks=None, **options) as dataset:
        yield {str(name): stored(array) for name, array in dataset.data_vars.items()}


@contextmanager
def _zarr(path: Path) -> Arrays:
    import zarr

    def stored(array: Any) -> Stored:
        pixel = array.attrs.get("pixel_arcmin", node.attrs.get("pixel_arcmin"))
        order = _order(array.attrs, node.attrs)
        return Stored(array.shape, array.dtype, array.__getitem__, lambda: pixel, order=order)

    node = zarr.open(str(path), mode="r")
    is_group = isinstance(node, zarr.Group)
    arrays: dict[str, Any] = (
        dict(node.arrays()) if isinstance(node, zarr.Group) else {"array": node}
    )
    named = (
        getattr(a.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in a.attrs
        for a in arrays.values()
    )
    if is_group and any(named):
        with _labelled(path) as labelled:
            yield labelled
    else:
        yield {name: stored(array) for name, array in arrays.items()}


FORMATS = {
    **dict.fromkeys((".fits", ".fit", ".fts", ".fits.gz", ".fits.fz"), _fits),
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
    **dict.fromkeys((".nc", ".nc4", ".netcdf"), _labelled),
    ".zarr": _zarr,
}


def _pick(arrays: dict[str, Stored], variable: str | None, path: Path) -> Stored:
    real = {k: a for k, a in arrays.items() if a.shape and a.dtype.kind in "biuf"}
    # A short list is more likely some parameters than a HEALPix map.
    maps = {
        k: a for k, a in real.items() if a.shape[1:] or (is_size(a.shape[0]) and a.shape[0] > 999)
    }
    maps = maps or real
    if not maps:
        raise InputError(f"{path} holds no array of real numbers.")
    if variable is None:
        if len(maps) > 1:
            raise InputError(
                f"{path} holds several maps: {checks.listing(maps)}. Name one with variable=."
            )
        return next(iter(maps.values()))
    wanted = str(variable).strip("/")
    names = (
        [wanted] if wanted in maps else [name for name in maps if name.lower() == wanted.lower()]
    )
    if len(names) != 1:
        raise InputError(f"{path} holds no map {variable!r}. {checks.suggestion(variable, maps)}")
    return maps[names[0]]


@contextmanager
def opened(path: Path, variable: str | None) -> Iterator[Stored]:
    """The array called ``variable`` in a file, or its only map."""
    opener = next((f for suffix, f in FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if opener is None:
        raise InputError(f"{path} has no known suffix. Maps open from: {' '.join(FORMATS)}.")
    with reading(path), opener(path) as arrays:
        yield _pick(arrays, variable, path)

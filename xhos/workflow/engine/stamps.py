"""Digests of what a stage depends on: plain values, labelled arrays, and files on disk."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

import cloudpickle
import numpy as np
import xarray as xr

from xhos.sources.files.paths import reading

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


def fingerprint(*parts: object) -> str:
    """A digest of plain values."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def contents(data: xr.DataArray | xr.Dataset) -> str:
    """A digest of the values and coordinates of ``data``, which are in memory."""
    dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name="the values")
    parts = []
    for name in sorted(dataset.variables, key=str):
        variable = dataset.variables[name]
        if variable.dtype.kind in "biuf":
            values = hashlib.sha256(np.ascontiguousarray(variable.values).data).hexdigest()
        else:
            values = variable.values.tolist()
        parts.append((name, dict(variable.sizes), variable.dtype, values))
    return fingerprint(parts)


def file_digest(path: Path) -> str:
    """A digest of a file's bytes."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def file_stamp(path: Path) -> str:
    """Changes whenever the file is written, or its name comes to lead to another file."""
    status = path.stat()
    return fingerprint(path, path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _linked_from(path: Path) -> list[Path]:
    """The files that hold the data of an HDF5 file's external links and virtual datasets."""
    import h5py

    if path.suffix.lower() not in _HDF5_SUFFIXES or not h5py.is_hdf5(path):
        return []
    names: list[str] = []
    with reading(path), h5py.File(path) as file:

        def visit(name: str, link: object) -> None:
            if isinstance(link, h5py.ExternalLink):
                names.append(link.filename)
            elif isinstance(link, h5py.HardLink) and getattr(file[name], "is_virtual", False):
                names.extend(source.file_name for source in file[name].virtual_sources())

        file.visititems_links(visit)
    # HDF5 looks for them beside the file and in the current folder, by whole path or by name.
    places = (
        folder / form
        for name in dict.fromkeys(names)
        for folder in (path.parent, path.resolve().parent, Path.cwd())
        for form in (name, Path(name).name)
    )
    return [place for place in places if place.is_file()]


def _files_behind(path: Path, visited: set[Path]) -> Iterator[Path]:
    if path.is_dir():
        if path.resolve() not in visited:  # a link may lead back up
            visited.add(path.resolve())
            for entry in sorted(path.iterdir()):
                yield from _files_behind(entry, visited)
    elif path.is_file():
        yield path
        for linked in _linked_from(path):
            if linked.resolve() not in visited:
                visited.add(linked.resolve())
                yield from _files_behind(linked, visited)


def stamp(path: Path) -> str:
    """Changes whenever a file does, or any file in a folder, or any that they link to."""
    return fingerprint([file_stamp(file) for file in _files_behind(path, set())])


class _PathFinder(cloudpickle.Pickler):
    """Goes through an object as pickling does, and notes every path in it."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[Path] = set()

    def reducer_override(self, item: object) -> object:
        if isinstance(item, PurePath):
            self.paths.add(Path(os.fspath(item)))
            return str, ()
        return super().reducer_override(item)


def files_read(maps: xr.DataArray) -> list[Path]:
    """The files that lazy ``maps`` will read, however their source came to find them."""
    finder = _PathFinder()
    finder.dump(maps.data)
    return sorted(path for path in finder.paths if path.is_file())

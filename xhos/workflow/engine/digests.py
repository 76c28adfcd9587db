"""Digests of what a stage depends on: plain values, labelled arrays, and files on disk."""

import functools
import hashlib
import inspect
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

import cloudpickle
import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.sources.files.paths import existing, reading
from xhos.workflow.engine import code

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


def _as_plain(value: object) -> object:
    """What stands for ``value`` in a digest. A path stands for what its file holds."""
    if code.is_ours(type(value)) and hasattr(value, "identity"):
        return value.identity
    if isinstance(value, xr.DataArray | xr.Dataset):
        if value.chunks:
            raise InputError("A lazy array cannot be a task's input. Give the source itself.")
        return contents(value)
    if isinstance(value, np.ndarray | np.generic):
        return contents(xr.DataArray(value))
    if isinstance(value, Path):
        return content_digest(value if value.exists() else existing(value))
    if (inspect.isfunction(value) or inspect.isclass(value)) and code.is_ours(value):
        return code.digest(value)
    raise InputError(
        f"xhos cannot tell when a {type(value).__name__} has changed. Give a task only numbers, "
        "text, arrays, paths, sources and other tasks, or lists and dicts of those."
    )


def fingerprint(*parts: object) -> str:
    """A digest of plain values, arrays, files, functions, and xhos's objects with an identity."""
    return hashlib.sha256(json.dumps(parts, default=_as_plain).encode()).hexdigest()[:16]


def contents(data: xr.DataArray | xr.Dataset) -> str:
    """A digest of the values, coordinates and attributes of ``data``, which are in memory."""
    dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name="the values")
    parts = []
    for name in sorted(dataset.variables, key=str):
        variable = dataset.variables[name]
        if variable.dtype.kind in "biuf":
            values = hashlib.sha256(np.ascontiguousarray(variable.values).data).hexdigest()
        else:
            values = repr(variable.values.tolist())
        parts.append((name, dict(variable.sizes), str(variable.dtype), values, variable.attrs))
    return fingerprint(parts)


def file_digest(path: Path) -> str:
    """A digest of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> str:
    """Changes whenever the file is written, or its name comes to lead to another file."""
    status = path.stat()
    times = status.st_mtime_ns, status.st_ctime_ns
    return fingerprint(str(path), str(path.resolve()), status.st_size, times)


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


def files_behind(path: Path) -> list[Path]:
    """A file, or every file in a folder, with any that they link to."""
    return list(_files_behind(path, set()))


@functools.lru_cache(maxsize=4096)
def _digest_once(path: Path, stamp: str) -> str:
    return file_digest(path)


def content_digest(path: Path) -> str:
    """Changes with what the files behind ``path`` hold, and not with where that lies."""
    return fingerprint(
        [
            (
                str(file.relative_to(path)) if file.is_relative_to(path) else "",
                _digest_once(file, file_stamp(file)),
            )
            for file in files_behind(path)
        ]
    )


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

"""A catalogue's files as tables: in which format each is, and how they fit together."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.sources.files import paths
from xhos.sources.files.encoding import Encoding
from xhos.sources.files.stored import as_keywords
from xhos.sources.galaxies import columns
from xhos.sources.galaxies.columns import Chunk, Table, chosen_table, in_memory, side_by_side
from xhos.sources.galaxies.fits_columns import fits_tables

if TYPE_CHECKING:
    import h5py

_META = ".__table_column_meta__"

#: The argument ``table``: a name, a FITS extension's number, or None for the only one.
Choice = str | int | None
Datasets = dict[str, "h5py.Dataset"]


def _astropy_units(lines: Sequence[bytes]) -> dict[str, str]:
    """Those in the description that Astropy saves beside a table."""
    from astropy.table.meta import get_header_from_yaml

    if not len(lines):
        return {}
    described = get_header_from_yaml(line.decode() for line in lines)["datatype"]
    return {column["name"]: column.get("unit", "") for column in described}


def _refuse_choice(what: object, table: Choice) -> None:
    if table is not None:
        raise InputError(f"{what} is one table, so leave out table={table!r}.")


@contextmanager
def _fits(path: Path, table: Choice) -> Iterator[list[Table]]:
    yield fits_tables(path, table)


def _group_columns(group: "h5py.Group", arrays: Datasets) -> Datasets:
    """A group's datasets by name, and the other ``arrays`` of its file by their whole paths."""
    members = {name: item for name, item in group.items() if hasattr(item, "dtype")}
    if len(arrays) == 1:  # a file of one column, which must not appear under two names
        return members
    taken = {name.lower() for name in members}
    elsewhere = {f"/{n}" if n.lower() in taken else n: array for n, array in arrays.items()}
    return elsewhere | members


def _field_encoding(dataset: "h5py.Dataset", field: str) -> Encoding:
    """For a field of a compound dataset, whose _FillValue is one number or a whole row."""
    fill = np.ravel(dataset.attrs.get("_FillValue", []))
    return Encoding((fill[field] if fill.dtype.names else fill).tolist())


def _encoding(dataset: "h5py.Dataset") -> Encoding:
    """For a column of its own. As in xarray, factors in float32 unpack it to float32."""
    attrs = dataset.attrs
    is_single = np.asarray(attrs.get("scale_factor")).dtype == np.float32
    if "add_offset" in attrs:
        is_int32 = dataset.dtype.kind in "iu" and dataset.dtype.itemsize == 4
        is_single &= np.asarray(attrs["add_offset"]).dtype == np.float32 and not is_int32
    encoding = Encoding.of(as_keywords(attrs))
    return replace(encoding, precision=np.float32) if is_single else encoding


@contextmanager
def _hdf5(path: Path, table: Choice) -> Iterator[list[Table]]:
    import h5py

    with h5py.File(path) as file:
        nodes: Datasets = {}
        file.visititems(nodes.__setitem__)
        arrays = {
            n: a for n, a in nodes.items() if getattr(a, "ndim", 0) == 1 and not n.endswith(_META)
        }
        tables = {n if a.dtype.names else n.rpartition("/")[0] or "/" for n, a in arrays.items()}
        linked = table is not None and str(table) in file
        node = file[str(table) if linked else chosen_table(path, table, sorted(tables))]
        if isinstance(node, h5py.Group):
            stored = _group_columns(node, arrays)
            stated = {n: c.attrs.get("unit", c.attrs.get("units", "")) for n, c in stored.items()}
            units = {name: np.array(unit).astype(str).item() for name, unit in stated.items()}
        elif node.dtype.names:
            stored = {name: node.fields(name) for name in node.dtype.names}
            units = dict.fromkeys(stored, "") | _astropy_units(file.get(node.name + _META, []))
        else:
            raise InputError(f"In {path}, {table} is one column. Give its group as table.")

        def chunks(names: list[str]) -> Iterator[Chunk]:
            with paths.reading(path):
                is_group = isinstance(node, h5py.Group)
                encodings = {
                    n: _encoding(stored[n]) if is_group else _field_encoding(node, n) for n in names
                }
                for chunk in columns.sliced(str(path), stored, names):
                    yield {name: encodings[name].decode(chunk[name]) for name in names}

        yield [Table(str(path), units, chunks)]


@contextmanager
def _parquet(path: Path, table: Choice) -> Iterator[list[Table]]:
    from pyarrow import parquet

    _refuse_choice(path, table)
    # A partitioned data set keeps a column in its folders' names, as in bin=2.
    matches = (re.fullmatch(r"(\w+)=(-?\d+)", part) for part in path.parent.parts)
    fixed = {match[1]: int(match[2]) for match in matches if match}
    with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        stored, described = file.schema_arrow.names, file.schema_arrow.metadata or {}

        def chunks(names: list[str]) -> Iterator[Chunk]:
            held = [name for name in names if name in stored]
            with paths.reading(path):
                for batch in file.iter_batches(columns.ROWS, columns=held, use_threads=False):
                    chunk = {name: np.full(len(batch), value) for name, value in fixed.items()}
                    yield chunk | {n: batch[n].to_numpy(zero_copy_only=False) for n in held}

        units = _astropy_units(described.get(b"table_meta_yaml", b"").splitlines())
        yield [Table(str(path), dict.fromkeys([*fixed, *stored], "") | units, chunks)]


@contextmanager
def _npy(path: Path, table: Choice) -> Iterator[list[Table]]:
    _refuse_choice(path, table)
    stored = np.load(path, mmap_mode="r")

    def chunks(names: list[str]) -> Iterator[Chunk]:
        for start in range(0, len(stored), columns.ROWS):
            rows = np.load(path, mmap_mode="r")[start : start + columns.ROWS]  # frees those before
            yield {name: np.array(rows[name] if stored.dtype.names else rows) for name in names}

    yield [Table(str(path), dict.fromkeys(stored.dtype.names or ["values"], ""), chunks)]


_READERS: dict[str, Callable[[Path, Choice], AbstractContextManager[list[Table]]]] = {
    **dict.fromkeys((".fits", ".fit", ".fts", ".cat", ".ldac"), _fits),
    **dict.fromkeys((".fits.gz", ".fit.gz", ".cat.gz"), _fits),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nc"), _hdf5),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    ".npy": _npy,
}


def _suffix(path: Path) -> str:
    return "".join(path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:])


@contextmanager
def _opened(path: Path, table: Choice) -> Iterator[list[Table]]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name its files, as in {path}/**/*.parquet.")
    suffix = checks.choice(f"The suffix of {path}", _suffix(path).lower(), _READERS)
    with paths.reading(path), _READERS[suffix](path, table) as tables:
        yield tables


def _is_one_column(tables: Sequence[Table]) -> bool:
    return len(tables) == 1 and len(tables[0].columns) == 1


@contextmanager
def _joined(files: Sequence[Path], table: Choice) -> Iterator[Table]:
    """Files of one column each. Each goes by its column's name if those differ, or by its own."""
    with ExitStack() as stack:
        tables = []
        for path in files:
            its_tables = stack.enter_context(_opened(path, table))
            if not _is_one_column(its_tables):
                raise InputError(
                    f"{path} holds several columns, unlike the first file. Narrow the pattern."
                )
            tables += its_tables
        names = [its_table.columns[0] for its_table in tables]
        if len(set(names)) < len(names) or "values" in names:
            names = [path.name.removesuffix(_suffix(path)) for path in files]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{files[0].parent} has two files for {repeated[0]}. Narrow the pattern."
            )
        yield side_by_side(f"the files in {files[0].parent}", dict(zip(names, tables, strict=True)))


def _each_folder(files: Sequence[Path], table: Choice, read: Callable[[Table], object]) -> None:
    """Call ``read`` on the table that each folder's files make up, a column from each."""
    for folder in dict.fromkeys(path.parent for path in files):
        with _joined([path for path in files if path.parent == folder], table) as joined:
            read(joined)


def _distinct_files(catalogue: object) -> list[Path]:
    """The files, of which none may be a link to another, or its gzipped copy."""
    files: dict[str, Path] = {}
    for path in paths.expand(catalogue):
        first = files.setdefault(str(path.resolve()).removesuffix(".gz"), path)
        if first is not path:
            raise InputError(
                f"{first} and {path} are one file, whose galaxies would count twice. Name only one."
            )
    return list(files.values())


def each_table(catalogue: object, table: Choice, read: Callable[[Table], object]) -> None:
    """Call ``read`` on each table in memory, in a file, or in a folder with a file per column."""
    items = catalogue if isinstance(catalogue, list | tuple | Iterator) else [catalogue]
    if isinstance(items, Iterator) or not all(isinstance(i, str | os.PathLike) for i in items):
        _refuse_choice("A catalogue in memory", table)
        for item in items:
            read(in_memory(item))
        return

    files = _distinct_files(catalogue)
    for path in files:
        with _opened(path, table) as tables:
            if path == files[0] and _is_one_column(tables):
                return _each_folder(files, table, read)
            for opened in tables:
                read(opened)

"""Some columns of a large table, a bounded number of rows at a time."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.sources import paths

ROWS = 2**19
#: A FITS table is stored row by row, so all its columns pass through memory: this much at a time.
FITS_BYTES = 2**27

Chunk = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table:
    """An open table: each column's unit or "", and a reader of some columns in chunks."""

    name: str
    units: Mapping[str, str]
    chunks: Callable[[list[str]], Iterator[Chunk]]

    def find(self, wanted: str) -> str | None:
        """The column of this name, in any letter case if that is not ambiguous."""
        same = [name for name in self.units if name.strip().lower() == wanted.strip().lower()]
        if wanted not in same and len(same) > 1:
            raise InputError(f"{self.name} has the columns {' and '.join(same)}. Name one exactly.")
        return wanted if wanted in same else next(iter(same), None)


def _sliced(name: str, columns: Any, names: list[str]) -> Iterator[Chunk]:
    if len({len(columns[own]) for own in names}) > 1:
        raise InputError(f"In {name}, {checks.listing(names)} differ in length. Name one table's.")
    for start in range(0, len(columns[names[0]]), ROWS):
        parts = {own: getattr(columns[own], "iloc", columns[own]) for own in names}
        yield {own: part[start : start + ROWS] for own, part in parts.items()}


def _chosen(path: Path, table: Any, found: list[Any]) -> Any:
    if table is None and len(found) != 1:
        raise InputError(
            f"{path} holds {len(found)} tables ({checks.listing(found)}). Choose one with table=."
        )
    named = {str(name).lower(): name for name in found}
    return (
        found[0] if table is None else named[checks.choice("table", str(table).lower(), [*named])]
    )


@contextmanager
def _fits(path: Path, table: Any) -> Iterator[Table]:
    from astropy.io import fits

    with fits.open(path) as file:
        tables = {h.name or i: i for i, h in enumerate(file) if isinstance(h, fits.BinTableHDU)}
        number = table if table in tables.values() else tables[_chosen(path, table, list(tables))]
        header, units = file[number].header, {c.name: c.unit or "" for c in file[number].columns}

    def chunks(names: list[str]) -> Iterator[Chunk]:
        step = max(min(ROWS, FITS_BYTES // header["NAXIS1"]), 1)
        for start in range(0, header["NAXIS2"], step):
            with fits.open(path, memmap=True) as file:  # closing it unmaps the rows read so far
                rows = file[number].data[start : start + step]
                chunk = {name: np.array(rows[name]) for name in names}
            del rows
            yield chunk

    yield Table(str(path), units, chunks)


@contextmanager
def _hdf5(path: Path, table: Any) -> Iterator[Table]:
    import h5py

    with h5py.File(path) as file:
        arrays: dict[str, Any] = {}
        file.visititems(
            lambda n, item: arrays.update({n: item}) if hasattr(item, "dtype") else None
        )
        arrays = {name: array for name, array in arrays.items() if array.ndim == 1}
        tables = {n if a.dtype.names else n.rpartition("/")[0] or "/" for n, a in arrays.items()}
        table = None if table is None else str(table).strip("/") or "/"
        found = file[_chosen(path, table, sorted(tables))]
        if isinstance(found, h5py.Dataset):
            columns = {name: found.fields(name) for name in found.dtype.names}
            units = dict.fromkeys(columns, "")
        else:  # columns elsewhere in the file go by their whole paths
            columns = {
                name: item for name, item in found.items() if hasattr(item, "dtype")
            } | arrays
            stated = {n: c.attrs.get("unit", c.attrs.get("units", "")) for n, c in columns.items()}
            units = {name: np.array(unit).astype(str).item() for name, unit in stated.items()}
        yield Table(str(path), units, lambda names: _sliced(str(path), columns, names))


@contextmanager
def _parquet(path: Path, table: Any) -> Iterator[Table]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:

        def chunks(names: list[str]) -> Iterator[Chunk]:
            for batch in file.iter_batches(ROWS, columns=names, use_threads=False):
                yield {name: batch[name].to_numpy(zero_copy_only=False) for name in names}

        yield Table(str(path), dict.fromkeys(file.schema_arrow.names, ""), chunks)


_READERS = dict.fromkeys((".fits", ".fit"), _fits) | dict.fromkeys((".h5", ".hdf5"), _hdf5)
_READERS |= dict.fromkeys((".parquet", ".pq"), _parquet)


def _in_memory(columns: Any) -> Table:
    names = getattr(getattr(columns, "dtype", None), "names", None)
    if not (names or hasattr(columns, "keys")):
        raise InputError(
            f"A catalogue is files, a table or several tables, not a {type(columns).__name__}."
        )
    units = {name: str(getattr(columns[name], "unit", None) or "") for name in names or columns}
    return Table("the catalogue", units, lambda wanted: _sliced("the catalogue", columns, wanted))


def each_table(catalogue: Any, table: Any, read: Callable[[Table], Any]) -> None:
    """Call ``read`` on the table of each file, or on each table in memory."""
    single = not isinstance(catalogue, list | tuple | Iterator)
    items = [catalogue] if single else catalogue
    if isinstance(items, Iterator) or not all(isinstance(i, str | os.PathLike) for i in items):
        for item in items:
            read(_in_memory(item))
        return
    for path in paths.expand(catalogue):
        suffix = checks.choice(f"The suffix of {path}", path.suffix.lower(), list(_READERS))
        with paths.reading(path), _READERS[suffix](path, table) as opened:
            read(opened)

"""Some columns of a large table, a bounded number of rows at a time."""

import os
import re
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

_META = ".__table_column_meta__"

Chunk = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table:
    """An open table: each column's unit or "", and a reader of some columns in chunks."""

    name: str
    units: Mapping[str, str]
    chunks: Callable[[list[str]], Iterator[Chunk]]

    def find(self, wanted: str) -> str | None:
        """The column of this name, in any letter case if that is not ambiguous."""
        same = [
            name for name in self.units if str(name).strip().lower() == wanted.strip(" /").lower()
        ]
        if wanted not in same and len(same) > 1:
            raise InputError(f"{self.name} has the columns {' and '.join(same)}. Name one exactly.")
        return wanted if wanted in same else next(iter(same), None)

    def read(self, names: list[str]) -> Iterator[Chunk]:
        """The columns' chunks. Astropy saves a column's mask as another column, and it applies."""
        masks = {name: f"{name}.mask" for name in names if f"{name}.mask" in self.units}
        for chunk in self.chunks([*names, *masks.values()]):
            yield chunk | {n: np.ma.array(chunk[n], mask=chunk[own]) for n, own in masks.items()}


def _astropy_units(lines: Any) -> dict[str, str]:
    """Those in the description that Astropy saves beside a table."""
    from astropy.table.meta import get_header_from_yaml

    described = (
        get_header_from_yaml(line.decode() for line in lines)["datatype"] if len(lines) else []
    )
    return {column["name"]: column.get("unit", "") for column in described}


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
        found = {i: h.name for i, h in enumerate(file) if isinstance(h, fits.BinTableHDU)}
        named = all(found.values()) and len(set(found.values())) == len(found)
        tables = {name if named else i: i for i, name in found.items()}
        number = table if table in tables.values() else tables[_chosen(path, table, list(tables))]
        header, units = file[number].header, {c.name: c.unit or "" for c in file[number].columns}
        nulls = {c.name: c.null for c in file[number].columns if c.null is not None}

    def chunks(names: list[str]) -> Iterator[Chunk]:
        step = max(min(ROWS, FITS_BYTES // header["NAXIS1"]), 1)
        for start in range(0, header["NAXIS2"], step):
            with fits.open(path, memmap=True) as file:  # closing it unmaps the rows read so far
                rows = file[number].data[start : start + step]
                chunk = {name: np.array(rows[name]) for name in names}
            del rows
            yield chunk | {n: np.ma.masked_equal(chunk[n], nulls[n]) for n in nulls.keys() & names}

    yield Table(str(path), units, chunks)


@contextmanager
def _hdf5(path: Path, table: Any) -> Iterator[Table]:
    import h5py

    with h5py.File(path) as file:
        arrays: dict[str, Any] = {}
        file.visititems(
            lambda n, item: arrays.update({n: item}) if hasattr(item, "dtype") else None
        )
        arrays = {n: a for n, a in arrays.items() if a.ndim == 1 and not n.endswith(_META)}
        tables = {n if a.dtype.names else n.rpartition("/")[0] or "/" for n, a in arrays.items()}
        linked = table is not None and str(table) in file
        found = file[str(table) if linked else _chosen(path, table, sorted(tables))]
        if isinstance(found, h5py.Dataset):
            columns = {name: found.fields(name) for name in found.dtype.names}
            units = dict.fromkeys(columns, "") | _astropy_units(file.get(found.name + _META, []))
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

    # A partitioned data set keeps a column in its folders' names, as in bin=2.
    matches = (re.fullmatch(r"(\w+)=(-?\d+)", part) for part in path.parent.parts)
    fixed = {match[1]: int(match[2]) for match in matches if match}
    with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        stored, described = file.schema_arrow.names, file.schema_arrow.metadata or {}

        def chunks(names: list[str]) -> Iterator[Chunk]:
            own = [name for name in names if name in stored]
            for batch in file.iter_batches(ROWS, columns=own, use_threads=False):
                chunk = {name: np.full(len(batch), value) for name, value in fixed.items()}
                yield chunk | {name: batch[name].to_numpy(zero_copy_only=False) for name in own}

        units = _astropy_units(described.get(b"table_meta_yaml", b"").splitlines())
        yield Table(str(path), dict.fromkeys([*fixed, *stored], "") | units, chunks)


_READERS = dict.fromkeys((".fits", ".fit"), _fits) | dict.fromkeys((".h5", ".hdf5"), _hdf5)
_READERS |= dict.fromkeys((".parquet", ".pq"), _parquet)


def _in_memory(columns: Any) -> Table:
    names = getattr(getattr(columns, "dtype", None), "names", None)
    if not (names or hasattr(columns, "keys")):
        raise InputError(
            "A catalogue in memory is pandas or Astropy tables, record arrays or dicts, "
            f"not a {type(columns).__module__}.{type(columns).__name__}. Convert it, or give files."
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
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name its files, as in {path}/**/*.parquet.")
        suffix = checks.choice(f"The suffix of {path}", path.suffix.lower(), list(_READERS))
        with paths.reading(path), _READERS[suffix](path, table) as opened:
            read(opened)

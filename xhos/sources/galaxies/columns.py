"""Some columns of a large table, a bounded number of rows at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from xhos import checks
from xhos.checks import InputError

ROWS = 2**19

Chunk = dict[str, np.ndarray]


@runtime_checkable
class NamedArrays(Protocol):
    """A table of pandas, Astropy, xarray, NumPy or h5py, whose columns are of its own types."""

    def __getitem__(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Table:
    """An open table: each column's unit or "", and a reader of some columns in chunks."""

    name: str
    units: Mapping[str, str]
    chunks: Callable[[list[str]], Iterator[Chunk]]

    @property
    def columns(self) -> list[str]:
        """The columns' names, without those that only mask another."""
        return [name for name in self.units if not str(name).endswith(".mask")]

    def find(self, wanted: str) -> str | None:
        """The column of this name, in any letter case if that is not ambiguous."""
        if wanted in self.units:
            return wanted
        plain = wanted.strip(" /").lower()
        same = [name for name in self.units if str(name).strip().lower() == plain]
        if len(same) > 1:
            raise InputError(f"{self.name} has the columns {' and '.join(same)}. Name one exactly.")
        return next(iter(same), None)

    def read(self, names: list[str]) -> Iterator[Chunk]:
        """The columns' chunks. Astropy saves a column's mask as another column, and it applies."""
        masks = {name: f"{name}.mask" for name in names if f"{name}.mask" in self.units}
        for chunk in self.chunks([*names, *masks.values()]):
            yield chunk | {n: np.ma.array(chunk[n], mask=chunk[mask]) for n, mask in masks.items()}


def sliced(name: str, columns: NamedArrays, names: list[str]) -> Iterator[Chunk]:
    """The chunks of the columns ``names``, in anything that maps names to arrays."""
    if len({len(columns[column]) for column in names}) > 1:
        raise InputError(f"In {name}, {checks.listing(names)} differ in length. Name one table's.")
    for start in range(0, len(columns[names[0]]), ROWS):
        parts = {column: getattr(columns[column], "iloc", columns[column]) for column in names}
        yield {column: part[start : start + ROWS] for column, part in parts.items()}


def chosen_table(path: Path, table: str | int | None, names: Sequence[str]) -> str:
    """The one of a file's table ``names`` that the argument ``table`` stands for."""
    if table is None and len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} tables ({checks.listing(names)}). Choose one with table=."
        )
    if table is None:
        return names[0]
    same = [name for name in names if name.lower() == str(table).lower()]
    return checks.choice("table", same[0] if len(same) == 1 else str(table), names)


def side_by_side(name: str, tables: Mapping[str, Table]) -> Table:
    """Tables of one column each as one table, whose columns have the names that they are under."""

    def pieces(table: Table) -> Iterator[np.ndarray]:
        column = table.columns[0]
        return (chunk[column] for chunk in table.read([column]) if len(chunk[column]))

    def chunks(names: list[str]) -> Iterator[Chunk]:
        streams = {column: pieces(tables[column]) for column in names}
        unread = {column: np.empty(0) for column in names}
        while True:
            for column in names:
                if not len(unread[column]):
                    unread[column] = next(streams[column], unread[column])
            ended = [column for column in names if not len(unread[column])]
            if ended == names:
                return
            if ended:
                raise InputError(
                    f"In {name}, {checks.listing(ended)} has fewer rows than the other columns. "
                    "Give the files of one catalogue."
                )
            count = min(map(len, unread.values()))
            yield {column: values[:count] for column, values in unread.items()}
            unread = {column: values[count:] for column, values in unread.items()}

    units = {column: table.units[table.columns[0]] for column, table in tables.items()}
    return Table(name, units, chunks)


def in_memory(columns: object) -> Table:
    """A pandas, Astropy or xarray table, a record array or a mapping."""
    names = getattr(getattr(columns, "dtype", None), "names", None)
    if names is None and hasattr(columns, "keys"):
        names = columns.keys()
    if names is None or not isinstance(columns, NamedArrays):
        raise InputError(
            "A catalogue in memory is pandas or Astropy tables, record arrays or dicts, "
            f"not a {type(columns).__module__}.{type(columns).__name__}. Convert it, or give files."
        )
    units = {}
    for column in names:
        in_attributes = getattr(columns[column], "attrs", {}).get("units", "")
        in_attributes = in_attributes if isinstance(in_attributes, str) else ""
        units[column] = str(getattr(columns[column], "unit", None) or in_attributes)
    return Table("the catalogue", units, lambda wanted: sliced("the catalogue", columns, wanted))

"""Text tables as people save them: any common separator, titles, comments and empty rows."""

import csv
import re
import statistics
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from xhos.checks import InputError
from xhos.files import PathLike
from xhos.sources.files.paths import existing, read_text, reading

MAX_BYTES = 64 * 2**20

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+|\.)?|[.,]\d+)([eEdD][-+−]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_BY_POINT = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")
_OPENS_QUOTE = re.compile(r'(^|[,;|\t])"[^"]*$')
_PLAIN = str.maketrans("−,dD", "-.ee")
#: A comment's start, which a spreadsheet's error such as #DIV/0! is not.
_COMMENT = re.compile(r'[ \t"]*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)')


def is_number(cell: str) -> bool:
    """Whether a cell spells a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(cell) is not None


def as_number(cell: str) -> float:
    """The number that a cell spells."""
    return float(cell.translate(_PLAIN))


def simplified(name: str) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@dataclass(frozen=True)
class TextTable:
    """Rows of text cells, with each row's line number, and column names if the file has any.

    ``preamble`` holds every line above the rows: titles, comments and the header.
    """

    path: Path
    names: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    preamble: list[str]

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        filled = [cell for cell in self.cells(column) if cell]
        return 2 * sum(map(is_number, filled)) > len(filled)

    @cached_property
    def _decimal_commas(self) -> bool:
        cells = (cell for row in self.rows for cell in row if "," in cell)
        return any(is_number(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)

    def numbers(self, column: int, needed: list[int] | None = None) -> np.ndarray:
        """A column's numbers, in the rows ``needed`` or in all."""
        rows = range(len(self.rows)) if needed is None else needed
        for row in rows:
            cell = self.rows[row][column]
            if not is_number(cell):
                fault = "is not a number. Fill it in, or remove the row"
            elif _THOUSANDS.fullmatch(cell) and not self._decimal_commas:
                fault = "may have a decimal comma or a thousands separator. Write it with a point"
            elif self._decimal_commas and _THOUSANDS_BY_POINT.fullmatch(cell):
                fault = "has a point among decimal commas. Write it without a thousands separator"
            else:
                continue
            name = repr(self.names[column]) if self.names else column + 1
            raise InputError(
                f"{self.path}, line {self.lines[row]}, column {name}: {cell!r} {fault}."
            )
        return np.array([as_number(self.rows[row][column]) for row in rows])


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _separator(lines: list[str]) -> str:
    """The separator under which the last lines look most like a table of numbers."""
    lines = [line for line in lines if re.search(r"\d", line)][-50:]

    def shares(separator: str) -> list[float]:
        rows = [_split(line, separator) for line in lines]
        return [sum(map(is_number, row)) / len(row) for row in rows if len(row) > 1]

    # Commas and spaces also turn up inside cells, so the others come first.
    has_tabs = sum(shares("\t")) >= sum(shares(" "))
    for separator in ";|\t" if has_tabs else ";|":
        if 2 * sum(map(bool, shares(separator))) >= len(lines) > 0:
            return separator
    return max(", ", key=lambda separator: sum(shares(separator)))


def _first_row(rows: list[list[str]], width: int) -> int:
    """Where the data starts. A header may hold whole numbers, as in "z, 1, 2", but no others."""
    last = [row for row in rows if any(map(is_number, row))][-20:]
    columns = [
        i
        for i in range(width)
        if 2 * sum(is_number("".join(r[i : i + 1])) for r in last) > len(last)
    ]
    for index, row in enumerate(rows):
        cells = [row[i] for i in columns if i < len(row)]
        fractions = any(is_number(cell) and not cell.isdecimal() for cell in cells)
        if len(cells) == len(columns) and (fractions or all(map(is_number, cells))):
            return index
    return len(rows)


def _records(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, by number. A quoted cell that spans a few lines is rejoined."""
    lines, records, start = text.split("\n"), [], 0
    while start < len(lines):
        end = start
        if lines[start].count('"') % 2 and _OPENS_QUOTE.search(lines[start]):
            later = range(start + 1, min(start + 20, len(lines)))
            end = next((i for i in later if lines[i].count('"') % 2), start)
        if (line := " ".join(lines[start : end + 1])).strip():
            records.append((start + 1, line))
        start = end + 1
    return records


def read_table(path: PathLike) -> TextTable:
    """Read a delimited text table."""
    path = existing(path)
    numbered = _records(read_text(path, MAX_BYTES))
    body = [(n, line) for n, line in numbered if not _COMMENT.match(line)]
    with reading(path):
        separator = _separator([line for _, line in body])
        split = [
            (n, row) for n, line in body if (row := _split(line.partition(" #")[0], separator))
        ]
        widths = [len(row) for _, row in split if any(map(is_number, row))]
        width = max(statistics.multimode(widths), default=0)
        data = split[_first_row([row for _, row in split], width) :]
        if width < 2 or not data:
            raise InputError(f"{path} holds no table of two or more columns with numbers in it.")
        above = [row for n, row in split if n < data[0][0]]
        comments = [s for n, s in numbered if n < data[0][0] and _COMMENT.match(s)]
        commented = [_split(line.lstrip("#%/ "), separator) for line in comments]

    if separator != " ":  # trailing cells may be empty
        width = max(len(row) for _, row in data)
        width = max([width, *(len(row) for row in above[-1:] if len(row) > width and all(row))])
    # A comment is the header only where there is no other, and if it is not a row of data.
    commented = [r for r in commented if not any(is_number(c) and not c.isdecimal() for c in r)]
    headers = [r for r in above if len(r) == width] or [r for r in commented if len(r) == width]
    names = max(reversed(headers), key=lambda row: len(set(map(simplified, row))), default=None)
    for line, row in data:
        if separator == " " and len(row) != width:
            raise InputError(
                f"{path}, line {line}: {len(row)} values, where other rows have {width}. "
                "Complete the row, or start it with #."
            )
    rows = [row + [""] * (width - len(row)) for _, row in data if row != names]
    used = [i for i in range(width) if (names and names[i]) or any(row[i] for row in rows)]
    return TextTable(
        path,
        [names[i] for i in used] if names else None,
        [[row[i] for i in used] for row in rows],
        [line for line, row in data if row != names],
        [line for n, line in numbered if n < data[0][0]],
    )

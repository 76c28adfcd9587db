"""A catalogue's rows as checked galaxies: their columns, units, bins and exclusions."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.maps.geometry.grids import MAX_CHANNELS
from xhos.maps.geometry.wcs import arcmin_per
from xhos.sources.galaxies.columns import Chunk, Table
from xhos.sources.galaxies.table_formats import each_table

ROLES = ("ra", "dec", "e1", "e2", "weight", "bin", "z")
#: A larger shape is a placeholder, such as −999.
MAX_SHAPE = 5
#: Exclusions that a user asks for, as against flaws in the rows.
EXPECTED = ("in no bin", "zero weight", "outside the map", "in a nearly empty pixel")
#: Other names of the optional columns. Reading on without such a column must be asked for.
_LOOK_ALIKES = {
    "weight": re.compile(r"([^/]*_)?(w|wt|wgt)|[^/]*weights?(_[^/]*)?", re.IGNORECASE),
    "bin": re.compile(
        r"([^/]*_)?(z?bins?|bin_?(id|index|number)|bhat)|[^/]*tomo[^/]*", re.IGNORECASE
    ),
}


@dataclass
class Galaxies:
    """Usable rows: angles in radians, shapes as e1 + i·e2, and their numbers in the catalogue."""

    ra: np.ndarray
    dec: np.ndarray
    shape: np.ndarray
    weight: np.ndarray
    bin: np.ndarray
    row: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Galaxies":
        return self if rows.all() else Galaxies(*(values[rows] for values in vars(self).values()))


def _numbered_bins(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers, negative for a galaxy in no bin."""
    bins = np.nan_to_num(numbers, nan=-1).clip(-1)
    if (bins % 1).any() or bins.max() > MAX_CHANNELS:
        raise InputError(
            f"The column for bin must hold whole numbers up to {MAX_CHANNELS}. If it holds "
            "redshifts, name it for z, and give z_edges."
        )
    return bins.astype(int)


def _redshift_bins(z: np.ndarray, edges: np.ndarray, precision: type[np.floating]) -> np.ndarray:
    """The same for bins [low, high) of redshift. A value that was rounded from an edge is on it.

    Photometric redshifts often lie on a grid, so many are on an edge. In float32, 0.7 is less than
    0.7 and 0.3 is more than 0.3, and it stays so if the column is later widened to float64.
    """
    bins = np.searchsorted(edges * (1 - 1e-12), z, side="right")
    bins += z == np.append(edges.astype(precision), np.nan)[bins]
    return np.where(bins < len(edges), bins - 1, -1)


@dataclass
class Rows:
    """Reads a catalogue, any number of times. ``excluded`` counts what the last pass left out."""

    catalogue: object
    table: str | int | None
    columns: Mapping[str, str | None]
    unit: str | None
    z_edges: np.ndarray | None
    excluded: Counter[str] = field(default_factory=Counter)
    count: int = 0
    _could_be_radians: bool = True

    def __post_init__(self) -> None:
        for role, name in checks.instance("columns", self.columns, Mapping, "a mapping").items():
            checks.choice("A role in columns", role, ROLES)
            checks.instance(f"The column for {role}", name, str | None, "a name")
        if self.unit is not None and not arcmin_per(str(self.unit)):
            raise InputError(f'unit must be "deg" or "rad", not {self.unit!r}.')
        if self.columns.get("z" if self.z_edges is None else "bin"):
            raise InputError("Bin either by the column bin, or by the column z with z_edges.")

    @property
    def _roles(self) -> tuple[str, ...]:
        return "ra", "dec", "e1", "e2", "weight", "bin" if self.z_edges is None else "z"

    def _names(self, table: Table) -> dict[str, str]:
        """Each role's column. A weight or a bin that is not named may be absent."""
        names = {}
        for role in self._roles:
            wanted = self.columns.get(role, role)
            optional = role in _LOOK_ALIKES and self.columns.get(role) is None
            if wanted and (name := table.find(wanted)):
                names[role] = name
            elif not optional:
                raise InputError(
                    f"{table.name} has no column {wanted!r}. "
                    f"{checks.suggestion(wanted, table.units)} "
                    f"Name the column for {role} in columns."
                )
        for role in (role for role in self._roles if role in _LOOK_ALIKES):
            alike = [name for name in table.columns if _LOOK_ALIKES[role].fullmatch(str(name))]
            if alike and role not in names and role not in self.columns:
                raise InputError(
                    f"{table.name} has no column {role!r}, but has {checks.listing(alike)}. Name "
                    f"the column for {role} in columns, or give it as None (null) to do without."
                )
        return names

    def _radians(self, table: Table, name: str) -> tuple[float, bool]:
        """The radians in a column's unit, and whether anyone has stated that unit."""
        stored, given = (arcmin_per(str(unit)) for unit in (table.units[name], self.unit))
        if table.units[name].strip() and (not stored or (given and stored != given)):
            remedy = (
                f", but unit is {self.unit!r}. Leave unit out" if stored else ". Convert it to deg"
            )
            raise InputError(f"{table.name} says that {name} is in {table.units[name]}{remedy}.")
        return (stored or given or 60) * np.pi / 10800, bool(stored or given)

    def _numbers(self, table: Table, names: dict[str, str], chunk: Chunk) -> Chunk:
        values = {}
        for role, name in names.items():
            column = chunk[name] if np.ma.isMaskedArray(chunk[name]) else np.asarray(chunk[name])
            if column.ndim != 1 or column.dtype.kind not in "biuf":
                raise InputError(f"In {table.name}, the column {name} must hold one number a row.")
            values[role] = np.asarray(np.ma.filled(column.astype(float), np.nan))
        if self.z_edges is None:
            values["bin"] = _numbered_bins(values.get("bin", np.zeros(len(values["ra"]))))
        else:
            is_half = np.asarray(chunk[names["z"]][:0]).dtype.str.endswith("f2")
            precision = np.float16 if is_half else np.float32
            values["bin"] = _redshift_bins(values["z"], self.z_edges, precision)
        # Rows that are flagged anyway may have placeholders for their angles.
        wanted = (values["bin"] >= 0) & (values.get("weight", 1) != 0)
        for role, turns in (("ra", 1), ("dec", 0.25)):
            factor, stated = self._radians(table, names[role])
            largest = np.abs(values[role]).max(where=wanted & np.isfinite(values[role]), initial=0)
            self._could_be_radians &= not stated and largest <= 2 * np.pi * turns * (1 + 1e-6)
            if largest * factor > 2 * np.pi * turns * (1 + 1e-6):
                raise InputError(
                    f"In {table.name}, {names[role]} reaches {largest:g}, which is "
                    f"{np.degrees(largest * factor):g}° and so off the sky. Check unit, and "
                    "that ra and dec are not swapped."
                )
            values[role] *= factor
        return values

    def _usable(self, values: Chunk) -> Galaxies:
        size, bins = len(values["ra"]), values["bin"]
        weight = values.get("weight", np.ones(size))
        shape = values["e1"] + 1j * values["e2"].clip(-9, 9)  # i·∞ would be NaN
        faults = {
            "in no bin": bins < 0,
            "zero weight": weight == 0,
            "no position": ~np.isfinite(values["ra"] + values["dec"]),
            "NaN shape": np.isnan(values["e1"]) | np.isnan(values["e2"]),
            f"shape above {MAX_SHAPE}": ~(np.abs(shape) <= MAX_SHAPE),
            "negative weight": weight < 0,
            "NaN or infinite weight": ~np.isfinite(weight),
        }
        usable = np.ones(size, bool)
        for reason, faulty in faults.items():
            self.excluded[reason] += int(np.count_nonzero(faulty & usable))
            usable &= ~faulty
        self.count += size
        numbers = np.arange(self.count - size, self.count)
        return Galaxies(values["ra"], values["dec"], shape, weight, bins, numbers)[usable]

    def each(self, use: Callable[[Galaxies], object]) -> None:
        """Call ``use`` on every chunk's usable rows."""
        first_roles: set[str] = set()

        def read(table: Table) -> None:
            names = self._names(table)
            if not first_roles:
                first_roles.update(names)
            if unshared := sorted(first_roles ^ names.keys()):
                raise InputError(
                    f"Only some of the tables have a column for {unshared[0]}; see {table.name}. "
                    "Give it one name in all."
                )
            for chunk in table.read([*dict.fromkeys(names.values())]):
                use(self._usable(self._numbers(table, names, chunk)))

        self.excluded, self.count = Counter(), 0
        each_table(self.catalogue, self.table, read)
        if self.excluded.total() == self.count:
            counts = (f"{count:,} {reason}" for reason, count in self.excluded.items() if count)
            raise InputError(
                f"The catalogue has no usable row. Left out: {checks.listing(counts)}."
            )
        if self._could_be_radians:
            raise InputError(
                'Every ra and dec is small enough to be in radians. Say which: unit="rad" or "deg".'
            )

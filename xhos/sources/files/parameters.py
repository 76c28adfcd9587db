"""Tables of cosmological parameters, with the field's many spellings brought to one."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from xhos import checks
from xhos.checks import InputError
from xhos.files import PathLike
from xhos.sources.files.reserved import free_name
from xhos.sources.files.tables import TextTable, read_table, simplified

_SPELLINGS = {
    "Om": ("om", "om0", "omegam", "omegam0", "omegamatter", "ωm"),
    "s8": ("s8", "sig8", "sigma8", "σ8"),
    "w0": ("w0", "w"),
    "H0": ("h0",),
    "ns": ("ns",),
    "Ob": ("ob", "ob0", "omegab", "omegab0", "omegabaryon", "ωb"),
}
#: Names under which a table may give h, or H0 in km/s/Mpc. The values tell which.
_HUBBLE = ("h", "h0", "h100", "littleh", "hubble", "hubbleparam", "hubbleconstant")
#: A density that stays below this is more likely Ω·h² than Ω.
_LIKE_PHYSICAL = {"Om": 0.2, "Ob": 0.03}


def bare(name: str) -> str:
    """A column's name without case, punctuation, LaTeX fonts or a unit in square brackets."""
    return simplified(re.sub(r"\\(math|text)?(rm|text)\b|\[.*\]|\(km.*\)", "", name))


def is_hubble(name: str) -> bool:
    """Whether a column of this name holds h or H0."""
    return bare(name) in _HUBBLE


def usual_name(name: str) -> str:
    """What xhos calls the column ``name``."""
    known = (usual for usual, spellings in _SPELLINGS.items() if bare(name) in spellings)
    return next(known, re.sub(r"\W+", "_", name))


def usual_names(given: Sequence[str], table: object) -> list[str]:
    """What xhos calls each of the columns of ``table``, which is named in errors."""
    names = [name if name.startswith("ω") else usual_name(name) for name in given]  # ω = Ω·h²
    # S8 = σ8·√(Ωm/0.3) is another parameter than s8 = σ8, so letter case alone must not decide.
    capitals = [i for i, name in enumerate(given) if re.sub(r"[\W_]", "", name) == "S8"]
    if names.count("s8") > len(capitals):
        for i in capitals:
            names[i] = "S8"
    elif capitals:
        raise InputError(
            f"{table} has a column S8, which may mean σ8 or σ8·√(Ωm/0.3). Name it sigma8 if "
            "it is σ8; otherwise add a sigma8 column beside it."
        )
    names = [free_name(name) for name in names]
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{table} has several columns for {checks.listing(repeated)}. Keep one.")
    return names


def _check_densities(
    given: Sequence[str], columns: Mapping[str, np.ndarray], table: object
) -> None:
    """Refuse a lower-case omega that may be Ω·h², as it is in CLASS."""
    for spelling in given:
        name = usual_name(spelling)
        is_lower_case = spelling.lstrip("$\\").startswith("omega")
        if not (is_lower_case and name in columns and name in _LIKE_PHYSICAL):
            continue
        if any(map(is_hubble, given)) or columns[name].max() < _LIKE_PHYSICAL[name]:
            raise InputError(
                f"{table} has a column {spelling}, which may mean Ω or Ω·h². "
                f"Name it {name} if it is Ω, and {spelling}_h2 if not."
            )


def _hubble_constant(columns: Mapping[str, np.ndarray], table: object) -> np.ndarray | None:
    """H0 in km/s/Mpc, from whichever columns give it or h."""
    constants = []
    for name, values in columns.items():
        if not is_hubble(name):
            continue
        is_little = (values > 0.2) & (values < 2)
        if is_little.all():
            constants.append(np.round(100 * values, 10))
        elif ((values > 20) & (values < 200)).all():
            constants.insert(0, values)
        elif name == "H0" or is_little.any():
            raise InputError(
                f"In {table}, {name} runs from {values.min():g} to {values.max():g}. "
                "Give H0 in km/s/Mpc, or h, in every row."
            )
    if not all(np.allclose(other, constants[0], rtol=0.01) for other in constants):
        raise InputError(f"In {table}, the columns for h and H0 disagree. Keep one.")
    return constants[0] if constants else None


def completed(
    given: Sequence[str], columns: Mapping[str, np.ndarray], table: object
) -> dict[str, np.ndarray]:
    """The ``columns`` of numbers of a table headed ``given``, and H0 if any of them gives it."""
    _check_densities(given, columns, table)
    constant = _hubble_constant(columns, table)
    return dict(columns) if constant is None else {**columns, "H0": constant}


def _header(table: TextTable) -> list[str]:
    if table.names is None:
        raise InputError(f"{table.path} has no header. Add a line that names every column.")
    return table.names


def column(table: TextTable, name: str) -> int:
    """The position of the column called ``name``, in any letter case."""
    for spell in (str, simplified):
        spelt = [spell(given) for given in _header(table)]
        if spell(name) in spelt:
            return spelt.index(spell(name))
    raise InputError(
        f"{table.path} has no column {name!r}. {checks.suggestion(name, _header(table))}"
    )


def numeric_columns(
    table: TextTable, rows: list[int] | None = None, key: int | None = None
) -> dict[str, np.ndarray]:
    """The named columns of numbers in the given rows, but for a ``key`` that is no parameter."""
    columns = {}
    for i, name in enumerate(usual_names(_header(table), table.path)):
        is_parameter = name in _SPELLINGS or name == "h"
        if i == key:
            is_wanted = is_parameter and table.is_numeric(i)
        else:
            is_wanted = is_parameter or (bool(name) and table.is_numeric(i))
        if is_wanted:
            columns[name] = table.numbers(i, rows)
    return completed(_header(table), columns, table.path)


def read_parameters(path: PathLike) -> pd.DataFrame:
    """Read a text table of cosmologies, with a row for each.

    Spellings such as Omega_m and sigma8 become Om, s8, w0, H0, ns and Ob, and a column h also gives
    H0 in km/s/Mpc. A name that xhos uses for itself, such as mask, becomes table_mask. A lone S8 is
    refused, since it may or may not mean σ8, and so is an omega_m that may mean Ω·h².

    Parameters
    ----------
    path : str or path
        A UTF-8 table of at most 64 MB, with a line that names its columns. Its cells may be
        separated by commas, semicolons, tabs, bars or spaces.

    Returns
    -------
    pandas.DataFrame
        Every named column, as numbers where it holds them and otherwise as text.

    Examples
    --------
    >>> import xhos
    >>> with open("table.csv", "w") as table:
    ...     print("name, Omega_m, sigma8, h", file=table)
    ...     print("low, 0.25, 0.85, 0.7", file=table)
    >>> xhos.read_parameters("table.csv").iloc[0].to_dict()
    {'name': 'low', 'Om': 0.25, 's8': 0.85, 'h': 0.7, 'H0': 70.0}
    """
    table = read_table(path)
    names = usual_names(_header(table), table.path)
    texts = {name: table.cells(i) for i, name in enumerate(names) if name}
    return pd.DataFrame({**texts, **numeric_columns(table)})

"""Tables of cosmological parameters, with the field's many spellings brought to one."""

import re

import numpy as np
import pandas as pd

from xhos import checks
from xhos.checks import InputError
from xhos.files import PathLike
from xhos.sources.tables import Table, read_table, simplified

_SPELLINGS = {
    "Om": ("om", "om0", "omegam", "omegam0", "omegamatter", "ωm"),
    "s8": ("s8", "sig8", "sigma8", "σ8"),
    "w0": ("w0", "w"),
    "H0": ("h0",),
    "ns": ("ns",),
    "Ob": ("ob", "ob0", "omegab", "omegab0", "ωb"),
}
#: Names that maps, summaries and draws use for themselves.
_RESERVED = {
    *("cell", "order", "nside"),
    *("x", "y", "channel", "sample", "cosmology", "band", "mask", "noise", "nz", "frame", "steps"),
    *("sigma", "coarse", "pair", "snr", "ell", "modes", "statistic", "feature", "draw"),
    *("parameter", "derived", "prior", "seen", "outlier"),
}


def usual_name(name: str) -> str:
    """What xhos calls the column ``name``."""
    known = (usual for usual, spellings in _SPELLINGS.items() if simplified(name) in spellings)
    return next(known, re.sub(r"\W+", "_", name))


def _names(table: Table) -> list[str]:
    if table.names is None:
        raise InputError(f"{table.path} has no header. Add a line that names every column.")
    names = [usual_name(name) for name in table.names]
    hubble = {"h", "h0", "hubble"} & {simplified(name) for name in table.names}
    for i, given in enumerate(table.names):
        if given.startswith("ω"):  # ω = Ω·h²
            names[i] = given
        elif hubble and given.startswith("omega") and names[i] in _SPELLINGS:
            raise InputError(
                f"{table.path} has a column {given}, which may mean Ω or Ω·h². "
                f"Name it {names[i]} if it is Ω, and {given}_h2 if not."
            )
    # S8 = σ8·√(Ωm/0.3) is another parameter than s8 = σ8, so letter case alone must not decide.
    capitals = [i for i, name in enumerate(table.names) if name.replace("_", "") == "S8"]
    if names.count("s8") > len(capitals):
        for i in capitals:
            names[i] = "S8"
    elif capitals:
        raise InputError(
            f"{table.path} has a column S8, which may mean σ8 or σ8·√(Ωm/0.3). Name it sigma8 if "
            "it is σ8; otherwise add a sigma8 column beside it."
        )
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(
            f"{table.path} has several columns for {checks.listing(repeated)}. Keep one."
        )
    return [f"table_{name}" if name in _RESERVED else name for name in names]


def column(table: Table, name: str) -> int:
    """The position of the column called ``name``, in any letter case."""
    _names(table)
    for spell in (str, simplified):
        if spell(name) in (spelt := [spell(given) for given in table.names or []]):
            return spelt.index(spell(name))
    raise InputError(
        f"{table.path} has no column {name!r}. {checks.suggestion(name, table.names or [])}"
    )


def numeric_columns(
    table: Table, rows: list[int] | None = None, skip: int | None = None
) -> dict[str, np.ndarray]:
    """The named columns of numbers, in the given rows."""
    wanted = [(i, name) for i, name in enumerate(_names(table)) if name and i != skip]
    return {
        name: table.numbers(i, rows)
        for i, name in wanted
        if name in _SPELLINGS or table.is_numeric(i)
    }


def read_parameters(path: PathLike) -> pd.DataFrame:
    """Read a text table of cosmologies. Spellings such as Omega_m and sigma8 become Om and s8."""
    table = read_table(path)
    numbers = numeric_columns(table)
    names = [(i, name) for i, name in enumerate(_names(table)) if name]
    return pd.DataFrame({name: numbers.get(name, table.cells(i)) for i, name in names})

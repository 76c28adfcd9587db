"""Write the files that follow from the declared steps. Run it as ``python tools/generate.py``."""

from collections.abc import Callable
from pathlib import Path

from xhos import accessor

ROOT = Path(__file__).parents[1]

STUB = """\
# Written by tools/generate.py. It tells editors and type checkers what accessor.py binds.
from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, TypeVar

import xarray as xr

{imports}

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T", xr.DataArray, xr.Dataset)

class _Step(Generic[P]):
    def __init__(self, function: Callable[Concatenate[xr.DataArray, P], xr.DataArray]) -> None: ...
    def __get__(self, accessor: Steps[T], owner: type) -> Callable[P, T]: ...

class _Method(Generic[P, R]):
    def __init__(self, function: Callable[Concatenate[xr.DataArray, P], R]) -> None: ...
    def __get__(self, accessor: Methods, owner: type) -> Callable[P, R]: ...

class Steps(Generic[T]):
    _array: T
    def __init__(self, array: T) -> None: ...
{steps}

class Methods:
{methods}
"""


def stub() -> str:
    """The text of ``xhos/_methods.pyi``."""
    steps = {name: step.function.__module__ for name, step in accessor.all_steps().items()}
    methods = {
        name: f"xhos.{module}" for module, names in accessor.METHODS.items() for name in names
    }
    modules = sorted({*steps.values(), *methods.values()})
    return STUB.format(
        imports="\n".join(f"import {module}" for module in modules),
        steps="\n".join(f"    {name} = _Step({steps[name]}.{name})" for name in sorted(steps)),
        methods="\n".join(
            f"    {name} = _Method({methods[name]}.{name})" for name in sorted(methods)
        ),
    )


FILES: dict[str, Callable[[], str]] = {"xhos/_methods.pyi": stub}

if __name__ == "__main__":
    for name, text in FILES.items():
        (ROOT / name).write_text(text(), encoding="utf-8")

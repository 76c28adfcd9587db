"""Write the files that follow from the declared steps: ``python tests/tools/generate.py``."""

import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from xhos import accessor
from xhos.steps import Declaration, Kind

ROOT = Path(__file__).parents[2]

STUB = """\
# Written by tests/tools/generate.py. It tells type checkers what accessor.py binds.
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

class _SummaryStep(Generic[P]):
    def __init__(self, function: Callable[Concatenate[xr.DataArray, P], xr.DataArray]) -> None: ...
    # A Dataset of different summaries gives one vector.
    def __get__(self, accessor: Steps[T], owner: type) -> Callable[P, T | xr.DataArray]: ...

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


def _built_in_steps() -> list[Declaration]:
    return [step for step in accessor.all_steps().values() if step.is_built_in]


def stub() -> str:
    """The text of ``xhos/_methods.pyi``."""
    steps = {step.name: step.function.__module__ for step in _built_in_steps()}
    binders = {
        s.name: "_SummaryStep" if "summary" in s.takes else "_Step" for s in _built_in_steps()
    }
    methods = {
        name: f"xhos.{module}" for module, names in accessor.METHODS.items() for name in names
    }
    modules = sorted({*steps.values(), *methods.values()})
    return STUB.format(
        imports="\n".join(f"import {module}" for module in modules),
        steps="\n".join(
            f"    {name} = {binders[name]}({steps[name]}.{name})" for name in sorted(steps)
        ),
        methods="\n".join(
            f"    {name} = _Method({methods[name]}.{name})" for name in sorted(methods)
        ),
    )


def _call_and_summary(name: str) -> tuple[str, str]:
    """How a method is called, and the first paragraph of its docstring, for a table's cells."""
    method = getattr(accessor.Accessor, name)
    parameters = []
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        if isinstance(parameter.default, str):
            parameters.append(f"{parameter.name}={json.dumps(parameter.default)}")
        else:
            parameters.append(str(parameter))
    paragraph = " ".join((inspect.getdoc(method) or "").split("\n\n")[0].split())
    return f"`{name}({', '.join(parameters)})`", paragraph.replace("``", "`").replace("|", r"\|")


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _steps_table() -> str:
    def place_in_a_chain(step: Declaration) -> tuple[int, int, str]:
        order = get_args(Kind).index
        return order(step.gives or step.takes[-1]), order(step.takes[-1]), step.name

    rows = []
    for step in sorted(_built_in_steps(), key=place_in_a_chain):
        call, summary = _call_and_summary(step.name)
        rows.append([call, ", ".join(step.takes), step.gives or "the same", summary])
    return _table(["method", "takes", "gives", "what it is"], rows)


def _methods_table() -> str:
    names = [name for names in accessor.METHODS.values() for name in names]
    return _table(["method", "what it is"], [list(_call_and_summary(name)) for name in names])


def api_page() -> str:
    """The text of ``docs/api.md``, with new tables between its markers."""
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name, table in {"steps": _steps_table(), "methods": _methods_table()}.items():
        start, end = (
            f"<!-- {name}: written by tests/tools/generate.py -->",
            f"<!-- end of {name} -->",
        )
        before, _, after = re.split(f"{start}|{end}", page)
        page = f"{before}{start}\n\n{table}\n\n{end}{after}"
    return page


FILES: dict[str, Callable[[], str]] = {"xhos/_methods.pyi": stub, "docs/api.md": api_page}

if __name__ == "__main__":
    for name, text in FILES.items():
        (ROOT / name).write_text(text(), encoding="utf-8")

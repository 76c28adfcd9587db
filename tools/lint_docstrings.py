"""Check that each public name documents its parameters and its result, and gives an example.

Run it as ``python tools/lint_docstrings.py [NAME]...``, where a name is such as ``hos.peaks``.
"""

import inspect
import sys

from numpydoc.docscrape import NumpyDocString
from public import public_names


def _parameters(item: object) -> list[str]:
    """What a caller passes. A method's first parameter is the object that it is called on."""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return []
    return list(inspect.signature(item).parameters)


def faults(name: str, item: object) -> list[str]:
    """What the docstring of ``item`` lacks."""
    docstring = NumpyDocString(inspect.getdoc(item) or "")
    described = {
        word.strip(" *\\")
        for entry in docstring["Parameters"] + docstring["Other Parameters"]
        if entry.desc
        for word in entry.name.split(",")
    }
    parameters = _parameters(item)
    array = parameters[:1] if "." in name and inspect.isfunction(item) else []
    lacking = [f"no description of {p}" for p in parameters if p not in {*described, *array}]
    lacking += [f"{p} is described but is no parameter" for p in sorted(described - {*parameters})]
    if not any(docstring["Summary"]):
        lacking.append("no summary")
    if inspect.isroutine(item) and callable(item):
        returns = inspect.signature(inspect.unwrap(item)).return_annotation is not None
        if returns and not (docstring["Returns"] or docstring["Yields"]):
            lacking.append("no Returns")
    if callable(item) and not any(">>>" in line for line in docstring["Examples"]):
        lacking.append("no example")
    return lacking


if __name__ == "__main__":
    lines = [
        f"{name}: {fault}"
        for name, item in public_names().items()
        if name in sys.argv[1:] or not sys.argv[1:]
        for fault in faults(name, item)
    ]
    sys.exit("\n".join(lines) or None)

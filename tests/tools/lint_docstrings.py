"""Check that each public name documents its parameters and its result, and gives an example.

Run it as ``python tests/tools/lint_docstrings.py [NAME]...``, with names such as ``hos.peaks``.
"""

import ast
import doctest
import inspect
import sys
import textwrap

from numpydoc.docscrape import NumpyDocString
from public import members, own_classes, public_names


def _parameters(item: object, is_method: bool) -> list[str]:
    """What a caller passes. A method's first parameter is the object that it is called on."""
    if not callable(item):
        return []
    if inspect.isclass(item) and not any(map(inspect.isfunction, (item.__init__, item.__new__))):
        return []  # a built-in class makes it, as it does an error
    names = list(inspect.signature(item).parameters)
    return names[1:] if is_method else names


def _attributes(owner: type) -> set[str]:
    """The public data of a class's instances: fields, constants, and what methods set on self."""
    names = set()
    for base in own_classes(owner):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and ast.unparse(node.value) == "self":
                names.add(node.attr)
    documented = members("", owner)
    return {name for name in names if not name.startswith("_") and f".{name}" not in documented}


def _described(docstring: NumpyDocString, *sections: str) -> set[str]:
    entries = (entry for section in sections for entry in docstring[section] if entry.desc)
    return {word.strip(" *\\") for entry in entries for word in entry.name.split(",")}


def _runs(example: doctest.Example) -> bool:
    return not example.options.get(doctest.SKIP)


def faults(item: object, is_method: bool = False) -> list[str]:
    """What the docstring of ``item`` lacks. One that it only inherits does not count."""
    docstring = NumpyDocString(inspect.cleandoc(item.__doc__ or ""))
    parameters = _parameters(item, is_method)
    described = _described(docstring, "Parameters", "Other Parameters")
    lacking = [f"{p} is described but is no parameter" for p in sorted(described - {*parameters})]
    if inspect.isclass(item):
        attributes, listed = _attributes(item), _described(docstring, "Attributes")
        lacking += [
            f"no description of the attribute {a}"
            for a in sorted(attributes - listed - {*parameters})
        ]
        described |= listed & attributes
    lacking += [f"no description of {p}" for p in parameters if p not in described]
    # A dataclass without a docstring is given its signature as one.
    if not any(docstring["Summary"]) or docstring["Summary"] == [docstring["Signature"]]:
        lacking.append("no summary")
    if callable(item) and not inspect.isclass(item):
        returns = inspect.signature(inspect.unwrap(item)).return_annotation not in (None, "None")
        if returns and not (docstring["Returns"] or docstring["Yields"]):
            lacking.append("no Returns")
    examples = doctest.DocTestParser().get_examples("\n".join(docstring["Examples"]))
    if callable(item) and not any(map(_runs, examples)):
        lacking.append("no example")
    return lacking


def is_method(name: str, item: object, public: dict[str, object]) -> bool:
    """Whether the first parameter of the public ``name`` is the object that it is called on."""
    prefix, _, member = name.rpartition(".")
    if not prefix or not inspect.isfunction(item):
        return False
    return not isinstance(inspect.getattr_static(public.get(prefix), member, None), staticmethod)


if __name__ == "__main__":
    public = public_names()
    lines = [f"{name}: no such public name" for name in sys.argv[1:] if name not in public]
    for name, item in public.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            lines += [f"{name}: {fault}" for fault in faults(item, is_method(name, item, public))]
    sys.exit("\n".join(lines) or None)

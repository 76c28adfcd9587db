"""The examples in the public docstrings."""

import doctest
import inspect
import re

from public import public_names

DOCSTRINGS = {name: inspect.getdoc(item) or "" for name, item in public_names().items()}


def reading(run):
    """The names whose examples open the folder ``results/<run>``, or with None open no folder."""
    return [
        name
        for name, text in DOCSTRINGS.items()
        if ">>>" in text and next(iter(re.findall(r'\("results/(\w+)"', text)), None) == run
    ]


def passes(name):
    scope = {"__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], scope, name, name, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    return runner.run(example).failed == 0

"""The example in each public docstring runs, and prints what it says."""

import doctest
import inspect

import pytest
from public import public_names

PUBLIC = public_names()
EXAMPLES = {
    name: inspect.getdoc(item)
    for name, item in PUBLIC.items()
    if ">>>" in (inspect.getdoc(item) or "")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, name, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0

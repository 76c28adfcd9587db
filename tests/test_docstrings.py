"""The example in each public docstring runs, and prints what it says."""

import doctest
import inspect

import pytest
from dask.base import tokenize
from public import public_names

from xhos.accessor import Accessor

PUBLIC = public_names()
EXAMPLES = {
    name: inspect.getdoc(item)
    for name, item in PUBLIC.items()
    if ">>>" in (inspect.getdoc(item) or "")
}


@pytest.fixture(scope="module", autouse=True)
def shared_trainings():
    """Examples that make the very same call to ``fit`` get one posterior between them."""
    fit, trained = Accessor.fit, {}

    def remembered(accessor, *args, **kwargs):
        key = tokenize(accessor._array, args, kwargs)
        if key not in trained:
            trained[key] = fit(accessor, *args, **kwargs)
        return trained[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Accessor, "fit", remembered)
        yield


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, name, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0

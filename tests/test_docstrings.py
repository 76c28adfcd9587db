"""The example in each public docstring runs, and prints what it says."""

import examples
import matplotlib.pyplot as plt
import pytest
from dask.base import tokenize

from xhos.accessor import Accessor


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


@pytest.mark.parametrize("name", examples.reading(None))
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.close("all")
    assert examples.passes(name)
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


def test_the_other_examples_open_runs_that_the_workflow_tests_make():
    tested = (name for run in (None, "survey", "baryons", "mine") for name in examples.reading(run))
    assert set(tested) == {name for name, text in examples.DOCSTRINGS.items() if ">>>" in text}

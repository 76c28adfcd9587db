import os
from contextlib import contextmanager
from pathlib import Path

import dask
import hypothesis
import matplotlib
import numpy as np
import pytest

import xhos

matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public files and other packages' outputs, which is not part of the project."""
    folder = os.environ.get("XHOS_TEST_DATA")
    if not folder:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("XHOS_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(params=["numpy", "dask"])
def wrap(request):
    """``flat_maps`` on each kind of array; the Dask one is split along every axis."""

    def flat_maps(array, pixel_arcmin=7.5, dims=None):
        maps = xhos.flat_maps(array, pixel_arcmin, dims)
        halves = {dim: -(-size // 2) for dim, size in maps.sizes.items()}
        return maps if request.param == "numpy" else maps.chunk(halves)

    return flat_maps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def kappa(rng):
    """Three samples of four correlated, skewed channels."""
    shared = np.exp(rng.standard_normal((3, 1, 36, 44)) / 2)
    return (0.02 * shared + 0.01 * rng.standard_normal((3, 4, 36, 44))).astype(np.float32)


@pytest.fixture
def no_compute():
    """A context in which any Dask computation fails the test."""

    def refuse(*args, **kwargs):
        pytest.fail("a Dask graph was computed")

    @contextmanager
    def context():
        with dask.config.set(scheduler=refuse):
            yield

    return context

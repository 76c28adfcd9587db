"""Calls for mypy to check. It reports any ignore here that is not needed, so each is a refusal."""

from typing import assert_type

import xarray as xr

import xhos
from xhos.accessor import Accessor, DatasetAccessor


def steps_keep_their_signatures(bands: xr.DataArray, pair: xr.Dataset) -> None:
    assert_type(Accessor(bands).l1(outside="drop"), xr.DataArray)
    assert_type(DatasetAccessor(pair).l1(outside="drop"), xr.Dataset)
    assert_type(Accessor(bands).vector(), xr.DataArray)
    Accessor(bands).l1(outsde="drop")  # type: ignore[call-arg]
    Accessor(bands).l1(coarse="no")  # type: ignore[arg-type]
    Accessor(bands).l2()  # type: ignore[attr-defined]


def other_methods_keep_theirs(x: xr.DataArray, pair: xr.Dataset) -> None:
    assert_type(Accessor(x).fit(["Om", "s8"]), xhos.Posterior)
    Accessor(x).fit()  # type: ignore[call-arg]
    DatasetAccessor(pair).fit(["Om"])  # type: ignore[attr-defined]

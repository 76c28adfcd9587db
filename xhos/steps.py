"""Declaring a step. Its ``.hos`` method and its place in recipes follow from the declaration."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import xarray as xr

Kind = Literal["maps", "bands", "summary"]
Setting = Literal["noise", "footprint", "samples"]
StepFunction = Callable[..., xr.DataArray]
Function = TypeVar("Function", bound=StepFunction)


@dataclass(frozen=True, eq=False)
class Bins:
    """How a statistic is binned in ν: its default ``edges``, and the ``most`` bins that it allows.

    Frozen edges follow the values of the local ``extrema`` if those are named, or else all pixels'.
    """

    edges: np.ndarray
    most: int = 1000
    extrema: Literal["peaks", "minima"] | None = None


@dataclass(frozen=True)
class Declaration:
    """A step's function, and what :func:`step` was told about it."""

    name: str
    function: StepFunction
    takes: tuple[Kind, ...]
    gives: Kind | None
    sets: Setting | None
    bins: Bins | None
    observed: StepFunction | None

    @property
    def binned(self) -> bool:
        """Whether the step has ``edges`` in ν, which a recipe may freeze from training maps."""
        return self.bins is not None

    @property
    def signature(self) -> inspect.Signature:
        """The function's parameters after the array. They are the step's schema in a recipe."""
        signature = inspect.signature(self.function)
        return signature.replace(parameters=list(signature.parameters.values())[1:])


#: The steps of every module that has been imported, by name.
DECLARED: dict[str, Declaration] = {}


def step(
    takes: Kind | tuple[Kind, ...],
    gives: Kind | None = None,
    sets: Setting | None = None,
    bins: Bins | None = None,
    observed: StepFunction | None = None,
) -> Callable[[Function], Function]:
    """Mark a function of a DataArray as a step."""
    kinds = (takes,) if isinstance(takes, str) else takes

    def declare(function: Function) -> Function:
        name = function.__name__
        DECLARED[name] = Declaration(name, function, kinds, gives, sets, bins, observed)
        return function

    return declare

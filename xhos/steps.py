"""Declaring a step. Its ``.hos`` method and its place in recipes follow from the declaration."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import xarray as xr

Kind = Literal["maps", "bands", "summary"]
StepFunction = Callable[..., xr.DataArray]
Function = TypeVar("Function", bound=StepFunction)


@dataclass(frozen=True)
class Declaration:
    """A step's function, and what :func:`step` was told about it."""

    function: StepFunction
    takes: tuple[Kind, ...]
    gives: Kind | None
    sets: Literal["noise", "footprint", "samples"] | None
    binned: bool
    observed: StepFunction | None

    @property
    def name(self) -> str:
        """The name of the method, and of the step in a recipe."""
        return self.function.__name__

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
    sets: Literal["noise", "footprint", "samples"] | None = None,
    binned: bool = False,
    observed: StepFunction | None = None,
) -> Callable[[Function], Function]:
    """Mark a function of a DataArray as a step.

    Parameters
    ----------
    takes
        The kinds of array that it reads.
    gives
        The kind of array that it returns. By default that is the kind that it was given.
    sets
        What it lays down for all later steps. The arms of a comparison must agree on the "noise"
        and the "footprint". A step that makes new "samples" belongs to the source.
    binned
        Whether it has ``edges`` in ν, which a recipe may freeze from training maps.
    observed
        A function with the same parameters, which a recipe calls instead on observed maps.
    """

    def declare(function: Function) -> Function:
        kinds = (takes,) if isinstance(takes, str) else takes
        DECLARED[function.__name__] = Declaration(function, kinds, gives, sets, binned, observed)
        return function

    return declare

"""The lint rule finds each kind of gap in a docstring."""

import importlib
import importlib.util
from dataclasses import dataclass
from functools import cached_property

import pytest
from public import members, public_names


@pytest.fixture
def lint(needs):
    needs(importlib.util.find_spec("numpydoc"), "the lint extra")
    return importlib.import_module("lint_docstrings")


class Base(dict):
    """A base.

    Examples
    --------
    >>> 1  # doctest: +SKIP
    """

    def inherited(self):
        self.late = 1


class Child(Base):
    def __init__(self, size):
        self.plain = self._private = size

    def __call__(self, x): ...

    @staticmethod
    def static(first) -> None: ...

    @cached_property
    def cached(self): ...


@dataclass
class Fields:
    """Some fields.

    Attributes
    ----------
    listed : int
        One that is described.

    Examples
    --------
    >>> Fields(1, 2).listed
    1
    """

    listed: int
    unlisted: int


def test_members_are_found_wherever_the_package_defines_them():
    assert set(members("C", Child)) == {"C.__call__", "C.cached", "C.inherited", "C.static"}
    assert {"intake.cat.xhos.suite", "hos.plot.corner", "Emulator.__call__"} <= set(public_names())


def test_a_class_must_describe_its_own_fields_and_attributes(lint):
    assert lint.faults(Fields) == ["no description of unlisted"]
    assert lint.faults(Child) == [
        "no description of the attribute late",
        "no description of the attribute plain",
        "no description of size",
        "no summary",
        "no example",
    ]


def test_an_example_that_is_skipped_is_none(lint):
    assert "no example" in lint.faults(Base)


def test_only_a_methods_first_parameter_is_excused(lint):
    public = {"C": Child} | members("C", Child)
    lacking = {n: lint.faults(item, lint.is_method(n, item, public)) for n, item in public.items()}
    assert lacking["C.static"] == ["no description of first", "no summary", "no example"]
    assert lacking["C.__call__"] == [
        "no description of x",
        "no summary",
        "no Returns",
        "no example",
    ]

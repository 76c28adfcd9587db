"""Finding a recipe's analyses: xhos's own, installed ones, and those in the user's files."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata

from xhos.checks import InputError
from xhos.workflow import analyses
from xhos.workflow.analysis import Analysis
from xhos.workflow.engine import code
from xhos.workflow.engine.user_code import blamed
from xhos.workflow.points import Point
from xhos.workflow.recipe import schema
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Inputs
from xhos.workflow.recipe.settings import SUPPLYING

#: The group of entry points. Each one's name is its section.
ENTRY_POINTS = "xhos.analyses"
_CORE_SECTIONS = ("sources", "prepare", "arms", "analyses", "cluster")


@functools.cache
def built_in() -> list[type[Analysis]]:
    """Every analysis in ``workflow/analyses``, in their order."""
    kinds = []
    for module in pkgutil.walk_packages(analyses.__path__, f"{analyses.__name__}."):
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass):
            if issubclass(kind, Analysis) and kind.__module__ == module.name:
                kinds.append(kind)
    return sorted(kinds, key=lambda kind: kind.order)


def _own_sections() -> list[str]:
    named = (kind.section for kind in built_in() if kind.section)
    return [*dict.fromkeys([*_CORE_SECTIONS, *named])]


def sections() -> list[str]:
    """The sections that any recipe may have."""
    return [*_own_sections(), *metadata.entry_points(group=ENTRY_POINTS).names]


@contextmanager
def located_in(kind: type[Analysis], document: Document) -> Iterator[None]:
    """Give an error in a user's analysis its name, its file and line, and the recipe's line."""
    if code.is_ours(kind):
        yield
        return
    section = str(kind.section)
    key = (section,) if document.get(("analyses", section)) is None else ("analyses", section)
    with document.at(key), blamed(kind.__name__):
        yield


@contextmanager
def failing_alone(kind: type[Analysis], errors: list[str]) -> Iterator[None]:
    """Put an error in a user's analysis among ``errors``, so that the run keeps its report."""
    if code.is_ours(kind):
        yield
        return
    try:
        with blamed(kind.__name__):
            yield
    except InputError as error:
        errors.append(str(error))


def _for_section(kind: object, section: str) -> type[Analysis]:
    """A user's class, as the dataclass that reads ``section``."""
    if not (isinstance(kind, type) and issubclass(kind, Analysis)):
        raise InputError(f"{getattr(kind, '__name__', kind)} must be a subclass of xhos.Analysis.")
    if "__dataclass_fields__" not in vars(kind):
        kind = dataclasses.dataclass(kind)
    with blamed(kind.__name__):
        settings = schema.names(kind)
    if taken := [name for name in settings if hasattr(Analysis, name)]:
        raise InputError(
            f"{kind.__name__} cannot have a setting {taken[0]}, since xhos.Analysis uses that "
            "name. Rename the setting, or drop the annotation if you mean xhos's."
        )
    return type(kind.__name__, (kind,), {"section": section, "__module__": kind.__module__})


def _users(document: Document, inputs: Inputs) -> list[type[Analysis]]:
    """Those that the recipe lists under ``analyses``, and installed ones whose section it has."""
    kinds, listed = [], document.mapping(("analyses",))
    for section in listed:
        key = ("analyses", section)
        if section in (*SUPPLYING, *_own_sections()):
            raise document.error(key, f"{section} is a section of xhos's own. Rename this one.")
        if listed[section] is None:
            document.set_aside((section,), "its analysis is dropped")
            continue
        script, name = inputs.defined(document, key)
        with document.at(key):
            kinds.append(_for_section(getattr(script.module, name), section))
    for entry in inputs.once(ENTRY_POINTS, lambda: metadata.entry_points(group=ENTRY_POINTS)):
        is_taken = entry.name in (*listed, *SUPPLYING, *_own_sections())
        if document.get((entry.name,)) is not None and not is_taken:
            with document.at((entry.name,)):
                with blamed(f"Loading {entry.value}"):
                    kind = entry.load()
                kinds.append(_for_section(kind, entry.name))
    return kinds


def analyses_of(document: Document, inputs: Inputs) -> list[Analysis]:
    """Each analysis of one point of a recipe, with its settings checked, in their order."""
    kinds = [k for k in built_in() if not k.section or document.get((k.section,)) is not None]
    kinds = sorted(kinds + _users(document, inputs), key=lambda kind: kind.order)
    parsed = []
    for kind in kinds:
        if kind.section is None:
            parsed.append(kind())
            continue
        sharing = (other for other in kinds if other.section == kind.section)
        others = [name for other in sharing for name in schema.names(other)]
        parsed.append(schema.parse(kind, document, (kind.section,), others))
    return parsed


def kinds_in(points: Sequence[Point]) -> list[type[Analysis]]:
    """The classes that may say something of a whole run: all of xhos's, and the user's in it."""
    present = (type(analysis) for point in points for analysis in point.analyses)
    return [*built_in(), *{k.section: k for k in present if not code.is_ours(k)}.values()]

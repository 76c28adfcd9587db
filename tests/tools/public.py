"""Everything that users are meant to call, by the name that they know it by."""

import functools
import inspect

import xhos
from xhos.accessor import Accessor
from xhos.plots.accessor import Plots
from xhos.sources.intake_readers import catalog


def own_classes(owner: type) -> list[type]:
    """``owner`` and its bases, without those of other packages."""
    package = owner.__module__.partition(".")[0]
    return [base for base in owner.__mro__ if base.__module__.partition(".")[0] == package]


def members(prefix: str, owner: type) -> dict[str, object]:
    """The public methods and properties of a class, inherited ones and ``__call__`` included."""
    names = {name for base in own_classes(owner) for name in vars(base)}
    public = [name for name in sorted(names) if name == "__call__" or not name.startswith("_")]
    items = {f"{prefix}.{name}": getattr(owner, name) for name in public}
    return {
        name: item
        for name, item in items.items()
        if callable(item) or isinstance(item, property | functools.cached_property)
    }


def public_names() -> dict[str, object]:
    """The functions and classes of ``xhos``, their methods, those of ``.hos``, and the entries."""
    names = members("hos", Accessor) | members("hos.plot", Plots)
    for name in xhos.__all__:
        names[name] = item = getattr(xhos, name)
        if inspect.isclass(item):
            names |= members(name, item)
    return names | {f"intake.cat.xhos.{name}": catalog[name] for name in catalog}

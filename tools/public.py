"""Everything that users are meant to call, by the name that they know it by."""

import inspect

import xhos
from xhos.accessor import Accessor
from xhos.plots.accessor import Plots


def _members(prefix: str, owner: type) -> dict[str, object]:
    members = {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}
    return {
        f"{prefix}.{name}": member
        for name, member in members.items()
        if inspect.isroutine(member) or isinstance(member, property)
    }


def public_names() -> dict[str, object]:
    """The functions and classes of ``xhos``, their methods, and those of ``.hos``."""
    names = _members("hos", Accessor) | _members("hos.plot", Plots)
    for name in xhos.__all__:
        names[name] = item = getattr(xhos, name)
        if inspect.isclass(item) and not issubclass(item, Exception):
            names |= _members(name, item)
    return names

"""Importing the user's own Python modules as they are on disk now.

Python keeps an imported module for the life of the process, and trusts its bytecode if the file
has the same size and was written in the same second. Either would run code that has been edited.
"""

import functools
import os
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from xhos.files import PathLike

_LOCK = threading.RLock()
#: The modules that the process had before newer ones took their names, and the folders added.
_displaced: dict[str, ModuleType] = {}
_added_folders: list[str] = []


@functools.cache
def _is_in_installation(folder: str) -> bool:
    path = Path(folder)
    if path in (Path(__file__).parents[2], Path(threading.__file__).parent):
        return True
    if path.name.endswith("-packages") or (folder in sys.path and any(path.glob("*.dist-info"))):
        return True
    return path != path.parent and _is_in_installation(str(path.parent))


def is_installed(file: PathLike) -> bool:
    """Whether a file is part of Python, of xhos, or of a package that an installer put there."""
    return _is_in_installation(os.path.dirname(file))  # noqa: PTH120, for thousands of modules


def is_users(spec: ModuleSpec | None) -> bool:
    """Whether a module is Python source that the user may edit."""
    origin = getattr(spec, "origin", None) or ""
    return origin.endswith(".py") and not is_installed(origin)


class SourceLoader(SourceFileLoader):
    """Compiles a module's source every time, and neither reads nor writes bytecode."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _SourceFinder:
    """Finds the user's modules as Python does, and leaves all others to it."""

    @staticmethod
    def find_spec(
        fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target)
        if spec is None or not is_users(spec):
            return None
        spec.loader = SourceLoader(fullname, str(spec.origin))
        return spec


def _take_out() -> dict[str, ModuleType]:
    """Remove the user's modules from ``sys.modules``, with the folders of them, and return them."""
    names = {
        name
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and is_users(vars(module).get("__spec__"))
        and name not in ("__main__", "__mp_main__")
    }
    parents = (name.rsplit(".", n)[0] for name in names for n in range(1, name.count(".") + 1))
    folders = sys.modules.keys() & set(parents)
    names |= {name for name in folders if getattr(sys.modules[name], "__file__", None) is None}
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def imported_anew(folder: Path, modules: dict[str, ModuleType]) -> Iterator[None]:
    """Within this, each of the user's modules is run anew when it is first imported.

    ``folder`` is searched first, as for a script in it. ``modules`` holds those that count as
    imported already, and gains the new ones. Until ``restore``, they stay imported, and
    no bytecode is read for the user's modules.
    """
    with _LOCK:
        earlier = _take_out()
        sys.modules.update(modules)
        if _SourceFinder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceFinder)
        sys.path.insert(0, str(folder))
        PathFinder.invalidate_caches()
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            if str(folder) not in sys.path:  # for imports that a function makes only now and then
                sys.path.append(str(folder))
                _added_folders.append(str(folder))
            modules |= _take_out()
            for name in modules.keys() & earlier.keys():
                _displaced.setdefault(name, earlier[name])
            sys.modules.update(earlier | modules)


def forget(files: Collection[Path]) -> None:
    """Have the modules of these files imported anew when they are next asked for."""
    with _LOCK:
        modules = _take_out()
        for name, module in modules.items():
            if Path(vars(module).get("__file__") or "") in files:
                _displaced.setdefault(name, module)
                package, _, member = name.rpartition(".")
                if package in modules:  # or "from package import member" would still find it
                    vars(modules[package]).pop(member, None)
            else:
                sys.modules[name] = module


def restore() -> None:
    """Give the process back the modules and the search path that it had."""
    with _LOCK:
        sys.modules.update(_displaced)
        for name, module in _displaced.items():
            package, _, member = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).setdefault(member, module)
        sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
        if _SourceFinder in sys.meta_path:
            sys.meta_path.remove(_SourceFinder)
        _displaced.clear()
        _added_folders.clear()

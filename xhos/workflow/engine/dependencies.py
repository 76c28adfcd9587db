"""What the user's Python code depends on: the files that it opens, and all that its text names."""

import ast
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType

from xhos.workflow.engine import code
from xhos.workflow.engine.digests import fingerprint
from xhos.workflow.engine.user_modules import is_installed, is_users

_NOT_DATA = {"proc", "sys", "dev"}


@dataclass
class Dependencies:
    """The files and environment variables that some code reads."""

    sources: set[Path] = field(default_factory=set)
    packages: set[Path] = field(default_factory=set)  # the first file of each installed one
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    listed: set[Path] = field(default_factory=set)  # folders, as by a glob
    variables: set[str] = field(default_factory=set)
    uses_xhos: bool = False

    @property
    def data(self) -> list[Path]:
        """The files that it reads as data. A log that it writes, or a panel's HTML, is none."""
        return sorted(
            path
            for path in self.read - self.written - self.sources
            if path.exists() and path.parts[1] not in _NOT_DATA and not is_installed(path)
            if "__pycache__" not in path.parts and path.suffix != ".html"
        )

    @property
    def identity(self) -> str:
        """A digest of all that the code depends on besides its own text, wherever that lies."""
        installed = (path.stat() for path in sorted(self.packages))
        return fingerprint(
            [(path.name, path) for path in self.data],
            [(status.st_size, status.st_mtime_ns) for status in installed],
            [(name, os.environ[name]) for name in sorted(self.variables)],
            sys.version_info[:2],
            code.computing_digest() if self.uses_xhos else None,
        )

    def add_names(self, texts: Iterable[str], folder: Path) -> None:
        """Add the files that any of ``texts`` names, from ``folder`` or from the current one.

        Libraries such as HDF5 open files without Python's knowing, so the names are all there is.
        """
        for text in texts:
            with suppress(OSError, ValueError, RuntimeError):  # most text is no path at all
                paths = (start / Path(text).expanduser() for start in (folder, Path.cwd()))
                self.read.update(path for path in paths if path.is_file() or path.suffix == ".zarr")

    def add_source(self, path: Path) -> None:
        """Add a Python file and all that it names, whether or not those lines have yet run."""
        if path in self.sources:
            return
        self.sources.add(path)
        source = path.read_bytes()
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except SyntaxError:  # Python will say so if the file is ever imported
            return
        self.uses_xhos |= b"xhos" in source or b".hos" in source
        constants = (node.value for node in nodes if isinstance(node, ast.Constant))
        texts = {constant for constant in constants if isinstance(constant, str)}
        self.add_names(texts, path.parent)
        if b"environ" in source or b"getenv" in source:
            self.variables |= texts & os.environ.keys()
            self.add_names((os.environ[name] for name in self.variables), path.parent)
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, None)
            elif isinstance(node, ast.ImportFrom):
                folders = [str(path.parents[node.level - 1])] if node.level else None
                for alias in node.names:
                    self._add_module(f"{node.module or ''}.{alias.name}".lstrip("."), folders)

    def _add_module(self, name: str, folders: list[str] | None) -> None:
        if name.partition(".")[0] == "xhos":  # whose own code is followed more closely
            return
        for part in name.split("."):
            if (spec := PathFinder.find_spec(part, folders)) is None:
                return
            if is_users(spec):
                self.add_source(Path(str(spec.origin)))
            elif spec.origin:
                self.packages.add(Path(spec.origin))
                return
            folders = list(spec.submodule_search_locations or ())


_watching: ContextVar[Dependencies | None] = ContextVar("watching", default=None)


def _is_for_user(frame: FrameType | None) -> bool:
    """Whether a call comes from the user's code, and not from a library that is being imported."""
    while frame is not None and not is_users(frame.f_globals.get("__spec__")):
        if "importlib._bootstrap" in frame.f_code.co_filename:
            return False
        frame = frame.f_back
    return True


def _note_opening(event: str, arguments: tuple[object, ...]) -> None:
    if event not in ("open", "os.scandir", "os.listdir") or not (needs := _watching.get()):
        return
    name = arguments[0]
    with watched(None):  # since telling the user's code from a library's lists folders too
        is_for_user = _is_for_user(sys._getframe(1))
    if isinstance(name, str | bytes | os.PathLike) and is_for_user:
        path, flags = Path(os.fsdecode(name)).absolute(), arguments[-1]
        if event != "open":
            needs.listed.add(path)
        elif isinstance(flags, int) and flags & (os.O_WRONLY | os.O_CREAT):
            needs.written.add(path)
        else:
            needs.read.add(path)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note_opening)


@contextmanager
def watched(dependencies: Dependencies | None) -> Iterator[None]:
    """Add to ``dependencies`` each file that the user's code opens within this."""
    _listen()
    token = _watching.set(dependencies)
    try:
        yield
    finally:
        _watching.reset(token)

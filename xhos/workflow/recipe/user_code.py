"""A user's own statistic, which a recipe names as ``file.py:name``."""

import inspect
import os
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.workflow.engine.stamps import file_digest, file_stamp, fingerprint, stamp
from xhos.workflow.recipe import user_modules
from xhos.workflow.recipe.dependencies import Dependencies, watched

_LOADING = threading.Lock()


class Script:
    """A Python file, run with its helper modules as they are now, and all that it depends on."""

    def __init__(self, path: Path) -> None:
        self.path, self.dependencies = path, Dependencies()
        #: Tells this running of the file from any other, so that a worker runs it anew as well.
        self.token = uuid.uuid4().hex
        #: The digest of each Python file, as it was when it was first read.
        self.code: dict[Path, str] = {}
        name = f"_xhos_script_{fingerprint(path)}"
        loader = user_modules.SourceLoader(name, str(path))
        self.module = module_from_spec(ModuleSpec(name, loader, origin=str(path)))
        self.module.__file__ = str(path)
        self._modules = {name: self.module}
        with self.traced(), self.blamed(path.name):
            loader.exec_module(self.module)

    @contextmanager
    def traced(self) -> Iterator[None]:
        """Import the script's helpers anew within this, and note what it imports and opens."""
        with (
            user_modules.imported_anew(self.path.parent, self._modules),
            watched(self.dependencies),
        ):
            yield
        files = (getattr(module, "__file__", None) for module in self._modules.values())
        imported = {Path(file) for file in files if file}
        for path in imported:
            self.dependencies.add_source(path)
        for path in sorted(self.dependencies.sources - self.code.keys()):
            self.code[path] = file_digest(path)
        user_modules.forget(self.code.keys() - imported)

    @contextmanager
    def blamed(self, subject: str) -> Iterator[None]:
        """Turn whatever the user's code raises into an error that names its file and line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            places = [
                f" at {frame.filename}, line {frame.lineno}"
                for frame in frames
                if frame.filename.endswith(".py") and not user_modules.is_installed(frame.filename)
            ]
            raise InputError(
                f"{subject} failed{''.join(places[-1:])}: {type(error).__name__}: {error}"
            ) from error

    def identity(self) -> str:
        """A digest of all that the script is so far known to depend on."""
        return fingerprint(
            [self.code[path] for path in sorted(self.code)],
            [stamp(path) for path in self.dependencies.data],
            [file_stamp(path) for path in sorted(self.dependencies.packages)],
            [(name, os.environ[name]) for name in sorted(self.dependencies.variables)],
            sys.version_info[:2],
        )


@lru_cache(maxsize=64)
def _run_again(path: Path, token: str, code: tuple[tuple[Path, str], ...]) -> Script:
    """A script on a worker, which must find the very code that the plan was made with."""
    for file, digest in code:
        if not file.is_file() or file_digest(file) != digest:
            raise InputError(
                f"{file} has changed since the run began, or a worker cannot see it. Run again."
            )
    return Script(path)


class Statistic:
    """The function ``name`` of a script, as ``measure`` calls it.

    It travels to a worker as its file's path, and that file is run there when first needed.
    """

    def __init__(self, script: Script, name: str) -> None:
        defined = vars(script.module)
        functions = [n for n, value in defined.items() if callable(value) and n[0] != "_"]
        self._name = checks.choice(f"The function in {script.path.name}", name, functions)
        self._script: Script | None = script
        self._address = script.path, script.token, tuple(script.code.items())
        self._trial_results: list[object] | None = None
        self._has_run = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_script": None, "_trial_results": None, "_has_run": False}

    @property
    def script(self) -> Script:
        if self._script is None:
            with _LOADING:
                self._script = _run_again(*self._address)
        return self._script

    @property
    def __name__(self) -> str:
        return getattr(getattr(self.script.module, self._name), "__name__", "statistic")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(getattr(self.script.module, self._name))

    def __call__(self, /, *bands: np.ndarray, **options: object) -> object:
        script = self.script
        # The first call may import more helpers.
        with nullcontext() if self._has_run else script.traced(), script.blamed(self._name):
            result = getattr(script.module, self._name)(*bands, **options)
        self._has_run = True
        if self._trial_results is not None:
            self._trial_results.append(
                [*result.values()] if isinstance(result, Mapping) else result
            )
        return result

    def identity(self, trial: Callable[[], object], options: Mapping[str, object]) -> str:
        """A digest of all that the function depends on, and of what it returns in ``trial``.

        ``trial`` has ``measure`` call it on a fixed map, with these ``options``.
        """
        results: list[object] = []
        self._trial_results, self._has_run = results, False
        trial()
        script, self._trial_results = self.script, None
        self._address = script.path, script.token, tuple(script.code.items())
        texts = (value for value in options.values() if isinstance(value, str))
        script.dependencies.add_names(texts, Path.cwd())
        returned = [np.asarray(result, np.float32).tolist() for result in results]
        return fingerprint(script.identity(), returned)

"""A recipe's sources and other input files: opening them, and fingerprinting what they hold."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.neural.posterior import load_posterior
from xhos.maps.redshifts import assign_nz
from xhos.sources.files import paths
from xhos.sources.files.mapfiles import open_maps, open_mask
from xhos.sources.files.nz import read_nz
from xhos.sources.suites.user_suite import suite_files
from xhos.workflow.engine.stamps import contents, file_stamp, files_read, fingerprint, stamp
from xhos.workflow.recipe.document import Document, Key
from xhos.workflow.recipe.user_code import Script, Statistic

#: Arguments that name files, and the readers of those whose function wants an array instead.
FILE_ARGUMENTS = ("files", "maps", "table", "design", "nz", "mask", "posterior", "root", "path")
_READERS: dict[str, Callable[..., Any]] = {
    "nz": read_nz,
    "mask": open_mask,
    "posterior": load_posterior,
}


def _is_path(value: Any) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(v, str) for v in value)
    )


@dataclass(frozen=True)
class Source:
    """Lazy maps, a digest of everything they depend on, and whether they already hold noise."""

    maps: xr.DataArray
    key: str
    observed: bool | None
    from_files: bool


class Inputs:
    """Opens each distinct input once, however many points of a sweep use it."""

    def __init__(self) -> None:
        self._opened: dict[str, Any] = {}
        self._stamps = functools.cache(
            lambda text: fingerprint([stamp(file) for file in suite_files(text)])
        )

    def once(self, key: str, make: Callable[[], Any]) -> Any:
        """What ``make`` returns, the first time that ``key`` is asked for."""
        if key not in self._opened:
            self._opened[key] = make()
        return self._opened[key]

    def _function(self, document: Document, key: Key) -> tuple[Statistic, list[str]]:
        """The function that ``file.py:name`` stands for. The file is run, once."""
        file, _, name = str(document.get(key)).rpartition(":")
        with document.at(key):
            if not file.endswith(".py"):
                raise InputError("function must name a file and a function in it: mine.py:skew.")
            path = paths.existing(document.origin(key).folder / Path(file).expanduser())
            text = fingerprint(paths.read_text(path, 2**20))
            path = path.absolute()
            script = self.once(fingerprint("script", path), lambda: Script(path))
            return Statistic(script, name), [text, name]

    def argument(self, document: Document, key: Key) -> tuple[Any, Any]:
        """An argument's value with any file found or read, and its identity for fingerprints."""
        name, value = key[-1], document.get(key)
        if name == "function":
            return self._function(document, key)
        reader = _READERS.get(str(name))
        if reader and isinstance(value, dict):
            options = dict(document.mapping(key, inspect.signature(reader).parameters))
            key, value = (*key, "path"), options.pop("path", None)
            if not _is_path(value):
                raise document.error(key, f"{name} needs a path, not {value!r}.")
        elif name in FILE_ARGUMENTS and _is_path(value):
            options = {}
        else:
            return value, value

        folder = document.origin(key).folder.absolute()  # workers may start elsewhere
        texts = [
            os.fspath(folder / Path(text).expanduser())
            for text in ([value] if isinstance(value, str) else value)
        ]
        path = texts[0] if isinstance(value, str) else texts
        with document.at(key):
            # Below a root lies far more than a source reads, so its files are stamped once known.
            stamps = [] if name == "root" else [self._stamps(text) for text in texts]
            identity = [texts, stamps, options]
            if not reader:
                return path, identity

            def read() -> tuple[object, list[object]]:
                opened = reader(path, **options)
                held = contents(opened) if isinstance(opened, xr.DataArray) else None
                return opened, [*identity, held]

            return self.once(fingerprint(name, identity), read)

    def arguments(
        self, document: Document, key: Key, skip: Any = ()
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The same for every argument in the mapping at ``key``."""
        pairs = {
            n: self.argument(document, (*key, n)) for n in document.mapping(key) if n not in skip
        }
        return {n: pair[0] for n, pair in pairs.items()}, {n: pairs[n][1] for n in sorted(pairs)}

    def source(self, document: Document, key: Key) -> Source:
        """Open the source described at ``key``."""
        name, spec = key[-1], document.mapping(key)
        if "catalog" in spec:
            from xhos.sources.intake_readers import catalog

            with document.at((*key, "catalog")):
                reader = catalog[checks.choice("catalog", spec["catalog"], list(catalog))]
            known, open_ = ["catalog", *inspect.signature(reader.function).parameters], reader.read
        else:
            known = ["catalog", "files", "nz", *list(inspect.signature(open_maps).parameters)[1:]]
            open_ = _open_files
        document.mapping(key, [*known, "observed"])
        if not spec.get("catalog", spec.get("files")):
            raise document.error(key, f"the source {name!r} needs either 'catalog' or 'files'.")

        values, identity = self.arguments(document, key, skip=("catalog", "observed"))
        digest = fingerprint(spec.get("catalog"), identity)

        def opened() -> tuple[xr.DataArray, str]:
            maps = open_(**values)
            if _simulates(spec):
                return maps, digest
            # A source may find files that its arguments do not name, as below $COSMOGRID_ROOT.
            stamps = [file_stamp(file) for file in files_read(maps)]
            return maps, fingerprint(digest, stamps, contents(maps.coords.to_dataset()))

        with document.at(key):
            maps, held = self.once(digest, opened)
            observed = (
                None if spec.get("observed") is None else checks.flag("observed", spec["observed"])
            )
        return Source(maps, fingerprint(held, bool(observed)), observed, "files" in spec)


def _simulates(source: dict[str, object]) -> bool:
    return str(source.get("catalog")).startswith("lognormal")


def is_simulator(document: Document, source: str) -> bool:
    """Whether a source is the embedded simulator."""
    return _simulates(document.mapping(("sources", source)))


def _open_files(files: paths.Paths, nz: Any = None, **options: Any) -> xr.DataArray:
    maps = open_maps(files, **options)
    return maps if nz is None else assign_nz(maps, nz)

"""From a path, a glob or a list to existing files, and errors that name the file."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.files import PathLike
from xhos.maps.labels import natural

Paths = PathLike | Sequence[PathLike]


class MissingFileError(InputError, FileNotFoundError):
    """A path that names no file."""


def _as_path(path: object) -> Path:
    """``path``, with a leading ~ as the home folder."""
    if not isinstance(path, str | os.PathLike):
        described = repr(path) if path is None or np.isscalar(path) else f"a {type(path).__name__}"
        raise InputError(f"Expected the path of a file, not {described}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise InputError(f"Cannot look for {path}: {error.strerror}. Check the path.") from None


def existing(path: object) -> Path:
    """``path``, which must exist."""
    path = _as_path(path)
    if _exists(path):
        return path
    nearby = sorted(p.name for p in path.parent.iterdir()) if path.parent.is_dir() else None
    hint = checks.suggestion(path.name, nearby) if nearby else "Check the folder's name."
    raise MissingFileError(f"{path} does not exist. {hint}")


def is_single(paths: object) -> bool:
    """Whether ``paths`` names one file outright, and is neither a glob nor a list."""
    if isinstance(paths, list | tuple):
        return False
    path = _as_path(paths)
    return not re.search(r"[*?[]", str(path)) or _exists(path)


def expand(paths: object) -> list[Path]:
    """The files named: a list's in its own order, a glob's in natural order."""
    if isinstance(paths, list | tuple):
        files = [path for item in paths for path in expand(item)]
        if len(set(files)) < len(files):
            raise InputError("The list names a file twice. Name each once.")
    elif is_single(paths):
        files = [existing(paths)]
    else:
        matches = glob.glob(str(_as_path(paths)), recursive=True)  # noqa: PTH207
        files = [Path(match) for match in sorted(matches, key=natural)]
    if not files:
        raise MissingFileError(f"No file matches {paths}. Check the folder and the pattern.")
    return files


def short_names(files: Sequence[Path], pattern: Paths) -> list[str]:
    """A distinct name for each file: its path below the pattern's fixed folder, less the suffix."""
    folders = [file.absolute().parent for file in files]
    if not isinstance(pattern, list | tuple):
        fixed = re.split(r"[*?[{]", str(Path(str(pattern)).expanduser().absolute()))[0]
        folders.append(Path(fixed + "_").parent)
    root = os.path.commonpath(folders)
    relative = [file.absolute().relative_to(root) for file in files]
    names = [path.with_suffix("").as_posix() for path in relative]
    return names if len(set(names)) == len(names) else [path.as_posix() for path in relative]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a file library raises into an error that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:
        raise InputError(
            f"Cannot read {path}: it is truncated, corrupt or not what its suffix says "
            f"({type(error).__name__}: {error}). Copy or write it again."
        ) from error


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Begin the message of any error with the file that it is about, unless it does."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(subject)):
            raise
        raise InputError(f"{subject}: {error}") from None


def read_text(path: Path, limit: int) -> str:
    """A UTF-8 file of at most ``limit`` bytes."""
    if not path.is_file() or path.stat().st_size > limit:
        raise InputError(f"{path} must be a text file of at most {limit / 2**20:g} MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None

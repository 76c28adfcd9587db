"""Writing files whole or not at all, and finding the files that ship with xhos."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name beside ``path`` that becomes ``path`` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name without the content
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror or error}; cannot write", str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def shipped(folder: str) -> Path:
    """The ``catalogs`` or ``recipes`` folder: inside an installed package, beside a checkout's."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder

"""The files that a user's function turns out to read while it runs, which no plan can foresee.

Each is noted in the run's folder with its digest, under the function's *generation*. A later plan
finds whether they still hold the same. If they do not, the function gets a new generation, and so
do all the stages that run it. Putting the files back brings back the old one.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from xhos.files import atomic, write_text
from xhos.workflow.engine.dependencies import Dependencies, watched
from xhos.workflow.engine.digests import fingerprint
from xhos.workflow.engine.user_modules import is_installed

#: The folder of the notes. It is set for planning, and for running, when they may be written.
_notes: ContextVar[tuple[Path, bool] | None] = ContextVar("notes", default=None)


@contextmanager
def noted_in(folder: Path, writing: bool) -> Iterator[None]:
    """Within this, generations are looked up in ``folder``. With ``writing``, notes are added."""
    token = _notes.set((folder, writing))
    try:
        yield
    finally:
        _notes.reset(token)


def _state(path: Path) -> str | None:
    """A digest of what a file holds, or of the names in a folder."""
    if path.is_dir():
        return fingerprint(sorted(entry.name for entry in path.iterdir()))
    return fingerprint(path) if path.exists() else None


@dataclass
class Reads:
    """What one function has read. Paths below its ``home`` are noted from there, so it can move."""

    home: Path
    generation: str
    _noted: set[Path] = field(default_factory=set)
    _written: set[Path] = field(default_factory=set)

    @classmethod
    def of(cls, name: str, home: Path) -> "Reads":
        """The first generation of the function ``name`` whose notes all still hold."""
        generation, (folder, _) = fingerprint(name), _notes.get() or (None, False)
        while folder is not None:
            files = sorted((folder / generation).glob("*.json"))
            noted = dict(json.loads(file.read_text("utf-8")) for file in files)
            current = {path: _state(home / path) for path in noted}
            if current == noted:
                break
            generation = fingerprint(generation, current)
        return cls(home, generation)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note the files that are opened within this, and the folders that are listed."""
        folder, writing = _notes.get() or (None, False)
        if folder is None or not writing:
            yield
            return
        opened = Dependencies(written=self._written)
        with watched(opened):
            yield
        opened.read -= self._noted
        listed = (path for path in opened.listed - self._noted if not is_installed(path / "*"))
        for path in [*opened.data, *listed]:
            name = str(path.relative_to(self.home) if path.is_relative_to(self.home) else path)
            note = folder / self.generation / f"{fingerprint(name)}.json"
            if not note.exists():
                note.parent.mkdir(parents=True, exist_ok=True)
                with atomic(note) as temporary:
                    write_text(json.dumps([name, _state(path)]), temporary)
        self._noted |= opened.read | opened.listed

"""A run's folder: stages stored whole or not at all, and no file overwritten that is not ours."""

import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import h5netcdf
import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.files import atomic, write_text
from xhos.maps import holes, labels
from xhos.sources.files.paths import reading
from xhos.workflow.engine.digests import file_digest
from xhos.workflow.engine.forms import (
    NETCDF,
    PRIVATE,
    STAGES,
    read_array,
    read_dataset,
    write_netcdf,
)
from xhos.workflow.engine.tasks import Task

PUBLISHED = ("report.html", "results.json", "results.nc")


class Store:
    """The folder ``root``. ``.xhos/written`` lists the digests of the files that runs published."""

    def __init__(self, root: Path) -> None:
        self.root = root = root.absolute()
        self._blocks = root / PRIVATE / "blocks"
        #: The notes of what users' functions have read.
        self.reads = root / PRIVATE / "reads"
        self._written = root / PRIVATE / "written"

    def check(self) -> None:
        """Raise if a run here would have to overwrite a file that no run wrote."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --out a folder.")
        ours = self._written.read_text("utf-8").split() if self._written.exists() else []
        for path in (self.root / name for name in PUBLISHED):
            if path.is_symlink() or (
                path.exists() and (path.is_dir() or file_digest(path) not in ours)
            ):
                raise InputError(
                    f"{path} was not written by xhos, or has been edited since, and a run would "
                    "overwrite it. Move it, or give --out another folder."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run."""
        self.check()
        for folder in (self._written.parent, self.root / STAGES):
            folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._written.with_name("lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or give --out another folder."
            ) from None
        try:
            for leftover in (self.root / STAGES).glob(".*-*.????????.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def note(self, name: str) -> str | None:
        """The text that an earlier run has left under ``name``, if any."""
        path = self._written.with_name(name)
        return path.read_text("utf-8") if path.exists() else None

    def write_note(self, name: str, text: str) -> None:
        with atomic(self._written.with_name(name)) as temporary:
            write_text(text, temporary)

    def has_stages(self) -> bool:
        return any((self.root / STAGES).glob("*.nc"))

    def is_visible(self) -> bool:
        """Whether this process sees the folder as a run has prepared it."""
        return self._written.parent.is_dir()

    def path(self, task: Task) -> Path:
        return self.root / task.file

    def has(self, task: Task) -> bool:
        return self.path(task).exists()

    def read(self, task: Task) -> object:
        """The stored result of ``task``."""
        return (task.form or NETCDF).read(self.path(task))

    def array(self, task: Task) -> xr.DataArray:
        """The same, of a task that gives a DataArray."""
        return read_array(self.path(task))

    def dataset(self, task: Task) -> xr.Dataset:
        """The same, of a task that gives a Dataset."""
        return read_dataset(self.path(task))

    def write(self, task: Task, value: object) -> None:
        with atomic(self.path(task)) as temporary:
            (task.form or NETCDF).write(value, temporary)
        shutil.rmtree(self.unfinished(task), ignore_errors=True)

    def copy(self, original: Task, task: Task) -> None:
        with atomic(self.path(task)) as temporary:
            shutil.copyfile(self.path(original), temporary)

    def unfinished(self, task: Task) -> Path:
        """The folder of a task's blocks or checkpoints, until its result is stored."""
        return self._blocks / task.key

    def _block(self, task: Task, rows: range) -> Path:
        return self.unfinished(task) / f"{rows.start}-{rows.stop}.npz"

    def has_block(self, task: Task, rows: range) -> bool:
        return self._block(task, rows).exists()

    def write_block(self, task: Task, rows: range, result: xr.DataArray) -> None:
        """Store some rows of a result that is still being made."""
        path = self._block(task, rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = io.BytesIO()
        np.savez(content, values=result.values, holes=result.coords.get(holes.NAME, False))
        with atomic(path) as temporary:
            temporary.write_bytes(content.getbuffer())

    def _read_block(self, task: Task, rows: range, name: str) -> np.ndarray:
        with reading(self._block(task, rows)), np.load(self._block(task, rows)) as block:
            return block[name]

    def join_blocks(self, task: Task, result: xr.DataArray, spans: Sequence[range]) -> None:
        """Stream a lazy ``result``'s stored blocks into its file, one at a time."""
        if holes.NAME in result.coords:
            flags = [self._read_block(task, rows, "holes") for rows in spans]
            known = np.concatenate(flags) if len(spans) > 1 else flags[0]
            result = labels.assign(result, {holes.NAME: (result[holes.NAME].dims, known)})
        with atomic(self.path(task)) as temporary:
            write_netcdf(result.coords.to_dataset(), temporary)
            if shutil.disk_usage(self.root).free < result.nbytes + 2**20:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with h5netcdf.File(temporary, "a") as file:
                file.dimensions.update(
                    {dim: size for dim, size in result.sizes.items() if dim not in file.dimensions}
                )
                variable = file.create_variable(result.name, result.dims, result.dtype)
                for rows in spans:
                    values = self._read_block(task, rows, "values")
                    variable[slice(rows.start, rows.stop) if len(spans) > 1 else ...] = values
        shutil.rmtree(self.unfinished(task), ignore_errors=True)

    def publish(self, name: str, write: Callable[[Path], object]) -> None:
        """Replace one of the files at the top of the folder."""
        self.check()
        with atomic(self.root / name) as temporary:
            write(temporary)
            with self._written.open("a", encoding="utf-8") as digests:
                digests.write(f"\n{file_digest(temporary)}")

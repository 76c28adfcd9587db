"""A run's folder: stages stored whole or not at all, and no file overwritten that is not ours."""

import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import h5netcdf
import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK

from xhos.checks import InputError
from xhos.files import atomic, write_text
from xhos.maps import holes, labels
from xhos.sources.files.paths import reading
from xhos.workflow.engine.stage import Stage
from xhos.workflow.engine.stamps import file_digest

FORMAT = 1
PUBLISHED = ("report.html", "results.json", "results.nc")


def write_netcdf(value: xr.DataArray | xr.Dataset, path: Path) -> None:
    """Write an array or a dataset, stamped with the format's version."""
    # HDF5 does not recover from a failed write, so it writes to memory and Python to the disk.
    # The lock is named because xarray would otherwise ask a Dask scheduler for one.
    dataset = (
        value if isinstance(value, xr.Dataset) else value.to_dataset(name=value.name or "values")
    )
    content = io.BytesIO()
    with xr.backends.H5NetCDFStore.open(content, mode="w", lock=HDF5_LOCK) as target:
        dataset.drop_encoding().assign_attrs(xhos_format=FORMAT).dump_to_store(target)
    path.write_bytes(content.getbuffer())


def read_netcdf(path: Path, lazily: bool = False) -> Any:
    """What ``write_netcdf`` wrote: an array if the file holds one variable.

    A file read ``lazily`` gives its coordinates at once, and its values as they are selected.
    """
    with reading(path):
        opener = partial(xr.open_dataset, cache=False) if lazily else xr.load_dataset
        dataset = opener(path, engine="h5netcdf")
        for coord in dataset.coords.variables.values():
            coord.load()
    return dataset if len(dataset) != 1 else dataset[next(iter(dataset))]


class Store:
    """The folder ``root``. ``.xhos/written`` lists the digests of the files that runs published."""

    def __init__(self, root: Path) -> None:
        self.root = root = root.absolute()
        self._blocks = root / ".xhos" / "blocks"
        self._ledger = root / ".xhos" / "written"

    def check(self) -> None:
        """Raise if a run here would have to overwrite a file that no run wrote."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --out a folder.")
        ours = self._ledger.read_text("utf-8").split() if self._ledger.exists() else []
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
        for folder in (self._ledger.parent, self.root / "stages"):
            folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._ledger.with_name("lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or give --out another folder."
            ) from None
        try:
            for leftover in (self.root / "stages").glob(".*-*.????????.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def blinding(self) -> str | None:
        """The fingerprint of the one key that this folder's runs are blinded with, if any."""
        path = self._ledger.with_name("blinding")
        return path.read_text("utf-8") if path.exists() else None

    def mark_blinded(self, fingerprint: str) -> None:
        with atomic(self._ledger.with_name("blinding")) as temporary:
            write_text(fingerprint, temporary)

    def has_stages(self) -> bool:
        return any((self.root / "stages").glob("*.nc"))

    def is_visible(self) -> bool:
        """Whether this process sees the folder as a run has prepared it."""
        return self._ledger.parent.is_dir()

    def path(self, stage: Stage) -> Path:
        return self.root / stage.file

    def has(self, stage: Stage) -> bool:
        return self.path(stage).exists()

    def read(self, stage: Stage) -> Any:
        return read_netcdf(self.path(stage), lazily=stage.kind == "summary")

    def write(self, stage: Stage, value: xr.DataArray | xr.Dataset) -> None:
        with atomic(self.path(stage)) as temporary:
            write_netcdf(value, temporary)

    def copy(self, original: Stage, stage: Stage) -> None:
        with atomic(self.path(stage)) as temporary:
            shutil.copyfile(self.path(original), temporary)

    def checkpoints(self, stage: Stage) -> Path:
        """The folder in which a posterior's training keeps its state."""
        return self._blocks / stage.key

    def _block(self, stage: Stage, rows: range) -> Path:
        return self._blocks / stage.key / f"{rows.start}-{rows.stop}.npz"

    def has_block(self, stage: Stage, rows: range) -> bool:
        return self._block(stage, rows).exists()

    def write_block(self, stage: Stage, rows: range, summary: xr.DataArray) -> None:
        """Store some rows of a summary that is still being made."""
        path = self._block(stage, rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = io.BytesIO()
        np.savez(content, values=summary.values, holes=summary[holes.NAME].values)
        with atomic(path) as temporary:
            temporary.write_bytes(content.getbuffer())

    def _read_block(self, stage: Stage, rows: range, name: str) -> np.ndarray:
        with reading(self._block(stage, rows)), np.load(self._block(stage, rows)) as block:
            return block[name]

    def join_blocks(self, stage: Stage, summary: xr.DataArray, spans: Sequence[range]) -> None:
        """Stream a lazy ``summary``'s stored blocks into its file, one at a time."""
        flags = [self._read_block(stage, rows, "holes") for rows in spans]
        known = np.concatenate(flags) if len(spans) > 1 else flags[0]
        summary = labels.assign(summary, {holes.NAME: (summary[holes.NAME].dims, known)})
        with atomic(self.path(stage)) as temporary:
            write_netcdf(summary.coords.to_dataset(), temporary)
            if shutil.disk_usage(self.root).free < summary.nbytes + 2**20:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with h5netcdf.File(temporary, "a") as file:
                file.dimensions.update(
                    {d: n for d, n in summary.sizes.items() if d not in file.dimensions}
                )
                variable = file.create_variable(summary.name, summary.dims, summary.dtype)
                for rows in spans:
                    values = self._read_block(stage, rows, "values")
                    variable[slice(rows.start, rows.stop) if len(spans) > 1 else ...] = values
        shutil.rmtree(self._blocks / stage.key, ignore_errors=True)

    def publish(self, name: str, write: Callable[[Path], Any]) -> None:
        """Replace one of the files at the top of the folder."""
        self.check()
        with atomic(self.root / name) as temporary:
            write(temporary)
            with self._ledger.open("a", encoding="utf-8") as ledger:
                ledger.write(f"\n{file_digest(temporary)}")

"""A run's folder: stages stored whole or not at all, and no file overwritten that is not ours."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import xarray as xr

from xhos.checks import InputError
from xhos.files import atomic
from xhos.sources.paths import reading
from xhos.workflow.plan import Stage

FORMAT = 1
PUBLISHED = ("report.html", "results.json", "results.nc")


def write_netcdf(value: xr.DataArray | xr.Dataset, path: Path) -> None:
    """Write an array or a dataset, stamped with the format's version."""
    value.drop_encoding().assign_attrs(xhos_format=FORMAT).to_netcdf(path, engine="h5netcdf")


def read_netcdf(path: Path) -> Any:
    """What ``write_netcdf`` wrote: an array if the file holds one variable."""
    with reading(path):
        dataset = xr.load_dataset(path, engine="h5netcdf")
    return dataset if len(dataset) != 1 else dataset[next(iter(dataset))]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Store:
    """The folder ``root``. ``.xhos/written`` lists the digests of the files that runs published."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._ledger = root / ".xhos" / "written"

    def check(self) -> None:
        """Raise if a run here would have to overwrite a file that no run wrote."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --out a folder.")
        ours = self._ledger.read_text().split() if self._ledger.exists() else []
        for path in (self.root / name for name in PUBLISHED):
            if path.is_symlink() or (
                path.exists() and (path.is_dir() or _digest(path) not in ours)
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

    def path(self, stage: Stage) -> Path:
        return self.root / stage.file

    def has(self, stage: Stage) -> bool:
        return self.path(stage).exists()

    def read(self, stage: Stage) -> Any:
        return read_netcdf(self.path(stage))

    def write(self, stage: Stage, value: xr.DataArray | xr.Dataset) -> None:
        with atomic(self.path(stage)) as temporary:
            write_netcdf(value, temporary)

    def publish(self, name: str, write: Callable[[Path], Any]) -> None:
        """Replace one of the files at the top of the folder."""
        self.check()
        with atomic(self.root / name) as temporary:
            write(temporary)
            with self._ledger.open("a") as ledger:
                ledger.write(f"\n{_digest(temporary)}")

"""A stage: one stored result of a run."""

import functools
import hashlib
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from xhos.files import shipped
from xhos.workflow.engine.stamps import fingerprint

#: The libraries whose versions may change any stage, and those that matter only to some kinds.
#: What is made from a stage follows it, since its name holds that stage's.
NUMERICAL = ("numpy", "scipy", "numba", "xarray", "pandas", "astropy", "pyccl", "healpy", "ducc0")
LIBRARIES = {
    "posterior": ("tensorflow", "tensorflow-probability", "tf-keras"),
    "figure": ("matplotlib", "getdist"),
}


@functools.cache
def version(package: str) -> str | None:
    """The installed version of a package, or None if it is not installed under that name."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def code_digest() -> str:
    """Changes with xhos's source and its numerical libraries, so an upgrade reuses no stage."""
    files = sorted(f for f in Path(__file__).parents[2].rglob("*.*") if f.suffix in (".py", ".cu"))
    files = [file for file in files if file.parent.name not in ("catalogs", "recipes")]
    files += sorted(shipped("catalogs").glob("*.yaml"))  # which hold some sources' defaults
    versions = repr([version(package) for package in NUMERICAL]).encode()
    return hashlib.sha256(b"".join(file.read_bytes() for file in files) + versions).hexdigest()


@dataclass(frozen=True)
class Stage:
    """One stored result, identified by a digest of everything it depends on."""

    kind: str
    key: str
    name: str = field(compare=False)
    size: str = field(default="", compare=False)

    @classmethod
    def of(cls, kind: str, name: str, size: str, *inputs: Any) -> "Stage":
        versions = [version(package) for package in LIBRARIES.get(kind, ())]
        return cls(kind, fingerprint(code_digest(), versions, kind, inputs), name, size)

    @property
    def file(self) -> str:
        suffix = {"posterior": "npz", "figure": "png"}.get(self.kind, "nc")
        return f"stages/{self.kind}-{self.key}.{suffix}"

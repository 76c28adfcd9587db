"""A stage: one stored result of a run."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xhos.workflow.inputs import fingerprint


@functools.cache
def code_digest() -> str:
    """Changes with xhos's own source, so that an upgrade never reuses an older stage."""
    files = sorted(f for f in Path(__file__).parents[1].rglob("*.*") if f.suffix in (".py", ".cu"))
    code = (f.read_bytes() for f in files if f.parent.name not in ("catalogs", "recipes"))
    return hashlib.sha256(b"".join(code)).hexdigest()


@dataclass(frozen=True)
class Stage:
    """One stored result, identified by a digest of everything it depends on."""

    kind: str
    key: str
    name: str = field(compare=False)
    size: str = field(default="", compare=False)

    @classmethod
    def of(cls, kind: str, name: str, size: str, *inputs: Any) -> "Stage":
        return cls(kind, fingerprint(code_digest(), kind, inputs), name, size)

    @property
    def file(self) -> str:
        suffix = {"posterior": "npz", "figure": "png"}.get(self.kind, "nc")
        return f"stages/{self.kind}-{self.key}.{suffix}"

"""A recipe's ``systematic`` section: a clean source, its contaminated twin, and a threshold."""

from dataclasses import dataclass
from typing import Any

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.bias import MIN_MOCKS, require_twins
from xhos.diagnostics.fisher import fiducial_point
from xhos.maps.geometry import rows
from xhos.workflow.document import Document
from xhos.workflow.inputs import Source


@dataclass(frozen=True)
class Systematic:
    clean: str
    contaminated: str
    threshold: float

    @classmethod
    def of(
        cls, document: Document, sources: dict[str, Source], inference: dict[str, Any] | None
    ) -> "Systematic | None":
        key = ("systematic",)
        if not (given := document.mapping(key, ("clean", "contaminated", "threshold"))):
            return None
        with document.at(key):
            if inference is None:
                raise InputError("a systematic's bias is that of a posterior. Add inference.")
            mocks = [name for name in sources if name != inference["train"]]
            pair = [checks.choice(n, given.get(n), mocks) for n in ("clean", "contaminated")]
            clean, contaminated = (rows(sources[name].maps) for name in pair)
            require_twins(clean, contaminated)
            if clean.dims != ("sample",) or clean.size < 2 * MIN_MOCKS:
                raise InputError(f"{pair[0]} needs {2 * MIN_MOCKS} or more mocks along sample.")
            fiducial_point(clean, inference["parameters"])
            return cls(
                pair[0], pair[1], checks.number("threshold", given.get("threshold", 0.3), 0, 100)
            )

"""A recipe's ``systematic`` section: a clean source, its contaminated twin, and a threshold."""

from dataclasses import dataclass
from typing import Any

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.bias import MIN_MOCKS, require_twins
from xhos.diagnostics.fisher import fiducial_point
from xhos.diagnostics.merit import allowed_shift
from xhos.maps.geometry.grids import rows
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Source

KEYS = ("clean", "contaminated", "other", "threshold", "degrees_of_freedom", "aim", "baseline")


@dataclass(frozen=True)
class Systematic:
    clean: str
    contaminated: str
    other: str | None  # a second twin, on which no cut is chosen
    threshold: float  # in σ
    degrees_of_freedom: int  # with which the threshold becomes a shift
    aim: float  # the multiple of the threshold that searches keep to
    baseline: str | None  # the arm that a recommendation is measured against

    @property
    def twins(self) -> dict[str, str]:
        """The contaminated sources, by what results call their bias."""
        return {"bias": self.contaminated} | ({"other_bias": self.other} if self.other else {})

    @property
    def allowed_shift(self) -> float:
        """The shift in posterior widths above which an arm is biased."""
        return allowed_shift(self.threshold, self.degrees_of_freedom)

    @property
    def search(self) -> dict[str, float]:
        """The arguments of ``safe_cut`` that make a search keep to the aim."""
        return {
            "threshold": self.threshold * self.aim,
            "degrees_of_freedom": self.degrees_of_freedom,
        }

    @classmethod
    def of(
        cls, document: Document, sources: dict[str, Source], inference: dict[str, Any] | None
    ) -> "Systematic | None":
        key = ("systematic",)
        if not (given := document.mapping(key, KEYS)):
            return None
        with document.at(key):
            if inference is None:
                raise InputError("a systematic's bias is that of a posterior. Add inference.")
            mocks = [name for name in sources if name != inference["train"]]
            arms = [name for name in document.named(("arms",)) if _searches(document, name)]
            found = cls(
                checks.choice("clean", given.get("clean"), mocks),
                checks.choice("contaminated", given.get("contaminated"), mocks),
                checks.choice("other", given.get("other"), [None, *mocks]),
                checks.number("threshold", given.get("threshold", 0.3), 0, 100),
                checks.integer("degrees_of_freedom", given.get("degrees_of_freedom", 1), 1, 64),
                checks.number("aim", given.get("aim", 1), 0, 100),
                checks.choice("baseline, an arm with safe,", given.get("baseline"), [None, *arms]),
            )
            clean = rows(sources[found.clean].maps)
            for name in found.twins.values():
                require_twins(clean, rows(sources[name].maps))
            if clean.dims != ("sample",) or clean.size < 2 * MIN_MOCKS:
                raise InputError(f"{found.clean} needs {2 * MIN_MOCKS} or more mocks along sample.")
            fiducial_point(clean, inference["parameters"])
            return found


def _searches(document: Document, name: str) -> bool:
    arm = document.get(("arms", name))
    return isinstance(arm, dict) and arm.get("safe") not in (None, False)

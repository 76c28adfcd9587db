"""A plan: the arms at each point of a sweep, and their stages."""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from xhos.inference.design import has_truth
from xhos.maps.geometry.grids import rows
from xhos.workflow import arms
from xhos.workflow.blinding import Blind
from xhos.workflow.engine.stage import Stage
from xhos.workflow.recipe.chains import Step
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Source
from xhos.workflow.survey import Survey
from xhos.workflow.systematic import Systematic

#: A sweep over one of these repeats a comparison, where any other makes a new one.
SEEDS = ("seed", "inference.seed")
#: The cells that Fisher information is given for.
FISHER = {"bands": ("band",), "bins": ("channel", "band", "snr")}


@dataclass
class Arm:
    """One arm at one point of the sweep. Its stages are by source, and ``edges`` by step.

    An arm either has ``summaries``, or ``joins`` arms that have, or else trains on maps.
    """

    name: str
    entry: arms.Entry
    chain: list[Step]
    joins: list["Arm"] = field(default_factory=list)
    edges: dict[int, Stage] = field(default_factory=dict)
    summaries: dict[str, Stage] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # digests of what the posterior reads
    cut: Stage | None = None
    fit: dict[str, Any] = field(default_factory=dict)
    posterior: Stage | None = None
    draws: dict[str, Stage] = field(default_factory=dict)
    calibration: Stage | None = None
    biases: dict[str, Stage] = field(default_factory=dict)  # by their names in results
    leaks: Stage | None = None
    fisher: dict[str, Stage] = field(default_factory=dict)
    controls: dict[str, Stage] = field(default_factory=dict)  # summaries that null tests rank among
    nulls: Stage | None = None
    likelihood: dict[str, Stage] = field(default_factory=dict)  # its checks and calibration
    sampled: dict[str, Stage] = field(default_factory=dict)  # its draws

    @property
    def parts(self) -> list["Arm"]:
        return self.joins or [self]

    @property
    def reads_maps(self) -> bool:
        return not (self.summaries or self.joins)

    @property
    def fitted(self) -> list[Stage]:
        stages = self.posterior, *self.draws.values(), self.calibration, *self.biases.values()
        return [*filter(None, stages)]

    @property
    def stages(self) -> list[Stage]:
        checked = [*filter(None, [self.cut, self.leaks, self.nulls]), *self.fisher.values()]
        checked += [*self.sampled.values(), *self.likelihood.values()]
        summaries = [*self.summaries.values(), *self.controls.values()]
        return [*self.edges.values(), *summaries, *self.fitted, *checked]

    @property
    def needs(self) -> list[Stage]:
        """Its stages, after those that it reads of the arms that it joins."""
        read: list[Stage] = []
        for part in self.joins:
            read += [*part.edges.values(), *part.summaries.values(), *part.controls.values()]
            read += [part.cut] if part.cut else []
        return read + self.stages


@dataclass
class Point:
    """The work at one point of the sweep. ``turn`` counts its seed among those swept."""

    labels: dict[str, Any]
    turn: int
    document: Document
    sources: dict[str, Source]
    prepare: list[Step]
    train: str | None
    inference: dict[str, Any] | None
    systematic: Systematic | None
    survey: Survey | None
    blind: Blind | None
    fiducial: str | None = None  # the source that Fisher information is taken at
    previews: dict[str, Stage] = field(default_factory=dict)
    arms: list[Arm] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # after a run: why each lost arm failed

    def is_blind(self, source: str) -> bool:
        """Whether nothing of this source may be stored but its concealed draws."""
        return bool(self.blind and self.sources[source].observed)

    def is_mock(self, source: str) -> bool:
        """Whether the cosmology of an observed source is known to be no secret."""
        if self.survey:
            return self.survey.catalogue.is_mock
        samples = rows(self.sources[source].maps)
        names = self.inference["parameters"] if self.inference else []
        return any(has_truth(samples, [name], samples.dims) for name in names)

    def true_draws(self, stored: xr.DataArray) -> xr.DataArray:
        """Stored draws as they were before any blinding, for figures that tell of no position."""
        return (
            self.blind.key.unblind(stored) if self.blind and "blinded" in stored.coords else stored
        )

    @property
    def exposed(self) -> list[str]:
        """The observed sources that are not blinded."""
        observed = (name for name, source in self.sources.items() if source.observed)
        return [] if self.blind else [name for name in observed if name != self.train]

    @property
    def unseeded(self) -> dict[str, Any]:
        return {name: value for name, value in self.labels.items() if name not in SEEDS}

    @property
    def stages(self) -> list[Stage]:
        return [*self.previews.values(), *(stage for arm in self.arms for stage in arm.stages)]

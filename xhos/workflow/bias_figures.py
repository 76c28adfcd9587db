"""The report's figures of a systematic, across the points of a sweep."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from xhos.diagnostics.scale_cuts import SafeCut
from xhos.maps import labels
from xhos.maps.geometry.grids import rows
from xhos.plots import systematics
from xhos.workflow.engine.store import Store
from xhos.workflow.figures import Drawer, Picture
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import chains

_RESPONDING = ("cl", "l1", "peaks", "minima", "pdf")
#: For each arm, a value at every area, and the errors of those.
Trends = Mapping[str, Sequence[Sequence[float]]]


class BiasFigures(Drawer):
    """``points`` are those of the first seed, and ``tables`` their comparisons."""

    def __init__(
        self, store: Store, points: Sequence[Point], errors: list[str], tables: Sequence[Any]
    ) -> None:
        super().__init__(store, points, errors)
        self.tables = tables
        self.pair: Any = self.point.systematic
        self.cases = [", ".join(f"{n} = {v}" for n, v in t["sweep"].items()) for t in tables]
        shared = set.intersection(*({a.name for a in point.arms if a.biases} for point in points))
        self.arms: dict[str, list[Any]] = {
            arm.name: [next(a for a in point.arms if a.name == arm.name) for point in points]
            for arm in self.point.arms
            if arm.name in shared
        }

    def _against_area(self, label: str, series: Trends, allowed: float | None = None) -> Picture:
        arguments = [table["area_deg2"] for table in self.tables], series, label, allowed
        return self._cached("area", arguments, partial(systematics.against_area, *arguments))

    def _trends(self) -> dict[str, Picture]:
        shifts, foms = {}, {}
        for name, arms in self.arms.items():
            rows = [table["arms"][name] for table in self.tables]
            shifts[name] = [[row["bias"][n] for row in rows] for n in ("shift", "shift_error")]
            if any(part.cut for part in arms[0].parts):
                foms[name] = [row["fom"] for row in rows], [row["spread"] or 0 for row in rows]
        allowed = self.pair.allowed_shift
        pictures = {"shift": self._against_area("shift, posterior widths", shifts, allowed)}
        if foms:
            pictures["fom"] = self._against_area("FoM on safe scales", foms)
        return pictures

    def _drift(self, arms: list[Any]) -> Picture:
        def draw() -> Any:
            draws = [self.store.read(arm.biases["bias"])["draws"] for arm in arms]
            joined = draws[0]
            if len(draws) > 1:
                joined = xr.concat([own.sel(arm="contaminated") for own in draws], "arm")
                joined = joined.assign_coords(arm=labels.text(self.cases))
            clean = rows(self.point.sources[self.pair.clean].maps)[0]
            truth = {name: clean[name].item() for name in joined["parameter"].values}
            return joined.assign_coords(truth).hos.plot.corner()

        return self._cached("drift", [self.cases, [arm.biases["bias"].key for arm in arms]], draw)

    def _searches(self) -> Picture | None:
        stages = {name: [a.cut for a in arms] for name, arms in self.arms.items() if arms[0].cut}

        def draw() -> Any:
            found = {
                name: {c: SafeCut(self.store.read(s)) for c, s in zip(self.cases, own, strict=True)}
                for name, own in stages.items()
            }
            return systematics.searches(found)

        inputs = self.cases, {name: [stage.key for stage in own] for name, own in stages.items()}
        return self._cached("searches", inputs, draw) if stages else None

    def _response(self, arm: Arm) -> Picture:
        stages = [arm.summaries[name] for name in (self.pair.clean, self.pair.contaminated)]
        inputs = [stage.key for stage in stages]
        return self._cached(
            "response", inputs, lambda: systematics.response(*map(self.store.read, stages))
        )

    def _filters(self) -> list[Picture]:
        source, found = self.point.sources[self.pair.clean], {}
        for arm in self.point.arms:
            if steps := chains.to_bands(arm.chain):
                bands = chains.apply(steps, source.maps[:1], bool(source.observed))
                inputs = source.key, *(step.digest for step in steps)
                found[inputs] = self._cached("filters", inputs, partial(systematics.filters, bands))
        return list(found.values())

    def frontier(self, frontier: dict[str, Any]) -> Picture:
        """The figure of one of the record's ``frontiers``."""
        size = len(self.point.arms[0].fit["parameters"])
        return self._cached("frontier", frontier, partial(systematics.frontier, frontier, size))

    def __call__(self, by_area: bool) -> dict[str, Any]:
        uncut = {n: arms for n, arms in self.arms.items() if not any(p.cut for p in arms[0].parts)}
        responding: dict[str, Arm] = {}
        for arm in self.points[-1].arms:
            if arm.biases and arm.chain and arm.chain[-1].name in _RESPONDING:
                responding.setdefault(arm.chain[-1].name, arm)
        return {
            "trends": self._trends() if by_area else {},
            "drift": {name: self._drift(arms) for name, arms in uncut.items()},
            "searches": self._searches(),
            "responses": {arm.name: self._response(arm) for arm in responding.values()},
            "filters": self._filters(),
        }

"""The report's figures, as data URLs. Each is a stage, so a rerun draws only those that changed."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xhos.diagnostics import merit
from xhos.files import atomic
from xhos.inference.neural.posterior import load_posterior
from xhos.maps import labels
from xhos.maps.geometry.grids import geometry
from xhos.maps.wavelets import starlet
from xhos.workflow.contours import contours
from xhos.workflow.engine.failures import described
from xhos.workflow.engine.stage import Stage
from xhos.workflow.engine.store import Store
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point

#: More contours than this cannot be told apart.
_OVERLAID = 4


def png(draw: Callable[[], Any]) -> bytes:
    """The figure that ``draw`` returns, in Matplotlib's own style."""
    import matplotlib.pyplot as plt

    with plt.style.context("default"), plt.ioff():
        figure, content = draw(), io.BytesIO()
        figure.savefig(content, format="png", dpi=120)
        plt.close(figure)
    return content.getvalue()


def data_url(content: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(content).decode()


@dataclass(frozen=True)
class Undrawn:
    """Stands in the report for a figure that could not be drawn."""

    error: str


#: A figure as a data URL, or why there is none.
Picture = str | Undrawn


class Drawer:
    """Draws a figure only if the store lacks it. ``errors`` gains those that fail."""

    def __init__(self, store: Store, points: Sequence[Point], errors: list[str]) -> None:
        self.store, self.points, self.point, self.errors = store, points, points[0], errors

    def _cached(self, kind: str, inputs: Any, draw: Callable[[], Any]) -> Picture:
        stage = Stage.of("figure", kind, "", kind, inputs)
        if not self.store.has(stage):
            try:
                content = png(draw)
            except Exception as error:  # one figure must not cost a run its report
                self.errors.append(f"{kind}: {described(error)}")
                return Undrawn(described(error))
            with atomic(self.store.path(stage)) as temporary:
                temporary.write_bytes(content)
        return data_url(self.store.path(stage).read_bytes())

    def _corner(self, stages: Mapping[str, Stage]) -> Picture | None:
        """The posteriors in ``stages``, as far as blinding allows; None if it allows nothing."""
        stored = {name: self.store.read(stage) for name, stage in stages.items()}
        if (draw := contours(stored)) is None:
            return None
        return self._cached("corner", {name: stage.key for name, stage in stages.items()}, draw)


class Figures(Drawer):
    """The figures of ``points``, which differ only by their seed. Most are of the first."""

    def _coverage(self) -> Picture:
        stages = {arm.name: arm.calibration for arm in self.point.arms if arm.calibration}

        def draw() -> Any:
            from xhos.plots.coverage import coverage

            parts = {name: self.store.read(stage) for name, stage in stages.items()}
            return coverage(labels.joined_arms(parts))

        return self._cached("coverage", {name: stage.key for name, stage in stages.items()}, draw)

    def _plot(self, stage: Stage) -> Picture:
        return self._cached("plot", stage.key, lambda: self.store.read(stage).hos.plot())

    def _arguments(self, name: str) -> dict[str, Any] | None:
        """Those of the first such step in any arm."""
        steps = (step for arm in self.point.arms for step in arm.entry.steps)
        return next((step.arguments for step in steps if step.name == name), None)

    def _bands(self, preview: Stage) -> Picture:
        settings = self._arguments("starlet") or {"bands": 4, "border": "reflect"}

        def draw() -> Any:
            maps = self.store.read(preview)
            bands = min(settings["bands"], geometry(maps).most_bands)
            return starlet(maps, bands, settings["border"]).hos.plot.bands()

        return self._cached("bands", [preview.key, settings], draw)

    def _nulling(self, preview: Stage) -> Picture | None:
        if (arguments := self._arguments("bnt")) is None:
            return None
        steps = [s.digest for arm in self.point.arms for s in arm.entry.steps if s.name == "bnt"]
        return self._cached(
            "nulling",
            [preview.key, steps[0]],
            lambda: self.store.read(preview).hos.plot.nulling(**arguments),
        )

    def _violins(self, source: str) -> Picture:
        runs: dict[str, list[Stage]] = {}
        for arm in (arm for point in self.points for arm in point.arms):
            runs.setdefault(arm.name, []).append(arm.draws[source])

        def draw() -> Any:
            from xhos.plots.posteriors import violins

            foms = {
                name: [merit.fom(self.point.true_draws(self.store.read(s))).values for s in stages]
                for name, stages in runs.items()
            }
            return violins(foms, self.point.arms[0].fit["parameters"])

        return self._cached("violins", {n: [s.key for s in own] for n, own in runs.items()}, draw)

    def _losses(self, arm: Arm) -> Picture:
        stage: Any = arm.posterior
        return self._cached(
            "losses", stage.key, lambda: load_posterior(self.store.path(stage)).history.hos.plot()
        )

    def _posteriors(self) -> dict[str, Any]:
        arms = self.point.arms
        observed = [name for name in arms[0].draws if name != TEST] or [TEST]
        chosen = np.unique(np.linspace(0, len(arms) - 1, _OVERLAID).round().astype(int))
        corners = {name: {arms[i].name: arms[i].draws[name] for i in chosen} for name in observed}
        return {
            "corner": {name: self._corner(stages) for name, stages in corners.items()},
            "violins": self._violins(observed[0]),
            "coverage": self._coverage(),
            "losses": {arm.name: self._losses(arm) for arm in arms if arm.reads_maps},
            "fisher": {
                arm.name: {by: self._plot(stage) for by, stage in arm.fisher.items()}
                for arm in arms
                if arm.name in (self.point.inference or {})["fisher"]
            },
        }

    def __call__(self) -> dict[str, Any]:
        point = self.point
        shown = point.train or next(iter(point.sources))
        preview = point.previews.get(shown)
        return {
            "shown": shown,
            "maps": {name: self._plot(stage) for name, stage in point.previews.items()},
            "bands": preview and self._bands(preview),
            "nulling": preview and self._nulling(preview),
            "summaries": {
                a.name: self._plot(a.summaries[shown]) for a in point.arms if a.summaries
            },
        } | (self._posteriors() if point.inference else {})

"""The report's figures, as data URLs. Each is a stage, so a rerun draws only those that changed."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos.diagnostics import merit
from xhos.files import atomic
from xhos.inference.posterior import load_posterior
from xhos.maps import labels
from xhos.maps.geometry import geometry
from xhos.maps.wavelets import starlet
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point
from xhos.workflow.stage import Stage
from xhos.workflow.store import Store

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


class Drawer:
    """Draws a figure only if the store lacks it."""

    def __init__(self, store: Store, points: Sequence[Point]) -> None:
        self.store, self.points, self.point = store, points, points[0]

    def _cached(self, kind: str, inputs: Any, draw: Callable[[], Any]) -> str:
        stage = Stage.of("figure", kind, "", kind, inputs)
        if not self.store.has(stage):
            with atomic(self.store.path(stage)) as temporary:
                temporary.write_bytes(png(draw))
        return data_url(self.store.path(stage).read_bytes())


class Figures(Drawer):
    """The figures of ``points``, which differ only by their seed. Most are of the first."""

    def _of_arms(self, kind: str, stages: dict[str, Any], draw: Callable[[Any], Any]) -> str:
        def joined() -> Any:
            parts = [self.store.read(stage) for stage in stages.values()]
            together = xr.concat(parts, "arm", coords="minimal", compat="override")
            return draw(together.assign_coords(arm=labels.text(list(stages))))

        return self._cached(kind, {name: stage.key for name, stage in stages.items()}, joined)

    def _plot(self, stage: Stage) -> str:
        return self._cached("plot", stage.key, lambda: self.store.read(stage).hos.plot())

    def _arguments(self, name: str) -> dict[str, Any] | None:
        """Those of the first such step in any arm."""
        steps = (step for arm in self.point.arms for step in arm.entry.steps)
        return next((step.arguments for step in steps if step.name == name), None)

    def _bands(self, preview: Stage) -> str:
        settings = self._arguments("starlet") or {"bands": 4, "border": "reflect"}

        def draw() -> Any:
            maps = self.store.read(preview)
            bands = min(settings["bands"], geometry(maps).most_bands)
            return starlet(maps, bands, settings["border"]).hos.plot.bands()

        return self._cached("bands", [preview.key, settings], draw)

    def _nulling(self, preview: Stage) -> str | None:
        if (arguments := self._arguments("bnt")) is None:
            return None
        steps = [s.digest for arm in self.point.arms for s in arm.entry.steps if s.name == "bnt"]
        return self._cached(
            "nulling",
            [preview.key, steps[0]],
            lambda: self.store.read(preview).hos.plot.nulling(**arguments),
        )

    def _violins(self, source: str) -> str:
        runs: dict[str, list[Stage]] = {}
        for arm in (arm for point in self.points for arm in point.arms):
            runs.setdefault(arm.name, []).append(arm.draws[source])

        def draw() -> Any:
            from xhos.plots.posteriors import violins

            foms = {
                name: [merit.fom(self.store.read(stage)).values for stage in stages]
                for name, stages in runs.items()
            }
            return violins(foms, self.point.arms[0].fit["parameters"])

        return self._cached("violins", {n: [s.key for s in own] for n, own in runs.items()}, draw)

    def _losses(self, arm: Arm) -> str:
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
            "corner": {
                name: self._of_arms("corner", stages, lambda draws: draws.hos.plot.corner())
                for name, stages in corners.items()
            },
            "violins": self._violins(observed[0]),
            "coverage": self._of_arms("coverage", {a.name: a.calibration for a in arms}, _coverage),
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
        return {
            "shown": shown,
            "maps": {name: self._plot(stage) for name, stage in point.previews.items()},
            "bands": self._bands(point.previews[shown]),
            "nulling": self._nulling(point.previews[shown]),
            "summaries": {
                a.name: self._plot(a.summaries[shown]) for a in point.arms if a.summaries
            },
        } | (self._posteriors() if point.inference else {})


def _coverage(calibration: xr.Dataset) -> Any:
    from xhos.plots.coverage import coverage

    return coverage(calibration)

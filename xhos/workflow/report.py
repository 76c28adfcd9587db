"""The self-contained HTML report."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jinja2
import xarray as xr

from xhos.files import atomic
from xhos.maps import labels
from xhos.maps.geometry import geometry
from xhos.maps.wavelets import starlet
from xhos.workflow.plan import TEST, Point, Stage
from xhos.workflow.store import Store

#: A sweep's first points get figures; all get tables.
ILLUSTRATED = 6
_SYMBOLS = {"Om": "Ωₘ", "s8": "σ₈", "S8": "S₈", "w0": "w₀", "H0": "H₀", "ns": "nₛ"}


class _Figures:
    """Figures as data URLs. Each is a stage, so a rerun draws only those that changed."""

    def __init__(self, store: Store, point: Point) -> None:
        self.store, self.point = store, point

    def _cached(self, kind: str, inputs: Any, draw: Callable[[], Any]) -> str:
        stage = Stage.of("figure", kind, "", kind, inputs)
        if not self.store.has(stage):
            import matplotlib.pyplot as plt

            with (
                plt.style.context("default"),
                plt.ioff(),
                atomic(self.store.path(stage)) as temporary,
            ):
                figure = draw()
                figure.savefig(temporary, format="png", dpi=120)
                plt.close(figure)
        return (
            "data:image/png;base64,"
            + base64.b64encode(self.store.path(stage).read_bytes()).decode()
        )

    def _of_arms(self, kind: str, stages: Sequence[Any], draw: Callable[[Any], Any]) -> str:
        names = [arm.name for arm in self.point.arms]

        def joined() -> Any:
            parts = [self.store.read(stage) for stage in stages]
            together = xr.concat(parts, "arm", coords="minimal", compat="override")
            return draw(together.assign_coords(arm=labels.text(names)))

        return self._cached(kind, [names, [stage.key for stage in stages]], joined)

    def _bands(self, stage: Stage, settings: dict[str, Any]) -> Any:
        maps = self.store.read(stage)
        most = (min(geometry(maps).shape) - 1).bit_length() - 1
        return starlet(maps, min(settings["bands"], most), settings["border"]).hos.plot.bands()

    def _plot(self, stage: Stage) -> Any:
        return self.store.read(stage).hos.plot()

    def __call__(self) -> dict[str, Any]:
        point = self.point
        shown = point.train or next(iter(point.sources))
        steps = (
            step.arguments for arm in point.arms for step in arm.chain if step.name == "starlet"
        )
        settings, preview = next(steps, {"bands": 4, "border": "reflect"}), point.previews[shown]
        summaries = {arm.name: arm.summaries[shown] for arm in point.arms}
        figures: dict[str, Any] = {
            "shown": shown,
            "maps": {
                n: self._cached("maps", s.key, partial(self._plot, s))
                for n, s in point.previews.items()
            },
            "bands": self._cached(
                "bands", [preview.key, settings], partial(self._bands, preview, settings)
            ),
            "summaries": {
                n: self._cached("summary", s.key, partial(self._plot, s))
                for n, s in summaries.items()
            },
        }
        if point.inference:
            observed = [name for name in point.arms[0].draws if name != TEST] or [TEST]
            for kind in ("corner", "fom"):
                figures[kind] = {
                    name: self._of_arms(
                        kind, [arm.draws[name] for arm in point.arms], partial(_draws, kind)
                    )
                    for name in observed
                }
            figures["coverage"] = self._of_arms(
                "coverage", [arm.calibration for arm in point.arms], _coverage
            )
        return figures


def _draws(kind: str, draws: xr.DataArray) -> Any:
    return getattr(draws.hos.plot, kind)()


def _coverage(calibration: xr.Dataset) -> Any:
    from xhos.plots.coverage import coverage

    return coverage(calibration)


def _measured(value: float | None, error: float | None) -> str:
    """A value with its error, to the error's first two digits."""
    if value is None or not error:
        return "–"
    places = 1 - int(f"{error:e}".partition("e")[2])
    if not 0 <= places <= 6:
        return f"{value:.4g} ± {error:.2g}"
    return f"{value:.{places}f} ± {error:.{places}f}".replace("-", "−")


def render(record: dict[str, Any], points: Sequence[Point], store: Store) -> str:
    """The report for a run's ``results.json``."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xhos.workflow", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"measured": _measured, "symbols": _SYMBOLS, "TEST": TEST}
    figures = [_Figures(store, point)() for point in points[:ILLUSTRATED]]
    return environment.get_template("report.html").render(**record, figures=figures)

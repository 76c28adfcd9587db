"""The self-contained HTML report."""

import io
from collections.abc import Sequence
from typing import Any

import jinja2
from ruamel.yaml import YAML

from xhos.diagnostics.leaks import LARGEST_SHARE
from xhos.workflow.comparison import groups
from xhos.workflow.engine.store import Store
from xhos.workflow.figures import Figures
from xhos.workflow.inference import TEST
from xhos.workflow.points import Point
from xhos.workflow.survey_figures import SurveyFigures

#: A sweep's first points get figures; all get tables.
ILLUSTRATED = 6
_SYMBOLS = {"Om": "Ωₘ", "s8": "σ₈", "S8": "S₈", "w0": "w₀", "H0": "H₀", "ns": "nₛ"}


def _measured(value: float | None, error: float | None) -> str:
    """A value with its error, to the error's first two digits."""
    if value is None or not error:
        return "–"
    places = 1 - int(f"{error:e}".partition("e")[2])
    if not 0 <= places <= 6:
        return f"{value:.4g} ± {error:.2g}"
    return f"{value:.{places}f} ± {error:.{places}f}".replace("-", "−")


def _as_yaml(value: object) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.representer.sort_base_mapping_type_on_output, writer.width = False, 100
    writer.dump(value, text)
    return text.getvalue()


def template(name: str) -> jinja2.Template:
    """One of this folder's pages, in which every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xhos.workflow", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"measured": _measured, "symbols": _SYMBOLS, "TEST": TEST}
    environment.globals["LARGEST_SHARE"] = LARGEST_SHARE
    environment.filters["yaml"] = _as_yaml
    return environment.get_template(name)


def render(record: dict[str, Any], points: Sequence[Point], store: Store) -> tuple[str, list[str]]:
    """The report for a run's ``results.json``, and the errors of figures that it lacks."""
    errors: list[str] = []
    seeded = groups(points)
    titles, firsts = [points[g[0]].unseeded for g in seeded], [points[g[0]] for g in seeded]
    # The points along a frontier differ only by their cuts, so the recommended one stands for all.
    chosen = [(f["recommended"] or f["strategies"][0])["comparison"] for f in record["frontiers"]]
    shown = (chosen or range(len(seeded)))[:ILLUSTRATED]
    figures = {i: Figures(store, [points[j] for j in seeded[i]], errors)() for i in shown}
    biases, curves = None, []
    if figures and all(point.systematic for point in firsts):
        from xhos.workflow.bias_figures import BiasFigures

        tables = [record["comparisons"][i] for i in shown]
        drawer = BiasFigures(store, [firsts[i] for i in shown], errors, tables)
        biases = drawer(bool(record["slopes"]))
        curves = [*map(drawer.frontier, record["frontiers"])]
    leads = (points[group[0]] for group in groups(points, lost=True))
    surveyed = [point for point in leads if point.survey][:ILLUSTRATED]
    surveys = [SurveyFigures(store, [point], errors)() for point in surveyed]
    drawn = {"figures": figures, "biases": biases, "curves": curves, "surveys": surveys}
    page = template("report.html").render(**record, groups=seeded, titles=titles, **drawn)
    return page, errors

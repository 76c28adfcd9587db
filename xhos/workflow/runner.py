"""Running a recipe, or saying what a run would do."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xhos.files import PathLike
from xhos.workflow import report
from xhos.workflow.blinding import guard
from xhos.workflow.cluster import Cluster, pool
from xhos.workflow.plan import plan, size_of
from xhos.workflow.points import Point
from xhos.workflow.recipe import Recipe, load
from xhos.workflow.records import collect
from xhos.workflow.results import Results
from xhos.workflow.stages import Work
from xhos.workflow.store import Store, write_netcdf


def _prepare(
    recipe: PathLike, out: PathLike | None, overrides: Mapping[str, Any] | None
) -> tuple[Recipe, list[Point], Cluster, Store]:
    loaded = load(recipe, overrides)
    store = Store(Path("results", loaded.name) if out is None else Path(out).expanduser())
    store.check()
    points = plan(loaded)
    guard(store, [point.blind for point in points])
    return loaded, points, Cluster.of(loaded.points[0][1]), store


def dry_run(
    recipe: PathLike, out: PathLike | None = None, overrides: Mapping[str, Any] | None = None
) -> str:
    """Check a recipe, and list its sources and stages with their sizes. Nothing is written."""
    _, points, _, store = _prepare(recipe, out, overrides)
    sources = {(n, s.key): size_of(s.maps) for point in points for n, s in point.sources.items()}
    rows = [("source", name, "", size) for (name, _), size in sources.items()]
    stages = list(dict.fromkeys(stage for point in points for stage in point.stages))
    rows += [(s.kind, s.name, "stored" if store.has(s) else "to do", s.size) for s in stages]
    width = max(len(name) for _, name, *_ in rows)
    lines = [f"{kind:12}{name:{width}}  {state:7} {size}" for kind, name, state, size in rows]
    waiting = sum(not store.has(stage) for stage in stages)
    return "\n".join([*lines, f"{waiting} of {len(stages)} stages to do, in {store.root}"])


def run(
    recipe: PathLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    scheduler: str | None = None,
    *,
    default_cluster: str = "threads",
) -> Results:
    """Run a shipped recipe by name, or your own by path, as ``xhos run`` does.

    ``out`` defaults to ``results/<recipe>``; stages already stored there are reused. ``overrides``
    maps settings, or dotted paths such as ``"inference.seed"``, to values.

    The work goes to ``scheduler``, or else the current Dask client, or else the recipe's
    ``cluster``, whose kind defaults to ``default_cluster``.
    """
    loaded, points, cluster, store = _prepare(recipe, out, overrides)
    with store.locked():
        if blind := points[0].blind:
            blind.key.write(blind.path)
            store.mark_blinded(blind.key.fingerprint)
        work = Work(points, store, cluster.gpu, progress)
        if (size := work.size()) or scheduler or cluster.gpu:
            with pool(cluster, scheduler, default_cluster, size) as workers:
                work.run(workers)
        record, dataset = collect(loaded, points, store)
        page = report.render(record, points, store)
        text = json.dumps(record, indent=1, ensure_ascii=False)
        store.publish("results.nc", lambda path: write_netcdf(dataset, path))
        store.publish("results.json", lambda path: path.write_text(text, encoding="utf-8"))
        store.publish("report.html", lambda path: path.write_text(page, encoding="utf-8"))
    return Results(store.root, record)

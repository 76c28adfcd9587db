"""Running a recipe, or saying what a run would do."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from xhos.checks import InputError
from xhos.files import PathLike, write_text
from xhos.workflow import report
from xhos.workflow.blinding import guard
from xhos.workflow.engine.cluster import Cluster, pool, set_aside_unused
from xhos.workflow.engine.stages import Work
from xhos.workflow.engine.store import Store, write_netcdf
from xhos.workflow.plan import plan, size_of
from xhos.workflow.points import Point
from xhos.workflow.recipe import user_modules
from xhos.workflow.recipe.loading import Recipe, load
from xhos.workflow.records import collect
from xhos.workflow.results import Results, failures, not_blinded, parse_record


class IncompleteRunError(InputError):
    """Some arms of a run failed. ``results`` holds the others, whose report is written."""

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        ending = f"The rest is in {self.results.report}. A rerun does only what is missing."
        return "\n".join(["The run is incomplete.", *failures(self.results.record), ending])


def _cluster(recipe: Recipe, scheduler: str | None) -> Cluster:
    documents = [document for _, document in recipe.points]
    cluster = Cluster.of(documents[0])
    for document in documents:
        if Cluster.of(document) != cluster:
            raise document.error(("cluster",), "a run has one cluster. Do not sweep over it.")
        set_aside_unused(document, scheduler)
    return cluster


@contextmanager
def _planned(
    recipe: PathLike,
    out: PathLike | None,
    overrides: Mapping[str, Any] | None,
    scheduler: str | None = None,
) -> Iterator[tuple[Recipe, list[Point], Cluster, Store]]:
    """A checked plan. Within this, the helper modules of its statistics are as they are on disk."""
    for name, value in (("out", out), ("scheduler", scheduler)):
        if isinstance(value, str) and not value.strip():
            raise InputError(f"{name} is empty. Give it a value, or leave it out.")
    loaded = load(recipe, overrides)
    store = Store(Path("results", loaded.name) if out is None else Path(out).expanduser())
    store.check()
    cluster = _cluster(loaded, scheduler)
    try:
        points = plan(loaded)
        guard(store, [point.blind for point in points])
        yield loaded, points, cluster, store
    finally:
        user_modules.restore()


def _exposed(points: Sequence[Point]) -> list[str]:
    return not_blinded(name for point in points for name in point.exposed)


def dry_run(
    recipe: PathLike, out: PathLike | None = None, overrides: Mapping[str, Any] | None = None
) -> str:
    """Check a recipe, and list its sources and stages with their sizes. Nothing is written."""
    with _planned(recipe, out, overrides) as (_, points, _, store):
        sources = {(n, s.key): size_of(s.maps) for p in points for n, s in p.sources.items()}
    rows = [("source", name, "", size) for (name, _), size in sources.items()]
    stages = list(dict.fromkeys(stage for point in points for stage in point.stages))
    rows += [(s.kind, s.name, "stored" if store.has(s) else "to do", s.size) for s in stages]
    width = max(len(name) for _, name, *_ in rows)
    lines = [f"{kind:12}{name:{width}}  {state:7} {size}" for kind, name, state, size in rows]
    waiting = sum(not store.has(stage) for stage in stages)
    return "\n".join(
        [*lines, *_exposed(points), f"{waiting} of {len(stages)} stages to do, in {store.root}"]
    )


def _publish(recipe: Recipe, points: Sequence[Point], store: Store) -> Results:
    record, dataset = collect(recipe, points, store)
    page, record["failed_figures"] = report.render(record, points, store)
    text = json.dumps(record, indent=1, ensure_ascii=False)
    store.publish("results.nc", partial(write_netcdf, dataset))
    store.publish("results.json", partial(write_text, text))
    store.publish("report.html", partial(write_text, page))
    return Results(store.root, parse_record(text))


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

    If some arms fail, the others are finished and reported. An ``InputError`` is then raised,
    whose ``results`` holds them.
    """
    with (
        _planned(recipe, out, overrides, scheduler) as (loaded, points, cluster, store),
        store.locked(),
    ):
        if blind := points[0].blind:
            blind.key.write(blind.path)
            store.mark_blinded(blind.key.fingerprint)
        if progress and (lines := _exposed(points)):  # while there is still time to stop
            print(*lines, file=sys.stderr)
        work = Work(points, store, cluster.gpu, progress)
        if (size := work.size()) or scheduler or cluster.gpu:
            with pool(cluster, scheduler, default_cluster, size) as workers:
                work.run(workers)
        finished, errors = work.failures.survivors(points), list(work.failures.errors.values())
        if not any(point.arms for point in finished):
            raise errors[0]
        results = _publish(loaded, finished, store)
    if failures(results.record):
        raise IncompleteRunError(results) from next(iter(errors), None)
    return results

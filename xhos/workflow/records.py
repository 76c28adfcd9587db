"""Gathering a run's stages into ``results.json`` and ``results.nc``."""

import json
import math
import platform
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos.diagnostics import merit
from xhos.diagnostics.blinding import without_seal
from xhos.diagnostics.draws import select
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.inference.neural.posterior import load_posterior
from xhos.maps import labels
from xhos.workflow import modelled
from xhos.workflow.comparison import comparison, groups, slopes
from xhos.workflow.engine.stage import LIBRARIES, NUMERICAL, version
from xhos.workflow.engine.store import FORMAT, Store
from xhos.workflow.frontier import frontiers
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import usage
from xhos.workflow.recipe.inputs import is_simulator
from xhos.workflow.recipe.loading import Recipe
from xhos.workflow.scorecard import scorecard
from xhos.workflow.survey import OBSERVATION

_PACKAGES = ("xhos", *NUMERICAL, "dask", *LIBRARIES["posterior"])


def _join(parts: Sequence[xr.Dataset], dim: str, names: Sequence[Any]) -> xr.Dataset:
    index = labels.text(names) if isinstance(names[0], str) else list(names)
    return xr.concat(parts, dim, data_vars="all", join="outer").assign_coords({dim: index})


def _merits(stored: xr.DataArray, point: Point) -> xr.Dataset:
    """The figure of merit and the marginals, as medians over a source's observations.

    Blinding leaves the figure of merit and the widths of the fitted parameters as they are. All
    else is of the draws that may be shown, and is NaN where those are withheld.
    """
    draws, true = without_seal(stored), point.true_draws(stored)
    low, median, high = np.quantile(merit.fom(true), [0.16, 0.5, 0.84])
    marginals = merit.marginals(draws)
    if "blinded" in draws.coords:
        widths = merit.marginals(select(true))["sd"]
        marginals["sd"].loc[{"parameter": widths["parameter"].values}] = widths.values
    if leading := draws.dims[:-2]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            marginals = marginals.median(leading)
    counts = {"observations": draws["outlier"].size, "outliers": int(draws["outlier"].sum())}
    return marginals.reset_coords(drop=True).assign(
        {"fom": median, "fom_low": low, "fom_high": high} | counts
    )


def _posterior(stored: xr.DataArray, merits: xr.Dataset) -> dict[str, Any]:
    """The entry for one source's draws. If they are blinded, it says what is shown of them."""
    entry = _values(merits)
    if "blinded" in stored.coords:
        entry["near_edge"] = bool((stored["near_edge"] & stored.notnull()).any())
        for marginal in entry["parameters"].values():
            marginal["withheld"] = math.isnan(marginal["mean"])
    return entry


def _values(dataset: xr.Dataset) -> dict[str, Any]:
    """A dataset's scalars, and under "parameters" its values per parameter."""
    plain: dict[str, Any] = {str(n): v.item() for n, v in dataset.items() if not v.dims}
    columns = {str(n): v.values.tolist() for n, v in dataset.items() if v.dims == ("parameter",)}
    names = dataset["parameter"].values
    return plain | {
        "parameters": {p: {n: c[i] for n, c in columns.items()} for i, p in enumerate(names)}
    }


def _arm(point: Point, arm: Arm, store: Store) -> tuple[dict[str, Any], xr.Dataset]:
    files: dict[str, Any] = {
        "edges": [stage.file for stage in arm.edges.values()],
        "summaries": {name: stage.file for name, stage in arm.summaries.items()},
    }
    if arm.posterior is None or arm.calibration is None:
        return {"files": files}, xr.Dataset()
    files |= {"posterior": arm.posterior.file, "calibration": arm.calibration.file}
    files["draws"] = {name: stage.file for name, stage in arm.draws.items()}
    merits, sources = {}, {}
    for name, stage in arm.draws.items():
        draws = store.read(stage)
        merits[name] = _merits(draws, point)
        sources[name] = _posterior(draws, merits[name])
    calibration = store.read(arm.calibration)
    entry = {
        "sources": sources,
        "calibration": _values(calibration),
        "posterior": load_posterior(store.path(arm.posterior)).info,
        "files": files,
    }
    if arm.leaks:
        files["leaks"], found = arm.leaks.file, store.read(arm.leaks)
        entry["largest_scales"] = found["largest_scales"].to_series().to_dict()
        if "check" in found.dims:
            entry["leaks"] = (
                found[["shift", "limit", "verdict", "mocks_needed"]].to_pandas().to_dict("index")
            )
    for kind, stage in arm.biases.items():
        files[kind], entry[kind] = stage.file, _values(store.read(stage))
    if arm.cut:
        files["cut"], cut = arm.cut.file, SafeCut(store.read(arm.cut))
        chosen = {str(name): v.item() for name, v in cut.chosen.items()}
        entry["cut"] = chosen | {"lmax": cut.lmax, "cuts": cut.cuts}
        entry["cut"]["of_features"] = cut.table["features"].max().item()
    if arm.sampled:
        files["mcmc"] = {name: stage.file for name, stage in arm.sampled.items()}
        draws = store.read(arm.sampled[OBSERVATION])
        others = store.read(arm.likelihood["likelihood"])["marginalised"].item()
        entry["mcmc"] = {
            OBSERVATION: _posterior(draws, _merits(draws, point)),
            "marginalised": json.loads(others),
            "calibration": _values(store.read(arm.likelihood["calibration"])),
        }
    if arm.fisher:
        files["fisher"] = {by: stage.file for by, stage in arm.fisher.items()}
    dataset = _join(list(merits.values()), "source", list(merits))
    return entry, dataset.merge(calibration.drop_attrs().reindex(parameter=dataset["parameter"]))


def _seeds(point: Point) -> dict[str, int]:
    """Every seed in force, by its place in the recipe."""
    document = point.document
    simulated = [name for name in point.sources if is_simulator(document, name)]
    seeds = {f"sources.{name}": document.get(("sources", name, "seed")) or 0 for name in simulated}
    for step in (step for arm in point.arms for step in arm.chain if "seed" in step.arguments):
        seeds[".".join(map(str, (*step.key, step.name)))] = step.arguments["seed"]
    return seeds | ({"inference": point.inference["seed"]} if point.inference else {})


def _point(point: Point, arms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The entry for one point of the sweep, which says what was really done there."""
    document = point.document
    used = usage.used_settings(document)
    drawn = {name: source.maps for name, source in point.sources.items()}
    if point.survey and point.survey.catalogue.sky is not None:
        drawn[OBSERVATION] = point.survey.catalogue.sky
    return {
        "sweep": point.labels,
        "sources": document.get(("sources",)),
        "recipe": usage.as_run(document),
        "unused_settings": [name for name in document.named(("settings",)) if name not in used],
        "parameters": modelled.parameters(point),
        "nuisances": {name: modelled.drawn(maps) for name, maps in drawn.items()},
        "seeds": _seeds(point),
        "previews": {name: stage.file for name, stage in point.previews.items()},
        "arms": arms,
        "failed": point.failed,
        "blinded": [name for name in point.sources if point.is_blind(name)],
        "not_blinded": point.exposed,
    }


def _dataset(
    recipe: Recipe, points: Sequence[Point], tables: Sequence[dict[str, xr.Dataset]]
) -> xr.Dataset:
    """The ``tables`` of each point's arms as one, over ``arm`` and the sweep."""
    names = labels.text(
        [*dict.fromkeys(n for p in points for n in (*(a.name for a in p.arms), *p.failed))]
    )
    joined = [_join([*arms.values()], "arm", [*arms]) if arms else None for arms in tables]
    empty = next(dataset for dataset in joined if dataset is not None).isel(arm=[])
    datasets = [(empty if dataset is None else dataset).reindex(arm=names) for dataset in joined]
    if any(point.failed for point in points):
        reasons = ([point.failed.get(name, "") for name in names] for point in points)
        datasets = [
            dataset.assign(failure=("arm", labels.text(why)))
            for dataset, why in zip(datasets, reasons, strict=True)
        ]
    for name, values in reversed(recipe.sweep.items()):
        size = len(values)
        datasets = [
            _join(datasets[i : i + size], name, values) for i in range(0, len(datasets), size)
        ]
    dataset = datasets[0].reindex(arm=names)
    return dataset.assign({n: dataset[n].fillna("") for n in ("verdict", "reason") if n in dataset})


def collect(
    recipe: Recipe, points: Sequence[Point], store: Store
) -> tuple[dict[str, Any], xr.Dataset]:
    """The contents of ``results.json`` and of ``results.nc``, for ``points`` with finished arms."""
    entries, tables = [], []
    for point in points:
        arms = {arm.name: _arm(point, arm, store) for arm in point.arms}
        tables.append({name: table for name, (_, table) in arms.items()})
        entries.append(_point(point, {name: entry for name, (entry, _) in arms.items()}))
    firsts = [points[group[0]] for group in groups(points, lost=True)]
    record: dict[str, Any] = {
        "format": FORMAT,
        "recipe": {
            "name": recipe.name,
            "description": recipe.description,
            "text": recipe.text,
            "overrides": recipe.overrides,
        },
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
        "blinded": points[0].blind and points[0].blind.key.fingerprint,
        "scorecards": [
            scorecard([points[i] for i in group], store)
            for group in groups(points, lost=True)
            if points[group[0]].survey
        ],
        "failures": [
            {"arm": name, "sweep": point.unseeded, "error": error}
            for point in firsts
            for name, error in point.failed.items()
        ],
        "sweep": recipe.sweep,
        "points": entries,
        "comparisons": [
            comparison(points, entries, group)
            for group in groups(points)
            if points[group[0]].inference
        ],
    }
    record["slopes"] = slopes(record["comparisons"])
    record["frontiers"] = frontiers(points, record["comparisons"], store)
    return json.loads(json.dumps(record), parse_constant=lambda _: None), _dataset(
        recipe, points, tables
    )

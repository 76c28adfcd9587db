"""Gathering a run's stages into ``results.json`` and ``results.nc``."""

import json
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos.diagnostics import merit
from xhos.diagnostics.safety import SafeCut
from xhos.inference.posterior import load_posterior
from xhos.maps import labels
from xhos.workflow.comparison import comparison, groups, slopes
from xhos.workflow.frontier import frontiers
from xhos.workflow.inputs import is_simulator
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import Recipe
from xhos.workflow.scorecard import scorecard
from xhos.workflow.stage import LIBRARIES, NUMERICAL, version
from xhos.workflow.store import FORMAT, Store
from xhos.workflow.survey import OBSERVATION

_PACKAGES = ("xhos", *NUMERICAL, "dask", *LIBRARIES["posterior"])


def _join(parts: Sequence[xr.Dataset], dim: str, names: Sequence[Any]) -> xr.Dataset:
    index = labels.text(names) if isinstance(names[0], str) else list(names)
    return xr.concat(parts, dim, data_vars="all", join="outer").assign_coords({dim: index})


def _merits(draws: xr.DataArray) -> xr.Dataset:
    """The figure of merit and the marginals, as medians over a source's observations."""
    leading = draws.dims[:-2]
    low, median, high = np.quantile(merit.fom(draws), [0.16, 0.5, 0.84])
    marginals = merit.marginals(draws).median(leading) if leading else merit.marginals(draws)
    counts = {"observations": draws["outlier"].size, "outliers": int(draws["outlier"].sum())}
    return marginals.reset_coords(drop=True).assign(
        {"fom": median, "fom_low": low, "fom_high": high} | counts
    )


def _values(dataset: xr.Dataset) -> dict[str, Any]:
    """A dataset's scalars, and under "parameters" its values per parameter."""
    plain: dict[str, Any] = {str(n): v.item() for n, v in dataset.items() if not v.dims}
    columns = {str(n): v.values.tolist() for n, v in dataset.items() if v.dims == ("parameter",)}
    names = dataset["parameter"].values
    return plain | {
        "parameters": {p: {n: c[i] for n, c in columns.items()} for i, p in enumerate(names)}
    }


def _arm(arm: Arm, store: Store) -> tuple[dict[str, Any], xr.Dataset]:
    files: dict[str, Any] = {
        "edges": [stage.file for stage in arm.edges.values()],
        "summaries": {name: stage.file for name, stage in arm.summaries.items()},
    }
    if arm.posterior is None or arm.calibration is None:
        return {"files": files}, xr.Dataset()
    files |= {"posterior": arm.posterior.file, "calibration": arm.calibration.file}
    files["draws"] = {name: stage.file for name, stage in arm.draws.items()}
    merits = {name: _merits(store.read(stage)) for name, stage in arm.draws.items()}
    calibration = store.read(arm.calibration)
    entry = {
        "sources": {name: _values(dataset) for name, dataset in merits.items()},
        "calibration": _values(calibration),
        "posterior": load_posterior(store.path(arm.posterior)).info,
        "files": files,
    }
    if arm.leaks:
        files["leaks"], found = arm.leaks.file, store.read(arm.leaks)
        entry["largest_scales"] = found["largest_scales"].to_series().to_dict()
        if "check" in found.dims:
            entry["leaks"] = found[["shift", "limit", "verdict"]].to_pandas().to_dict("index")
    for kind, stage in arm.biases.items():
        files[kind], entry[kind] = stage.file, _values(store.read(stage))
    if arm.cut:
        files["cut"], cut = arm.cut.file, SafeCut(store.read(arm.cut))
        chosen = {str(name): v.item() for name, v in cut.chosen.items()}
        entry["cut"] = chosen | {"lmax": cut.lmax, "cuts": cut.cuts}
        entry["cut"]["of_features"] = cut.table["features"].max().item()
    if arm.sampled:
        files["mcmc"] = {name: stage.file for name, stage in arm.sampled.items()}
        drawn = _values(_merits(store.read(arm.sampled[OBSERVATION])))
        entry["mcmc"] = {
            OBSERVATION: drawn,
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


def collect(
    recipe: Recipe, points: Sequence[Point], store: Store
) -> tuple[dict[str, Any], xr.Dataset]:
    """The contents of ``results.json`` and of ``results.nc``."""
    entries, datasets = [], []
    for point in points:
        arms = {arm.name: _arm(arm, store) for arm in point.arms}
        datasets.append(_join([dataset for _, dataset in arms.values()], "arm", list(arms)))
        entries.append(
            {
                "sweep": point.labels,
                "sources": point.document.get(("sources",)),
                "seeds": _seeds(point),
                "previews": {name: stage.file for name, stage in point.previews.items()},
                "arms": {name: entry for name, (entry, _) in arms.items()},
                "blinded": [name for name in point.sources if point.is_blind(name)],
            }
        )
    for name, values in reversed(recipe.sweep.items()):
        size = len(values)
        datasets = [
            _join(datasets[i : i + size], name, values) for i in range(0, len(datasets), size)
        ]
    dataset = datasets[0].reindex(
        arm=labels.text([*dict.fromkeys(a.name for p in points for a in p.arms)])
    )
    dataset = dataset.assign(
        {n: dataset[n].fillna("") for n in ("verdict", "reason") if n in dataset}
    )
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
            for group in groups(points)
            if points[group[0]].survey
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
    return json.loads(json.dumps(record), parse_constant=lambda _: None), dataset

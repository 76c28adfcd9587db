"""What a run leaves behind: ``results.json``, ``results.nc``, and the object that opens them."""

import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics import merit
from xhos.diagnostics.safety import SafeCut
from xhos.files import PathLike
from xhos.inference.posterior import Posterior, load_posterior
from xhos.maps import labels
from xhos.sources.paths import existing, reading
from xhos.workflow.comparison import comparison, groups, slopes
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import Recipe, label
from xhos.workflow.store import FORMAT, Store, read_netcdf

_PACKAGES = (
    "xhos",
    "numpy",
    "scipy",
    "numba",
    "xarray",
    "dask",
    "pyccl",
    "tensorflow",
    "tensorflow-probability",
)

_WHY_NOT = {
    "summaries": "It joins other arms, or trains on maps.",
    "draws": "The recipe has no inference.",
    "posterior": "The recipe has no inference.",
    "leaks": "They need inference with leaks: true, and run for the first seed.",
    "bias": "It needs a systematic section, and a summary.",
    "cut": "Give the arm safe: true.",
    "fisher": "List the arm in inference.fisher, and give fiducial mocks.",
}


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
    if arm.bias:
        files["bias"], entry["bias"] = arm.bias.file, _values(store.read(arm.bias))
    if arm.cut:
        files["cut"], cut = arm.cut.file, SafeCut(store.read(arm.cut))
        chosen = {name: v.item() for name, v in cut.table.sel(lmax=cut.lmax).items()}
        entry["cut"] = chosen | {"lmax": cut.lmax, "arguments": cut.arguments}
        entry["cut"]["of_features"] = cut.table["features"].max().item()
    if arm.fisher:
        files["fisher"] = {by: stage.file for by, stage in arm.fisher.items()}
    dataset = _join(list(merits.values()), "source", list(merits))
    return entry, dataset.merge(calibration.drop_attrs().reindex(parameter=dataset["parameter"]))


def _seeds(point: Point) -> dict[str, int]:
    """Every seed in force, by its place in the recipe."""
    document = point.document
    simulated = [
        n for n in point.sources if "lognormal" in str(document.get(("sources", n, "catalog")))
    ]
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
        "sweep": recipe.sweep,
        "points": entries,
        "comparisons": [
            comparison(points, entries, group)
            for group in groups(points)
            if points[group[0]].inference
        ],
    }
    record["slopes"] = slopes(record["comparisons"])
    return json.loads(json.dumps(record), parse_constant=lambda _: None), dataset


def _standing(row: dict[str, Any], source: str) -> str:
    spread = f" ± {row['spread']:<4.3g}" if row["spread"] else ""
    parts = [f"FoM {row['fom']:6.4g}{spread} on {source}"]
    parts += [f"calibration: {'/'.join(dict.fromkeys(row['verdicts']))}"]
    parts += [f"{row['ratio']:.2f} × {row['against']}"] if row["against"] else []
    if found := row.get("bias"):
        parts += [f"bias {found['tension']:.2f} ± {found['tension_error']:.2f}σ"]
    if cut := row.get("cut"):
        parts += [f"ℓmax {cut['lmax']:.0f}" if cut["safe"] else "no cut is safe"]
    parts += [f"rank {row['rank']}"] if row["rank"] else []
    parts += [f"(ties {checks.listing(row['ties'], 3)})"] if row["ties"] else []
    return "  ".join(parts)


def _warnings(arm: dict[str, Any]) -> list[str]:
    lines = [arm["calibration"]["reason"]] * (arm["calibration"]["verdict"] != "pass")
    lines += [
        f"leak: the posterior moves by {check['shift']:.2f} widths with the maps' {name}"
        for name, check in arm.get("leaks", {}).items()
        if check["verdict"] == "leak"
    ]
    return lines + [
        f"{merits['outliers']} of {source} lie far outside the training set"
        for source, merits in arm["sources"].items()
        if merits["outliers"] and source != TEST
    ]


@dataclass(frozen=True, repr=False)
class Results:
    """A finished run. ``record`` is its ``results.json``.

    Its methods take a point of the sweep as keywords, and a source may be left out where there is
    one obvious choice.
    """

    folder: Path
    record: dict[str, Any]

    def __repr__(self) -> str:
        lines = []
        for table in self.record["comparisons"]:
            where = "".join(f"{name}={value}  " for name, value in table["sweep"].items())
            width, first = max(map(len, table["arms"])), self.record["points"][table["points"][0]]
            for name, row in table["arms"].items():
                lines.append(f"{where}{name:{width}}  {_standing(row, table['source'])}")
                lines += [f"  {warning}" for warning in _warnings(first["arms"][name])]
        return "\n".join([*lines, f"Report: {self.report}"])

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def dataset(self) -> xr.Dataset:
        """Figures of merit, marginals and calibration over arm, source and the sweep."""
        return read_netcdf(self.folder / "results.nc")

    def _file(self, kind: str, arm: str, source: str | None, labels: dict[str, Any]) -> Path:
        sweep = self.record["sweep"]
        labels = {name: label(value) for name, value in labels.items()}
        labels = {n: v if v in sweep.get(n, [v]) else str(v) for n, v in labels.items()}
        for name, value in labels.items():
            if value not in sweep[checks.choice("The swept setting", name, list(sweep))]:
                raise InputError(
                    f"{name} was swept over {checks.listing(sweep[name])}, not {value!r}."
                )
        points = [p for p in self.record["points"] if labels.items() <= p["sweep"].items()]
        checks.choice("arm", arm, [*dict.fromkeys(name for p in points for name in p["arms"])])
        files = [p["arms"][arm]["files"] for p in points if arm in p["arms"]]
        if not (found := [entry[kind] for entry in files if entry.get(kind)]):
            raise InputError(f"The run stored no {kind} for {arm}. {_WHY_NOT[kind]}")
        if isinstance(found[0], dict):
            found = [f[checks.choice("source", source or next(iter(f)), list(f))] for f in found]
        if len(set(found)) > 1:
            raise InputError(
                f"Choose a point of the sweep, with keywords from: {checks.listing(sweep)}."
            )
        return existing(self.folder / found[0])

    def summary(self, arm: str, source: str | None = None, **point: Any) -> xr.DataArray:
        """An arm's summary of a source, by default the first. Values load when used."""
        return read_netcdf(self._file("summaries", arm, source, point), lazily=True)

    def draws(self, arm: str, source: str | None = None, **point: Any) -> xr.DataArray:
        """An arm's draws for a source, by default the first. "test" is the held-out mocks."""
        return read_netcdf(self._file("draws", arm, source, point))

    def leaks(self, arm: str, **point: Any) -> xr.Dataset:
        """An arm's leak checks, and its channels' shares of variance at the largest scales."""
        return read_netcdf(self._file("leaks", arm, None, point))

    def fisher(self, arm: str, by: str = "bins", **point: Any) -> xr.DataArray:
        """An arm's Fisher information, by "bins" or by "bands"."""
        return read_netcdf(self._file("fisher", arm, by, point))

    def bias(self, arm: str, **point: Any) -> xr.Dataset:
        """An arm's bias from the systematic, with the draws for both mean summaries."""
        return read_netcdf(self._file("bias", arm, None, point))

    def safe_cut(self, arm: str, **point: Any) -> SafeCut:
        """The search for an arm's safe cut. Its ``apply`` makes that cut on a summary."""
        return SafeCut(read_netcdf(self._file("cut", arm, None, point)))

    def posterior(self, arm: str, **point: Any) -> Posterior:
        """An arm's trained posterior."""
        return load_posterior(self._file("posterior", arm, None, point))


def open_results(folder: PathLike) -> Results:
    """Open the folder of a finished run."""
    path = existing(Path(folder) / "results.json")
    with reading(path):
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] != FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, from a later xhos. Upgrade xhos."
            )
    return Results(path.parent, record)

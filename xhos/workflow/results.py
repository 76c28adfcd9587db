"""A finished run, opened from its folder."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.blinding import without_seal
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.files import PathLike
from xhos.inference.neural.posterior import Posterior, load_posterior
from xhos.sources.files.paths import existing, reading
from xhos.workflow.engine.store import FORMAT, read_netcdf
from xhos.workflow.inference import TEST
from xhos.workflow.recipe.loading import label

_WHY_NOT = {
    "summaries": "It joins other arms, or trains on maps.",
    "draws": "The recipe has no inference.",
    "posterior": "The recipe has no inference.",
    "leaks": "They need inference with leaks: true, and run for the first seed.",
    "mcmc": "It needs a survey section with a likelihood, and runs for the first seed.",
    "bias": "It needs a systematic section, and a summary.",
    "cut": "Give the arm safe: true.",
    "fisher": "List the arm in inference.fisher, and give fiducial mocks.",
}


def _standing(row: dict[str, Any], source: str) -> str:
    style = ",.0f" if 100 <= row["fom"] < 1e9 else ".3g"
    spread = f" ± {row['spread']:{style}}" if row["spread"] else ""
    parts = [f"FoM {row['fom']:6{style}}{spread} on {source}"]
    parts += [f"calibration: {'/'.join(dict.fromkeys(row['verdicts']))}"]
    parts += [f"{row['ratio']:.2f} × {row['against']}"] if row["against"] else []
    if found := row.get("bias"):
        parts += [f"bias {found['tension']:.2f} ± {found['tension_error']:.2f}σ"]
        parts += [f"shift {found['shift']:.2f} widths"]
    if cut := row.get("cut"):
        parts += [f"ℓmax {cut['lmax']:.0f}" if cut["safe"] else "no cut is safe"]
    parts += [row["verdict"]] * (row["verdict"] in ("biased", "leak"))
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
    lines += [
        f"the leak check of {name} is inconclusive; it needs {check['mocks_needed']:,.0f} mocks"
        for name, check in arm.get("leaks", {}).items()
        if check["verdict"] == "inconclusive"
    ]
    for source, merits in arm["sources"].items():
        if merits["outliers"] and source != TEST:
            lines.append(f"{merits['outliers']} of {source} lie far outside the training set")
        marginals = merits["parameters"].items()
        if withheld := [name for name, marginal in marginals if marginal.get("withheld")]:
            lines.append(f"withheld for {source} until it is unblinded: {', '.join(withheld)}")
    return lines


def not_blinded(sources: Iterable[str]) -> list[str]:
    """The line which says that these observed sources are not blinded, if there are any."""
    if names := list(dict.fromkeys(sources)):
        return [f"Not blinded: the results for {checks.listing(names)} are the true ones."]
    return []


def failures(record: dict[str, Any]) -> list[str]:
    """A line for each arm that failed in a run, and for each figure that could not be drawn."""
    lines = []
    for failure in record.get("failures", []):
        where = "".join(f", {name}={value}" for name, value in failure["sweep"].items())
        lines.append(f"{failure['arm']}{where} FAILED: {failure['error']}")
    return lines + [f"A figure FAILED: {error}" for error in record.get("failed_figures", [])]


def _with_nan_if_withheld(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("withheld") is not True:
        return entry
    return {name: math.nan if value is None else value for name, value in entry.items()}


def parse_record(text: str) -> dict[str, Any]:
    """The contents of ``results.json``. Withheld marginals, null in the file, are NaN."""
    return json.loads(text, object_hook=_with_nan_if_withheld)


def scores(card: dict[str, Any]) -> list[str]:
    """A scorecard as lines of text."""
    width = max(len(row["arm"]) for row in card["checks"])
    where = "".join(f", {name}={value}" for name, value in card["sweep"].items())
    return [f"Scorecard of {card['name']}{where}"] + [
        "  {arm:{width}}  {verdict:14} {check}: {figure}".format(**row, width=width)
        for row in card["checks"]
    ]


def _limit(table: dict[str, Any]) -> str:
    """The bias that a comparison or a frontier allows. Records of xhos 0.2 have it in σ alone."""
    if "allowed_shift" not in table:
        return f"{table['threshold']:g}σ"
    return f"{table['threshold']:g}σ (a shift of {table['allowed_shift']:.2f} posterior widths)"


def _recommendation(frontier: dict[str, Any]) -> str:
    where = f"{_limit(frontier)} on {frontier['area_deg2']:,.0f} deg²"
    if not (best := frontier["recommended"]):
        return f"No strategy both passes calibration and stays under {where}."
    gain = f", with {best['ratio']:.2f} × {frontier['baseline']['arm']}" if best["ratio"] else ""
    ties = f" (it ties with {checks.listing(best['ties'])})" if best.get("ties") else ""
    return f"For a bias under {where}, use {best['arm']}{gain}{ties}:\n{frontier['lines']}"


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
            width = max(map(len, table["arms"]))
            points = [self.record["points"][i] for i in table["points"]]
            for name, row in table["arms"].items():
                lines.append(f"{where}{name:{width}}  {_standing(row, table['source'])}")
                runs = [point["arms"][name] for point in points if name in point["arms"]]
                lines += dict.fromkeys(f"  {line}" for run in runs for line in _warnings(run))
        limits = (table for table in self.record["comparisons"] if table.get("allowed_shift"))
        lines += dict.fromkeys(f"An arm is biased above {_limit(table)}." for table in limits)
        lines += (line for card in self.record.get("scorecards", []) for line in scores(card))
        lines += ["Blinded. xhos unblind removes the offset."] * bool(self.record.get("blinded"))
        lines += not_blinded(n for p in self.record["points"] for n in p.get("not_blinded", ()))
        lines += map(_recommendation, self.record.get("frontiers", []))
        lines += failures(self.record)
        return "\n".join([*lines, f"Report: {self.report}"])

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def dataset(self) -> xr.Dataset:
        """Figures of merit, marginals and calibration over arm, source and the sweep."""
        stored = read_netcdf(self.folder / "results.nc")
        return stored if isinstance(stored, xr.Dataset) else stored.to_dataset()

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
        errors = [p["failed"][arm] for p in points if arm in p.get("failed", ())]
        if errors:
            raise InputError(f"The arm {arm} failed, and has no results: {errors[0]}")
        checks.choice("arm", arm, [*dict.fromkeys(name for p in points for name in p["arms"])])
        files = [p["arms"][arm]["files"] for p in points if arm in p["arms"]]
        if not (found := [entry[kind] for entry in files if entry.get(kind)]):
            raise InputError(f"The run stored no {kind} for {arm}. {_WHY_NOT[kind]}")
        if kind == "summaries" and source in points[0].get("blinded", ()):
            raise InputError(f"The run is blinded, so it stored no summary of {source}.")
        if isinstance(found[0], dict):
            found = [f[checks.choice("source", source or next(iter(f)), list(f))] for f in found]
        if len(set(found)) > 1:
            raise InputError(
                f"Choose a point of the sweep, with keywords from: {checks.listing(sweep)}."
            )
        return existing(self.folder / found[0])

    def summary(self, arm: str, source: str | None = None, **point: Any) -> xr.DataArray:
        """An arm's summary of a source, by default the first. Values load when used.

        That of an arm with ``safe`` has its cut made.
        """
        summary = read_netcdf(self._file("summaries", arm, source, point), lazily=True)
        if any("cut" in p["arms"].get(arm, ()) for p in self.record["points"]):
            return self.safe_cut(arm, **point).apply(summary, anyway=True)
        return summary

    def draws(self, arm: str, source: str | None = None, **point: Any) -> xr.DataArray:
        """An arm's draws for a source, by default the first. "test" is the held-out mocks.

        Those of a blinded source are shifted, and NaN where they would give the offset away.
        """
        return without_seal(read_netcdf(self._file("draws", arm, source, point)))

    def mcmc(self, arm: str, source: str | None = None, **point: Any) -> xr.DataArray:
        """The same from a survey's likelihood, by default for its observation."""
        return without_seal(read_netcdf(self._file("mcmc", arm, source, point)))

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
        record = parse_record(path.read_text(encoding="utf-8"))
        if record["format"] != FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, from a later xhos. Upgrade xhos."
            )
    return Results(path.parent, record)

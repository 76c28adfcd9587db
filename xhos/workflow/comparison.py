"""The arms side by side, over the seeds of a sweep."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xhos.diagnostics.ranking import median_error, standings
from xhos.workflow.points import Point

#: From worst to best. An arm's verdict is the worst of its seeds'.
VERDICTS = ("fail", "uninformative", "inconclusive", "pass")


def groups(points: Sequence[Point], lost: bool = False) -> list[list[int]]:
    """The positions of the points that differ only by their seed.

    Those at which every arm failed count only with ``lost``.
    """
    found: dict[str, list[int]] = {}
    for position, point in enumerate(points):
        if point.arms or lost:
            found.setdefault(repr(point.unseeded), []).append(position)
    return list(found.values())


def _row(runs: Sequence[dict[str, Any]], source: str) -> dict[str, Any]:
    merits, checks = [run["sources"][source] for run in runs], [run["calibration"] for run in runs]
    verdicts = [check["verdict"] for check in checks]
    leaks = {check["verdict"] for run in runs for check in run.get("leaks", {}).values()}
    worst = min([*verdicts, *(leaks & set(VERDICTS))], key=VERDICTS.index)
    mock_errors = [median_error(m["fom_low"], m["fom_high"], m["observations"]) for m in merits]
    return {
        "foms": [merit["fom"] for merit in merits],
        # Seeds share the mocks, so the spread over seeds lacks the error of their median.
        "mock_error": float(np.mean(mock_errors)),
        "sd": {
            name: float(np.mean([merit["parameters"][name]["sd"] for merit in merits]))
            for name in merits[0]["parameters"]
        },
        # Seeds share the design, so their errors are not independent and are not reduced.
        "information_gain": float(np.mean([check["information_gain"] for check in checks])),
        "information_gain_error": float(np.mean([c["information_gain_error"] for c in checks])),
        "verdicts": verdicts,
        "verdict": "leak" if "leak" in leaks else worst,
    }


def _bias(biases: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The mean over seeds. Errors add their scatter to that of the mocks, which they share."""
    columns = {n: [bias[n] for bias in biases] for n in biases[0] if n != "parameters"}
    found = {name: float(np.mean(values)) for name, values in columns.items()}
    for name in ("tension", "shift") if len(biases) > 1 else ():
        found[f"{name}_error"] = float(
            np.hypot(found[f"{name}_error"], np.std(columns[name], ddof=1))
        )
    return found


def with_bias(verdict: str, shift: float, allowed: float) -> str:
    """An arm's ``verdict``, once its ``shift`` in posterior widths is held to the ``allowed``."""
    return "biased" if verdict == "pass" and shift > allowed else verdict


def ratio(row: dict[str, Any], base: dict[str, Any]) -> dict[str, float | None]:
    """Of two figures of merit, with their spreads in quadrature."""
    value = row["fom"] / base["fom"]
    if row["spread"] is None or base["spread"] is None:
        return {"ratio": value, "ratio_spread": None}
    relative = np.hypot(row["spread"] / row["fom"], base["spread"] / base["fom"])
    return {"ratio": value, "ratio_spread": float(value * relative)}


def comparison(
    points: Sequence[Point], entries: Sequence[dict[str, Any]], group: list[int]
) -> dict[str, Any]:
    """One table, from the ``entries`` of ``results.json`` at the positions ``group``."""
    lead = points[group[0]]
    source = next(iter(lead.arms[0].draws))
    runs = [entries[position]["arms"] for position in group]
    rows = {a.name: _row([r[a.name] for r in runs if a.name in r], source) for a in lead.arms}
    pair = lead.systematic
    threshold, allowed = (pair.threshold, pair.allowed_shift) if pair else (None, None)
    for name, row in rows.items():
        if allowed is not None and "bias" in runs[0][name]:
            for kind in (kind for kind in ("bias", "other_bias") if kind in runs[0][name]):
                row[kind] = _bias([run[name][kind] for run in runs if name in run])
            row["cut"] = runs[0][name].get("cut")
            row["verdict"] = with_bias(row["verdict"], row["bias"]["shift"], allowed)
    foms = {name: row["foms"] for name, row in rows.items()}
    passed = {name: row["verdict"] == "pass" for name, row in rows.items()}
    errors = {name: row["mock_error"] for name, row in rows.items()}
    for name, standing in standings(foms, passed, errors).items():
        rows[name] |= asdict(standing)
    for arm in lead.arms:
        against = arm.entry.against if arm.entry.against in rows else None
        rows[arm.name] |= {"against": against, "published": arm.entry.published}
        rows[arm.name] |= ratio(rows[arm.name], rows[against]) if against else {}
    areas = (row["bias"]["area_deg2"] for row in rows.values() if "bias" in row)
    where = {"sweep": lead.unseeded, "points": group, "source": source}
    limits = {"threshold": threshold, "allowed_shift": allowed}
    return where | {"area_deg2": next(areas, None), **limits, "arms": rows}


def slopes(tables: Sequence[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    """Each arm's power of the area in its figure of merit, if every table has its own area."""
    areas = [table["area_deg2"] for table in tables]
    if len(areas) < 2 or None in areas or len(set(areas)) < len(areas):
        return {}
    offsets = np.log(areas) - np.mean(np.log(areas))
    weights, found = offsets / np.sum(offsets**2), {}
    for name in (name for name in tables[0]["arms"] if all(name in t["arms"] for t in tables)):
        foms, spreads = ([t["arms"][name][key] for t in tables] for key in ("fom", "spread"))
        error = None if None in spreads else float(np.linalg.norm(weights * spreads / foms))
        found[name] = {"slope": float(weights @ np.log(foms)), "error": error}
    return found

"""The arms side by side, over the seeds of a sweep."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xhos.diagnostics.ranking import standings
from xhos.workflow.plan import Point

#: From worst to best. An arm's verdict is the worst of its seeds'.
_VERDICTS = ("fail", "uninformative", "inconclusive", "pass")


def groups(points: Sequence[Point]) -> list[list[int]]:
    """The positions of the points that differ only by their seed."""
    found: dict[str, list[int]] = {}
    for position, point in enumerate(points):
        found.setdefault(repr(point.unseeded), []).append(position)
    return list(found.values())


def _row(runs: Sequence[dict[str, Any]], source: str) -> dict[str, Any]:
    merits, checks = [run["sources"][source] for run in runs], [run["calibration"] for run in runs]
    verdicts = [check["verdict"] for check in checks]
    leaks = [
        name for run in runs for name, c in run.get("leaks", {}).items() if c["verdict"] == "leak"
    ]
    return {
        "foms": [merit["fom"] for merit in merits],
        "sd": {
            name: float(np.mean([merit["parameters"][name]["sd"] for merit in merits]))
            for name in merits[0]["parameters"]
        },
        # Seeds share the design, so their errors are not independent and are not reduced.
        "information_gain": float(np.mean([check["information_gain"] for check in checks])),
        "information_gain_error": float(np.mean([c["information_gain_error"] for c in checks])),
        "verdicts": verdicts,
        "verdict": "leak" if leaks else min(verdicts, key=_VERDICTS.index),
    }


def _ratio(row: dict[str, Any], base: dict[str, Any]) -> dict[str, float | None]:
    ratio = row["fom"] / base["fom"]
    if row["spread"] is None:
        return {"ratio": ratio, "ratio_spread": None}
    relative = np.hypot(row["spread"] / row["fom"], base["spread"] / base["fom"])
    return {"ratio": ratio, "ratio_spread": float(ratio * relative)}


def comparison(
    points: Sequence[Point], entries: Sequence[dict[str, Any]], group: list[int]
) -> dict[str, Any]:
    """One table, from the ``entries`` of ``results.json`` at the positions ``group``."""
    lead = points[group[0]]
    source = next(iter(lead.arms[0].draws))
    runs = [entries[position]["arms"] for position in group]
    rows = {a.name: _row([r[a.name] for r in runs if a.name in r], source) for a in lead.arms}
    foms = {name: row["foms"] for name, row in rows.items()}
    passed = {name: row["verdict"] == "pass" for name, row in rows.items()}
    for name, standing in standings(foms, passed).items():
        rows[name] |= asdict(standing)
    for arm in lead.arms:
        against = arm.entry.against
        rows[arm.name] |= {"against": against, "published": arm.entry.published}
        rows[arm.name] |= _ratio(rows[arm.name], rows[against]) if against else {}
    return {"sweep": lead.unseeded, "points": group, "source": source, "arms": rows}

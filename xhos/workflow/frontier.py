"""Figure of merit against bias for every strategy, and the one to recommend.

A strategy is an arm with its safe cut. It is chosen on the mocks that its search read, and scored
on the others.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from xhos.diagnostics import merit
from xhos.diagnostics.ranking import standings
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.diagnostics.survival import survival
from xhos.maps.redshifts import nz
from xhos.workflow.comparison import ratio
from xhos.workflow.engine.store import Store
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import chains

#: A sweep over one of these moves along each strategy's curve.
AIMS = ("aim", "systematic.aim")
#: A shift up to this many times another is the same bias, as each is known to 5% at best.
SAME_BIAS = 1.1
Strategy = dict[str, Any]


def _survives(point: Point, arm: Arm, clean: str) -> float | None:
    """The most that is left of the nearest shell in any band that loses a nulled channel."""
    names, source = [step.name for step in arm.chain], point.sources[clean]
    if not {"bnt", "cut"} <= set(names) or "nz" not in source.maps.coords:
        return None
    bands = chains.apply(
        arm.chain[: names.index("bnt") + 1], source.maps[:1], bool(source.observed)
    )
    for step in arm.chain[names.index("bnt") + 1 :]:
        if step.name not in (*chains.SPLITS, "cut"):
            break
        bands = step(bands)
    if "dropped" not in bands.coords:
        return None
    shares = survival(bands, nz(source.maps))
    return shares.where(bands["dropped"].any("channel")).max().item()


def _strategy(seeded: Sequence[Point], name: str, row: dict[str, Any], store: Store) -> Strategy:
    arms: list[Any] = [arm for point in seeded for arm in point.arms if arm.name == name]
    pair: Any = seeded[0].systematic
    cut, halves = SafeCut(store.read(arms[0].cut)), []
    for foms in (merit.fom(store.read(arm.draws[pair.clean])) for arm in arms):
        scoring = np.isin(foms["sample"], cut.unused)
        halves.append([np.median(foms[~scoring]), np.median(foms[scoring])])
    choosing, scored = np.transpose(halves)
    return {
        "arm": name,
        "cuts": cut.cuts,
        "cuts_itself": any(step.name == "cut" for step in arms[0].entry.steps),
        "features": row["cut"]["features"],
        "estimate": {n: row["cut"][n] for n in ("tension", "shift")} | {"fom": choosing.mean()},
        "fom": scored.mean(),
        "foms": scored.tolist(),
        "mock_error": row["mock_error"] * np.sqrt(2),  # from half the mocks
        "spread": scored.std(ddof=1) if len(scored) > 1 else None,
        "verdict": row["verdict"],
        "bias": row["bias"],
        "other_bias": row.get("other_bias"),
        "survives": _survives(seeded[0], arms[0], pair.clean),
    }


def _eligible(strategies: Sequence[Strategy], shift: float) -> list[Strategy]:
    """Those that pass their checks, with an estimated shift of at most ``shift`` widths."""
    return [s for s in strategies if s["verdict"] == "pass" and s["estimate"]["shift"] <= shift]


def _best(strategies: Sequence[Strategy], shift: float) -> Strategy | None:
    """The eligible strategy with the highest figure of merit, with the arms that it ``ties`` with.

    The highest of several is often so by chance. The test is on the mocks that the choice did not
    read. With one seed nothing can be told apart, so all tie.
    """
    if not (eligible := _eligible(strategies, shift)):
        return None
    best, ties = max(eligible, key=lambda strategy: strategy["estimate"]["fom"]), []
    for other in (strategy for strategy in eligible if strategy["arm"] != best["arm"]):
        pair = {"best": best, "other": other}
        foms, errors = ({n: s[key] for n, s in pair.items()} for key in ("foms", "mock_error"))
        if standings(foms, dict.fromkeys(pair, True), errors)["other"].rank != 2:
            ties.append(other["arm"])
    return best | {"ties": list(dict.fromkeys(ties))}


def _over(strategy: Strategy | None, base: Strategy | None) -> Strategy | None:
    """``strategy``, with its ratio to ``base`` if there is one."""
    return strategy and strategy | (ratio(strategy, base) if base else {"ratio": None})


def _lines(point: Point, strategy: Strategy) -> str:
    """The strategy as an entry under ``arms``."""
    arm = next(arm for arm in point.arms if arm.name == strategy["arm"])
    steps = [point.document.get(step.key) for step in arm.entry.steps]
    writer, lines = YAML(typ="safe", pure=True), []
    writer.default_flow_style, writer.width = True, 10**6
    for step in [*steps, *({"cut": cut} for cut in strategy["cuts"])]:
        writer.dump([step], text := io.StringIO())
        lines.append(f"    - {text.getvalue().strip()[1:-1]}")
    return "\n".join(["arms:", "  recommended:", *lines])


def frontiers(points: Sequence[Point], tables: Sequence[Any], store: Store) -> list[dict[str, Any]]:
    """One for each set of comparisons that differ only by their aim, and name a baseline."""
    sets: dict[str, list[int]] = {}
    for position, table in enumerate(tables):
        if (pair := points[table["points"][0]].systematic) and pair.baseline:
            others = {name: value for name, value in table["sweep"].items() if name not in AIMS}
            sets.setdefault(repr(others), []).append(position)

    found = []
    for positions in sets.values():
        distinct: dict[str, Strategy] = {}
        for position in positions:
            seeded = [points[i] for i in tables[position]["points"]]
            for name, row in tables[position]["arms"].items():
                if row.get("cut") and (key := repr((name, row["cut"]["cuts"]))) not in distinct:
                    distinct[key] = _strategy(seeded, name, row, store) | {"comparison": position}
        if not distinct:  # every arm with a cut has failed
            continue
        lead: Any = seeded[0].systematic
        strategies, table = list(distinct.values()), tables[positions[0]]
        base = _best([s for s in strategies if s["arm"] == lead.baseline], lead.allowed_shift)
        best = _best(strategies, lead.allowed_shift)
        level = base and _best(strategies, SAME_BIAS * base["estimate"]["shift"])
        found.append(
            {
                "sweep": {
                    name: value for name, value in table["sweep"].items() if name not in AIMS
                },
                "area_deg2": table["area_deg2"],
                "threshold": lead.threshold,
                "allowed_shift": lead.allowed_shift,
                "strategies": strategies,
                "baseline_arm": lead.baseline,
                "baseline": base,
                "recommended": _over(best, base),
                "at_the_same_bias": _over(level, base) if base else None,
                "lines": best and _lines(points[tables[best["comparison"]]["points"][0]], best),
            }
        )
    return found

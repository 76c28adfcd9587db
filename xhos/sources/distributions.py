"""One parameter's distribution, as priors and nuisances write it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from xhos import checks
from xhos.checks import InputError

FORMS = "(low, high), {mean, sd} with optional low and high, or a scipy.stats distribution"
#: The uncut end of a truncated Gaussian is stored as lying this many standard deviations out.
_OPEN_END = 30


def described(name: str, given: Any) -> dict[str, Any]:
    """Any way of writing a marginal, as the name and arguments of a SciPy distribution."""
    if isinstance(getattr(given, "dist", None), stats.rv_continuous):
        order = [*(given.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        values = {"loc": 0, "scale": 1} | dict(zip(order, given.args, strict=False)) | given.kwds
        return {"distribution": given.dist.name, "args": [float(values[key]) for key in order]}
    if isinstance(given, list | tuple | np.ndarray) and len(given) == 2:
        given = {"low": given[0], "high": given[1]}
    keys = set(given) if isinstance(given, Mapping) else set()
    if keys == {"distribution", "args"}:
        return {
            **given,
            "args": checks.finite(f"The prior of {name}", given["args"]).ravel().tolist(),
        }
    if keys != {"low", "high"} and keys - {"low", "high"} != {"mean", "sd"}:
        raise InputError(f"The prior of {name} must be {FORMS}, not {given!r}.")
    n = {"low": -math.inf, "high": math.inf} | {
        k: checks.number(f"{name}'s {k}", given[k]) for k in keys
    }
    if n["low"] >= n["high"] or n.get("sd", 1) <= 0:
        raise InputError(f"The prior of {name} needs low < high and sd > 0, not {given!r}.")
    if "mean" not in keys:
        return {"distribution": "uniform", "args": [n["low"], n["high"] - n["low"]]}
    if len(keys) == 2:
        return {"distribution": "norm", "args": [n["mean"], n["sd"]]}
    ends = [(n[end] - n["mean"]) / n["sd"] for end in ("low", "high")]
    ends = np.clip(ends, -_OPEN_END, _OPEN_END).tolist()
    return {"distribution": "truncnorm", "args": [*ends, n["mean"], n["sd"]]}


def written(marginal: Mapping[str, Sequence[float]]) -> str:
    """What ``described`` returns, as a user would type it.

    SciPy's own arguments mislead: a uniform distribution's are its start and its width.
    """
    family, arguments = str(marginal["distribution"]), list(marginal["args"])
    count = getattr(stats, family).numargs
    shapes, placing = arguments[:count], arguments[count:]
    loc, scale = [*placing, *(0.0, 1.0)[len(placing) :]]
    if family == "uniform":
        return f"({loc:.10g}, {loc + scale:.10g})"
    if family in ("norm", "truncnorm"):
        values = {"mean": loc, "sd": scale}
        for end, distance in zip(("low", "high"), shapes, strict=False):
            if abs(distance) < _OPEN_END:
                values[end] = loc + distance * scale
        return "{" + ", ".join(f"{key!r}: {value:.10g}" for key, value in values.items()) + "}"
    parts = [f"{shape:.10g}" for shape in shapes]
    if (loc, scale) != (0, 1):
        parts += [f"loc={loc:.10g}", f"scale={scale:.10g}"]
    return f"scipy.stats.{family}({', '.join(parts)})"


def frozen(name: str, marginal: Mapping[str, Any]) -> Any:
    family = getattr(stats, str(marginal["distribution"]), None)
    if isinstance(family, stats.rv_continuous) and 0 <= len(marginal["args"]) - family.numargs <= 2:
        found = family(*marginal["args"])
        if not np.isnan(found.support()).any():
            return found
    raise InputError(f"The prior of {name}, {marginal}, is no continuous scipy.stats distribution.")

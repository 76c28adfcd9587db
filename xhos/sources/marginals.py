"""One parameter's distribution, as priors and nuisances write it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from xhos import checks
from xhos.checks import InputError

FORMS = "(low, high), {mean, sd} with optional low and high, or a scipy.stats distribution"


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
    ends = [float(np.clip((n[end] - n["mean"]) / n["sd"], -30, 30)) for end in ("low", "high")]
    return {"distribution": "truncnorm", "args": [*ends, n["mean"], n["sd"]]}


def frozen(name: str, marginal: Mapping[str, Any]) -> Any:
    family = getattr(stats, str(marginal["distribution"]), None)
    if isinstance(family, stats.rv_continuous) and 0 <= len(marginal["args"]) - family.numargs <= 2:
        found = family(*marginal["args"])
        if not np.isnan(found.support()).any():
            return found
    raise InputError(f"The prior of {name}, {marginal}, is no continuous scipy.stats distribution.")

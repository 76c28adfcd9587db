"""The record of how an array was made: a JSON list of steps in its ``steps`` coordinate."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

from xhos.maps import labels

Step = dict[str, Any]


def steps(array: xr.DataArray) -> list[Step]:
    """The steps so far, oldest first."""
    return json.loads(labels.read(array, "steps").item()) if "steps" in array.coords else []


def written(record: list[Step]) -> str:
    return json.dumps(record, default=lambda values: values.tolist())


def noted(array: xr.DataArray, step: str, **settings: Any) -> xr.DataArray:
    """``array`` with one more step in its record."""
    text = written([*steps(array), {"step": step, **settings}])
    return labels.assign(array, {"steps": labels.text(text)})


def derived_channels(record: list[Step]) -> dict[str, list[str]]:
    """The cross maps that ``record`` made, and the two channels that each is made of."""
    crossings = (step["channels"] for step in record if step["step"] == "cross_maps")
    return {name: parents for made in crossings for name, parents in made.items()}


def has_cross_maps(maps: xr.DataArray) -> bool:
    """Whether any channel is a cross map."""
    return not derived_channels(steps(maps)).keys().isdisjoint(labels.channels(maps))


def digest(values: np.ndarray) -> str:
    """A short fingerprint of an array."""
    return hashlib.sha256(repr(values.shape).encode() + values.tobytes()).hexdigest()[:12]


class Keyed:
    """An array that can key a cache, by its digest."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._digest = digest(np.packbits(values) if values.dtype == bool else values), values.shape

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keyed) and self._digest == other._digest


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= 1e-5 * max(abs(a), abs(b))
    return a == b


def _essential(record: list[Step]) -> list[Step]:
    """``record`` with the footprint first, and demeaning only where it matters, in any place."""
    steps = [step for step in record if step["step"] != "demean"]
    steps.sort(key=lambda step: step["step"] != "footprint")
    demeaned = len(steps) < len(record) and any(step.get("coarse") for step in steps)
    return steps + [{"step": "demean"}] * demeaned


def difference(expected: list[Step], found: list[Step]) -> str | None:
    """The first difference between two records in words, or None if they agree."""
    expected, found = _essential(expected), _essential(found)
    wanted, given = ([step["step"] for step in record] for record in (expected, found))
    if wanted != given:
        return f"its steps are [{', '.join(given)}] instead of [{', '.join(wanted)}]"
    for want, have in zip(expected, found, strict=True):
        for key in want | have:
            if not _same(want.get(key), have.get(key)):
                return f"its {want['step']} has {key}={have.get(key)} instead of {want.get(key)}"
    return None

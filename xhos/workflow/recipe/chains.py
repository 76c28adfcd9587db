"""Chains of steps. A step is a method of the accessor, and its signature is its schema."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.accessor import all_steps
from xhos.checks import InputError
from xhos.maps.variables import each_variable
from xhos.summaries.edges import DEFAULT, freeze_settings, measured_edges
from xhos.workflow.engine.stamps import fingerprint
from xhos.workflow.recipe.document import Document, Key
from xhos.workflow.recipe.inputs import Inputs

STEPS = all_steps()
SPLITS = ("starlet", "filter_bank")
_LEAVE_MAPS = (*SPLITS, "cl", "compress", "moments", "measure", "gaussian", *DEFAULT)
_FREEZE = ("bins", "percentiles")


@dataclass(frozen=True)
class Step:
    """One call. ``freeze`` holds the settings of edges that are to come from training maps."""

    name: str
    arguments: dict[str, Any]
    digest: str
    freeze: dict[str, Any] | None
    document: Document
    key: Key

    def __call__(self, array: xr.DataArray, observed: bool = False) -> xr.DataArray:
        declaration = STEPS[self.name]
        if observed and declaration.observed:
            declaration = replace(declaration, function=declaration.observed)
        with self.document.at(self.key):
            return each_variable(array, declaration, **self.arguments)

    def frozen_edges(self, bands: xr.DataArray) -> xr.DataArray:
        """Compute this step's edges from training ``bands``, in this thread."""
        shared = {name: self.arguments[name] for name in ("sigma", "coarse")}
        with self.document.at(self.key):
            return measured_edges(
                bands, self.name, **(self.freeze or {}), **shared, scheduler="sync"
            )


def _signature(name: str) -> inspect.Signature:
    return STEPS[name].signature


def _freeze(document: Document, key: Key, statistic: str) -> tuple[dict[str, Any], np.ndarray]:
    """The settings of ``edges: frozen``, and as many stand-in edges for checking the chain."""
    settings: dict[str, Any] = {}
    with document.at(key):
        if isinstance(document.get(key), str):
            checks.choice("edges", document.get(key), ["frozen"])
        else:
            document.mapping(key, ["frozen"])
            settings = document.mapping((*key, "frozen"), _FREEZE)
        bins, _ = freeze_settings(statistic, **settings)
    return settings, np.linspace(-1, 1, bins + 1)


def _even(document: Document, key: Key) -> np.ndarray:
    """The edges that ``{even: [low, high, bins]}`` stands for."""
    with document.at(key):
        values = checks.finite("even", document.mapping(key, ["even"])["even"])
        if values.shape != (3,):
            raise InputError("even takes the lowest edge, the highest, and the number of bins.")
        return np.linspace(
            values[0], values[1], checks.integer("The number of bins", values[2], 1, 10**4) + 1
        )


def _is_on(document: Document, key: Key) -> bool:
    """Whether the step at ``key`` is to run, by its ``when``."""
    when = document.get(key).get("when", True)
    if isinstance(when, str) and when.lower() in ("no", "off", "none", "false"):
        raise document.error(
            (*key, "when"), f"{when!r} is only a word here. Write false to skip the step."
        )
    return when is not None and when is not False


def _step(document: Document, key: Key, inputs: Inputs) -> Step | None:
    item = document.get(key)
    names = [name for name in item if name != "when"] if isinstance(item, dict) else [item]
    if len(names) != 1 or not isinstance(names[0], str):
        raise document.error(
            key,
            f"a step is a name, or one name with its arguments, not {item!r}. "
            "Start each step with a dash, and indent its arguments below its name.",
        )
    name = names[0]
    if name not in STEPS:
        raise document.error(key, f"there is no step {name!r}. {checks.suggestion(name, STEPS)}")
    signature = _signature(name)
    values: dict[str, Any] = {}
    identity: dict[str, Any] = {}
    if isinstance(item, dict):
        for given in document.mapping((*key, name)):
            with document.at((*key, name, given)):
                checks.arguments(name, signature, (), {given: None}, partial=True)
        if not _is_on(document, key):
            document.set_aside((*key, name), f"'when' turns off the step {name}")
            return None
        values, identity = inputs.arguments(document, (*key, name))
    with document.at(key):
        values = checks.arguments(name, signature, (), values)
    digest, freeze = fingerprint(name, values | identity), None
    if isinstance(values.get("edges"), dict) and "even" in values["edges"]:
        values["edges"] = _even(document, (*key, name, "edges"))
    elif name in DEFAULT and isinstance(values["edges"], str | dict):
        freeze, values["edges"] = _freeze(document, (*key, name, "edges"), name)
    return Step(name, values, digest, freeze, document, key)


def parse_chain(document: Document, key: Key, inputs: Inputs) -> list[Step]:
    """The steps listed at ``key``. Lists within it are spliced in, and empty items skipped."""
    items = document.get(key)
    if items is None:
        return []
    if isinstance(items, list):
        return [
            step for i in range(len(items)) for step in parse_chain(document, (*key, i), inputs)
        ]
    step = _step(document, key, inputs)
    return [] if step is None else [step]


def on_maps(chain: Sequence[Step]) -> list[Step]:
    """The steps of ``chain`` before its maps become bands or a summary."""
    return [*itertools.takewhile(lambda step: step.name not in _LEAVE_MAPS, chain)]


def to_bands(chain: Sequence[Step]) -> list[Step]:
    """The steps of ``chain`` up to its bands; none if it makes no bands."""
    steps = list(chain[: len(on_maps(chain)) + 1])
    return steps if steps and steps[-1].name in SPLITS else []


def apply(
    chain: Sequence[Step],
    maps: xr.DataArray,
    observed: bool = False,
    edges: Mapping[int, xr.DataArray] | None = None,
) -> xr.DataArray:
    """Run ``chain``, with frozen ``edges`` by the position of their step."""
    for position, step in enumerate(chain):
        if edges and position in edges:
            step = replace(step, arguments=step.arguments | {"edges": edges[position]})
        maps = step(maps, observed)
    return maps

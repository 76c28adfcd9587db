"""Finding a recipe, and resolving its settings, overrides and sweep into plain documents."""

import copy
import itertools
import json
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xhos import checks
from xhos.checks import InputError
from xhos.files import PathLike, shipped
from xhos.sources.paths import MissingFileError, existing, read_text
from xhos.workflow import document as yaml
from xhos.workflow.document import Document, Key, Origin

SECTIONS = (
    "description",
    "settings",
    "presets",
    "sources",
    "prepare",
    "arms",
    "inference",
    "systematic",
    "survey",
    "blind",
    "cluster",
    "sweep",
)
MAX_SWEEP = 1000
#: The value of a setting that the user has to give.
REQUIRED = "???"
#: The one choice of a preset that applies whenever its setting has a value.
ANY = "any"
_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)")


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}


def list_recipes() -> dict[str, str]:
    """The recipes that ship with xhos, with their descriptions."""
    return {name: yaml.read(path, Path()).data["description"] for name, path in _shipped().items()}


def _find(recipe: PathLike) -> tuple[Path, Path]:
    """The recipe's file, and the folder that its relative paths start from."""
    path = Path(recipe).expanduser()
    if not path.is_file() and str(recipe) in _shipped():
        return _shipped()[str(recipe)], Path()
    if not path.is_file() and not path.suffix:
        raise MissingFileError(
            f"There is no recipe {str(recipe)!r}. {checks.suggestion(recipe, _shipped())}"
        )
    return existing(path), path.parent


def recipe_text(recipe: PathLike) -> str:
    """A recipe as it is written."""
    return read_text(_find(recipe)[0], yaml.MAX_BYTES).rstrip()


def parse_override(text: str) -> tuple[str, Any]:
    """``KEY=VALUE`` from the command line. VALUE is YAML, or else plain text such as a glob."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, not {text!r}.")
    if value.startswith("*") or re.match(r"\{\w+\}.", value):
        return key.strip(), value
    return key.strip(), yaml.parse(value, f"--set {key}", Path(), numbered=False).data


def _locate(document: Document, name: str) -> Key:
    """The path of keys that a setting's name, or a dotted path, stands for."""
    settings = document.mapping(("settings",))
    parts = ["settings"] * (name.split(".")[0] in settings) + name.split(".")
    if parts[0] not in SECTIONS or (
        parts[0] == "settings" and parts[1:2] and parts[1] not in settings
    ):
        raise InputError(
            f"The recipe has no setting {name!r}. {checks.suggestion(name, [*settings, *SECTIONS])}"
        )
    key: Key = ()
    for part in parts:
        here = document.get(key)
        if isinstance(here, list):
            steps = [next(iter(item), "") if isinstance(item, dict) else str(item) for item in here]
            if part.isdecimal() and int(part) < len(here):
                key += (int(part),)
            else:
                key += (steps.index(checks.choice(f"In {name}, the step", part, steps)), part)
        elif isinstance(here, dict | None):
            key += (part,)
        else:
            raise InputError(f"{name} reaches inside {here!r}, which has no parts. Set it whole.")
        if isinstance(key[-2:][0], int) and isinstance(bare := document.get(key[:-1]), str):
            document.get(key[:-2])[key[-2]] = {bare: None}  # a step written without arguments
    return key


def _place(document: Document, key: Key, value: Document) -> None:
    parent = document.data
    for part in key[:-1]:
        if isinstance(parent, dict) and parent.get(part) is None:
            parent[part] = {}
        parent = parent[part]
    parent[key[-1]] = copy.deepcopy(value.data)
    document.origins = {k: origin for k, origin in document.origins.items() if k[: len(key)] != key}
    document.origins |= {(*key, *k): origin for k, origin in value.origins.items()}


def _choose_presets(document: Document, names: Collection[str], given: set[str]) -> None:
    """Apply what the values of the settings ``names`` stand for, except to those ``given``."""
    settings = document.mapping(("settings",))
    given = {name.removeprefix("settings.").split(".")[0] for name in given}
    for name in (name for name in document.mapping(("presets",), settings) if name in names):
        choices = list(document.mapping(("presets", name)))
        with document.at(("settings", name)):
            if choices == [ANY]:
                chosen = None if settings[name] is None else ANY
            else:
                chosen = checks.choice(name, settings[name], choices)
        for choice in choices:
            changed = document.mapping(("presets", name, choice), settings)
            for setting in changed.keys() - given if choice == chosen else ():
                value = document.part(("presets", name, choice, setting))
                _place(document, ("settings", setting), value)


def _substitute(document: Document) -> None:
    """Replace each value ``$name`` by that setting."""
    settings = document.mapping(("settings",))
    if missing := [name for name, value in settings.items() if value == REQUIRED]:
        flags = " ".join(f"--set {name}=…" for name in missing)
        raise document.error(("settings", missing[0]), f"this recipe needs {flags}")
    values = {name: document.part(("settings", name)) for name in settings}
    waiting: list[tuple[Key, Any]] = [((s,), document.get((s,))) for s in SECTIONS[3:-1]]
    count = 0
    while waiting:
        key, value = waiting.pop()
        count += 1
        if len(key) > 2 * yaml.MAX_DEPTH or count > yaml.MAX_VALUES:
            raise document.error(
                key, "settings refer to each other without end, or grow too large."
            )
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*key, part), item) for part, item in items]
        elif isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
            if match[1] not in values:
                raise document.error(
                    key, f"there is no setting {value}. {checks.suggestion(match[1], values)}"
                )
            parent = document.get(key[:-1])
            parent[key[-1]] = copy.deepcopy(values[match[1]].data)
            document.origins |= {
                (*key, *k): origin for k, origin in values[match[1]].origins.items()
            }
            count += len(values[match[1]].origins)
            waiting.append((key, parent[key[-1]]))


def label(value: Any) -> Any:
    """A swept value as a coordinate label: a number, or text."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        return value
    return json.dumps(value)


@dataclass(frozen=True)
class Recipe:
    """A recipe's text, and its resolved document at each point of its sweep."""

    name: str
    text: str
    description: str
    overrides: dict[str, Any]
    sweep: dict[str, list[Any]]
    points: list[tuple[dict[str, Any], Document]]


def _sweep(document: Document) -> dict[str, list[Any]]:
    sweep = {}
    for name, values in document.mapping(("sweep",)).items():
        if (match := _REFERENCE.fullmatch(str(values))) and match[1] in document.mapping(
            ("settings",)
        ):
            _place(document, ("sweep", name), document.part(("settings", match[1])))
            values = document.get(("sweep", name))
        if not isinstance(values, list) or not values:
            raise document.error(
                ("sweep", name), f"the sweep over {name} must be a list of values."
            )
        names = [label(value) for value in values]
        sweep[name] = (
            names if all(isinstance(n, int | float) for n in names) else [*map(str, names)]
        )
        if len(set(sweep[name])) < len(names):
            raise document.error(
                ("sweep", name), f"the sweep over {name} repeats a value. Keep one."
            )
    if (size := math.prod(map(len, sweep.values()))) > MAX_SWEEP:
        raise document.error(
            ("sweep",), f"the sweep has {size:,} points; the limit is {MAX_SWEEP:,}."
        )
    return sweep


def _plain(value: Any) -> Any:
    """A Python override as YAML would hold it."""

    def convert(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist") or hasattr(item, "to_dict"):
            return item.tolist() if hasattr(item, "tolist") else item.to_dict()
        raise InputError(f"An override must be a plain value, a path or an array, not {item!r}.")

    return json.loads(json.dumps(value, default=convert))


def _override(document: Document, overrides: Mapping[str, Any]) -> None:
    for name, value in overrides.items():
        if name in document.mapping(("sweep",)):
            del document.data["sweep"][name]
        whole = ("sweep", name.removeprefix("sweep.")) if name.startswith("sweep.") else None
        given = Document(value, {(): Origin(f"--set {name}", Path())})
        _place(document, whole or _locate(document, name), given)


def load(recipe: PathLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a shipped recipe by name, or any recipe by path."""
    path, folder = _find(recipe)
    document = yaml.read(path, folder)
    if not document.mapping((), SECTIONS):
        raise document.error((), "the recipe is empty. It needs sources and arms.")
    overrides = _plain(dict(overrides or {}))
    presets = document.mapping(("presets",))
    choices = {name: value for name, value in overrides.items() if name in presets}
    _override(document, choices)
    fixed = [name for name in presets if name not in document.mapping(("sweep",))]
    _choose_presets(document, fixed, set(choices))
    _override(document, overrides)

    sweep, points = _sweep(document), []
    for indices in itertools.product(*(range(len(values)) for values in sweep.values())):
        point = Document(copy.deepcopy(document.data), dict(document.origins))
        for name, index in zip(sweep, indices, strict=True):
            with document.at(("sweep", name)):
                _place(point, _locate(point, name), document.part(("sweep", name, index)))
        _choose_presets(point, sweep, {*overrides, *sweep})
        _substitute(point)
        points.append(({n: sweep[n][i] for n, i in zip(sweep, indices, strict=True)}, point))
    text = recipe_text(path)
    return Recipe(
        path.stem, text, str(document.get(("description",)) or ""), overrides, sweep, points
    )

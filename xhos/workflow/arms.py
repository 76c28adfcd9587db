"""The entries under ``arms``, and what keeps a comparison of them fair."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xhos import checks
from xhos.checks import InputError
from xhos.inference.neural.fitting import checked_settings
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.chains import Step
from xhos.workflow.recipe.document import Document, Key
from xhos.workflow.recipe.inputs import Inputs

KEYS = ("steps", "join", "safe", "compressor", "training", "seeds", "against", "published")
#: What an arm may set for its own compressor. The flow and the split are the same for all.
OWN_TRAINING = (
    "hidden",
    "network",
    "summaries",
    "batch",
    "learning_rate",
    "weight_decay",
    "max_steps",
    "patience",
)
PUBLISHED = ("fom", "ratio", "tension", "lmax", "slope")
_SHARED_STEPS = ("add_noise", "assign_noise", "mask")


@dataclass(frozen=True)
class Entry:
    """An arm as it is written. ``fit`` holds its own arguments of ``.hos.fit``."""

    steps: list[Step]
    join: list[str] = field(default_factory=list)
    safe: dict[str, Any] | None = None  # the arguments of a search for a safe cut
    fit: dict[str, Any] = field(default_factory=dict)
    seeds: int | None = None
    against: str | None = None
    published: dict[str, float] = field(default_factory=dict)


def _steps(document: Document, key: Key, inputs: Inputs) -> list[Step]:
    steps = chains.parse_chain(document, key, inputs)
    if any(step.name == "patches" for step in steps):
        raise document.error(key, "patches makes new samples, for all arms. Move it to prepare.")
    return steps


def _own_fit(document: Document, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    key = ("arms", name, "training")
    fit = {n: value for n, value in document.mapping(key).items() if value is not None}
    for setting in fit:
        if setting not in OWN_TRAINING:
            raise document.error(
                (*key, setting),
                f"an arm cannot set {setting}: all arms share one flow and one split, which "
                f"inference.training sets. {checks.suggestion(setting, OWN_TRAINING)}",
            )
    with document.at(("arms", name)):
        checked_settings(given.get("compressor", "vmim"), "maf", 0, fit)
    return fit | {n: given[n] for n in ("compressor",) if n in given}


def _published(document: Document, key: Key) -> dict[str, float]:
    """Each figure is a number, or numbers by the value of a setting: ``{at: $area, 2000: 1.5}``."""
    found = {}
    for figure, value in document.mapping(key, PUBLISHED).items():
        if isinstance(value, dict):
            if document.setting_at((*key, figure, "at")):
                document.set_aside((*key, figure, "at"), "it only picks a published figure")
            value = value.get(str(value.get("at")))
        if value is not None:
            found[figure] = checks.number(figure, value)
    return found


def _safe(document: Document, key: Key) -> dict[str, Any] | None:
    if document.get(("systematic",)) is None:
        raise InputError("safe needs a systematic section, which says what to be safe from.")
    if isinstance(document.get(key), dict):
        return document.mapping(key, ["channel", "snr"])
    return {} if checks.flag("safe", document.get(key)) else None


def _entry(document: Document, name: str, inputs: Inputs) -> Entry:
    key = ("arms", name)
    given = document.get(key)
    if not isinstance(given, dict) or given.keys() & chains.STEPS.keys():
        return Entry(_steps(document, key, inputs))
    given = document.mapping(key, KEYS)
    if document.get(("inference",)) is None:
        for setting in (name for name in document.named(key) if name not in ("steps", "join")):
            if "inference" not in document.data:
                raise document.error((*key, setting), f"{setting} needs inference. Add that.")
            document.set_aside((*key, setting), "the run has no inference")
    names = document.named(("arms",))
    earlier, others = names[: names.index(name)], [other for other in names if other != name]
    rules = {
        "join": lambda v: [
            checks.choice("An arm above", n, earlier) for n in checks.names("join", v)
        ],
        "seeds": lambda v: checks.integer("seeds", v, 1),
        "against": lambda v: checks.choice("against", v, others),
        "published": lambda _: _published(document, (*key, "published")),
        "safe": lambda _: _safe(document, (*key, "safe")),
    }
    checked = {}
    for setting, rule in rules.items():
        if given.get(setting) is not None:
            with document.at((*key, setting)):
                checked[setting] = rule(given[setting])
    steps = _steps(document, (*key, "steps"), inputs)
    if checked.get("join") and (steps or checked.get("safe") is not None):
        raise document.error(key, "an arm that joins others has no steps or cuts of its own.")
    return Entry(steps, fit=_own_fit(document, name, given), **checked)


def entries(document: Document, inputs: Inputs) -> dict[str, Entry]:
    """Every arm. With inference, all must read the same noisy, masked maps."""
    found = {name: _entry(document, name, inputs) for name in document.named(("arms",))}
    own = {
        name: [step.digest for step in entry.steps if step.name in _SHARED_STEPS]
        for name, entry in found.items()
        if not entry.join
    }
    first = next(iter(own))
    for name in own if document.get(("inference",)) else ():
        if own[name] != own[first]:
            raise document.error(
                ("arms", name),
                f"{name} and {first} get other noise or masks, so their posteriors cannot be "
                "compared. Move those steps to prepare, and sweep over their settings.",
            )
    return found

"""A recipe's ``blind`` section, and what keeps a folder blind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xhos.checks import InputError
from xhos.diagnostics.blinding import Key
from xhos.inference.priors.prior import Prior
from xhos.workflow.engine.store import Store
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Source

#: Where ``xhos unblind`` writes, in a run's folder.
UNBLINDED = "unblinded"


@dataclass
class Blind:
    """The file of the key, and the key once the prior is known."""

    path: Path
    key: Key

    def cover(self, prior: Prior) -> Key:
        self.key = self.key.covering(prior)
        return self.key


def blind(
    document: Document, sources: dict[str, Source], inference: Any, keys: dict[Path, Blind]
) -> Blind | None:
    """The section, checked. ``keys`` holds those of the sweep's other points."""
    at = ("blind", "key")
    for key in (at, ("settings", str(document.setting_at(at)))):
        if key in document.blanks and not document.origin(key).where.startswith("--set"):
            raise document.error(key, "the key is left empty. Name its file, or write null.")
    if (name := document.mapping(("blind",), ["key"]).get("key")) is None:
        return None
    with document.at(at):
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"key must be the path of a file, not {name!r}.")
        observed = [own for own, source in sources.items() if source.observed]
        if not inference or not observed or inference["train"] in observed:
            raise InputError("blinding needs inference, and a source with observed: true.")
        paired = [document.get(("systematic", role)) for role in ("clean", "contaminated", "other")]
        if twins := [source for source in observed if source in paired]:
            raise InputError(
                f"{twins[0]} is observed, and so would be blinded, but the systematic needs its "
                "true posterior. Measure the systematic in a run without a key."
            )
        path = (document.origin(at).folder / Path(name).expanduser()).resolve()
        if path not in keys:
            keys[path] = Blind(path, Key.read(path) if path.exists() else Key.new())
        return keys[path]


def guard(store: Store, blinds: list[Blind | None]) -> None:
    """Raise if this run would put a key beside its results, or mix blinded with true ones."""
    if len({own and own.path for own in blinds}) > 1:
        raise InputError("All points of a sweep must be blinded with one key, or none be.")
    if (own := blinds[0]) and own.path.is_relative_to(store.root.resolve()):
        raise InputError(f"The key would be shared with the results. Keep it outside {store.root}.")
    held = store.blinding()
    if own and held != own.key.fingerprint and (held or store.has_stages()):
        raise InputError(
            f"{store.root} holds a run that has {'another' if held else 'no'} key, and so may hold "
            "true results. Name that run's key in blind.key, or give --out another folder."
        )
    if held and not own and not any((store.root / UNBLINDED).glob("*/record.json")):
        raise InputError(
            f"{store.root} holds a blinded run, and this one has no key. Name that run's key in "
            "blind.key, unblind it with xhos unblind, or give --out another folder."
        )

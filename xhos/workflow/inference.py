"""A recipe's ``inference`` section."""

import inspect
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.diagnostics.draws import derive
from xhos.inference.neural.fitting import checked_settings
from xhos.inference.neural.settings import Training
from xhos.workflow.recipe.document import Document
from xhos.workflow.recipe.inputs import Source

#: Results call the held-out cosmologies of the training source by this name.
TEST = "test"
INFERENCE: dict[str, Any] = {
    "train": None,
    "parameters": None,
    "prior": None,
    "within_design": False,
    "compressor": "vmim",
    "flow": "maf",
    "seed": 0,
    "training": {},
    "draws": 2000,
    "derived": [],
    "leaks": True,
    "fisher": [],
}


def inference_settings(document: Document, sources: dict[str, Source]) -> dict[str, Any] | None:
    """The section with its defaults, checked; None if there is none."""
    if document.get(("inference",)) is None:
        return None
    settings = INFERENCE | document.mapping(("inference",), INFERENCE)
    training = document.mapping(("inference", "training"), inspect.signature(Training).parameters)
    rules = {
        "train": lambda v: checks.choice("inference.train", v, list(sources)),
        "parameters": lambda v: checks.names("inference.parameters", v),
        "derived": lambda v: checks.names("derived", v or []),
        "within_design": lambda v: checks.flag("within_design", v),
        "leaks": lambda v: checks.flag("leaks", v),
        "fisher": lambda v: [
            checks.choice("An arm for fisher", name, list(document.mapping(("arms",))))
            for name in checks.names("fisher", v or [])
        ],
        "draws": lambda v: checks.integer("draws", v, 100, 10**6),
        "seed": lambda v: checks.integer("seed", v),
        "compressor": lambda v: checked_settings(v, "maf", 0, {}) and v,
        "flow": lambda v: checked_settings(None, v, 0, {}) and v,
        "training": lambda _: checked_settings(None, "maf", 0, training) and training,
    }
    for name, rule in rules.items():
        with document.at(("inference", name)):
            settings[name] = rule(settings[name])
    if not settings["parameters"]:
        raise document.error(("inference", "parameters"), "name one or more parameters to infer.")
    if training.get("test") == 0:
        raise document.error(
            ("inference", "training", "test"), "test must be above 0, for calibration."
        )
    with document.at(("inference", "derived")):
        names = settings["parameters"]
        derive(
            xr.DataArray(np.ones((1, len(names))), {"parameter": names}, ("draw", "parameter")),
            *settings["derived"],
        )

    for name, source in sources.items():
        if name == TEST:
            raise document.error(
                ("sources", name), f"{TEST!r} names the held-out mocks. Rename this source."
            )
        if name != settings["train"] and source.from_files and source.observed is None:
            raise document.error(
                ("sources", name),
                f"say whether {name!r} already holds shape noise (observed: true), "
                "or is a noiseless simulation (observed: false).",
            )
    return settings

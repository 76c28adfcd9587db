"""The settings of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass

from xhos import checks
from xhos.checks import InputError

COMPRESSORS = ("vmim", "mse", None)
FLOWS = ("maf",)


@dataclass(frozen=True)
class Training:
    """Settings for ``fit``. The defaults suit a few hundred to a few thousand cosmologies.

    ``hidden`` and ``summaries`` size the compressor; ``flow_layers`` and ``flow_hidden`` the flow.
    ``weight_decay`` shrinks the compressor's first layer, in proportion to features per sample.
    After ``patience`` steps with no better validation loss, training slows down twice, then stops.
    ``validation`` and ``test`` are the shares of cosmologies that choose the checkpoint, and that
    are kept for calibration.
    """

    hidden: Sequence[int] = (32, 64, 64)
    summaries: int = 10
    flow_layers: int = 5
    flow_hidden: Sequence[int] = (50, 50)
    batch: int = 256
    learning_rate: float = 2e-3
    weight_decay: float = 70.0
    max_steps: int = 20_000
    patience: int = 400
    validation: float = 0.1
    test: float = 0.15

    def __post_init__(self) -> None:
        checked = {
            "summaries": checks.integer("summaries", self.summaries, 1, 1024),
            "flow_layers": checks.integer("flow_layers", self.flow_layers, 1, 64),
            "batch": checks.integer("batch", self.batch, 1, 65_536),
            "max_steps": checks.integer("max_steps", self.max_steps, 1),
            "patience": checks.integer("patience", self.patience, 1),
            "learning_rate": checks.number("learning_rate", self.learning_rate, 1e-8, 1),
            "weight_decay": checks.number("weight_decay", self.weight_decay, 0, 1e4),
            "validation": checks.number("validation", self.validation, 0.01, 0.45),
            "test": checks.number("test", self.test, 0, 0.5),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for name in ("hidden", "flow_hidden"):
            widths = getattr(self, name)
            if not isinstance(widths, list | tuple) or not 1 <= len(widths) <= 32:
                raise InputError(f"{name} must list 1 to 32 layer widths, not {widths!r}.")
            object.__setattr__(self, name, tuple(checks.integer(name, w, 1, 8192) for w in widths))

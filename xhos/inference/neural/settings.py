"""The settings of a training run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xhos import checks
from xhos.checks import InputError

COMPRESSORS = ("vmim", "mse", "linear", None)
#: What stands in for any of them in a suite with few cosmologies.
PRINCIPAL_AXES = "principal axes"
FLOWS = ("maf", "realnvp", "spline")
#: The networks that read maps, and their default learning rates.
NETWORKS = {"cnn": 6e-3, "resnet18": 5e-4}
#: A batch of maps is standardised by itself, which takes at least this many.
MIN_MAP_BATCH = 8


@dataclass(frozen=True)
class Training:
    """Settings for ``fit``. The defaults suit a few hundred to a few thousand cosmologies.

    ``hidden`` and ``summaries`` size the compressor, and ``network`` is what reads maps.
    ``flow_layers`` counts the flow's inner layers and ``flow_hidden`` sizes them. ``refit`` trains
    it anew once the compressor is frozen. ``ensemble`` pools that many trainings on one split.
    ``weight_decay`` shrinks the layer that reads a vector, in proportion to features per sample.
    After ``patience`` steps with no better validation loss, training slows down twice, then stops.
    ``validation`` and ``test`` are the shares of cosmologies that choose the checkpoint, and that
    are kept for calibration. The defaults of ``batch``, ``learning_rate`` and ``patience`` depend
    on the network.
    """

    hidden: Sequence[int] = (32, 64, 64)
    network: str = "cnn"
    summaries: int = 10
    flow_layers: int = 5
    flow_hidden: Sequence[int] = (50, 50)
    refit: bool = False
    ensemble: int = 1
    batch: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 70.0
    max_steps: int = 20_000
    patience: int | None = None
    validation: float = 0.1
    test: float = 0.15

    def __post_init__(self) -> None:
        checked = {
            "network": checks.choice("network", self.network, list(NETWORKS)),
            "summaries": checks.integer("summaries", self.summaries, 1, 1024),
            "flow_layers": checks.integer("flow_layers", self.flow_layers, 0, 64),
            "refit": checks.flag("refit", self.refit),
            "ensemble": checks.integer("ensemble", self.ensemble, 1, 64),
            "max_steps": checks.integer("max_steps", self.max_steps, 1),
            "weight_decay": checks.number("weight_decay", self.weight_decay, 0, 1e4),
            "validation": checks.number("validation", self.validation, 0.01, 0.45),
            "test": checks.number("test", self.test, 0, 0.5),
        }
        if self.batch is not None:
            checked["batch"] = checks.integer("batch", self.batch, 1, 65_536)
        if self.learning_rate is not None:
            checked["learning_rate"] = checks.number("learning_rate", self.learning_rate, 1e-8, 1)
        if self.patience is not None:
            checked["patience"] = checks.integer("patience", self.patience, 1)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for name in ("hidden", "flow_hidden"):
            widths = getattr(self, name)
            if not isinstance(widths, list | tuple) or not 1 <= len(widths) <= 32:
                raise InputError(f"{name} must list 1 to 32 layer widths, not {widths!r}.")
            object.__setattr__(self, name, tuple(checks.integer(name, w, 1, 8192) for w in widths))

    def pace(self, pixels: int | None = None) -> "Pace":
        """For the layers that read maps of so many ``pixels``, or else for a vector."""
        if pixels is None:
            defaults = 256, 2e-3, 400
        elif self.batch is not None and self.batch < MIN_MAP_BATCH:
            raise InputError(f"batch must be at least {MIN_MAP_BATCH} for maps, not {self.batch}.")
        else:
            defaults = min(64, max(2**21 // pixels, MIN_MAP_BATCH)), NETWORKS[self.network], 3000
        batch, rate, patience = defaults
        return Pace(
            self.batch or batch,
            self.learning_rate or rate,
            self.patience or patience,
            self.max_steps,
            50 if pixels is None else 250,
        )


@dataclass(frozen=True)
class Pace:
    """How one phase of training runs. ``round`` is the steps between two validations."""

    batch: int
    learning_rate: float
    patience: int
    max_steps: int
    round: int


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network.

    ``shape`` is (feature) or (y, x, plane). ``bounds`` has each parameter's ends in the flow's
    coordinates, and is None for the flows of format 1, which have no layer for them.
    """

    shape: tuple[int, ...]
    parameters: int
    compressor: str | None
    flow: str
    settings: Training
    bounds: tuple[tuple[float, float], ...] | None

    @property
    def reads_maps(self) -> bool:
        return len(self.shape) > 1

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def summaries(self) -> int:
        chosen = self.settings.summaries
        sizes = {"vmim": chosen, PRINCIPAL_AXES: chosen, None: self.shape[0]}
        return sizes.get(self.compressor, self.parameters)

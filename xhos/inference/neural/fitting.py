"""From labelled training vectors or maps to a posterior."""

import hashlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.files import PathLike
from xhos.inference.design import TRAINING, VALIDATION, Design
from xhos.inference.features import Features
from xhos.inference.neural import planes, splits
from xhos.inference.neural.ensemble import Ensemble
from xhos.inference.neural.inputs import Inputs, Task, as_samples, from_maps, from_vectors
from xhos.inference.neural.networks.checkpoints import Checkpoints
from xhos.inference.neural.posterior import Posterior
from xhos.inference.neural.settings import (
    COMPRESSORS,
    FLOWS,
    PRINCIPAL_AXES,
    Architecture,
    Training,
)
from xhos.inference.neural.small_suites import ENOUGH_COSMOLOGIES
from xhos.maps import alterations
from xhos.maps.geometry.grids import geometry
from xhos.summaries.vectors import vector

if TYPE_CHECKING:
    from xhos.inference.neural.networks.training import Member


def checked_settings(
    compressor: str | None, flow: str, seed: int, training: dict[str, Any]
) -> Training:
    """The training settings, once every choice is known to be valid."""
    checks.choice("compressor", compressor, COMPRESSORS)
    checks.choice("flow", flow, FLOWS)
    checks.integer("seed", seed)
    return Training(**checks.arguments("fit", inspect.signature(Training), (), training))


def _warn_of_unused(compressor: str | None, settings: Training) -> None:
    """Name the choices that have no effect on a small suite."""
    chosen = ("hidden", "weight_decay", "refit")
    unused = [name for name in chosen if getattr(settings, name) != getattr(Training, name)]
    if compressor != "vmim":
        unused.append(f"compressor={compressor!r}")
    if unused:
        warnings.warn(
            f"With under {ENOUGH_COSMOLOGIES} cosmologies for training and validation, fit "
            "emulates the features along their principal axes, and does not use "
            f"{checks.listing(unused)}.",
            stacklevel=4,
        )


def _identity(architecture: Architecture, seed: int, task: Task, inputs: Inputs) -> str:
    digest = hashlib.sha256(repr((architecture, seed, inputs.features)).encode())
    for values in (task.theta, task.design.weights, task.train, inputs.validation.x):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def fit(
    x: xr.DataArray,
    parameters: str | Sequence[str],
    prior: Any = None,
    compressor: str | None = "vmim",
    flow: str = "maf",
    seed: int = 0,
    prepare: Callable[[xr.DataArray], xr.DataArray] | None = None,
    checkpoint: PathLike | None = None,
    **training: Any,
) -> Posterior:
    """Train a posterior on vectors or maps whose ``parameters`` are coordinates on ``sample``.

    ``prior`` is an ``xhos.Prior`` or a mapping of its marginals; without one, the design is the
    prior. ``compressor`` is "vmim", "mse", "linear" or None, and ``flow`` "maf", "realnvp" or
    "spline". ``training`` takes the fields of ``xhos.Training``. A suite with under 100
    cosmologies for training and validation is emulated, in place of any ``compressor``.

    Maps are flipped or rotated at random, and then go through the function ``prepare``, where
    they get new noise each time. With a ``checkpoint`` folder, the same call resumes.
    """
    settings, seed = checked_settings(compressor, flow, seed, training), int(seed)
    if not (prepare is None or (callable(prepare) and planes.are_maps(x))):
        raise InputError(
            "prepare is for training on maps, and must be a function of them, as in "
            "lambda maps: maps.hos.add_noise(0.26, 10, seed=1)."
        )
    if planes.are_maps(x):
        if compressor not in ("vmim", "mse"):
            raise InputError('Maps need a compressor that is a network: "vmim" or "mse".')
        settings.pace(int(np.prod(geometry(x).shape)))
        x = alterations.checked(x)
        x = as_samples(x if planes.leading(x) else x.expand_dims("sample"))
        task = Task.of(Design.of(x["sample"], parameters, prior), settings, seed)
        inputs = from_maps(x, prepare, task)
    else:
        x = vector(x)
        design, features = Design.of(x, parameters, prior), Features.of(x)
        roles = splits.inherited_roles(x.isel(feature=0, drop=True), features.records)
        task = Task.of(design, settings, seed, roles)
        inputs = from_vectors(x, features, task)
    del x  # frees a vector that only this call holds

    shape, size = inputs.validation.x.shape[1:], task.theta.shape[1]
    if task.is_small:
        _warn_of_unused(compressor, settings)
        compressor = PRINCIPAL_AXES
    architecture = Architecture(shape, size, compressor, flow, settings, task.coordinates.bounds)
    identity = "" if checkpoint is None else _identity(architecture, seed, task, inputs)
    checkpoints = Checkpoints(checkpoint, identity)

    from xhos.inference.neural.networks.training import train

    seeds = [seed, *keys("member", seed, np.arange(1, settings.ensemble)).tolist()]
    trained = [
        train(architecture, task, inputs, member_seed, checkpoints, member)
        for member, member_seed in enumerate(seeds, 1)
    ]
    return _posterior(architecture, seed, task, inputs, trained)


def _posterior(
    architecture: Architecture, seed: int, task: Task, inputs: Inputs, trained: list["Member"]
) -> Posterior:
    design, members = task.design, [member.weights for member in trained]
    losses = [member.curves for member in trained]
    parts = {"training": task.train, "validation": task.validation, "test": task.test}
    info = {
        "compressor": architecture.compressor,
        "flow": architecture.flow,
        "seed": seed,
        "training": asdict(architecture.settings),
        "shape": list(architecture.shape),
        "prior": "the design" if design.is_prior else "given",
        "cosmologies": {name: len(np.unique(design.groups[rows])) for name, rows in parts.items()},
        "effective_cosmologies": design.effective_cosmologies,
        "features": {"given": inputs.features.size, "used": architecture.shape[-1]},
        "widening": float(np.mean([weights[-1] for weights in members])),
        "steps": sum(int(curve[-1, 0]) for phases in losses for curve in phases.values()),
        "validation_loss": float(np.mean([member.loss for member in trained])),
    }
    seen = [np.unique(design.theta[rows], axis=0) for rows in (task.train, task.validation)]
    return Posterior(
        prior=design.prior,
        features=inputs.features,
        scaling=inputs.scaling,
        envelope=inputs.envelope,
        dropped=inputs.dropped,
        coordinates=task.coordinates,
        seen=np.vstack(seen),
        roles=np.repeat([TRAINING, VALIDATION], [*map(len, seen)]),
        losses={
            f"{phase} {member}": curve
            for member, phases in enumerate(losses, 1)
            for phase, curve in phases.items()
        },
        ensemble=Ensemble(architecture, members),
        info=info,
    )

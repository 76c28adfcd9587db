"""From labelled training vectors or maps to a posterior."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks, core
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.files import PathLike
from xhos.inference import linear, planes, splits
from xhos.inference.checkpoints import Checkpoints
from xhos.inference.design import TRAINING, VALIDATION, Design
from xhos.inference.ensemble import Ensemble
from xhos.inference.examples import Examples, Feed
from xhos.inference.features import Features, finite_rows
from xhos.inference.posterior import Posterior
from xhos.inference.scaling import Envelope, Scaling
from xhos.inference.settings import COMPRESSORS, FLOWS, Architecture, Training
from xhos.inference.streams import Stream
from xhos.maps import blocks, masks
from xhos.maps.geometry import geometry
from xhos.summaries.vectors import vector

#: Bytes of maps that validate a training, and that set its scaling and its envelope.
VALIDATION_BYTES = 2**28
_SAMPLE_BYTES = 2**26

Prepare = Callable[[xr.DataArray], xr.DataArray]


def checked_settings(
    compressor: str | None, flow: str, seed: int, training: dict[str, Any]
) -> Training:
    """The training settings, once every choice is known to be valid."""
    checks.choice("compressor", compressor, COMPRESSORS)
    checks.choice("flow", flow, FLOWS)
    checks.integer("seed", seed)
    return Training(**checks.arguments("fit", inspect.signature(Training), (), training))


@dataclass(frozen=True)
class _Task:
    """A design with its split, and each row's standardised parameters."""

    design: Design
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    latent: np.ndarray
    theta: np.ndarray

    @classmethod
    def of(cls, design: Design, settings: Training, seed: int, roles: Any = None) -> "_Task":
        # Cosmologies on the prior's very edge would lie at infinity.
        latent = design.prior.to_latent(design.theta, margin=0.25 / len(np.unique(design.groups)))
        centre = np.average(latent, axis=0, weights=design.weights)
        width = np.sqrt(np.average((latent - centre) ** 2, axis=0, weights=design.weights))
        theta = ((latent - centre) / width).astype(np.float32)
        return cls(design, *design.split(settings, seed, roles), np.array([centre, width]), theta)

    def examples(self, rows: np.ndarray, x: np.ndarray) -> Examples:
        return Examples(self.theta[rows], x, self.design.weights[rows])


@dataclass(frozen=True)
class _Inputs:
    """What a network is trained on."""

    features: Features
    scaling: Scaling | planes.Whitening
    envelope: Envelope
    feed: Feed
    validation: Examples


def _from_vectors(x: xr.DataArray, features: Features, task: _Task) -> _Inputs:
    noisy = any(step["step"] == "noise" for record in features.records for step in record)
    if noisy and "sample" in x.indexes and not x.indexes["sample"].is_unique:
        raise InputError(
            "Several training maps have one sample label, and so had the same noise. Give each "
            "map its own label, or join them all, before add_noise."
        )
    values = finite_rows(x)
    scaling = Scaling.learn(values, task.train)
    if not len(scaling.kept):
        raise InputError("Every feature is constant over the training set. Check the edges and σ.")
    train, validation = (
        task.examples(r, scaling(values, r)) for r in (task.train, task.validation)
    )
    return _Inputs(features, scaling, Envelope.learn(train.x, validation.x), train, validation)


def _as_samples(maps: xr.DataArray) -> xr.DataArray:
    """``maps`` as (sample, …, y, x), whatever dimensions counted them."""
    if (outer := planes.leading(maps)) != ["sample"]:
        maps = maps.stack(_row=outer, create_index=False).drop_vars(outer, errors="ignore")
        maps = maps.rename(_row="sample")
    return maps.assign_coords(sample=maps["sample"].values).transpose("sample", ..., "y", "x")


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _from_maps(maps: xr.DataArray, prepare: Prepare | None, task: _Task) -> _Inputs:
    first = blocks.loaded(maps.isel(sample=task.train[:2]))
    masked = masks.footprint(first) is not None
    if masked and prepare:
        raise InputError(
            "These maps are already masked, so flipping them would move the mask. Give whole "
            "maps, and call .hos.mask(mask) in prepare."
        )
    prepare = prepare or (lambda same: same)
    prepared = prepare(first)
    if not planes.are_maps(prepared) or planes.leading(prepared) != ["sample"]:
        raise InputError(
            "prepare must take maps and return one map, or its bands, for each. To train on a "
            "summary, call fit on the summary."
        )

    def unscaled(some: xr.DataArray) -> np.ndarray:
        return core.to_host(planes.stacked(prepare(some)).data)

    def read(rows: np.ndarray) -> np.ndarray:
        return unscaled(blocks.loaded(maps.isel(sample=rows)))

    each = max(prepared.nbytes, first.nbytes) // len(first)
    few = max(_SAMPLE_BYTES // each, 2)
    sample = read(_spread(task.train, few))
    scaling = planes.Whitening.learn(sample)
    sample = scaling(sample)
    rows = _spread(task.validation, max(VALIDATION_BYTES // each, 2))
    held = np.empty((len(rows), *sample.shape[1:]), np.float32)
    for i in range(0, len(rows), few):
        held[i : i + few] = scaling(read(rows[i : i + few]))

    symmetries = 1 if masked else 8 if len(set(geometry(maps).shape)) == 1 else 4
    weights = task.design.weights
    feed = Stream(maps, task.train, task.theta, weights, symmetries, lambda m: scaling(unscaled(m)))
    traits = [np.vstack([*map(scaling.traits, x[:, None])]) for x in (sample, held)]
    features = Features.of(planes.planes(prepared))
    return _Inputs(features, scaling, Envelope.learn(*traits), feed, task.examples(rows, held))


def _identity(architecture: Architecture, seed: int, task: _Task, inputs: _Inputs) -> str:
    digest = hashlib.sha256(repr((architecture, seed, inputs.features)).encode())
    for values in (task.theta, task.design.weights, task.train, inputs.validation.x):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def fit(
    x: xr.DataArray,
    parameters: Any,
    prior: Any = None,
    compressor: str | None = "vmim",
    flow: str = "maf",
    seed: int = 0,
    prepare: Prepare | None = None,
    checkpoint: PathLike | None = None,
    **training: Any,
) -> Posterior:
    """Train a compressor and a flow."""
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
        x = _as_samples(x if planes.leading(x) else x.expand_dims("sample"))
        task = _Task.of(Design.of(x["sample"], parameters, prior), settings, seed)
        inputs = _from_maps(x, prepare, task)
    else:
        x = vector(x)
        design, features = Design.of(x, parameters, prior), Features.of(x)
        roles = splits.inherited_roles(x.isel(feature=0, drop=True), features.records)
        task = _Task.of(design, settings, seed, roles)
        inputs = _from_vectors(x, features, task)
    del x  # frees a vector that only this call holds

    shape, size = inputs.validation.x.shape[1:], task.theta.shape[1]
    architecture = Architecture(shape, size, compressor, flow, settings)
    checkpoints = Checkpoints(checkpoint, _identity(architecture, seed, task, inputs))

    feed: Any = inputs.feed
    ready = (
        linear.compression(task.design.theta[task.train], feed.x)
        if compressor == "linear"
        else None
    )

    from xhos.inference.training import train

    seeds = [seed, *keys("member", seed, np.arange(1, settings.ensemble)).tolist()]
    trained = [
        train(architecture, feed, inputs.validation, own, checkpoints, member, ready)
        for member, own in enumerate(seeds, 1)
    ]
    return _posterior(architecture, seed, task, inputs, trained)


def _posterior(
    architecture: Architecture, seed: int, task: _Task, inputs: _Inputs, trained: list[Any]
) -> Posterior:
    design, (members, losses) = task.design, zip(*trained, strict=True)
    parts = {"training": task.train, "validation": task.validation, "test": task.test}
    final = [list(phases.values())[-1] for phases in losses]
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
        "validation_loss": float(np.mean([curve[:, 2].min() for curve in final])),
    }
    seen = [np.unique(design.theta[rows], axis=0) for rows in (task.train, task.validation)]
    return Posterior(
        prior=design.prior,
        features=inputs.features,
        scaling=inputs.scaling,
        envelope=inputs.envelope,
        latent=task.latent,
        seen=np.vstack(seen),
        roles=np.repeat([TRAINING, VALIDATION], [*map(len, seen)]),
        losses={
            f"{phase} {member}": curve
            for member, phases in enumerate(losses, 1)
            for phase, curve in phases.items()
        },
        ensemble=Ensemble(architecture, list(members)),
        info=info,
    )

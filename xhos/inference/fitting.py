"""From a labelled training vector to a posterior."""

import inspect
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.design import Design
from xhos.inference.features import Features, finite_rows
from xhos.inference.posterior import Posterior
from xhos.inference.scaling import Envelope, Scaling
from xhos.inference.settings import COMPRESSORS, FLOWS, Training
from xhos.summaries.vectors import vector


def checked_settings(
    compressor: str | None, flow: str, seed: int, training: dict[str, Any]
) -> Training:
    """The training settings, once every choice is known to be valid."""
    checks.choice("compressor", compressor, COMPRESSORS)
    checks.choice("flow", flow, FLOWS)
    checks.integer("seed", seed)
    return Training(**checks.arguments("fit", inspect.signature(Training), (), training))


def fit(
    x: xr.DataArray,
    parameters: Any,
    prior: Any = None,
    compressor: str | None = "vmim",
    flow: str = "maf",
    seed: int = 0,
    **training: Any,
) -> Posterior:
    """Train a compressor and a flow."""
    settings, seed = checked_settings(compressor, flow, seed, training), int(seed)
    x = vector(x)
    design, features = Design.of(x, parameters, prior), Features.of(x)
    noisy = any(step["step"] == "noise" for record in features.records for step in record)
    if noisy and "sample" in x.indexes and not x.indexes["sample"].is_unique:
        raise InputError(
            "Several training maps have one sample label, and so had the same noise. Give each "
            "map its own label, or join them all, before add_noise."
        )
    values = finite_rows(x)
    train, validation, test = design.split(settings, seed)

    scaling = Scaling.learn(values, train)
    if not len(scaling.kept):
        raise InputError("Every feature is constant over the training set. Check the edges and σ.")
    # Cosmologies on the prior's very edge would lie at infinity.
    latent = design.prior.to_latent(design.theta, margin=0.25 / len(np.unique(design.groups)))
    centre = np.average(latent, axis=0, weights=design.weights)
    width = np.sqrt(np.average((latent - centre) ** 2, axis=0, weights=design.weights))

    from xhos.inference import training as loop
    from xhos.inference.networks import Network

    first, second = (
        loop.Examples(
            ((latent[rows] - centre) / width).astype(np.float32),
            scaling(values, rows),
            design.weights[rows] / design.weights[rows].sum(),
        )
        for rows in (train, validation)
    )
    del x, values  # frees a vector that only this call holds
    network = Network(len(scaling.kept), len(centre), compressor, settings, seed)
    history = loop.train(network, compressor, (first, second), settings, seed)

    parts = {"training": train, "validation": validation, "test": test}
    info = {
        "compressor": compressor,
        "flow": flow,
        "seed": seed,
        "training": asdict(settings),
        "prior": "the design" if design.is_prior else "given",
        "cosmologies": {name: len(np.unique(design.groups[rows])) for name, rows in parts.items()},
        "effective_cosmologies": design.effective_cosmologies,
        "features": {"given": features.size, "used": len(scaling.kept)},
        "widening": float(network.widening.numpy()),
        "steps": history[-1][0],
        "validation_loss": float(np.nanmin([loss for *_, loss in history])),
    }
    return Posterior(
        prior=design.prior,
        features=features,
        scaling=scaling,
        envelope=Envelope.learn(first.x, second.x),
        latent=np.array([centre, width]),
        seen=np.unique(design.theta[np.concatenate([train, validation])], axis=0),
        losses=np.array(history),
        weights=network.get_weights(),
        info=info,
        built=network,
    )

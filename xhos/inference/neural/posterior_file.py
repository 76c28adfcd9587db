"""A posterior's file: one NumPy archive of arrays and JSON, with a format version and no pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from xhos.checks import InputError
from xhos.files import PathLike, atomic
from xhos.inference.features import Features
from xhos.inference.neural import planes
from xhos.inference.neural.ensemble import Ensemble
from xhos.inference.neural.networks.blueprints import Blueprint
from xhos.inference.neural.networks.coordinates import FlowCoordinates
from xhos.inference.neural.scaling import Scaling
from xhos.inference.neural.settings import Architecture, Training
from xhos.inference.outliers import OutlierDetector, UnreadFeatures
from xhos.inference.priors.prior import Prior
from xhos.sources.files.paths import existing, reading

if TYPE_CHECKING:
    from xhos.inference.neural.posterior import Posterior

#: Format 2 added ``tails``, for the layer of the flow that holds the bounds, and ``dropped``.
#: Format 3 added ``network``, and is written only for a user's own.
LATEST_FORMAT = 3
#: Under each prefix, the keys of a part's arrays, in the order in which its class takes them.
_KEYS = {
    Scaling: ("scaling", ("kept", "unit", "mean", "spread")),
    planes.Whitening: ("scaling", ("matrix",)),
    OutlierDetector: ("envelope", ("centre", "axes", "spreads", "reach")),
    UnreadFeatures: ("dropped", ("features", "usual", "reach")),
}


def _keys(kind: type) -> list[str]:
    prefix, names = _KEYS[kind]
    return [f"{prefix}/{name}" for name in names]


def write(posterior: "Posterior", path: PathLike) -> None:
    """Store it in the earliest format that can hold it."""
    features = posterior.features
    settings = {
        "prior": posterior.prior.to_dict(),
        "features": {
            "size": features.size,
            "names": features.names,
            "records": features.records,
            "origins": features.origins,
        },
        "info": posterior.info,
    }
    arrays: dict[str, ArrayLike] = {"format": 1, "settings": json.dumps(settings)}
    if posterior.ensemble.architecture.bounds is not None:
        arrays |= {"format": 2, "tails": posterior.coordinates.tails}
    blueprint = posterior.ensemble.architecture.blueprint
    if blueprint is not None:
        arrays |= {"format": 3, "network/library": blueprint.library}
        arrays |= {"network/config": blueprint.config, "network/outputs": blueprint.outputs}
    arrays["latent"] = posterior.coordinates.standard
    arrays |= {"seen": posterior.seen, "roles": posterior.roles}
    arrays |= {f"losses/{name}": rows for name, rows in posterior.losses.items()}
    for member, weights in enumerate(posterior.ensemble.members):
        arrays |= {f"weights/{member}/{i}": values for i, values in enumerate(weights)}
    for part in (posterior.scaling, posterior.detector, posterior.unread):
        if part is not None:
            arrays.update(zip(_keys(type(part)), vars(part).values(), strict=True))
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def read(path: PathLike, posterior_class: type["Posterior"]) -> "Posterior":
    """The posterior in a file of any format up to the latest."""
    path = existing(path)
    with reading(path), np.load(path) as file:
        if "format" not in file:
            raise InputError(f"{path} is not a saved xhos posterior.")
        if file["format"] > LATEST_FORMAT:
            raise InputError(
                f"{path} has format {file['format']}, from a later xhos. Upgrade xhos."
            )
        return _from_file(file, posterior_class)


def _from_file(file: Mapping[str, np.ndarray], posterior_class: type["Posterior"]) -> "Posterior":
    def arrays(kind: type) -> list[np.ndarray]:
        return [file[key] for key in _keys(kind)]

    settings = json.loads(file["settings"].item())
    info, prior, features = settings["info"], Prior(**settings["prior"]), settings["features"]
    if file["format"] == 1:
        coordinates, bounds = FlowCoordinates(np.zeros_like(file["latent"]), file["latent"]), None
    else:
        coordinates = FlowCoordinates(file["tails"], file["latent"])
        bounds = coordinates.bounds
    stored, blueprint = info["training"], None
    if file["format"] >= 3:
        library, config, outputs = (
            file[f"network/{key}"].item() for key in ("library", "config", "outputs")
        )
        blueprint = Blueprint(stored["network"], library, config, outputs)
        stored = stored | {"network": Training.network}
    shape, training = tuple(info["shape"]), Training(**stored)
    architecture = Architecture(
        shape, len(prior.names), info["compressor"], info["flow"], training, bounds, blueprint
    )
    scaling = planes.Whitening if architecture.reads_maps else Scaling
    count = sum(name.startswith("weights/0/") for name in file)
    members = [[file[f"weights/{m}/{i}"] for i in range(count)] for m in range(training.ensemble)]
    curves = [name for name in file if name.startswith("losses/")]
    return posterior_class(
        prior=prior,
        features=Features(*(features[key] for key in ("size", "names", "records", "origins"))),
        scaling=scaling(*arrays(scaling)),
        detector=OutlierDetector(*arrays(OutlierDetector)),
        unread=UnreadFeatures(*arrays(UnreadFeatures)) if "dropped/features" in file else None,
        coordinates=coordinates,
        seen=file["seen"],
        roles=file["roles"],
        losses={name.removeprefix("losses/"): file[name] for name in curves},
        ensemble=Ensemble(architecture, members),
        info=info,
    )

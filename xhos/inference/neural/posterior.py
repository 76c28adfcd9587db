"""A trained posterior: sampling, densities, and its file."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core import cpu
from xhos.core.keys import keys
from xhos.files import PathLike, atomic
from xhos.inference import true_density
from xhos.inference.design import has_truth, truth
from xhos.inference.features import Features, finite_rows, row_labels
from xhos.inference.neural import planes
from xhos.inference.neural.ensemble import Ensemble
from xhos.inference.neural.networks.coordinates import Coordinates
from xhos.inference.neural.scaling import Dropped, Envelope, Scaling
from xhos.inference.neural.settings import Architecture, Training
from xhos.inference.observations import MAX_DRAWS, OutlierWarning, Trained, warn_of
from xhos.inference.priors.prior import Prior
from xhos.inference.priors.weights import prior_weights
from xhos.maps import blocks, labels
from xhos.sources.files.paths import existing, reading
from xhos.summaries.vectors import vector

#: Format 2 adds the layer of the flow that holds the prior's bounds.
FORMAT = 2
#: Rounds of redrawing what a prior's polygons reject, before sampling gives up.
_ROUNDS = 64


@dataclass(eq=False, repr=False)
class Posterior(Trained):
    """The posterior for any observation that is prepared and summarised as the training maps were.

    ``info`` says how it was trained, and ``prior`` holds the prior, or the design's outline.
    """

    features: Features
    scaling: Scaling | planes.Whitening
    envelope: Envelope
    dropped: Dropped | None  # None for maps, and in format 1
    coordinates: Coordinates
    roles: np.ndarray  # whether each seen cosmology was for training or for validation
    losses: dict[str, np.ndarray]
    ensemble: Ensemble
    info: dict[str, Any]

    def __repr__(self) -> str:
        info, (*pixels, _) = self.info, self.info["shape"]
        source = "maps of {} × {}".format(*pixels) if pixels else "features"
        network = f" ({info['training']['network']})" * bool(pixels)
        members = f", {len(self.ensemble.members)} members" * (len(self.ensemble.members) > 1)
        return (
            f"<xhos.Posterior over {', '.join(self.parameters)} "
            f"from {self.features.size} {source}>\n"
            f"  {info['compressor'] or 'no'} compressor{network}, {info['flow']} flow{members}, "
            f"{info['steps']} steps\n"
            f"  prior: {info['prior']}; {info['effective_cosmologies']:.0f} effective cosmologies\n"
            f"  split: {', '.join(f'{n} {name}' for name, n in info['cosmologies'].items())}"
        )

    @property
    def history(self) -> xr.DataArray:
        """The loss over (curve, set, step), with a curve for each phase of each member."""
        sets = labels.text(["training", "validation"])
        curves = [
            xr.DataArray(rows[:, 1:].T, {"set": sets, "step": rows[:, 0].astype(int)}, name="loss")
            for rows in self.losses.values()
        ]
        joined = xr.concat(curves, "curve", join="outer")
        return joined.assign_coords(curve=labels.text(list(self.losses)))

    def matched(self, x: Any) -> xr.DataArray:
        """``x`` as (…, feature) or (…, feature, y, x), if it was made as the training set was."""
        if self.ensemble.architecture.reads_maps != planes.are_maps(x):
            trained, given = ("a summary", "maps")[:: 1 if planes.are_maps(x) else -1]
            raise InputError(
                f"This posterior was trained on {trained}, but the observation is {given} or "
                "lacks labels. Put it through the same steps as the training set."
            )
        if planes.are_maps(x):
            return self.features.match(planes.planes(x))
        if not isinstance(x, xr.DataArray):
            values = checks.finite("The observation", x)
            if values.ndim not in (1, 2):
                raise InputError(
                    "An unlabelled observation must be (feature) or (sample, feature)."
                )
            x = xr.DataArray(values, dims=("sample", "feature")[-values.ndim :])
        return self.features.match(vector(x))

    def _scaled(self, x: xr.DataArray) -> Iterator[np.ndarray]:
        """The rows of a matched input as the network takes them, maps a few at a time."""
        if not planes.are_maps(x):
            yield self.scaling(finite_rows(x))
        else:
            for values in blocks.in_turn(x if x.ndim > 3 else x.expand_dims("_row")):
                yield self.scaling(values.reshape(-1, *x.shape[-3:]))

    def _summarise(self, x: Any) -> tuple[xr.DataArray, np.ndarray]:
        """Which observations are outliers, with their labels, and their (row, summary) values."""
        x = self.matched(x)
        rows = row_labels(x)
        if not rows.size:
            raise InputError("There are no observations. Select one or more.")
        parts = [
            (self.envelope.outside(self.scaling.traits(scaled)), self.ensemble.summarise(scaled))
            for scaled in self._scaled(x)
        ]
        flags, summaries = map(np.concatenate, zip(*parts, strict=True))
        if self.dropped is not None:
            flags |= self.dropped.outside(finite_rows(x))
        outside = rows.copy(data=flags.reshape(rows.shape))
        warn_of(outside)
        return outside, summaries

    def _propose(self, summaries: np.ndarray, streams: np.ndarray, count: int) -> np.ndarray:
        """(row, draw, parameter) draws from the flow, before the prior's polygons cut them."""
        size = len(self.parameters)
        noise = cpu.normals(streams, count * size).reshape(-1, count, size)
        points = self.ensemble.from_noise(noise, summaries)
        return self.coordinates.to_parameters(self.prior, points)

    def _flow_log_prob(self, theta: np.ndarray, summaries: np.ndarray) -> np.ndarray:
        """The flow's log density at (row, parameter) points, before the prior's polygons cut it."""
        points = self.coordinates.of_parameters(self.prior, theta)
        density = self.ensemble.log_prob(points, summaries)
        return density + self.coordinates.log_jacobian(self.prior, theta)

    def _draw(
        self, summaries: np.ndarray, streams: np.ndarray, draws: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(row, draw, parameter) draws inside the prior, and the share of each flow that is there.

        A row that has too few draws inside gets NaN.
        """
        out = np.empty((len(summaries), draws, len(self.parameters)))
        filled, proposed, kept = np.zeros((3, len(summaries)), int)
        for attempt in range(_ROUNDS):
            if not (rows := np.flatnonzero(filled < draws)).size:
                break
            theta = self._propose(summaries[rows], keys(streams[rows], attempt), max(draws, 64))
            accepted = self.prior.contains(theta, strictly=True)
            proposed[rows] += accepted.shape[1]
            kept[rows] += accepted.sum(axis=1)
            for row, points, inside in zip(rows, theta, accepted, strict=True):
                points = points[inside][: draws - filled[row]]
                out[row, filled[row] : filled[row] + len(points)] = points
                filled[row] += len(points)
        out[filled < draws] = np.nan
        return out, kept.clip(1) / proposed

    @cached_property
    def _design_gain(self) -> float:
        """What a design that stands for the prior tells beyond its even outline, in nats."""
        if self.info["prior"] == "given":
            return 0.0
        weights = prior_weights(self.prior, self.seen)
        return float(-np.mean(np.log(weights[weights > 0] * np.count_nonzero(weights))))

    def _scored(self, draws: xr.DataArray, summaries: np.ndarray, kept: np.ndarray) -> xr.DataArray:
        """``draws`` with the density at their truths. ``kept`` is as ``_draw`` gives it."""
        true = truth(draws, self.parameters, draws.dims[:-2])
        ranked = draws.values.reshape(len(true), *draws.shape[-2:])[:, : true_density.RANKED_DRAWS]
        points = np.hstack([true[:, None], ranked])
        density = np.empty(points.shape[:2])
        for rows in np.array_split(np.arange(len(true)), -(-len(true) // 1024)):
            flat = points[rows].reshape(-1, true.shape[1])
            each = summaries[rows].repeat(points.shape[1], axis=0)
            density[rows] = self._flow_log_prob(flat, each).reshape(len(rows), -1)
        with np.errstate(invalid="ignore"):  # a truth outside the prior has no gain
            gains = density[:, 0] - np.log(kept) - self.prior.log_prob(true) - self._design_gain
        levels = (np.sum(density[:, 1:] > density[:, :1], axis=1) + 0.5) / points.shape[1]
        return true_density.recorded(draws, gains, levels)

    def sample(self, x: Any, draws: int = 2000, seed: int = 0) -> xr.DataArray:
        """Draw (…, draw, parameter) for one observation or for many at once.

        The draws keep the observations' coordinates, true parameters included. ``outlier`` marks
        observations far from the training set, and ``seen`` cosmologies that training saw.
        """
        outside, summaries = self._summarise(x)
        draws = checks.integer("draws", draws, 1, MAX_DRAWS // outside.size)
        salt = "draws", checks.integer("seed", seed)
        streams = labels.sample_keys(outside, outside.dims, *salt).ravel()
        step = max(1, 2**17 // draws)
        starts = range(0, len(summaries), step)
        parts = [self._draw(summaries[i : i + step], streams[i : i + step], draws) for i in starts]
        theta, kept = map(np.concatenate, zip(*parts, strict=True))

        if (lost := np.isnan(theta[:, 0, 0])).any():
            warnings.warn(
                f"The posteriors of observations {checks.listing(np.flatnonzero(lost), 5)} lie "
                "outside the prior, far from the training set. Their draws are the prior's own.",
                OutlierWarning,
                stacklevel=2,
            )
            theta[lost] = self.prior.sample(draws, seed)
            outside = outside | lost.reshape(outside.shape)

        labelled = self._labelled(theta, outside, self.info["prior"])
        if outside.size > 1 and has_truth(outside, self.parameters, outside.dims):
            return self._scored(labelled, summaries, kept)
        return labelled

    def _labelled_points(self, theta: Any, outside: xr.DataArray) -> xr.DataArray:
        if hasattr(theta, "keys"):
            columns = self.prior.columns(theta)
            if not any(isinstance(column, xr.DataArray) for column in columns):
                return self._labelled_points(np.stack(np.broadcast_arrays(*columns), -1), outside)
            if any(np.ndim(c) and not isinstance(c, xr.DataArray) for c in columns):
                raise InputError("theta mixes labelled and unlabelled arrays. Use one kind.")
            theta = xr.Dataset({f"_{i}": c for i, c in enumerate(columns)}).to_dataarray(
                "parameter"
            )
            theta = theta.drop_vars("parameter")
        if not isinstance(theta, xr.DataArray):
            values = np.atleast_1d(checks.finite("theta", theta))
            shared = outside.dims[: values.ndim - 1] if outside.size > 1 else ()
            extra = values.ndim - 1 - len(shared)
            free = ["draw"] if extra == 1 else [f"draw_{i}" for i in range(extra)]
            theta = xr.DataArray(values, dims=[*shared, *free, "parameter"])
        if "parameter" not in theta.dims:
            raise InputError("theta needs a 'parameter' dimension.")
        return labels.align("theta", theta, "parameter", self.parameters)

    def log_prob(self, theta: Any, x: Any) -> xr.DataArray:
        """The normalised log density of ``theta`` given ``x``; −inf outside the prior.

        ``theta`` is (…, parameter) or a mapping of parameters to values, and broadcasts against
        the observations. Unlabelled axes are the observations' first.
        """
        outside, summaries = self._summarise(x)
        points = self._labelled_points(theta, outside)
        rows = outside.copy(data=np.arange(outside.size).reshape(outside.shape))
        try:
            rows, points = xr.align(rows, points, join="exact")
        except ValueError:
            raise InputError("theta and x must hold the same samples, or x a single one.") from None
        rows, _ = xr.broadcast(rows, points.isel(parameter=0, drop=True))
        sizes = {**rows.sizes, "parameter": len(self.parameters)}
        values = points.variable.set_dims(sizes).values.reshape(rows.size, -1).astype(np.float64)
        row = rows.values.ravel()

        density = self._flow_log_prob(values, summaries[row])
        if self.prior.is_cut:  # renormalise by the share of each posterior that the polygons keep
            streams = np.full(64, keys("normalisation"))
            parts = np.array_split(summaries, -(-len(summaries) // 64))
            kept = [
                self.prior.contains(self._propose(p, streams[: len(p)], 4096)).mean(1)
                for p in parts
            ]
            density -= np.log(np.concatenate(kept).clip(1 / 4096))[row]
        density[~self.prior.contains(values)] = -np.inf
        return rows.copy(data=density.reshape(rows.shape)).rename("log_prob")

    def save(self, path: PathLike) -> None:
        """Write one file of arrays and JSON, which ``xhos.load_posterior`` reads."""
        settings = {
            "prior": self.prior.to_dict(),
            "features": asdict(self.features),
            "info": self.info,
        }
        arrays: dict[str, Any] = {"format": 1, "settings": json.dumps(settings)}
        if self.ensemble.architecture.bounds is not None:
            arrays |= {"format": FORMAT, "tails": self.coordinates.tails}
        arrays |= {"latent": self.coordinates.standard, "seen": self.seen, "roles": self.roles}
        arrays |= {f"losses/{name}": rows for name, rows in self.losses.items()}
        for member, weights in enumerate(self.ensemble.members):
            arrays |= {f"weights/{member}/{i}": values for i, values in enumerate(weights)}
        parts = {"scaling": self.scaling, "envelope": self.envelope, "dropped": self.dropped}
        for prefix, part in parts.items():
            if part is not None:
                arrays |= {f"{prefix}/{name}": values for name, values in asdict(part).items()}
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)


def load_posterior(path: PathLike) -> Posterior:
    """Read a posterior that ``Posterior.save`` wrote. Nothing in the file is unpickled or run."""
    path = existing(path)
    with reading(path), np.load(path) as file:
        if "format" not in file:
            raise InputError(f"{path} is not a saved xhos posterior.")
        if file["format"] > FORMAT:
            raise InputError(
                f"{path} has format {file['format']}, from a later xhos. Upgrade xhos."
            )
        settings = json.loads(file["settings"].item())
        info, prior = settings["info"], Prior(**settings["prior"])
        choices = info["compressor"], info["flow"], Training(**info["training"])
        if file["format"] == 1:
            coordinates, bounds = Coordinates(np.zeros_like(file["latent"]), file["latent"]), None
        else:
            coordinates = Coordinates(file["tails"], file["latent"])
            bounds = coordinates.bounds
        architecture = Architecture(tuple(info["shape"]), len(prior.names), *choices, bounds)
        scaling: Any = planes.Whitening if architecture.reads_maps else Scaling
        count = sum(name.startswith("weights/0/") for name in file)
        members = [
            [file[f"weights/{member}/{i}"] for i in range(count)]
            for member in range(architecture.settings.ensemble)
        ]
        curves = [name for name in file if name.startswith("losses/")]
        dropped = None
        if "dropped/features" in file:
            dropped = Dropped(*(file[f"dropped/{field.name}"] for field in fields(Dropped)))
        return Posterior(
            prior=prior,
            features=Features(**settings["features"]),
            scaling=scaling(*(file[f"scaling/{field.name}"] for field in fields(scaling))),
            envelope=Envelope(*(file[f"envelope/{field.name}"] for field in fields(Envelope))),
            dropped=dropped,
            coordinates=coordinates,
            seen=file["seen"],
            roles=file["roles"],
            losses={name.removeprefix("losses/"): file[name] for name in curves},
            ensemble=Ensemble(architecture, members),
            info=info,
        )

"""What the flat and the spherical simulator share: their cosmologies, labels and matter."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology import shells as matter
from xhos.cosmology.distributions import checked_nz, distributions, stage_iii_nz
from xhos.cosmology.models import FIDUCIAL
from xhos.maps import labels
from xhos.maps.redshifts import assign_nz
from xhos.sources.files.nz import read_nz
from xhos.sources.nuisances import KINDS, Nuisances
from xhos.sources.simulators.design import RANGES, given_design, sobol_design

MAX_MAPS = 10**7
#: A sample's label is its cosmology's label times this, plus its realisation.
STRIDE = 10**6

Cosmology = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Matter:
    """Everything but the cosmology. The n(z) is packed as bytes, so that this can key a cache."""

    channels: tuple[str, ...]
    packed_z: bytes
    packed_n: bytes
    edges: tuple[float, ...]
    baryon_model: str | None
    baryon_strength: float
    nuisances: Nuisances

    @classmethod
    def of(
        cls, nz: Any, shells: Any, baryons: Any, strength: Any, model: Any, nuisances: Any
    ) -> "Matter":
        strength = checks.number("baryon_strength", strength, 0, 20)
        checks.choice("baryon_model", model, list(matter.BARYON_MODELS))
        if isinstance(nz, str | os.PathLike | list | tuple):
            nz = read_nz(nz)
        nz = stage_iii_nz() if nz is None else checked_nz(nz)
        nuisances = Nuisances.of(nuisances, labels.channels(nz), list(KINDS))
        drawn = "baryon_strength" in nuisances
        if checks.flag("baryons", baryons) and drawn:
            raise InputError("Give baryons=True or a nuisance baryon_strength, not both.")
        if not baryons and (strength != 1 or (model != "schneider15" and not drawn)):
            raise InputError(
                "baryon_strength and baryon_model have no effect without baryons=True. Set it."
            )
        z, n = nz["z"].values, nz.values
        edges = matter.shell_edges(z, n, checks.integer("shells", shells, 1, 64))
        model = model if baryons or drawn else None
        packed = z.tobytes(), n.tobytes()
        return cls(nuisances.channels, *packed, tuple(edges), model, strength, nuisances)

    def unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        z = np.frombuffer(self.packed_z)
        return z, np.frombuffer(self.packed_n).reshape(-1, len(z))

    def shells(self, cosmology: Cosmology, ell: np.ndarray) -> matter.Shells:
        z, edges = self.unpacked()[0], np.array(self.edges)
        return matter.shells(dict(cosmology), z, edges, ell, self.baryon_model)

    def baryons(self, label: int) -> tuple[float, float]:
        """Their strength in the sample with this label: on its spectra, and as ejected matter."""
        strength = self.baryon_strength
        if "baryon_strength" in self.nuisances:
            strength = self.nuisances.values("baryon_strength", np.array(label)).item()
        return (0.0, strength) if self.baryon_model == "ejection" else (strength, 0.0)

    def weights(self, shells: matter.Shells, first: int, count: int) -> np.ndarray:
        """The (sample, channel, shell) weights of the samples from the label ``first`` on."""
        samples, nuisances = first + np.arange(count), self.nuisances
        drawn = np.column_stack(
            [nuisances.per_bin("dz", samples), nuisances.values("A_IA", samples)]
        )
        distinct, rows = np.unique(drawn, axis=0, return_inverse=True)
        weights = [shells.weights(*self.unpacked(), row[:-1], row[-1]) for row in distinct]
        return np.array(weights, np.float32)[rows.ravel()]


def dense(contrast: np.ndarray) -> np.ndarray:
    """A shell's matter above two standard deviations, scaled to follow its contrast one to one.

    Ejection spreads this out, so it lowers the spectrum as its model says, but only around peaks.
    """
    excess = (contrast - 2 * contrast.std()).clip(0)
    return excess * (np.mean(contrast**2) / (np.mean(contrast * excess) or 1))


def spread(shells: matter.Shells, strength: float) -> np.ndarray:
    """The (shell, ℓ) share of each mode of the dense matter that ejection takes away."""
    return 1 - np.sqrt(shells.spectra(strength) / shells.spectra())


@dataclass(frozen=True)
class Simulations:
    """The cosmologies to run, their labels, and how often each runs."""

    table: dict[str, np.ndarray]
    names: np.ndarray
    realisations: int

    @classmethod
    def of(
        cls, cosmologies: Any, realisations: Any, seed: Any, fiducial: Any, ranges: Any, design: Any
    ) -> "Simulations":
        seed = checks.integer("seed", seed, 0, STRIDE - 1)
        realisations = checks.integer("realisations", realisations, 1, STRIDE)
        if checks.flag("fiducial", fiducial) + (design is not None) + (ranges is not None) > 1:
            raise InputError("Choose the cosmologies in one way: fiducial, design or ranges.")
        if fiducial:
            table = given_design({name: FIDUCIAL[name] for name in RANGES})
        else:
            table = (
                sobol_design(cosmologies, ranges, seed) if design is None else given_design(design)
            )
        count = len(table["Om"])
        if count * realisations > MAX_MAPS:
            raise InputError(f"That is {count * realisations:,} maps; the limit is {MAX_MAPS:,}.")
        return cls(table, seed * STRIDE + np.arange(count) + (not fiducial), realisations)

    def jobs(self, step: int) -> list[tuple[Cosmology, int, int]]:
        """For each chunk of up to ``step`` maps: its cosmology, its first label and its length."""
        rows = zip(*(values.tolist() for values in self.table.values()), strict=True)
        return [
            (
                tuple(zip(self.table, row, strict=True)),
                name * STRIDE + start,
                min(step, self.realisations - start),
            )
            for name, row in zip(self.names.tolist(), rows, strict=True)
            for start in range(0, self.realisations, step)
        ]

    def labelled(self, maps: xr.DataArray, matter: Matter) -> xr.DataArray:
        per_cosmology = self.table | {"cosmology": self.names}
        coords: dict[str, Any] = {
            "sample": (self.names[:, None] * STRIDE + np.arange(self.realisations)).ravel(),
            "channel": labels.text(matter.channels),
            **{
                n: ("sample", values.repeat(self.realisations))
                for n, values in per_cosmology.items()
            },
        }
        z, n = matter.unpacked()
        return assign_nz(
            maps.assign_coords(coords), distributions([(z, row) for row in n], matter.channels)
        )

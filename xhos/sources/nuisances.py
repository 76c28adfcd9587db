"""Nuisance parameters, drawn anew for each sample from its label."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import xarray as xr
from scipy.stats.distributions import rv_frozen

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.maps import labels
from xhos.sources.distributions import Marginal, described, frozen

#: What each stands for, and the values that it may take.
KINDS = {
    "m": ("multiplicative shear bias", -0.5, 0.5),
    "dz": ("shifts of the n(z)", -0.3, 0.3),
    "A_IA": ("intrinsic alignments", -20, 20),
    "baryon_strength": ("baryons", -20, 20),
}
_PER_BIN = ("m", "dz")


@cache
def _distribution(name: str, text: str) -> rv_frozen:
    return frozen(name, json.loads(text))


def _names(kind: str, channels: Sequence[str]) -> list[str]:
    return [kind + channel for channel in channels] if kind in _PER_BIN else [kind]


def _checked(name: str, kind: str, given: object) -> float | str:
    """A fixed value, or a distribution as JSON."""
    low, high = KINDS[kind][1:]
    if np.isscalar(given):
        return checks.number(name, given, low, high)
    text = json.dumps(described(name, given))
    ends = _distribution(name, text).ppf([1e-6, 1 - 1e-6])
    if ends[0] < low or ends[1] > high:
        raise InputError(
            f"{name} must stay between {low:g} and {high:g}, but its distribution reaches from "
            f"{ends[0]:.3g} to {ends[1]:.3g}. Narrow it."
        )
    return text


@dataclass(frozen=True)
class Nuisances:
    """Each nuisance's name, with its fixed value or its distribution."""

    channels: tuple[str, ...]
    entries: tuple[tuple[str, float | str], ...]

    @classmethod
    def of(
        cls, given: Mapping | None, channels: Sequence[str], kinds: Sequence[str]
    ) -> "Nuisances":
        """``m`` and ``dz`` stand for each bin's own ``m1``, ``m2``, …, which can be set apart."""
        checks.instance("nuisances", given, Mapping | None, "a mapping of names to distributions")
        given = {name: value for name, value in (given or {}).items() if value is not None}
        known = {name: kind for kind in kinds for name in _names(kind, channels)}
        for name in given:
            checks.choice("A nuisance of this source", name, [*dict.fromkeys([*kinds, *known])])
        entries = [
            (name, _checked(name, kind, given.get(name, given.get(kind))))
            for name, kind in known.items()
            if name in given or kind in given
        ]
        return cls(tuple(channels), tuple(entries))

    def __contains__(self, name: str) -> bool:
        return name in dict(self.entries)

    def values(self, name: str, samples: np.ndarray) -> np.ndarray:
        """For each of these sample labels; zero if the nuisance is left out."""
        entry = dict(self.entries).get(name, 0.0)
        if not isinstance(entry, str):
            return np.full(np.shape(samples), entry)
        shares = ((keys("nuisance", name, samples) >> np.uint64(11)) + 0.5) / 2**53
        return _distribution(name, entry).ppf(shares)

    def per_bin(self, kind: str, samples: np.ndarray) -> np.ndarray:
        """(sample, channel) values of ``m`` or ``dz``."""
        return np.stack([self.values(kind + name, samples) for name in self.channels], axis=-1)

    def applied(self, maps: xr.DataArray, **drawn_for: np.ndarray) -> xr.DataArray:
        """``maps`` times 1 + m, labelled with every nuisance's values and distribution.

        A nuisance in ``drawn_for`` has the values of those labels instead of the samples' own.
        """
        if not self.entries:
            return maps
        if taken := [name for name in (*dict(self.entries), "nuisances") if name in maps.coords]:
            raise InputError(
                f"These maps already have a coordinate {checks.listing(taken)}, from their table "
                "or their files. Leave it out of nuisances, or rename it there."
            )
        samples = maps["sample"].values
        if (biases := self.per_bin("m", samples)).any():
            if "noise" in maps.coords:
                raise InputError(
                    "These maps hold noise, which the nuisance m would scale with the signal. "
                    "Use noiseless maps, and add the noise afterwards."
                )
            factors = xr.Variable(("sample", "channel"), (1 + biases).astype(maps.dtype))
            factors = factors if "channel" in maps.dims else factors[:, 0]
            maps = maps.copy(deep=False, data=(maps.variable * factors).data)
        coords, stored = {}, {}
        for name, entry in self.entries:
            coords[name] = ("sample", self.values(name, drawn_for.get(name, samples)))
            stored[name] = json.loads(entry) if isinstance(entry, str) else entry
        return labels.assign(maps, coords | {"nuisances": labels.text(json.dumps(stored))})


def recorded(array: xr.DataArray) -> dict[str, float | Marginal]:
    """The nuisances of the maps behind ``array``: each a fixed number, or a prior's marginal."""
    return json.loads(labels.read(array, "nuisances").item()) if "nuisances" in array.coords else {}


def marginals(array: xr.DataArray) -> dict[str, Marginal]:
    """The distributions of those that vary."""
    return {name: entry for name, entry in recorded(array).items() if isinstance(entry, dict)}

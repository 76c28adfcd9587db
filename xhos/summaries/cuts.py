"""Cuts on the features of a vector, and on the planes of bands."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import frames, labels, masks, record
from xhos.maps.geometry.grids import has_pixels
from xhos.steps import step
from xhos.summaries.vectors import NUMBERS, TEXTS, vector


def _overlaps(features: xr.DataArray, name: str, span: Any, axes: list[str]) -> np.ndarray:
    if isinstance(span, list | tuple) and len(span) == 2:
        span = slice(*span)
    if not isinstance(span, slice) or span.step is not None:
        raise InputError(f"{name} must be a range such as slice(3, None), not {span!r}.")
    low = -np.inf if span.start in (None, -np.inf) else checks.number(name, span.start)
    high = np.inf if span.stop in (None, np.inf) else checks.number(name, span.stop)
    if low >= high:
        raise InputError(f"{name} must run from low to high, not from {low:g} to {high:g}.")
    spans = [(features[f"{axis}_low"].values, features[f"{axis}_high"].values) for axis in axes]
    return np.any([(start < high) & (end > low) for start, end in spans], axis=0)


def _among(features: xr.DataArray, name: str, wanted: Any, columns: list[str]) -> np.ndarray:
    def spelt(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    values = np.array([[*map(spelt, features[column].values.tolist())] for column in columns])
    wanted = [*map(spelt, np.ravel(wanted).tolist())]
    known = sorted(set(values.ravel().tolist()) - {"", "nan"})
    if unknown := [value for value in wanted if value not in known]:
        raise InputError(
            f"The cut matches nothing with {name}={unknown[0]!r}. "
            f"There is {name}: {checks.listing(known)}."
        )
    return np.any(np.isin(values, wanted), axis=0)


def _reading(features: xr.DataArray, name: str, wanted: Any, columns: list[str]) -> np.ndarray:
    """The features that read any of the ``wanted`` channels, directly or through a cross map."""
    made = {
        text: record.derived_channels(json.loads(text)) for text in set(features["steps"].values)
    }
    sources: dict[str, Any] = {}
    for column in columns:
        pairs = zip(features["steps"].values, features[column].values, strict=True)
        parents = labels.text([made[text].get(channel, ["", ""]) for text, channel in pairs])
        sources |= {f"{column}_{i}": ("feature", parents[:, i]) for i in range(2)}
    return _among(labels.assign(features, sources), name, wanted, [*columns, *sources])


def _beyond(features: xr.DataArray, name: str, lmax: Any, columns: list[str]) -> np.ndarray:
    """The features that reach above ``lmax``, or above that of any channel that they read."""
    if isinstance(lmax, Mapping):
        each = [
            _beyond(features, name, v, columns) & _reading(features, "channel", c, columns)
            for c, v in lmax.items()
        ]
        return np.any([np.zeros(features.sizes["feature"], bool), *each], axis=0)
    if np.ndim(lmax):
        raise InputError('lmax must be a number, or map channels to numbers: {"1": 300, "2": 500}.')
    return features["ell_high"].values > checks.number(name, lmax, 0)


def _refuse_whitened(features: xr.DataArray, matches: np.ndarray) -> None:
    if (features["frame"].values[matches] == "whitened").any():
        raise InputError(
            "Whitening mixes every channel into every other, so a cut by channel would leave its "
            "contamination in. Cut the bands before whitening them, or cut by band, snr or ell."
        )


def matching(features: xr.DataArray, **conditions: Any) -> np.ndarray:
    """Which features of a vector meet every one of ``cut``'s conditions."""
    tests = {
        "channel": (_reading, ["channel_i", "channel_j"]),
        "band": (_among, ["band"]),
        "statistic": (_among, ["statistic"]),
        "snr": (_overlaps, ["snr", "snr_j"]),
        "ell": (_overlaps, ["ell"]),
        "lmax": (_beyond, ["channel_i", "channel_j"]),
    }
    found = [tests[n][0](features, n, value, tests[n][1]) for n, value in conditions.items()]
    matches = np.all(found, axis=0)
    if "channel" in conditions or isinstance(conditions.get("lmax"), Mapping):
        _refuse_whitened(features, matches)
    return matches


def _kept(features: xr.DataArray, given: dict[str, Any], what: str) -> np.ndarray:
    matches = matching(features, **given)
    asked = ", ".join(f"{name}={value!r}" for name, value in given.items())
    if not matches.any():
        raise InputError(f"The cut matches nothing: no {what} has {asked}. Loosen or remove it.")
    if matches.all() and list(given) == ["lmax"]:
        raise InputError(
            f"The cut leaves nothing: every {what} reaches above {asked}. "
            f"Raise it to {np.ceil(features['ell_high'].values.min()):g} or more."
        )
    if matches.all():
        raise InputError(f"The cut leaves nothing: every {what} has {asked}. Narrow it.")
    return np.flatnonzero(~matches)


def _cut_bands(bands: xr.DataArray, given: dict[str, Any]) -> xr.DataArray:
    """Empty some planes. A band that loses all of its planes is left out."""
    if "band" not in bands.dims or "coarse" not in bands.coords:
        raise InputError("cut works on bands and on summaries. Call .hos.starlet() first.")
    if given.keys() & {"snr", "statistic"}:
        raise InputError("Bands are cut by channel, band, ell and lmax. Cut in ν after l1.")
    bands = masks.settled(bands)
    was, coarse = frames.dropped(bands), labels.read(bands, "coarse", ["band"])
    standing = np.flatnonzero(~was & ~coarse)
    own = {n: c for n, c in bands.coords.variables.items() if set(c.dims) <= {"channel", "band"}}
    own = {n: c for n, c in own.items() if n != "dropped"} | {"statistic": xr.Variable((), "plane")}
    planes = xr.DataArray(labels.along(bands, ["channel", "band"], np.zeros(was.shape)), own)
    gone = np.tile(~coarse, (len(was), 1))
    gone.flat[standing[_kept(vector(planes)[standing], given, "band")]] = False

    left = np.flatnonzero(~gone.all(axis=0))
    contiguous = left[-1] - left[0] == len(left) - 1  # a slice copies nothing
    bands = bands.isel(band=slice(left[0], left[-1] + 1) if contiguous else left)
    gone = gone[:, left]
    if gone.any():
        bands = frames.mix_planes(bands, np.eye(len(gone)) * ~gone.T[:, None])
        bands = labels.assign(bands, {"dropped": labels.along(bands, ["channel", "band"], gone)})
    channel, band = np.nonzero(gone)
    names, numbers = np.array(labels.channels(bands)), bands["band"].values
    emptied = [*zip(names[channel].tolist(), numbers[band].tolist(), strict=True)]
    return record.noted(bands, "cut", planes=emptied) if emptied else bands


@step(takes=("bands", "summary"))
def cut(
    array: xr.DataArray,
    channel: str | Sequence[str] | None = None,
    band: int | Sequence[int] | None = None,
    snr: slice | Sequence[float | None] | None = None,
    ell: slice | Sequence[float | None] | None = None,
    statistic: str | Sequence[str] | None = None,
    lmax: float | Mapping[str, float] | None = None,
) -> xr.DataArray:
    """Drop the features, or the planes of bands, that match every condition given.

    ``channel`` reaches every pair and cross map that reads it.
    ``snr`` and ``ell`` are ranges such as
    ``slice(3, None)``, and match any overlap: either axis of a joint cell, and bands by ℓ.
    ``lmax`` matches what reaches above it; given per channel, a pair takes the lower.
    """
    conditions: dict[str, object] = {"channel": channel, "band": band, "statistic": statistic}
    conditions |= {"snr": snr, "ell": ell, "lmax": lmax}
    given = {name: value for name, value in conditions.items() if value is not None}
    if not given:
        raise InputError(f"cut needs at least one of: {checks.listing(conditions)}.")
    if has_pixels(array):
        return _cut_bands(array, given)

    features = vector(array)
    if not set(TEXTS | NUMBERS) <= set(features.coords):
        raise InputError("cut needs the feature labels that .hos.vector() writes. Use .isel here.")
    if statistic is None and (features["statistic"].values == "learned").any():
        raise InputError(
            "A learned feature reads every channel and scale, so this cut would leave its "
            "contamination in. Cut before the compressor is trained, or name a statistic to cut."
        )
    return features.isel(feature=_kept(features, given, "feature"))


def reach(features: xr.DataArray, channel: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's highest ℓ, and whether an ℓmax in ``channel``, or in all, applies to it."""
    if "ell_high" not in features.coords or np.isnan(features["ell_high"].values).any():
        raise InputError(
            "Only band powers and statistics of wavelet bands have a range in ℓ to cut."
        )
    if channel is None:
        return features["ell_high"].values, np.ones(features.sizes["feature"], bool)
    sliding = _reading(features, "channel", channel, ["channel_i", "channel_j"])
    _refuse_whitened(features, sliding)
    return features["ell_high"].values, sliding

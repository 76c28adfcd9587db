"""Summaries as labelled vectors."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import frames, holes, labels
from xhos.summaries.layout import SUMMARY_DIMS, plain, summary_dims, without_other_modes

#: Every vector's numeric coordinates, NaN where they do not apply, and what summaries call them.
NUMBERS = {
    "band": ("band",),
    "snr_low": ("snr_low", "snr_i_low"),
    "snr_high": ("snr_high", "snr_i_high"),
    "snr_j_low": ("snr_j_low",),
    "snr_j_high": ("snr_j_high",),
    "ell_low": ("ell_low",),
    "ell_high": ("ell_high",),
}
#: The same for its text coordinates, which are empty where they do not apply.
TEXTS = {
    "statistic": ("statistic",),
    "channel_i": ("channel_i", "channel"),
    "channel_j": ("channel_j",),
    "term": ("term", "mode"),
    "frame": ("frame",),
    "steps": ("steps",),
}
#: The coordinates of a summary that a vector does without.
_SPENT = ("sigma", "coarse", "arcmin_low", "arcmin_high", "modes", "dropped", *SUMMARY_DIMS)


def _open_ended(summary: xr.DataArray) -> xr.DataArray:
    """``summary`` with infinite edges for the bins that took in the values beyond them."""
    for dim in ("snr", "snr_i", "snr_j"):
        for end, limit in ((f"{dim}_low", -np.inf), (f"{dim}_high", np.inf)):
            if end in summary.coords and f"{end}_open" in summary.coords:
                is_open = summary[f"{end}_open"].variable.astype(bool)  # a join may change its type
                edge = summary[end].variable.where(~is_open, limit)
                summary = labels.assign(summary, {end: edge})
    return summary.drop_vars([name for name in summary.coords if str(name).endswith("_open")])


def _names(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Each feature's name, such as "l1 2 bnt band 1 snr 0:0.5"."""
    names = []
    for row in zip(*(values.tolist() for values in columns.values()), strict=True):
        feature = dict(zip(columns, row, strict=True))
        channels = "x".join(filter(None, [feature["channel_i"], feature["channel_j"]]))
        parts, has_band = [feature["statistic"], channels], not math.isnan(feature["band"])
        if feature["frame"] != "standard":
            parts.append(feature["frame"])
        if has_band:
            parts.append(f"band {feature['band']:g}")
        parts.append(feature["term"])
        for axis in ("snr", "snr_j") if has_band else ("ell",):
            low, high = feature[f"{axis}_low"], feature[f"{axis}_high"]
            if low < high:
                parts.append(f"{axis} {low:.5g}:{high:.5g}")
        names.append(" ".join(filter(None, parts)))
    return labels.text(names)


def _feature_coords(columns: dict[str, np.ndarray]) -> dict[str, object]:
    described = {name: ("feature", values) for name, values in columns.items()}
    return {"feature": _names(columns), **described}


def _column(summary: xr.DataArray, name: str, dims: Sequence[str]) -> np.ndarray:
    """One of a vector's coordinates, for the features that flattening ``dims`` makes."""
    sources = without_other_modes((TEXTS | NUMBERS)[name], summary)
    present = [source for source in sources if source in summary.coords]
    if present:
        values = labels.read(summary, present[0], dims).ravel()
    else:
        size = math.prod(summary.sizes[dim] for dim in dims)
        values = np.full(size, "" if name in TEXTS else np.nan)
    return labels.text([str(value) for value in values]) if name in TEXTS else values.astype(float)


def bare_features(statistic: str, terms: Sequence[str], steps: str) -> dict[str, object]:
    """The coordinates of a vector whose features belong to no channel, band or range."""
    texts = dict.fromkeys(TEXTS, "") | {"statistic": statistic, "steps": steps}
    columns = {name: labels.text([text] * len(terms)) for name, text in texts.items()}
    columns |= {name: np.full(len(terms), np.nan) for name in NUMBERS}
    columns["term"] = labels.text(terms)
    return _feature_coords(columns)


def flattened(summary: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    """``summary`` with its last ``dims`` as labelled features."""
    columns = {name: _column(summary, name, dims) for name in TEXTS | NUMBERS}
    sources = itertools.chain(_SPENT, *TEXTS.values(), *NUMBERS.values())
    spent = without_other_modes(sources, summary)
    leading, size = summary.dims[: summary.ndim - len(dims)], len(columns["statistic"])
    kept = [
        name
        for name, coord in summary.coords.variables.items()
        if name not in spent and set(coord.dims) <= set(leading)
    ]
    data = summary.data.reshape(*summary.shape[: len(leading)], size)
    values, coords = xr.Variable((*leading, "feature"), data), _feature_coords(columns)
    if holes.NAME in summary.coords:
        coords[holes.NAME] = holes.along_features(summary, dims, size)
    return labels.rebuilt(values, summary, kept, coords)


def vector(summary: xr.DataArray) -> xr.DataArray:
    """A summary as labelled features. Any array that has features already is left as it is."""
    summary = plain(summary)
    if "feature" in summary.dims:
        return summary
    if "statistic" not in summary.coords:
        raise InputError(
            "This is neither a summary nor a vector with a 'feature' dimension. "
            "Summarise maps with .hos.cl() or .hos.starlet().hos.l1(), or rename the dimension "
            "of your own summary to 'feature'."
        )
    dims = summary_dims(summary)
    summary = _open_ended(summary).transpose(..., *dims)
    summary = summary.assign_coords(frame=labels.text(frames.frame(summary)))
    if "channel" not in summary.coords and "channel_i" not in summary.coords:
        channels = labels.text(labels.channels(summary))
        summary.coords["channel"] = labels.along(summary, ["channel"], channels)

    flat = flattened(summary, dims)
    if "dropped" not in summary.coords:
        return flat
    dropped = labels.read(summary, "dropped", dims).astype(bool)
    if dropped.all():
        raise InputError(
            "The cut leaves nothing: every channel or pair here reads a dropped plane. "
            "Cut fewer planes, or use l1 on those that are left."
        )
    return flat.isel(feature=np.flatnonzero(~dropped))


def joined(summaries: Sequence[xr.DataArray]) -> xr.DataArray:
    """Summaries of the same samples as one vector."""
    vectors = [vector(summary) for summary in summaries]
    return xr.concat(vectors, "feature", coords="minimal", compat="override", join="exact")

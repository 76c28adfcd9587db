"""Summaries as labelled vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import frames, holes, labels

#: The dimensions that a vector flattens, in order.
SUMMARY_DIMS = ("channel", "pair", "band", "term", "snr", "snr_i", "snr_j", "ell")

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
    "term": ("term",),
    "frame": ("frame",),
    "steps": ("steps",),
}
_SPENT = ("sigma", "coarse", "arcmin_low", "arcmin_high", "modes", "dropped", *SUMMARY_DIMS)


def _open_ended(summary: xr.DataArray) -> xr.DataArray:
    """``summary`` with infinite edges for the bins that took in the values beyond them."""
    for dim in ("snr", "snr_i", "snr_j"):
        for end, limit in ((f"{dim}_low", -np.inf), (f"{dim}_high", np.inf)):
            if end in summary.coords and f"{end}_open" in summary.coords:
                edge = summary[end].variable.where(~summary[f"{end}_open"].variable, limit)
                summary = labels.assign(summary, {end: edge})
    return summary.drop_vars([name for name in summary.coords if str(name).endswith("_open")])


def _names(columns: dict[str, np.ndarray]) -> np.ndarray:
    names = []
    for row in zip(*columns.values(), strict=True):
        f = dict(zip(columns, row, strict=True))
        parts = [f["statistic"], f["channel_i"] + ("x" + f["channel_j"] if f["channel_j"] else "")]
        parts += [f["frame"]] * (f["frame"] != "standard")
        parts += [] if np.isnan(f["band"]) else [f"band {f['band']:g}"]
        parts += [f["term"]]
        axes = ["ell"] if np.isnan(f["band"]) else ["snr", "snr_j"]
        ranges = [(axis, f[f"{axis}_low"], f[f"{axis}_high"]) for axis in axes]
        parts += [f"{axis} {low:.5g}:{high:.5g}" for axis, low, high in ranges if low < high]
        names.append(" ".join(filter(None, parts)))
    return labels.text(names)


def bare_features(statistic: str, terms: Sequence[str], steps: str) -> dict[str, Any]:
    """The coordinates of a vector whose features belong to no channel, band or range."""
    texts = dict.fromkeys(TEXTS, "") | {"statistic": statistic, "steps": steps}
    columns = {name: labels.text([text] * len(terms)) for name, text in texts.items()}
    columns |= {name: np.full(len(terms), np.nan) for name in NUMBERS}
    columns["term"] = labels.text(terms)
    return {"feature": _names(columns)} | {n: ("feature", v) for n, v in columns.items()}


def vector(summary: xr.DataArray) -> xr.DataArray:
    """Flatten a summary into (…, feature). A vector is returned as it is."""
    if "feature" in summary.dims:
        return summary
    if "statistic" not in summary.coords:
        raise InputError(
            "This is neither a summary nor a vector with a 'feature' dimension. "
            "Summarise maps with .hos.cl() or .hos.starlet().hos.l1(), or rename the dimension "
            "of your own summary to 'feature'."
        )
    dims = [dim for dim in SUMMARY_DIMS if dim in summary.dims]
    summary = _open_ended(summary).transpose(..., *dims)
    summary = summary.assign_coords(frame=labels.text(frames.frame(summary)))
    if "channel" not in summary.coords and "channel_i" not in summary.coords:
        summary.coords["channel"] = labels.along(
            summary, ["channel"], labels.text(labels.channels(summary))
        )

    size = int(np.prod([summary.sizes[dim] for dim in dims]))
    columns, used = {}, set(_SPENT)
    for name, sources in (TEXTS | NUMBERS).items():
        used.update(sources)
        source = next((source for source in sources if source in summary.coords), None)
        blank = "" if name in TEXTS else np.nan
        values = [blank] * size if source is None else labels.read(summary, source, dims).ravel()
        columns[name] = (
            labels.text([*map(str, values)]) if name in TEXTS else np.array(values, float)
        )

    leading = summary.dims[: summary.ndim - len(dims)]
    lost = [n for n, c in summary.coords.items() if n in used or set(c.dims) - set(leading)]
    data = summary.data.reshape(*summary.shape[: len(leading)], size)
    flat = xr.DataArray(data, summary.drop_vars(lost).coords, (*leading, "feature"), summary.name)
    described = {name: ("feature", values) for name, values in columns.items()}
    flat = flat.assign_coords({"feature": _names(columns), **described})
    if holes.NAME in summary.coords:
        # Joining lazy vectors would compute it, to compare, if it did not lie along their features.
        flags = summary.coords.variables[holes.NAME]
        flags = flags.any([dim for dim in flags.dims if dim in dims])
        flat = labels.assign(flat, {holes.NAME: flags.set_dims(flat.sizes)})
    if "dropped" not in summary.coords:
        return flat
    if (gone := labels.read(summary, "dropped", dims)).all():
        raise InputError(
            "The cut leaves nothing: every channel or pair here reads a dropped plane. "
            "Cut fewer planes, or use l1 on those that are left."
        )
    return flat.isel(feature=np.flatnonzero(~gone))


def joined(summaries: Sequence[xr.DataArray]) -> xr.DataArray:
    """Summaries of the same samples as one vector."""
    vectors = [vector(summary) for summary in summaries]
    return xr.concat(vectors, "feature", coords="minimal", compat="override", join="exact")

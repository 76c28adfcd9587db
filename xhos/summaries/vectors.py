"""Summaries as labelled vectors, and cuts on their features."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import frames, labels

#: The dimensions that a vector flattens, in order.
SUMMARY_DIMS = ("channel", "pair", "band", "snr", "snr_i", "snr_j", "ell")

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
    "frame": ("frame",),
    "steps": ("steps",),
}
_SPENT = ("sigma", "coarse", "arcmin_low", "arcmin_high", "modes", *SUMMARY_DIMS)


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
        axes = ["ell"] if np.isnan(f["band"]) else ["snr", "snr_j"]
        ranges = [(axis, f[f"{axis}_low"], f[f"{axis}_high"]) for axis in axes]
        parts += [f"{axis} {low:.5g}:{high:.5g}" for axis, low, high in ranges if low < high]
        names.append(" ".join(parts))
    return labels.text(names)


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
    return flat.assign_coords({"feature": _names(columns), **described})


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
            f"The vector has {name}: {checks.listing(known)}."
        )
    return np.any(np.isin(values, wanted), axis=0)


def cut(
    features: xr.DataArray,
    channel: Any = None,
    band: Any = None,
    snr: Any = None,
    ell: Any = None,
    statistic: Any = None,
) -> xr.DataArray:
    """Drop the features that match every condition given."""
    features = vector(features)
    if not set(TEXTS | NUMBERS) <= set(features.coords):
        raise InputError("cut needs the feature labels that .hos.vector() writes. Use .isel here.")
    conditions = {
        "channel": (channel, _among, ["channel_i", "channel_j"]),
        "band": (band, _among, ["band"]),
        "statistic": (statistic, _among, ["statistic"]),
        "snr": (snr, _overlaps, ["snr", "snr_j"]),
        "ell": (ell, _overlaps, ["ell"]),
    }
    given = {name: condition for name, condition in conditions.items() if condition[0] is not None}
    if not given:
        raise InputError(f"cut needs at least one of: {checks.listing(conditions)}.")
    matches = np.all(
        [test(features, name, value, on) for name, (value, test, on) in given.items()], 0
    )
    asked = ", ".join(f"{name}={value!r}" for name, (value, *_) in given.items())

    if channel is not None and (features["frame"].values[matches] == "whitened").any():
        raise InputError(
            "Whitening mixes every channel into every other, so a cut by channel would leave its "
            "contamination in. Cut in the bnt frame without whitening, or cut by band, snr or ell."
        )
    if not matches.any():
        raise InputError(f"The cut matches nothing: no feature has {asked}. Loosen or remove it.")
    if matches.all():
        raise InputError(f"The cut leaves nothing: every feature has {asked}. Narrow it.")
    return features.isel(feature=np.flatnonzero(~matches))

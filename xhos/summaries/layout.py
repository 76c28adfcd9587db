"""A summary's dimensions, and the names under which different summaries share a Dataset.

A Dataset has one coordinate of each name, and hands every scalar one to every variable. So the
labels that differ between kinds of summary have names of their own in what ``.hos`` returns, such
as ``steps_of_l1``. The coordinate ``labels_of_l1`` lists them, and the attribute ``labels`` says
which such list is the array's. ``plain`` restores the common names, which the rest of xhos reads.
"""

import json
from collections.abc import Callable, Hashable, Iterable
from typing import TypedDict

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import holes, labels, record
from xhos.maps.geometry.grids import has_pixels
from xhos.maps.variables import is_read_by_steps
from xhos.summaries.estimators import SHEAR_MODES

#: The dimensions that a vector flattens, in order.
SUMMARY_DIMS = ("channel", "pair", "band", "term", "mode", "snr", "snr_i", "snr_j", "ell")

#: The coordinates that belong to one summary, even where they have none of its dimensions.
_OWN = (
    *SUMMARY_DIMS,
    *("channel_i", "channel_j", "coarse", "sigma", "dropped", "ell_low", "ell_high"),
    *("arcmin_low", "arcmin_high", "frame", "steps", "noise_key", holes.NAME),
)
_LISTING = "labels_of_"


class _Listing(TypedDict):
    """What a coordinate ``labels_of_…`` holds, as JSON.

    ``names`` has the stored name of each dimension and coordinate of the summary. ``indexes`` has
    the labels along each stored dimension, which tell its own from any that a join has added.
    """

    statistic: str
    names: dict[str, str]
    indexes: dict[str, list]


def without_other_modes(names: Iterable[str], summary: xr.DataArray) -> list[str]:
    """``names``, less "mode" unless it labels a shear's spectra. It may label E and B maps."""
    of_shear = "mode" in summary.coords and np.isin(summary["mode"], SHEAR_MODES).all()
    return [name for name in names if name != "mode" or of_shear]


def summary_dims(summary: xr.DataArray) -> list[str]:
    """The dimensions of a summary or a vector that lie within one sample's, in order."""
    present = [dim for dim in (*SUMMARY_DIMS, "feature") if dim in summary.dims]
    return without_other_modes(present, summary)


def _is_plain_summary(array: xr.DataArray) -> bool:
    statistic = array.coords.variables.get("statistic")
    return statistic is not None and not statistic.ndim and "feature" not in array.dims


def _default_prefix(summary: xr.DataArray) -> str:
    """Such as "l1", "gaussian_l1" or "measure_tails"."""
    statistic = labels.read(summary, "statistic").item()
    name = record.latest_name(summary) or statistic
    return name if name.endswith(statistic) else f"{name}_{statistic}"


def _own_names(summary: xr.DataArray) -> list[str]:
    """The dimensions and coordinates that describe the summary, and not its samples."""
    dims, known = summary_dims(summary), without_other_modes(_OWN, summary)
    names = [
        str(name)
        for name, coord in summary.coords.variables.items()
        if name in known or not set(dims).isdisjoint(coord.dims)
    ]
    return list(dict.fromkeys([*dims, *names]))


def _stored(summary: xr.DataArray, prefix: str, names: dict[str, str]) -> xr.DataArray:
    """A plain summary under the stored ``names``, with their listing."""
    coords = summary.coords.variables
    listing: _Listing = {
        "statistic": labels.read(summary, "statistic").item(),
        "names": names,
        "indexes": {
            names[dim]: coords[dim].values.tolist()
            for dim in summary_dims(summary)
            if dim in coords
        },
    }
    kept = [name for name in coords if name != "statistic"]
    added = {_LISTING + prefix: labels.text(json.dumps(listing, default=str))}
    stored = labels.rebuilt(summary.variable, summary, kept, added)
    stored = stored.rename({name: new for name, new in names.items() if new != name})
    stored.attrs |= {"statistic": listing["statistic"], "labels": _LISTING + prefix}
    return stored


def shareable(array: xr.DataArray) -> xr.DataArray:
    """A plain summary with no coordinate that another kind has too, but with another meaning.

    Anything else is returned as it is.
    """
    if not _is_plain_summary(array):
        return array
    prefix = _default_prefix(array)
    renamed = {"steps": f"steps_of_{prefix}"}
    if "coarse" in array.coords:
        renamed |= {"ell_low": "band_ell_low", "ell_high": "band_ell_high"}
    if "pair" in array.dims:
        renamed[holes.NAME] = f"pair_{holes.NAME}"
    return _stored(array, prefix, {name: renamed.get(name, name) for name in _own_names(array)})


def prefixed(summary: xr.DataArray, prefix: str | None = None) -> xr.DataArray:
    """A summary with a prefix on its own dimensions and labels, so that it fits in any Dataset.

    A Dataset has one length for each dimension. So two summaries with different bins along ``snr``,
    as ``l1`` and ``peaks`` have by default, can only share one if either is renamed. The same goes
    for two sets of pairs, and for two of a kind that were made by different steps. ``.hos`` reads
    the result as it does the original.

    Parameters
    ----------
    prefix : str, optional
        By default it is the statistic's name.

    Returns
    -------
    xarray.DataArray
        The same values, over dimensions such as (…, peaks_channel, peaks_band, peaks_snr). Those of
        the samples, and their coordinates, keep their names.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xhos
    >>> maps = xhos.flat_maps(np.zeros((32, 32), "f4"), pixel_arcmin=5)
    >>> bands = maps.hos.add_noise(sigma_e=0.26, n_gal=10, seed=1).hos.starlet(3)
    >>> both = xr.Dataset({"l1": bands.hos.l1(), "peaks": bands.hos.peaks().hos.prefixed()})
    >>> dict(both.sizes)
    {'band': 3, 'snr': 40, 'peaks_band': 3, 'peaks_snr': 30}
    >>> both.peaks.hos.vector().identical(bands.hos.peaks().hos.vector())
    True
    """
    if not _is_plain_summary(summary):
        raise InputError(
            "prefixed is for a summary, such as l1 or cl gives. Join vectors with xarray.concat."
        )
    if prefix is None:
        prefix = _default_prefix(summary)
    elif not checks.instance("prefix", prefix, str, "a name").isidentifier():
        raise InputError(f"prefix must be a name of letters, digits and _, not {prefix!r}.")
    return _stored(summary, prefix, {name: f"{prefix}_{name}" for name in _own_names(summary)})


def _listings(array: xr.DataArray) -> dict[str, _Listing]:
    """Those of every summary that the array has shared a Dataset with, and its own."""
    listings = {}
    for name, coord in array.coords.variables.items():
        if str(name).startswith(_LISTING):
            # Parts that were concatenated have one each.
            first, *others = (json.loads(text) for text in dict.fromkeys(coord.values.flat))
            for other in others:
                for dim, values in other["indexes"].items():
                    first["indexes"][dim] = [*first["indexes"].get(dim, []), *values]
            listings[str(name)] = first
    return listings


def _candidates(array: xr.DataArray, listings: dict[str, _Listing]) -> list[str]:
    """The listings that may be the array's own. There are none for maps, vectors or a plain one."""
    if "labels" in array.attrs and str(array.attrs["labels"]).startswith(_LISTING):
        return [name for name in listings if name == array.attrs["labels"]]
    if has_pixels(array) or "feature" in array.dims or "statistic" in array.coords:
        return []
    # Arithmetic may have dropped the attribute.
    return [name for name in listings if name == f"{_LISTING}{array.name}"] or list(listings)


def kind(array: xr.DataArray) -> str | None:
    """What tells a variable of a Dataset from those that hold another statistic."""
    return next(iter(_candidates(array, _listings(array))), None)


def _without_padding(
    array: xr.DataArray, listing: _Listing, others: list[_Listing]
) -> xr.DataArray:
    """``array`` with its labels in their order, and without those that only the others have."""
    for dim, listed in listing["indexes"].items():
        foreign = {label for other in others for label in other["indexes"].get(dim, ())}
        if not foreign or dim not in array.dims or foreign == set(listed):
            continue
        present = array[dim].values.tolist()
        kept = [i for i, label in enumerate(present) if label in listed or label not in foreign]
        if all(present[i] in listed for i in kept):
            kept.sort(key=lambda i: listed.index(present[i]))
        array = array.isel({dim: kept})
    return array


def plain(array: xr.DataArray) -> xr.DataArray:
    """``array`` under the common names, and without what it took up from others in a Dataset."""
    listings = _listings(array)
    if not listings:
        return array
    candidates = _candidates(array, listings)
    foreign: set[Hashable] = set(listings)
    if not candidates:
        for listing in listings.values():
            foreign |= {stored for name, stored in listing["names"].items() if stored != name}
        return array.drop_vars(foreign, errors="ignore")
    if len({listings[name]["statistic"] for name in candidates}) > 1:
        raise InputError(
            f"This array has the labels of several summaries ({checks.listing(candidates)}), and "
            "does not say which are its own. Take it from its Dataset before any arithmetic, or "
            "set .attrs['labels'] to one of those."
        )

    listing = listings.pop(candidates[0])
    names = dict(listing["names"])
    if len(candidates) > 1:  # such as a measured ℓ1-norm less the Gaussian one
        foreign.add(names.pop("steps", None))
    # Maps in the same Dataset may have lent it their frame and their record.
    claimed = {"frame", "steps"}.union(*(other["names"].values() for other in listings.values()))
    foreign |= claimed - set(names.values())
    array = _without_padding(array, listing, list(listings.values()))
    array = array.drop_vars(foreign - set(array.dims), errors="ignore")
    present = {*array.dims, *array.coords}
    renamed = {stored: name for name, stored in names.items() if stored in present - {name}}
    array = array.drop_vars(renamed.values(), errors="ignore").rename(renamed)
    array.attrs = {key: v for key, v in array.attrs.items() if key not in ("statistic", "labels")}
    return labels.assign(array, {"statistic": labels.text(listing["statistic"])})


def in_each(dataset: xr.Dataset, convert: Callable[[xr.DataArray], xr.DataArray]) -> xr.Dataset:
    """``dataset`` with each summary in it made ``plain`` or ``shareable``."""
    arrays = dict(dataset.data_vars)
    read = {name: array for name, array in arrays.items() if is_read_by_steps(array)}
    converted = {name: convert(array) for name, array in read.items()}
    if all(converted[name].coords.keys() == read[name].coords.keys() for name in read):
        return dataset
    variables = {name: converted.get(name, array.variable) for name, array in arrays.items()}
    return xr.Dataset(variables, attrs=dataset.attrs)

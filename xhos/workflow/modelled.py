"""What a run's simulations really vary and fix, read from their own labels."""

import re

import numpy as np
import xarray as xr

from xhos.maps.geometry import rows
from xhos.sources import nuisances
from xhos.sources.design_columns import LABEL
from xhos.sources.marginals import frozen
from xhos.sources.parameters import bare
from xhos.workflow.points import Point

#: Numbers on a sample that only say which one it is.
_LABELS = ("cosmology", "permutation", "patch", "lon", "lat", "noise_key")
#: Parameters that say again what others do.
_RESTATED = {"H0": ["h"], "h": ["H0"], "S8": ["Om", "s8"], "As": ["s8"]}


def _columns(maps: xr.DataArray) -> dict[str, np.ndarray]:
    """The values of each parameter that the samples carry."""
    samples = rows(maps)
    return {
        str(name): coord.values
        for name, coord in samples.coords.items()
        if coord.dims and coord.dtype.kind in "iuf" and name not in (*samples.dims, *_LABELS)
    }


def drawn(maps: xr.DataArray) -> dict[str, str]:
    """Each nuisance that xhos has put into ``maps``, with its distribution or value in words."""
    described = {}
    for name, entry in nuisances.recorded(maps).items():
        if isinstance(entry, dict):
            distribution = frozen(name, entry)
            low, high = distribution.support()
            moments = f"drawn with mean {distribution.mean():.3g} and s.d. {distribution.std():.3g}"
            is_uniform = entry["distribution"] == "uniform"
            described[name] = f"drawn from {low:.3g} to {high:.3g}" if is_uniform else moments
        else:
            described[name] = f"{entry:g}"
    return described


def parameters(point: Point) -> dict[str, dict[str, str]]:
    """Each parameter of the training simulations, with its ``role`` and its ``values`` in words."""
    if point.inference is None:
        return {}
    train = point.inference["train"]
    maps, source = point.sources[train].maps, point.document.mapping(("sources", train))
    columns, distributions = _columns(maps), drawn(maps)
    if source.get("catalog") == "cosmogrid" and not maps.attrs.get("baryons"):
        # Its table gives these for the baryonified twins, and the maps here do not depend on them.
        columns = {name: values for name, values in columns.items() if not name.startswith("bary")}
    # A seed is no parameter, and one that follows from the inferred ones is not marginalised.
    inferred = set(point.inference["parameters"])
    restated = {name for name, others in _RESTATED.items() if set(others) <= inferred}
    columns = {
        name: values
        for name, values in columns.items()
        if name in inferred or not (name in restated or LABEL.fullmatch(bare(name)))
    }
    table = {}
    for name, values in columns.items():
        low, high = np.min(values), np.max(values)
        if low == high:
            role, words = "fixed", f"{low:g}"
        else:
            role = "inferred" if name in point.inference["parameters"] else "marginalised"
            words = f"from {low:.3g} to {high:.3g}"
        table[name] = {"role": role, "values": distributions.get(name, words)}
    return table


def nuisance_kind(name: str, maps: xr.DataArray) -> str | None:
    """The kind of nuisance that a parameter of ``maps`` is, such as "m" for m2."""
    if name.startswith("bary"):
        return "baryon_strength"
    is_drawn = name in nuisances.recorded(maps)
    ending = ".*" if is_drawn else r"_?\d*"
    return next((kind for kind in nuisances.KINDS if re.fullmatch(kind + ending, name)), None)

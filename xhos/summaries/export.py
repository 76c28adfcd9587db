"""Band powers as a sacc data set."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, frames, labels, masks, record, redshifts
from xhos.maps.geometry import WITHIN, plain_maps
from xhos.maps.healpix import Healpix
from xhos.summaries.spectra import OPTIONS, cl, estimator
from xhos.summaries.vectors import vector


def _windows(maps: xr.DataArray, features: pd.DataFrame, settings: dict[str, Any]) -> Any:
    """For each pair of channels, the (bin, ℓ) weights of the true spectrum; none on the plane."""
    if not isinstance(plain_maps(maps, "to_sacc"), Healpix):
        return None
    estimate = estimator(maps, **settings)
    edges, windows = estimate.edges, estimate.on_sphere(estimate.window)[1]
    names = labels.text(labels.channels(maps))
    pairs = zip(*(names[side] for side in np.triu_indices(len(names))), strict=True)
    by_pair = dict(zip(map(frozenset, pairs), windows, strict=True))
    rows = features[["channel_i", "channel_j", "ell_low"]].itertuples(index=False)
    return np.array([by_pair[frozenset((i, j))][np.searchsorted(edges, low)] for i, j, low in rows])


def _require_same(name: str, steps: list[record.Step], other: xr.DataArray) -> None:
    if difference := record.difference(steps, json.loads(other["steps"].values[0])):
        raise InputError(f"These {name} do not go with the spectra. Of theirs, {difference}.")


def to_sacc(spectra: xr.DataArray, maps: xr.DataArray, mocks: xr.DataArray | None) -> Any:
    """One observation's spectra, with the n(z) and windows of its ``maps``."""
    import sacc

    x = vector(spectra)
    x = x.squeeze([dim for dim in x.dims if dim != "feature" and x.sizes[dim] == 1])
    if x.ndim > 1 or set(x["statistic"].values) != {"cl"} or len(set(x["steps"].values)) > 1:
        raise InputError("to_sacc takes one call of cl for one sample. Select one, or their mean.")
    steps = json.loads(x["steps"].values[0])
    step = steps[-1]
    maps = masks.settled(checks.instance("maps", maps, xr.DataArray, "labelled maps"))
    settings = {name: step[name] for name in OPTIONS}
    _require_same("maps", steps, vector(cl(blocks.chunk(maps, WITHIN), **settings)))
    columns = ["channel_i", "channel_j", "ell_low", "ell_high"]
    features = pd.DataFrame({name: x[name].values for name in columns})
    windows, values = _windows(maps, features, settings), blocks.to_host(x)

    data = sacc.Sacc()
    data.metadata["frame"] = frames.frame(maps)
    for name in labels.channels(maps):
        if "nz" in maps.coords:
            nz = redshifts.nz(maps).sel(channel=name)
            data.add_tracer("NZ", name, nz["z"].values, nz.values, quantity="galaxy_convergence")
        else:
            data.add_tracer("Misc", name, quantity="galaxy_convergence")
    groups = features.groupby(["channel_i", "channel_j"], sort=False)
    for (first, second), part in groups:
        ell = (part["ell_low"] + part["ell_high"] - (windows is not None)).to_numpy() / 2
        window = None
        if windows is not None:
            window = sacc.BandpowerWindow(np.arange(windows.shape[1]), windows[part.index].T)
        data.add_ell_cl("galaxy_convergence_cl", first, second, ell, values[part.index], window)
    if mocks is not None:
        mocks = vector(checks.instance("mocks", mocks, xr.DataArray, "spectra")).transpose(
            ..., "feature"
        )
        _require_same("mocks", steps, mocks)
        if not np.array_equal(mocks["feature"], x["feature"]) or mocks.size <= x.size**2:
            raise InputError(
                f"mocks must be the same {x.size} band powers of more than {x.size} simulations."
            )
        order = np.concatenate([part.index for _, part in groups])
        data.add_covariance(np.cov(blocks.to_host(mocks).reshape(-1, x.size)[:, order].T))
    return data

"""Band powers as a sacc data set that a theory code can fit.

It holds the shear's spectra without shape noise or the pixel window, under the data types and the
tracers' names that firecrown reads. Each window sums to one, which firecrown enforces.
"""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.harmonics import pixel_window, shear_gains
from xhos.maps import alterations, blocks, frames, holes, labels, masks, record, redshifts
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import WITHIN, geometry
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import depth, noise_keys
from xhos.maps.noise.shape_noise import required_noise
from xhos.summaries import borders, coupling
from xhos.summaries.estimators import Estimator, ShearEstimator
from xhos.summaries.modes import flat_modes
from xhos.summaries.spectra import OPTIONS, cl, estimator
from xhos.summaries.vectors import vector

if TYPE_CHECKING:
    from sacc import Sacc

#: The steps whose effect on a spectrum no window describes, and what to do instead.
_UNMODELLED = {
    "kaiser_squires": "Take cl of the shear itself, which also keeps E and B apart.",
    "patches": "Take cl of the sphere.",
    "cross_maps": "Take cl before it.",
}


def _sphere_windows(
    estimate: Estimator, grid: Healpix, pixelised: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Multipoles, and each (pair, bin)'s weights on the shear's true spectrum at those."""
    if isinstance(estimate, ShearEstimator):
        both = [estimate.on_sphere(grid, estimate.window, sign)[1] for sign in (1, -1)]
        windows = np.mean(both, axis=0)[..., 2:]
    else:  # a convergence has a little more power than its shear at the lowest multipoles
        windows = estimate.on_sphere(grid, estimate.window)[1]
        windows = windows[..., 2:] / shear_gains(windows.shape[-1] - 1)[2:] ** 2
    ell = 2 + np.arange(windows.shape[-1])
    return ell, windows * pixel_window(ell, grid.nside) ** 2 if pixelised else windows


def _mode_windows(estimate: Estimator, grid: Flat) -> Iterator[np.ndarray]:
    """For each pair, the (bin, ℓ_y, ℓ_x) weights of its band powers on the true Fourier modes."""
    window, pairs = estimate.window, np.transpose(np.triu_indices(estimate.channels))
    modes = flat_modes(grid, estimate.edges, window is not None)
    bins, weights = modes.bins.values, modes.weights.values
    if window is None:
        yield from [weights * (bins == np.arange(len(modes.counts))[:, None, None])] * len(pairs)
        return
    # A shear's EE is the mean of EE + BB and EE − BB.
    kinds = [None, estimate.turns(grid)] if isinstance(estimate, ShearEstimator) else [None]
    unmixings = [estimate.on_plane(modes, window, turns) for turns in kinds]
    for pair, channels in enumerate(pairs):
        first, second = window[channels % len(window)]
        each = [
            coupling.flat_windows(first, second, unmixing[pair][:, bins] * weights, turns)
            for unmixing, turns in zip(unmixings, kinds, strict=True)
        ]
        yield np.mean(each, axis=0)


def _flat_windows(
    estimate: Estimator, grid: Flat, pixelised: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The same for flat maps, with each Fourier mode at its nearest whole multipole."""
    ell_y, ell_x = grid.wavenumbers()
    beam = np.sinc(ell_y / grid.nyquist / 2) * np.sinc(ell_x / grid.nyquist / 2) if pixelised else 1
    ell, column = np.unique(np.hypot(ell_y, ell_x).round().astype(int), return_inverse=True)
    windows = [
        [np.bincount(column.ravel(), (weights * beam**2).ravel()) for weights in of_pair]
        for of_pair in _mode_windows(estimate, grid)
    ]
    return ell[1:], np.array(windows)[..., 1:]  # the maps' means are left out


def _noise_bias(maps: xr.DataArray, estimate: Estimator) -> np.ndarray:
    """The (pair, bin) band powers of the recorded noise. A shear has them in both EE and BB."""
    grid, noise, ratios = estimate.grid, required_noise(maps, "to_sacc"), depth.ratios(maps)
    window = np.ones((1, 1, 1)) if estimate.window is None else estimate.window.astype(float)
    window = np.broadcast_to(window, (estimate.channels, *grid.shape))
    levels = []
    for i, j in zip(*np.triu_indices(estimate.channels), strict=True):
        weights, shares = window[i] * window[j], noise.factor[i] * noise.factor[j]
        variance = sum(
            share * np.mean(weights * ratios.get(source, 1) ** 2)
            for source, share in zip(noise.sources, shares, strict=True)
            if share
        )
        # Flat pseudo-spectra are over the observed pixels, and those of the sphere over all.
        levels.append(variance / np.mean(weights > 0) if isinstance(grid, Flat) else variance)
    pseudo = np.array(levels)[:, None] * np.radians(grid.pixel_arcmin / 60) ** 2

    if isinstance(grid, Healpix):
        sign = 1 if isinstance(estimate, ShearEstimator) else 0
        return pseudo * estimate.on_sphere(grid, estimate.window, sign)[0].sum(axis=-1)
    if estimate.window is None:
        return pseudo * np.ones(len(estimate.edges) - 1)
    modes = flat_modes(grid, estimate.edges, True)
    return pseudo * estimate.on_plane(modes, estimate.window).sum(axis=-1)


def _require_known_noise(steps: list[record.Step], noiseless: bool) -> None:
    """Raise unless the maps either have a record of their noise, or are said to have no noise."""
    is_recorded = record.last(steps, "noise") is not None
    if not (is_recorded or noiseless):
        raise InputError(
            "These maps have no record of their shape noise, so it cannot be subtracted, and a "
            "theory code would fit it as signal. Call .hos.assign_noise(sigma_e, n_gal) on the "
            "maps before cl. For simulations without noise, pass noiseless=True."
        )
    if is_recorded and noiseless:
        raise InputError("These maps have a record of their shape noise. Leave out noiseless.")


def _require_same(name: str, steps: list[record.Step], other: xr.DataArray) -> None:
    if difference := record.difference(steps, json.loads(other["steps"].values[0])):
        raise InputError(f"These {name} do not go with the spectra. Of theirs, {difference}.")


def _as_estimated(maps: xr.DataArray, steps: list[record.Step]) -> tuple[xr.DataArray, Estimator]:
    """The maps as they went into spectra with this record, and the estimator that took them."""
    for step in steps:
        if step["step"] in _UNMODELLED:
            raise InputError(
                f"No theory code predicts the spectra after {step['step']}. "
                + _UNMODELLED[step["step"]]
            )
    settings = {name: steps[-1][name] for name in OPTIONS}
    if "cell" in maps.dims:
        settings["lmax"] = steps[-1].get("guard_lmax", 0)
        if settings["edges"][0] < 2:
            raise InputError("A shear has no multipoles below 2. Start the edges at 2 or higher.")
    periodic, grid = steps[-1].get("periodic"), geometry(maps)
    again = cl(blocks.rechunked(maps, WITHIN), **settings, periodic=periodic)
    _require_same("maps", steps, vector(again))
    if periodic is False and isinstance(grid, Flat):
        maps = borders.surrounded(blocks.rechunked(maps, WITHIN), grid)
    return maps, estimator(maps, **settings)


def _mock_values(mocks: xr.DataArray, x: xr.DataArray, steps: list[record.Step]) -> np.ndarray:
    """The (mock, feature) values of the same spectra as the vector ``x``."""
    mocks = vector(checks.instance("mocks", mocks, xr.DataArray, "spectra"))
    mocks = mocks.transpose(..., "feature")
    _require_same("mocks", steps, mocks)
    if not np.array_equal(mocks["feature"], x["feature"]) or mocks.size <= x.size**2:
        raise InputError(
            f"mocks must be the same {x.size} band powers of more than {x.size} simulations."
        )
    noise_keys.require_independent_rows(mocks, mocks.dims[:-1], "mocks")
    return holes.values_of(mocks).reshape(-1, x.size)


def _add_tracers(data: "Sacc", maps: xr.DataArray) -> list[str]:
    """Add a tracer for each channel, and return their names."""
    channels = labels.channels(maps)
    numbers = channels if all(map(str.isdecimal, channels)) else labels.numbered(len(channels))
    names = [f"src{number}" for number in numbers]
    for name, channel in zip(names, channels, strict=True):
        described = {"quantity": "galaxy_shear", "metadata": {"channel": channel}}
        if "nz" in maps.coords:
            nz = redshifts.nz(maps).sel(channel=channel)
            data.add_tracer("NZ", name, nz["z"].values, nz.values, **described)
        else:
            data.add_tracer("Misc", name, **described)
    return names


def to_sacc(
    spectra: xr.DataArray,
    maps: xr.DataArray,
    mocks: xr.DataArray | None = None,
    pixel_window: bool = True,
    noiseless: bool = False,
) -> "Sacc":
    """One sample's spectra as a sacc data set of shear spectra, for a theory code to fit.

    The ``maps`` give the n(z), the band powers' windows and the shape noise, which is
    subtracted. Their ``pixel_window`` is divided out; set it false for maps that sample the
    sky at points. The same spectra of many ``mocks`` give a covariance. Maps without a record
    of their noise are refused, unless they are ``noiseless`` simulations.
    """
    import sacc

    x, pixelised = vector(spectra), checks.flag("pixel_window", pixel_window)
    x = x.squeeze([dim for dim in x.dims if dim != "feature" and x.sizes[dim] == 1])
    if x.ndim > 1 or set(x["statistic"].values) != {"cl"} or len(set(x["steps"].values)) > 1:
        raise InputError("to_sacc takes one call of cl for one sample. Select one, or their mean.")
    steps = json.loads(x["steps"].values[0])
    checks.instance("maps", maps, xr.DataArray, "labelled maps")
    maps = masks.settled(alterations.checked(maps))
    (maps, estimate), channels = _as_estimated(maps, steps), labels.channels(maps)
    _require_known_noise(steps, checks.flag("noiseless", noiseless))
    if isinstance(estimate.grid, Healpix):
        ell, windows = _sphere_windows(estimate, estimate.grid, pixelised)
    else:
        ell, windows = _flat_windows(estimate, estimate.grid, pixelised)
    noise = np.zeros(windows.shape[:2]) if noiseless else _noise_bias(maps, estimate)

    data = sacc.Sacc()
    data.metadata["frame"] = frames.frame(maps)
    data.metadata["noise"] = "none" if noiseless else "subtracted"
    data.metadata["pixel_window"] = "divided out" if pixelised else "none"
    tracers = dict(zip(channels, _add_tracers(data, maps), strict=True))
    pairs = zip(*np.triu_indices(len(channels)), strict=True)
    pair_of = {frozenset((channels[i], channels[j])): pair for pair, (i, j) in enumerate(pairs)}

    features = pd.DataFrame({name: x[name].values for name in ("term", "channel_i", "channel_j")})
    bins, values = np.searchsorted(estimate.edges, x["ell_low"].values), holes.values_of(x)
    order, sums = [], []
    for (mode, first, second), part in features.groupby(list(features), sort=False):
        rows = part.index.to_numpy()
        at = pair_of[frozenset((first, second))], bins[rows]
        total = windows[at].sum(axis=1)
        weights, bias = windows[at] / total[:, None], 0 if mode == "EB" else noise[at]
        data.add_ell_cl(
            f"galaxy_shear_cl_{mode.lower() or 'ee'}",
            tracers[first],
            tracers[second],
            weights @ ell,
            (values[rows] - bias) / total,
            sacc.BandpowerWindow(ell, weights.T),
        )
        order.append(rows)
        sums.append(total)
    if mocks is not None:
        scaled = _mock_values(mocks, x, steps)[:, np.concatenate(order)] / np.concatenate(sums)
        data.add_covariance(np.atleast_2d(np.cov(scaled.T)))
    return data

"""Checks for information that no survey has, and that calibration cannot see."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import UNSEEN_BELOW
from xhos.diagnostics.merit import covariance
from xhos.inference.design import has_truth, truth
from xhos.inference.observations import OutlierWarning
from xhos.inference.posterior import Posterior
from xhos.maps import alterations, blocks, labels, masks
from xhos.maps.geometry import WITHIN, only_flat, plain_maps

#: A shift counts as a leak above this many posterior widths, if chance does not explain it.
TOLERANCE = 0.1
FALSE_ALARM = 0.005
#: A channel is suspect above this share of its variance in scales longer than the patch.
LARGEST_SHARE = 0.1
MIN_MOCKS = 30
_DRAWS = 300

#: A shift in posterior widths, and the largest that would pass; NaN if the check cannot be made.
Finding = tuple[float, float]


def _explained(shifts: np.ndarray, causes: np.ndarray, known: np.ndarray) -> Finding:
    """The part of (mock, parameter) ``shifts`` that follows ``causes`` once ``known`` is fitted."""

    def left_by(terms: np.ndarray) -> tuple[np.ndarray, int]:
        fitted, _, rank, _ = np.linalg.lstsq(terms, shifts)
        return np.sum((shifts - terms @ fitted) ** 2, axis=0), int(rank)

    (before, fewer), (after, rank) = left_by(known), left_by(np.hstack([known, causes]))
    count, added = len(shifts), rank - fewer
    if not added or count < 3 * rank:
        return np.nan, np.nan
    by_chance = added * after / (count - rank)
    critical = stats.f.isf(FALSE_ALARM / shifts.shape[1], added, count - rank)
    found, limits = np.sqrt([(before - after - by_chance).clip(0), (critical - 1) * by_chance])
    found, limits = found / count**0.5, np.maximum(limits / count**0.5, TOLERANCE)
    worst = np.argmax(found / limits)
    return found[worst], limits[worst]


def _places(maps: xr.DataArray) -> np.ndarray:
    """Smooth functions of each patch's place on the sky, or else a column for each ``patch``."""
    if has_truth(maps, ["lon", "lat"], ["sample"]):
        lon, lat = np.radians(truth(maps, ["lon", "lat"], ["sample"])).T
        terms = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat), np.sin(lat) ** 2
        return np.column_stack(terms)
    if "patch" in maps["sample"].coords:
        patch = np.broadcast_to(maps["patch"].values, maps.sizes["sample"])
        return (patch[:, None] == np.unique(patch)).astype(float)
    return np.empty((maps.sizes["sample"], 0))


def leaks(
    maps: xr.DataArray, posterior: Posterior, chain: Callable[[xr.DataArray], Any]
) -> xr.Dataset:
    """How far ``posterior`` moves with the maps' means, their orientation and their place."""
    checks.instance("posterior", posterior, Posterior, "an xhos.Posterior")
    checks.instance("chain", chain, Callable, "a function from maps to what the posterior reads")
    grid, names = only_flat(plain_maps(maps, "leaks"), "leaks"), posterior.parameters
    flat = set(maps.dims) - set(WITHIN) == {"sample"}
    if not flat or not has_truth(maps, names, ["sample"]) or maps.sizes["sample"] < MIN_MOCKS:
        raise InputError(
            f"leaks needs {MIN_MOCKS} or more simulated maps along sample, with their parameters. "
            "Take a few hundred of posterior.unseen(maps)."
        )
    maps = blocks.loaded(alterations.checked(maps).transpose("sample", ..., *grid.dims))

    def draws(values: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OutlierWarning)
            return posterior.sample(
                chain(alterations.sealed(maps.copy(data=values))), _DRAWS
            ).values

    values, theta = maps.values, truth(maps, names, ["sample"])
    usual = draws(values)
    per_width = np.linalg.inv(np.linalg.cholesky(covariance(usual)))

    def shifts(means: np.ndarray) -> np.ndarray:
        return np.einsum("mij,mj->mi", per_width, means - usual.mean(axis=1))

    signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (*values.shape[:-2], 1, 1))
    moved = shifts(draws(values + signs * np.nanstd(values, axis=(-2, -1), keepdims=True)).mean(1))
    findings = {"constant": (np.sqrt(np.mean(np.sum(moved**2, axis=1))), TOLERANCE)}

    # The chain adds noise after the turn, so only what follows the cosmology counts as a shift.
    trend = np.column_stack([np.ones(len(theta)), theta / np.abs(theta).max(axis=0).clip(1e-300)])
    findings["rotation"] = np.nan, np.nan
    if masks.footprint(maps) is None:
        turned = np.rot90(values, 1 if grid.ny == grid.nx else 2, axes=(-2, -1))
        findings["rotation"] = _explained(shifts(draws(turned).mean(1)), trend, trend[:, :0])
    findings["place"] = _explained(shifts(theta), _places(maps), trend)

    shift, limit = np.array(list(findings.values())).T
    verdict = np.where(np.isnan(shift), "not applicable", np.where(shift > limit, "leak", "pass"))
    columns = {"shift": shift, "limit": limit, "verdict": labels.text(verdict.tolist())}
    return xr.Dataset(
        {name: ("check", column) for name, column in columns.items()},
        {"check": labels.text(list(findings))},
    )


def largest_scales(maps: xr.DataArray) -> xr.DataArray:
    """Each channel's share of variance in a tilt across the patch, over all the maps."""
    grid = only_flat(plain_maps(maps, "largest_scales"), "largest_scales")
    maps = masks.demean(maps).transpose(..., "channel", *grid.dims, missing_dims="ignore")
    names = labels.channels(maps)
    terms = np.array([np.ones(grid.shape), *np.indices(grid.shape)]).reshape(3, -1)
    sums = np.zeros((2, len(names)))
    for values in blocks.in_turn(maps if maps.dims[0] not in WITHIN else maps.expand_dims("_")):
        planes = values.reshape(-1, len(names), terms.shape[1])
        seen = planes > UNSEEN_BELOW
        planes = np.where(seen, planes, 0)
        normal = (seen @ (terms[:, None] * terms).reshape(9, -1).T).reshape(*seen.shape[:2], 3, 3)
        moments = planes @ terms.T
        tilt = np.einsum("sci,scij,scj->c", moments, np.linalg.pinv(normal), moments)
        sums += tilt, np.sum(planes.astype(float) ** 2, axis=(0, 2))
    share = sums[0] / sums[1].clip(1e-300)
    return xr.DataArray(share, {"channel": labels.text(names)}, name="largest_scales")

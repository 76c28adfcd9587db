"""Checks for information that no survey has, and that calibration cannot see."""

import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy import linalg

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import UNSEEN_BELOW
from xhos.diagnostics.merit import covariance
from xhos.inference.design import cosmology_groups, has_truth, truth
from xhos.inference.neural.posterior import Posterior
from xhos.inference.observations import OutlierWarning
from xhos.maps import alterations, blocks, labels, masks
from xhos.maps.geometry.grids import WITHIN, only_flat, plain_maps

#: A shift counts as a leak above this many posterior widths, if chance does not explain it.
TOLERANCE = 0.1
FALSE_ALARM = 0.005
#: A check that would let a shift of this many widths through is inconclusive.
MAX_LIMIT = 0.5
#: A channel is suspect above this share of its variance in scales longer than the patch.
LARGEST_SHARE = 0.1
MIN_MOCKS = 30
_DRAWS = 300
#: With the observed signs, these make 4,000 sets, of which 0.5% is a whole number.
_FLIPS = 3999

#: A shift in posterior widths, and the largest that would pass; NaN if the check cannot be made.
Finding = tuple[float, float]


def _in_widths(offsets: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """(mock, parameter) ``offsets``, whitened by each mock's covariance in ``matrices``."""
    return np.linalg.solve(np.linalg.cholesky(matrices), offsets[..., None])[..., 0]


def _moves(usual: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """How far each mock's mean moves between two sets of (mock, draw, parameter) draws.

    The width is that of both posteriors. Noise that moves a posterior towards an edge of the prior
    also narrows it, so in the width of one alone, moves by chance would not average to zero.
    """
    offsets = changed.mean(axis=1) - usual.mean(axis=1)
    return _in_widths(offsets, (covariance(usual) + covariance(changed)) / 2)


def _flipped(sums: np.ndarray) -> np.ndarray:
    """The (flip, …) totals of (group, …) ``sums``, with a random sign for each group."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (_FLIPS, len(sums)))
    return np.tensordot(signs, sums, 1)


def _by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The (group, …) sums of (mock, …) ``values``."""
    sums = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums


def _critical(by_chance: np.ndarray) -> float:
    """What one more value like those of the flips exceeds ``FALSE_ALARM`` of the time."""
    return float(np.sort(by_chance)[-round(FALSE_ALARM * (_FLIPS + 1))])


def _explained(
    shifts: np.ndarray, causes: np.ndarray, known: np.ndarray, groups: np.ndarray
) -> Finding:
    """The part of (mock, parameter) ``shifts`` that follows ``causes`` once ``known`` is fitted.

    Chance is measured by flipping the signs of whole ``groups`` of mocks. That holds where some
    mocks scatter more than others, and where those of a group share an error.
    """
    fitted = linalg.orth(known)
    shifts, left = (terms - fitted @ (fitted.T @ terms) for terms in (shifts, causes))
    directions, sizes, _ = np.linalg.svd(left, full_matrices=False)
    directions = directions[:, sizes > 1e-8 * np.linalg.norm(causes)]
    count, added = directions.shape
    if not added or count < 3 * (added + fitted.shape[1]):
        return np.nan, np.nan
    sums = _by_group(directions[:, :, None] * shifts[:, None, :], groups)
    explained = np.sum(sums.sum(axis=0) ** 2, axis=0)
    sums *= np.sqrt(count / (count - fitted.shape[1]))  # fitting took some of the scatter away
    by_chance = np.sum(sums**2, axis=(0, 1)).clip(1e-300)
    critical = _critical(np.max(np.sum(_flipped(sums) ** 2, axis=1) / by_chance, axis=1))
    shift = np.sqrt((explained - by_chance).clip(0) / count)
    limit = np.maximum(np.sqrt(max(critical - 1, 0) * by_chance / count), TOLERANCE)
    if (shift <= limit).all():
        return shift.max(), limit.max()
    worst = np.argmax(shift / limit)
    return shift[worst], limit[worst]


def _excess(moves: np.ndarray, repeated: np.ndarray) -> Finding:
    """The r.m.s. of (mock, parameter) ``moves``, beyond that of a plain repetition of the chain."""
    excess = np.sum(moves**2 - repeated**2, axis=1) / len(moves)
    limit = np.sqrt(max(_critical(_flipped(excess)), 0)) if repeated.any() else 0
    return np.sqrt(max(excess.sum(), 0)), max(limit, TOLERANCE)


def _verdict(shift: float, limit: float) -> str:
    if np.isnan(shift):
        return "not applicable"
    if shift > limit:
        return "leak"
    return "pass" if limit <= MAX_LIMIT else "inconclusive"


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
    maps: xr.DataArray, posterior: Posterior, chain: Callable[[xr.DataArray], xr.DataArray]
) -> xr.Dataset:
    """Whether ``posterior`` moves with these mocks' means, orientation or place on the sky.

    ``chain`` takes the maps to what the posterior reads. Each check has a ``shift`` in
    posterior widths, the ``limit`` that it may reach, and a ``verdict``.
    """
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

    signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (*values.shape[:-2], 1, 1))
    moves = _moves(usual, draws(values + signs * np.nanstd(values, axis=(-2, -1), keepdims=True)))
    findings = {"constant": _excess(moves, np.zeros_like(moves))}
    if findings["constant"][0] > TOLERANCE:  # which may be no more than a chain's new noise
        findings["constant"] = _excess(moves, _moves(usual, draws(values)))

    trend = np.column_stack([np.ones(len(theta)), theta / np.abs(theta).max(axis=0).clip(1e-300)])
    groups, known = cosmology_groups(maps, theta, ["sample"]), trend
    if groups.max() + 1 < MIN_MOCKS:  # too few to flip whole, so each one's mean error is fitted
        groups, known = np.arange(len(theta)), np.eye(groups.max() + 1)[groups]

    # The chain adds noise after the turn, so only what follows the cosmology counts as a shift.
    findings["rotation"] = np.nan, np.nan
    if masks.footprint(maps) is None:
        turned = np.rot90(values, 1 if grid.ny == grid.nx else 2, axes=(-2, -1))
        moves = _moves(usual, draws(turned))
        findings["rotation"] = _explained(moves, trend, np.zeros((len(theta), 1)), groups)
    errors = _in_widths(theta - usual.mean(axis=1), covariance(usual))
    findings["place"] = _explained(errors, _places(maps), known, groups)

    shift, limit = np.array(list(findings.values())).T
    # Chance falls as one over the root of the mocks' number, and for an r.m.s., as the fourth root.
    powers = np.array([4 if check == "constant" else 2 for check in findings])
    columns = {
        "shift": shift,
        "limit": limit,
        "verdict": labels.text([_verdict(*finding) for finding in findings.values()]),
        "mocks_needed": np.where(
            limit > MAX_LIMIT, np.ceil(len(theta) * (limit / MAX_LIMIT) ** powers), np.nan
        ),
    }
    return xr.Dataset(
        {name: ("check", column) for name, column in columns.items()},
        {"check": labels.text(list(findings))},
    )


def largest_scales(maps: xr.DataArray) -> xr.DataArray:
    """Each channel's share of variance in a tilt across the patch, which comes from outside."""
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

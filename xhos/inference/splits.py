"""Splitting a design into cosmologies for training, validation and test."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from xhos import checks
from xhos.checks import InputError
from xhos.inference.neural.settings import Part, Training

if TYPE_CHECKING:
    from xhos.inference.design import Design

#: What a cosmology was used for, from least to most seen.
UNSEEN, VALIDATION, TRAINING = range(3)
#: A user's lists must leave this many cosmologies for training.
MIN_TRAINING = 3

#: Row numbers for training, validation and test.
Split = tuple[np.ndarray, np.ndarray, np.ndarray]


def _listed(design: "Design", name: str, part: Part) -> np.ndarray:
    """The groups of the cosmologies that ``part`` lists; none if it is a share."""
    if not isinstance(part, tuple) or not part:
        return np.empty(0, int)
    if design.labels is None:
        raise InputError(
            f"{name} lists cosmologies, but the samples have no labels for them. Give a share, or "
            'add those with .assign_coords(cosmology=("sample", labels)).'
        )
    known = np.unique(design.labels)
    if unknown := np.setdiff1d(part, known).tolist():
        raise InputError(
            f"{name} lists {checks.listing(unknown, 5)}, which no sample has as its cosmology. "
            f"{checks.suggestion(unknown[0], known)}"
        )
    is_listed = np.isin(design.labels, part)
    groups = np.unique(design.groups[is_listed])
    if twins := np.unique(design.labels[np.isin(design.groups, groups) & ~is_listed]).tolist():
        raise InputError(
            f"{name} lists cosmologies whose fitted parameters equal those of "
            f"{checks.listing(twins, 5)}, so they cannot be held out apart. List them together, or "
            "fit a parameter in which they differ."
        )
    if not design.weights[is_listed].any():
        raise InputError(f"All the cosmologies in {name} lie outside the prior. List others.")
    return groups


def _spread(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """One from each of ``count`` stretches of ``groups``, so that they span the design."""
    count = min(count, len(groups))
    ends = np.linspace(0, len(groups), count + 1).round().astype(int)
    return groups[rng.integers(ends[:-1], ends[1:])]


def _drawn(
    design: "Design", settings: Training, seed: int, validation: np.ndarray, test: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The listed groups of ``validation`` and ``test``, or else random ones for their shares."""
    inside, rng = np.flatnonzero(design.weights > 0), np.random.default_rng(seed)
    groups, first_rows = np.unique(design.groups[inside], return_index=True)
    # Neighbours are close in the order of a k-d tree's leaves.
    points = special.ndtr(design.prior.to_latent(design.theta[inside[first_rows]]))
    groups = groups[KDTree(points, leafsize=1).indices]

    def without(*taken: np.ndarray) -> np.ndarray:
        return groups[~np.isin(groups, np.concatenate(taken))]

    def count(share: float) -> int:
        return max(1, int(share * len(groups))) if share else 0

    if isinstance(settings.test, float):
        # It is drawn from all, so that it stays close to that of a likelihood with this seed.
        test = _spread(groups, count(settings.test), rng)
        clashes = np.isin(test, validation)
        if clashes.any():
            test = np.append(test[~clashes], _spread(without(test, validation), clashes.sum(), rng))
    if isinstance(settings.validation, float):
        validation = _spread(without(test), count(settings.validation), rng)

    left = len(without(test, validation))
    if settings.listed and left < MIN_TRAINING:
        raise InputError(
            f"validation and test leave {left} of the {len(groups)} cosmologies in the prior for "
            f"training, which needs at least {MIN_TRAINING}. Hold out fewer."
        )
    return validation, test


def _inherited(
    design: "Design",
    settings: Training,
    roles: np.ndarray,
    validation: np.ndarray,
    test: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The listed groups, if a compressor's ``roles`` for the rows allow them, or else its own."""
    by_group = np.zeros(design.groups.max() + 1, int)
    np.maximum.at(by_group, design.groups, roles)
    for name, groups, most in (("validation", validation, VALIDATION), ("test", test, UNSEEN)):
        is_spent = np.isin(design.groups, groups[by_group[groups] > most])
        if is_spent.any() and design.labels is not None:
            raise InputError(
                f"{name} lists {checks.listing(np.unique(design.labels[is_spent]), 5)}, which the "
                "compressor of these features has learnt from. Give its fit the same lists, or "
                f"leave out {name} to keep its split."
            )
    if isinstance(settings.test, float):
        test = np.setdiff1d(np.flatnonzero(by_group == UNSEEN), validation)
    if isinstance(settings.validation, float):
        validation = np.flatnonzero(by_group == VALIDATION)
    return validation, test


def split(design: "Design", settings: Training, seed: int, roles: np.ndarray | None) -> Split:
    """See ``Design.split``."""
    inside = np.flatnonzero(design.weights > 0)
    listed = [_listed(design, name, getattr(settings, name)) for name in ("validation", "test")]
    if roles is not None and roles[inside].any():
        held_out = _inherited(design, settings, roles, *listed)
    else:
        held_out = _drawn(design, settings, seed, *listed)
    validates, tests = (np.isin(design.groups[inside], groups) for groups in held_out)
    trains = ~(validates | tests)
    if not (trains.any() and validates.any()):
        raise InputError(
            "A fit to compressed features keeps the compressor's split, and these rows lack its "
            "training or its validation cosmologies. Give all of the compressor's simulations or "
            "none, and fit compressors that you join with one seed."
        )
    return inside[trains], inside[validates], inside[tests]

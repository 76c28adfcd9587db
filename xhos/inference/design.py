"""The simulated cosmologies: their parameters, their weights under a prior, and their split."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from xhos import checks
from xhos.checks import InputError
from xhos.inference import grouping
from xhos.inference.features import require_independent, row_dims
from xhos.inference.neural.settings import Training
from xhos.inference.priors.prior import Prior, PriorLike, as_prior
from xhos.inference.priors.weights import effective_size, prior_weights, uncovered_share
from xhos.sources.files.parameters import usual_name

MIN_COSMOLOGIES = 5
MAX_PARAMETERS = 64
MAX_UNCOVERED = 0.05
#: What a cosmology was used for, from least to most seen.
UNSEEN, VALIDATION, TRAINING = range(3)

Dims = Sequence[Hashable]
#: Row numbers for training, validation and test.
Split = tuple[np.ndarray, np.ndarray, np.ndarray]


def per_row(array: xr.DataArray, name: str, leading: Dims) -> np.ndarray:
    """A coordinate's value for each row of ``array`` flattened over ``leading``."""
    return array[name].variable.set_dims({dim: array.sizes[dim] for dim in leading}).values.ravel()


def has_truth(array: xr.DataArray, names: Sequence[str], leading: Dims) -> bool:
    """Whether each of ``names`` is a numeric coordinate on the leading dimensions."""
    coords = [array.coords.get(name) for name in names]
    return all(
        c is not None and c.dtype.kind in "iuf" and set(c.dims) <= set(leading) for c in coords
    )


def truth(array: xr.DataArray, names: Sequence[str], leading: Dims) -> np.ndarray:
    """The (row, parameter) true values."""
    return np.column_stack([per_row(array, name, leading) for name in names]).astype(np.float64)


def cosmology_groups(array: xr.DataArray, theta: np.ndarray, leading: Dims) -> np.ndarray:
    """A group number per row. Rows with equal parameters, or one ``cosmology`` label, share one."""
    points = grouping.numbered(theta)
    if "cosmology" not in array.coords:
        return points
    names = grouping.numbered(per_row(array, "cosmology", leading).astype(str))
    # In a graph of points and labels, each row links its own two.
    rows = len(points)
    links = coo_array((np.ones(rows), (points, rows + names)), (2 * rows, 2 * rows))
    return grouping.numbered(connected_components(links, directed=False)[1][points])


def row_weights(theta: np.ndarray, prior: Prior, reweight: bool) -> np.ndarray:
    """Weights that sum to one. Each distinct point counts once, however often it ran."""
    points, point, counts = np.unique(theta, axis=0, return_inverse=True, return_counts=True)
    weights = prior_weights(prior, points) if reweight else prior.contains(points).astype(float)
    return (weights / counts)[point.ravel()] / max(weights.sum(), 1e-300)


@dataclass(frozen=True)
class Design:
    """Per row of a training vector: its parameters, its cosmology's group and its weight.

    The design ``is_prior`` if no prior was given. ``prior`` then holds its outline.
    """

    theta: np.ndarray
    groups: np.ndarray
    weights: np.ndarray
    prior: Prior
    is_prior: bool

    @classmethod
    def of(
        cls, x: xr.DataArray, parameters: str | Sequence[str], prior: PriorLike | None
    ) -> "Design":
        """Checked from ``x``'s coordinates alone, so lazy values stay uncomputed."""
        names = checks.names("parameters", parameters)
        checks.integer("The number of parameters", len(names), 1, MAX_PARAMETERS)
        leading = row_dims(x)
        known = [str(name) for name in x.coords if has_truth(x, [str(name)], leading)]
        for name in names:
            if name not in known:
                raise InputError(
                    f"The samples have no numeric coordinate {name!r}. "
                    f"{checks.suggestion(usual_name(name), known)}"
                )
        theta = truth(x, names, leading)
        for name, column in zip(names, theta.T, strict=True):
            if not np.isfinite(column).all() or not column.size or column.min() == column.max():
                raise InputError(
                    f"{name} must be finite and vary between the simulations. "
                    "Fill in its values, or leave it out of parameters."
                )
        groups = cosmology_groups(x, theta, leading)
        _require_cosmologies(groups, "The simulations hold")
        require_independent(x, "simulations", groups)

        if prior is None:
            columns = dict(zip(names, theta.T, strict=True))
            box = {name: (column.min(), column.max()) for name, column in columns.items()}
            outline = as_prior(box, names).within(columns)
            return cls(theta, groups, row_weights(theta, outline, reweight=False), outline, True)

        prior = as_prior(prior, names)
        _require_cosmologies(groups[prior.contains(theta)], "The prior holds")
        _require_covered(prior, np.unique(theta, axis=0))
        return cls(theta, groups, row_weights(theta, prior, reweight=True), prior, False)

    @property
    def prior_origin(self) -> str:
        """Where the prior came from, in the words that posteriors and draws record."""
        return "the design" if self.is_prior else "given"

    @property
    def effective_cosmologies(self) -> float:
        return effective_size(np.bincount(self.groups, self.weights))

    def split(self, settings: Training, seed: int, roles: np.ndarray | None = None) -> Split:
        """Row numbers for training, validation and test. No cosmology is in two of them.

        Where a compressor has already seen some of the rows, its ``roles`` for them are the split.
        """
        rng = np.random.default_rng(seed)
        inside = np.flatnonzero(self.weights > 0)
        if roles is not None and roles[inside].any():
            return self._split_as_before(roles, inside)
        groups, first_rows = np.unique(self.groups[inside], return_index=True)
        groups = groups[_space_filling_order(self.prior.to_latent(self.theta[inside[first_rows]]))]
        held_out = []
        for count in [_count(share, len(groups)) for share in (settings.test, settings.validation)]:
            # One cosmology from each stretch, so that a part spans the design.
            ends = np.linspace(0, len(groups), count + 1).round().astype(int)
            taken = rng.integers(ends[:-1], ends[1:])
            held_out.append(inside[np.isin(self.groups[inside], groups[taken])])
            groups = np.delete(groups, taken)
        test, validation = held_out
        return inside[np.isin(self.groups[inside], groups)], validation, test

    def _split_as_before(self, roles: np.ndarray, inside: np.ndarray) -> Split:
        by_group = np.zeros(self.groups.max() + 1, int)
        np.maximum.at(by_group, self.groups, roles)
        train, validation, test = (
            inside[by_group[self.groups[inside]] == role] for role in (TRAINING, VALIDATION, UNSEEN)
        )
        if not (len(train) and len(validation)):
            raise InputError(
                "A flow on compressed features keeps the compressor's split, and these rows lack "
                "its training or its validation cosmologies. Give all of the compressor's "
                "simulations or none, and fit compressors that you join with one seed."
            )
        return train, validation, test


def _count(share: float, cosmologies: int) -> int:
    return max(1, int(share * cosmologies)) if share else 0


def _require_covered(prior: Prior, points: np.ndarray) -> None:
    if (share := uncovered_share(prior, points)) > MAX_UNCOVERED:
        raise InputError(
            f"About {share:.0%} of the prior lies where there are no simulations, so the "
            "posterior would be cut off there and look tighter than it is. Narrow the prior, or "
            "cut it to the design: xhos.Prior(...).within(maps), or within_design: true in a "
            "recipe."
        )


def _space_filling_order(points: np.ndarray) -> np.ndarray:
    """An order in which neighbours are close: the leaves of a k-d tree."""
    return KDTree(special.ndtr(points), leafsize=1).indices


def _require_cosmologies(groups: np.ndarray, subject: str) -> None:
    if (count := len(np.unique(groups))) < MIN_COSMOLOGIES:
        raise InputError(
            f"{subject} {count} distinct cosmologies in the fitted parameters. Training, "
            f"validation and test need at least {MIN_COSMOLOGIES} between them. Fit every "
            "parameter that the suite varies, or add simulations."
        )

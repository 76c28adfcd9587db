"""A model of how much denser a design is than the prior: a smooth trend, and sharp-edged regions.

Suites often add a dense core to a wide design. Counting neighbours smears the core's edge over
the neighbours' distance, which in six dimensions is the size of the core, so edges are fitted.
Arrays here are (row, parameter) points on the unit cube of the prior's marginals.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from xhos.inference.regression import linear_terms, products

_MAX_ADDITIONS = 8
_MAX_SWEEPS = 6
#: A region, and what lies outside it, must each hold or be due this many points of the design.
_MIN_POINTS = 8
#: A face gives up as much likelihood as this many draws are worth, to lie farther out.
_SLACK_DRAWS = 3


def moments(points: np.ndarray) -> np.ndarray:
    """The (row, term) linear and quadratic terms about the centre of the cube."""
    centred = points - 0.5
    return np.hstack([centred, products(centred)])


def _penalty(counts: np.ndarray) -> float:
    """The log likelihood that a fitted number must gain, by the Bayesian information criterion.

    The criterion is too lenient for tens of points, among which a search always finds a cluster.
    """
    return float(np.log(max(counts.sum(), 100)) / 2)


def _gain(seen: np.ndarray, due: np.ndarray, total: float) -> np.ndarray:
    """The log likelihood gained by a level of its own for a region with ``seen`` points."""
    least = min(0.5, total / 4)
    due = np.clip(due, least, total - least)
    return special.rel_entr(seen, due) + special.rel_entr(np.maximum(total - seen, 0), total - due)


def _best_box(
    coordinates: np.ndarray, counts: np.ndarray, expected: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Which rows lie in the box whose own level of density raises the likelihood the most.

    Rows are points of the design, which have ``counts``, and draws of the prior, which have
    ``expected`` counts. The box starts around the rows ``start``, and its faces move in turn.
    """
    total, orders = counts.sum(), np.argsort(coordinates, axis=0).T
    faces = [*orders, *orders[:, ::-1]]
    low, high = coordinates[start].min(axis=0), coordinates[start].max(axis=0)
    beyond = np.vstack([(coordinates > high).T, (coordinates < low).T])
    faces_passed = beyond.sum(axis=0, dtype=np.int16)

    def move(face: int, slack: float) -> float:
        """Put a face at its outermost place that gains within ``slack`` of the most."""
        np.subtract(faces_passed, beyond[face], out=faces_passed)
        free = faces_passed[faces[face]] == 0
        rows = faces[face][free]
        # The best place is just before a point of the design, or just after one.
        places = np.flatnonzero(counts[rows])
        places = np.concatenate([(places - 1).clip(0), places, [len(rows) - 1]])
        gains = _gain(np.cumsum(counts[rows])[places], np.cumsum(expected[rows])[places], total)
        last = np.flatnonzero(free)[places[gains >= gains.max() - slack].max()]
        beyond[face] = False
        beyond[face, faces[face][last + 1 :]] = True
        np.add(faces_passed, beyond[face], out=faces_passed)
        return float(gains.max())

    best = 0.0
    for _ in range(_MAX_SWEEPS):
        before, best = best, max(move(face, 0) for face in range(len(faces)))
        if best < before + 1:
            break
    # The draws place a face to within a few of their number. A point of a dense core that is left
    # out would get the large weight of the sparse ones, so faces err outwards.
    inside = faces_passed == 0
    per_draw = counts[inside].sum() / max(np.count_nonzero(expected[inside]), 1)
    for face in range(len(faces)):
        move(face, _SLACK_DRAWS * per_draw)
    return faces_passed == 0


def _best_quadric(
    rows: np.ndarray, counts: np.ndarray, expected: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """As ``_best_box``, for a region with a quadratic surface, such as an ellipsoid or a strip.

    The surface starts as a soft edge around the rows ``start``, and the fit sharpens it.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows[start].T)))
    whitened = (rows - rows[start].mean(axis=0)) @ axes / np.sqrt(variances.clip(1e-6))
    terms = linear_terms(moments(whitened + 0.5))
    size, total = rows.shape[1], counts.sum()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        inside, contrast = special.expit(terms @ values[1:]), np.exp(values[0])
        level = 1 + (contrast - 1) * inside
        pull = total * expected / (expected @ level) - counts / level
        by_surface = (contrast - 1) * (pull * inside * (1 - inside)) @ terms
        value = total * np.log(expected @ level) - counts @ np.log(level)
        return value / total, np.append(contrast * pull @ inside, by_surface) / total

    # An evenly filled ellipsoid has a squared radius of size + 2 in these coordinates.
    first = np.concatenate([[1, size + 2], np.zeros(size), -np.eye(size)[np.triu_indices(size)]])
    bounds = [(-10, 10)] + [(-1e3, 1e3)] * terms.shape[1]
    best = optimize.minimize(loss, first, jac=True, bounds=bounds, options={"maxiter": 60})
    return _best_box(terms @ best.x[1:, None], counts, expected, start)


@dataclass(frozen=True)
class DensityFit:
    """The ``log_odds`` that each row is a point of the design and not a draw of the prior.

    Up to a constant, they are ln (design density / prior density). They are a sum of the
    (row, term) ``trend`` and the (row, region) flags ``regions``. ``score`` is the log likelihood,
    less the penalty for ``fitted`` numbers.
    """

    trend: np.ndarray
    regions: np.ndarray
    log_odds: np.ndarray
    fitted: int
    score: float

    @classmethod
    def of(
        cls, trend: np.ndarray, regions: np.ndarray, counts: np.ndarray, fitted: int
    ) -> "DensityFit":
        """The logistic regression. Rows without ``counts`` are draws of the prior."""
        drawn, total = counts == 0, counts.sum()
        terms = np.hstack([trend, regions])
        terms = (terms - terms.mean(axis=0)) / terms.std(axis=0).clip(1e-9)
        terms, even = linear_terms(terms), np.log(total / drawn.sum())

        def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_odds = even + terms @ coefficients
            softplus = np.logaddexp(0, log_odds)
            value = (counts + drawn) @ softplus - counts @ log_odds
            slope = ((counts + drawn) * np.exp(log_odds - softplus) - counts) @ terms
            # A unit Gaussian prior keeps the coefficients finite where the rows can be told apart.
            return (value + coefficients @ coefficients / 2) / total, (slope + coefficients) / total

        start = np.zeros(terms.shape[1])
        best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6)
        score = -total * best.fun - fitted * _penalty(counts)
        return cls(trend, regions, even + terms @ best.x, fitted, score)


def _with_region(fit: DensityFit, rows: np.ndarray, counts: np.ndarray) -> DensityFit:
    """``fit`` with one more region: a box, a box with slanted faces too, or a quadric."""
    size, drawn, penalty = rows.shape[1], counts == 0, _penalty(counts)
    # What the fit leaves unexplained. In any region that it has right, the two sums are equal.
    seen, expected = counts * special.expit(-fit.log_odds), drawn * special.expit(fit.log_odds)
    expected *= seen.sum() / expected.sum()

    def gain(inside: np.ndarray) -> float:
        return float(_gain(seen @ inside, expected @ inside, seen.sum()))

    # From everything, the search may settle on a gap before it meets a core.
    distance = np.abs(rows - np.median(rows[~drawn], axis=0)).max(axis=1)
    starts = distance < np.inf, distance <= np.quantile(distance[~drawn], 0.25)
    box = max((_best_box(rows, seen, expected, start) for start in starts), key=gain)
    regions = [(box, 2 * size + 1)]
    members = box & ~drawn
    if gain(box) > (2 * size + 1) * penalty and members.sum() > 2 * (size + 1):
        quadric = _best_quadric(rows, seen, expected, members)
        axes = np.linalg.eigh(np.atleast_2d(np.cov(rows[members].T)))[1]
        slanted = _best_box(np.hstack([rows, rows @ axes]), seen, expected, members)
        fitted = size * (size + 3) // 2 + 1
        regions += [(quadric, fitted), (slanted, fitted + 2 * size)]
    inside, fitted = max(regions, key=lambda pair: gain(pair[0]) - pair[1] * penalty)
    # A lone point on the prior's bound would be a region of no volume, and so would a close pair.
    sides = (max(side[~drawn].mean(), side[drawn].mean()) for side in (inside, ~inside))
    if min(sides) * np.sum(~drawn) < _MIN_POINTS:
        return fit
    return DensityFit.of(
        fit.trend, np.column_stack([fit.regions, inside]), counts, fit.fitted + fitted
    )


def _untied(points: np.ndarray) -> np.ndarray:
    """``points``, with equal values spread halfway to the next ones.

    The planes of a grid would otherwise be regions of infinite density.
    """
    spread, rng = points.copy(), np.random.default_rng(0)
    for column in spread.T:
        values, level, repeats = np.unique(column, return_inverse=True, return_counts=True)
        edges = np.concatenate([[0], (values[1:] + values[:-1]) / 2, [1]])
        tied = repeats[level] > 1
        column[tied] = rng.uniform(edges[level], edges[level + 1])[tied]
    return spread


def fit_density(points: np.ndarray, draws: np.ndarray) -> DensityFit:
    """The density of a design's ``points`` over that of the prior's ``draws``, at both in turn.

    Smooth trends and regions with a level of their own are added for as long as they raise
    the penalised likelihood, so an even design gets neither.
    """
    rows, counts = np.vstack([_untied(points), draws]), np.zeros(len(points) + len(draws))
    # A design counts for no more than the draws can resolve, or their noise would be fitted.
    counts[: len(points)] = min(1, len(draws) / (4 * len(points)))
    # Powers of the distance to each bound suit log-uniform designs and Gaussian priors.
    powers = np.log(np.hstack([rows, 1 - rows]).clip(0.25 / counts.sum()))
    trends = {"quadratic": moments(rows), "powers": powers}
    unused = {name: trend for name, trend in trends.items() if trend.shape[1] < len(points)}
    fit = DensityFit.of(rows[:, :0], np.zeros((len(rows), 0), bool), counts, 0)
    for _ in range(_MAX_ADDITIONS):
        best, used = _with_region(fit, rows, counts), "a region"
        for name, trend in unused.items():
            terms, fitted = np.hstack([fit.trend, trend]), fit.fitted + trend.shape[1]
            smooth = DensityFit.of(terms, fit.regions, counts, fitted)
            if smooth.score > best.score:
                best, used = smooth, name
        if best.score <= fit.score:
            break
        fit = best
        unused.pop(used, None)
    return fit

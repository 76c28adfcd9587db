"""What a covariance gives no weight to: bins that are seldom filled, and sums that never vary.

A χ² is blind to them, and yet an artefact shows there first, as a peak above any simulated one.
"""

from dataclasses import dataclass

import numpy as np

#: A feature this close to its usual value, relative to that value, differs only by rounding.
_ROUNDING = 1e-6
#: A combination that never varies is broken once it is off by this share of its features' scatter.
_BROKEN = 0.01


def _departures(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    departures = np.abs(values - usual)
    return np.where(departures > _ROUNDING * np.abs(usual), departures, 0)


@dataclass(frozen=True)
class Unweighted:
    """The features that have no weight in a χ², and the span of those that have."""

    rare: np.ndarray
    centre: np.ndarray  # the median of a rare feature, and the mean of any other
    spread: np.ndarray
    span: np.ndarray

    @classmethod
    def of(cls, mocks: np.ndarray, white: np.ndarray) -> "Unweighted":
        """From (mock, feature) values, and the whitening matrix of their covariance."""
        rare = np.count_nonzero(white, axis=1) == 0
        centre = np.where(rare, np.median(mocks, axis=0), mocks.mean(axis=0))
        spread = mocks[:, ~rare].std(axis=0)
        # Any basis of the combinations that have weight gives the directions in which mocks vary.
        varied = ((mocks - centre)[:, ~rare] / spread).T @ ((mocks - centre) @ white)
        return cls(rare, centre, spread, np.linalg.qr(varied)[0])

    def departures(self, values: np.ndarray) -> np.ndarray:
        """How far (row, feature) values are off in each rare feature, and last, out of the span."""
        scaled = (values - self.centre)[:, ~self.rare] / self.spread
        outside = np.linalg.norm(scaled - scaled @ self.span @ self.span.T, axis=1)
        outside[outside < _BROKEN] = 0
        return np.column_stack([_departures(values[:, self.rare], self.centre[self.rare]), outside])


@dataclass(frozen=True)
class Rarity:
    """Scores a row by how it fills what simulations seldom fill; 0 if it fills nothing of that.

    The score is the sum of its squared departures, each over the sum of all the simulations' own.
    ``simulated`` holds each simulation's score among the others.
    """

    unweighted: Unweighted
    totals: np.ndarray
    typical: float
    simulated: np.ndarray

    @classmethod
    def of(cls, unweighted: Unweighted, simulations: np.ndarray) -> "Rarity":
        """From the simulations' (row, feature) values."""
        departures = unweighted.departures(simulations)
        filled = departures[:, :-1][departures[:, :-1] > 0]
        typical = float(np.median(filled)) if filled.size else 1.0
        totals = np.sum(departures**2, axis=0)
        scores = _scores(departures, totals - departures**2, typical, len(simulations))
        return cls(unweighted, totals, typical, scores)

    def __call__(self, observed: np.ndarray) -> np.ndarray:
        """The score of each of the (row, feature) values."""
        departures = self.unweighted.departures(observed)
        return _scores(departures, self.totals, self.typical, len(self.simulated))


def _scores(departures: np.ndarray, others: np.ndarray, typical: float, rows: int) -> np.ndarray:
    # A bin that no other row fills counts as if one had, by half of what is typical of rare bins.
    # A combination that no other row breaks is a law, and breaking it scores infinitely.
    unfilled = (np.minimum(departures, typical) / 2) ** 2
    unfilled[:, -1] = 0
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = departures**2 / np.where(others > 0, others, unfilled)
    # Less than the r.m.s. of all rows, as in the mean of many mocks, does not fill a bin.
    return np.where(ratios > 1 / rows, ratios, 0).sum(axis=1)

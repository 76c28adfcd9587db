"""Ranking arms by their figures of merit, as far as the spread over seeds allows."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

#: Two equal arms are ranked apart at most this often, whatever their spreads.
FALSE_ALARM = 0.05
#: One seed says nothing of its arm's spread, which is taken to be up to this share of its FoM.
UNKNOWN_SPREAD = 0.2


@dataclass(frozen=True)
class Standing:
    """An arm's mean FoM over seeds with its spread, its rank, and the arms that it ties with."""

    fom: float
    spread: float | None
    rank: int | None
    ties: list[str]


def _student(degrees: float | np.ndarray) -> np.ndarray:
    """The two-sided critical value of Student's t."""
    return special.stdtrit(degrees, 1 - FALSE_ALARM / 2)


def _critical(share: np.ndarray, first: int, second: int, caution: float) -> np.ndarray:
    """The critical value for a difference of means over its estimated error.

    The arms have ``first`` and ``second`` degrees of freedom, and the first has this ``share`` of
    the estimated variance. With a few seeds, Welch's value is exceeded too often if the spreads
    differ. One that gives each arm its own t never is, but is needlessly high if they are alike.
    ``caution`` sets how soon the second takes over as the estimated spreads part.
    """
    degrees = 1 / (share**2 / first + (1 - share) ** 2 / second)
    separate = np.sqrt(share * _student(first) ** 2 + (1 - share) * _student(second) ** 2)
    weight = np.minimum(caution * (1 - degrees / (first + second)), 1)
    return (1 - weight) * _student(degrees) + weight * separate


@cache
def _caution(first: int, second: int) -> float:
    """The least caution that keeps to ``FALSE_ALARM`` at every ratio of the true spreads.

    Of the two variances' χ² values, the first one's share has a beta distribution, and given that,
    the difference follows Student's t. So the rate is one integral for each ratio.
    """
    part = special.betaincinv(first / 2, second / 2, (np.arange(300) + 0.5) / 300)
    true_share = special.expit(np.linspace(-7, 7, 15))[:, None]
    variances = true_share * part / first, (1 - true_share) * (1 - part) / second
    share, scale = variances[0] / sum(variances), np.sqrt((first + second) * sum(variances))

    def holds(caution: float) -> bool:
        rates = 2 * special.stdtr(first + second, -_critical(share, first, second, caution) * scale)
        return bool(rates.mean(axis=1).max() <= FALSE_ALARM)

    cautions = np.geomspace(0.1, 1000, 128).tolist()
    return cautions[bisect.bisect_left(cautions, True, hi=len(cautions) - 1, key=holds)]


def _margin_of_seeds(first: np.ndarray, second: np.ndarray, alone: float) -> float:
    """How far chance moves the difference of two arms' mean ln FoM, from their values by seed.

    ``alone`` is how far it moves an arm with one seed.
    """
    seeded = [logs for logs in (first, second) if len(logs) > 1]
    variances = np.array([logs.var(ddof=1) / len(logs) for logs in seeded])
    degrees = [len(logs) - 1 for logs in seeded]
    if len(seeded) < 2 or not variances.any():
        measured = variances @ _student(np.array(degrees, float)) ** 2
        return float(np.sqrt(measured + (2 - len(seeded)) * alone**2))
    critical = _critical(variances[0] / variances.sum(), degrees[0], degrees[1], _caution(*degrees))
    return float(critical * np.sqrt(variances.sum()))


def standings(
    foms: Mapping[str, Sequence[float]],
    calibrated: Mapping[str, bool],
    shared_errors: Mapping[str, float] | None = None,
) -> dict[str, Standing]:
    """Each arm's standing. Two arms tie unless a test of their mean ln FoM tells them apart.

    Parameters
    ----------
    foms
        Each arm's figure of merit at each of its seeds. An arm with one seed shows the others'
        typical relative spread, and is tested as if its own could be ``UNKNOWN_SPREAD``. Without
        a second seed anywhere, no arm has a rank.
    calibrated
        Whether each arm passed its checks. One that did not has no rank.
    shared_errors
        Each arm's relative error that all its seeds share, as that from a finite number of mocks.
    """
    means = {name: float(np.mean(values)) for name, values in foms.items()}
    relative = {n: np.std(v, ddof=1) / means[n] for n, v in foms.items() if len(v) > 1}
    if not relative:
        return {name: Standing(mean, None, None, []) for name, mean in means.items()}
    typical = np.sqrt(np.mean(np.square(list(relative.values()))))
    spreads = {name: float(relative.get(name, typical) * mean) for name, mean in means.items()}
    logs, errors = {name: np.log(values) for name, values in foms.items()}, shared_errors or {}
    normal = -special.ndtri(FALSE_ALARM / 2)
    degrees = sum(len(values) - 1 for values in foms.values())
    alone = max(normal * UNKNOWN_SPREAD, _student(degrees) * typical)

    def lead(name: str, other: str) -> int:
        """1 if ``name`` is ahead of ``other``, −1 if it is behind, and 0 for a tie."""
        gap = logs[name].mean() - logs[other].mean()
        shared = normal * np.hypot(errors.get(name, 0), errors.get(other, 0))
        margin = np.hypot(_margin_of_seeds(logs[name], logs[other], alone), shared)
        return int(np.sign(gap)) if abs(gap) > margin else 0

    def standing(name: str) -> Standing:
        if not calibrated[name]:
            return Standing(means[name], spreads[name], None, [])
        leads = {other: lead(name, other) for other in foms if calibrated[other] and other != name}
        ties = [other for other, sign in leads.items() if not sign]
        return Standing(means[name], spreads[name], 1 + [*leads.values()].count(-1), ties)

    return {name: standing(name) for name in foms}


def median_error(low: float, high: float, count: int) -> float:
    """The relative error of the median of ``count`` FoMs, from their 16th and 84th percentiles.

    It is widened for the noise of those percentiles, as Student's t for half as many mocks.
    """
    widening = _student(max((count - 1) / 2, 1)) / _student(np.inf)
    return float(widening * np.sqrt(np.pi / (2 * count)) * np.log(high / low) / 2)

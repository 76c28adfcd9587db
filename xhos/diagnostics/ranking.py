"""Ranking arms by their figures of merit, as far as the spread over seeds allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Standing:
    """An arm's mean FoM over seeds with its spread, its rank, and the arms that it ties with."""

    fom: float
    spread: float | None
    rank: int | None
    ties: list[str]


def standings(
    foms: Mapping[str, Sequence[float]], calibrated: Mapping[str, bool]
) -> dict[str, Standing]:
    """Two arms tie if they differ by no more than their spreads, added in quadrature.

    An arm with one seed takes the others' typical relative spread. An arm that is not
    ``calibrated`` has no rank, and without a second seed anywhere none has.
    """
    means = {name: float(np.mean(values)) for name, values in foms.items()}
    relative = {n: np.std(v, ddof=1) / means[n] for n, v in foms.items() if len(v) > 1}
    if not relative:
        return {name: Standing(mean, None, None, []) for name, mean in means.items()}
    typical = np.sqrt(np.mean(np.square(list(relative.values()))))
    spreads = {name: float(relative.get(name, typical) * mean) for name, mean in means.items()}

    def standing(name: str) -> Standing:
        if not calibrated[name]:
            return Standing(means[name], spreads[name], None, [])
        rivals = [other for other in foms if calibrated[other] and other != name]
        ties = [
            o for o in rivals if abs(means[o] - means[name]) <= np.hypot(spreads[o], spreads[name])
        ]
        ahead = sum(means[other] > means[name] for other in rivals if other not in ties)
        return Standing(means[name], spreads[name], 1 + ahead, ties)

    return {name: standing(name) for name in foms}

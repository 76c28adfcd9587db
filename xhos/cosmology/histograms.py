"""From a histogram of redshifts to samples of its density n(z)."""

from dataclasses import dataclass

import numpy as np

from xhos.checks import InputError
from xhos.cosmology.distributions import JUMP_WIDTH, MAX_REDSHIFT

#: What a table's values may be: galaxies per unit redshift, or galaxies in each row's interval.
VALUES = ("density", "counts")
#: Two readings of a table are the same if they move its galaxies by less than this, in the mean.
SAME_REDSHIFT = 5e-4
#: Even intervals are sampled at their centres, as CosmoSIS does, unless that moves a mean redshift
#: by more than this. It counts only half of the first and of the last interval.
CENTRES_TOLERANCE = 0.003
#: Any other histogram is drawn as steps, with samples at most this far apart.
STEP_SPACING = 0.02


def _shares(counts: np.ndarray) -> np.ndarray:
    totals = counts.sum(axis=1, keepdims=True)
    return counts / np.where(totals == 0, 1, totals)


def widths_matter(heights: np.ndarray, widths: np.ndarray) -> bool:
    """Whether (bin, row) ``heights`` give another n(z) as counts than as a density."""
    moved = np.cumsum(_shares(heights) - _shares(heights * widths), axis=1)
    return bool((np.abs(moved) @ widths).max() > SAME_REDSHIFT)


def upper_edges(low: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Where intervals end, if each ends where the next one starts.

    The last is as wide as those before it, if they are even or it is nearly empty.
    """
    steps = np.diff(low)
    is_even = np.allclose(steps[-3:], steps[-1], rtol=0.05, atol=0)
    if not is_even and (np.abs(_shares(heights)[:, -1]) > 1e-3).any():
        raise InputError(
            f"The rows' intervals are uneven, so the width of the one at z = {abs(low[-1]):g} is "
            "unknown. Give both edges, in columns z_low and z_high."
        )
    return np.append(low[1:], low[-1] + steps[-1])


@dataclass(frozen=True)
class Histogram:
    """(bin, row) heights, over intervals of redshift in increasing order."""

    low: np.ndarray
    centre: np.ndarray
    high: np.ndarray
    heights: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.high - self.low

    @property
    def _gaps(self) -> np.ndarray:
        """Between each interval and the next: 1 for a gap, −1 for an overlap, and else 0."""
        gaps = self.low[1:] - self.high[:-1]
        rounding = 0.1 * np.minimum(self.widths[1:], self.widths[:-1])
        return np.sign(gaps) * (np.abs(gaps) > rounding)

    @property
    def holds_its_centres(self) -> bool:
        """Whether each centre lies in its interval, at a redshift that can be."""
        inside = (self.low <= self.centre) & (self.centre <= self.high)
        return bool(inside.all() and self.centre[0] >= 0 and self.high[-1] <= MAX_REDSHIFT)

    @property
    def is_disjoint(self) -> bool:
        """Whether each interval has a width, and none overlaps the next."""
        return bool((self.widths > 0).all() and (self._gaps >= 0).all())

    def _values_by_normalisation(self) -> str:
        sums = {"density": self.heights @ self.widths, "counts": self.heights.sum(axis=1)}
        fitting = [kind for kind, total in sums.items() if np.allclose(total, 1, atol=1e-3)]
        if len(fitting) != 1:
            raise InputError(
                "The rows' intervals are uneven, and nothing says whether the values are counts "
                'or a density. Pass values="counts" or "density", or name the columns so.'
            )
        return fitting[0]

    def _centres_suffice(self, density: np.ndarray) -> bool:
        if len(self.centre) < 2 or self._gaps.any() or widths_matter(self.heights, self.widths):
            return False
        halves = np.diff(self.centre) / 2
        trapezoid_widths = np.append(halves, 0) + np.append(0, halves)
        moved = _shares(density * trapezoid_widths) - _shares(density * self.widths)
        return bool(np.abs(moved @ self.centre).max() < CENTRES_TOLERANCE)

    def _steps(self, density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_gap = np.append(self._gaps > 0, False)
        ends = np.where(is_gap, self.high, np.append(self.low[1:], self.high[-1]))
        redshifts, samples = [], []
        for row, (start, end) in enumerate(zip(self.low.clip(0), ends, strict=True)):
            count = max(int(np.ceil((end - start) / STEP_SPACING)), 2) + 1
            redshifts.append(np.linspace(start, end - JUMP_WIDTH, count))
            samples.append(np.repeat(density[:, [row]], count, axis=1))
            if is_gap[row]:
                redshifts.append(np.array([end, self.low[row + 1] - JUMP_WIDTH]))
                samples.append(np.zeros((len(density), 2)))
        return np.concatenate(redshifts), np.concatenate(samples, axis=1)

    def sampled(self, values: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Redshifts, and the (bin, z) density there, which is linear between them.

        ``values`` is one of ``VALUES``. If it is None and it matters, the heights must sum or
        integrate to one, which tells.
        """
        if values is None and widths_matter(self.heights, self.widths):
            values = self._values_by_normalisation()
        density = self.heights / self.widths if values == "counts" else self.heights
        return (self.centre, density) if self._centres_suffice(density) else self._steps(density)

"""Bringing features to a common scale."""

from dataclasses import dataclass

import numpy as np

#: Standardised features are close to linear within this many standard deviations, then logarithmic.
_KNEE = 4.0
#: A signed feature spans decades if its s.d. is this many times the 5th percentile of its sizes.
#: A Gaussian's is 16 times.
_WIDE = 100


@dataclass(frozen=True)
class Scaling:
    """Standardises the ``kept`` features. One with a ``unit`` first becomes arcsinh(x/unit)."""

    kept: np.ndarray
    unit: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def learn(cls, x: np.ndarray, rows: np.ndarray) -> "Scaling":
        """From ``rows`` of (sample, feature) values. Features that hardly vary are dropped."""
        columns = []
        for start in range(0, x.shape[1], 128):
            block = np.ascontiguousarray(x[rows, start : start + 128].T, np.float64)
            spread, centre = block.std(axis=1), np.median(block[:, :: len(rows) // 999 + 1], axis=1)
            moved = np.abs(block.T - centre) > 8 * np.finfo(x.dtype).eps * np.abs(centre)
            kept = moved.sum(axis=0) >= max(2, len(rows) // 1000)
            unit = np.where(kept, _units(block, spread), 0)
            block = _compress(block.T, unit)
            columns.append([kept, unit, block.mean(axis=0), block.std(axis=0)])
        kept, *rest = (np.concatenate(column) for column in zip(*columns, strict=True))
        return cls(np.flatnonzero(kept), *(values[kept] for values in rest))

    def padded(self, size: int) -> "Scaling":
        """The same for all ``size`` features, where those that were dropped become zero."""
        unit, mean, spread = np.zeros(size), np.zeros(size), np.full(size, np.inf)
        unit[self.kept], mean[self.kept], spread[self.kept] = self.unit, self.mean, self.spread
        return Scaling(np.arange(size), unit, mean, spread)

    def standardised(self, x: np.ndarray) -> np.ndarray:
        """Features in standard deviations of the training set."""
        return (_compress(x[:, self.kept].astype(np.float64), self.unit) - self.mean) / self.spread

    def __call__(self, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The features of all rows, or of some, as the network takes them."""
        rows = np.arange(len(x)) if rows is None else rows
        out = np.empty((len(rows), len(self.kept)), np.float32)
        for i in range(0, len(rows), 512):
            z = self.standardised(x[rows[i : i + 512]]).astype(np.float32)
            out[i : i + 512] = _KNEE * np.arcsinh(z / _KNEE)
        return out

    def traits(self, scaled: np.ndarray) -> np.ndarray:
        """What tells an outlier: all the features."""
        return scaled


def _units(features: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """For (feature, sample) values, the size above which each is taken as a logarithm, if any.

    Sums, counts and powers are skewed, with a scatter that grows with their mean. Their small
    values must stay apart, however large the others are. So must those of a signed feature, if its
    sizes span several decades.
    """
    sizes = np.sort(np.abs(features[:, :: features.shape[1] // 999 + 1]), axis=1)
    zeros = np.sum(sizes == 0, axis=1)
    position = np.minimum(zeros + (sizes.shape[1] - zeros) // 20, sizes.shape[1] - 1)
    small = sizes[np.arange(len(sizes)), position]
    small = np.where(small > 0, np.minimum(small, spread), spread)
    return np.where((features.min(axis=1) >= 0) | (spread > _WIDE * small), small, 0)


def _compress(x: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.where(unit > 0, np.arcsinh(x / np.where(unit > 0, unit, 1)), x)

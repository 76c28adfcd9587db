"""Cross maps. Each kernel appends one channel to (sample, channel, y, x) maps for each pair."""

import numpy as np
import scipy.fft

from xhos.core.cpu.linear import demean
from xhos.core.pixels import UNSEEN_BELOW


def products(maps: np.ndarray, first: list[int], second: list[int]) -> np.ndarray:
    """The products of the channels at ``first`` and ``second``, less their means."""
    centred = demean(maps)
    return np.concatenate([maps, centred[:, first] * centred[:, second]], axis=1)


def convolutions(
    maps: np.ndarray, first: list[int], second: list[int], taper: np.ndarray
) -> np.ndarray:
    """Their circular convolutions after ``taper``; masked where either channel is."""
    modes = scipy.fft.rfft2(demean(maps, fill=0.0) * taper.astype(maps.dtype))
    crossed = scipy.fft.irfft2(modes[:, first] * modes[:, second], taper.shape)
    seen = maps > UNSEEN_BELOW
    return np.concatenate([maps, np.where(seen[:, first] & seen[:, second], crossed, np.nan)], 1)

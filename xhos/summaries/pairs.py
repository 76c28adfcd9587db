"""Labels for pairs of channels."""

from collections.abc import Sequence

import numpy as np

from xhos.maps import labels


def pair_coords(channels: Sequence[str], i: np.ndarray, j: np.ndarray) -> dict[str, object]:
    """Coordinates on ``pair`` for the channels at positions ``i`` and ``j``."""
    names = labels.text(channels)
    return {
        "pair": names[i] + "x" + names[j],
        "channel_i": ("pair", names[i]),
        "channel_j": ("pair", names[j]),
    }

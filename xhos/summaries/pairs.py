"""Labels for pairs of channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xhos.maps import labels


def pair_coords(channels: Sequence[str], first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Coordinates on ``pair`` for the channels at positions ``first`` and ``second``."""
    names = labels.text(channels)
    return {
        "pair": names[first] + "x" + names[second],
        "channel_i": ("pair", names[first]),
        "channel_j": ("pair", names[second]),
    }

"""Auto and cross power spectra of flat maps."""

import numpy as np
import scipy.fft

from xhos.core.cpu.jit import U, kernel
from xhos.core.cpu.linear import demean
from xhos.core.pixels import UNSEEN_BELOW
from xhos.core.shapes import unmixed


@kernel()
def _band_powers(
    modes: np.ndarray,
    maps: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    pair = 0
    for c in range(len(maps)):
        for d in range(c, len(maps)):
            shared = 0
            for i in range(U(maps.shape[1])):
                shared += (maps[c, i] > UNSEEN_BELOW) & (maps[d, i] > UNSEEN_BELOW)
            for k in range(len(starts) - 1):
                total = 0.0
                for i in range(U(starts[k]), U(starts[k + 1])):
                    a, b = modes[c, U(positions[i])], modes[d, U(positions[i])]
                    total += weights[i] * (a.real * b.real + a.imag * b.imag)
                out[pair, k] = total / shared if shared else np.nan
            pair += 1


def spectra(
    maps: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    window: np.ndarray | None = None,
    unmixing: np.ndarray | None = None,
) -> np.ndarray:
    """Band powers per (sample, pair i ≤ j, bin) of (sample, channel, y, x) maps.

    Bin k is the weighted sum over ``positions[starts[k]:starts[k + 1]]`` in the raveled half plane,
    divided by the number of pixels that both channels observe. The maps are first multiplied by
    ``window``, and the result by ``unmixing``.
    """
    channels = maps.shape[1]
    out = np.empty((len(maps), channels * (channels + 1) // 2, len(starts) - 1), maps.dtype)
    for sample, powers in zip(maps, out, strict=True):
        centred = demean(sample, fill=0.0)
        if window is not None:
            centred = centred * window
        modes = scipy.fft.rfft2(centred).reshape(channels, -1)
        _band_powers(modes, sample.reshape(channels, -1), positions, weights, starts, powers)
    return unmixed(out, unmixing)

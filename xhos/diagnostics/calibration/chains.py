"""Making a Markov chain's draws fit to be calibrated."""

import numpy as np
from scipy import fft

from xhos import checks
from xhos.checks import InputError

#: Draws count as independent from the lag at which their correlation falls below this.
MAX_CORRELATION = 0.15
MIN_INDEPENDENT = 20
#: The chains of so many mocks are examined.
_SAMPLED = 64


def require_free(draws: np.ndarray, names: list[str]) -> None:
    """Raise if (mock, draw, parameter) draws hold a fixed parameter, or a sum of others."""
    centred = draws[:_SAMPLED] - draws[:_SAMPLED, :1]
    rows = centred.reshape(-1, len(names)).astype(float)
    sizes = np.linalg.norm(rows, axis=0)
    _, singular, combinations = np.linalg.svd(rows / sizes.clip(1e-300), full_matrices=False)
    if singular[-1] < 1e-6:
        tied = np.array(names)[np.abs(combinations[-1]) > 0.01]
        raise InputError(
            f"In these draws {checks.listing(tied)} cannot vary freely. Select the parameters that "
            "were sampled, and add those that follow from them with .hos.derive."
        )


def thinned(draws: np.ndarray) -> np.ndarray:
    """(mock, draw, parameter) draws, with as many left out as makes the rest independent.

    Correlated draws spread less than their posterior, and would fail though they are right.
    """
    some, count = draws[:: len(draws) // _SAMPLED + 1], draws.shape[1]
    centred = some - some.mean(axis=1, keepdims=True, dtype=float)
    centred /= centred.std(axis=1, keepdims=True).clip(1e-300)
    power = np.mean(np.abs(fft.rfft(centred, 2 * count, axis=1)) ** 2, axis=0)
    correlation = fft.irfft(power, axis=0)[:count].max(axis=1) / count
    chance = 4 / np.sqrt(count * len(some))
    step = 1 + int(np.argmax(correlation[1:] < max(MAX_CORRELATION, chance)))
    if step > 1 and count // step < MIN_INDEPENDENT + draws.shape[-1]:
        raise InputError(
            f"These chains have only about {count // step} independent draws each. Run them "
            f"for {step * 4 * MIN_INDEPENDENT:,} steps or more."
        )
    return draws[:, ::step]

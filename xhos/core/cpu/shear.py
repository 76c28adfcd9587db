"""Between convergence and shear. Maps are (sample, channel, component, y, x)."""

import numpy as np
import scipy.fft

from xhos.core import rings
from xhos.core.harmonics import Transform
from xhos.core.pixels import UNSEEN_BELOW, require_finite, require_whole


def _filled(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maps with zero wherever a component is masked, and where that is not."""
    require_finite(not np.isinf(maps).any())
    seen = np.all(maps > UNSEEN_BELOW, axis=2, keepdims=True)
    require_whole(maps.shape[2] > 1 or bool(seen.all()))
    return np.where(seen, maps, maps.dtype.type(0)), seen


def fourier_mix(maps: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Mix the components of periodic maps by (new, old, ℓ_y, ℓ_x) gains on the half plane."""
    filled, seen = _filled(maps)
    modes = np.sum(scipy.fft.rfft2(filled)[:, :, None] * gains.astype(maps.dtype), axis=3)
    return np.where(seen, scipy.fft.irfft2(modes, maps.shape[-2:]), maps.dtype.type(np.nan))


def sphere_shear(maps: np.ndarray, nested: bool) -> np.ndarray:
    """The two components, from the one of a convergence."""
    (filled, seen), nside = _filled(maps), rings.nside_of(maps.shape[-1])
    out = np.empty((*maps.shape[:2], 2, maps.shape[-1]), maps.dtype)
    transform = Transform(nside, 3 * nside - 1)
    for at in np.ndindex(maps.shape[:2]):
        transform.shear(transform.analysis(rings.in_rings(filled[*at, 0, 0], nested)), out[at])
    return np.where(seen, rings.from_rings(out, nested)[..., None, :], maps.dtype.type(np.nan))


def sphere_convergence(maps: np.ndarray, mode: int, gains: np.ndarray, nested: bool) -> np.ndarray:
    """The E (0) or B (1) ``mode`` of a shear, times ``gains`` up to their last multipole."""
    (filled, seen), nside = _filled(maps), rings.nside_of(maps.shape[-1])
    out = np.zeros((*maps.shape[:2], 1, maps.shape[-1]), maps.dtype)
    for at in np.ndindex(maps.shape[:2]):
        transform = Transform(nside, len(gains) - 1, rings.in_rings(seen[*at, 0, 0], nested))
        alms = transform.convergence(
            np.ascontiguousarray(rings.in_rings(filled[*at, :, 0], nested))
        )
        transform.synthesis(alms[mode], out[*at, 0], gains)
    return np.where(seen, rings.from_rings(out, nested)[..., None, :], maps.dtype.type(np.nan))

"""Between convergence and shear on the sphere. Maps are (sample, channel, component, 1, cell)."""

import numpy as np

from xhos.core import rings
from xhos.core.harmonics import Transform
from xhos.core.pixels import zero_filled


def sphere_shear(maps: np.ndarray, nested: bool) -> np.ndarray:
    """The two components, from the one of a convergence."""
    (filled, seen), nside = zero_filled(maps), rings.nside_of(maps.shape[-1])
    out = np.empty((*maps.shape[:2], 2, maps.shape[-1]), maps.dtype)
    transform = Transform(nside, 3 * nside - 1)
    for at in np.ndindex(maps.shape[:2]):
        transform.shear(transform.analysis(rings.in_rings(filled[*at, 0, 0], nested)), out[at])
    return np.where(seen, rings.from_rings(out, nested)[..., None, :], maps.dtype.type(np.nan))


def sphere_convergence(maps: np.ndarray, mode: int, gains: np.ndarray, nested: bool) -> np.ndarray:
    """The E (0) or B (1) ``mode`` of a shear, times ``gains`` up to their last multipole."""
    (filled, seen), nside = zero_filled(maps), rings.nside_of(maps.shape[-1])
    out = np.zeros((*maps.shape[:2], 1, maps.shape[-1]), maps.dtype)
    for at in np.ndindex(maps.shape[:2]):
        transform = Transform(nside, len(gains) - 1, rings.in_rings(seen[*at, 0, 0], nested))
        alms = transform.convergence(
            np.ascontiguousarray(rings.in_rings(filled[*at, :, 0], nested))
        )
        transform.synthesis(alms[mode], out[*at, 0], gains)
    return np.where(seen, rings.from_rings(out, nested)[..., None, :], maps.dtype.type(np.nan))

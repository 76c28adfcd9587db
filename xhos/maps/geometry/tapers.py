"""Tapering a mask towards its edge, so that the edge adds little power to a spectrum."""

import math
from functools import lru_cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from xhos import checks
from xhos.core import rings
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import Grid
from xhos.maps.record import Keyed


def _degrees_to_edge(observed: np.ndarray, grid: Grid, reach: float) -> np.ndarray:
    """Each pixel's distance to the nearest masked one, or anything larger beyond ``reach``."""
    if observed.all():
        return np.full(observed.shape, np.inf)
    if isinstance(grid, Flat):
        return ndimage.distance_transform_edt(observed) * grid.pixel_arcmin / 60
    import healpy

    seen = grid.canonical(observed[0])
    starts, offsets = rings.neighbour_runs(grid.nside)
    cells, shore = np.arange(len(seen), dtype=np.int32), np.zeros(len(seen), bool)
    for column in offsets.T:
        shore |= seen[cells + column.repeat(np.diff(starts))]
    tree = KDTree(np.transpose(healpy.pix2vec(grid.nside, np.flatnonzero(shore & ~seen))))
    distance, inside = np.zeros(len(seen), np.float32), np.flatnonzero(seen)
    for part in np.array_split(inside, len(inside) // 2**20 + 1):
        points = np.transpose(healpy.pix2vec(grid.nside, part))
        chords = tree.query(points, distance_upper_bound=math.radians(reach))[0]
        distance[part] = np.degrees(2 * np.arcsin(chords.clip(max=2) / 2))
    return rings.from_rings(distance[None], grid.nested)


@lru_cache(maxsize=8)
def _tapered(mask: Keyed, grid: Grid, degrees: float, has_border: bool) -> np.ndarray:
    observed = mask.values > 0
    if has_border:
        observed = np.pad(observed, [(0, 0), (1, 1), (1, 1)])
    distances = np.array([_degrees_to_edge(plane, grid, degrees) for plane in observed])
    if has_border:
        distances = distances[:, 1:-1, 1:-1]
    rises = np.minimum(distances / degrees, 1)
    return (mask.values * np.sin(np.pi / 2 * rises) ** 2).astype(np.float32)


def apodised(mask: np.ndarray, grid: Grid, degrees: float, periodic: bool) -> np.ndarray:
    """``mask`` times a raised cosine, which rises over ``degrees`` from its edge.

    The border of a flat map is an edge too, unless the map is ``periodic``.
    """
    degrees = checks.number("apodise_deg", degrees, 0, 30)
    has_border = isinstance(grid, Flat) and not periodic
    if mask.all() and not has_border:
        return mask
    return _tapered(Keyed(mask), grid, degrees, has_border)

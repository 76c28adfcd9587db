"""HEALPix maps on a GPU. Spherical harmonic transforms visit the host."""

from typing import Any

import numpy as np

from xhos.core import cpu, rings
from xhos.core.cuda import device
from xhos.core.cuda.summaries import binning, layout, totals
from xhos.core.pixels import UNSEEN_BELOW, require_observed


def sphere_bank(maps: Any, **settings: Any) -> Any:
    return device.library().asarray(cpu.sphere_bank(maps.get(), **settings))


def sphere_shear(maps: Any, **settings: Any) -> Any:
    return device.library().asarray(cpu.sphere_shear(maps.get(), **settings))


def sphere_convergence(maps: Any, **settings: Any) -> Any:
    return device.library().asarray(cpu.sphere_convergence(maps.get(), **settings))


def sphere_spectra(maps: Any, **settings: Any) -> np.ndarray:
    return cpu.sphere_spectra(maps.get(), **settings)


def patches(
    maps: Any, cells: np.ndarray, lmax: int | None, nested: bool, least: float = 0.0
) -> Any:
    cupy = device.library()
    if lmax is not None:
        return cupy.asarray(cpu.patches(maps.get(), cells, lmax, nested, least))
    values = cupy.ascontiguousarray(maps[:, :, 0][..., cells].transpose(0, 2, 1, 3, 4))
    unseen = (values <= UNSEEN_BELOW) & np.isfinite(values)
    holes = np.count_nonzero(unseen | np.isnan(values), axis=(-2, -1)).get()
    require_observed(1 - holes / cells[0].size, least)
    return np.where(unseen, maps.dtype.type(np.nan), values)


def sphere_extrema(
    bands: Any,
    use: np.ndarray,
    edges: np.ndarray,
    sigma: np.ndarray,
    clamp: bool,
    minima: bool,
    nested: bool,
) -> np.ndarray:
    bands = device.library().ascontiguousarray(rings.in_rings(bands, nested))
    starts, offsets = rings.neighbour_runs(rings.nside_of(bands.shape[-1]))
    runs = starts, offsets, len(offsets), bands.dtype.type(1 - 2 * minima)
    arguments = *layout(bands, use), *binning(bands, edges, sigma, clamp), *runs
    found = totals("sphere_extrema", bands, sigma.shape, (edges.shape[-1] - 1,), *arguments)
    return found.astype(np.int32).get()

"""Projections of the noise-whitened bins on fixed directions, which read all bins at once.

The directions belong to the source bins, whose noise is independent, and not to the channels. So
the projections are the same in every frame.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import frames, labels, record
from xhos.maps.geometry.grids import MAX_CHANNELS, geometry
from xhos.maps.noise.shape_noise import over_footprint, required_noise
from xhos.steps import step

#: A direction is dropped from a band if a cut leaves less than this of its length.
_LEAST = 0.1


def _direction_set(bins: list[str]) -> dict[str, np.ndarray]:
    """Each bin alone, and each with all behind it, as a lens in front of it would appear."""
    alone = dict(zip(bins, np.eye(len(bins)), strict=True))
    behind = np.triu(np.ones((len(bins) - 1, len(bins))))
    return alone | {f"sum({n}..{bins[-1]})": row for n, row in zip(bins, behind, strict=False)}


@step(takes=("maps", "bands"))
def directions(array: xr.DataArray) -> xr.DataArray:
    """Project the noise-whitened bins on fixed directions, which become the channels.

    Their ``l1`` reads all bins at once, and is the same before and after ``bnt``.
    """
    geometry(array)
    array, noted = over_footprint(array)
    noise, gone = required_noise(array, "directions"), frames.dropped(array)
    if record.has_cross_maps(array) or len(gone) < 2:
        raise InputError("directions reads two or more redshift bins, and no cross maps.")
    if len(noise.sources) > MAX_CHANNELS // 2:
        raise InputError(f"directions reads up to {MAX_CHANNELS // 2} bins. Merge or select some.")
    if gone.any() and frames.frame(array) == "whitened":
        raise InputError("directions whitens cut bands itself. Leave out whiten.")
    order = sorted(range(len(noise.sources)), key=lambda i: labels.natural(noise.sources[i]))
    found = _direction_set([noise.sources[i] for i in order])
    rows = np.array(list(found.values()))[:, np.argsort(order)]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)

    # W·L has orthonormal rows, which span what a band still sees of the source bins.
    white = frames.whitening(noise, gone)
    within = rows @ (white @ noise.factor).swapaxes(1, 2)
    lengths = np.linalg.norm(within, axis=2, keepdims=True)
    within = np.where(lengths > _LEAST, within / lengths.clip(_LEAST), 0)
    repeats = np.tril(np.abs(within @ within.swapaxes(1, 2)) > 1 - 1e-9, -1).any(axis=2)
    matrices = (within * ~repeats[..., None]) @ white
    matrices[np.abs(matrices) < 1e-12 * np.abs(matrices).max()] = 0

    projected = replace(noise, factor=rows, colours=[noise.colours[0]] * len(rows))
    mixed = frames.whitened(array, matrices, projected, list(found))
    if (empty := ~matrices.any(axis=2).T).any():
        mixed = labels.assign(mixed, {"dropped": labels.along(mixed, ["channel", "band"], empty)})
    return record.noted(mixed, "directions", **noted)

"""Cross maps: one more channel for each pair of bins, made from the patch alone."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.geometry import Flat, plain_maps
from xhos.maps.noise import Noise, recorded_noise

#: Each kind, and how its channels' labels start.
KINDS = {"product": "prod", "convolution": "conv"}
#: The share of a side over which the convolution's taper rises, at each end.
TAPER = 0.1


def taper(grid: Flat) -> np.ndarray:
    """A raised cosine at each edge, and one elsewhere."""
    positions = ((np.arange(size) + 0.5) / size for size in grid.shape)
    rises = (np.minimum(np.minimum(at, 1 - at) / TAPER, 1) for at in positions)
    return np.outer(*(np.sin(np.pi / 2 * rise) ** 2 for rise in rises))


def _with_cross_noise(noise: Noise, i: Any, j: Any, gains: np.ndarray, prefix: str) -> Noise:
    """The product of two sums of unit sources is a sum of their products, which are uncorrelated.

    So each pair of sources is one more source, and the covariance of cross maps stays exact.
    """
    linear = np.flatnonzero(noise.factor[[*i, *j]].any(axis=0))
    a, b = (linear[side] for side in np.triu_indices(len(linear)))
    left, right = noise.factor[i], noise.factor[j]
    rows = (left[:, a] * right[:, b] + left[:, b] * right[:, a]) / np.where(a == b, 2**0.5, 1)
    old = np.pad(noise.factor, [(0, 0), (0, len(a))])
    new = np.pad(rows * gains[:, None], [(0, 0), (len(noise.sources), 0)])
    names = [f"{prefix}({noise.sources[k]},{noise.sources[m]})" for k, m in zip(a, b, strict=True)]
    return Noise(np.vstack([old, new]), [*noise.sources, *names], noise.pixel_arcmin)


def cross_maps(maps: xr.DataArray, kind: str = "product") -> xr.DataArray:
    """Append the product or the convolution of each pair of the original channels."""
    grid = plain_maps(maps, "cross_maps")
    prefix, names = KINDS[checks.choice("kind", kind, list(KINDS))], labels.channels(maps)
    derived = record.derived_channels(record.steps(maps))
    originals = [n for n, name in enumerate(names) if name not in derived]
    if len(originals) < 2:
        raise InputError("cross_maps needs two or more redshift bins along channel.")
    i, j = map(list, zip(*itertools.combinations(originals, 2), strict=True))
    made = {
        f"{prefix}({names[a]},{names[b]})": [names[a], names[b]] for a, b in zip(i, j, strict=True)
    }
    if made.keys() & set(names):
        raise InputError(f"These maps already have their {kind} channels. Add each kind once.")

    settings: dict[str, Any] = {"first": i, "second": j}
    gains = np.ones(len(i))
    if kind == "convolution":
        settings["taper"] = window = taper(grid)
        observed = masks.footprint(maps)
        weights = np.ones((len(names), 1, 1)) if observed is None else observed
        power = np.sum(weights * window**2, axis=(1, 2))
        gains = np.sqrt(power[i] * power[j] / window.size)
    sizes = {"channel": len(names) + len(made), "y": None, "x": None}
    out = blocks.apply(f"{kind}s", maps, masks.PLANES, sizes, **settings)
    out = labels.assign(out, {"channel": labels.text([*names, *made])})
    if (noise := recorded_noise(maps)) is not None:
        out = _with_cross_noise(noise, i, j, gains, prefix).attach(out)
    if (observed := masks.declared(maps)) is not None:
        out = masks.declare(out, np.concatenate([observed, observed[i] & observed[j]]))
    return record.noted(out, "cross_maps", kind=kind, channels=made)

"""Cross maps: one more channel for each pair of bins, made from the patch alone."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, labels, masks, record
from xhos.maps.geometry.grids import only_flat, plain_maps, planes
from xhos.maps.noise import depth
from xhos.maps.noise.shape_noise import Noise, recorded_noise
from xhos.steps import step

#: Each kind, and how its channels' labels start.
KINDS = {"product": "prod", "convolution": "conv"}
_CROSSED = tuple(f"{start}(" for start in KINDS.values())


def _label(kind: str, first: str, second: str) -> str:
    return f"{KINDS[kind]}({first},{second})"


def _with_cross_noise(noise: Noise, i: Any, j: Any, gains: np.ndarray, kind: str) -> Noise:
    """The product of two sums of unit sources is a sum of their products, which are uncorrelated.

    So each pair of sources is one more source, and the covariance of cross maps stays exact.
    """
    linear = np.flatnonzero(noise.factor[[*i, *j]].any(axis=0))
    a, b = (linear[side] for side in np.triu_indices(len(linear)))
    left, right = noise.factor[i], noise.factor[j]
    rows = (left[:, a] * right[:, b] + left[:, b] * right[:, a]) / np.where(a == b, 2**0.5, 1)
    old = np.pad(noise.factor, [(0, 0), (0, len(a))])
    new = np.pad(rows * gains[:, None], [(0, 0), (len(noise.sources), 0)])
    names = [_label(kind, noise.sources[k], noise.sources[m]) for k, m in zip(a, b, strict=True)]
    colours = [how and replace(how, kind=kind) for how in (noise.colours[k] for k in i)]
    sources = [*noise.sources, *names]
    return Noise(np.vstack([old, new]), sources, noise.pixel_arcmin, [*noise.colours, *colours])


def crossed_ratios(
    ratios: Mapping[str, np.ndarray], rms: Mapping[str, np.ndarray | float], kind: str
) -> dict[str, np.ndarray]:
    """The depth of the cross maps' sources, from that of the bins and its root mean square.

    A product's noise follows each pixel's depth, and a convolution's that of the whole map.
    """
    crossed, linear = {}, sorted(source for source in ratios if not source.startswith(_CROSSED))
    for a, b in itertools.combinations_with_replacement(linear, 2):
        both = ratios[a] * ratios[b]
        level = both if kind == "product" else (both > 0) * np.float32(rms[a] * rms[b])
        crossed[_label(kind, a, b)] = level
    return crossed


def _convolution_gains(taper: np.ndarray, observed: Any, i: Any, j: Any) -> np.ndarray:
    """The r.m.s. over its observed pixels of each convolution of unit white noise."""
    if observed is None:
        return np.sum(taper**2) / np.sqrt(taper.size)
    modes = np.fft.rfft2(observed * taper**2)
    variances = np.fft.irfft2(modes[i] * modes[j], taper.shape)
    return np.sqrt(np.mean(variances, axis=(1, 2), where=observed[i] & observed[j]))


@step(takes="maps", gives="maps")
def cross_maps(maps: xr.DataArray, kind: str = "product") -> xr.DataArray:
    """Append a channel for each pair of bins: their "product" or "convolution", with its σ.

    They are labelled as in "prod(1,2)" and "conv(1,2)". Add noise, mask and null first.
    """
    grid = plain_maps(maps, "cross_maps")
    kind, names = checks.choice("kind", kind, list(KINDS)), labels.channels(maps)
    derived = record.derived_channels(record.steps(maps))
    originals = [n for n, name in enumerate(names) if name not in derived]
    if len(originals) < 2:
        raise InputError("cross_maps needs two or more redshift bins along channel.")
    i, j = map(list, zip(*itertools.combinations(originals, 2), strict=True))
    made = {
        _label(kind, names[a], names[b]): [names[a], names[b]] for a, b in zip(i, j, strict=True)
    }
    if made.keys() & set(names):
        raise InputError(f"These maps already have their {kind} channels. Add each kind once.")

    settings: dict[str, Any] = {"first": i, "second": j}
    gains = np.ones(len(i))
    if kind == "convolution":
        settings["taper"] = window = only_flat(grid, "A convolution").taper()
        observed = masks.footprint(maps)
        gains = gains * _convolution_gains(window, observed, i, j)
    sizes = dict.fromkeys(planes(maps)) | {"channel": len(names) + len(made)}
    out = blocks.apply(f"{kind}s", maps, planes(maps), sizes, **settings)
    out = labels.assign(out, {"channel": labels.text([*names, *made])})
    if (noise := recorded_noise(maps)) is not None:
        out = _with_cross_noise(noise, i, j, gains, kind).attach(out)
        ratios = depth.ratios(maps)
        out = depth.attach(out, ratios | crossed_ratios(ratios, depth.rms(maps), kind))
    out = masks.combine(out, maps, [*zip(range(len(names))), *zip(i, j, strict=True)])
    return record.noted(out, "cross_maps", kind=kind, channels=made, **masks.described_input(maps))

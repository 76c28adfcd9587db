"""The noise where the maps are observed, which under uneven depth is not the recorded level."""

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import band_noise, blocks, depth, frames, labels, masks, patch_depth, record
from xhos.maps.geometry import geometry, planes
from xhos.maps.noise import required_noise


def noise_covariance(maps: xr.DataArray) -> xr.DataArray:
    """The (channel, input) covariance of the noise in one pixel, averaged over those observed."""
    noise, names = required_noise(maps, "noise_covariance"), labels.text(labels.channels(maps))
    ratios, inversion = depth.ratios(maps), band_noise.inversion_of(maps)
    if "coarse" in maps.coords:  # the finest band has nearly the depth of each pixel
        ratios = {source: values[0] for source, values in ratios.items()}
    elif ratios and inversion:
        _require_uncropped(maps, ratios, geometry(maps).shape)
        ratios = band_noise.after_inversion(ratios, geometry(maps), inversion)
    if depth.OF_SPHERE in maps.coords:
        rms = patch_depth.rms(maps)
        levels = np.array([rms.get(source, 1) for source in noise.sources])
    else:
        levels = depth.levels(ratios, noise.sources, masks.declared(maps))
    factor = noise.factor * levels
    coords = {"channel": names, "input": names}
    return xr.DataArray(factor @ factor.T, coords, name="noise_covariance")


def _require_uncropped(
    array: xr.DataArray, ratios: Mapping[str, np.ndarray], shape: tuple[int, ...]
) -> None:
    """Raise if maps of this ``shape`` hold uneven noise that an inversion brought from outside."""
    steps = record.since(record.steps(array), "noise")
    inversion = record.last(steps, "kaiser_squires")
    if inversion is None or "input_pixels" not in inversion or depth.is_even(ratios):
        return
    rebinned = (step for step in record.since(steps, "kaiser_squires") if step["step"] == "rebin")
    factor = math.prod(step["factor"] for step in rebinned)
    if math.prod(shape) * factor**2 < math.prod(inversion["input_pixels"]):
        raise InputError(
            "These maps were cropped after kaiser_squires, which spreads each pixel's noise over "
            "the others. Under uneven depth their noise level depends on the part that is gone. "
            "Crop the shear before kaiser_squires, or the bands after starlet, or mask instead."
        )


def _gains(bands: xr.DataArray, ratios: Mapping[str, np.ndarray]) -> np.ndarray:
    """One over each (…, channel, band, y, x) pixel's σ, in units of the recorded one.

    ``ratios`` has each uneven source's (…, band, y, x) σ, over its recorded one.
    """
    sources, factors = frames.band_factors(bands)
    squares = factors.T**2
    shares = (squares / squares.sum(axis=0).clip(1e-300)).astype(np.float32)
    leading = next(iter(ratios.values())).shape[:-3]
    variances = np.ones((*leading, *shares.shape[1:], *geometry(bands).shape), np.float32)
    for source, share in zip(sources, shares, strict=True):
        if source in ratios:
            variances += share[..., None, None] * (ratios[source][..., None, :, :, :] ** 2 - 1)
    return variances**-0.5


def evened(bands: xr.DataArray) -> xr.DataArray:
    """``bands`` scaled in each pixel so that their noise is the recorded σ everywhere."""
    reads = ("channel", "band", *planes(bands)[1:])
    if depth.OF_SPHERE in bands.coords:
        ratios, patch = patch_depth.band_ratios(bands)
        gains = _gains(bands, ratios)
        return blocks.apply("weigh_each", bands, reads, keys=patch[..., None], gains=gains)
    if not (ratios := depth.ratios(bands)):
        return bands
    split = record.last(record.steps(bands), "starlet", "filter_bank") or {}
    if "input_pixels" in split:
        _require_uncropped(bands, ratios, split["input_pixels"])
    return blocks.apply("weigh", bands, reads, gains=_gains(bands, ratios))

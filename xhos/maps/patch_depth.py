"""Uneven depth in patches, each of which sees another part of its sphere's.

A copy for every sample would be as large as the maps. So the patches carry the sphere's depth once,
as text in the coordinate ``sphere_depth``, and each finds its part from its ``lon`` and ``lat``.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import band_noise, cross, depth, labels, layouts, record, wavelets
from xhos.maps.filters import Bank
from xhos.maps.flat import Flat
from xhos.maps.geometry import WITHIN, geometry
from xhos.maps.healpix import Healpix
from xhos.maps.record import Keyed

#: Patches whose σ is worked out together.
_BATCH = 8


@lru_cache(maxsize=2)
def _packed(ratios: Keyed, sources: tuple[str, ...], size_deg: float, pixels: int) -> str:
    values = base64.b64encode(zlib.compress(ratios.values.astype("<f2").tobytes(), 1)).decode()
    return json.dumps({"sources": sources, "size_deg": size_deg, "pixels": pixels, "ring": values})


def packed(ratios: Mapping[str, np.ndarray], grid: Healpix, size_deg: float, pixels: int) -> str:
    """The text for patches of this size, from each source's σ per cell over the recorded one."""
    values = grid.canonical(np.array([*ratios.values()])[:, 0])
    return _packed(Keyed(values), tuple(ratios), size_deg, pixels)


@lru_cache(maxsize=2)
def _unpacked(text: str) -> tuple[list[str], np.ndarray, float, int]:
    stored = json.loads(text)
    values = np.frombuffer(zlib.decompress(base64.b64decode(stored["ring"])), "<f2")
    sources = stored["sources"]
    return sources, values.reshape(len(sources), -1), stored["size_deg"], stored["pixels"]


def _around(text: str, centres: np.ndarray, margin: int) -> dict[str, np.ndarray]:
    """Each source's (patch, y, x) ratios, in the patches and ``margin`` pixels beyond each side."""
    sources, values, size_deg, pixels = _unpacked(text)
    grid, side = Healpix.of(values.shape[1], "ring"), pixels + 2 * margin
    cells = layouts.cells(grid, Keyed(centres), size_deg * side / pixels, side)
    return dict(zip(sources, values[:, cells].astype(np.float32), strict=True))


@lru_cache(maxsize=2)
def _band_ratios(
    text: str, centres: Keyed, bank: Bank, inversion: band_noise.Inversion, kinds: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Each source's (patch, band, y, x) ratios, those of the cross maps of these ``kinds`` too."""
    pixels = _unpacked(text)[-1]
    margin = pixels // 2 if inversion else 0  # an inversion brings in the noise from around
    inside = np.s_[..., margin : margin + pixels, margin : margin + pixels]
    side = pixels + 2 * margin
    bank = replace(bank, grid=Flat(side, side, bank.grid.pixel_arcmin))
    parts = []
    for start in range(0, len(centres.values), _BATCH):
        ratios = _around(text, centres.values[start : start + _BATCH], margin)
        rms = {source: depth.rms_of(values[inside]) for source, values in ratios.items()}
        for kind in kinds:
            ratios |= cross.crossed_ratios(ratios, rms, kind)
        planes = np.concatenate([*ratios.values()])
        spread = band_noise.band_ratios(Keyed(planes), bank, inversion)[inside]
        parts.append(np.stack(np.split(spread, len(ratios))))
    return dict(zip(ratios, np.concatenate(parts, axis=1), strict=True))


def _centres(patches: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (lon, lat), and which of them each map has."""
    if not {"lon", "lat"} <= set(patches.coords):
        raise InputError(
            "Under uneven depth, a patch's noise level follows from its lon and lat, and these "
            "have lost them. Select patches without drop=True, or pass sigma=."
        )
    rows = {dim: size for dim, size in patches.sizes.items() if dim not in ("band", *WITHIN)}
    places = [patches[name].variable.set_dims(rows).values.ravel() for name in ("lon", "lat")]
    centres, numbers = np.unique(np.column_stack(places), axis=0, return_inverse=True)
    return centres, numbers.reshape([*rows.values()])


def _cropped(values: np.ndarray, patches: xr.DataArray) -> np.ndarray:
    """(…, y, x) ``values`` of whole patches, at the pixels that these have left."""
    step = geometry(patches).pixel_arcmin
    rows, columns = (np.rint(patches[dim].values / step).astype(int) for dim in Flat.dims)
    return values[..., rows[:, None], columns]


def band_ratios(bands: xr.DataArray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each source's (patch, band, y, x) ratios, and the patch of each map of ``bands``."""
    text, steps = labels.read(bands, depth.OF_SPHERE).item(), record.steps(bands)
    centres, numbers = _centres(bands)
    kinds = tuple(step["kind"] for step in steps if step["step"] == "cross_maps")
    bank, inversion = wavelets.bank_of(bands), band_noise.inversion_of(bands)
    ratios = _band_ratios(text, Keyed(centres), bank, inversion, kinds)
    kept = labels.read(bands, "band", ["band"]) - 1
    return {name: _cropped(values[:, kept], bands) for name, values in ratios.items()}, numbers


def rms(patches: xr.DataArray) -> dict[str, float]:
    """The root mean square of each source's ratio over these patches."""
    ratios = _around(labels.read(patches, depth.OF_SPHERE).item(), _centres(patches)[0], 0)
    inside = {source: _cropped(values, patches) for source, values in ratios.items()}
    return {name: depth.rms_of(values.reshape(1, -1)).item() for name, values in inside.items()}

"""Uneven depth in patches, each of which sees another part of its sphere's.

A copy for every sample would be as large as the maps. So the patches carry the sphere's depth once,
as text in the coordinate ``sphere_depth``, and each finds its part from its ``lon`` and ``lat``.
"""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.maps import cross, labels, record, wavelets
from xhos.maps.geometry import patch_layouts
from xhos.maps.geometry.filters import Bank
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import WITHIN, geometry
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import band_noise, depth
from xhos.maps.record import Keyed


class _SphereDepth(NamedTuple):
    """Each source's σ over its recorded one in every RING cell, and the size of the patches."""

    sources: Sequence[str]
    ratios: np.ndarray
    size_deg: float
    pixels: int


@lru_cache(maxsize=2)
def _packed(ratios: Keyed, sources: tuple[str, ...], size_deg: float, pixels: int) -> str:
    values = base64.b64encode(zlib.compress(ratios.values.astype("<f2").tobytes(), 1)).decode()
    return json.dumps({"sources": sources, "size_deg": size_deg, "pixels": pixels, "ring": values})


@lru_cache(maxsize=2)
def _unpacked(text: str) -> _SphereDepth:
    stored = json.loads(text)
    values = np.frombuffer(zlib.decompress(base64.b64decode(stored["ring"])), "<f2")
    ratios = values.reshape(len(stored["sources"]), -1)
    return _SphereDepth(stored["sources"], ratios, stored["size_deg"], stored["pixels"])


def attach(
    patches: xr.DataArray, ratios: Mapping[str, np.ndarray], sphere: Healpix, size_deg: float
) -> xr.DataArray:
    """Whole ``patches`` with each source's σ over the recorded one, per cell of their sphere."""
    values = sphere.canonical(np.array(list(ratios.values()))[:, 0])
    text = _packed(Keyed(values), tuple(ratios), size_deg, patches.sizes["x"])
    return labels.assign(patches, {depth.OF_SPHERE: labels.text(text)})


def _around(text: str, places: np.ndarray, margin: int) -> dict[str, np.ndarray]:
    """Each source's (patch, y, x) ratios, in the patches and ``margin`` pixels beyond each side."""
    sphere = _unpacked(text)
    grid, side = Healpix.of(sphere.ratios.shape[1], "ring"), sphere.pixels + 2 * margin
    cells = patch_layouts.cells(grid, Keyed(places), sphere.size_deg * side / sphere.pixels, side)
    return dict(zip(sphere.sources, sphere.ratios[:, cells].astype(np.float32), strict=True))


@dataclass(frozen=True)
class PatchDepth:
    """All that a patch's σ per band and pixel follows from, besides its place.

    ``kinds`` are those of the cross maps that were made since the patches were cut.
    """

    text: str
    bank: Bank
    inversion: band_noise.Inversion | None
    kinds: tuple[str, ...]

    @classmethod
    def of(cls, bands: xr.DataArray) -> "PatchDepth":
        kinds = (step["kind"] for step in record.steps(bands) if step["step"] == "cross_maps")
        text = labels.read(bands, depth.OF_SPHERE).item()
        return cls(text, wavelets.bank_of(bands), band_noise.inversion_of(bands), tuple(kinds))

    def _work_out(self, lon: float, lat: float) -> dict[str, np.ndarray]:
        pixels = _unpacked(self.text).pixels
        # An inversion brings in the noise from around the patch.
        margin = pixels // 2 if self.inversion else 0
        side = pixels + 2 * margin
        inside = np.s_[..., margin : margin + pixels, margin : margin + pixels]
        bank = replace(self.bank, grid=Flat(side, side, self.bank.grid.pixel_arcmin))
        ratios = _around(self.text, np.array([[lon, lat]]), margin)
        rms = {source: depth.rms_of(values[inside]) for source, values in ratios.items()}
        for kind in self.kinds:
            ratios |= cross.crossed_ratios(ratios, rms, kind)
        planes = {source: values[0] for source, values in ratios.items()}
        spread = band_noise.band_ratios(planes, bank.grid, bank, self.inversion)
        return {source: values[inside].astype(np.float16) for source, values in spread.items()}

    def ratios(self, lon: float, lat: float) -> dict[str, np.ndarray]:
        """Each source's (band, y, x) σ over its recorded one, in the whole patch at this place."""
        known = _known_patches(self)
        if (lon, lat) not in known:
            known[lon, lat] = self._work_out(lon, lat)
        return known[lon, lat]


@lru_cache(maxsize=2)
def _known_patches(_: PatchDepth) -> dict[tuple[float, float], dict[str, np.ndarray]]:
    """Where a process keeps the ratios that it has worked out, which every sphere shares."""
    return {}


def centres(patches: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (lon, lat), and which of them each map has."""
    if not {"lon", "lat"} <= set(patches.coords):
        raise InputError(
            "Under uneven depth, a patch's noise level follows from its lon and lat, and these "
            "have lost them. Select patches without drop=True, or pass sigma=."
        )
    rows = {dim: size for dim, size in patches.sizes.items() if dim not in ("band", *WITHIN)}
    places = [patches[name].variable.set_dims(rows).values.ravel() for name in ("lon", "lat")]
    distinct, numbers = np.unique(np.column_stack(places), axis=0, return_inverse=True)
    return distinct, numbers.reshape([*rows.values()])


def kept_pixels(patches: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of a whole patch that a crop has left."""
    step = geometry(patches).pixel_arcmin
    rows, columns = (np.rint(patches[dim].values / step).astype(int) for dim in Flat.dims)
    return rows[:, None], columns


def rms(patches: xr.DataArray) -> dict[str, float]:
    """The root mean square of each source's ratio over these patches."""
    ratios = _around(labels.read(patches, depth.OF_SPHERE).item(), centres(patches)[0], 0)
    rows, columns = kept_pixels(patches)
    inside = {source: values[:, rows, columns] for source, values in ratios.items()}
    return {name: depth.rms_of(values.reshape(1, -1)).item() for name, values in inside.items()}

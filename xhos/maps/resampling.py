"""The noise of patches cut from a sphere. It is not white, so its gains are measured."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xhos import core
from xhos.core.keys import keys
from xhos.maps import layouts
from xhos.maps.flat import Flat
from xhos.maps.healpix import Healpix
from xhos.maps.record import Keyed


@dataclass(frozen=True)
class Resampling:
    """How white noise on the sphere became a channel. ``kind`` names a cross map made since."""

    nside: int
    lmax: int | None
    size_deg: float
    pixels: int
    kind: str | None = None

    def pixel_gain(self) -> float:
        """The noise in a patch's pixel, over that in a cell."""
        return _pixel_gain(self.nside, self.lmax, self.size_deg, self.pixels)

    def band_gains(self, bands: int) -> np.ndarray:
        """The noise in each band, over that recorded for a pixel."""
        return _band_gains(self, bands)


@lru_cache(maxsize=2)
def _noise(nside: int, lmax: int | None, size_deg: float, pixels: int) -> np.ndarray:
    """(patch, 2, y, x) of two fixed spheres of unit noise."""
    from xhos.core import cpu

    centres = layouts.whole_sky(size_deg)
    centres = centres[:: len(centres) * pixels**2 // 2**22 + 1]
    cells = layouts.cells(Healpix(nside, "ring"), Keyed(centres), size_deg, pixels)
    spheres = cpu.normals(keys("resampling", np.arange(2)), 12 * nside**2)
    return cpu.patches(spheres[None, :, None], cells, lmax, False)[0]


@lru_cache(maxsize=64)
def _pixel_gain(*settings: Any) -> float:
    return float(_noise(*settings).std(dtype=float))


@lru_cache(maxsize=64)
def _band_gains(how: Resampling, bands: int) -> np.ndarray:
    noise = _noise(how.nside, how.lmax, how.size_deg, how.pixels) / np.float32(how.pixel_gain())
    if how.kind == "product":
        noise = core.run("products", noise, [0], [1])[:, 2:]
    elif how.kind == "convolution":
        taper = Flat(how.pixels, how.pixels, 1).taper()
        noise = core.run("convolutions", noise, [0], [1], taper)[:, 2:]
        noise = noise / np.float32(np.sum(taper**2) / how.pixels)
    levels = core.run("starlet", core.run("demean", noise), bands, "reflect")
    return np.sqrt(np.mean(levels**2, axis=(0, 1, 3, 4), dtype=float))

"""An array in an open file, and the keywords that mean the same in every format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xhos import checks
from xhos.maps.geometry.healpix import ORDERS

#: A FITS header, or the attributes of an array, with names in capitals.
Keywords = Mapping[str, object]

_SYSTEMS = {
    **dict.fromkeys(("C", "Q", "CEL", "CELESTIAL", "EQUATORIAL", "ICRS", "FK5"), "equatorial"),
    **dict.fromkeys(("G", "GAL", "GALACTIC"), "galactic"),
    **dict.fromkeys(("E", "ECL", "ECLIPTIC"), "ecliptic"),
}


@dataclass(frozen=True)
class FileArray:
    """An array in an open file, and what the file says about it.

    ``read`` gives the physical values of some slices, with NaN where the file marks one as missing.
    ``dims`` holds None for an axis without a name, and ``aliases`` are further names of the array.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[slice, ...]], np.ndarray]
    keywords: Callable[[], Keywords] = dict
    sliceable: bool = True
    dims: tuple[str | None, ...] | None = None
    coords: Callable[[], xr.Dataset] | None = None
    aliases: tuple[str, ...] = ()


def as_keywords(attrs: Mapping[str, object], *inherited: Mapping[str, object]) -> dict[str, object]:
    """An array's attributes as keywords, with those of its groups and its file, nearest first."""
    keywords = {}
    for stated in (*reversed(inherited), attrs):
        for name, value in stated.items():
            # A file may hold maps of several nsides, and only LensTools' ANGLE is a map's side.
            if (name.upper() == "NSIDE" and stated is not attrs) or name in ("angle", "Angle"):
                continue
            if isinstance(value, np.ndarray | np.generic) and value.size == 1:
                value = value.item()
            keywords[name.upper()] = value.decode("latin-1") if isinstance(value, bytes) else value
    return keywords


def ordering(keywords: Keywords) -> str | None:
    """The HEALPix ordering that ``keywords`` state."""
    for name in ("ORDER", "ORDERING"):
        if (order := str(keywords.get(name)).strip().lower()) in ORDERS:
            return ORDERS[order]
    for name in ("NEST", "NESTED"):
        if isinstance(keywords.get(name), int):
            return "nested" if keywords[name] else "ring"
    return None


def coordinate_system(keywords: Keywords) -> str | None:
    """The system of a HEALPix map's coordinates that ``keywords`` state."""
    return _SYSTEMS.get(str(keywords.get("COORDSYS")).strip().upper())


def pixel_scale(keywords: Keywords) -> float | None:
    """The side of a pixel in arcmin that ``keywords`` state outright."""
    if "PIXEL_ARCMIN" not in keywords:
        return None
    return checks.number("Its pixel_arcmin", keywords["PIXEL_ARCMIN"], 1e-6, 1e4)


def lenstools_scale(keywords: Keywords, shape: tuple[int, int]) -> float | None:
    """The side of a pixel in arcmin, from the side of a square map in degrees."""
    side = keywords.get("ANGLE")
    if isinstance(side, int | float) and side > 0 and shape[0] == shape[1]:
        return 60 * side / shape[0]
    return None

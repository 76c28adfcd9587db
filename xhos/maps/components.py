"""The two components of a shear: the conventions for their signs, and joining two maps."""

from typing import Any

import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import labels, masks
from xhos.maps.geometry import plain_maps

#: Where a catalogue's x and y point, and the signs that turn its e1 and e2 into γ₁ and γ₂.
CONVENTIONS = {
    "east-north": (1, 1),
    "west-north": (1, -1),
    "south-east": (-1, -1),
    "north-east": (-1, 1),
}
COMPONENTS = ("g1", "g2")


def signs(convention: Any) -> tuple[int, int]:
    """Those of a convention that the user has stated."""
    if convention is None:
        raise InputError(
            "State the shear's convention, which cannot be guessed: where its x and y axes point. "
            f"The choices are {checks.listing(CONVENTIONS)}; HEALPix's is south-east."
        )
    return CONVENTIONS[checks.choice("convention", str(convention).strip().lower(), [*CONVENTIONS])]


def shear_maps(g1: xr.DataArray, g2: xr.DataArray, convention: str | None = None) -> xr.DataArray:
    """Join two maps, from ``flat_maps``, ``healpix_maps`` or ``open_maps``, as a shear.

    ``convention`` says where their axes point. For flat maps "east-north" is the arrays' own x and
    y, "west-north" negates γ₂, "north-east" γ₁, and "south-east" both.
    """
    wrapped = "maps from xhos.flat_maps, healpix_maps or open_maps"
    grids = {
        plain_maps(checks.instance("Each of g1 and g2", g, xr.DataArray, wrapped), "shear_maps")
        for g in (g1, g2)
    }
    if len(grids) > 1 or g1.sizes != g2.sizes or "noise" in {*g1.coords, *g2.coords}:
        raise InputError(
            "g1 and g2 must be maps of one shape and grid, with no noise recorded yet."
        )
    seen = (g.variable.where(g.variable > UNSEEN_BELOW) for g in (g1, g2))  # before a sign flips
    parts = [sign * values for sign, values in zip(signs(convention), seen, strict=True)]
    joined = xr.Variable.concat(parts, "component")
    joined = joined.transpose(..., "component", "channel", *grids.pop().dims, missing_dims="ignore")
    shear = labels.rebuilt(joined, g1, g1.coords, {"component": labels.text(COMPONENTS)})
    other = masks.weights(g2)
    return masks.settled(shear if other is None else masks.restricted(shear, other)).rename("shear")

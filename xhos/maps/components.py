"""The two components of a shear: the conventions for their signs, and joining two maps."""

import math
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import labels, masks
from xhos.maps.geometry import placement
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import plain_maps
from xhos.maps.geometry.healpix import coordinate_system
from xhos.maps.geometry.pairing import paired

#: Where a catalogue's x and y point, and the signs that turn its e1 and e2 into γ₁ and γ₂.
CONVENTIONS = {
    "east-north": (1, 1),
    "west-north": (1, -1),
    "south-east": (-1, -1),
    "north-east": (-1, 1),
}
#: The convention of shapes that were measured along an image's own columns and rows.
PIXELS = "pixels"
COMPONENTS = ("g1", "g2")


def signs(convention: Any) -> tuple[int, int]:
    """Those of a convention that the user has stated."""
    if convention is None:
        raise InputError(
            "State the shear's convention, which cannot be guessed: where its x and y axes point. "
            f"The choices are {checks.listing(CONVENTIONS)}; HEALPix's is south-east."
        )
    return CONVENTIONS[checks.choice("convention", str(convention).strip().lower(), [*CONVENTIONS])]


def _is_pixels(convention: str | None) -> bool:
    return str(convention).strip().lower() == PIXELS


def _plane_matrix(
    grid: placement.Placement, convention: str | None, east: str | None
) -> np.ndarray:
    """The 2 × 2 matrix from shapes in ``convention`` to γ₁ and γ₂ along the maps' x and y."""
    if _is_pixels(convention):
        if east is not None:
            raise InputError('Shapes along the pixels do not depend on east. Leave out east="…".')
        return np.diag([1, math.prod(grid.directions)])

    matrix = np.diag(signs(convention))
    if grid.angle_deg is None and grid.directions[1] > 0:  # the maps do not say where east is
        if east is None and not (matrix == np.eye(2)).all():
            raise InputError(
                f"The shapes are {convention}, but the maps do not say which way east is. With "
                'north up, pass east="left" or "right". For shapes that were measured along the '
                f'image\'s own columns and rows, pass convention="{PIXELS}".'
            )
        return np.diag([1, -1 if east == "left" else 1]) @ matrix

    angle = grid.angle_deg or 0.0
    if math.isnan(angle):
        raise InputError(
            "The files are turned different ways on the sky. Join each pair of files on its own."
        )
    if east is not None and (abs(angle) > 45 or (east == "left") != (grid.directions[1] < 0)):
        raise InputError(f"The maps say that east is not to the {east}. Leave out east=.")
    cosine, sine = math.cos(math.radians(2 * angle)), math.sin(math.radians(2 * angle))
    return np.array([[cosine, sine], [-sine, cosine]]).round(12) @ matrix


def _on_one_plane(
    g1: xr.DataArray, g2: xr.DataArray, convention: str | None
) -> tuple[xr.DataArray, xr.DataArray]:
    """Flat components on the same pixels. ``g1`` gets the orientation if only ``g2`` states it."""
    first, second = placement.of_maps(g1), placement.of_maps(g2)
    try:
        overlay = placement.overlay(second, first)
    except InputError as error:
        raise InputError(f"g2 is not on the grid of g1: {error}. Check the two files.") from None
    if _is_pixels(convention) and (overlay.flips or first.flipped_files or second.flipped_files):
        raise InputError(
            "The files are not all stored the same way round, so they have no pixel axes in "
            "common. State the convention by directions on the sky."
        )
    if first.angle_deg is None and second.angle_deg is not None and first.shape == second.shape:
        g1 = g1.assign_coords(second.coords())
    return g1, overlay.apply(g2)


def shear_maps(
    g1: xr.DataArray, g2: xr.DataArray, convention: str | None = None, east: str | None = None
) -> xr.DataArray:
    """Join two maps, from ``flat_maps``, ``healpix_maps`` or ``open_maps``, as a shear.

    Samples and channels are paired by label. File names may differ in the part that all of a
    component's share, as g1_7 and g2_7 do.

    ``convention`` says where on the sky the shapes' x and y axes point: "east-north", "west-north",
    "south-east" or "north-east". On flat maps it may be "pixels", for shapes that were measured
    along the image's own columns and rows.

    ``east`` is "left" or "right": the side of a flat image, north up, on which east lies. It is
    needed if the maps have neither world coordinates nor a descending x, except for "east-north",
    which then means the maps' own x and y.
    """
    wrapped = "maps from xhos.flat_maps, healpix_maps or open_maps"
    grid, other_grid = (
        plain_maps(checks.instance("Each of g1 and g2", g, xr.DataArray, wrapped), "shear_maps")
        for g in (g1, g2)
    )
    checks.choice("east", east, (None, "left", "right"))
    if "component" in (*g1.dims, *g2.dims):
        raise InputError("g1 and g2 must each be one component. Select it with .sel(component=).")
    if isinstance(grid, Flat) and isinstance(other_grid, Flat):
        g1, g2 = _on_one_plane(g1, g2, convention)
    elif grid != other_grid:
        raise InputError("g1 and g2 must be maps of one shape and grid, and of one ordering.")
    if g1.sizes != g2.sizes or "noise" in {*g1.coords, *g2.coords}:
        raise InputError(
            "g1 and g2 must be maps of one shape and grid, with no noise recorded yet."
        )
    systems = {coordinate_system(g) for g in (g1, g2)} - {None}
    if len(systems) > 1:
        raise InputError(
            f"g1 is in {coordinate_system(g1)} coordinates, but g2 in {coordinate_system(g2)}. "
            "Check the two files."
        )
    g2 = paired(g2, g1, grid.dims).transpose(*g1.dims)

    added: dict[str, object] = {"component": labels.text(COMPONENTS)}
    if systems:
        added["coordsys"] = labels.text(systems.pop())
    if isinstance(grid, Flat):
        matrix = _plane_matrix(placement.of_maps(g1), convention, east)
    elif east is not None or _is_pixels(convention):
        raise InputError(f'east and "{PIXELS}" are for flat maps. HEALPix\'s is "south-east".')
    else:
        matrix = np.diag(signs(convention))

    seen = [g.variable.where(g.variable > UNSEEN_BELOW) for g in (g1, g2)]  # before a sign flips
    parts = []
    for row in matrix.tolist():
        terms = [weight * values for weight, values in zip(row, seen, strict=True) if weight]
        parts.append(sum(terms[1:], terms[0]))
    joined = xr.Variable.concat(parts, "component")
    joined = joined.transpose(..., "component", "channel", *grid.dims, missing_dims="ignore")
    shear = labels.rebuilt(joined, g1, g1.coords, added)
    other = masks.weights(g2)
    return masks.settled(shear if other is None else masks.restricted(shear, other)).rename("shear")

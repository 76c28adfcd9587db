"""Auto and cross power spectra of labelled maps."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, holes, labels, masks, record, shear
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import OF_MAPS, Grid, plain_maps
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import noise_keys
from xhos.steps import step
from xhos.summaries import borders, coupling
from xhos.summaries.estimators import SHEAR_MODES, Estimator, ShearEstimator
from xhos.summaries.modes import default_edges, flat_modes
from xhos.summaries.pairs import pair_coords

MAX_BINS = 10_000
#: The settings that every spectrum's record holds.
OPTIONS = ("decouple", "iterations", "keep_mean", "edges")


def _checked_edges(edges: ArrayLike | None, grid: Grid, is_shear: bool) -> np.ndarray:
    values = checks.increasing("edges", default_edges(grid) if edges is None else edges, MAX_BINS)
    if values.ndim > 1:
        raise InputError("edges must be one list of multipoles.")
    if not isinstance(grid, Healpix):
        return values
    values = np.ceil(values)
    if values[0] < 0 or (np.diff(values) == 0).any():
        raise InputError("Each bin must hold a whole multipole of 0 or more. Widen or move it.")
    if is_shear and values[0] < 2:
        raise InputError("A shear has no multipoles below 2. Start the edges at 2 or higher.")
    checks.multipole("The highest multipole of edges", int(values[-1]) - 1, grid.nside)
    return values


def estimator(
    maps: xr.DataArray,
    edges: ArrayLike | None,
    decouple: bool,
    iterations: int,
    keep_mean: bool,
    lmax: int | None = None,
    periodic: bool = False,
) -> Estimator:
    """The estimator for these maps, once its settings are known to suit them."""
    grid, is_shear = plain_maps(maps, "cl"), "component" in maps.coords
    if is_shear:
        shear.require_components(maps, "To give EE, EB and BB, cl")
    if (iterations or keep_mean) and (is_shear or not isinstance(grid, Healpix)):
        raise InputError(
            "iterations and keep_mean are for HEALPix maps of a convergence. Leave them out."
        )
    if isinstance(grid, Healpix):
        if periodic:
            raise InputError("periodic is for flat maps. Leave it out.")
        if lmax is not None:
            lmax = min(checks.integer("lmax", lmax), 3 * grid.nside - 1)
    elif lmax is not None:
        raise InputError("lmax is for the sphere. On flat maps every mode is decoupled.")
    window = masks.weights(maps)
    settings = (
        grid,
        len(labels.channels(maps)),
        None if window is None or (window == 1).all() else window,
        tuple(_checked_edges(edges, grid, is_shear).tolist()),
        checks.flag("decouple", decouple),
        checks.integer("iterations", iterations, 0, 10),
        checks.flag("keep_mean", keep_mean),
        lmax,
        checks.flag("periodic", periodic),
    )
    estimate = (
        ShearEstimator(*settings, shear.handedness(maps)) if is_shear else Estimator(*settings)
    )
    estimate.kernel(estimate.window)  # fails now if the bins do not suit the grid or the mask
    return estimate


def _noted(estimate: Estimator) -> record.Step:
    """The settings on which the band powers depend."""
    grid, window = estimate.grid, estimate.window
    noted = {name: getattr(estimate, name) for name in OPTIONS}
    is_tapered = window is not None and window.dtype != bool
    noted["weights"] = masks.digest(window, grid) if is_tapered else None
    if isinstance(grid, Healpix):
        lmax = estimate.guard_lmax(grid, window)
        if lmax > coupling.least_lmax([int(edge) for edge in estimate.edges], grid.nside):
            noted["guard_lmax"] = lmax
    if isinstance(estimate, ShearEstimator):
        noted["modes"] = SHEAR_MODES
    return noted


@step(takes="maps", gives="summary")
def cl(
    maps: xr.DataArray,
    edges: ArrayLike | None = None,
    cross: bool = True,
    decouple: bool = True,
    iterations: int = 0,
    keep_mean: bool = False,
    lmax: int | None = None,
    periodic: bool | None = None,
) -> xr.DataArray:
    """Every auto and ``cross`` power spectrum, in bins of ℓ with the given ``edges``.

    A shear gives EE, EB and BB along ``mode``. A mask's coupling of modes is undone, unless
    ``decouple`` is false.

    On the sphere, ``iterations`` are healpy's, and ``keep_mean`` leaves the maps' means in, as
    NaMaster does. The power above the edges is estimated too, up to where the mask stops
    bringing it into them; a lower ``lmax`` is faster, and lets what lies above it leak in.

    A flat map is refused if the step between its opposite borders makes up much of a band
    power. ``periodic=True`` counts that step as part of the map. A flat shear that was cropped,
    or has world coordinates, has its border undone like a mask; ``periodic=False`` asks for
    that on any other.
    """
    grid, channels = plain_maps(maps, "cl"), labels.channels(maps)
    noise_keys.require_independent_channels(maps)
    maps = masks.noted_footprint(maps, grid)
    flags, noted = holes.unrecorded(maps), {}
    if periodic is not None:
        checks.flag("periodic", periodic)
    if isinstance(grid, Flat) and "component" in maps.dims:
        noted["periodic"] = shear.is_periodic(maps) if periodic is None else periodic
        if not noted["periodic"]:
            maps, edges = borders.surrounded(maps, grid), _checked_edges(edges, grid, True)
    estimate = estimator(maps, edges, decouple, iterations, keep_mean, lmax, bool(periodic))
    bounds = np.array(estimate.edges)
    if isinstance(grid, Healpix):
        means, counts = (bounds[:-1] + bounds[1:] - 1) / 2, np.diff(bounds**2)
    else:
        modes = flat_modes(grid, estimate.edges, False)
        means, counts = modes.means, modes.counts
    i, j = np.triu_indices(len(channels))
    coords = pair_coords(channels, i, j) | {
        "ell": means,
        "ell_low": ("ell", bounds[:-1]),
        "ell_high": ("ell", bounds[1:]),
        "modes": ("ell", counts.astype(int)),
        "statistic": labels.text("cl"),
    }
    reads, sizes = ["channel", *grid.axes], {"pair": len(i), "ell": len(counts)}
    if isinstance(estimate, ShearEstimator):
        if estimate.window is not None:
            maps = masks.restricted(maps, estimate.window)
        maps, flags = noise_keys.merged(maps, ["component"]), flags.any("component")
        reads.insert(1, "component")
        sizes = {"pair": len(i), "mode": len(SHEAR_MODES), "ell": len(counts)}
        coords["mode"] = labels.text(SHEAR_MODES)

    summary = blocks.apply(estimate, maps, reads, sizes, drop=("channel", *OF_MAPS))
    summary = labels.assign(summary, coords | {holes.NAME: flags})
    if not checks.flag("cross", cross):
        summary = summary.isel(pair=np.flatnonzero(i == j))
    return record.noted(summary.rename("cl"), "cl", **_noted(estimate), **noted)

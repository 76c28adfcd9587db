"""A user's own function of one band, or of a pair, as a summary."""

import inspect
import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks, core
from xhos.checks import InputError
from xhos.core.pixels import require_finite
from xhos.maps import labels, masks
from xhos.maps.geometry.grids import Grid, geometry
from xhos.steps import step
from xhos.summaries.bands import Bands
from xhos.summaries.pairs import pair_coords

MAX_TERMS = 10_000


@dataclass(frozen=True)
class _Kernel:
    """Calls ``function`` on the planes of each group of channels."""

    function: Callable[..., Any]
    options: Mapping[str, Any]
    groups: list[tuple[int, ...]]
    grid: Grid
    terms: list[str] | None = None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "statistic").strip("<>")

    def evaluate(self, planes: list[np.ndarray]) -> tuple[list[str], np.ndarray]:
        """The names and values of what the function returns."""
        images = (plane.reshape(self.grid.shape[-len(self.grid.dims) :]) for plane in planes)
        result = self.function(*images, **self.options)
        named = isinstance(result, Mapping)
        try:
            values = checks.finite("its result", [*result.values()] if named else result)
        except InputError as error:
            raise InputError(f"{self.name} failed: {error} Masked pixels are NaN.") from None
        terms = [*map(str, result if named else range(values.size))]
        if len(terms) != values.size or len(terms) > MAX_TERMS or terms != (self.terms or terms):
            raise InputError(
                f"{self.name} must return the same numbers for every map: one, an array of at most "
                f"{MAX_TERMS:,}, or a dict of single numbers."
            )
        return terms, values.ravel()

    def __call__(self, block: Any, use: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        bands = core.to_host(block)
        require_finite(not np.isinf(bands).any())
        out = np.empty((len(bands), len(self.groups), len(use), len(self.terms or ())))
        for n, g, b in np.ndindex(out.shape[:3]):
            planes = [
                self.grid.canonical(bands[n, c, use[b]]) / sigma[c, b] for c in self.groups[g]
            ]
            out[n, g, b] = self.evaluate(planes)[1]
        return out


def _trial(kernel: _Kernel, bands: xr.DataArray) -> tuple[list[str], float]:
    """The function's terms and a fingerprint of what it does, from one fixed random map."""
    grid, observed = kernel.grid, masks.declared(bands)
    planes = np.random.RandomState(0).laplace(size=(len(kernel.groups[0]), *grid.shape))
    planes *= np.geomspace(0.3, 30, grid.shape[1])  # so that any threshold in ν is crossed
    planes[:, ~grid.canonical(observed[0]) if observed is not None else False] = np.nan
    terms, values = kernel.evaluate(list(planes))
    return terms, float(np.abs(values) @ np.sqrt(np.arange(1, len(values) + 1)))


def _recorded(options: Mapping[str, Any]) -> Any:
    """Options as plain values. Any other object is known by its type, and by the fingerprint."""
    return json.loads(
        json.dumps(
            options, default=lambda v: v.tolist() if hasattr(v, "tolist") else type(v).__name__
        )
    )


@step(takes="bands", gives="summary")
def measure(
    array: xr.DataArray,
    function: Callable[..., Any],
    pairs: bool = False,
    sigma: ArrayLike | None = None,
    coarse: bool = False,
    **options: Any,
) -> xr.DataArray:
    """Your own statistic: ``function(nu, **options)`` of each channel's and band's ν.

    ``nu`` is a NumPy image with NaN where masked, and the result a number, an array or a dict
    of numbers. With ``pairs=True`` the function gets the images of two channels.
    """
    if not callable(function):
        raise InputError(f"measure needs a function of one band, not {function!r}.")
    bands, channels = Bands.of(array, "measure", sigma, coarse), labels.channels(array)
    groups = [*itertools.combinations(range(len(channels)), 1 + checks.flag("pairs", pairs))]
    if not groups:
        raise InputError("pairs=True needs two or more channels, but there is only one.")
    kernel = _Kernel(function, options, groups, geometry(array))
    given = {"sigma": sigma is not None, "coarse": coarse, "pairs": pairs}
    if clash := [name for name in inspect.signature(function).parameters if given.get(name)]:
        raise InputError(f"measure has its own {clash[0]}. Rename that argument of {kernel.name}.")
    try:
        inspect.signature(function).bind(*groups[0], **kernel.options)
    except TypeError as error:
        raise InputError(
            f"{kernel.name} cannot take {('a band', 'two bands')[pairs]} with the options "
            f"{checks.listing(kernel.options)}: {error}."
        ) from None
    terms, fingerprint = _trial(kernel, array)

    sizes = bands.sizes(term=len(terms))
    coords = {"term": labels.text(terms)}
    if pairs:
        sizes = {"pair": len(groups), "band": len(bands.use), "term": len(terms)}
        coords |= pair_coords(channels, *np.transpose(groups))
    summary = bands.run(replace(kernel, terms=terms), sizes, np.float64)
    return bands.labelled(
        summary,
        "measure",
        coords,
        kernel.name,
        function=kernel.name,
        options=_recorded(kernel.options),
        fingerprint=fingerprint,
    )

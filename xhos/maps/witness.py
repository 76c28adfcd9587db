"""Whether maps still hold the noise that their record describes.

xarray keeps coordinates through arithmetic, so the record cannot tell. The pixels can, in two ways:
a few are set aside whenever a step of xhos returns noisy maps, and noise that xhos drew can be
drawn again. Both are compared through the differences between neighbouring pixels, which ignore a
constant and in which noise stands out from signal.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import xarray as xr

from xhos import core
from xhos.core.pixels import UNSEEN_BELOW
from xhos.maps import blocks, redrawing
from xhos.maps.flat import Flat
from xhos.maps.healpix import Healpix

#: A change of less than this share leaves σ as it is.
TOLERANCE = 0.02
#: At least so many pairs of pixels are set aside: in all, from each map, and from each plane.
_PAIRS, _PAIRS_PER_MAP, _PAIRS_PER_PLANE = 1024, 128, 8
#: The dimensions, besides the pixels', that lie within one map.
_PLANES = ("channel", "band")


@dataclass(frozen=True)
class Fit:
    """How the differences in each plane follow those expected: ``slope`` times them, and a rest.

    ``rest`` and ``size`` are the r.m.s. of that rest and of the differences themselves, over the
    r.m.s. of those expected. ``count`` is their number.
    """

    slope: np.ndarray
    rest: np.ndarray
    size: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, differences: np.ndarray, expected: np.ndarray) -> "Fit | None":
        """From (…, pair) values, with NaN where masked. None if there are too few to tell."""
        now, then = (
            values.reshape(-1, values.shape[-1]).astype(float) for values in (differences, expected)
        )
        known = np.isfinite(now) & np.isfinite(then)
        enough = known.sum(axis=1) >= 3
        if not enough.any():
            return None
        now, then = (np.where(known, values, 0)[enough] for values in (now, then))
        # A plane that was flat, and still is, counts as unchanged.
        flat = ~(now.any(axis=1) | then.any(axis=1))
        now[flat] = then[flat] = 1
        power = np.sum(then**2, axis=1).clip(1e-100)
        slope, size = np.sum(now * then, axis=1) / power, np.sqrt(np.sum(now**2, axis=1) / power)
        return cls(slope, np.sqrt((size**2 - slope**2).clip(0)), size, known.sum(axis=1)[enough])

    @property
    def error(self) -> np.ndarray:
        """The slope's standard error, allowing for differences that share a pixel."""
        return 1.5 * self.rest / np.sqrt(self.count)

    @property
    def is_exact(self) -> bool:
        """Whether the differences are the very ones expected."""
        return bool((np.hypot(self.slope - 1, self.rest) <= TOLERANCE).all())

    @property
    def is_rescaled(self) -> bool:
        """Whether, in some plane, they are those times another factor than one."""
        proportional = self.rest <= 1e-3 * np.abs(self.slope)
        return bool((proportional & (np.abs(self.slope - 1) > TOLERANCE)).any())

    def has_slope(self, slope: float) -> bool:
        """Whether each plane has this slope to within chance, and all of them together too."""
        misses = self.slope - slope
        pooled_error = np.sqrt(np.sum(self.error**2)) / len(misses)
        each = (np.abs(misses) <= TOLERANCE + 6 * self.error).all()
        return bool(each and abs(misses.mean()) <= TOLERANCE + 4 * pooled_error)

    @property
    def is_with_signal(self) -> bool:
        """Whether they are those expected, plus something too faint or too strong to be the noise
        of further maps like this one."""
        like_more_maps = (self.rest > 0.3) & (self.rest < 5)
        return self.has_slope(1) and not like_more_maps.any()


def _space(maps: xr.DataArray) -> tuple[str, ...]:
    return Healpix.dims if "cell" in maps.dims else Flat.dims


def _loaded(variable: xr.Variable) -> np.ndarray:
    """The values in main memory, with NaN where masked."""
    values = core.to_host(variable.compute().data)
    return np.where(values > UNSEEN_BELOW, values, np.nan)


@lru_cache(maxsize=16)
def _scattered(count: int) -> np.ndarray:
    """Fixed places between 0 and 1, in steps of the golden ratio, which no grid repeats."""
    return np.sort((np.arange(count) + 0.5) * (math.sqrt(5) - 1) / 2 % 1)


def _pairs(maps: xr.DataArray, count: int) -> tuple[np.ndarray, ...]:
    """Along each axis of space, the (2, pair) positions of neighbouring, observed pixels."""
    shape = tuple(maps.sizes[dim] for dim in _space(maps))
    mask = maps.coords.variables.get("mask")
    chosen = (_scattered(count) * math.prod(shape)).astype(int)
    if mask is not None and mask.dims[-len(shape) :] == _space(maps):
        stride = math.prod(shape) // 2**16 | 1
        observed = stride * np.flatnonzero(mask.values.ravel()[: math.prod(shape) : stride])
        if observed.size:
            chosen = observed[(_scattered(count) * len(observed)).astype(int)]
    *rows, columns = np.unravel_index(chosen, shape)
    columns = np.minimum(columns, shape[-1] - 2)
    return *(np.array([row, row]) for row in rows), np.array([columns, columns + 1])


def _at(values: np.ndarray, pairs: Sequence[np.ndarray]) -> np.ndarray:
    """The (…, side, pair) pixels at those positions."""
    return values[..., pairs[0]] if len(pairs) == 1 else values[..., pairs[0], pairs[1]]


def _positions(labels_then: np.ndarray, labels_now: np.ndarray) -> np.ndarray:
    """Where each earlier label is among the present ones, or −1."""
    position = {label: number for number, label in enumerate(labels_now.ravel().tolist())}
    earlier = labels_then.ravel().tolist()
    return np.reshape([position.get(label, -1) for label in earlier], labels_then.shape)


@dataclass(frozen=True, eq=False)
class Witness:
    """Pairs of neighbouring pixels from every plane of some maps, as a step of xhos returned them.

    ``pixels`` is (…, side, pair). For lazy maps it is the maps themselves, which are not read
    unless they are needed. ``axes`` has the labels along every dimension.
    """

    pixels: xr.Variable
    pairs: tuple[np.ndarray, ...]
    axes: dict[Hashable, xr.Variable]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, maps: xr.DataArray) -> "Witness":
        space = _space(maps)
        all_planes = maps.size // math.prod(maps.sizes[dim] for dim in space)
        planes_per_map = math.prod(maps.sizes.get(dim, 1) for dim in _PLANES)
        count = max(_PAIRS // all_planes, _PAIRS_PER_MAP // planes_per_map, _PAIRS_PER_PLANE)
        pairs = _pairs(maps, count)
        pixels = xr.Variable(maps.dims, maps.data, fastpath=True)
        if maps.dims[-len(space) :] != space:
            pixels = pixels.transpose(..., *space)
        if not blocks.is_lazy(maps):
            dims = (*pixels.dims[: -len(space)], "side", "pair")
            pixels = xr.Variable(dims, _at(pixels.data, pairs), fastpath=True)
        coords = maps.coords.variables
        axes = {dim: coords[dim] for dim in maps.dims if dim in coords}
        return cls(pixels, pairs, axes, maps.shape)

    @property
    def is_lazy(self) -> bool:
        return self.pixels.chunks is not None

    def is_of(self, maps: xr.DataArray) -> bool:
        """Whether ``maps`` in memory start and end just as the witnessed ones did. It is quick."""
        if self.is_lazy or blocks.is_lazy(maps) or maps.shape != self.shape:
            return False
        if core.on_gpu(maps.data) != core.on_gpu(self.pixels.data):
            return False
        leading = sum(dim not in (*_PLANES, *_space(maps)) for dim in maps.dims)
        if maps.dims[: self.pixels.ndim - 2] != self.pixels.dims[:-2]:
            return False
        for end in {(0,) * leading, (-1,) * leading}:
            now, then = _at(maps.data[end], self.pairs), self.pixels.data[end]
            if not np.array_equal(core.to_host(now), core.to_host(then), equal_nan=True):
                return False
        return True

    def was_reduced_to(self, maps: xr.DataArray) -> bool:
        """Whether ``maps`` have lost a dimension and its labels, as in a sum of several maps."""
        several = [dim for dim, axis in self.axes.items() if axis.size > 1 and dim != "band"]
        lost = [dim for dim in several if dim not in maps.dims and dim not in maps.coords]
        return bool(lost) and maps.size < math.prod(self.shape)

    def _selection(self, one: xr.DataArray) -> dict[Hashable, np.ndarray | int]:
        """Where the planes of ``one`` map are among those witnessed, as far as labels tell."""
        selection: dict[Hashable, np.ndarray | int] = {}
        for dim, size in self.pixels.sizes.items():
            if dim in ("side", "pair", *_space(one)):
                continue
            positions = np.array(-1)
            if dim in one.coords and dim in self.axes:
                positions = _positions(one.coords.variables[dim].values, self.axes[dim].values)
            if (positions >= 0).all():
                selection[dim] = positions if positions.ndim else int(positions)
            elif dim in one.dims and one.sizes[dim] == size:  # labelled anew
                selection[dim] = np.arange(size)
            elif dim != "band":
                selection[dim] = 0
        return selection

    def fit(self, one: xr.DataArray) -> Fit | None:
        """How ``one`` map in memory follows its earlier self. None if they share no pixels."""
        space = _space(one)
        if len(space) != len(self.pairs):
            return None
        then = self.pixels.isel(self._selection(one))
        plane_dims = [dim for dim in then.dims if dim in _PLANES]
        if not set(one.dims) <= {*plane_dims, *space}:
            return None
        values = _loaded(then.transpose(*plane_dims, ...))
        values = _at(values, self.pairs) if self.is_lazy else values
        if "band" in plane_dims and "band" not in one.dims:  # bands sum to their map
            values = values.sum(axis=plane_dims.index("band"))
            plane_dims.remove("band")

        pairs, kept = list(self.pairs), np.ones(self.pairs[0].shape[1], bool)
        for axis, dim in enumerate(space):
            if dim in self.axes and dim in one.coords:  # they may have been cropped or mirrored
                pairs[axis] = _positions(self.axes[dim].values[pairs[axis]], one[dim].values)
            kept &= np.all((pairs[axis] >= 0) & (pairs[axis] < one.sizes[dim]), axis=0)
        if not kept.any():
            return None
        now = _at(one.transpose(*plane_dims, *space).values, [at[:, kept] for at in pairs])
        return Fit.of(now[..., 1, :] - now[..., 0, :], values[..., 1, kept] - values[..., 0, kept])


def _ends(maps: xr.DataArray) -> Iterator[xr.DataArray]:
    """The first map and the last, in main memory."""
    leading = [dim for dim in maps.dims if dim not in (*_PLANES, *_space(maps))]
    for end in (0, -1) if any(maps.sizes[dim] > 1 for dim in leading) else (0,):
        one = maps.isel(dict.fromkeys(leading, end))
        yield one.copy(deep=False, data=_loaded(one.variable))


def _verdict(one: xr.DataArray, witnesses: Sequence[Witness], untouched: bool) -> bool | None:
    """Whether one map's noise is as recorded, or None if nothing tells."""
    fits = [fit for witness in witnesses if (fit := witness.fit(one)) is not None]
    if any(fit.is_exact for fit in fits):
        return True
    if any(fit.is_rescaled for fit in fits):
        return False

    with_noise = redrawing.differences(one)
    if with_noise is not None and (redrawn := Fit.of(*with_noise)) is not None:
        if not redrawn.has_slope(1):
            # A map that was rolled, or has lost its key, has other noise in each pixel, not less.
            return untouched and redrawn.has_slope(0) and bool((redrawn.size > 0.8).all())
        if (redrawn.error < 0.1).all():  # or else a strong signal hides the noise
            return True
    if any(fit.is_with_signal for fit in fits):
        return True

    # This may be another map that was joined on, unless it is far smoother or rougher.
    for fit in fits:
        if fit.count.sum() >= 32 and not 0.5 < np.median(fit.size) < 2:
            return False
    return None


def noise_holds(
    maps: xr.DataArray, witnesses: Sequence[Witness], sealed: bool, untouched: bool
) -> bool:
    """Whether ``maps`` still hold the noise that is recorded for them.

    Parameters
    ----------
    maps : maps or bands with a noise record
    witnesses : from the step that last returned them; none if they come from a file
    sealed : whether xarray has only selected, moved or copied them since that step
    untouched : whether it has done no more than that since the step, or since they were read.
        Only then does the record stand where the pixels cannot tell.
    """
    if not untouched and any(witness.was_reduced_to(maps) for witness in witnesses):
        return False
    if sealed:  # lazy maps that have since been computed are not computed again
        witnesses = [witness for witness in witnesses if not witness.is_lazy]
    verdicts = [_verdict(one, witnesses, untouched) for one in _ends(maps)]
    if False in verdicts:
        return False
    return untouched or True in verdicts

"""A user's own function of one sample's maps, as a step."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xhos import checks, core
from xhos.checks import InputError
from xhos.core.pixels import as_pixels, require_finite
from xhos.maps import alterations, blocks, labels, masks, record
from xhos.maps.geometry.grids import geometry
from xhos.maps.geometry.protocol import Geometry
from xhos.maps.noise.noise_record import recorded_noise
from xhos.steps import step

#: Coordinates that no function is given: xhos's records, and an order that it never sees.
_WITHHELD = ("noise", "nuisances", "nz", "steps", "order")
#: A change of less than this share of the noise leaves its σ as it is.
_NOISE_TOLERANCE = 0.02
#: A trial map of more values than this prime repeats its random numbers, and is float32. A smaller
#: one is float64, since it has too few pixels for rounding to average out of the fingerprint.
_TRIAL_SIZE = 1_000_003


def _sample_dims(maps: xr.DataArray) -> list[Hashable]:
    """The dimensions of the array that a function gets. It has a channel even if the maps don't."""
    component = ["component"] if "component" in maps.dims else []
    return ["channel", *component, *geometry(maps).dims]


def _sample_shape(maps: xr.DataArray) -> tuple[int, ...]:
    return tuple(maps.sizes.get(dim, 1) for dim in _sample_dims(maps))


def _observed(maps: xr.DataArray) -> np.ndarray | None:
    """The pixels of one sample that the mask calls observed, as the maps order them."""
    declared = masks.declared(maps)
    if declared is None:
        return None
    return declared.repeat(maps.sizes.get("component", 1), axis=0).reshape(_sample_shape(maps))


def _coordinate_table(maps: xr.DataArray, names: Sequence[str]) -> np.ndarray:
    """Each sample's value of each of these coordinates, as objects over (…, name).

    A coordinate that lies along channels or pixels has an array for its value.
    """
    within, grid = _sample_dims(maps), geometry(maps)
    leading = {dim: size for dim, size in maps.sizes.items() if dim not in within}
    table = np.empty((*leading.values(), len(names)), object)
    for column, name in enumerate(names):
        coord = maps.coords.variables[name]
        outer = [dim for dim in leading if dim in coord.dims]
        values = blocks.fetched(coord.transpose(*outer, *within, missing_dims="ignore"))
        if "cell" in coord.dims:
            values = grid.canonical(values)
        if values.ndim > len(outer):
            arrays = np.broadcast_to(values, values.shape)  # which no function can write to
            values = np.empty(arrays.shape[: len(outer)], object)
            for position in np.ndindex(values.shape):
                values[position] = arrays[position]
        table[..., column] = values.reshape([coord.sizes.get(dim, 1) for dim in leading])
    return table


@dataclass(frozen=True)
class SampleKernel:
    """Calls ``function`` on each sample, with the ``options`` and that sample's ``coordinates``."""

    function: Callable[..., ArrayLike]
    options: Mapping[str, object]
    coordinates: Sequence[str]
    grid: Geometry
    shape: tuple[int, ...]
    observed: np.ndarray | None

    @classmethod
    def of(
        cls,
        maps: xr.DataArray,
        function: Callable[..., ArrayLike],
        options: Mapping[str, object],
        coordinates: Sequence[str],
    ) -> "SampleKernel":
        grid, shape = geometry(maps), _sample_shape(maps)
        return cls(function, options, coordinates, grid, shape, _observed(maps))

    @property
    def name(self) -> str:
        return record.function_name(self.function)

    def evaluate(self, sample: np.ndarray, values: Sequence[object]) -> np.ndarray:
        """What the function returns for a copy of ``sample``, and these coordinates' ``values``."""
        coordinates = dict(zip(self.coordinates, values, strict=True))
        try:
            returned = self.function(sample.copy(), **self.options, **coordinates)
        except Exception as error:
            if isinstance(error, InputError) and self.name in str(error):
                raise
            raise InputError(
                f"{self.name} failed on a NumPy array of shape {self.shape}: "
                f"{type(error).__name__}: {error}"
            ) from error
        result = np.asanyarray(returned) if hasattr(returned, "__array__") else None
        if result is None or result.shape != self.shape or result.dtype.kind not in "biuf":
            what = repr(type(returned).__name__)
            if result is not None:
                what = f"{result.dtype} of shape {result.shape}"
            raise InputError(
                f"{self.name} must return real numbers in the shape that it is given, "
                f"{self.shape}, but returned {what}."
            )
        return as_pixels(result)

    def require_defined(self, result: np.ndarray, where: np.ndarray) -> None:
        """Raise unless the function gave a number at each of these pixels."""
        if (where & ~np.isfinite(result)).any():
            raise InputError(
                f"{self.name} returned NaN or infinity at observed pixels. Masked pixels reach it "
                "as NaN: keep them from spreading, as with numpy.nan_to_num. To hide pixels, use "
                ".hos.mask."
            )

    def __call__(self, block: np.ndarray, table: np.ndarray | None = None) -> np.ndarray:
        samples = as_pixels(core.to_host(block)).reshape(-1, *self.shape)
        out = np.empty_like(samples)
        for position, sample in enumerate(samples):
            if self.observed is not None:
                sample = np.where(self.observed, sample, np.nan)
            require_finite(not np.isinf(sample).any())
            sample = self.grid.canonical(sample)
            result = self.evaluate(sample, () if table is None else table[position].tolist())
            seen = ~np.isnan(sample)
            self.require_defined(result, seen)
            out[position] = self.grid.from_canonical(np.where(seen, result, np.nan))
        return out

    def on(self, maps: xr.DataArray) -> xr.DataArray:
        """The function of every sample of ``maps``, at once or as one task for each chunk."""
        table = _coordinate_table(maps, self.coordinates) if self.coordinates else None
        reads = [str(dim) for dim in _sample_dims(maps) if dim not in self.grid.dims]
        result = blocks.apply(self, maps, [*reads, *self.grid.axes], keys=table)
        return result.transpose(*maps.dims)


def _wanted_coordinates(
    maps: xr.DataArray, function: Callable, options: Mapping[str, object], given: Mapping[str, bool]
) -> list[str]:
    """The function's parameters that the maps' coordinates fill, if it can then be called.

    ``given`` says which of ``apply``'s own arguments were set.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:  # some compiled functions have none
        return []
    name = record.function_name(function)
    set_already = {*options, *getattr(function, "keywords", ())}  # a functools.partial has some
    parameters = list(signature.parameters.values())[1:]
    by_name = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if clash := [parameter for parameter in by_name if given.get(parameter)]:
        raise InputError(f"apply has its own {clash[0]}. Rename that argument of {name}.")
    offered = [str(coord) for coord in maps.coords if coord not in _WITHHELD]
    wanted = sorted(set(by_name).intersection(offered) - set_already)
    try:
        signature.bind(None, **options, **dict.fromkeys(wanted))
    except TypeError as error:
        raise InputError(
            f"{name} cannot take a sample's maps with the options {checks.listing(options)}: "
            f"{error}. The maps' coordinates are {checks.listing(offered, 40)}."
        ) from None
    return wanted


def _unit_noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Fixed normal numbers. NumPy keeps this generator's stream the same in every release."""
    size = math.prod(shape)
    normal = np.random.RandomState(seed).standard_normal(min(size, _TRIAL_SIZE))
    if size > _TRIAL_SIZE:
        return np.resize(normal.astype(np.float32), shape)
    return normal.reshape(shape)


def _trial_map(shape: tuple[int, ...]) -> np.ndarray:
    """A fixed sample that crosses any likely threshold but, like a convergence, stays above −1."""
    trial = _unit_noise(shape, 0)
    rises, falls = (np.geomspace(1e-3, most, shape[-1]).astype(trial.dtype) for most in (10, 0.1))
    trial *= np.where(trial > 0, rises, falls)
    return trial


def _rise_and_fall(trial: np.ndarray, result: np.ndarray) -> list[float]:
    """How far ``result`` lies above and below ``trial``, with weights that grow along the map."""
    rounding = 1e-5 if trial.dtype == np.float32 else 1e-9  # which differs between machines
    sums, before, after, length = np.zeros(2), trial.ravel(), result.ravel(), 2**16
    for start in range(0, trial.size, length):
        old, new = before[start : start + length], after[start : start + length]
        change = np.where(np.isfinite(new), new - old, 0)
        excess = np.maximum(np.abs(change) - rounding * (1 + np.abs(old) / 10), 0)
        weighted = np.arcsinh(excess / 1e-4) * (1 + np.arange(start, start + len(old)) / trial.size)
        sums += weighted @ (change > 0), -weighted @ (change < 0)
    return (sums / trial.size).tolist()


def _stand_ins(maps: xr.DataArray, kernel: SampleKernel, values: Sequence[object]) -> list[object]:
    """Fixed values in place of those that differ between samples, or between sets of maps."""
    within, fixed = set(_sample_dims(maps)), list(values)
    for position, name in enumerate(kernel.coordinates):
        coord = maps.coords.variables[name]
        if name in ("nside", "channel") or (coord.dims and within.issuperset(coord.dims)):
            continue
        number = 0.3 + 0.07 * position if coord.dtype.kind == "f" else 1
        value = number if coord.dtype.kind in "fiub" else "1"
        is_array = not within.isdisjoint(coord.dims)
        fixed[position] = np.full(np.asarray(values[position]).shape, value) if is_array else value
    return fixed


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two results are the same but for rounding. Most are equal, which is quick to see."""
    return np.array_equal(first, second) or np.allclose(first, second, 1e-6, 1e-12, equal_nan=True)


def _fingerprint(maps: xr.DataArray, kernel: SampleKernel, first: Sequence[object]) -> list[float]:
    """Try the function with the ``first`` sample's coordinates, and measure what it does.

    The two numbers say how much it raises and lowers a fixed map, with fixed coordinates.
    """
    trial = _trial_map(kernel.shape)
    result = kernel.evaluate(trial, first)
    if not np.isfinite(result).any():
        raise InputError(
            f"{kernel.name} returned no finite number for a trial map of a convergence."
        )
    if not _are_close(kernel.evaluate(trial, first), result):
        raise InputError(
            f"{kernel.name} gave two results for one map. Seed any random numbers with each "
            "sample's label: give it a parameter sample, and use "
            "numpy.random.default_rng(list(str(sample).encode()))."
        )
    if kernel.observed is not None:
        seen = kernel.grid.canonical(kernel.observed)
        masked = kernel.evaluate(np.where(seen, trial, np.nan), first)
        kernel.require_defined(masked, seen & np.isfinite(result))
    if kernel.coordinates:
        # A function that only knows the real values keeps a fingerprint that depends on them.
        with suppress(InputError):
            neutral = kernel.evaluate(trial, _stand_ins(maps, kernel, first))
            result = neutral if np.isfinite(neutral).any() else result
    return _rise_and_fall(trial, result)


def _telling_rows(rows: np.ndarray) -> np.ndarray:
    """Of (sample, name) values, the first row and those with a number's lowest or highest value."""
    chosen = {0}
    for column in rows.T:
        if isinstance(column[0], int | float):
            chosen |= {int(column.argmin()), int(column.argmax())}
    return rows[sorted(chosen)]


def _relabelled(
    kernel: SampleKernel, values: Sequence[object], rows: np.ndarray, seeds: Sequence[str]
) -> list[object]:
    """One sample's ``values``, with another's for the coordinates that may seed random numbers."""
    changed = list(values)
    for column, (name, value) in enumerate(zip(kernel.coordinates, values, strict=True)):
        if name in seeds and isinstance(value, int | str):
            if name == "sample":  # which may be the only one
                changed[column] = value + 1 if isinstance(value, int) else f"{value}1"
            others = (other for other in rows[:, column] if other != value)
            changed[column] = next(others, changed[column])
    return changed


def _require_scaled_noise(
    kernel: SampleKernel,
    rows: np.ndarray,
    sigma: np.ndarray,
    factors: np.ndarray,
    seeds: Sequence[str],
) -> None:
    """Raise unless the function multiplies each channel's pure noise by its factor.

    What it adds to every map cancels between two trials. They differ in the labels that are named
    in ``seeds``, so that any noise that it draws from those does not.
    """
    channels = len(sigma)
    first, second = (_unit_noise(kernel.shape, seed) for seed in (1, 2))
    for noise in (first, second):
        noise *= sigma.reshape(channels, *[1] * (noise.ndim - 1)).astype(noise.dtype)
    expected = factors[:, None].astype(first.dtype) * (first - second).reshape(channels, -1)
    for values in _telling_rows(rows).tolist():
        try:
            other = kernel.evaluate(second, _relabelled(kernel, values, rows, seeds))
        except InputError:  # it only knows the real labels, so it looks them up
            other = kernel.evaluate(second, values)
        actual = kernel.evaluate(first, values) - other
        miss = (actual.reshape(channels, -1) - expected).std(axis=1)
        if not (miss <= _NOISE_TOLERANCE * expected.std(axis=1)).all():
            times = checks.listing(f"{factor:g}" for factor in factors)
            claim = "as it is" if (factors == 1).all() else f"multiplied by {times}"
            raise InputError(
                f"{kernel.name} does not leave the noise {claim}, so its σ would be wrong. Apply "
                "it before the noise is added, give noise= the factor on it (1 if it only adds a "
                "signal that changes with a label other than sample), or pass "
                'noise="unknown" and state σ afterwards.'
            )


def _noise_factors(noise: object, maps: xr.DataArray) -> np.ndarray | None:
    """The factor on each channel's noise that ``noise`` stands for, or None if it is unknown."""
    if isinstance(noise, str):
        if checks.choice("noise", noise, ("unchanged", "unknown")) == "unknown":
            return None
        noise = 1
    return labels.per_channel("noise", 1 if noise is None else noise, labels.channels(maps))


def _unless_systematic(
    maps: xr.DataArray,
    function: Callable[..., ArrayLike],
    noise: str | ArrayLike | None = None,
    systematic: bool = False,
    **options: object,
) -> xr.DataArray:
    """An observation holds its systematics already."""
    if checks.flag("systematic", systematic):
        return maps
    return apply(maps, function, noise, systematic, **options)


@step(takes="maps", gives="maps", observed=_unless_systematic, recorded=False)
def apply(
    maps: xr.DataArray,
    function: Callable[..., ArrayLike],
    noise: str | ArrayLike | None = None,
    systematic: bool = False,
    **options: object,
) -> xr.DataArray:
    """Your own step from maps to maps: ``function(array, **options)`` of each sample.

    The function is first tried on a few fixed maps. That finds mistakes at once, and gives the
    record a fingerprint of what it does, so a posterior refuses maps from another function.

    Parameters
    ----------
    function : callable
        It gets a NumPy array over (channel, y, x), or (channel, cell) in RING order, and returns
        one of the same shape. A shear has ``component`` after ``channel``. Masked pixels are NaN,
        and stay masked. A further parameter that is named like a coordinate of the maps, such as
        ``Om``, ``sample`` or a nuisance, gets that sample's value unless it is among the options.
        Seed any random numbers with ``sample``.
    noise : {"unchanged", "unknown"}, float or array_like, optional
        What the function does to the noise of maps that have it on record: nothing, which is the
        default, or multiplication by a number or one per channel. A trial on pure noise must bear
        that out to 2%. A pattern that changes with ``sample`` counts as noise, and so does one that
        changes with any other label unless ``noise`` is given. "unknown" drops the record, so that
        later steps ask for ``sigma``.
    systematic : bool, default False
        Whether the function models an effect that real data already hold. A recipe then skips it on
        observed maps, and comparisons of records ignore it. It must leave recorded noise unchanged.
    **options
        Passed on to the function, and recorded.

    Returns
    -------
    xarray.DataArray
        Maps with the same dimensions, in main memory or lazy.

    Examples
    --------
    >>> import numpy as np, xhos
    >>> maps = xhos.flat_maps(np.ones((2, 1, 8, 8), "f4"), pixel_arcmin=5)
    >>> maps = maps.assign_coords(bias=("sample", [0.5, -0.5]))
    >>> def biased(kappa, bias, offset):
    ...     return (1 + bias) * kappa + offset
    >>> maps.hos.apply(biased, offset=10).mean(["channel", "y", "x"]).values.tolist()
    [11.5, 10.5]
    """
    if not callable(function):
        raise InputError(f"apply needs a function of one sample's maps, not {function!r}.")
    if not maps.size:
        raise InputError("There are no maps to apply a function to. Select one or more.")
    given = {"noise": noise is not None, "systematic": checks.flag("systematic", systematic)}
    coordinates = _wanted_coordinates(maps, function, options, given)
    kernel = SampleKernel.of(maps, function, options, coordinates)
    table = _coordinate_table(maps, coordinates)
    rows = table.reshape(math.prod(table.shape[:-1]), len(coordinates))
    factors, recorded = _noise_factors(noise, maps), recorded_noise(maps)
    with np.errstate(all="ignore"):  # a trial map may lie outside the function's domain
        fingerprint = _fingerprint(maps, kernel, rows[0].tolist())
        if recorded and factors is not None:
            seeds = ["sample"] if given["noise"] else coordinates
            _require_scaled_noise(kernel, rows, recorded.sigma, factors, seeds)

    settings = {
        "function": kernel.name,
        "options": record.as_setting(options),
        "coordinates": coordinates,
        "fingerprint": fingerprint,
        "systematic": bool(systematic),
        **masks.described_input(maps),
    }
    if recorded and (factors is None or (factors != 1).any()):
        if systematic:
            raise InputError(
                f"A systematic is skipped on observed maps, so {kernel.name} may not change the "
                "noise of the simulations. Apply it before add_noise."
            )
        settings["noise"] = "unknown" if factors is None else factors
        if factors is None:
            maps = alterations.without_noise_record(maps)
        else:
            maps = recorded.mixed(np.diag(factors)).attach(maps)
    return record.noted(kernel.on(maps), "apply", **settings)

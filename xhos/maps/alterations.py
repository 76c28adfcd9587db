"""Noticing what has been done to maps between two steps of xhos.

A step seals the maps that it returns, with an entry in their ``encoding``. xarray keeps that entry
while it selects, moves or copies values, and drops it whenever it computes new ones. The next step
then masks bands again, and drops a noise record that the pixels no longer bear out.
"""

from dataclasses import dataclass
from typing import Self

import xarray as xr

from xhos.checks import InputError
from xhos.maps import blocks, depth, labels, masks, record
from xhos.maps.geometry import has_pixels, planes
from xhos.maps.noise import recorded_noise
from xhos.maps.witness import Witness, noise_holds

_SEAL = "xhos_seal"
_NOISE_RECORD = ("noise", "sigma", "band_factor")


@dataclass(frozen=True, eq=False, repr=False)
class _Seal:
    """``without_holes`` says that no pixel is missing beyond the maps' ``mask`` coordinate."""

    without_holes: bool = False
    witnesses: tuple[Witness, ...] = ()

    def __repr__(self) -> str:
        return "<as xhos made it>"

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[bool, tuple[Witness, ...]]]:
        # A lazy witness would send the tasks of all the maps along with any one of them.
        in_memory = tuple(witness for witness in self.witnesses if not witness.is_lazy)
        return _Seal, (self.without_holes, in_memory)


def is_without_holes(maps: xr.DataArray) -> bool:
    """Whether the maps are known, unread, to lack no pixel beyond their mask."""
    return _SEAL in maps.encoding and maps.encoding[_SEAL].without_holes


def _noise_with(noise: xr.Variable, witnesses: tuple[Witness, ...]) -> xr.Variable:
    """A copy of the noise record that keeps the witnesses, since it outlives a broken seal."""
    encoding = {_SEAL: _Seal(witnesses=witnesses)}
    return xr.Variable(noise.dims, noise.data, noise.attrs, encoding, fastpath=True)


def sealed(maps: xr.DataArray, without_holes: bool = False) -> xr.DataArray:
    """``maps``, vouched for as agreeing with their coordinates. A summary is returned as it is."""
    if not has_pixels(maps) or not maps.size:
        return maps
    witnesses: tuple[Witness, ...] = ()
    coords = {}
    if "noise" in maps.coords:
        witnesses = (Witness.of(maps),)
        coords["noise"] = _noise_with(maps.coords.variables["noise"], witnesses)
    variable = maps.variable.copy(deep=False)
    variable.encoding[_SEAL] = _Seal(without_holes, witnesses)
    return labels.rebuilt(variable, maps, maps.coords.variables, coords)


def with_all_witnesses(dataset: xr.Dataset) -> xr.Dataset:
    """``dataset``, whose variables share one noise record, with the witnesses of them all."""
    if "noise" not in dataset.coords:
        return dataset
    seals = (array.encoding.get(_SEAL, _Seal()) for array in dataset.data_vars.values())
    witnesses = tuple(witness for seal in seals for witness in seal.witnesses)
    return dataset.assign_coords(noise=_noise_with(dataset.variables["noise"], witnesses))


def _masked_again(bands: xr.DataArray) -> xr.DataArray:
    """``bands`` with NaN wherever their maps had it. ``fillna`` would have filled those pixels."""
    if (observed := masks.declared(bands)) is not None:
        masked = blocks.apply("mask", bands, planes(bands), observed=observed)
        return masked.transpose(*bands.dims)
    if blocks.is_lazy(bands):
        return bands
    had_holes = any(step.get("input_masks") for step in record.steps(bands))
    if had_holes and masks.footprint(bands) is None:
        raise InputError(
            "These bands were made from maps with missing pixels, which have since been filled in "
            "and would count as observed. Leave the NaN in the bands."
        )
    return bands


def _record_holds(maps: xr.DataArray) -> bool:
    try:
        recorded_noise(maps)
    except InputError:
        return True  # a step that reads the record says more exactly what is wrong with it
    steps = record.steps(maps)
    was_uneven = "depth" in (record.last(steps, "noise") or {})
    if was_uneven and not depth.ratios(maps) and not record.last(steps, "patches"):
        return False  # a sum over the bands drops each pixel's own level
    noise = maps.coords.variables["noise"]
    seal = maps.encoding.get(_SEAL) or noise.encoding.get(_SEAL) or _Seal()
    # Reading a file fills the encoding too, so its values are as they were saved if that is left.
    untouched = bool(maps.encoding) or not noise.encoding
    return noise_holds(maps, seal.witnesses, _SEAL in maps.encoding, untouched)


def _is_as_sealed(maps: xr.DataArray) -> bool:
    """A quick test for the usual case. Maps in memory can be changed in place, under their seal."""
    if _SEAL not in maps.encoding:
        return False
    witnesses = maps.encoding[_SEAL].witnesses
    return blocks.is_lazy(maps) or any(witness.is_of(maps) for witness in witnesses)


def checked(maps: xr.DataArray) -> xr.DataArray:
    """``maps`` with only the records that still hold. A summary is returned as it is."""
    if not has_pixels(maps) or not maps.size:
        return maps
    if "noise" in maps.coords and not _is_as_sealed(maps) and not _record_holds(maps):
        maps = depth.forgotten(maps.drop_vars(_NOISE_RECORD, errors="ignore"))
    if "coarse" in maps.coords and _SEAL not in maps.encoding:
        maps = _masked_again(maps)
    return maps

"""What every summary in ν needs: which bands to read, their σ, and the bin edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.maps import blocks, frames, holes, labels, masks, record
from xhos.maps.geometry.grids import OF_MAPS, band_planes, geometry
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.noise import local_noise, noise_keys
from xhos.maps.noise.shape_noise import required_noise


@dataclass(frozen=True)
class Bands:
    """Wavelet bands, the positions of those to summarise, and their (channel, band) σ.

    Under uneven depth the bands are scaled so that this σ holds in every pixel.
    """

    array: xr.DataArray
    use: np.ndarray
    sigma: np.ndarray
    sigma_given: bool = False
    coarse: bool = False

    @classmethod
    def of(cls, array: xr.DataArray, step: str, sigma: Any, coarse: bool) -> "Bands":
        array = masks.noted_footprint(array, geometry(array))
        if "coarse" not in array.coords:
            raise InputError(
                f"{step} reads wavelet bands. Call .hos.starlet() or .hos.filter_bank() first."
            )
        is_coarse = labels.read(array, "coarse", ["band"])
        use = np.flatnonzero(checks.flag("coarse", coarse) | ~is_coarse)
        if not use.size:
            raise InputError(
                "Only the coarse map is selected. It holds the map's mean, which no survey "
                "observes; pass coarse=True to summarise it anyway."
            )
        if sigma is not None:
            noise_keys.require_independent_channels(array)
            given = cls(array, use, np.empty(0)).spread("sigma", sigma)
            return cls(array, use, checks.positive("sigma", given), True, bool(coarse))
        try:
            required_noise(array, step)
        except InputError as error:
            raise InputError(f"{error} Or pass sigma=, the noise level of each band.") from None
        recorded = labels.read(array, "sigma", ["channel", "band"])[:, use]
        return cls(local_noise.evened(array), use, recorded, False, bool(coarse))

    @property
    def numbers(self) -> np.ndarray:
        return labels.read(self.array, "band", ["band"])[self.use]

    def spread(self, name: str, value: Any, extra: int = 0) -> np.ndarray:
        """``value`` as (channel, band), followed by ``extra`` axes of its own."""
        channels, total = labels.channels(self.array), self.array.sizes.get("band", 1)
        if isinstance(value, xr.DataArray):
            value = labels.align(name, value, "channel", channels)
            if "band" in value.indexes:
                value = labels.align(name, value, "band", self.numbers.tolist())
            others = [dim for dim in value.dims if dim not in ("channel", "band")]
            if len(others) != extra:
                raise InputError(f"{name} may vary by channel and band, not over {value.dims}.")
            sizes = {dim: value.sizes.get(dim, 1) for dim in ("channel", "band", *others)}
            value = value.variable.set_dims(sizes).values
        values = checks.finite(name, value)
        axis = values.ndim - extra - 1
        if axis >= 0 and values.shape[axis] == total:
            values = values.take(self.use, axis)
        try:
            return np.broadcast_to(
                values, (len(channels), len(self.use), *values.shape[axis + 1 :])
            )
        except ValueError:
            raise InputError(
                f"{name} has shape {np.shape(value)}, for {len(channels)} channels and "
                f"{len(self.use)} bands. Give one for all, one per band, or one for each of both."
            ) from None

    def sizes(self, **more: int) -> dict[str, int | None]:
        """The sizes of a summary over channel, band and ``more``."""
        return {"channel": None, "band": len(self.use), **more}

    def run(
        self,
        kernel: blocks.Kernel,
        writes: dict[str, int | None],
        dtype: Any = None,
        **settings: Any,
    ) -> xr.DataArray:
        """Run a kernel, and give its result the coordinates of the bands that it read."""
        array = self.array
        if "band" not in array.dims:
            writes = writes | {"band": None}
        dtype = np.int32 if kernel in ("peaks", "minima", "counts") else dtype
        if kernel in ("peaks", "minima") and isinstance(grid := geometry(array), Healpix):
            settings |= {"minima": kernel == "minima", "nested": grid.nested}
            kernel = "sphere_extrema"
        result = blocks.apply(
            kernel,
            array,
            band_planes(array),
            writes,
            dtype=dtype,
            drop=(*OF_MAPS, "sigma", "dropped", "band_factor"),
            use=self.use,
            sigma=self.sigma,
            **settings,
        )
        flags = holes.unrecorded(array, by_channel="channel" in writes)
        result = labels.assign(result, {holes.NAME: flags})
        on_band = {n: c.values for n, c in array.coords.variables.items() if c.dims == ("band",)}
        return labels.assign(result, {str(n): ("band", v[self.use]) for n, v in on_band.items()})

    def labelled(
        self, summary: xr.DataArray, step: str, coords: dict[str, Any], name: str = "", **noted: Any
    ) -> xr.DataArray:
        """``summary`` with ``coords``, its σ, its statistic's name and its step in the record."""
        if "pair" not in summary.dims:
            coords = coords | {"sigma": labels.along(summary, ["channel", "band"], self.sigma)}
        if (gone := frames.dropped(self.array)[:, self.use]).any():
            over = "pair" if "pair" in summary.dims else "channel"
            i, j = np.triu_indices(len(gone), 1)
            gone = gone[i] | gone[j] if over == "pair" else gone
            coords = coords | {"dropped": labels.along(summary, [over, "band"], gone)}
        summary = labels.assign(summary, coords | {"statistic": labels.text(name or step)})
        summary.name = step
        sigma = self.sigma if self.sigma_given else None
        return record.noted(summary, step, **noted, sigma=sigma, coarse=self.coarse)

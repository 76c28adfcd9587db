"""The embedded simulator: flat patches of lognormal matter shells, summed with lensing kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft
import xarray as xr

from xhos import checks
from xhos.core import cpu
from xhos.core.keys import keys
from xhos.cosmology.shells import Shells
from xhos.maps import alterations, blocks
from xhos.maps.geometry.flat import Flat, flat_maps
from xhos.sources.simulators.simulations import Cosmology, Matter, Simulations, dense, spread

MAX_PIXELS = 2048
#: Patches per periodic box. Cutting a box in four gives patches real edges and longer modes.
PER_BOX = 4


@dataclass(frozen=True)
class Simulator:
    patch: Flat
    matter: Matter

    @property
    def box(self) -> Flat:
        return Flat(2 * self.patch.ny, 2 * self.patch.nx, self.patch.pixel_arcmin)

    def __call__(self, job: tuple[Cosmology, int, int]) -> np.ndarray:
        """``count`` patches of one cosmology, from the sample labelled ``first`` on."""
        cosmology, first, count = job
        ell, shells = _matter_shells(self, cosmology)
        weights = self.matter.weights(shells, first, count)
        (ny, nx), patches, previous = self.patch.shape, [], None
        for label in range(first, first + count, PER_BOX):
            suppression, ejection = self.matter.baryons(label)
            if suppression != previous:
                amplitudes, offsets = _gaussian_shells(self, cosmology, previous := suppression)
            streams = keys("lognormal", label, np.arange(len(amplitudes)))
            modes = cpu.normals(streams, 2 * amplitudes[0].size).view(np.complex64)
            modes = modes.reshape(amplitudes.shape)
            modes *= amplitudes
            density = scipy.fft.irfft2(modes, self.box.shape, overwrite_x=True)
            density -= offsets
            contrast = np.exp(density, out=density) - 1
            for shell, lost in (
                zip(contrast, spread(shells, ejection), strict=True) if ejection else ()
            ):
                gains = np.interp(np.hypot(*self.box.wavenumbers()), ell, lost, left=0)
                shell -= scipy.fft.irfft2(scipy.fft.rfft2(dense(shell)) * gains, shell.shape)
            quarters = [contrast[:, y : y + ny, x : x + nx] for y in (0, ny) for x in (0, nx)]
            for own, quarter in zip(weights[label - first :], quarters, strict=False):
                patches.append((own @ quarter.reshape(len(quarter), -1)).reshape(-1, ny, nx))
        return np.stack(patches)


@lru_cache(maxsize=4096)
def _matter_shells(simulator: Simulator, cosmology: Cosmology) -> tuple[np.ndarray, Shells]:
    box = simulator.box
    nyquist = np.pi / box.pixel_radians
    ell = np.geomspace(2 * nyquist / max(box.shape), np.sqrt(2) * nyquist, 48)
    return ell, simulator.matter.shells(cosmology, ell)


def _gaussian_shells(
    simulator: Simulator, cosmology: Cosmology, baryons: float
) -> tuple[np.ndarray, np.ndarray]:
    """The Fourier amplitudes and mean offsets of each shell's log density."""
    ell, shells = _matter_shells(simulator, cosmology)
    box = simulator.box
    ly, lx = box.wavenumbers()
    window = np.sinc(ly * box.pixel_radians / (2 * np.pi)) * np.sinc(
        lx * box.pixel_radians / (2 * np.pi)
    )
    log_ell = np.log(np.hypot(ly, lx).clip(ell[0]))
    power = np.exp(
        [np.interp(log_ell, np.log(ell), row) for row in np.log(shells.spectra(baryons))]
    )
    power *= window**2 / box.pixel_radians**2
    power[:, 0, 0] = 0

    # exp(g) − 1 has the correlation function ξ when the Gaussian field g has ln(1 + ξ).
    correlation = scipy.fft.irfft2(power, box.shape)
    power = scipy.fft.rfft2(np.log1p(correlation.clip(-0.99))).real.clip(0)
    variances = scipy.fft.irfft2(power, box.shape)[:, :1, :1]
    # The real transform keeps only the Hermitian half of its first and last columns.
    power[..., 1:-1] /= 2
    amplitudes = np.sqrt(power * box.ny * box.nx)
    return amplitudes.astype(np.float32), (variances / 2).astype(np.float32)


def lognormal_patches(
    cosmologies: int = 256,
    realisations: int = 40,
    seed: int = 0,
    *,
    fiducial: bool = False,
    baryons: bool = False,
    baryon_strength: float = 1.0,
    baryon_model: str = "schneider15",
    nuisances: Mapping[str, Any] | None = None,
    nz: Any = None,
    pixels: Any = 80,
    pixel_arcmin: float = 7.5,
    ranges: Mapping[str, Any] | None = None,
    design: Any = None,
    shells: int = 12,
) -> xr.DataArray:
    """Lazy, noiseless tomographic patches of a lognormal field.

    The cosmologies are a Sobol sequence over ``ranges``, the rows of ``design``, or the
    ``fiducial`` alone. ``baryons`` gives the same fields with a suppressed power spectrum;
    a ``baryon_strength`` of 1 matches CosmoGrid. ``nz`` is an array or what ``read_nz`` takes.
    ``pixels`` is one side or (y, x). ``nuisances`` maps ``m``, ``dz``, ``A_IA`` and
    ``baryon_strength`` to the distributions that each sample draws them from.
    """
    runs = Simulations.of(cosmologies, realisations, seed, fiducial, ranges, design)
    sides = pixels if isinstance(pixels, list | tuple) and len(pixels) == 2 else (pixels, pixels)
    ny, nx = (checks.integer("pixels", side, 4, MAX_PIXELS) for side in sides)
    patch = Flat(ny, nx, checks.number("pixel_arcmin", pixel_arcmin, 0.1, 120))
    matter = Matter.of(nz, shells, baryons, baryon_strength, baryon_model, nuisances)
    shape = (len(matter.channels), ny, nx)
    # Each chunk pays for its cosmology's spectra, so these are larger than the default.
    jobs = runs.jobs(PER_BOX * -(-blocks.samples_per_chunk(shape) // 2))
    lengths = [job[2] for job in jobs]
    data = blocks.generate("lognormal", Simulator(patch, matter), jobs, lengths, shape, np.float32)
    quarters = np.tile(np.arange(runs.realisations) % PER_BOX, len(runs.names))
    maps = runs.labelled(flat_maps(data, patch.pixel_arcmin), matter)
    maps = matter.nuisances.applied(maps, baryon_strength=maps["sample"].values - quarters)
    return alterations.sealed(maps.assign_coords(patch=("sample", quarters)), without_holes=True)

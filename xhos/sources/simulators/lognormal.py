"""The embedded simulator: flat patches of lognormal matter shells, summed with lensing kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
import xarray as xr

from xhos import checks
from xhos.core import cpu
from xhos.core.keys import keys
from xhos.cosmology.shells import Shells
from xhos.maps import alterations, blocks
from xhos.maps.geometry.flat import Flat, flat_maps
from xhos.sources.files.paths import Paths
from xhos.sources.simulators.design import Design, Ranges
from xhos.sources.simulators.matter import Cosmology, Matter, dense_matter, ejected_share
from xhos.sources.simulators.runs import Runs, with_shared_parameters

MAX_PIXELS = 2048
#: Patches per periodic box. Cutting a box in four gives patches real edges and longer modes.
PER_BOX = 4


@dataclass(frozen=True)
class _Simulator:
    patch: Flat
    matter: Matter

    @property
    def box(self) -> Flat:
        return Flat(2 * self.patch.ny, 2 * self.patch.nx, self.patch.pixel_arcmin)

    def _eject(self, contrast: np.ndarray, ell: np.ndarray, shares: np.ndarray) -> None:
        """Take from each shell, in place, these (shell, ℓ) shares of its dense matter."""
        for shell, lost in zip(contrast, shares, strict=True):
            gains = np.interp(np.hypot(*self.box.wavenumbers()), ell, lost, left=0)
            shell -= scipy.fft.irfft2(scipy.fft.rfft2(dense_matter(shell)) * gains, shell.shape)

    def __call__(self, job: tuple[Cosmology, int, int]) -> np.ndarray:
        """``count`` patches of one cosmology, from the sample labelled ``first`` on."""
        cosmology, first, count = job
        ell, shells = _matter_shells(self, cosmology)
        weights = self.matter.weights(shells, first, count)
        (ny, nx), patches, previous = self.patch.shape, [], None
        for label in range(first, first + count, PER_BOX):
            suppression, ejection = self.matter.baryons(label)
            if suppression != previous:
                amplitudes, offsets = _gaussian_shells(self, cosmology, suppression)
                previous = suppression
            streams = keys("lognormal", label, np.arange(len(amplitudes)))
            modes = cpu.normals(streams, 2 * amplitudes[0].size).view(np.complex64)
            modes = modes.reshape(amplitudes.shape)
            modes *= amplitudes
            density = scipy.fft.irfft2(modes, self.box.shape, overwrite_x=True)
            density -= offsets
            contrast = np.exp(density, out=density) - 1
            if ejection:
                self._eject(contrast, ell, ejected_share(shells, ejection))
            quarters = [contrast[:, y : y + ny, x : x + nx] for y in (0, ny) for x in (0, nx)]
            for lensing, quarter in zip(weights[label - first :], quarters, strict=False):
                patches.append((lensing @ quarter.reshape(len(quarter), -1)).reshape(-1, ny, nx))
        return np.stack(patches)


@lru_cache(maxsize=4096)
def _matter_shells(simulator: _Simulator, cosmology: Cosmology) -> tuple[np.ndarray, Shells]:
    box = simulator.box
    nyquist = np.pi / box.pixel_radians
    ell = np.geomspace(2 * nyquist / max(box.shape), np.sqrt(2) * nyquist, 48)
    return ell, simulator.matter.shells(cosmology, ell)


def _gaussian_shells(
    simulator: _Simulator, cosmology: Cosmology, baryons: float
) -> tuple[np.ndarray, np.ndarray]:
    """The Fourier amplitudes and mean offsets of each shell's log density."""
    ell, shells = _matter_shells(simulator, cosmology)
    box = simulator.box
    ly, lx = box.wavenumbers()
    wy, wx = (np.sinc(wavenumber * box.pixel_radians / (2 * np.pi)) for wavenumber in (ly, lx))
    log_ell = np.log(np.hypot(ly, lx).clip(ell[0]))
    power = np.exp(
        [np.interp(log_ell, np.log(ell), row) for row in np.log(shells.spectra(baryons))]
    )
    power *= (wy * wx) ** 2 / box.pixel_radians**2
    power[:, 0, 0] = 0

    # exp(g) − 1 has the correlation function ξ when the Gaussian field g has ln(1 + ξ).
    correlation = scipy.fft.irfft2(power, box.shape)
    power = scipy.fft.rfft2(np.log1p(correlation.clip(-0.99))).real.clip(0)
    variances = scipy.fft.irfft2(power, box.shape)[:, :1, :1]
    # The real transform keeps only the Hermitian half of its first and last columns.
    power[..., 1:-1] /= 2
    amplitudes = np.sqrt(power * box.ny * box.nx)
    return amplitudes.astype(np.float32), (variances / 2).astype(np.float32)


@with_shared_parameters
def lognormal_patches(
    cosmologies: int = 256,
    realisations: int = 40,
    seed: int = 0,
    *,
    fiducial: bool = False,
    baryons: bool = False,
    baryon_strength: float = 1.0,
    baryon_model: str = "schneider15",
    nuisances: Mapping[str, object] | None = None,
    nz: xr.DataArray | Paths | None = None,
    pixels: int | Sequence[int] = 80,
    pixel_arcmin: float = 7.5,
    ranges: Ranges | None = None,
    design: Design | None = None,
    shells: int = 12,
) -> xr.DataArray:
    """Simulate flat, noiseless, tomographic patches of convergence, lazily.

    Independent lognormal matter shells with Limber spectra are summed with each bin's lensing
    kernel. Distances and P(k) come from pyccl, and the maps include the square pixel's window. Each
    periodic box is cut into four patches, which share its longest modes.

    Parameters
    ----------
    {shared}
    pixels : int or (int, int)
        A patch's side, or its (y, x) sides, from 4 to 2,048.
    pixel_arcmin : float
        The side of a pixel, in arcmin.

    Returns
    -------
    xarray.DataArray
        Lazy maps over (sample, channel, y, x), with their n(z). The parameters, the nuisances,
        ``cosmology`` and ``patch``, the quarter of its box, are coordinates on ``sample``.

    Examples
    --------
    >>> import intake
    >>> maps = intake.cat.xhos.lognormal_patches(cosmologies=3, realisations=4, pixels=32).read()
    >>> dict(maps.sizes)
    {'sample': 12, 'channel': 4, 'y': 32, 'x': 32}
    >>> intake.cat.xhos.lognormal_fiducial(realisations=2).read().s8.values
    array([0.84, 0.84])
    """
    runs = Runs.of(cosmologies, realisations, seed, fiducial, ranges, design)
    ny, nx = checks.sides("pixels", pixels, 4, MAX_PIXELS)
    patch = Flat(ny, nx, checks.number("pixel_arcmin", pixel_arcmin, 0.1, 120))
    matter = Matter.of(nz, shells, baryons, baryon_strength, baryon_model, nuisances)
    shape = (len(matter.channels), ny, nx)
    # Each chunk pays for its cosmology's spectra, so these are larger than the default.
    jobs = runs.jobs(PER_BOX * -(-blocks.samples_per_chunk(shape) // 2))
    lengths = [job[2] for job in jobs]
    data = blocks.generate("lognormal", _Simulator(patch, matter), jobs, lengths, shape, np.float32)
    quarters = np.tile(np.arange(runs.realisations) % PER_BOX, len(runs.names))
    maps = runs.labelled(flat_maps(data, patch.pixel_arcmin), matter)
    maps = matter.nuisances.applied(maps, baryon_strength=maps["sample"].values - quarters)
    return alterations.sealed(maps.assign_coords(patch=("sample", quarters)), without_holes=True)

"""The ``.hos`` accessor: signatures and docstrings that forward to the functions doing the work."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xarray as xr
from numpy.typing import ArrayLike

from xhos.files import PathLike
from xhos.maps import blocks, cross, frames, masks, noise, record, redshifts, wavelets
from xhos.maps.variables import each_variable
from xhos.summaries import custom, cuts, histograms, shapes, spectra, vectors
from xhos.summaries import edges as bin_edges

if TYPE_CHECKING:
    from getdist import MCSamples

    from xhos.inference.posterior import Posterior
    from xhos.plots.accessor import Plots

T = TypeVar("T", xr.DataArray, xr.Dataset)
Names = str | Sequence[str]
Span = slice | Sequence[float | None]


class Steps(Generic[T]):
    """Steps that turn one array into another. Each can stand in a recipe."""

    def __init__(self, obj: T) -> None:
        self._obj: T = obj

    def _apply(self, step: Callable[..., xr.DataArray], *args: Any) -> T:
        return each_variable(self._obj, step, *args)

    def add_noise(self, sigma_e: ArrayLike, n_gal: ArrayLike, seed: int, shared: Names = ()) -> T:
        """Draw Gaussian shape noise and record it.

        ``sigma_e`` is per shear component and ``n_gal`` per arcmin² and bin; each is a number or
        one per channel. The noise depends only on ``seed`` and each map's labels. Maps get the same
        noise along the dimensions named in ``shared``, and across a Dataset's variables.
        """
        return self._apply(noise.add_noise, sigma_e, n_gal, seed, shared)

    def assign_noise(self, sigma_e: ArrayLike, n_gal: ArrayLike) -> T:
        """Record the shape noise that observed maps already hold. No pixel changes."""
        return self._apply(noise.assign_noise, sigma_e, n_gal)

    def assign_nz(self, nz: xr.DataArray) -> T:
        """Attach each channel's redshift distribution, for ``bnt``."""
        return self._apply(redshifts.assign_nz, nz)

    def mask(self, mask: ArrayLike) -> T:
        """Set pixels to NaN where ``mask``, over (y, x) or (channel, y, x), is false."""
        return self._apply(masks.mask, mask)

    def demean(self) -> T:
        """Subtract from each map its mean over the observed pixels."""
        return self._apply(masks.demean)

    def scale(self, factor: ArrayLike) -> T:
        """Multiply the maps and their recorded noise by a number, or by one per channel."""
        return self._apply(frames.scale, factor)

    def rebin(self, factor: int) -> T:
        """Average blocks of ``factor`` × ``factor`` pixels, and update the recorded noise."""
        return self._apply(frames.rebin, factor)

    def bnt(self, nz: xr.DataArray | None = None, matrix: ArrayLike | None = None) -> T:
        """Null each channel's low-redshift lensing, with the maps' own n(z), ``nz`` or ``matrix``.

        Labels are kept, and ``frame`` becomes "bnt". Add noise first.
        """
        return self._apply(frames.bnt, nz, matrix)

    def whiten(self) -> T:
        """Mix the channels by C^(−1/2), so that their noise is independent with unit variance."""
        return self._apply(frames.whiten)

    def cross_maps(self, kind: str = "product") -> T:
        """Append a channel for each pair of bins: their "product" or "convolution", with its σ.

        They are labelled as in "prod(1,2)" and "conv(1,2)". Add noise, mask and null first.
        """
        return self._apply(cross.cross_maps, kind)

    def starlet(self, bands: int = 4, border: str = "reflect") -> T:
        """Split maps into ``bands`` wavelet bands, finest first, and a coarse map with the mean.

        ``.sum("band")`` gives the maps back. ``border`` is "reflect", "edge" or "symmetric", as in
        ``numpy.pad``.
        """
        return self._apply(wavelets.starlet, bands, border)

    def l1(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """The ℓ1-norm of bands: Σ|ν| per channel, band and bin of ν = w/σ.

        ``edges`` is a list, or comes from ``freeze_edges``. ``sigma`` replaces the recorded noise:
        a number, one per band, or a DataArray. Values ``outside`` the edges join the outer bins
        ("clamp") or are left out ("drop"). The coarse map is read only with ``coarse=True``.
        """
        return self._apply(histograms.histogram, "l1", edges, sigma, outside, coarse)

    def peaks(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """Count the pixels above all eight neighbours, per bin of ν. Arguments as for ``l1``."""
        return self._apply(histograms.histogram, "peaks", edges, sigma, outside, coarse)

    def joint_l1(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """Σ ½(|ν_i| + |ν_j|) per pair, band and cell of (ν_i, ν_j). Arguments as for ``l1``."""
        return self._apply(histograms.histogram, "joint_l1", edges, sigma, outside, coarse)

    def minima(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """Count the pixels below all eight neighbours, per bin of ν. Arguments as for ``l1``."""
        return self._apply(histograms.histogram, "minima", edges, sigma, outside, coarse)

    def pdf(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """The probability density of ν in each band. Arguments as for ``l1``."""
        return self._apply(histograms.histogram, "pdf", edges, sigma, outside, coarse)

    def minkowski(
        self, edges: ArrayLike | None = None, sigma: ArrayLike | None = None, coarse: bool = False
    ) -> T:
        """The Minkowski functionals V0, V1 and V2 of each band, at the midpoints of bins in ν."""
        return self._apply(shapes.minkowski, edges, sigma, coarse)

    def moments(self, sigma: ArrayLike | None = None, coarse: bool = False) -> T:
        """Nine moments of ν and its derivatives in each band, up to fourth order."""
        return self._apply(shapes.moments, sigma, coarse)

    def measure(
        self,
        function: Callable[..., Any],
        pairs: bool = False,
        sigma: ArrayLike | None = None,
        coarse: bool = False,
        **options: Any,
    ) -> T:
        """Your own statistic: ``function(nu, **options)`` of each channel's and band's ν.

        ``nu`` is a NumPy image with NaN where masked, and the result a number, an array or a dict
        of numbers. With ``pairs=True`` the function gets the images of two channels.
        """
        return self._apply(custom.measure, function, pairs, sigma, coarse, options)

    def cl(self, edges: ArrayLike | None = None, cross: bool = True) -> T:
        """Every auto and ``cross`` power spectrum, in bins of ℓ with the given ``edges``."""
        return self._apply(spectra.cl, edges, cross)

    def compress(self, posterior: "Posterior") -> T:
        """Apply the trained compressor of ``posterior`` to maps or a summary, giving a vector.

        A later ``fit`` on it keeps the compressor's split, so that the test set stays unseen.
        """
        from xhos.inference.compression import compress

        return self._apply(compress, posterior)

    def vector(self) -> T:
        """Flatten a summary into labelled features, which ``xarray.concat`` can join."""
        return self._apply(vectors.vector)

    def cut(
        self,
        channel: Names | None = None,
        band: int | Sequence[int] | None = None,
        snr: Span | None = None,
        ell: Span | None = None,
        statistic: Names | None = None,
    ) -> T:
        """Drop the features that match every condition given.

        ``channel`` reaches every pair and cross map that reads it.
        ``snr`` and ``ell`` are ranges such as
        ``slice(3, None)``, and match any overlap: either axis of a joint cell, and bands by ℓ.
        """
        return self._apply(cuts.cut, channel, band, snr, ell, statistic)


class DatasetAccessor(Steps[xr.Dataset]):
    """The steps, applied to each variable of a Dataset."""


class Accessor(Steps[xr.DataArray]):
    """The steps, and everything else that maps, summaries and draws can do."""

    def chunk(self) -> xr.DataArray:
        """The maps as a Dask array, in chunks that suit the kernels."""
        return blocks.chunk(self._obj, ("band", *masks.PLANES))

    def nz(self) -> xr.DataArray:
        """The (channel, z) redshift distributions that the maps carry."""
        return redshifts.nz(self._obj)

    def noise_covariance(self) -> xr.DataArray:
        """The covariance between channels of the recorded noise in one pixel."""
        return noise.noise_covariance(self._obj)

    def steps(self) -> list[record.Step]:
        """The steps that made this array, with their settings."""
        return record.steps(self._obj)

    def freeze_edges(
        self,
        statistic: str = "l1",
        bins: int | None = None,
        percentiles: Sequence[float] = bin_edges.PERCENTILES,
        sigma: ArrayLike | None = None,
        coarse: bool = False,
    ) -> xr.DataArray:
        """Edges for a statistic in ν, such as "l1": even bins between two percentiles of ν.

        Call it once, on the bands of training maps, and pass the result as ``edges`` everywhere.
        It computes lazy bands. ``bins`` defaults to the statistic's usual number.
        """
        return bin_edges.freeze_edges(self._obj, statistic, bins, percentiles, sigma, coarse)

    def fit(
        self,
        parameters: Names,
        prior: Any = None,
        compressor: str | None = "vmim",
        flow: str = "maf",
        seed: int = 0,
        prepare: Callable[[xr.DataArray], xr.DataArray] | None = None,
        checkpoint: PathLike | None = None,
        **training: Any,
    ) -> "Posterior":
        """Train a posterior on vectors or maps whose ``parameters`` are coordinates on ``sample``.

        ``prior`` is an ``xhos.Prior`` or a mapping of its marginals; without one, the design is the
        prior. ``compressor`` is "vmim", "mse" or None, and ``flow`` "maf", "realnvp" or "spline".
        ``training`` takes the fields of ``xhos.Training``.

        Maps are flipped or rotated at random, and then go through the function ``prepare``, where
        they get new noise each time. With a ``checkpoint`` folder, the same call resumes.
        """
        from xhos.inference.fitting import fit

        return fit(
            self._obj, parameters, prior, compressor, flow, seed, prepare, checkpoint, **training
        )

    def fisher(
        self, varied: xr.DataArray, parameters: Names, by: Names | None = None
    ) -> xr.DataArray:
        """The Fisher information in this summary of fiducial mocks, with its ``error``.

        ``varied`` is the same summary of steps around the fiducial, or of a whole design. There is
        one figure for each cell of the dimensions ``by``, by default band and ν or ℓ, which reads
        all the features in that cell together.
        """
        from xhos.diagnostics.fisher import fisher

        return fisher(self._obj, varied, parameters, by)

    def leaks(
        self, posterior: "Posterior", chain: Callable[[xr.DataArray], xr.DataArray]
    ) -> xr.Dataset:
        """Whether ``posterior`` moves with these mocks' means, orientation or place on the sky.

        ``chain`` takes the maps to what the posterior reads. Each check has a ``shift`` in
        posterior widths, the ``limit`` that it may reach, and a ``verdict``.
        """
        from xhos.diagnostics.leaks import leaks

        return leaks(self._obj, posterior, chain)

    def largest_scales(self) -> xr.DataArray:
        """Each channel's share of variance in a tilt across the patch, which comes from outside."""
        from xhos.diagnostics.leaks import largest_scales

        return largest_scales(self._obj)

    def derive(self, *names: str, **formulas: Callable[[Mapping[str, Any]], Any]) -> xr.DataArray:
        """Add parameters to draws: ``derive("S8")``, or ``derive(h=lambda p: p["H0"] / 100)``."""
        from xhos.diagnostics.draws import derive

        return derive(self._obj, *names, **formulas)

    def marginals(self) -> xr.Dataset:
        """Each parameter's mean, standard deviation, median and central 68% interval."""
        from xhos.diagnostics.merit import marginals

        return marginals(self._obj)

    def fom(self, parameters: Names | None = None) -> xr.DataArray:
        """Each posterior's figure of merit 1/√det Cov, by default of the fitted parameters."""
        from xhos.diagnostics.merit import fom

        return fom(self._obj, parameters)

    def tension(self, other: xr.DataArray, parameters: Names | None = None) -> xr.DataArray:
        """The tension with other draws in σ. Its coordinates are ``Q`` and ``shift``."""
        from xhos.diagnostics.merit import tension

        return tension(self._obj, other, parameters)

    def calibration(self, seed: int = 0) -> xr.Dataset:
        """TARP-DRP, SBC and information gain of the draws for many mocks, with a ``verdict``.

        The verdict is "pass", "fail", "uninformative" or "inconclusive", and ``reason`` says why.
        Mocks from cosmologies that training saw are left out.
        """
        from xhos.diagnostics.calibration import calibration

        return calibration(self._obj, seed)

    def to_getdist(self, label: str | None = None) -> "MCSamples":
        """One posterior's draws as GetDist samples, with the prior's bounds."""
        from xhos.diagnostics.export import to_getdist

        return to_getdist(self._obj, label)

    @property
    def plot(self) -> "Plots":
        """Figures: ``.plot()`` draws the one that suits the array, and its methods the others."""
        from xhos.plots.accessor import Plots

        return Plots(self._obj)


# xarray's own registration caches the accessor on its array. That cycle would keep every
# intermediate array of a chain in memory until the garbage collector next ran.
xr.DataArray.hos = property(Accessor)  # type: ignore[attr-defined]
xr.Dataset.hos = property(DatasetAccessor)  # type: ignore[attr-defined]

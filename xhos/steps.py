"""The steps of ``.hos``: signatures and docstrings, which are also the recipes' schema."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xarray as xr
from numpy.typing import ArrayLike

from xhos.maps import cross, directions, frames, masks, patches, redshifts, shear, wavelets
from xhos.maps.noise import shape_noise
from xhos.maps.variables import each_variable
from xhos.summaries import custom, cuts, histograms, shapes, spectra, vectors

if TYPE_CHECKING:
    from xhos.inference.neural.posterior import Posterior

T = TypeVar("T", xr.DataArray, xr.Dataset)
Names = str | Sequence[str]
Span = slice | Sequence[float | None]


class Steps(Generic[T]):
    """Steps that turn one array into another. Each can stand in a recipe."""

    def __init__(self, obj: T) -> None:
        self._obj: T = obj

    def _apply(self, step: Callable[..., xr.DataArray], *args: Any) -> T:
        return each_variable(self._obj, step, *args)

    def shear(self, pixels: int | Sequence[int] | None = None) -> T:
        """The shear of whole, noiseless convergence maps, with γ₁ and γ₂ along ``component``.

        A flat map counts as periodic. Keep only its middle ``pixels``, one side or (y, x), so that
        matter outside the footprint shears it as on the sky.
        """
        return self._apply(shear.shear, pixels)

    def kaiser_squires(
        self, mode: str = "E", smooth_arcmin: float = 0, lmax: int | None = None
    ) -> T:
        """The convergence of shear maps, or their "B" mode. Masked pixels count as zero shear.

        ``smooth_arcmin`` is the σ of a Gaussian, and ``lmax`` is for the sphere.
        """
        return self._apply(shear.kaiser_squires, mode, smooth_arcmin, lmax)

    def add_noise(self, sigma_e: ArrayLike, n_gal: ArrayLike, seed: int, shared: Names = ()) -> T:
        """Draw Gaussian shape noise and record it.

        ``sigma_e`` is per shear component and ``n_gal`` per arcmin² and bin; each is a number or
        one per channel. ``n_gal`` may also be a map, which gives each pixel its own σ and masks
        those without galaxies. The noise depends only on ``seed`` and each map's labels. Maps get
        the same noise along the dimensions named in ``shared``, and across a Dataset's variables.
        """
        return self._apply(shape_noise.add_noise, sigma_e, n_gal, seed, shared)

    def assign_noise(self, sigma_e: ArrayLike, n_gal: ArrayLike) -> T:
        """Record the shape noise that observed maps already hold, and draw none."""
        return self._apply(shape_noise.assign_noise, sigma_e, n_gal)

    def assign_nz(self, nz: xr.DataArray) -> T:
        """Attach each channel's redshift distribution, for ``bnt``."""
        return self._apply(redshifts.assign_nz, nz)

    def mask(
        self,
        mask: ArrayLike | None = None,
        area_deg2: float | None = None,
        apodise_deg: float | None = None,
        periodic: bool = False,
    ) -> T:
        """Set pixels to NaN where ``mask``, one map or one per channel, is zero.

        On the sphere it may have any nside, and ``area_deg2`` keeps a cap around the north pole.
        Weights below one, or a taper over ``apodise_deg`` from the edge, are used by ``cl`` alone.
        A flat map's border is an edge too, unless the map is ``periodic``.
        """
        return self._apply(masks.mask, mask, area_deg2, apodise_deg, periodic)

    def patches(
        self,
        size_deg: float = 10,
        pixels: int = 80,
        lmax: int | None = None,
        centres: ArrayLike | None = None,
        observed: float = 0.9,
    ) -> T:
        """Cut HEALPix maps into flat, gnomonic patches, which keep their ``lon`` and ``lat``.

        By default 180 cover the sky, or as many as a mask has ``observed`` that share of.
        ``centres`` lists others as (lon, lat) in degrees. ``lmax`` band-limits the sphere first.
        """
        return self._apply(patches.patches, size_deg, pixels, lmax, centres, observed)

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
        """Mix the channels by C^(−1/2), so that their noise is independent with unit variance.

        Bands that were cut are each whitened among the channels that they keep.
        """
        return self._apply(frames.whiten)

    def directions(self) -> T:
        """Project the noise-whitened bins on fixed directions, which become the channels.

        Their ``l1`` reads all bins at once, and is the same before and after ``bnt``.
        """
        return self._apply(directions.directions)

    def cross_maps(self, kind: str = "product") -> T:
        """Append a channel for each pair of bins: their "product" or "convolution", with its σ.

        They are labelled as in "prod(1,2)" and "conv(1,2)". Add noise, mask and null first.
        """
        return self._apply(cross.cross_maps, kind)

    def starlet(self, bands: int = 4, border: str = "reflect", iterations: int = 0) -> T:
        """Split maps into ``bands`` wavelet bands, finest first, and a coarse map with the mean.

        ``.sum("band")`` gives the maps back. ``border`` is "reflect", "edge" or "symmetric", as in
        ``numpy.pad``. On the sphere, ``iterations`` refine the harmonic analysis as in healpy.
        """
        return self._apply(wavelets.starlet, bands, border, iterations)

    def filter_bank(
        self,
        ell: ArrayLike | None = None,
        arcmin: ArrayLike | None = None,
        bands: int | None = None,
    ) -> T:
        """Split maps into bands between edges in ``ell`` or ``arcmin``, and a coarse map.

        Without edges there are ``bands`` (8), each a factor √2 below the last. The first band
        holds all that lies above the highest edge, and ``.sum("band")`` gives the maps back.
        """
        return self._apply(wavelets.filter_bank, ell, arcmin, bands)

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
        """Count the pixels above all their neighbours, per bin of ν. Arguments as for ``l1``."""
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

    def gaussian(
        self,
        statistic: str = "l1",
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """The "l1" or "joint_l1" of a Gaussian field with each map's own spectra."""
        return self._apply(histograms.histogram, statistic, edges, sigma, outside, coarse, True)

    def minima(
        self,
        edges: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        outside: str = "clamp",
        coarse: bool = False,
    ) -> T:
        """Count the pixels below all their neighbours, per bin of ν. Arguments as for ``l1``."""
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

    def cl(
        self,
        edges: ArrayLike | None = None,
        cross: bool = True,
        decouple: bool = True,
        iterations: int = 0,
        keep_mean: bool = False,
        lmax: int | None = None,
        periodic: bool | None = None,
    ) -> T:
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
        arguments = edges, cross, decouple, iterations, keep_mean, lmax, periodic
        return self._apply(spectra.cl, *arguments)

    def compress(self, posterior: "Posterior") -> T:
        """Apply the trained compressor of ``posterior`` to maps or a summary, giving a vector.

        A later ``fit`` on it keeps the compressor's split, so that the test set stays unseen.
        """
        from xhos.inference.neural.compression import compress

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
        lmax: float | Mapping[str, float] | None = None,
    ) -> T:
        """Drop the features, or the planes of bands, that match every condition given.

        ``channel`` reaches every pair and cross map that reads it.
        ``snr`` and ``ell`` are ranges such as
        ``slice(3, None)``, and match any overlap: either axis of a joint cell, and bands by ℓ.
        ``lmax`` matches what reaches above it; given per channel, a pair takes the lower.
        """
        return self._apply(cuts.cut, channel, band, snr, ell, statistic, lmax)

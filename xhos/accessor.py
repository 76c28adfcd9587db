"""The ``.hos`` accessor: signatures and docstrings that forward to the functions doing the work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr
from numpy.typing import ArrayLike

from xhos.files import PathLike
from xhos.maps import alterations, blocks, record, redshifts
from xhos.maps.geometry.grids import WITHIN
from xhos.maps.noise import local_noise
from xhos.steps import Names, Steps
from xhos.summaries import edges as bin_edges
from xhos.summaries import export

if TYPE_CHECKING:
    from getdist import MCSamples
    from pandas import DataFrame
    from sacc import Sacc

    from xhos.diagnostics.scale_cuts import SafeCut
    from xhos.inference.likelihood.emulator import Emulator
    from xhos.inference.likelihood.likelihood import Likelihood
    from xhos.inference.neural.posterior import Posterior
    from xhos.plots.accessor import Plots


class DatasetAccessor(Steps[xr.Dataset]):
    """The steps, applied to each variable of a Dataset."""


class Accessor(Steps[xr.DataArray]):
    """The steps, and everything else that maps, summaries and draws can do."""

    def chunk(self) -> xr.DataArray:
        """The maps as a Dask array, in chunks that suit the kernels."""
        return self._apply(blocks.chunk, ("band", *WITHIN))

    def nz(self) -> xr.DataArray:
        """The (channel, z) redshift distributions that the maps carry."""
        return redshifts.nz(self._obj)

    def noise_covariance(self) -> xr.DataArray:
        """The covariance between channels of the recorded noise in one pixel."""
        return local_noise.noise_covariance(alterations.checked(self._obj))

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
        bands = alterations.checked(self._obj)
        return bin_edges.freeze_edges(bands, statistic, bins, percentiles, sigma, coarse)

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
        prior. ``compressor`` is "vmim", "mse", "linear" or None, and ``flow`` "maf", "realnvp" or
        "spline". ``training`` takes the fields of ``xhos.Training``. A suite with under 100
        cosmologies for training and validation is emulated, in place of any ``compressor``.

        Maps are flipped or rotated at random, and then go through the function ``prepare``, where
        they get new noise each time. With a ``checkpoint`` folder, the same call resumes.
        """
        from xhos.inference.neural.fitting import fit

        return fit(
            self._obj, parameters, prior, compressor, flow, seed, prepare, checkpoint, **training
        )

    def covariance(self) -> xr.Dataset:
        """The ``covariance`` of a summary over mocks, and its ``precision``, which is unbiased.

        ``widening`` and ``unseen_chi2`` show it converge with the ``mocks``, to a ``verdict``.
        """
        from xhos.inference.likelihood.covariance import covariance

        return covariance(self._obj)

    def gaussianity(self) -> xr.Dataset:
        """Each feature's ``skewness``, ``kurtosis`` and ``p`` over mocks, and a ``verdict``."""
        from xhos.inference.likelihood.gaussianity import gaussianity

        return gaussianity(self._obj)

    def emulator(self, parameters: Names) -> "Emulator":
        """An emulator of this summary's mean over ``parameters``, with held-out ``errors``."""
        from xhos.inference.likelihood.emulator import emulator

        return emulator(self._obj, parameters)

    def likelihood(
        self,
        mocks: xr.DataArray,
        parameters: Names,
        prior: Any = None,
        family: str = "student",
        seed: int = 0,
        test: float = 0.15,
    ) -> "Likelihood":
        """A "student" or "gaussian" likelihood, whose ``sample`` runs MCMC.

        Its mean is emulated from these simulations, but for a ``test`` share of their cosmologies,
        and its covariance comes from ``mocks``. Their other nuisances are marginalised.
        """
        from xhos.inference.likelihood.likelihood import likelihood

        return likelihood(self._obj, mocks, parameters, prior, family, seed, test)

    def null_test(
        self, simulations: xr.DataArray, parameters: Names | None = None, between: str | None = None
    ) -> xr.DataArray:
        """The p-value that this observed summary is like those of ``simulations``.

        With ``parameters``, it is ranked among those of like amplitude. ``between`` "bands" or
        "bins" tests instead whether those parts of it give the same parameters.
        """
        from xhos.diagnostics.nulls import null_test

        return null_test(self._obj, simulations, parameters, between)

    def galaxies(
        self, sigma_e: ArrayLike, n_gal: ArrayLike, seed: int, unevenness: float = 0.0
    ) -> "Iterator[DataFrame]":
        """A mock catalogue of one noiseless shear, in tables for ``xhos.read_catalogue``.

        Its convention is "east-north". The density waves by ± ``unevenness`` across the footprint.
        """
        from xhos.sources.galaxies.mocks import galaxies

        return galaxies(self._obj, sigma_e, n_gal, seed, unevenness)

    def to_sacc(
        self,
        maps: xr.DataArray,
        mocks: xr.DataArray | None = None,
        pixel_window: bool = True,
        noiseless: bool = False,
    ) -> "Sacc":
        """One sample's spectra as a sacc data set of shear spectra, for a theory code to fit.

        The ``maps`` give the n(z), the band powers' windows and the shape noise, which is
        subtracted. Their ``pixel_window`` is divided out; set it false for maps that sample the
        sky at points. The same spectra of many ``mocks`` give a covariance. Maps without a record
        of their noise are refused, unless they are ``noiseless`` simulations.
        """
        return export.to_sacc(self._obj, maps, mocks, pixel_window, noiseless)

    def bias(
        self, contaminated: xr.DataArray, posterior: "Posterior", paired: bool = True
    ) -> xr.Dataset:
        """The ``tension`` and ``shift`` between the posteriors of two sets' mean summaries.

        The ``contaminated`` mocks are these clean ones, with the same noise, and a systematic.
        Two sets that have nothing in common need ``paired=False``.
        """
        from xhos.diagnostics.bias import bias

        return bias(self._obj, contaminated, posterior, paired)

    def safe_cut(
        self,
        contaminated: xr.DataArray,
        varied: xr.DataArray,
        parameters: Names,
        threshold: float = 0.3,
        channel: str | None = None,
        snr: bool = False,
        degrees_of_freedom: int = 1,
    ) -> "SafeCut":
        """The highest ℓmax at which a Fisher estimate of the systematic's shift is allowed.

        It slides over band powers and whole bands. Half of these clean mocks are read, and the
        result names the others, to confirm it on.

        Parameters
        ----------
        contaminated
            The same mocks, with the same noise, and the systematic.
        varied
            The same summary of the training set.
        parameters
            Those to fit. The shift is in all of them together.
        threshold
            The bias allowed, in σ.
        channel
            The one channel to cut; by default all are.
        snr
            Whether to choose among cuts in channel, band and ν instead.
        degrees_of_freedom
            The number with which ``threshold`` becomes a shift in posterior widths, however many
            parameters are fitted. 0.3σ allows 0.42 widths with one, and 1.52 with three.
        """
        from xhos.diagnostics.scale_cuts import safe_cut

        return safe_cut(
            self._obj, contaminated, varied, parameters, threshold, channel, snr, degrees_of_freedom
        )

    def survival(self, nz: xr.DataArray, z: Sequence[float] = (0.0, 0.1)) -> xr.DataArray:
        """Per nulled and cut band, the share left of a contaminant between the redshifts ``z``.

        It is the contaminant's signal-to-noise ratio in the kept channels, over that in all.
        """
        from xhos.diagnostics.survival import survival

        return survival(self._obj, nz, z)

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
        from xhos.diagnostics.draws import derive, require_unblinded

        require_unblinded(self._obj)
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
        """Coverage, offsets, widths and information gain for many mocks, with a ``verdict``.

        The verdict is "pass", "fail", "uninformative" or "inconclusive", and ``reason`` says why.
        Mocks from cosmologies that training saw are left out.
        """
        from xhos.diagnostics.calibration.calibration import calibration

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

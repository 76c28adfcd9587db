"""The ℓ1-norm and the joint ℓ1-norm that a Gaussian field with the maps' own spectra would give.

A band's covariance between channels is its filter's integral over their spectra, and for a Gaussian
field it fixes both statistics.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from xhos import checks, core
from xhos.core.pixels import UNSEEN_BELOW, require_finite
from xhos.maps import labels
from xhos.steps import step
from xhos.summaries.bands import Bands
from xhos.summaries.histograms import ALL_PIXELS, histogram, joint_histogram

#: Standard deviations that stand for infinity.
_FAR = 40.0


def _density(x: ArrayLike) -> np.ndarray:
    return np.exp(-np.square(x) / 2) / np.sqrt(2 * np.pi)


def _standard(edges: np.ndarray, spread: float, clamp: bool) -> np.ndarray:
    """The edges in standard deviations. With ``clamp`` the outer ones are infinite."""
    limits = (edges / max(spread, 1e-30)).clip(-_FAR, _FAR)
    return np.array([-_FAR, *limits[1:-1], _FAR]) if clamp else limits


def _weighted_cells(first: np.ndarray, second: np.ndarray, correlation: float) -> np.ndarray:
    """The integral of |x| over each cell of a grid, for unit normal x and y."""
    width = np.sqrt(max(1 - correlation**2, 1e-12))

    def integral(x: np.ndarray | float) -> np.ndarray:
        """Of x·φ(x)·P(y < each edge, given x), up to a constant."""
        below = special.ndtr((second - correlation * x) / width)
        other = special.ndtr((x - correlation * second) / width)
        return -_density(x) * below - correlation * _density(second) * other

    signed = np.sign(first)[:, None] * (integral(first[:, None]) - integral(0.0))
    return np.diff(np.diff(signed, axis=0), axis=1)


def _planes(block: np.ndarray, use: np.ndarray, sigma: np.ndarray) -> Iterator[tuple]:
    """Each sample's and band's position, its (channel, pixel) ν, and where that is observed."""
    bands = core.to_host(block)
    require_finite(not np.isinf(bands).any())
    for sample, band in np.ndindex(len(bands), len(use)):
        values = bands[sample, :, use[band]].reshape(len(sigma), -1)
        seen = values > UNSEEN_BELOW
        yield sample, band, np.where(seen, values, 0) / sigma[:, band, None], seen


def l1(
    block: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """The kernel for the (sample, channel, band, bin) ℓ1-norm."""
    out = np.zeros((len(block), *sigma.shape, edges.shape[-1] - 1))
    for sample, band, nu, seen in _planes(block, use, sigma):
        for channel, count in enumerate(seen.sum(axis=1)):
            spread = np.sqrt(nu[channel] @ nu[channel] / max(count, 1))
            limits = _standard(edges[channel, band], spread, clamp)
            below = np.sign(limits) * (_density(0) - _density(limits))  # ∫|x|φ from zero
            out[sample, channel, band] = count * spread * np.diff(below)
    return out


def joint_l1(
    block: np.ndarray, use: np.ndarray, edges: np.ndarray, sigma: np.ndarray, clamp: bool
) -> np.ndarray:
    """The kernel for the (sample, pair, band, bin, bin) joint ℓ1-norm."""
    pairs, bins = np.transpose(np.triu_indices(len(sigma), 1)), edges.shape[-1] - 1
    out = np.zeros((len(block), len(pairs), len(use), bins, bins))
    for sample, band, nu, seen in _planes(block, use, sigma):
        for position, pair in enumerate(pairs):
            both = nu[pair][:, seen[pair].all(axis=0)]
            moments = both @ both.T / max(both.shape[1], 1)
            spreads = np.sqrt(np.diag(moments))
            x, y = (_standard(edges[pair[side], band], spreads[side], clamp) for side in (0, 1))
            rho = moments[0, 1] / max(spreads.prod(), 1e-300)
            cells = _weighted_cells(x, y, rho), _weighted_cells(y, x, rho).T
            out[sample, position, band] = both.shape[1] / 2 * np.tensordot(spreads, cells, 1)
    return out


@step(takes="bands", gives="summary", bins=ALL_PIXELS)
def gaussian(
    bands: xr.DataArray,
    statistic: str = "l1",
    edges: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    outside: str = "clamp",
    coarse: bool = False,
) -> xr.DataArray:
    """The ℓ1-norm or joint ℓ1-norm that a Gaussian field with each map's own spectra would give.

    It is the integral of |ν|, or of ½(|ν_i| + |ν_j|), over each bin of a normal distribution with
    the band's own second moments, times the number of observed pixels. Where the measured statistic
    differs from it, the map holds more than its spectra tell.

    Parameters
    ----------
    statistic : {"l1", "joint_l1"}, default "l1"
        The statistic to predict.
    edges : array_like or xarray.DataArray, optional
        Bin edges in ν: one list, one per band, or the result of ``freeze_edges``. By default they
        are those of the statistic.
    sigma : float, array_like or xarray.DataArray, optional
        The σ of ν = w/σ, in the maps' units: one number, one per band, or a DataArray over channel
        and band. By default it follows from the recorded noise.
    outside : {"clamp", "drop"}, default "clamp"
        Whether values beyond the edges join the outer bins, or are left out.
    coarse : bool, default False
        Whether to read the coarse map too. It holds the map's mean, which no survey observes.

    Returns
    -------
    xarray.DataArray
        Sums over (…, channel, band, snr), or (…, pair, band, snr_i, snr_j) for "joint_l1".

    Examples
    --------
    Shape noise is Gaussian, so its ℓ1-norm is the one predicted.

    >>> import numpy as np, xhos
    >>> maps = xhos.flat_maps(np.zeros((64, 64), "f4"), pixel_arcmin=5)
    >>> bands = maps.hos.add_noise(sigma_e=0.26, n_gal=10, seed=1).hos.starlet(3)
    >>> ratio = bands.hos.l1().sum() / bands.hos.gaussian().sum()
    >>> round(ratio.item(), 1)
    1.0
    """
    checks.choice("statistic", statistic, ("l1", "joint_l1"))
    read = Bands.of(bands, f"gaussian_{statistic}", sigma, coarse)
    if statistic == "l1":
        summary = histogram(read, l1, edges, outside)
    else:
        summary = joint_histogram(read, joint_l1, edges, outside)
    return labels.assign(summary, {"statistic": labels.text(statistic)})

"""Lensing kernels, and the BNT matrix that nulls their low-redshift ends."""

from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.distributions import checked_nz
from xhos.cosmology.models import FIDUCIAL, model

HUBBLE_DISTANCE = 2997.92458  # Mpc/h


def quadrature(z: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The redshifts above zero, and the (channel, z) share of sources that each stands for."""
    widths = np.diff(np.concatenate([z[:1], (z[1:] + z[:-1]) / 2, z[-1:]]))
    shares = (n * widths)[:, z > 0]
    return z[z > 0], shares / shares.sum(axis=1, keepdims=True)


def efficiency(shares: np.ndarray, sources: np.ndarray, lenses: np.ndarray) -> np.ndarray:
    """The mean of 1 − χ_lens/χ_source over the sources behind each lens, from their distances."""
    return shares @ np.clip(1 - lenses / sources[:, None], 0, None)


def strength(cosmology: Any, lens_z: np.ndarray) -> np.ndarray:
    """The factor of a lensing kernel that does not depend on the sources, per Mpc."""
    constant = 1.5 * cosmology["Omega_m"] * (cosmology["h"] / HUBBLE_DISTANCE) ** 2
    return constant * cosmology.comoving_radial_distance(1 / (1 + lens_z)) * (1 + lens_z)


def kernels(cosmology: Any, z: np.ndarray, n: np.ndarray, lens_z: np.ndarray) -> np.ndarray:
    """The (channel, lens) weight q in κ = ∫ q·δ dχ, per Mpc."""
    z, shares = quadrature(z, n)
    sources, lenses = (cosmology.comoving_radial_distance(1 / (1 + at)) for at in (z, lens_z))
    return strength(cosmology, lens_z) * efficiency(shares, sources, lenses)


def bnt_matrix(nz: xr.DataArray, Om: float = FIDUCIAL["Om"], w0: float = -1.0) -> xr.DataArray:
    """The BNT matrix (Bernardeau, Nishimichi & Taruya 2014) over (channel, input).

    ``nz`` is (channel, z), with bins in order of redshift; its normalisation does not matter.
    """
    nz = checked_nz(nz)
    labels = nz["channel"].values
    z, shares = quadrature(nz["z"].values, nz.values)
    means = shares @ z
    if (np.diff(means) <= 1e-6).any():
        found = (f"{label}: {mean:.3f}" for label, mean in zip(labels, means, strict=True))
        raise InputError(
            "BNT needs distinct source bins in order of increasing redshift, but their mean "
            f"redshifts are {checks.listing(found)}. Reorder the bins with .sel(channel=[...])."
        )
    parameters = {"Om": checks.number("Om", Om, 0.05, 1), "w0": checks.number("w0", w0, -3, -0.1)}
    nearness = shares @ (1 / model(parameters).comoving_radial_distance(1 / (1 + z)))

    matrix = np.eye(len(labels))
    matrix[1:2, 0] = -1
    for k in range(2, len(labels)):
        far = (nearness[k - 1] - nearness[k]) / (nearness[k - 2] - nearness[k - 1])
        matrix[k, k - 2 : k] = far, -1 - far
    return xr.DataArray(matrix, {"channel": labels, "input": labels}, name="bnt")

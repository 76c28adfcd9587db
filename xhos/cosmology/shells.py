"""Matter shells: their lensing weights and Limber spectra, with or without baryons."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xhos.cosmology.lensing import kernels
from xhos.cosmology.models import FIDUCIAL, model

#: The power to which Schneider & Teyssier's (2015) boost is raised so that, like CosmoGrid's
#: baryons, it lowers the deepest default bin's noisy C_ℓ by 1.5% at ℓ = 1000 (σ_e 0.26, n 6.75).
COSMOGRID_BARYONS = 0.56
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class Shells:
    """κ = ``weights`` @ δ, for independent shells whose contrasts δ have (shell, ℓ) ``spectra``."""

    weights: np.ndarray
    spectra: np.ndarray


def shell_edges(z: np.ndarray, n: np.ndarray, count: int) -> np.ndarray:
    """Redshifts that bound ``count`` shells, thin where the lensing efficiency changes fast."""
    cosmology = model(FIDUCIAL)
    lens_z = np.linspace(0, z[-1], 1001)[1:]
    q = np.abs(kernels(cosmology, z, n, lens_z))
    q /= q.max(axis=1, keepdims=True)
    density = np.sqrt(q.mean(axis=0)) / (1 + lens_z) ** 2
    reach = np.concatenate([[0], np.cumsum(density * (q.max(axis=0) > 0.01))])
    last = reach.argmax()
    return np.interp(np.linspace(0, reach[last], count + 1), reach[: last + 1], [0, *lens_z[:last]])


def shells(
    parameters: Mapping[str, float],
    z: np.ndarray,
    n: np.ndarray,
    edges: np.ndarray,
    ell: np.ndarray,
    baryons: float,
) -> Shells:
    """The shells between ``edges`` for one cosmology; ``baryons`` is 1 for CosmoGrid's strength."""
    import pyccl

    cosmology = model(parameters)
    half_widths = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + half_widths * (1 + _NODES)
    a = 1 / (1 + nodes.ravel())
    chi = cosmology.comoving_radial_distance(a)
    dchi_dz = pyccl.physical_constants.CLIGHT_HMPC / cosmology["h"] / cosmology.h_over_h0(a)
    dchi = (half_widths * _WEIGHTS).ravel() * dchi_dz

    def per_shell(values: np.ndarray) -> np.ndarray:
        return (values * dchi).reshape(len(values), *nodes.shape).sum(axis=-1)

    power = np.empty((len(ell), len(a)))
    for i, k in enumerate((ell + 0.5) / chi[:, None]):
        power[:, i] = cosmology.nonlin_matter_power(k, a[i])
        if baryons:
            boost = pyccl.BaryonsSchneider15().boost_factor(cosmology, k, a[i])
            power[:, i] *= boost ** (baryons * COSMOGRID_BARYONS)

    # A shell's contrast weights its matter by χ/a, the factor that all lensing kernels share.
    profile = (chi / a)[None]
    spectra = per_shell(power * (profile / chi) ** 2) / per_shell(profile) ** 2
    return Shells(per_shell(kernels(cosmology, z, n, nodes.ravel())), spectra.T)

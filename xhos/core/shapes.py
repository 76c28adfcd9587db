"""From a back end's sums to densities, band powers, Minkowski functionals and moments."""

import numpy as np

#: The variances, skewnesses and kurtoses of Munshi et al. (2012), named as in LensTools.
MOMENTS = ("sigma0", "sigma1", "S0", "S1", "S2", "K0", "K1", "K2", "K3")
FUNCTIONALS = ("V0", "V1", "V2")


def density(counts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(…, bin) counts as a probability density over the pixels counted."""
    return counts / counts.sum(axis=-1, keepdims=True).clip(1) / np.diff(edges)


def unmixed(powers: np.ndarray, unmixing: np.ndarray | None) -> np.ndarray:
    """(sample, pair, bin) band powers times each pair's matrix, if there is one."""
    if unmixing is None:
        return powers
    return np.einsum("pab,spb->spa", unmixing, powers).astype(powers.dtype)


def halved(edges: np.ndarray) -> np.ndarray:
    """``edges`` with the bins' midpoints between them."""
    doubled = edges.repeat(2, axis=-1)
    return (doubled[..., :-1] + doubled[..., 1:]) / 2


def functionals(sums: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(…, functional, bin) from (…, slot, 3) sums of 1, the slope and slope × curvature.

    The slots are: below the edges, the two halves of each bin, and above the edges.
    """
    above = sums[..., ::-1, 0].cumsum(axis=-1)[..., ::-1]
    per_bin = (sums[..., 1:-1:2, 1:] + sums[..., 2:-1:2, 1:]) / np.diff(edges)[..., None]
    values = [above[..., 2:-1:2], per_bin[..., 0] / 4, per_bin[..., 1] / (2 * np.pi)]
    return np.stack(values, axis=-2) / above[..., :1, None].clip(1)


def moments(sums: np.ndarray) -> np.ndarray:
    """(…, moment) from the sums of 1, ν, ν², |∇ν|² and the seven higher products."""
    means = sums[..., 1:] / sums[..., :1].clip(1)
    means[..., 1] = np.sqrt((means[..., 1] - means[..., 0] ** 2).clip(0))
    means[..., 2] = np.sqrt(means[..., 2])
    return means[..., 1:]

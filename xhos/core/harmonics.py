"""Spherical harmonic transforms of RING maps, by ducc0, which releases the GIL."""

from functools import lru_cache

import numpy as np

#: ducc0's description of the rings to transform.
Rings = dict[str, np.ndarray]


@lru_cache(maxsize=4)
def _rings(nside: int) -> Rings:
    import ducc0

    return ducc0.healpix.Healpix_Base(nside, "RING").sht_info()


@lru_cache(maxsize=8)
def multipoles(lmax: int) -> np.ndarray:
    """Each coefficient's ℓ, in healpy's layout."""
    return np.triu_indices(lmax + 1)[1].astype(np.int32)


def cross_power(first: np.ndarray, second: np.ndarray, lmax: int) -> np.ndarray:
    """The mean of Re(a·b*) over m, for each ℓ."""
    products = first.real * second.real + first.imag * second.imag
    sums = 2 * np.bincount(multipoles(lmax), products) - products[: lmax + 1]
    return sums / (2 * np.arange(lmax + 1) + 1)


class Transform:
    """Transforms up to ``lmax``. Rings without an ``observed`` pixel are skipped."""

    def __init__(self, nside: int, lmax: int, observed: np.ndarray | None = None) -> None:
        self.lmax, self._cells, self._all = lmax, 12 * nside**2, _rings(nside)
        self._rings = self._all
        if observed is not None and observed.any():
            used = np.logical_or.reduceat(observed, self._all["ringstart"].astype(int))
            self._rings = {name: values[used] for name, values in self._all.items()}
        m = np.arange(lmax + 1, dtype=np.uint64)
        self._starts = m * (np.uint64(2 * lmax + 1) - m) // np.uint64(2)

    def _adjoint(self, plane: np.ndarray, rings: Rings) -> np.ndarray:
        import ducc0

        alm = ducc0.sht.adjoint_synthesis(map=plane[None], lmax=self.lmax, spin=0, **rings)[0]
        alm *= 4 * np.pi / self._cells
        return alm

    def _onto(self, out: np.ndarray, alm: np.ndarray, lmax: int, rings: Rings) -> np.ndarray:
        import ducc0

        layout = {"lmax": lmax, "mmax": lmax, "mstart": self._starts[: lmax + 1]}
        ducc0.sht.synthesis(alm=alm[None], map=out[None], spin=0, **layout, **rings)
        return out

    def analysis(self, plane: np.ndarray, iterations: int = 0) -> np.ndarray:
        """The coefficients of a map that is zero where unobserved. Iterations are healpy's."""
        alm = self._adjoint(plane, self._rings)
        for _ in range(iterations):
            residual = plane - self._onto(np.empty_like(plane), alm, self.lmax, self._all)
            alm += self._adjoint(residual, self._all)
        return alm

    def synthesis(
        self, alm: np.ndarray, out: np.ndarray, gains: np.ndarray | None = None
    ) -> np.ndarray:
        """Write the map of ``alm`` times ``gains``, which end where they reach zero, to ``out``."""
        if gains is None:
            return self._onto(out, alm, self.lmax, self._rings)
        padded = np.zeros(self.lmax + 1, out.dtype)
        padded[: len(gains)] = gains
        return self._onto(out, alm * padded[multipoles(self.lmax)], len(gains) - 1, self._rings)

    def shear(self, alm: np.ndarray, out: np.ndarray) -> None:
        """Write the (2, cell) shear of a convergence's ``alm``, for axes east and north."""
        import ducc0

        potential = alm * shear_gains(self.lmax).astype(out.dtype)[multipoles(self.lmax)]
        ducc0.sht.synthesis(
            alm=potential[None], map=out, lmax=self.lmax, spin=2, mode="GRAD_ONLY", **self._rings
        )

    def convergence(self, shear: np.ndarray) -> np.ndarray:
        """The coefficients of the E and the B mode of a shear that is zero where unobserved."""
        import ducc0

        alm = ducc0.sht.adjoint_synthesis(map=shear, lmax=self.lmax, spin=2, **self._rings)
        gains = shear_gains(self.lmax)
        gains = np.divide(4 * np.pi / self._cells, gains, out=0 * gains, where=gains != 0)
        return alm * gains.astype(shear.dtype)[multipoles(self.lmax)]


def shear_gains(lmax: int) -> np.ndarray:
    """Negative, since ducc0's axes point south and east, a quarter turn from east and north."""
    ell = np.arange(lmax + 1.0).clip(1)
    return -np.sqrt((ell + 2) * (ell - 1) / (ell * (ell + 1)))


def smoothing(nside: int, level: int) -> np.ndarray:
    """The starlet's low-pass filter φ at ``level``, from ℓ = 0 until it vanishes."""
    x = np.arange(-(-3 * nside // 2**level)) * 2 ** (level + 1) / (3 * nside)
    return ((2 - x) ** 3 - 4 * (1 - x).clip(0) ** 3) / 4


def pixel_window(ell: np.ndarray, nside: int) -> np.ndarray:
    """HEALPix's pixel window, as the mean over directions for a square of the same area.

    It is right to 0.3% at ℓ = 2·nside, and to 1.5% at 3·nside.
    """
    stretch = 1.035  # the pixels are rhombi, and so this much wider than squares in the mean
    angles = (np.arange(8)[:, None] + 0.5) * np.pi / 32
    cycles = np.sqrt(ell * (ell + 1.0) * np.pi / 3) / nside / (2 * np.pi) * stretch
    squares = (np.sinc(cycles * np.cos(angles)) * np.sinc(cycles * np.sin(angles))) ** 2
    return np.sqrt(squares.mean(axis=0))

"""Estimators of band powers under a mask, for a convergence and for a shear."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from xhos import core
from xhos.checks import InputError
from xhos.core import rings
from xhos.core.harmonics import Transform, cross_power, shear_gains
from xhos.core.pixels import UNSEEN_BELOW, require_finite
from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.record import Keyed
from xhos.maps.shear import projections
from xhos.summaries import borders, coupling
from xhos.summaries.modes import Modes, flat_modes

#: A shear's spectra. EB is the E mode of a pair's first channel with the B mode of its second.
SHEAR_MODES = ("EE", "EB", "BB")

Kernel = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Estimator:
    """Band powers under ``window``, the declared mask. A map with more holes gets its own.

    Called on (sample, channel, y, x) maps, it gives (sample, pair i ≤ j, bin).
    """

    grid: Flat | Healpix
    channels: int
    window: np.ndarray | None
    edges: tuple[float, ...]
    decouple: bool
    iterations: int
    keep_mean: bool
    lmax: int | None
    periodic: bool

    def _per_pair(self, matrices: np.ndarray) -> np.ndarray:
        return np.broadcast_to(matrices, (math.comb(self.channels + 1, 2), *matrices.shape[1:]))

    def _in_rings(self, window: np.ndarray | None) -> np.ndarray | None:
        return None if window is None else self.grid.canonical(window[:, 0])

    def guard_lmax(self, grid: Healpix, window: np.ndarray | None) -> int:
        """The highest multipole that the guard bins reach."""
        edges = tuple(map(int, self.edges))
        least, in_rings = coupling.least_lmax(edges, grid.nside), self._in_rings(window)
        if in_rings is None or not self.decouple:
            return least
        if self.lmax is not None:
            return max(self.lmax, least)
        return coupling.needed_lmax(Keyed(in_rings), grid.nside, edges)

    def on_sphere(
        self, grid: Healpix, window: np.ndarray | None, sign: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """``coupling.on_sphere`` for every pair."""
        in_rings = self._in_rings(window)
        binning, windows = coupling.on_sphere(
            None if in_rings is None else Keyed(in_rings),
            grid.nside,
            tuple(map(int, self.edges)),
            self.guard_lmax(grid, window),
            self.iterations,
            self.decouple,
            sign,
        )
        return self._per_pair(binning), self._per_pair(windows)

    def on_plane(self, modes: Modes, window: np.ndarray, turns: Keyed | None = None) -> np.ndarray:
        """``coupling.on_plane`` for every pair, and for the bins that were asked for."""
        unmixing = coupling.on_plane(Keyed(window), modes.bins, modes.weights, self.decouple, turns)
        return self._per_pair(unmixing[:, : len(modes.counts)])

    def kernel(self, window: np.ndarray | None) -> Kernel:
        """The function from maps with this mask to their band powers."""
        if isinstance(self.grid, Healpix):
            return partial(
                core.run,
                "sphere_spectra",
                window=self._in_rings(window),
                binning=self.on_sphere(self.grid, window)[0],
                iterations=self.iterations,
                keep_mean=self.keep_mean,
                nested=self.grid.nested,
            )
        modes = flat_modes(self.grid, self.edges, window is not None)
        run = partial(core.run, "spectra", **modes.settings)
        if window is None:
            return run
        return partial(run, window=window, unmixing=self.on_plane(modes, window))

    def _autos(self, powers: np.ndarray) -> np.ndarray:
        """Each (sample, channel)'s whole power in each bin."""
        return powers[:, np.equal(*np.triu_indices(self.channels))]

    def _powers(self, block: np.ndarray, window: np.ndarray | None) -> np.ndarray:
        kernel = self.kernel(window)
        powers = kernel(block)
        if isinstance(self.grid, Flat) and not self.periodic:
            borders.require_joined(
                block,
                window,
                self._autos(powers),
                lambda maps: self._autos(kernel(maps)),
                self.grid,
                flat_modes(self.grid, self.edges, False),
                np.array(self.edges),
            )
        return powers

    def __call__(self, block: np.ndarray) -> np.ndarray:
        seen = block > UNSEEN_BELOW
        if block.ndim == 5:  # a shear needs both of its components
            seen = seen[:, :, 0] & seen[:, :, 1]
        window = np.ones((1, 1, 1), bool) if self.window is None else self.window
        declared = np.count_nonzero(window) * (math.prod(seen.shape[1:]) // window.size)
        if np.count_nonzero(seen) == declared * len(block):
            return self._powers(block, self.window)
        require_finite(not np.isinf(block).any())
        powers = []
        for row, observed in enumerate(core.to_host(seen)):
            if not observed.any(axis=(1, 2)).all():
                raise InputError(
                    "A channel of one map is wholly masked, and has no spectrum. Drop it."
                )
            if (observed == observed[0]).all():
                observed = observed[:1]
            powers.append(self._powers(block[row : row + 1], observed * window))
        return np.concatenate(powers)


@dataclass(frozen=True)
class ShearEstimator(Estimator):
    """The same from (sample, channel, component, y, x) to (sample, pair, mode, bin).

    A mask mixes E and B, but EE + BB and EB − BE each couple as one spectrum does, and so do
    EE − BB and EB + BE. ``handedness`` is −1 for flat maps that are stored mirrored.
    """

    handedness: float = 1

    def _autos(self, powers: np.ndarray) -> np.ndarray:
        ee, _, bb = np.moveaxis(super()._autos(powers), 2, 0)
        return ee + bb

    def turns(self, grid: Flat) -> Keyed:
        """The cosine and the sine of four times each flat mode's angle."""
        cosine, sine = projections(grid, self.handedness)
        return Keyed(np.array([cosine**2 - sine**2, 2 * cosine * sine]))

    def kernel(self, window: np.ndarray | None) -> Kernel:
        if isinstance(self.grid, Healpix):
            sums, differences = (self.on_sphere(self.grid, window, sign)[0] for sign in (1, -1))
            pseudo = partial(_on_sphere, self.grid, self._in_rings(window), sums.shape[-1] - 1)
            return partial(_decoupled, pseudo, sums, differences)

        modes = flat_modes(self.grid, self.edges, window is not None)
        cosine, sine = projections(self.grid, self.handedness)
        pseudo = partial(_on_plane, np.array([[cosine, sine], [-sine, cosine]]), modes, window)
        if window is None:
            unchanged = self._per_pair(np.eye(len(modes.counts))[None])
            return partial(_decoupled, pseudo, unchanged, unchanged)
        matrices = self.on_plane(modes, window), self.on_plane(modes, window, self.turns(self.grid))
        return partial(_decoupled, pseudo, *matrices)


def _decoupled(
    pseudo: Kernel, sums: np.ndarray, differences: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """EE, EB and BB, from the (sample, pair, E or B, E or B, …) ``pseudo``-spectra of ``block``."""
    (ee, eb), (be, bb) = np.moveaxis(pseudo(block), (2, 3), (0, 1))
    ee_plus_bb, eb_less_be = np.einsum("pbl,kspl->kspb", sums, [ee + bb, eb - be])
    ee_less_bb, eb_plus_be = np.einsum("pbl,kspl->kspb", differences, [ee - bb, eb + be])
    twice = ee_plus_bb + ee_less_bb, eb_plus_be + eb_less_be, ee_plus_bb - ee_less_bb
    return (np.stack(twice, axis=2) / 2).astype(np.result_type(block.dtype, np.float32))


def _on_plane(
    rotation: np.ndarray, modes: Modes, window: np.ndarray | None, block: np.ndarray
) -> np.ndarray:
    """Binned pseudo-spectra of a flat shear, over the pixels that both channels observe."""
    count, channels, _, ny, nx = block.shape
    centred = core.run("demean", block, fill=0.0)
    if window is not None:
        centred = core.run("weigh", centred, gains=window[:, None].astype(np.float32))
    e_and_b = core.run("fourier_mix", centred, gains=rotation).reshape(count, 2 * channels, ny, nx)
    powers = core.run("spectra", e_and_b, **modes.settings)

    position = np.zeros((2 * channels, 2 * channels), int)
    position[np.triu_indices(2 * channels)] = np.arange(powers.shape[1])
    position = np.maximum(position, position.T).reshape(channels, 2, channels, 2)
    first, second = np.triu_indices(channels)
    powers = powers[:, position[first, :, second]]
    if window is None:
        return powers
    seen = np.broadcast_to(window > 0, (channels, ny, nx))
    shared = np.array([np.mean(seen[i] & seen[j]) for i, j in zip(first, second, strict=True)])
    return powers / shared[:, None, None, None]


def _on_sphere(
    grid: Healpix, window: np.ndarray | None, lmax: int, block: np.ndarray
) -> np.ndarray:
    """Pseudo-spectra of a HEALPix shear at each multipole. The transforms run on the host."""
    block = core.to_host(block)
    require_finite(not np.isinf(block).any())
    powers = []
    for sample in block[..., 0, :]:
        alms = []
        for channel, shear in enumerate(rings.in_rings(sample, grid.nested)):
            weights = np.ones(1, bool) if window is None else window[channel % len(window)]
            transform = Transform(grid.nside, lmax, None if window is None else weights > 0)
            alms.append(transform.convergence(np.where(weights > 0, shear, 0) * weights))
        pairs = itertools.combinations_with_replacement(alms, 2)
        powers.append([[[cross_power(a, b, lmax) for b in j] for a in i] for i, j in pairs])
    return np.array(powers) * shear_gains(lmax) ** 2

"""A bank of isotropic filters on flat maps."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.fft

from xhos.core import cosines
from xhos.core.cpu.linear import demean
from xhos.core.cpu.memory import aligned
from xhos.core.pixels import UNSEEN_BELOW

#: Above this side the FFT is the faster way to the cosine basis.
MATRIX_SIDE = 1024
#: Pixels filtered at a time, which then stay in the second-level cache.
RUN = 2**15


def _by_fft(maps: np.ndarray, filters: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    modes = scipy.fft.dctn(maps, axes=(-2, -1), norm="ortho")
    for gains in filters:
        kept = modes[..., : gains.shape[0], : gains.shape[1]] * gains.astype(maps.dtype)
        kept = scipy.fft.idct(kept, n=maps.shape[-2], axis=-2, norm="ortho")
        yield scipy.fft.idct(kept, n=maps.shape[-1], norm="ortho")


def filter_bank(maps: np.ndarray, filters: Sequence[np.ndarray]) -> np.ndarray:
    """(…, band, y, x): the differences of ever smoother maps, then the last with the mean."""
    *leading, ny, nx = maps.shape
    planes, step = maps.reshape(-1, ny, nx), max(RUN // (ny * nx), 1)
    out = aligned((len(planes), len(filters) + 1, ny, nx), maps.dtype)
    smoothed = cosines.smoothed if max(ny, nx) <= MATRIX_SIDE else _by_fft
    for start in range(0, len(planes), step):
        some, bands = planes[start : start + step], out[start : start + step]
        fine = centred = demean(some, fill=0.0)
        for level, smooth in enumerate(smoothed(centred, filters)):
            np.subtract(fine, smooth, out=bands[:, level])
            fine = smooth
        np.add(some - centred, fine, out=bands[:, -1])
        if not some.min() > UNSEEN_BELOW:
            np.copyto(bands, np.nan, where=~(some > UNSEEN_BELOW)[:, None])
    return out.reshape(*leading, *out.shape[1:])

"""The definitions in plain float64 NumPy, sharing no code with xhos."""

import itertools

import numpy as np


def starlet(image, bands=4, border="reflect"):
    fine, out = np.asarray(image, float), []
    ny, nx = fine.shape
    taps = np.array([1, 4, 6, 4, 1]) / 16
    for j in range(bands):
        step = 2**j
        padded = np.pad(fine, 2 * step, border)
        smooth = sum(
            taps[a] * taps[b] * padded[a * step : a * step + ny, b * step : b * step + nx]
            for a in range(5)
            for b in range(5)
        )
        out.append(fine - smooth)
        fine = smooth
    return np.array([*out, fine])


def bin_of(nu, edges, clamp):
    """Each value's bin, or −1 where it counts in none."""
    index = np.searchsorted(edges, nu, side="right") - 1
    if clamp:
        index = index.clip(0, len(edges) - 2)
    return np.where(np.isnan(nu) | (index > len(edges) - 2), -1, index)


def l1(nu, edges, clamp=True):
    index = bin_of(nu, edges, clamp)
    return np.array([np.abs(nu[index == k]).sum() for k in range(len(edges) - 1)])


def peaks(nu, edges, clamp=True):
    windows = np.lib.stride_tricks.sliding_window_view(nu, (3, 3)).reshape(-1, 9)
    centres = windows[:, 4]
    index = bin_of(centres[centres > np.delete(windows, 4, axis=1).max(axis=1)], edges, clamp)
    return np.bincount(index[index >= 0], minlength=len(edges) - 1)


def joint_l1(first, second, edges_i, edges_j, clamp=True):
    i, j = bin_of(first, edges_i, clamp), bin_of(second, edges_j, clamp)
    out = np.zeros((len(edges_i) - 1, len(edges_j) - 1))
    for a, b in itertools.product(*map(range, out.shape)):
        out[a, b] = (np.abs(first) + np.abs(second))[(i == a) & (j == b)].sum() / 2
    return out


def multipoles(shape, pixel_arcmin):
    ly, lx = (2 * np.pi * np.fft.fftfreq(n, np.radians(pixel_arcmin / 60)) for n in shape)
    return np.hypot(ly[:, None], lx)


def cl(first, second, pixel_arcmin, edges):
    a, b = (np.fft.fft2(np.asarray(image, float)) for image in (first, second))
    power = (a * b.conj()).real * np.radians(pixel_arcmin / 60) ** 2 / first.size
    ell = multipoles(first.shape, pixel_arcmin)
    return np.array(
        [power[(ell >= lo) & (ell < hi)].mean() for lo, hi in itertools.pairwise(edges)]
    )


def assert_close(actual, expected, tolerance=1e-5):
    """Equal to within ``tolerance`` of the largest value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected))
    )

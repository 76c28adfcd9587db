"""The CPU back end. Every function takes C-contiguous float32 or float64 arrays."""

from xhos.core.cpu.bank import filter_bank
from xhos.core.cpu.cross import convolutions, products
from xhos.core.cpu.histograms import counts, l1, minima, pdf, peaks
from xhos.core.cpu.joint import joint_l1
from xhos.core.cpu.linear import demean, mask, mix, rebin, weigh
from xhos.core.cpu.noise import add_noise, normals, shaped_noise
from xhos.core.cpu.shapes import minkowski, moments
from xhos.core.cpu.shear import fourier_mix, sphere_convergence, sphere_shear
from xhos.core.cpu.spectra import spectra
from xhos.core.cpu.sphere import (
    patches,
    sphere_bank,
    sphere_extrema,
    sphere_spectra,
)
from xhos.core.cpu.starlet import starlet

__all__ = [
    "add_noise",
    "convolutions",
    "counts",
    "demean",
    "filter_bank",
    "fourier_mix",
    "joint_l1",
    "l1",
    "mask",
    "minima",
    "minkowski",
    "mix",
    "moments",
    "normals",
    "patches",
    "pdf",
    "peaks",
    "products",
    "rebin",
    "shaped_noise",
    "spectra",
    "sphere_bank",
    "sphere_convergence",
    "sphere_extrema",
    "sphere_shear",
    "sphere_spectra",
    "starlet",
    "weigh",
]

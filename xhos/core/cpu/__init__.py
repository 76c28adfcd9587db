"""The CPU back end. Every function takes C-contiguous float32 or float64 arrays."""

from xhos.core.cpu.bank import filter_bank
from xhos.core.cpu.cross import convolutions, products
from xhos.core.cpu.histograms import counts, l1, minima, pdf, peaks
from xhos.core.cpu.joint import joint_l1
from xhos.core.cpu.linear import demean, mask, mix, rebin
from xhos.core.cpu.noise import add_noise, normals
from xhos.core.cpu.shapes import minkowski, moments
from xhos.core.cpu.spectra import spectra
from xhos.core.cpu.sphere import (
    nested_noise,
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
    "joint_l1",
    "l1",
    "mask",
    "minima",
    "minkowski",
    "mix",
    "moments",
    "nested_noise",
    "normals",
    "patches",
    "pdf",
    "peaks",
    "products",
    "rebin",
    "spectra",
    "sphere_bank",
    "sphere_extrema",
    "sphere_spectra",
    "starlet",
]

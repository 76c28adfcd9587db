"""The CUDA back end: the CPU back end's functions, on CuPy arrays.

Maps and bands stay on the GPU, and summaries come back as NumPy arrays.
"""

from xhos.core.cuda import device
from xhos.core.cuda.maps import add_noise, convolutions, demean, mask, mix, products, rebin, starlet
from xhos.core.cuda.sphere import (
    nested_noise,
    patches,
    sphere_extrema,
    sphere_spectra,
    sphere_starlet,
)
from xhos.core.cuda.summaries import (
    counts,
    joint_l1,
    l1,
    minima,
    minkowski,
    moments,
    pdf,
    peaks,
    spectra,
)

__all__ = [
    "add_noise",
    "convolutions",
    "counts",
    "demean",
    "device",
    "joint_l1",
    "l1",
    "mask",
    "minima",
    "minkowski",
    "mix",
    "moments",
    "nested_noise",
    "patches",
    "pdf",
    "peaks",
    "products",
    "rebin",
    "spectra",
    "sphere_extrema",
    "sphere_spectra",
    "sphere_starlet",
    "starlet",
]

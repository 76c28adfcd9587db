"""The CUDA back end: the CPU back end's functions, on CuPy arrays.

Maps and bands stay on the GPU, and summaries come back as NumPy arrays.
"""

from xhos.core.cuda import device
from xhos.core.cuda.maps import (
    add_noise,
    convolutions,
    demean,
    filter_bank,
    fourier_mix,
    mask,
    mix,
    products,
    rebin,
    shaped_noise,
    starlet,
    weigh,
)
from xhos.core.cuda.sphere import (
    patches,
    sphere_bank,
    sphere_convergence,
    sphere_extrema,
    sphere_shear,
    sphere_spectra,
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
    "filter_bank",
    "fourier_mix",
    "joint_l1",
    "l1",
    "mask",
    "minima",
    "minkowski",
    "mix",
    "moments",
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

"""The CUDA back end: the CPU back end's functions, on CuPy arrays.

Maps and bands stay on the GPU, and summaries come back as NumPy arrays.
"""

from xhos.core.cuda import device
from xhos.core.cuda.maps import (
    add_noise,
    convolutions,
    demean,
    filter_bank,
    mask,
    mix,
    products,
    rebin,
    starlet,
)
from xhos.core.cuda.sphere import (
    nested_noise,
    patches,
    sphere_bank,
    sphere_extrema,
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
    "sphere_bank",
    "sphere_extrema",
    "sphere_spectra",
    "starlet",
]

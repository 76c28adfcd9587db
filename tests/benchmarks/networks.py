"""The time to sample many mocks, and the memory that training on maps takes.

Run as ``python tests/benchmarks/networks.py sampling`` or ``… memory``.
"""

import resource
import sys
import time

import intake
import numpy as np
import xarray as xr

import xhos  # noqa: F401

NAMES = ["Om", "s8", "w0"]


def sampling():
    """9,000 mocks as wide as the joint ℓ1-norm. The time does not depend on what was learned."""
    rng = np.random.default_rng(0)
    theta = rng.random((9000, 3))
    values = theta @ rng.standard_normal((3, 2400)) + 10 * rng.standard_normal((9000, 2400))
    coords = {name: ("sample", column) for name, column in zip(NAMES, theta.T, strict=True)}
    x = xr.DataArray(values.astype(np.float32), coords, ("sample", "feature"))
    for flow in ("maf", "realnvp", "spline"):
        posterior = x.hos.fit(NAMES, flow=flow, max_steps=100)
        start = time.perf_counter()
        posterior.sample(x, 1000)
        print(f"{flow}: {time.perf_counter() - start:.0f} s for 9,000 × 1,000 draws", flush=True)


def memory():
    """A suite of the published size, 33 GB, for long enough that the window of maps turns over."""
    maps = intake.cat.xhos.lognormal_patches(cosmologies=899, realisations=360).read()
    steps = 1500
    start = time.perf_counter()
    maps.hos.fit(NAMES, prepare=lambda m: m.hos.add_noise(0.26, 10, 1), max_steps=steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{peak:.2f} GB, {time.perf_counter() - start:.0f} s with {steps} steps")


if __name__ == "__main__":
    {"sampling": sampling, "memory": memory}[sys.argv[1]]()

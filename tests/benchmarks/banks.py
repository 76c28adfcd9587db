"""What the filter bank and the all-bin statistic cost, as ratios in one run on one thread.

Run as ``OPENBLAS_NUM_THREADS=1 python tests/benchmarks/banks.py``.
"""

import dask
import numpy as np
from kernels import seconds

import xhos

EDGES = {"l1": np.linspace(-5, 5, 41), "joint_l1": np.linspace(-5, 5, 11)}


def compare(name, maps):
    maps = maps.hos.add_noise(0.26, 10, seed=1)
    bands = maps.hos.starlet()
    bands = bands.copy(data=bands.values).hos.chunk() if len(maps) > 1 else bands
    maps = maps.hos.chunk() if len(maps) > 1 else maps
    starlet, bank, joint, all_bins = seconds(
        lambda: maps.hos.starlet(4)[..., 0].values,
        lambda: maps.hos.filter_bank(bands=8)[..., 0].values,
        lambda: bands.hos.joint_l1(EDGES["joint_l1"]).values,
        lambda: bands.hos.directions().hos.l1(EDGES["l1"]).values,
    )
    print(
        f"{name:18} √2 bank over starlet, per band: {bank / 8 / (starlet / 4):4.1f}×   "
        f"directions and ℓ1 over joint ℓ1: {all_bins / joint:4.2f}×"
    )


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    for shape in [(256, 4, 80, 80), (64, 13, 80, 80), (1, 4, 512, 512), (1, 4, 2048, 2048)]:
        compare(" × ".join(map(str, shape[1:])), xhos.flat_maps(np.zeros(shape, "f4"), 7.5))
    compare("4 × nside 256", xhos.healpix_maps(np.zeros((1, 4, 12 * 256**2), "f4"), "ring"))

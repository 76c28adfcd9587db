import os
import subprocess
import sys

PROGRAM = """
import hashlib
import numpy as np
from xhos.core import cpu

maps = np.random.default_rng(0).standard_normal((8, 1, 128, 128))
print(hashlib.sha256(cpu.demean(maps).tobytes()).hexdigest())
"""


def test_a_cached_kernel_gives_the_same_bits_as_a_fresh_one(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment) for _ in range(2)
    )
    assert list(tmp_path.rglob("*.nbc"))
    assert fresh == cached

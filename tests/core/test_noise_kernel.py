import numpy as np
import pytest
from scipy import stats

from xhos.core import cpu, reference
from xhos.core.cpu.noise import philox
from xhos.core.keys import keys


@pytest.mark.parametrize(
    ("words", "expected"),
    [  # the known answers that come with Random123
        ([0] * 6, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ([0xFFFFFFFF] * 6, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    ],
)
def test_philox_gives_the_published_answers(words, expected):
    assert philox(*np.array(words, np.uint32)) == expected


def test_polynomials_match_box_muller_in_float64():
    key = 0x0123456789ABCDEF
    np.testing.assert_allclose(
        cpu.normals(np.uint64([key]), 1000)[0], reference.normals(key, 1000), atol=1e-5
    )


def test_streams_are_gaussian_white_and_independent():
    z = cpu.normals(keys("test", np.arange(8)), 2**18).astype(float)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    assert (np.abs(z) > 4).sum() == pytest.approx(z.size * 2 * stats.norm.sf(4), rel=0.35)
    limit = 5 / np.sqrt(z.shape[1])
    assert np.abs(np.corrcoef(z) - np.eye(8)).max() < limit
    for lag in (1, 64, 128, 192, 256):
        assert abs(np.corrcoef(z[0, lag:] ** 2, z[0, :-lag] ** 2)[0, 1]) < limit


def test_keys_depend_on_order_and_never_collide_on_a_grid():
    grid = keys(np.arange(500)[:, None], np.arange(500))
    assert len(np.unique(grid)) == grid.size

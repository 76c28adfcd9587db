"""The agreement of two routes, for Gaussian posteriors with known gaps."""

import numpy as np
import pytest
import xarray as xr
from planted import SOUND
from planted import agreement as planted

import xhos
from xhos.diagnostics.agreement import agreement


def routes(gaps):
    """Two routes with the very same unit-normal draws, (sample, parameter) ``gaps`` apart."""
    normal = np.random.default_rng(0).standard_normal((500, gaps.shape[-1]))
    normal = np.linalg.qr(normal - normal.mean(axis=0))[0] * 500**0.5
    coords = {"sample": np.arange(len(gaps)), "parameter": list("abcdefgh"[: gaps.shape[-1]])}
    return [
        xr.DataArray(means[:, None] + normal, coords, ("sample", "draw", "parameter"))
        for means in (0 * gaps, gaps)
    ]


def compared(observed, mocks):
    return agreement([route[0] for route in routes(np.array([observed]))], routes(mocks))


def test_no_further_parameter_turns_a_failure_into_a_pass(rng):
    verdicts = []
    for _ in range(20):
        observed, mocks = rng.normal(0, 0.6, 8), rng.normal(0, rng.uniform(0.1, 0.4), (30, 8))
        passes = [compared(observed[:n], mocks[:, :n]).verdict == "pass" for n in (1, 3, 8)]
        assert passes == sorted(passes, reverse=True)
        verdicts += passes
    assert 0.2 < np.mean(verdicts) < 0.8


def test_a_gap_is_excused_by_the_mocks_scatter_and_not_by_their_offset(rng):
    scatter = rng.normal(0, 1, (64, 6))
    observed = [1, 0, 0, 0, 0, 0]
    result = compared(observed, 0.1 * scatter)
    assert result.tension < 0.3
    assert result["shift"] == pytest.approx(1, abs=0.01)
    assert result.verdict == "fail"
    assert compared(observed, 0.1 * scatter + observed).verdict == "fail"
    assert compared(observed, 0.4 * scatter).verdict == "pass"
    assert compared(observed, scatter).verdict == "inconclusive"
    assert compared(observed, 0.4 * scatter + 0.8 * np.array(observed)).verdict == "fail"
    assert compared([0.4, 0, 0, 0, 0, 0], 0.01 * scatter).verdict == "pass"
    assert compared([0.9, 0.9, 0.9, 0, 0, 0], scatter).verdict == "fail"
    with pytest.raises(xhos.InputError, match="two or more"):
        compared(observed, scatter[:1])


def test_a_gap_in_s8_alone_is_seen():
    verdicts = [planted.trial("survey", seed) for seed in range(5)]
    for case, expected in ((SOUND, "pass"), ("one route 2 widths off in S8", "fail")):
        assert {one["the two routes agree", case] for one in verdicts} == {expected}

"""Exact posteriors in Ωm, S₈ and w₀, made too narrow or biased in a random direction.

The data measure the three apart, with Gaussian noise, under a uniform prior. The draws are given
in Ωm, σ8 and w₀, where the posterior is a curved ridge. A half is cut at random through the data.
"""

import json
from dataclasses import asdict

import numpy as np
import xarray as xr
from scipy import special, stats

from planted import SOUND
from xhos import Training
from xhos.inference.design import Design
from xhos.inference.priors.recording import Moments

TRIALS = 100
STATED = {"calibration": "1%"}
NAMES = ["Om", "s8", "w0"]
LOW, HIGH = np.array([0.15, 0.55, -1.6]), np.array([0.45, 1.05, -0.5])
NOISE = np.array([0.085, 0.025, 0.6])
#: Cosmologies, the share of them that is held out, and the mocks of each.
DESIGNS = {"quickstart": (800, 0.15, 25), "survey": (4000, 0.25, 1)}
DRAWS = 200
EDGES = "biased by ±0.3σ at the centre and the edges of one parameter"
#: The width and the offset in the chosen half, and in the other.
ERRORS = {
    SOUND: [(1, 0), (1, 0)],
    "25% too narrow": [(0.75, 0), (0.75, 0)],
    "25% too narrow in one half": [(0.75, 0), (1, 0)],
    "biased by 0.3σ": [(1, 0.3), (1, 0.3)],
    "biased by 0.3σ in one half": [(1, 0.3), (1, 0)],
    "biased by ±0.3σ in the two halves": [(1, 0.3), (1, -0.3)],
    EDGES: [(1, 0.3), (1, -0.3)],
}


def in_sigma8(points):
    return np.stack(
        [points[..., 0], points[..., 1] / np.sqrt(points[..., 0] / 0.3), points[..., 2]], -1
    )


def labelled(truth):
    return {
        name: ("sample", column) for name, column in zip(NAMES, in_sigma8(truth).T, strict=True)
    }


def exact(size, rng):
    """The held-out mocks' truths and exact draws in (Ωm, S₈, w₀), and their design's moments."""
    cosmologies, share, each = DESIGNS[size]
    design = LOW + (HIGH - LOW) * stats.qmc.Sobol(3, rng=rng).random(4096)[:cosmologies]
    rows = xr.DataArray(np.zeros((cosmologies, 1)), labelled(design), ("sample", "feature"))
    held = Design.of(rows, NAMES, None).split(Training(test=share), int(rng.integers(2**31)))[2]
    moments = Moments.of(NAMES, in_sigma8(np.delete(design, held, axis=0)))

    truth = design[held].repeat(each, axis=0)
    seen = (truth + NOISE * rng.standard_normal(truth.shape))[:, None]
    low, high = special.ndtr((LOW - seen) / NOISE), special.ndtr((HIGH - seen) / NOISE)
    shares = low + (high - low) * rng.random((len(truth), DRAWS, 3))
    return truth, seen + NOISE * special.ndtri(shares), moments


def spoiled(draws, error, direction, cut, is_folded=False):
    """``direction`` is a unit vector in each posterior's widths, and ``cut`` in the prior's."""
    mean, width = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)
    position = mean[:, 0] / (HIGH - LOW) @ cut
    if is_folded:
        position = mean[:, 0, np.abs(cut).argmax()]
        position = np.abs(position - np.median(position))
    factor, offset = np.where((position > np.median(position))[:, None], *error).T[..., None]
    change = (factor - 1) * ((draws - mean) / width @ direction) + offset
    return draws + change[..., None] * direction * width


def as_draws(truth, draws, moments):
    coords = labelled(truth) | {"parameter": NAMES, "design_moments": json.dumps(asdict(moments))}
    return xr.DataArray(in_sigma8(draws), coords, ("sample", "draw", "parameter"))


def trial(size, seed, cases=tuple(ERRORS)):
    rng = np.random.default_rng(seed)
    truth, draws, moments = exact(size, rng)
    direction, cut = stats.uniform_direction(3).rvs(2, random_state=rng)
    verdicts = {}
    for case in cases:
        mocks = as_draws(
            truth, spoiled(draws, ERRORS[case], direction, cut, case == EDGES), moments
        )
        verdicts["calibration", case] = mocks.hos.calibration().verdict.item()
    return verdicts

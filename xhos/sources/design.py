"""Which cosmologies a simulator runs."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.models import FIDUCIAL
from xhos.sources.parameters import read_parameters

MAX_COSMOLOGIES = 999_999
RANGES = {"Om": (0.15, 0.45), "s8": (0.5, 1.2), "w0": (-1.6, -0.5)}
#: Where halofit and the Eisenstein–Hu transfer function give usable spectra.
LIMITS = {
    "Om": (0.07, 0.8),
    "s8": (0.3, 1.6),
    "w0": (-2.5, -0.3),
    "H0": (50, 100),
    "ns": (0.7, 1.3),
    "Ob": (0.02, 0.065),
}


def _within_limits(name: str, values: Any) -> np.ndarray:
    low, high = LIMITS[checks.choice("A simulated parameter", name, list(LIMITS))]
    values = checks.finite(name, values)
    if values.min() < low or values.max() > high:
        raise InputError(
            f"The simulator takes {name} from {low:g} to {high:g}, "
            f"not {values.min():g} to {values.max():g}."
        )
    return values


def sobol_design(count: int, ranges: Any, seed: int) -> dict[str, np.ndarray]:
    """The first ``count`` points of a scrambled Sobol sequence, so a longer design extends it."""
    from scipy.stats import qmc

    count = checks.integer("cosmologies", count, 1, MAX_COSMOLOGIES)
    if not isinstance(ranges, Mapping | None):
        raise InputError(f"ranges must map parameters to (low, high), not {ranges!r}.")
    spans = {
        name: _within_limits(name, span) for name, span in (RANGES | dict(ranges or {})).items()
    }
    for name, span in spans.items():
        if span.shape not in ((), (2,)) or span.flat[0] > span.flat[-1]:
            raise InputError(f"The range of {name} must be (low, high), or one number to fix it.")
    unit = qmc.Sobol(len(FIDUCIAL), rng=seed).random_base2((count - 1).bit_length())[:count]
    columns = dict(zip(FIDUCIAL, unit.T, strict=True))
    return {n: s.flat[0] + (s.flat[-1] - s.flat[0]) * columns[n] for n, s in spans.items()}


def given_design(design: Any) -> dict[str, np.ndarray]:
    """The cosmologies in a mapping, a DataFrame or a table's file; the rest is fiducial."""
    if isinstance(design, str | os.PathLike):
        design = read_parameters(design)
    if not hasattr(design, "keys"):
        raise InputError(f"design must map parameters to values, not {design!r}.")
    names = list(design) if isinstance(design, Mapping) else [n for n in design if n in LIMITS]
    columns = {name: _within_limits(name, design[name]).ravel() for name in names}
    lengths = {len(values) for values in columns.values()}
    if not columns or len(lengths - {1}) > 1 or max(lengths) > MAX_COSMOLOGIES:
        raise InputError(
            f"design must give as many values for each of some of {checks.listing(LIMITS)}, "
            f"at most {MAX_COSMOLOGIES:,}."
        )
    values = {name: FIDUCIAL[name] for name in RANGES} | columns
    return {name: np.broadcast_to(value, max(lengths)) for name, value in values.items()}

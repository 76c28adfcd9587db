"""Rows that belong together, such as the maps of one cosmology, and sums over them."""

import numpy as np


def numbered(rows: np.ndarray) -> np.ndarray:
    """A group number for each row, counted from 0. Equal rows share one."""
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The (group, …) sums of (row, …) ``values``."""
    totals = np.zeros((groups.max() + 1, *values.shape[1:]), values.dtype)
    np.add.at(totals, groups, values)
    return totals


def totals_by_chance(evidence: np.ndarray, trials: int) -> np.ndarray:
    """The (trial, …) totals of (group, …) ``evidence``, with a random sign for each group."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (trials, len(evidence)))
    return np.tensordot(signs, evidence, 1)

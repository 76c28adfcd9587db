"""Refusing, before the simulations are run, a training set too small for the linear compressor."""

import math

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.inference.design import Design
from xhos.inference.neural import small_suites
from xhos.inference.neural.networks import moped
from xhos.inference.neural.settings import Training
from xhos.maps.geometry.grids import geometry
from xhos.summaries.vectors import vector
from xhos.workflow.engine import graphs
from xhos.workflow.engine.jobs import spread
from xhos.workflow.points import Arm
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.inputs import Source

#: At most so many maps, of about so many pixels per channel in all, show which features vary.
_TRIAL_MAPS = 32
_TRIAL_PIXELS = 2**21


def _all_vary(arm: Arm) -> bool:
    """Whether an arm's summary has no bins that could stay empty."""
    return any(
        step.name in ("cl", "moments") or (step.name in ("l1", "pdf") and step.freeze is not None)
        for step in arm.chain
    )


def _seen_to_vary(arm: Arm, source: Source) -> int:
    """How many of an arm's features vary among a few maps. At least as many do in all."""
    most = min(_TRIAL_MAPS, max(_TRIAL_PIXELS // math.prod(geometry(source.maps).shape), 4))
    (maps,) = graphs.compute([graphs.culled(spread(source.maps, _TRIAL_MAPS, most))])
    maps, observed = maps.hos.chunk(), bool(source.observed)
    edges: dict[int, xr.DataArray] = {
        position: step.frozen_edges(chains.apply(arm.chain[:position], maps, observed))
        for position, step in enumerate(arm.chain)
        if step.freeze is not None
    }
    (summary,) = graphs.compute([vector(chains.apply(arm.chain, maps, observed, edges))])
    values = summary.values.reshape(-1, summary.sizes["feature"])
    return int(np.sum((values != np.median(values, axis=0)).sum(axis=0) >= 2))


def require_enough_samples(arm: Arm, sizes: list[int], source: Source, design: Design) -> None:
    """Raise if the linear compressor of ``arm`` is sure to have too few training samples.

    ``sizes`` counts the features of each of its parts. Training drops those that never vary, so
    where that could decide it, a few maps of ``source`` are summarised. A safe cut is not known
    yet, so a part with one counts for nothing.
    """
    training = Training(
        **{name: arm.fit[name] for name in ("test", "validation") if name in arm.fit}
    )
    train, validation, _ = design.split(training, arm.fit["seed"])
    if small_suites.is_small(design.groups[[*train, *validation]]):  # it has its own compressor
        return
    samples = len(train)
    uncut = [(part, size) for part, size in zip(arm.parts, sizes, strict=True) if not part.cut]
    if samples >= moped.samples_needed(sum(size for _, size in uncut)):
        return
    features = sum(size if _all_vary(part) else _seen_to_vary(part, source) for part, size in uncut)
    if samples < (needed := moped.samples_needed(features)):
        raise InputError(
            f"the linear compressor of {arm.name} needs {needed:,} or more "
            f"training samples for {features:,} features, and the split leaves {samples:,}. "
            "Give more simulations, fewer bins, or compressor: vmim."
        )

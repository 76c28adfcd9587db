"""Computing the stages of a plan that the store does not hold yet."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from tqdm.auto import tqdm
from tqdm.dask import TqdmCallback

from xhos.diagnostics.calibration import calibration
from xhos.diagnostics.draws import derive
from xhos.inference.fitting import fit
from xhos.inference.posterior import OutlierWarning, load_posterior
from xhos.maps.masks import PLANES
from xhos.workflow import chains
from xhos.workflow.plan import TEST, Arm, Point, Stage
from xhos.workflow.store import Store

#: Edges are frozen from about this many pixels per channel, out of this many cosmologies.
FREEZE_PIXELS = 2**23
FREEZE_COSMOLOGIES = 32
#: Calibration draws this often for each of at most this many held-out mocks.
TEST_DRAWS = 500
TEST_MOCKS = 3000
#: Summaries that share one pass over their source, and so sit in memory together.
BATCH_BYTES = 2**30


def _spread(maps: xr.DataArray, cosmologies: int, most: int) -> xr.DataArray:
    """At most ``most`` samples, shared evenly among at most so many evenly spaced cosmologies."""
    if "sample" not in maps.dims:
        return maps
    labels = maps["cosmology" if "cosmology" in maps["sample"].coords else "sample"]
    group = pd.factorize(np.broadcast_to(labels.values, maps.sizes["sample"]))[0]
    count = min(group.max() + 1, most, cosmologies if labels.name == "cosmology" else most)
    chosen = np.linspace(0, group.max(), count).round()
    turn = pd.Series(group).groupby(group).cumcount().to_numpy()
    return maps.isel(sample=np.flatnonzero(np.isin(group, chosen) & (turn < most // count)))


class Work:
    """Runs stages in order, storing each as soon as it is done."""

    def __init__(self, store: Store, progress: bool) -> None:
        self.store, self.progress = store, progress

    @contextmanager
    def _doing(self, stages: Sequence[Stage]) -> Iterator[None]:
        if self.progress:
            for stage in stages:
                tqdm.write(f"{stage.kind:12}{stage.name} ({stage.size})", file=sys.stderr)
        with TqdmCallback(
            desc=stages[0].kind, leave=False, disable=None if self.progress else True
        ):
            yield

    def run(self, points: Sequence[Point]) -> None:
        for point in points:
            self._previews(point)
            for arm in point.arms:
                self._edges(point, arm)
        self._summaries(points)
        for point in points:
            for arm in point.arms:
                if point.inference:
                    with point.document.at(("arms", arm.name)):
                        self._inference(point, arm, point.inference)

    def _previews(self, point: Point) -> None:
        for name, stage in point.previews.items():
            if not self.store.has(stage):
                source = point.sources[name]
                first = source.maps.isel({dim: 0 for dim in source.maps.dims if dim not in PLANES})
                self.store.write(
                    stage, chains.apply(point.prepare, first, bool(source.observed)).compute()
                )

    def _edges(self, point: Point, arm: Arm) -> None:
        for position, stage in arm.edges.items():
            if not self.store.has(stage):
                source = point.sources[str(point.train)]
                most = max(FREEZE_PIXELS // (source.maps.sizes["y"] * source.maps.sizes["x"]), 4)
                maps = _spread(source.maps, FREEZE_COSMOLOGIES, most)
                with self._doing([stage]):
                    bands = chains.apply(arm.chain[:position], maps, bool(source.observed))
                    self.store.write(stage, arm.chain[position].frozen_edges(bands))

    def _summaries(self, points: Sequence[Point]) -> None:
        """Summaries of one source are computed together, so that it is read or simulated once."""
        waiting: dict[str, dict[Stage, xr.DataArray]] = {}
        for point in points:
            for arm in point.arms:
                for name, stage in arm.summaries.items():
                    source = point.sources[name]
                    batch = waiting.setdefault(source.key, {})
                    if not self.store.has(stage) and stage not in batch:
                        edges = {position: self.store.read(s) for position, s in arm.edges.items()}
                        batch[stage] = chains.apply(
                            arm.chain, source.maps, bool(source.observed), edges
                        )
                    if sum(array.nbytes for array in batch.values()) > BATCH_BYTES:
                        self._compute(waiting.pop(source.key))
        for batch in filter(None, waiting.values()):
            self._compute(batch)

    def _compute(self, batch: dict[Stage, xr.DataArray]) -> None:
        with self._doing(list(batch)):
            # Unoptimised, the chains keep their common tasks in common.
            for stage, array in zip(
                batch, dask.compute(*batch.values(), optimize_graph=False), strict=True
            ):
                self.store.write(stage, array)

    def _inference(self, point: Point, arm: Arm, settings: dict[str, Any]) -> None:
        store, training = self.store, arm.summaries[settings["train"]]
        if arm.posterior is None or arm.calibration is None or all(map(store.has, arm.stages)):
            return
        if store.has(arm.posterior):
            posterior = load_posterior(store.path(arm.posterior))
        else:
            with self._doing([arm.posterior]):
                posterior = fit(store.read(training), **point.fit)
                posterior.save(store.path(arm.posterior))

        for name, stage in arm.draws.items():
            if store.has(stage):
                continue
            with self._doing([stage]), warnings.catch_warnings():
                warnings.simplefilter("ignore", OutlierWarning)  # results and report count them
                if name == TEST:
                    x = _spread(posterior.unseen(store.read(training)), TEST_MOCKS, TEST_MOCKS)
                else:
                    x = store.read(arm.summaries[name])
                draws = posterior.sample(
                    x, TEST_DRAWS if name == TEST else settings["draws"], settings["seed"]
                )
                store.write(stage, derive(draws, *settings["derived"]))
        if not store.has(arm.calibration):
            with self._doing([arm.calibration]):
                store.write(
                    arm.calibration, calibration(store.read(arm.draws[TEST]), settings["seed"])
                )

"""The units of work that a run hands to its workers, and those that summarise maps.

A job stores what it makes and returns nothing. Running it twice does no harm, so a job whose
worker dies is simply run again.
"""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xhos.checks import InputError
from xhos.core.cpu.memory import keep_freed_memory
from xhos.maps import alterations, blocks
from xhos.workflow.engine import graphs
from xhos.workflow.engine.stage import Stage, code_digest
from xhos.workflow.engine.store import Store
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.chains import Step


def spread(maps: xr.DataArray, cosmologies: int, most: int) -> xr.DataArray:
    """At most ``most`` samples, shared evenly among at most so many evenly spaced cosmologies."""
    if "sample" not in maps.dims:
        return maps
    labels = maps["cosmology" if "cosmology" in maps["sample"].coords else "sample"]
    group = pd.factorize(np.broadcast_to(labels.values, maps.sizes["sample"]))[0]
    count = min(group.max() + 1, most, cosmologies if labels.name == "cosmology" else most)
    chosen = np.linspace(0, group.max(), count).round()
    turn = pd.Series(group).groupby(group).cumcount().to_numpy()
    return maps.isel(sample=np.flatnonzero(np.isin(group, chosen) & (turn < most // count)))


@dataclass(frozen=True)
class Job:
    store: Store
    code: str
    name: str

    def __str__(self) -> str:
        return self.name

    def __call__(self) -> None:
        if not self.store.is_visible():
            raise InputError(
                f"A worker cannot see {self.store.root}. Give --out a folder that all nodes share."
            )
        if self.code != code_digest():
            raise InputError(
                "A worker runs another version of xhos, or of a numerical library. Install the "
                "same ones everywhere; xhos doctor --scheduler lists them."
            )
        if "MALLOC_TRIM_THRESHOLD_" in os.environ:
            keep_freed_memory()
        self.work()

    @property
    def outputs(self) -> list[Stage]:
        """The stages that it is to store, whole or in part."""
        raise NotImplementedError

    def work(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Prepare(Job):
    """Stages made from a few maps: frozen edges, by their chain, or else the prepared maps."""

    maps: xr.DataArray
    observed: bool
    stages: dict[Stage, list[Step]]

    @property
    def outputs(self) -> list[Stage]:
        return list(self.stages)

    def work(self) -> None:
        (maps,) = graphs.compute([self.maps])
        for stage, chain in self.stages.items():
            if stage.kind == "edges":
                bands = chains.apply(chain[:-1], maps.hos.chunk(), self.observed)
                self.store.write(stage, chain[-1].frozen_edges(bands))
            else:
                self.store.write(stage, chains.apply(chain, maps, self.observed))


@dataclass(frozen=True)
class Summarise(Job):
    """One block of a source through several chains, which share whatever steps they start with."""

    block: graphs.Block
    observed: bool
    gpu: bool
    stages: dict[Stage, tuple[list[Step], dict[int, xr.DataArray]]]

    @property
    def outputs(self) -> list[Stage]:
        return list(self.stages)

    def work(self) -> None:
        maps = self.block.maps()
        if self.gpu:
            maps = alterations.sealed(blocks.to_gpu(maps), self.block.without_holes)
        lazy = [
            chains.apply(chain, maps, self.observed, edges) for chain, edges in self.stages.values()
        ]
        for stage, summary in zip(self.stages, graphs.compute(lazy), strict=True):
            self.store.write_block(stage, self.block.rows, summary)

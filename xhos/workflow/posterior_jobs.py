"""The jobs that follow the summaries: cuts, posteriors, and their checks."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import xarray as xr

from xhos.checks import InputError
from xhos.core.cuda import device
from xhos.diagnostics.bias import bias
from xhos.diagnostics.calibration.calibration import calibration
from xhos.diagnostics.fisher import fisher
from xhos.diagnostics.leaks import MIN_MOCKS, largest_scales, leaks
from xhos.diagnostics.scale_cuts import SafeCut, safe_cut
from xhos.inference.neural.fitting import fit
from xhos.inference.neural.posterior import Posterior, load_posterior
from xhos.maps import blocks
from xhos.workflow.engine.jobs import Job, spread
from xhos.workflow.engine.stage import Stage
from xhos.workflow.readings import Drawing, Mapped, Reading, Unstored
from xhos.workflow.recipe import chains

#: Leak checks use at most this many of those mocks, and this many bytes of them.
LEAK_MOCKS = 480
LEAK_BYTES = 2**27


@dataclass(frozen=True)
class Infer(Job):
    """A posterior, its draws, their calibrations, and biases."""

    gpu: bool
    training: Reading
    posterior: Stage
    arguments: dict[str, Any]
    draws: dict[Stage, Drawing]
    calibrations: dict[Stage, Stage]
    biases: dict[Stage, tuple[Any, Any]]

    @property
    def outputs(self) -> list[Stage]:
        return [self.posterior, *self.draws, *self.calibrations, *self.biases]

    def apart(self) -> Iterator["Infer"]:
        """A job for each set of draws and each bias, if the posterior is stored."""
        if self.store.has(self.posterior):
            for stage, drawing in self.draws.items():
                checks = {
                    check: draws for check, draws in self.calibrations.items() if draws == stage
                }
                yield replace(self, draws={stage: drawing}, calibrations=checks, biases={})
            for stage, pair in self.biases.items():
                yield replace(self, draws={}, calibrations={}, biases={stage: pair})

    def _train(self) -> None:
        folder = self.store.checkpoints(self.posterior)
        arguments: dict[str, Any] = self.arguments | {"checkpoint": folder}
        try:
            if isinstance(self.training, Mapped):
                posterior = fit(self.training.maps, prepare=self.training.prepare, **arguments)
            else:
                posterior = fit(self.training.read(self.store), **arguments)
        except InputError as error:
            raise InputError(f"Training {self.name}: {error}") from None
        posterior.save(self.store.path(self.posterior))
        shutil.rmtree(folder, ignore_errors=True)

    def work(self) -> None:
        store, seed = self.store, self.arguments["seed"]
        if self.gpu:  # hand the maps' memory over to TensorFlow
            device.library().get_default_memory_pool().free_all_blocks()
        if not store.has(self.posterior):
            self._train()
        posterior = load_posterior(store.path(self.posterior))
        for stage, drawing in self.draws.items():
            if not store.has(stage):
                store.write(stage, drawing.draw(posterior, store, seed))
        for stage, draws in self.calibrations.items():
            if not store.has(stage):
                store.write(stage, calibration(store.read(draws), seed))
        for stage, pair in self.biases.items():
            if not store.has(stage):
                store.write(stage, self._bias(posterior, *pair))

    def _bias(self, posterior: Posterior, clean: Any, contaminated: Any) -> xr.Dataset:
        """On the mocks that no search read. Two halves of the clean ones give a null test."""
        ours, theirs = clean.read(self.store), contaminated.read(self.store)
        half = ours.sizes["sample"] // 2
        null = bias(
            ours.isel(sample=slice(half)), ours.isel(sample=slice(half, None)), posterior, False
        )
        for cut in (cut for _, cut in clean.parts if cut):
            ours = ours.sel(sample=SafeCut(self.store.read(cut)).unused)
        found = bias(ours, theirs.sel(sample=ours["sample"].values), posterior)
        return found.assign(null_tension=null["tension"], null_chance=null["chance"])


@dataclass(frozen=True)
class Search(Job):
    """A safe cut, from the clean, the contaminated and the training summaries."""

    summaries: list[Stage]
    arguments: dict[str, Any]
    stage: Stage

    @property
    def outputs(self) -> list[Stage]:
        return [self.stage]

    def work(self) -> None:
        clean, contaminated, varied = map(self.store.read, self.summaries)
        try:
            found = safe_cut(clean, contaminated, varied, **self.arguments)
        except InputError as error:
            raise InputError(f"For {self.name}: {error}") from None
        self.store.write(self.stage, found.stored)


@dataclass(frozen=True)
class Probe(Job):
    """The leak checks of (posterior, its reading of the training maps), on one held-out set."""

    stages: dict[Stage, tuple[Stage, Unstored]]

    @property
    def outputs(self) -> list[Stage]:
        return list(self.stages)

    def work(self) -> None:
        mocks = None
        for stage, (fitted, reading) in self.stages.items():
            maps, parts = reading.maps, reading.parts
            most = min(LEAK_MOCKS, LEAK_BYTES * maps.sizes["sample"] // maps.nbytes + 1)
            posterior = load_posterior(self.store.path(fitted))
            if mocks is None:  # the arms share their split
                mocks = blocks.loaded(spread(posterior.unseen(maps), most // 4 + 1, most))
            read = (
                chains.apply(chains.on_maps(chain), mocks, reading.observed) for chain, *_ in parts
            )
            shares = xr.concat(map(largest_scales, read), "channel").drop_duplicates("channel")
            found = xr.Dataset({"largest_scales": shares, "mocks": mocks.sizes["sample"]})
            if found["mocks"] >= MIN_MOCKS:
                found = found.merge(leaks(mocks, posterior, partial(reading.summarise, self.store)))
            self.store.write(stage, found)


@dataclass(frozen=True)
class Inform(Job):
    """An arm's Fisher information, by the dimensions given for each stage."""

    fiducial: Stage
    varied: Stage
    parameters: list[str]
    stages: dict[Stage, tuple[str, ...]]

    @property
    def outputs(self) -> list[Stage]:
        return list(self.stages)

    def work(self) -> None:
        fiducial, varied = self.store.read(self.fiducial), self.store.read(self.varied)
        for stage, by in self.stages.items():
            try:
                self.store.write(stage, fisher(fiducial, varied, self.parameters, by))
            except InputError as error:
                raise InputError(f"For {self.name}: {error} Or set inference.fisher=[].") from None

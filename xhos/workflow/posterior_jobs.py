"""The jobs that follow the summaries: cuts, posteriors, and their checks."""

import shutil
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import xarray as xr

from xhos.checks import InputError
from xhos.core.cuda import device
from xhos.diagnostics.bias import bias
from xhos.diagnostics.calibration import calibration
from xhos.diagnostics.draws import derive
from xhos.diagnostics.fisher import fisher
from xhos.diagnostics.leaks import MIN_MOCKS, largest_scales, leaks
from xhos.diagnostics.safety import SafeCut, safe_cut
from xhos.inference.fitting import fit
from xhos.inference.posterior import OutlierWarning, Posterior, load_posterior
from xhos.maps import blocks
from xhos.summaries.vectors import joined
from xhos.workflow import chains, graphs
from xhos.workflow.chains import Step
from xhos.workflow.inference import TEST
from xhos.workflow.jobs import Job, spread
from xhos.workflow.stage import Stage
from xhos.workflow.store import Store

#: Calibration draws this often for each of at most this many held-out mocks.
TEST_DRAWS = 500
TEST_MOCKS = 3000
#: Leak checks use at most this many of those mocks, and this many bytes of them.
LEAK_MOCKS = 480
LEAK_BYTES = 2**27


@dataclass(frozen=True)
class Mapped:
    """Lazy maps with the chain that prepares them for a network."""

    maps: xr.DataArray
    chain: list[Step]
    observed: bool

    def prepare(self, maps: xr.DataArray) -> xr.DataArray:
        return chains.apply(self.chain, maps, self.observed)


#: What a posterior reads of one source: maps, or stored summaries to be cut and joined.
Reading = Mapped | list[tuple[Stage, Stage | None]]


def _with_cut(store: Store, summary: xr.DataArray, cut: Stage | None) -> xr.DataArray:
    return summary if cut is None else SafeCut(store.read(cut)).apply(summary, anyway=True)


def _joined(parts: list[xr.DataArray]) -> xr.DataArray:
    return parts[0] if len(parts) == 1 else joined(parts)


@dataclass(frozen=True)
class Infer(Job):
    """A posterior, its draws for (source, reading, settings), their calibrations, and biases."""

    gpu: bool
    training: Reading
    posterior: Stage
    arguments: dict[str, Any]
    draws: dict[Stage, tuple[str, Reading, dict[str, Any]]]
    calibrations: dict[Stage, Stage]
    biases: dict[Stage, tuple[Any, Any]]

    def _read(self, reading: Reading) -> xr.DataArray:
        if isinstance(reading, Mapped):
            return reading.prepare(reading.maps)
        return _joined(
            [_with_cut(self.store, self.store.read(stage), cut) for stage, cut in reading]
        )

    def _train(self) -> None:
        folder = self.store.checkpoints(self.posterior)
        arguments: dict[str, Any] = self.arguments | {"checkpoint": folder}
        try:
            if isinstance(self.training, Mapped):
                posterior = fit(self.training.maps, prepare=self.training.prepare, **arguments)
            else:
                posterior = fit(self._read(self.training), **arguments)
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
        for stage, (source, reading, settings) in self.draws.items():
            if not store.has(stage):
                x, count = self._read(reading), settings["draws"]
                if source == TEST:
                    x, count = spread(posterior.unseen(x), TEST_MOCKS, TEST_MOCKS), TEST_DRAWS
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", OutlierWarning)  # results count them
                    store.write(
                        stage, derive(posterior.sample(x, count, seed), *settings["derived"])
                    )
        for stage, draws in self.calibrations.items():
            if not store.has(stage):
                store.write(stage, calibration(store.read(draws), seed))
        for stage, pair in self.biases.items():
            if not store.has(stage):
                store.write(stage, self._bias(posterior, *pair))

    def _bias(self, posterior: Posterior, clean: Any, contaminated: Any) -> xr.Dataset:
        """On the mocks that no search read. Two halves of the clean ones give a null test."""
        ours, theirs = self._read(clean), self._read(contaminated)
        half = ours.sizes["sample"] // 2
        null = bias(
            ours.isel(sample=slice(half)), ours.isel(sample=slice(half, None)), posterior, False
        )
        for cut in (cut for _, cut in clean if cut):
            ours = ours.sel(sample=SafeCut(self.store.read(cut)).unused)
        found = bias(ours, theirs.sel(sample=ours["sample"].values), posterior)
        return found.assign(null_tension=null["tension"], null_chance=null["chance"])


@dataclass(frozen=True)
class Search(Job):
    """A safe cut, from the clean, the contaminated and the training summaries."""

    summaries: list[Stage]
    arguments: dict[str, Any]
    stage: Stage

    def work(self) -> None:
        clean, contaminated, varied = map(self.store.read, self.summaries)
        try:
            found = safe_cut(clean, contaminated, varied, **self.arguments)
        except InputError as error:
            raise InputError(f"For {self.name}: {error}") from None
        self.store.write(self.stage, found.stored)


@dataclass(frozen=True)
class Probe(Job):
    """The leak checks of (posterior, its chains with their edges and cuts), on one set of
    held-out maps."""

    maps: xr.DataArray
    observed: bool
    stages: dict[
        Stage, tuple[Stage, list[tuple[list[Step], dict[int, xr.DataArray], Stage | None]]]
    ]

    def _summarise(self, parts: Any, maps: xr.DataArray) -> xr.DataArray:
        lazy = [
            chains.apply(chain, maps.hos.chunk(), self.observed, edges) for chain, edges, _ in parts
        ]
        summaries = zip(graphs.compute(lazy), parts, strict=True)
        return _joined([_with_cut(self.store, summary, cut) for summary, (*_, cut) in summaries])

    def work(self) -> None:
        mocks = None
        most = min(LEAK_MOCKS, LEAK_BYTES * self.maps.sizes["sample"] // self.maps.nbytes + 1)
        for stage, (fitted, parts) in self.stages.items():
            posterior = load_posterior(self.store.path(fitted))
            if mocks is None:  # the arms share their split
                mocks = blocks.loaded(spread(posterior.unseen(self.maps), most // 4 + 1, most))
            read = (
                chains.apply(chains.on_maps(chain), mocks, self.observed) for chain, *_ in parts
            )
            shares = xr.concat(map(largest_scales, read), "channel").drop_duplicates("channel")
            found = xr.Dataset({"largest_scales": shares, "mocks": mocks.sizes["sample"]})
            if found["mocks"] >= MIN_MOCKS:
                found = found.merge(leaks(mocks, posterior, partial(self._summarise, parts)))
            self.store.write(stage, found)


@dataclass(frozen=True)
class Inform(Job):
    """An arm's Fisher information, by the dimensions given for each stage."""

    fiducial: Stage
    varied: Stage
    parameters: list[str]
    stages: dict[Stage, tuple[str, ...]]

    def work(self) -> None:
        fiducial, varied = self.store.read(self.fiducial), self.store.read(self.varied)
        for stage, by in self.stages.items():
            try:
                self.store.write(stage, fisher(fiducial, varied, self.parameters, by))
            except InputError as error:
                raise InputError(f"For {self.name}: {error} Or set inference.fisher=[].") from None

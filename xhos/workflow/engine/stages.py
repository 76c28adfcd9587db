"""Turning the stages that a store lacks into jobs, and running them in order."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr
from tqdm.auto import tqdm

from xhos.checks import InputError
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.maps.geometry.grids import geometry
from xhos.workflow.engine import graphs, jobs
from xhos.workflow.engine.cluster import Pool, WorkersDiedError
from xhos.workflow.engine.failures import Failures, described
from xhos.workflow.engine.stage import Stage, code_digest
from xhos.workflow.engine.stamps import fingerprint
from xhos.workflow.engine.store import Store
from xhos.workflow.inference import TEST
from xhos.workflow.points import FISHER, Arm, Point
from xhos.workflow.posterior_jobs import Infer, Inform, Probe, Search
from xhos.workflow.readings import Drawing, Stored, frozen_edges, reading, unstored
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.inputs import Source
from xhos.workflow.survey_jobs import Nulls, Sample
from xhos.workflow.survey_plan import controls

#: Edges are frozen from about this many pixels per channel, out of this many cosmologies.
FREEZE_PIXELS = 2**23
FREEZE_COSMOLOGIES = 32
#: Bytes of maps per job. This much work is what an interruption can lose on each worker.
BLOCK_BYTES = 64 * 2**20
GPU_BLOCK_BYTES = 512 * 2**20
#: Arms whose leak checks share one reading of the held-out maps.
_PROBED_TOGETHER = 4


def _freezing_maps(maps: xr.DataArray) -> xr.DataArray:
    most = max(FREEZE_PIXELS // math.prod(geometry(maps).shape), 4)
    return jobs.spread(maps, FREEZE_COSMOLOGIES, most)


def _apart(job: jobs.Job) -> list[jobs.Job]:
    """A job that serves several arms or points as one for each, so that they can fail alone."""
    parts: list[jobs.Job] = list(job.apart()) if isinstance(job, Infer) else []
    if isinstance(job, jobs.Prepare | jobs.Summarise | Probe) and len(job.stages) > 1:
        for stage, task in job.stages.items():
            parts.append(replace(job, stages={stage: task}))  # type: ignore[arg-type]
    return parts


class Work:
    """What is left to do of a plan. An arm that fails is given up, and the others go on."""

    def __init__(self, points: Sequence[Point], store: Store, gpu: bool, progress: bool) -> None:
        self.points, self.store, self.gpu, self.progress = points, store, gpu, progress
        self.failures = Failures()
        self._sources = {s.key: (name, s) for p in points for name, s in p.sources.items()}
        blanks = (point.survey.blank for point in points if point.survey)
        self._sources |= {blank.key: ("noise alone", blank) for blank in blanks}
        self._block_bytes = GPU_BLOCK_BYTES if gpu else BLOCK_BYTES

    def size(self) -> int:
        """About how many jobs could run side by side; zero if nothing is left."""
        missing = {s for point in self.points for s in point.stages if not self.store.has(s)}
        maps = sum(source.maps.nbytes for _, source in self._sources.values())
        return len(missing) + any(s.kind == "summary" for s in missing) * maps // self._block_bytes

    def run(self, pool: Pool) -> None:
        self._run(pool, "edges", list(self._preparations()))
        self._summaries(pool)
        self._run(pool, "cuts", self._searches())
        copies = self._copies()
        self._run(pool, "posteriors", self._inferences(copies), alone=True)
        for stage, original in copies.items():
            if self.store.has(original):
                self.store.copy(original, stage)
            else:
                self.failures.add([stage], self.failures.errors[original])
        self._run(pool, "checks", [*self._checks(), *self._survey_checks()], alone=True)

    def _arms(self, point: Point) -> list[Arm]:
        """Those that have not failed so far."""
        return [arm for arm in point.arms if not self.failures.stopped(arm)]

    def _wanted(self) -> set[Stage]:
        """The stages that some arm can still use."""
        return {stage for p in self.points for arm in self._arms(p) for stage in arm.needs}

    def _say(self, stages: Iterable[Stage]) -> None:
        for stage in stages if self.progress else ():
            tqdm.write(f"{stage.kind:12}{stage.name} ({stage.size})", file=sys.stderr)

    def _run(
        self, pool: Pool, label: str, todo: Any, total: int | None = None, alone: bool = False
    ) -> None:
        total = len(todo) if total is None else total
        hidden = None if self.progress and total else True
        for job, error in tqdm(pool.run(todo, alone), label, total, leave=False, disable=hidden):
            if error is None:
                continue
            parts = _apart(job)
            if isinstance(error, WorkersDiedError):  # one by one, so that none takes another along
                retries = [[part] for part in parts or [job]]
            else:
                retries = [parts] if parts else []
            if not retries:
                self._give_up(job, error)
            for retry in retries:
                for part, part_error in pool.run(filter(self._lacks, retry), alone):
                    if part_error is not None:
                        self._give_up(part, part_error)

    def _lacks(self, job: jobs.Job) -> list[Stage]:
        """The stages of ``job`` that are neither stored nor known to fail."""
        return [s for s in job.outputs if not (self.store.has(s) or s in self.failures.errors)]

    def _give_up(self, job: jobs.Job, error: Exception) -> None:
        if not isinstance(error, InputError):
            cause, error = error, InputError(f"Making {job}: {described(error)}")
            error.__cause__ = cause
        if stages := self._lacks(job):
            self.failures.add(stages, error)
            if self.progress:
                tqdm.write(f"{'FAILED':12}{stages[0].name}: {error}", file=sys.stderr)

    def _job(self, name: str) -> tuple[Store, str, str]:
        return self.store, code_digest(), name

    def _preparations(self) -> Iterator[jobs.Prepare]:
        wanted: dict[tuple[str, Any], dict[Stage, list[chains.Step]]] = {}
        for point in self.points:
            for arm in point.arms:
                for position, stage in arm.edges.items():
                    key = point.sources[str(point.train)].key, _freezing_maps
                    wanted.setdefault(key, {})[stage] = arm.chain[: position + 1]
            for name, stage in point.previews.items():
                key = point.sources[name].key, graphs.first_map
                wanted.setdefault(key, {})[stage] = point.prepare
        for (digest, select), stages in wanted.items():
            if stages := {s: chain for s, chain in stages.items() if not self.store.has(s)}:
                name, source = self._sources[digest]
                self._say(stage for stage in stages if stage.kind == "edges")
                maps = graphs.culled(select(source.maps))
                yield jobs.Prepare(
                    *self._job(f"the first maps of {name}"), maps, bool(source.observed), stages
                )

    def _summaries(self, pool: Pool) -> None:
        """All chains of one source run together, so that it is read or simulated once."""
        todo: dict[str, dict[Stage, Any]] = {}
        wanted = self._wanted()
        for point in self.points:
            for arm in point.arms:
                made = {s: (point.sources[n], arm.chain) for n, s in arm.summaries.items()}
                made |= {s: controls(point, arm)[n][::2] for n, s in arm.controls.items()}
                for stage, (source, chain) in made.items():
                    if stage in wanted and not self.store.has(stage):
                        edges = frozen_edges(self.store, arm)
                        todo.setdefault(source.key, {})[stage] = chain, edges
        for digest, stages in todo.items():
            if stages := {stage: stages[stage] for stage in stages if stage in wanted}:
                self._say(stages)
                self._summarise(pool, *self._sources[digest], stages)
            if self.failures.errors:
                wanted = self._wanted()

    def _summarise(self, pool: Pool, name: str, source: Source, stages: dict[Stage, Any]) -> None:
        store, observed, errors = self.store, bool(source.observed), self.failures.errors
        spans = graphs.spans(source.maps, self._block_bytes)
        missing = {span: [s for s in stages if not store.has_block(s, span)] for span in spans}
        missing = {span: todo for span, todo in missing.items() if todo}

        def todo() -> Iterator[jobs.Summarise]:
            for block in graphs.split(source.maps, list(missing)):
                if left := {s: stages[s] for s in missing[block.rows] if s not in errors}:
                    named = self._job(f"maps {block.rows.start} to {block.rows.stop} of {name}")
                    yield jobs.Summarise(*named, block, observed, self.gpu, left)

        self._run(pool, name, todo(), len(missing))
        for stage, (chain, edges) in stages.items():
            if stage not in errors:
                store.join_blocks(stage, chains.apply(chain, source.maps, observed, edges), spans)

    def _searches(self) -> list[Search]:
        found, wanted = {}, self._wanted()
        for point in self.points:
            for arm in point.arms:
                pair = point.systematic
                if pair and arm.cut and arm.cut in wanted and not self.store.has(arm.cut):
                    read = [
                        arm.summaries[str(n)] for n in (pair.clean, pair.contaminated, point.train)
                    ]
                    arguments = {"parameters": arm.fit["parameters"], **(arm.entry.safe or {})}
                    arguments |= pair.search
                    named = self._job(f"the safe cut of {arm.name}")
                    found[arm.cut] = Search(*named, read, arguments, arm.cut)
        self._say(found)
        return list(found.values())

    def _cost(self, job: Infer) -> float:
        if not isinstance(job.training, Stored):
            return math.inf
        return sum(self.store.path(stage).stat().st_size for stage, _ in job.training.parts)

    def _copies(self) -> dict[Stage, Stage]:
        """Missing stages that would equal others, as two searches have come to the same cut."""
        firsts: dict[str, Arm] = {}
        copies: dict[Stage, Stage] = {}
        for point in self.points:
            for arm, cut in ((arm, arm.cut) for arm in self._arms(point) if arm.cut):
                cuts = SafeCut(self.store.read(cut)).cuts
                pair: Any = point.systematic
                same = fingerprint(
                    arm.inputs, cuts, arm.fit, point.inference, pair.clean, pair.twins
                )
                copies |= zip(arm.fitted, firsts.setdefault(same, arm).fitted, strict=True)
        return {s: first for s, first in copies.items() if s != first and not self.store.has(s)}

    def _inferences(self, copies: dict[Stage, Stage]) -> list[Infer]:
        """One job for each distinct posterior, the longest first."""
        found: dict[Stage, Infer] = {}
        for point in self.points:
            for arm in self._arms(point):
                if not (point.inference and arm.posterior and arm.calibration) or all(
                    stage in copies or self.store.has(stage) for stage in arm.fitted
                ):
                    continue
                readings = {name: reading(self.store, point, arm, name) for name in point.sources}
                training = readings[point.inference["train"]]
                named = self._job(f"the posterior of {arm.name}")
                new = Infer(*named, self.gpu, training, arm.posterior, arm.fit, {}, {}, {})
                job = found.setdefault(arm.posterior, new)
                job.draws.update(
                    {s: Drawing.of(self.store, point, arm, n) for n, s in arm.draws.items()}
                )
                job.calibrations[arm.calibration] = arm.draws[TEST]
                for kind, stage in arm.biases.items():
                    pair: Any = point.systematic
                    job.biases[stage] = readings[pair.clean], readings[pair.twins[kind]]
        self._say(found)
        return sorted(found.values(), key=self._cost, reverse=True)

    def _checks(self) -> Iterator[jobs.Job]:
        for point in self.points:
            train, probed = str(point.train), {}
            for arm in self._arms(point):
                if arm.leaks and arm.posterior and not self.store.has(arm.leaks):
                    probed[arm.leaks] = (
                        arm.posterior,
                        unstored(self.store, arm, point.sources[train]),
                    )
                if todo := {s: FISHER[by] for by, s in arm.fisher.items() if not self.store.has(s)}:
                    summaries = arm.summaries[str(point.fiducial)], arm.summaries[train]
                    named = self._job(f"the Fisher information of {arm.name}")
                    self._say(todo)
                    yield Inform(*named, *summaries, arm.fit["parameters"], todo)
            self._say(probed)
            stages = list(probed.items())
            for start in range(0, len(stages), _PROBED_TOGETHER):
                some = dict(stages[start : start + _PROBED_TOGETHER])
                yield Probe(*self._job("the leak checks"), some)

    def _survey_checks(self) -> Iterator[jobs.Job]:
        for point in self.points:
            for arm in self._arms(point):
                if not all(map(self.store.has, [*arm.sampled.values(), *arm.likelihood.values()])):
                    self._say([arm.likelihood["likelihood"]])
                    yield Sample.of(self._job(f"the likelihood of {arm.name}"), point, arm)
                if arm.nulls and not self.store.has(arm.nulls):
                    self._say([arm.nulls])
                    yield Nulls.of(self._job(f"the null tests of {arm.name}"), point, arm)

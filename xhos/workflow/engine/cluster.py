"""Where a recipe's jobs run: threads, local processes or GPUs, a batch queue, or any scheduler."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT

from xhos import checks
from xhos.checks import InputError
from xhos.core.cuda import device
from xhos.workflow.recipe.document import Document

AnyJob = TypeVar("AnyJob", bound=Callable[[], object])

QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
#: What a recipe may ask of a queue. Options that hold shell commands stay in the user's own
#: jobqueue.yaml, since a recipe never runs text.
RESOURCES = (
    "cores",
    "processes",
    "memory",
    "disk",
    "walltime",
    "queue",
    "account",
    "interface",
    "job_extra_directives",
)
_PLAIN = re.compile(r"[\w .,:=+@/-]+")
MAX_WORKERS = 10_000
CONNECT_SECONDS = 5
#: A worker may train a network, so local workers are no more than can each have this much.
WORKER_BYTES = 2 * 2**30
#: A job may well carry a survey's mask and depth, which Dask would warn of.
_LARGE_JOBS = {"distributed.admin.large-graph-warning-threshold": "2GB"}
#: Dask would give up a local worker that dies again soon after its restart, and then wait for ever.
_KEEP_RESTARTING = {"distributed.deploy.lost-worker-timeout": "30d"}
_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@dataclass(frozen=True)
class Cluster:
    """A recipe's ``cluster`` section. Without a ``kind``, the caller's default applies."""

    kind: str | None = None
    workers: int | None = None
    gpu: bool = False
    resources: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Document) -> "Cluster":
        given = document.mapping(("cluster",), ("kind", "workers", "gpu", *RESOURCES))
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            with document.at(("cluster", name)):
                if name == "kind":
                    checks.choice("cluster.kind", value, ("local", "threads", *QUEUES))
                elif name == "gpu":
                    checks.flag("cluster.gpu", value)
                elif name in ("workers", "cores", "processes"):
                    given[name] = checks.integer(f"cluster.{name}", value, 1, MAX_WORKERS)
                elif not all(
                    _PLAIN.fullmatch(str(v))
                    for v in (value if isinstance(value, list) else [value])
                ):
                    raise InputError(f"cluster.{name} may hold only letters, digits and _.,:=+@/-.")
                if name in RESOURCES and given.get("kind") not in QUEUES:
                    raise InputError(
                        f"cluster.{name} is for a batch queue. Set kind, as in kind: slurm."
                    )
        resources = {name: given.pop(name) for name in RESOURCES if name in given}
        return cls(**given, resources=resources)


def _optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'This cluster needs {module}. Run pip install ".[{extra}]" in the clone of xhos.'
        ) from None


def local_workers() -> int:
    """How many workers this machine has the cores and the memory for."""
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES))


async def _submitted(queue: Any) -> None:
    """Wait until every job is in the queue. Dask alone would log a refusal and wait for ever."""
    await queue
    for job in list(queue.workers.values()):
        await job


def _start(cluster: Cluster, jobs: int) -> Any:
    """A Dask cluster with one thread per worker."""
    import distributed

    if cluster.kind in QUEUES:
        queue = getattr(_optional("dask_jobqueue", "jobqueue"), QUEUES[cluster.kind])
        resources = {"processes": cluster.resources.get("cores")} | cluster.resources
        try:
            started = queue(**resources, scheduler_options={"dashboard_address": "127.0.0.1:0"})
        except (ValueError, TypeError) as error:
            raise InputError(f"The {cluster.kind} cluster cannot start: {error}") from None
        started.scale(cluster.workers or 1)
        try:
            started.sync(_submitted, started)
        except (OSError, RuntimeError) as error:
            with suppress(AssertionError):  # Dask expects every job to have started
                started.close()
            raise InputError(f"Submitting workers to {cluster.kind} failed: {error}") from None
        return started

    # Jobs bound their own memory, and Dask's limit would only kill a worker in mid-training.
    options = _LOOPBACK | {
        "threads_per_worker": 1,
        "memory_limit": None,
        "silence_logs": logging.CRITICAL,
    }
    if cluster.gpu:
        return _optional("dask_cuda", "cuda13").LocalCUDACluster(
            n_workers=cluster.workers, **options
        )
    workers = cluster.workers or max(1, min(local_workers(), jobs))
    one_thread = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    return distributed.LocalCluster(n_workers=workers, env=one_thread, **options)


def current_client() -> Any:
    """The Dask client in use, if there is one."""
    import distributed

    try:
        return distributed.get_client()
    except ValueError:
        return None


def set_aside_unused(document: Document, scheduler: str | None) -> None:
    """Note the parts of the ``cluster`` section that a running cluster overrules."""
    unused = [name for name in document.named(("cluster",)) if name != "gpu"]
    if unused and (scheduler or current_client()):
        for name in unused:
            document.set_aside(("cluster", name), "the work goes to a cluster that is running")


def connect(address: str) -> Any:
    """A client of a running scheduler."""
    import distributed

    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {address} within {CONNECT_SECONDS} s. "
            "Check the address, as in tcp://node:8786, and that the scheduler is running."
        ) from None


class WorkersDiedError(InputError):
    """A job was on several workers that died. Another job on them may have been the cause."""


def _error_of(job: object, finish: Callable[[], object]) -> Exception | None:
    """What ``finish`` raises, unless it is a fault of the disk or network, which ends the run."""
    from distributed import KilledWorker

    try:
        finish()
    except KilledWorker:
        return WorkersDiedError(
            f"Several workers died while on {job}, most likely for lack of memory. "
            "Use fewer workers or give each more, and run again to resume."
        )
    except Exception as error:
        if isinstance(error, OSError | futures.CancelledError) and not isinstance(
            error, InputError
        ):
            raise
        return error
    return None


class Pool:
    """Runs jobs on a Dask client, or without one on this process's threads."""

    def __init__(self, client: Any, threads: int) -> None:
        self.client, self._threads = client, threads

    def _width(self) -> int:
        return max(1, sum(self.client.nthreads().values())) if self.client else self._threads

    def run(
        self, jobs: Iterable[AnyJob], alone: bool = False
    ) -> Iterator[tuple[AnyJob, Exception | None]]:
        """Yield each job once it has ended, with its error if it raised one.

        Few are under way at once, so that nothing piles up. Jobs that must be ``alone`` in a
        process do not share this one's threads.
        """
        if not self.client and (alone or self._threads == 1):
            for job in jobs:
                yield job, _error_of(job, job)
            return
        executor = (
            self.client.get_executor(pure=False)
            if self.client
            else futures.ThreadPoolExecutor(self._threads)
        )
        waiting, running = iter(jobs), dict[futures.Future, AnyJob]()
        told = False
        try:
            while True:
                if self.client and not told and not self.client.nthreads():
                    told = True
                    print("Waiting for the cluster's workers.", file=sys.stderr)
                for _ in range(2 * self._width() - len(running)):
                    if (upcoming := next(waiting, None)) is not None:
                        with dask.config.set(_LARGE_JOBS):
                            running[executor.submit(upcoming)] = upcoming
                if not running:
                    return
                ended = futures.wait(running, 5, futures.FIRST_COMPLETED).done
                errors = (_error_of(running[done], done.result) for done in ended)
                if any(isinstance(error, WorkersDiedError) for error in errors):
                    ended = futures.wait(running).done  # so that a job can be tried again by itself
                for done in ended:
                    job = running.pop(done)
                    yield job, _error_of(job, done.result)
        finally:
            for future in running:
                future.cancel()
            executor.shutdown(wait=not self.client)


@contextmanager
def pool(cluster: Cluster, scheduler: str | None, default: str, jobs: int) -> Iterator[Pool]:
    """The workers for a run: ``scheduler``'s, else the current client's, else ``cluster``'s."""
    import distributed

    with ExitStack() as stack:
        client = stack.enter_context(connect(scheduler)) if scheduler else current_client()
        kind = cluster.kind or default
        if cluster.gpu and not client and kind not in QUEUES:
            device.library()
        if not client and kind != "threads":
            if kind not in QUEUES:
                stack.enter_context(dask.config.set(_KEEP_RESTARTING))
            started = stack.enter_context(_start(cluster, jobs))
            client = stack.enter_context(distributed.Client(started, set_as_default=False))
        yield Pool(client, cluster.workers or (1 if cluster.gpu else CPU_COUNT))

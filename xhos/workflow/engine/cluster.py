"""Where a recipe's jobs run: threads, local processes or GPUs, a batch queue, or any scheduler."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Annotated

import dask
import distributed
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from xhos import checks
from xhos.checks import InputError
from xhos.core.cuda import device
from xhos.workflow.engine.jobs import Errors, Job, described

QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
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


def _plain_text(name: str, value: object) -> object:
    items = value if isinstance(value, list) else [value]
    if not all(_PLAIN.fullmatch(str(item)) for item in items):
        raise InputError(f"{name} may hold only letters, digits and _.,:=+@/-.")
    return value


_Kind = Annotated[str, partial(checks.choice, options=("local", "threads", *QUEUES))]
_Count = Annotated[int, partial(checks.integer, low=1, high=MAX_WORKERS)]
_Text = Annotated[object, _plain_text]


@dataclass(frozen=True)
class Cluster:
    """A recipe's ``cluster`` section. Without a ``kind``, the caller's default applies."""

    kind: _Kind | None = None
    workers: _Count | None = None
    gpu: bool = False
    # The rest is what a recipe may ask of a queue. Options that hold shell commands stay in the
    # user's own jobqueue.yaml, since a recipe never runs text.
    cores: _Count | None = None
    processes: _Count | None = None
    memory: _Text = None
    disk: _Text = None
    walltime: _Text = None
    queue: _Text = None
    account: _Text = None
    interface: _Text = None
    job_extra_directives: _Text = None

    def __post_init__(self) -> None:
        if self.resources and self.kind not in QUEUES:
            raise InputError(
                f"cluster.{next(iter(self.resources))} is for a batch queue. Set kind, as in "
                "kind: slurm."
            )

    @property
    def resources(self) -> dict[str, object]:
        """What each job asks of the queue."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: given[name] for name in given if name not in ("kind", "workers", "gpu")}


def _optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'This cluster needs {module}. Run pip install ".[{extra}]" in the clone of xhos.'
        ) from None


def local_workers() -> int:
    """How many workers this machine has the cores and the memory for."""
    return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES))


async def _submitted(queue: distributed.SpecCluster) -> None:
    """Wait until every job is in the queue. Dask alone would log a refusal and wait for ever."""
    await queue
    for job in list(queue.workers.values()):
        await job


def _start(cluster: Cluster, jobs: int) -> distributed.SpecCluster:
    """A Dask cluster with one thread per worker."""
    if cluster.kind in QUEUES:
        queue = getattr(_optional("dask_jobqueue", "jobqueue"), QUEUES[cluster.kind])
        resources = {"processes": cluster.cores} | cluster.resources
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


def current_client() -> distributed.Client | None:
    """The Dask client in use, if there is one."""
    try:
        return distributed.get_client()
    except ValueError:
        return None


def connect(address: str) -> distributed.Client:
    """A client of a running scheduler."""
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {address} within {CONNECT_SECONDS} s. "
            "Check the address, as in tcp://node:8786, and that the scheduler is running."
        ) from None


class WorkersDiedError(InputError):
    """A job was on several workers that died. Another job on them may have been the cause."""


def _outcome(job: Job, finish: Callable[[], Errors]) -> Errors | Exception:
    """What ``finish`` returns or raises. A fault of the disk or the network ends the run."""
    try:
        return finish()
    except distributed.KilledWorker:
        return WorkersDiedError(
            f"Several workers died while on {job}, most likely for lack of memory. "
            "Use fewer workers or give each more, and run again to resume."
        )
    except InputError as error:
        return error
    except (OSError, futures.CancelledError):
        raise
    except Exception as error:
        return InputError(f"For {job}: {described(error)}")


class Pool:
    """Runs jobs on a Dask client, or without one on this process's threads."""

    def __init__(self, client: distributed.Client | None, threads: int) -> None:
        self.client, self._threads = client, threads

    def _width(self) -> int:
        return max(1, sum(self.client.nthreads().values())) if self.client else self._threads

    def run(
        self, jobs: Iterable[Job], alone: bool = False
    ) -> Iterator[tuple[Job, Errors | Exception]]:
        """Yield each job once it has ended, with the errors that it returned or raised.

        Few are under way at once, so that nothing piles up. Jobs that must be ``alone`` in a
        process do not share this one's threads.
        """
        if not self.client and (alone or self._threads == 1):
            for job in jobs:
                yield job, _outcome(job, job)
            return
        executor = (
            self.client.get_executor(pure=False)
            if self.client
            else futures.ThreadPoolExecutor(self._threads)
        )
        waiting, running = iter(jobs), dict[futures.Future, Job]()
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
                outcomes = (_outcome(running[done], done.result) for done in ended)
                if any(isinstance(outcome, WorkersDiedError) for outcome in outcomes):
                    ended = futures.wait(running).done  # so that a job can be tried again by itself
                for done in ended:
                    job = running.pop(done)
                    yield job, _outcome(job, done.result)
        finally:
            for future in running:
                future.cancel()
            executor.shutdown(wait=not self.client)


@contextmanager
def pool(cluster: Cluster, scheduler: str | None, default: str, jobs: int) -> Iterator[Pool]:
    """The workers for a run: ``scheduler``'s, else the current client's, else ``cluster``'s."""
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

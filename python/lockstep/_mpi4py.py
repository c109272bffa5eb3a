"""mpi4py. Nothing is sent through MPI, where it could meet the script's own messages. The launcher says where each rank
is, and the watchdogs' ports follow from the job's name."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from lockstep import _native
from lockstep._faults import contained, warn
from lockstep._framework import Framework, Sample, all_ranks
from lockstep._state import State, Wait, as_ranges
from lockstep._watcher import watcher

# The variables for the rank, the number of ranks, and that on this host. mpirun may run inside a Slurm job.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
)
_NAMES_OF_THE_JOB = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID", "SLURM_STEP_ID")
_PORTS = range(10_000, 32_000)  # Below those that Linux hands out by itself.
_COLLECTIVE = r"barrier|bcast|(all)?reduce(_scatter)?|(all)?gatherv?|scatterv?|alltoall[vw]?|(ex)?scan"
_POINT_TO_POINT = r"s?send|recv|sendrecv|m?probe|wait(all|any|some)?"
_CALL = re.compile(rf"(?:\.|^)(({_COLLECTIVE})|{_POINT_TO_POINT})\(", re.IGNORECASE)


class _Mpi(Framework):
    def __init__(self, rank: int, ranks: int) -> None:
        self._others, self._ranks = as_ranges(set(range(ranks)) - {rank}), ranks

    def wait_of(self, sample: Sample, state: State) -> Wait:
        """MPI spins while it waits, and its calls have no frames. So only the line shows that it is one."""
        if not (sample.is_parked and sample.places) or sample.places[-1].library in ("Python", "torch"):
            return Wait()
        call = _CALL.search(sample.places[-1].call)
        return Wait(call[1], peers=all_ranks(self._ranks) if call[2] else self._others) if call else Wait()


def _place() -> tuple[int, int, bool] | None:
    """The rank, the number of ranks, and whether all are on this host."""
    for rank, ranks, on_host in _LAUNCHERS:
        if all(name in os.environ for name in (*rank.split(), ranks)):
            return (
                int(os.environ[rank.split()[-1]]),
                int(os.environ[ranks]),
                os.environ.get(on_host) == os.environ[ranks],
            )
    return None


def _hosts_from_srun(ranks: int) -> list[str]:
    """Nothing unless srun has started the ranks, and has filled one host after another."""
    if (
        "SLURM_STEP_NUM_TASKS" not in os.environ
        or "OMPI_COMM_WORLD_RANK" in os.environ
        or "MPI_LOCALRANKID" in os.environ
    ):
        return []
    if not os.environ.get("SLURM_DISTRIBUTION", "block").startswith("block"):
        return []
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    names = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.split()
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(tasks) for tasks, times in runs for _ in range(int(times or 1))]
    return [name for name, count in zip(names, counts, strict=True) for _ in range(count)][:ranks]


class _Job:
    def __init__(self, rank: int, ranks: int, one_host: bool) -> None:
        self.rank, self.ranks, self.first_port = rank, ranks, 0
        self.needs_hosts = watcher().join(_Mpi(rank, ranks), rank, ranks)
        if not self.needs_hosts:
            return
        names = [os.environ.get(name, "") for name in _NAMES_OF_THE_JOB]
        job = repr([names, ranks, os.getuid(), any(names) or os.getppid()])
        self.first_port = _PORTS.start + zlib.crc32(job.encode()) % max(len(_PORTS) - ranks, 1)
        _native.start(rank, ranks, one_host=one_host, port=self.first_port + rank, job=job)
        with contextlib.suppress(OSError, subprocess.SubprocessError):  # PMIx may still know.
            for other, host in enumerate(["localhost"] * ranks if one_host else _hosts_from_srun(ranks)):
                _native.list_rank(other, host, self.first_port + other)
                self.needs_hosts = False


@functools.cache
def _job() -> _Job | None:
    place = _place()
    return _Job(*place) if place and place[1] > 1 else None


@contextlib.contextmanager
def joining() -> Iterator[None]:
    """Around a call that may start MPI."""
    if not (job := _job()):
        yield
        return
    if job.needs_hosts:
        _native.begin_listing_by_pmix(os.environ.get("PMIX_NAMESPACE", ""), job.first_port)
    try:
        with watcher().sampler.joining(Wait("MPI_Init", peers=all_ranks(job.ranks), is_joining=True)):
            yield
    finally:
        with contained("this rank may not be watched"):
            job.needs_hosts = job.needs_hosts and not _native.finish_listing_by_pmix()


def _watched(initialize: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(initialize)
    def watched(*arguments: Any, **options: Any) -> Any:
        with contextlib.ExitStack() as around:
            with contained("this rank is not watched"):
                around.enter_context(joining())
            return initialize(*arguments, **options)

    return watched


def install() -> None:
    mpi: Any = sys.modules["mpi4py.MPI"]
    if not mpi.Is_initialized():
        mpi.Init, mpi.Init_thread = _watched(mpi.Init), _watched(mpi.Init_thread)
        if _job():
            watcher().sampler.state.has_joined = False
        return
    if not _job.cache_info().currsize:  # The script has called watch() after its import.
        with joining():
            pass
    if (job := _job()) and job.needs_hosts and job.rank == 0:
        warn("this launcher does not say where the other ranks are, so each rank can only report on itself")

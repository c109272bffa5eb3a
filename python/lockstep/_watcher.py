"""This process as a rank of a watched job."""

import os

from lockstep import _native, _workers
from lockstep._framework import Framework
from lockstep._sampler import Sampler
from lockstep._startup import MARK


class Watcher:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.place: tuple[int, int] | None = None  # The rank that it has in reports, and the number of ranks.
        os.environ[MARK] = str(self.pid)
        _native.open_watcher()
        _workers.serve_stack_in_forks()
        self.sampler = Sampler()

    def attach(self) -> None:
        """To the agent of `lockstep run`, which then has this rank's watchdog."""
        if _native.attach(os.environ["LOCKSTEP_AGENT"]):
            self.place = _place_under_agent()

    def join(self, framework: Framework, rank: int, ranks: int) -> bool:
        """Whether the framework must start a watchdog. A process keeps its first, whatever groups it joins later."""
        with self.sampler.lock:
            if framework not in self.sampler.frameworks:
                self.sampler.frameworks.append(framework)
        if not self.place and _place_under_agent() == (rank, ranks):
            self.attach()
        needs_watchdog, self.place = not self.place, self.place or (rank, ranks)
        return needs_watchdog


_watcher: Watcher | None = None


def _place_under_agent() -> tuple[int, int] | None:
    if "LOCKSTEP_AGENT" not in os.environ:
        return None
    return int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])


def running_watcher() -> Watcher | None:
    """A forked child has a copy of its parent's, but not its threads."""
    return _watcher if _watcher and _watcher.pid == os.getpid() else None


def watcher() -> Watcher:
    global _watcher
    _watcher = running_watcher() or Watcher()
    return _watcher


def note_exit() -> None:
    if running := running_watcher():
        running.sampler.note_end()

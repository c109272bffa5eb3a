"""Looks at the script a few times a second, and tells the watchdog where it stands and for whom it waits."""

import dataclasses
import random
import sys
import threading
import time
from dataclasses import dataclass
from types import FrameType

from lockstep import _native, _notes, _stacks
from lockstep._faults import summarize, warn
from lockstep._recorder import Pending, Progress, Recorder
from lockstep._stacks import Blocking
from lockstep._state import State, Wait, as_ranges

_SAMPLE_SECONDS = 0.2
_PYTORCHS_TIMEOUT = 1800.0
_MOST_SHARE_FOR_READING = 0.02  # Of the time for which the script stands still.


@dataclass(frozen=True)
class Limits:
    """In seconds, and 0 for ever. None means just before PyTorch's own."""

    startup: float | None
    stall: float | None


def _limit(given: float | None, pytorchs: float) -> float:
    return given if given is not None else pytorchs - min(2, pytorchs / 5)


class Sampler:
    def __init__(self, rank: int, ranks: int, limits: Limits) -> None:
        self.timeout = _PYTORCHS_TIMEOUT  # The one given to init_process_group.
        self.awaits_store = False  # The store of rank 0 is not up, so nothing is known of the other ranks.
        self._rank, self._ranks, self._limits = rank, ranks, limits
        self._state = State(sample_seconds=_SAMPLE_SECONDS)
        self._recorder: Recorder | None = Recorder()
        self._thread = threading.current_thread()
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._looks = True
        self._seen: object = None
        self._groups_seen = 0
        self._read_at: Progress | None = None
        self._read_seconds = 0.0
        self._sampled_at = self._moved_at = time.monotonic()
        self._sampling = threading.Thread(target=self._run, name="lockstep", daemon=True)
        self._sampling.start()

    def note_group(self, exists: bool) -> None:
        """The default group has been made, on the thread that is to be followed, or is about to be destroyed."""
        with self._lock:
            if exists:
                self._thread = threading.current_thread()
                self._state.starting = False
            else:
                self._sample(reads=True)
                if self._recorder:
                    self._recorder.forget_groups()
            self._state.has_group = exists
            self._sample()

    def note_failure(self, places: list[_stacks.Place]) -> None:
        with self._lock:
            self._state.line, self._state.stack = _stacks.users_line(places), _stacks.describe(places)
            self._looks = False
            self._sample(reads=True)

    def note_end(self) -> None:
        """A daemon thread that is inside PyTorch as Python shuts down would abort the process."""
        self._stop.set()
        self._state.ended = True
        self.note_failure([])
        self._sampling.join(timeout=1)

    def _run(self) -> None:
        # Uneven, so that the samples cannot keep step with the script.
        chance = random.Random()
        while not self._stop.wait(_SAMPLE_SECONDS * chance.uniform(0.75, 1.25)):
            with self._lock:
                self._sample()

    def _sample(self, *, reads: bool = False) -> None:
        state = self._state
        state.step, state.phase = _notes.step, _notes.phase[:200]
        try:
            if reads and self._recorder:
                self._recorder.read()
            if not self._looks:
                state.wait = Wait()
            advanced = self._looks and self._look()
        except Exception as error:
            if self._recorder and self._rank == 0:
                warn(f"PyTorch's flight recorder cannot be read, so only heartbeats are watched ({summarize(error)})")
            self._recorder, state.wait, advanced = None, Wait(), True
        state.ledgers = self._recorder.ledgers if self._recorder else []
        _native.update(state, advanced=advanced)

    def _look(self) -> bool:
        """Whether the script has moved."""
        state, now = self._state, time.monotonic()
        elapsed, self._sampled_at = now - self._sampled_at, now
        thread = self._thread if self._thread.is_alive() else threading.main_thread()
        frame = sys._current_frames().get(thread.ident or 0)
        if frame is None:
            return True
        places = _stacks.places_of(frame)
        state.line, state.stack = _stacks.users_line(places) or state.line, _stacks.describe(places)
        if not state.has_group and _stacks.is_joining(places):
            before, state.wait = state.wait, self._joining()
            return state.wait.call != before.call
        if not (self._recorder and state.has_group):
            state.wait = Wait()
            return True

        progress, blocking = self._recorder.progress(), _stacks.blocking_of(frame)
        state.meetings = self._recorder.meetings(progress)
        is_open = any(enqueued != completed for enqueued, completed in progress.values())
        state.run_seconds += elapsed
        if blocking is Blocking.PEERS or (is_open and blocking is not Blocking.OTHER):
            state.waited_seconds += min(elapsed, 2 * _SAMPLE_SECONDS)
        # A wait in Gloo takes no CPU time, but a wait for a GPU spins.
        spins = any(backend == "nccl" for backend, _ in progress)
        cpu_time = 0 if spins else time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident or 0))
        seen = (progress, places[-1], frame.f_lasti, cpu_time)
        moved, self._seen = seen != self._seen, seen
        if moved:
            self._moved_at = now
        is_worth_it = not moved and (now - self._moved_at) * _MOST_SHARE_FOR_READING >= min(self._read_seconds, 0.05)
        if len(progress) != self._groups_seen or (is_worth_it and progress != self._read_at):
            self._recorder.read()
            self._groups_seen, self._read_at, self._read_seconds = len(progress), progress, time.monotonic() - now
        if moved or progress != self._read_at:
            state.wait = Wait()
        elif not state.wait.call:
            state.wait = self._wait_of(frame, blocking, self._recorder)
        return moved

    def _joining(self) -> Wait:
        limit = _limit(self._limits.startup, self.timeout)
        if not self.awaits_store:
            return Wait("init_process_group", peers=[[0, self._ranks, 1]], limit_seconds=limit)
        # Each rank is alone then, and one speaks for all.
        return Wait("init_process_group", peers=[[0, 1, 1]], limit_seconds=limit) if self._rank == 1 else Wait()

    def _wait_of(self, frame: FrameType, blocking: Blocking, recorder: Recorder) -> Wait:
        pending = recorder.pending
        in_one_group = len({one.group for one in pending}) == 1
        if pending and pending[0].on_gpu:
            is_certain = in_one_group and blocking not in (Blocking.OTHER, Blocking.PEERS)
            return dataclasses.replace(self._in(pending[0], is_certain), issued_at=recorder.issued_at(pending[0]))
        if blocking is Blocking.NEWEST and pending:
            return self._in(next(one for one in pending if one.group == pending[-1].group), is_certain=True)
        if blocking is Blocking.PENDING and pending:
            return self._in(pending[0], is_certain=in_one_group)
        if blocking not in (Blocking.PEERS, Blocking.NEWEST):
            return Wait()
        call, peers = _stacks.call_and_peers(frame)
        others = [rank for rank in range(self._ranks) if rank != self._rank or call not in ("send", "recv", "wait")]
        return Wait(call, peers=as_ranges(peers or others), limit_seconds=_limit(self._limits.stall, self.timeout))

    def _in(self, pending: Pending, is_certain: bool) -> Wait:
        limit = _limit(self._limits.stall, pending.timeout)
        return Wait(pending.name, pending.group, pending.number, pending.members, is_certain, limit)

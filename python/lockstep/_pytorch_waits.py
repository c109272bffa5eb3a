"""For whom a PyTorch script waits, from its innermost frame and the flight recorder."""

import enum
import re
import sys
import threading
import time

from lockstep import _native
from lockstep._framework import Sample, all_ranks
from lockstep._recorder import Pending, Progress, Recorder
from lockstep._stacks import Place
from lockstep._state import State, Wait, as_ranges

_C10D = "/torch/distributed/distributed_c10d.py"
# Where PyTorch blocks on a collective that it has issued. Its checkpoints block on disks.
_AWAITING_FILES = re.compile(
    r"/torch/(distributed/(?!checkpoint|elastic|rpc)|autograd/|nn/parallel/|futures/|_ops\.py)"
)
_AWAITING_CALL = re.compile(r"\bwait\(\)|wait_tensor")
_POINT_TO_POINT = frozenset(("send", "recv", "isend", "irecv", "batch_isend_irecv"))
_WITHOUT_ENTRY = frozenset(("send", "recv", "monitored_barrier", "_new_process_group_helper", "_store_based_barrier"))
_MAX_SHARE_FOR_READING = 0.02  # Of the time for which the script stands still.
_SECONDS_BEFORE_READING_GPUS = 2


class Blocking(enum.Enum):
    """What a thread that stands still is waiting for."""

    OTHER = enum.auto()
    NEWEST = enum.auto()  # The collective that it has just issued.
    PENDING = enum.auto()  # One of those that are under way.
    PEERS = enum.auto()  # Other ranks, in a call that the flight recorder may not show.


def is_joining(places: list[Place]) -> bool:
    return any(
        place.code.co_name == "init_process_group" and place.code.co_filename.endswith(_C10D) for place in places
    )


def _blocking_of(place: Place) -> Blocking:
    if place.code.co_filename.endswith(_C10D):
        return Blocking.PEERS if place.code.co_name in _WITHOUT_ENTRY else Blocking.NEWEST
    if place.library != "Python" and _AWAITING_CALL.search(place.call):
        return Blocking.PEERS if _POINT_TO_POINT.intersection(place.code.co_names) else Blocking.PENDING
    return Blocking.PENDING if _AWAITING_FILES.search(place.code.co_filename) else Blocking.OTHER


class Collectives:
    def __init__(self, rank: int, ranks: int, *, uses_gpus: bool) -> None:
        self._rank, self._ranks, self._uses_gpus = rank, ranks, uses_gpus
        self._recorder = Recorder()
        self._script_thread = threading.get_native_id()
        self._progress: Progress = {}
        self._progressed_at = 0.0
        self._read_progress: Progress | None = None
        self._read_at = self._read_seconds = 0.0

    def progress(self) -> Progress:
        """This is cheap."""
        return self._renew_progress() if self._is_safe_to_dump() else self._progress

    def _is_safe_to_dump(self) -> bool:
        """PyTorch adds a group's status at its first collective, with no lock or GIL. A dump just then crashes."""
        return not (self._recorder.awaits_a_group(self._progress) and _native.is_runnable(self._script_thread))

    def _renew_progress(self) -> Progress:
        if (progress := self._recorder.progress()) != self._progress:
            self._progress, self._progressed_at = progress, time.monotonic()
            self._uses_gpus = self._uses_gpus or any(backend == "nccl" for backend, _ in progress)
        return progress

    def wait_of(self, sample: Sample, state: State) -> Wait:
        # A wait for a GPU spins, and so never looks safe. It is past its entry, unless it is NCCL's first set-up.
        if sample.is_parked:
            self._renew_progress()
        blocking = _blocking_of(sample.places[-1]) if sample.places else Blocking.OTHER
        is_open = any(enqueued != completed for enqueued, completed in self._progress.values())
        state.meetings = self._recorder.meetings(self._progress)
        state.run_seconds += sample.seconds
        if blocking is Blocking.PEERS or (is_open and blocking is not Blocking.OTHER):
            state.waited_seconds += min(sample.seconds, 2 * state.sample_seconds)
        # A wait in Gloo takes no CPU time, but a wait for a GPU spins.
        is_blocked = sample.is_parked and (self._uses_gpus or not sample.thread_computes)
        if self._is_time_to_read(sample, is_blocked) and (sample.is_parked or self._is_safe_to_dump()):
            self._read(state)
        state.ledgers_are_current = self._progress == self._read_progress
        if is_blocked and self._uses_gpus and not state.ledgers_are_current and is_open:
            return Wait("a collective", peers=all_ranks(self._ranks), on_gpu=True)
        return self._wait_in(sample, blocking) if is_blocked and state.ledgers_are_current else Wait()

    def forget_groups(self, state: State) -> None:
        self.read_at_the_end(state)
        self._recorder.forget_groups()

    def read_at_the_end(self, state: State) -> None:
        self._renew_progress()
        state.ledgers_are_current = not self._uses_gpus
        if state.ledgers_are_current:
            self._read(state)

    def _is_time_to_read(self, sample: Sample, is_blocked: bool) -> bool:
        now = time.monotonic()
        if self._progress == self._read_progress:
            return False
        # NCCL's dump queries CUDA events, which can spoil the capture of a graph. So it waits until there is trouble.
        if self._uses_gpus:
            is_stuck = now - self._progressed_at >= _SECONDS_BEFORE_READING_GPUS
            return not self._progress or (sample.wants_details and is_stuck)
        if len(self._progress) != len(self._read_progress or ()) or self._read_progress is None:
            return True
        if is_blocked:
            return sample.wants_details or sample.still_seconds * _MAX_SHARE_FOR_READING >= min(
                self._read_seconds, 0.05
            )
        return sample.wants_details and (now - self._read_at) * _MAX_SHARE_FOR_READING / 4 >= self._read_seconds

    def _read(self, state: State) -> None:
        began = time.monotonic()
        self._recorder.read()
        state.ledgers, self._read_progress, self._read_at = self._recorder.ledgers, self._progress, time.monotonic()
        self._read_seconds = self._read_at - began

    def _wait_in(self, sample: Sample, blocking: Blocking) -> Wait:
        pending = self._recorder.pending
        # The host may have run ahead of its GPU, and may block anywhere.
        if pending and pending[0].on_gpu:
            return self._in(pending[0], is_certain=False)
        if blocking is Blocking.NEWEST and pending:
            return self._in(next(one for one in pending if one.group == pending[-1].group), is_certain=True)
        if blocking is Blocking.PENDING and pending:
            return self._in(pending[0], is_certain=len({one.group for one in pending}) == 1)
        # NCCL's first collective blocks before it is recorded.
        is_in_distributed = bool(sample.places) and "/torch/distributed/" in sample.places[-1].code.co_filename
        if blocking is Blocking.OTHER or (blocking is Blocking.PENDING and not is_in_distributed):
            return Wait()
        call, peers = _call_and_peers(sample)
        others = [rank for rank in range(self._ranks) if rank != self._rank or call not in ("send", "recv", "wait")]
        return Wait(call, peers=as_ranges(peers or others), on_gpu=self._uses_gpus)

    def _in(self, pending: Pending, *, is_certain: bool) -> Wait:
        issued_at = self._recorder.issued_at(pending) if pending.on_gpu else ""
        return Wait(pending.name, pending.group, pending.number, pending.members, is_certain, pending.on_gpu, issued_at)


def _call_and_peers(sample: Sample) -> tuple[str, list[int] | None]:
    """Of a thread in a call that waits for peers. None stands for any rank."""
    code = sample.places[-1].code
    if "/torch/distributed/" not in code.co_filename:
        return "wait", None
    frame = sys._current_frames().get(sample.thread)
    variables = frame.f_locals if frame and frame.f_code is code and code.co_name in _WITHOUT_ENTRY else {}
    if code.co_name in ("send", "recv"):
        peer = variables.get("dst" if code.co_name == "send" else "src")
        return code.co_name, [peer] if isinstance(peer, int) else None
    if code.co_name == "_new_process_group_helper":
        return "new_group", variables.get("global_ranks_in_group") or None
    return code.co_name, None

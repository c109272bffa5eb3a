"""Looks at the script a few times a second, and tells the watchdog where it stands, whether it moves, and for whom it
waits. A thread moves if it computes, writes, or runs Python other than a loop that polls."""

import contextlib
import random
import re
import sys
import threading
import time
from collections.abc import Iterator

from lockstep import _native, _Notes, _stacks, _workers
from lockstep._activity import Activity
from lockstep._framework import Framework, Sample
from lockstep._stacks import Place
from lockstep._state import PythonException, State, Wait
from lockstep._threads import start_hidden

_SAMPLE_SECONDS = 0.2
_SECONDS_BETWEEN_DETAILS = 0.5
_MAX_SHARE_FOR_DETAILS = 0.005  # Of the time of a script that moves.
_TIMED_OUT = re.compile(r"[Tt]imed out|wait timeout|DEADLINE_EXCEEDED|Deadline Exceeded")


class Sampler:
    def __init__(self) -> None:
        self.frameworks: list[Framework] = []
        self.state = State(sample_seconds=_SAMPLE_SECONDS)
        self.lock = threading.RLock()
        self._main = self._thread = threading.main_thread().ident or 0
        self._thread_clock = time.pthread_getcpuclockid(self._main)
        self._activity = Activity()
        self._joining: Wait | None = None
        self._places: list[Place] = []
        self._progress: object = None
        self._thread_cpu = 0.0
        self._sampled_at = self._moved_at = self._details_at = time.monotonic()
        self._details_seconds = 0.0
        self._last_wait = Wait(), 0.0, 0.0  # With how long it had lasted, and when.
        start_hidden(self._run)

    def follow_this_thread(self) -> None:
        with self.lock:
            self._thread = threading.get_ident()
            self._thread_clock = time.pthread_getcpuclockid(self._thread)

    def publish_from_here(self) -> None:
        """At once, from the followed thread."""
        with self.lock:
            self.state.stack = _stacks.frames_of(_stacks.places_of(sys._getframe()))
            self.state.wait = self._joining or Wait()
            self._moved_at = time.monotonic()
            _native.update(self.state, advanced=True)

    @contextlib.contextmanager
    def joining(self, wait: Wait) -> Iterator[None]:
        """Around a call that waits for all ranks to start. It may hold the GIL, so that no sample is taken."""
        self.follow_this_thread()
        self._joining = wait
        self.publish_from_here()
        try:
            yield
            self.state.has_joined = True
        finally:
            self._last_wait = wait, time.monotonic() - self._moved_at, time.monotonic()
            self._joining = None
            self.publish_from_here()

    def note_end(self) -> None:
        """Ends the sampling, since a thread that is inside PyTorch as Python shuts down would abort the process."""
        if not self.lock.acquire(timeout=1):
            self.state.is_finalizing = True
            return
        try:
            self.state.has_ended = self.state.is_finalizing = True
            self.state.stack, self.state.threads, self.state.wait = [], [], Wait()
            self.state.step, self.state.phase = _Notes.step, _Notes.phase[:200]
            self.state.handled = PythonException()
            self._note_uncaught()
            for framework in self.frameworks:
                framework.note_end(self.state)
            self._classify(self.state.uncaught)
            self._note_timeout()
            _native.update(self.state, advanced=True)
        finally:
            self.lock.release()

    def _run(self) -> None:
        chance = random.Random()  # Uneven, so that the samples cannot keep step with the script.
        while True:
            wants_details = _native.pause(_SAMPLE_SECONDS * chance.uniform(0.75, 1.25))
            with self.lock:
                if self.state.is_finalizing:
                    return
                moved = self._look(wants_details)
                _native.update(self.state, advanced=moved)

    def _take_sample(self, wants_details: bool) -> Sample:
        if self._thread not in sys._current_frames():
            self._thread, self._thread_clock = self._main, time.pthread_getcpuclockid(self._main)
        places, now = _stacks.places_of(sys._current_frames().get(self._thread)), time.monotonic()
        seconds, self._sampled_at = now - self._sampled_at, now
        cpu_before = self._thread_cpu
        with contextlib.suppress(OSError):  # The thread has just ended.
            self._thread_cpu = time.clock_gettime(self._thread_clock)
        used = self._thread_cpu - cpu_before
        ran_python = _native.main_thread_has_run_python() if self._thread == self._main else used > 0
        is_parked = places == self._places and not ran_python
        return Sample(
            self._thread,
            places,
            seconds,
            now - self._moved_at,
            is_parked,
            used > seconds / 50,
            self._activity.computes(),
            wants_details,
        )

    def _look(self, wants_details: bool) -> bool:
        """Whether the script has moved."""
        state, sample = self.state, self._take_sample(wants_details)
        state.step, state.phase = _Notes.step, _Notes.phase[:200]
        if not state.uncaught.summary:  # Where it was raised says more than the exit handlers do.
            state.stack = _stacks.frames_of(sample.places)
        if self._thread == self._main and getattr(threading, "_SHUTTING_DOWN", False) and not state.has_ended:
            state.has_ended = True
            self._note_uncaught()
            self._classify(state.uncaught)

        progress = state.step, state.phase, state.has_ended, [framework.progress() for framework in self.frameworks]
        waits = [framework.wait_of(sample, state) for framework in self.frameworks]
        wait = self._joining or next((wait for wait in waits if wait.call), Wait())
        moved = (
            progress != self._progress
            or wait.is_joining != state.wait.is_joining
            or not (wait.call or self._stands_still(sample))
        )
        state.wait = Wait() if moved and not wait.is_joining else wait
        self._progress, self._places = progress, sample.places
        if moved:
            self._moved_at = self._sampled_at
        elif wait.call:
            self._last_wait = wait, sample.still_seconds, self._sampled_at
        self._note_details(sample, moved)
        return moved

    def _stands_still(self, sample: Sample) -> bool:
        if sample.process_computes or sample.places != self._places:
            return False
        return (
            sample.is_parked or not _stacks.is_in_a_for_loop(sample.places)
        ) and not self._activity.works_elsewhere()

    def _note_details(self, sample: Sample, moved: bool) -> None:
        state, began = self.state, time.monotonic()
        if not sample.wants_details:
            state.threads, state.has_helpers, state.advice, state.handled = [], True, "", PythonException()
            return
        if began - self._details_at < max(
            _SECONDS_BETWEEN_DETAILS, moved * self._details_seconds / _MAX_SHARE_FOR_DETAILS
        ):
            return
        threads = _stacks.other_threads(self._thread)
        state.has_helpers = any(map(_stacks.may_call_collectives, threads))
        state.threads = _workers.stacks_of_workers() + threads
        state.advice = self._advice()
        error = _stacks.exception_handled_by(self._thread)
        state.handled = self._classify(_stacks.describe_exception(error)) if error else PythonException()
        self._details_at = time.monotonic()
        self._details_seconds = self._details_at - began

    def _advice(self) -> str:
        names = [name for frame in reversed(self.state.stack) for name in (frame.function, frame.file)]
        return next((one.advice[name] for name in names for one in self.frameworks if name in one.advice), "")

    def _note_uncaught(self) -> None:
        """A prompt or a test runner also leaves its last exception there."""
        error = getattr(sys, "last_value", None)
        where = error.__traceback__ if isinstance(error, Exception) else None
        if (
            error
            and where
            and where.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")
            and not sys.flags.inspect
        ):
            self.state.uncaught = _stacks.describe_exception(error)
            self.state.stack = _stacks.frames_of(_stacks.places_in(where))
            self.state.advice = self._advice()

    def _classify(self, exception: PythonException) -> PythonException:
        exception.is_echo = any(framework.echo.search(exception.summary) for framework in self.frameworks)
        return exception

    def _note_timeout(self) -> None:
        """If the framework has given up on a wait, that wait says why."""
        wait, seconds, at = self._last_wait
        if wait.call and seconds >= 1 and time.monotonic() - at < 5 and _TIMED_OUT.search(self.state.uncaught.summary):
            self.state.wait, self.state.uncaught.timed_out_after, self.state.uncaught.is_echo = wait, seconds, True

"""Python's stacks. No frame is kept, since that would keep the script's variables alive."""

import dis
import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

from lockstep._faults import summarize
from lockstep._state import Frame, PythonException, ThreadStack
from lockstep._threads import own_idents

_MAX_FRAMES = 80
_MAX_TRACEBACK_LINES = 40
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_OURS = __file__.rpartition("/")[0] + "/"

# Threads that are known to call no collective: by a library in their stack, or by a function there.
_HARMLESS_LIBRARIES = {"sentry_sdk", "tensorboard", "tqdm", "wandb"}
_HARMLESS_FUNCTIONS = {"_feed", "_pin_memory_loop", "_read_thread", "_serve", "wait_result_broken_or_wakeup"}


class Place(NamedTuple):
    code: CodeType
    line: int
    offset: int  # Of the instruction.

    @property
    def library(self) -> str:
        return library_of(self.code.co_filename)

    @property
    def source(self) -> str:
        return linecache.getline(self.code.co_filename, self.line).strip()

    @property
    def call(self) -> str:
        """The source of the call that is under way. Python 3.10 knows only its line."""
        positions: Iterable[Sequence[int | None]] = getattr(self.code, "co_positions", tuple)()
        first, last, start, end = next(itertools.islice(positions, max(self.offset, 0) // 2, None), [None] * 4)
        if first is None or last is None or end is None:
            return self.source
        line = linecache.getline(self.code.co_filename, first).encode()
        return line[start : end if first == last else None].decode(errors="replace")


@functools.lru_cache(maxsize=4096)
def library_of(file: str) -> str:
    """Empty for the user's own code."""
    if package := re.search(r"/(?:site|dist)-packages/([^/.]+)", file):
        return package[1]
    if "/torch/" in file:
        return "torch"
    return "Python" if file.startswith((_STANDARD_LIBRARY, "<frozen")) else ""


def places_of(frame: FrameType | None) -> list[Place]:
    """The outermost first, without this package's."""
    places = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OURS):
            places.append(Place(frame.f_code, frame.f_lineno or 0, frame.f_lasti))
        frame = frame.f_back
    return places[::-1]


def places_in(where: TracebackType) -> list[Place]:
    return [Place(frame.f_code, line or 0, 0) for frame, line in traceback.walk_tb(where)]


def frames_of(places: list[Place]) -> list[Frame]:
    if len(places) > _MAX_FRAMES:
        places = places[: _MAX_FRAMES // 4] + places[-3 * _MAX_FRAMES // 4 :]
    return [
        Frame(
            place.code.co_filename.rpartition("/")[2],
            place.line,
            place.code.co_name,
            place.library,
            "" if place.library else place.source[:160],
        )
        for place in places
    ]


@functools.lru_cache(maxsize=256)
def _loops_in(code: CodeType) -> list[tuple[int, int, bool]]:
    """The first and last offset of each, and whether it is a `for`."""
    instructions = list(dis.get_instructions(code))
    names = [one.opname for one in instructions]
    starts_for = {
        one.offset
        for at, one in enumerate(instructions)
        if "FOR_ITER" in names[at : at + 1 + (one.opname == "EXTENDED_ARG")]
    }
    jumps = (one for one in instructions if "JUMP" in one.opname and isinstance(one.argval, int))
    return [(one.argval, one.offset, one.argval in starts_for) for one in jumps if one.argval <= one.offset]


def is_in_a_for_loop(places: list[Place]) -> bool:
    """Whether the innermost loop is one. Such a loop gets somewhere, while a `while` that only sleeps is polling."""
    for place in reversed(places):
        if around := [loop for loop in _loops_in(place.code) if loop[0] <= place.offset <= loop[1]]:
            return max(around)[2]
    return False


def other_threads(followed: int) -> list[ThreadStack]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return [
        ThreadStack(f"The thread {names.get(ident, str(ident))[:60]!r}", frames_of(places_of(frame)))
        for ident, frame in sys._current_frames().items()
        if ident != followed and ident not in own_idents
    ]


def may_call_collectives(thread: ThreadStack) -> bool:
    if not all(frame.library for frame in thread.stack):
        return True
    is_idle_pool = [(frame.file, frame.function) for frame in thread.stack[-1:]] == [("thread.py", "_worker")]
    return not is_idle_pool and not any(
        frame.library in _HARMLESS_LIBRARIES or frame.function in _HARMLESS_FUNCTIONS for frame in thread.stack
    )


def exception_handled_by(ident: int) -> BaseException | None:
    handled: object = sys._current_exceptions().get(ident)  # type: ignore[attr-defined, unused-ignore]
    error = handled[1] if isinstance(handled, tuple) else handled
    return error if isinstance(error, Exception | KeyboardInterrupt) else None


def describe_exception(error: BaseException) -> PythonException:
    return describe_traceback("".join(traceback.format_exception(error)), summarize(error))


def describe_traceback(text: str, summary: str) -> PythonException:
    lines = [line[:200] for line in text.splitlines()]
    if len(lines) > _MAX_TRACEBACK_LINES:
        lines[_MAX_TRACEBACK_LINES // 4 : -3 * _MAX_TRACEBACK_LINES // 4] = ["..."]
    return PythonException(summary[:1000], "".join(f"\n    {line}" for line in lines))

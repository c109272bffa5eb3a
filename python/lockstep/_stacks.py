"""Python's stacks: how a report shows them, and what the innermost frame says about a wait."""

import enum
import functools
import itertools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

_MOST_LINES = 16
_MOST_TRACEBACK_LINES = 60
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_C10D = "/torch/distributed/distributed_c10d.py"
# Where PyTorch blocks on a collective that it has issued. Its checkpoints block on disks.
_AWAITING_FILES = re.compile(
    r"/torch/(distributed/(?!checkpoint|elastic|rpc)|autograd/|nn/parallel/|futures/|_ops\.py)"
)
_AWAITING_LINE = re.compile(r"\.wait\(\)|wait_tensor")
_SYNCHRONIZING_LINE = re.compile(r"\.(item|cpu|tolist|synchronize)\(")
_POINT_TO_POINT = frozenset(("send", "recv", "isend", "irecv", "batch_isend_irecv"))
_WITHOUT_ENTRY = frozenset(("send", "recv", "monitored_barrier", "_new_process_group_helper", "_store_based_barrier"))


class Place(NamedTuple):
    file: str
    line: int
    function: str


class Blocking(enum.Enum):
    """What a thread that stands still is waiting for."""

    OTHER = enum.auto()
    NEWEST = enum.auto()  # The collective that it has just issued.
    PENDING = enum.auto()  # One of those that are under way.
    GPU = enum.auto()
    PEERS = enum.auto()  # Other ranks, in a call that the flight recorder may not show.


@functools.lru_cache(maxsize=4096)
def _library_of(file: str) -> str:
    """Empty for the user's own code."""
    if package := re.search(r"/(?:site|dist)-packages/([^/.]+)", file):
        return package[1]
    if "/torch/" in file:
        return "torch"
    return "Python" if file.startswith((_STANDARD_LIBRARY, "<frozen")) else ""


def places_of(frame: FrameType | None) -> list[Place]:
    """The outermost first."""
    places = []
    while frame is not None:
        places.append(Place(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return places[::-1]


def _short(place: Place) -> str:
    return f"{place.file.rpartition('/')[2]}:{place.line}"


def users_line(places: list[Place]) -> str:
    """The innermost line of the user's own. For a script that is itself installed, the innermost outside PyTorch."""
    own = [place for place in places if not _library_of(place.file)]
    own = own or [place for place in places if _library_of(place.file) not in ("torch", "Python", "lockstep")]
    return _short(own[-1]) if own else ""


def _indented(lines: Iterable[str], most: int) -> str:
    kept = [line[:300] for line in lines]
    if len(kept) > most:
        kept[most // 4 : -most // 2] = ["..."]
    return "".join(f"\n    {line}" for line in kept)


def _folded(places: list[Place]) -> list[str]:
    lines = []
    for library, group in itertools.groupby(places, lambda place: _library_of(place.file)):
        run = list(group)
        if not library:
            lines += [
                f"{_short(one)} in {one.function}: {linecache.getline(one.file, one.line).strip()}" for one in run
            ]
        elif library != "lockstep":
            lines.append(f"({library}, {len(run)} deep, in {run[-1].function})")
    return lines


def describe(places: list[Place]) -> str:
    return _indented(_folded(places), _MOST_LINES)


def describe_traceback(error: BaseException) -> str:
    return _indented("".join(traceback.format_exception(error)).splitlines(), _MOST_TRACEBACK_LINES)


def is_joining(places: list[Place]) -> bool:
    return any(place.function == "init_process_group" and place.file.endswith(_C10D) for place in places)


def blocking_of(frame: FrameType) -> Blocking:
    code = frame.f_code
    if code.co_filename.endswith(_C10D):
        return Blocking.PEERS if code.co_name in _WITHOUT_ENTRY else Blocking.NEWEST
    line = linecache.getline(code.co_filename, frame.f_lineno or 0)
    if _AWAITING_LINE.search(line) and _library_of(code.co_filename) != "Python":
        return Blocking.PEERS if _POINT_TO_POINT.intersection(code.co_names) else Blocking.PENDING
    if _AWAITING_FILES.search(code.co_filename):
        return Blocking.PENDING
    return Blocking.GPU if _SYNCHRONIZING_LINE.search(line) or "synchronize" in code.co_name else Blocking.OTHER


def call_and_peers(frame: FrameType) -> tuple[str, list[int] | None]:
    """Of a frame in PyTorch's own call that waits for peers. None stands for any rank."""
    name = frame.f_code.co_name
    if not frame.f_code.co_filename.endswith(_C10D):
        return "wait", None
    if name in ("send", "recv"):
        peer = frame.f_locals.get("dst" if name == "send" else "src")
        return name, [peer] if isinstance(peer, int) else None
    if name == "_new_process_group_helper":
        return "new_group", frame.f_locals.get("global_ranks_in_group") or None
    return name, None

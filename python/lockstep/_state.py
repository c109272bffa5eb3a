"""What a rank tells the watchdog. src/watch/script/script_state.hpp explains each field."""

from collections.abc import Iterable
from dataclasses import dataclass, field

RankRanges = list[list[int]]


def as_ranges(ranks: Iterable[int]) -> RankRanges:
    """Each is a start, a stop and a step."""
    ranges: RankRanges = []
    for rank in sorted(map(int, ranks)):  # PyTorch keeps a script's own objects, such as NumPy's integers.
        if ranges:
            start, stop, step = ranges[-1]
            gap = rank - (stop - 1)
            if stop - 1 == start or gap == step:
                ranges[-1] = [start, rank + 1, gap]
                continue
        ranges.append([rank, rank + 1, 1])
    return ranges


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    library: str
    source: str


@dataclass
class ThreadStack:
    name: str
    stack: list[Frame]


@dataclass
class Entry:
    number: int
    name: str
    sizes: str
    signature: str
    finished: bool


@dataclass
class Ledger:
    group: str
    members: RankRanges
    entries: list[Entry]


@dataclass
class Wait:
    call: str = ""
    group: str = ""
    number: int = 0
    peers: RankRanges = field(default_factory=list)
    is_certain: bool = False
    on_gpu: bool = False
    issued_at: str = ""
    is_joining: bool = False
    address: str = ""
    nobody_listens: bool = False
    leaves_report: bool = False


@dataclass
class PythonException:
    summary: str = ""
    traceback: str = ""
    is_echo: bool = False
    timed_out_after: float = 0


@dataclass
class State:
    has_joined: bool = False
    has_left_group: bool = False
    has_ended: bool = False
    is_finalizing: bool = False
    step: int = -1
    phase: str = ""
    stack: list[Frame] = field(default_factory=list)
    threads: list[ThreadStack] = field(default_factory=list)
    has_helpers: bool = True
    advice: str = ""
    handled: PythonException = field(default_factory=PythonException)
    uncaught: PythonException = field(default_factory=PythonException)
    wait: Wait = field(default_factory=Wait)
    ledgers: list[Ledger] = field(default_factory=list)
    ledgers_are_current: bool = False
    meetings: int = 0
    run_seconds: float = 0
    waited_seconds: float = 0
    sample_seconds: float = 0

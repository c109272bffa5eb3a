"""What a rank tells the watchdog. src/watch/script/script_state.hpp explains each field."""

from collections.abc import Iterable
from dataclasses import dataclass, field

RankRanges = list[list[int]]


def as_ranges(ranks: Iterable[int]) -> RankRanges:
    """Each is a start, a stop and a step."""
    ranges: RankRanges = []
    for rank in sorted(ranks):
        if ranges:
            start, stop, step = ranges[-1]
            gap = rank - (stop - 1)
            if stop - 1 == start or gap == step:
                ranges[-1] = [start, rank + 1, gap]
                continue
        ranges.append([rank, rank + 1, 1])
    return ranges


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
    limit_seconds: float = 0
    issued_at: str = ""


@dataclass
class State:
    starting: bool = True
    has_group: bool = False
    ended: bool = False
    step: int = -1
    phase: str = ""
    line: str = ""
    stack: str = ""
    wait: Wait = field(default_factory=Wait)
    ledgers: list[Ledger] = field(default_factory=list)
    meetings: int = 0
    run_seconds: float = 0
    waited_seconds: float = 0
    sample_seconds: float = 0
    is_stale: bool = False

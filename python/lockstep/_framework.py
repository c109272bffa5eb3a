"""What the sampler asks of each framework."""

import re
import socket
from dataclasses import dataclass
from typing import ClassVar

from lockstep._stacks import Place
from lockstep._state import State, Wait


@dataclass(frozen=True)
class Sample:
    """What the followed thread has done since the sample before."""

    thread: int
    places: list[Place]
    seconds: float
    still_seconds: float  # Since the script last moved.
    is_parked: bool  # It has been inside one native call all that time.
    thread_computes: bool
    process_computes: bool
    wants_details: bool


class Framework:
    echo: ClassVar = re.compile(r"(?!)")  # What it raises on one rank because of another.
    advice: ClassVar[dict[str, str]] = {}  # The usual cure for a hang, by a function or file in the stack.

    def progress(self) -> object:
        """Something that changes with each collective."""
        return None

    def wait_of(self, sample: Sample, state: State) -> Wait:
        """For whom the thread waits, if that is known. It may add what else it knows to `state`."""
        return Wait()

    def note_end(self, state: State) -> None:
        """The script is about to exit."""


def all_ranks(ranks: int) -> list[list[int]]:
    return [[0, ranks, 1]]


def wait_inside(framework: str, ranks: int, sample: Sample, state: State) -> Wait:
    """For one that records no collectives. Its ranks also meet as they exit, which is no part of the script."""
    is_inside = bool(sample.places) and sample.places[-1].library == framework.lower()
    is_idle = sample.is_parked and not sample.process_computes
    return Wait(framework, peers=all_ranks(ranks)) if is_inside and is_idle and not state.has_ended else Wait()


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True

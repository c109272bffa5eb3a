"""The watchdog's C interface, src/watch/script/c_api.h. Its thread never needs the GIL."""

import ctypes
import json
from pathlib import Path

from lockstep._state import State

_library = ctypes.CDLL(str(Path(__file__).with_name("libwatch.so")))
_MOST_STATE_BYTES = 32_000  # An answer is one datagram.


def _call(name: str, *arguments: object) -> None:
    function = getattr(_library, f"lockstep_watch_{name}")
    function.restype = ctypes.c_char_p
    if error := function(*(one.encode(errors="replace") if isinstance(one, str) else one for one in arguments)):
        raise ValueError(error.decode(errors="replace"))


def parse_seconds(text: str, what: str) -> float:
    seconds = ctypes.c_double()
    _call("parse_seconds", text, what, ctypes.byref(seconds))
    return seconds.value


def start(rank: int, ranks: int, *, one_host: bool, timeout: float, prints_json: bool, reserved: str) -> str:
    """Gives this rank's contact."""
    contact = ctypes.c_char_p()
    _call("start", rank, ranks, one_host, ctypes.c_double(timeout), prints_json, reserved, ctypes.byref(contact))
    return (contact.value or b"").decode()


def introduce(rank: int, contact: str) -> None:
    _call("introduce", rank, contact)


def update(state: State, *, advanced: bool) -> None:
    text = json.dumps(state, default=vars, ensure_ascii=False)
    while len(text.encode(errors="replace")) > _MOST_STATE_BYTES and state.ledgers:
        state.ledgers = state.ledgers[:-1]
        text = json.dumps(state, default=vars, ensure_ascii=False)
    _call("update", text, advanced)


def fail(message: str, traceback: str, *, is_echo: bool) -> None:
    """Ends the job, and never returns."""
    _call("fail", message, traceback, is_echo)


def end(exit_code: int) -> None:
    """Returns once all ranks have ended."""
    _call("end", exit_code)

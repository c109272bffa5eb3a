"""The C interface in src/watch/script/c_api.h. Its threads never need the GIL."""

import ctypes
import json
import os
import sysconfig
import threading
import zlib
from pathlib import Path

from lockstep._state import State

_PATH = str(Path(__file__).with_name("libwatch.so"))
_library = ctypes.CDLL(_PATH)
_library_with_gil = ctypes.PyDLL(_PATH)
_python = ctypes.PyDLL(None)  # Not ctypes.pythonapi, whose functions' types other packages set.
_MAX_STATE_BYTES = 40_000  # An answer is one datagram.


def _call(name: str, *arguments: object, library: ctypes.CDLL = _library) -> None:
    function = getattr(library, f"lockstep_watch_{name}")
    function.restype = ctypes.c_char_p
    if error := function(*(one.encode(errors="replace") if isinstance(one, str) else one for one in arguments)):
        raise ValueError(error.decode(errors="replace"))


def _ask(name: str, *arguments: object) -> bool:
    answer = ctypes.c_int()
    _call(name, *arguments, ctypes.byref(answer))
    return bool(answer.value)


def parse_seconds(text: str, what: str) -> float:
    seconds = ctypes.c_double()
    _call("parse_seconds", text, what, ctypes.byref(seconds))
    return seconds.value


def open_watcher() -> None:
    _python.PyThreadState_Get.restype = ctypes.c_void_p
    main_thread = _python.PyThreadState_Get() if threading.get_ident() == threading.main_thread().ident else None
    _call("open", ctypes.c_void_p(main_thread), sysconfig.get_path("stdlib"))


def is_runnable(native_id: int) -> bool:
    """Whether that thread runs, or waits for a core.

    It reads through PyDLL to keep the GIL. Otherwise the thread could enter native code after being seen asleep.
    """
    stat = ctypes.create_string_buffer(128)
    file = _python.open(f"/proc/self/task/{native_id}/stat".encode(), os.O_RDONLY | os.O_CLOEXEC)
    if file < 0:
        return False
    _python.read(file, stat, ctypes.c_size_t(len(stat) - 1))
    _python.close(file)
    return stat.value.rpartition(b") ")[2].startswith(b"R")


def attach(agent: str) -> bool:
    return _ask("attach", agent)


def start(
    rank: int, ranks: int, *, one_host: bool, port: int = -1, job: str = "", knows_only_rank_0: bool = False
) -> str:
    """Gives this rank's contact. With a `port` the job has no tokens, and is told from others by the text `job`."""
    contact, name = ctypes.c_char_p(), ctypes.c_uint64(zlib.crc32(job.encode(errors="replace")))
    _call("start", rank, ranks, one_host, port, name, knows_only_rank_0, ctypes.byref(contact))
    return (contact.value or b"").decode()


def introduce(rank: int, contact: str) -> None:
    _call("introduce", rank, contact)


def list_rank(rank: int, host: str, port: int, task: str = "") -> None:
    _call("list", rank, host, port, task)


def begin_listing_by_pmix(job: str, first_port: int) -> None:
    _call("begin_listing_by_pmix", job, first_port)


def finish_listing_by_pmix() -> bool:
    return _ask("finish_listing_by_pmix")


def update(state: State, *, advanced: bool) -> None:
    while len(text := json.dumps(state, default=vars, ensure_ascii=False).encode(errors="replace")) > _MAX_STATE_BYTES:
        if state.threads:
            state.threads = state.threads[: len(state.threads) // 2]
        elif state.ledgers:
            state.ledgers = state.ledgers[:-1]
        else:
            break
    _call("update", text, advanced)


def pause(seconds: float) -> bool:
    """Sleeps. Returns whether a report may soon need details."""
    wants_details = _ask("pause", ctypes.c_double(seconds))
    _call("note_awake", library=_library_with_gil)
    return wants_details


def note_gloos_aborts() -> None:
    _call("note_gloos_aborts")


_has_run = ctypes.c_int(1)
_python.Py_IncRef(ctypes.py_object(_has_run))  # A probe may still be pending as Python clears this module.


def main_thread_has_run_python() -> bool:
    """Since the last call. If not, it has been inside one native call all that time."""
    if not _has_run.value:
        return False
    _has_run.value = 0
    if _python.Py_AddPendingCall(_library.lockstep_watch_probe, ctypes.byref(_has_run)) != 0:
        _has_run.value = 1
    return True

"""The stacks of a rank's worker processes, such as a DataLoader's. Each has a thread that sleeps until it is asked."""

import contextlib
import functools
import json
import os
import socket
import sys
import threading

from lockstep import _local, _stacks
from lockstep._activity import descendants
from lockstep._faults import contained
from lockstep._state import Frame, ThreadStack
from lockstep._threads import own_idents, start_hidden

_MAX_WORKERS = 32


def _serve(main_thread: int) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.settimeout(None)
        listener.bind(f"\0lockstep-stack.{os.getpid()}")
        listener.listen()
        while True:
            with listener.accept()[0] as asker, contextlib.suppress(OSError):
                if _local.is_same_user(asker):
                    stack = _stacks.frames_of(_stacks.places_of(sys._current_frames().get(main_thread)))
                    asker.send(json.dumps(stack, default=vars).encode(), socket.MSG_NOSIGNAL)


def _after_fork() -> None:
    own_idents.clear()
    with contained("a worker's stack will not be shown"):
        if any("/multiprocessing/" in place.code.co_filename for place in _stacks.places_of(sys._getframe())[-2:]):
            start_hidden(functools.partial(_serve, threading.get_ident()))


@functools.cache
def serve_stack_in_forks() -> None:
    os.register_at_fork(after_in_child=_after_fork)


def serve_stack_here_and_in_forks() -> None:
    start_hidden(functools.partial(_serve, threading.get_ident()))
    serve_stack_in_forks()


def stacks_of_workers() -> list[ThreadStack]:
    found: list[ThreadStack] = []
    for pid in descendants(os.getpid())[:_MAX_WORKERS]:
        if not (answer := _local.ask(f"lockstep-stack.{pid}", 0.05)):
            continue
        stack = [Frame(**frame) for frame in json.loads(answer)]
        # A fork also has the frames from which its parent started it.
        functions = [frame.function for frame in stack]
        if "_bootstrap" not in functions:
            continue
        kind = "The DataLoader's worker" if "_worker_loop" in functions else "The child process"
        stack = stack[len(functions) - functions[::-1].index("_bootstrap") :]
        if all(stack != other.stack for other in found):
            found.append(ThreadStack(f"{kind} {pid}", stack))
    return found

"""The package's own threads, which the script must not notice."""

import _thread
import signal
from collections.abc import Callable

from lockstep._faults import contained

own_idents: set[int] = set()


def start_hidden(work: Callable[[], None]) -> None:
    """The thread takes no signal, and is not in threading.enumerate(), all of which some scripts join."""

    def run() -> None:
        own_idents.add(_thread.get_ident())
        with contained("a thread of the watcher has failed"):
            work()
        own_idents.discard(_thread.get_ident())

    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

"""How the watchdogs of a PyTorch job learn where the others are: through its store."""

import contextlib
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from torch._C._distributed_c10d import Store as Store
from torch._C._distributed_c10d import TCPStore

from lockstep import _native
from lockstep._framework import is_listening
from lockstep._threads import start_hidden

_LINES, _WRITTEN, _READ = "lockstep/contacts", "lockstep/written", "lockstep/read"
_SECONDS_FOR_LATECOMERS = 2  # After init_process_group. A rank that lacks the package never comes.


def connect(host: str, port: int) -> Store | None:
    """None while nothing listens there, which PyTorch's own client would wait for and log."""
    if not is_listening(host, port):
        return None
    return TCPStore(host, port, timeout=timedelta(seconds=10), wait_for_workers=False)


class Exchange:
    """Runs beside init_process_group, so that the ranks which are in it can name one that is not."""

    def __init__(
        self, rank: int, ranks: int, contact: str, open_store: Callable[[], Store | None], *, hosts_store: bool
    ) -> None:
        self._rank, self._ranks, self._contact = rank, ranks, contact
        self._open_store, self._hosts_store = open_store, hosts_store
        self._deadline = float("inf")
        self._hurry = threading.Event()
        self._is_done = threading.Event()
        start_hidden(self._run)

    def finish(self, seconds: float = _SECONDS_FOR_LATECOMERS) -> None:
        """The store may go with the process group, so the script waits until this rank has no more need of it."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._hurry.set()
        self._is_done.wait(seconds + 1)

    def _pause(self, seconds: float) -> bool:
        """Whether there is time left."""
        if self._hurry.wait(seconds):
            time.sleep(0.005)
        return time.monotonic() < self._deadline

    def _run(self) -> None:
        try:
            with contextlib.suppress(RuntimeError):  # If the store fails, so does the job, in its own words.
                self._exchange()
        finally:
            del self._open_store
            self._is_done.set()

    def _exchange(self) -> None:
        while (store := self._open_store()) is None:
            if not self._pause(0.1):
                return
        store.append(_LINES, f"{self._rank} {self._contact}\n")  # type: ignore[attr-defined, unused-ignore]
        store.add(_WRITTEN, 1)
        self._read(store)
        store.add(_READ, 1)
        while self._hosts_store and store.add(_READ, 0) < self._ranks and self._pause(0):
            pass

    def _read(self, store: Store) -> None:
        """The agent's store outlasts a restart. So a rank's last line counts, and only once all have joined."""
        written = 0
        contacts: dict[str, str] = {}
        while True:
            all_have_joined = self._hurry.is_set()
            if written != (written := store.add(_WRITTEN, 0)):
                contacts = dict(line.split(" ", 1) for line in store.get(_LINES).decode().splitlines())
                for rank, contact in contacts.items():
                    _native.introduce(int(rank), contact)
            if (all_have_joined and len(contacts) >= self._ranks) or not self._pause(0.2):
                return

"""jax.distributed. Until the ranks have joined, each knows only the coordinator's address, and tells rank 0's watchdog
there that it has come. Then they exchange their contacts through the coordinator's store."""

import functools
import re
import threading
import time
from typing import Any, ClassVar

from jax._src.distributed import State as JaxState

from lockstep import _native
from lockstep._faults import contained
from lockstep._framework import Framework, Sample, all_ranks, is_listening, wait_inside
from lockstep._state import State, Wait
from lockstep._threads import start_hidden
from lockstep._watcher import watcher

_CONTACTS = "lockstep/contacts/"
_SECONDS_FOR_LATECOMERS = 2  # A rank that lacks the package never comes.


class _Jax(Framework):
    echo: ClassVar = re.compile(r"Gloo .*failed|Connection (closed|reset) by peer|[Cc]oordination service|UNAVAILABLE")

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._lock = threading.Lock()
        self._has_returned = threading.Event()
        self._needs_watchdog: bool | None = None
        self._joining = Wait()
        watcher().sampler.follow_this_thread()
        start_hidden(self._watch_joining)

    def wait_of(self, sample: Sample, state: State) -> Wait:
        if not self._has_returned.is_set():
            return self._joining
        return wait_inside("JAX", self._jax.num_processes, sample, state)

    def _join(self) -> bool:
        if self._needs_watchdog is None:
            self._needs_watchdog = watcher().join(self, self._jax.process_id, self._jax.num_processes)
        return self._needs_watchdog

    def _watch_joining(self) -> None:
        """JAX works out the rank and the address inside the call, and has done so once it has a client."""
        while self._jax.client is None:
            if self._has_returned.wait(0.05):
                return
        rank, ranks, address = self._jax.process_id, self._jax.num_processes, self._jax.coordinator_address
        host, _, port = address.rpartition(":")
        with self._lock:
            if self._has_returned.is_set():
                return
            if is_alone := self._join():
                _native.start(
                    rank, ranks, one_host=False, port=0 if rank else int(port), job=address, knows_only_rank_0=rank > 0
                )
                _native.list_rank(0, host, int(port))
        is_closed = rank > 0
        while not self._has_returned.wait(0.2):
            is_closed = is_closed and not is_listening(host, int(port))
            self._joining = Wait(
                "jax.distributed.initialize",
                peers=all_ranks(ranks),
                is_joining=True,
                address=address,
                nobody_listens=is_closed,
                leaves_report=is_alone and rank > 0 and not (is_closed and rank == 1),
            )

    def note_return(self, *, has_joined: bool) -> None:
        with self._lock:
            self._has_returned.set()
        if not has_joined:
            return
        if self._join():
            self._exchange_contacts(self._jax.client, self._jax.process_id, self._jax.num_processes)
        watcher().sampler.state.has_joined = True
        watcher().sampler.publish_from_here()

    @staticmethod
    def _exchange_contacts(store: Any, rank: int, ranks: int) -> None:
        store.key_value_set(f"{_CONTACTS}{rank}", _native.start(rank, ranks, one_host=False), allow_overwrite=True)
        deadline = time.monotonic() + _SECONDS_FOR_LATECOMERS
        while len(contacts := store.key_value_dir_get(_CONTACTS)) < ranks and time.monotonic() < deadline:
            time.sleep(0.02)
        for key, contact in contacts:
            _native.introduce(int(key.rpartition("/")[2]), contact)


def install() -> None:
    initialize = JaxState.initialize

    @functools.wraps(initialize)
    def watched(self: Any, *arguments: Any, **options: Any) -> None:
        jax, has_joined = None, False
        with contained("this rank is not watched"):
            jax = _Jax(self)
        try:
            initialize(self, *arguments, **options)
            has_joined = True
        finally:
            with contained("this rank is not watched"):
                if jax:
                    jax.note_return(has_joined=has_joined)

    JaxState.initialize = watched

"""One rank's watcher, from its start to the end of its process."""

import atexit
import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

from torch._C._distributed_c10d import Store

from lockstep import _contacts, _native, _stacks
from lockstep._faults import contained, summarize
from lockstep._sampler import Limits, Sampler

_DEFAULT_TIMEOUT = 30.0
# What Gloo, NCCL and the store raise on a rank because of another.
_ECHO = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|Read error|Connection was likely closed|Socket closed"
    r"|Timed out waiting|remote process exited|ncclRemoteError|communicator was aborted|collective mismatch"
)


def _seconds(name: str) -> float | None:
    with contained(f"{name} is ignored"):
        if text := os.environ.get(name):
            return _native.parse_seconds(text, name)
    return None


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            if stream:
                stream.flush()


class Watcher:
    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks, self._pid = rank, ranks, os.getpid()
        given = _contacts.from_the_launcher()
        given = given if len(given) == ranks else []
        timeout = _seconds("LOCKSTEP_TIMEOUT")
        self._contact = _native.start(
            rank,
            ranks,
            one_host=os.environ.get("LOCAL_WORLD_SIZE") == str(ranks),
            timeout=_DEFAULT_TIMEOUT if timeout is None else timeout,
            prints_json=os.environ.get("LOCKSTEP_JSON") == "1",
            reserved=given[rank] if given else "",
        )
        self.sampler = Sampler(
            rank, ranks, Limits(_seconds("LOCKSTEP_STARTUP_TIMEOUT"), _seconds("LOCKSTEP_STALL_TIMEOUT"))
        )
        for other, contact in enumerate(given):
            _native.introduce(other, contact)
        self._needs_contacts = not given and ranks > 1
        self._exchange: _contacts.Exchange | None = None
        self._earlier_hook, sys.excepthook = sys.excepthook, self._on_exception
        self._exit_at_once = os._exit
        os._exit = self._on_exit_at_once
        atexit.register(self._on_exit)

    @property
    def is_in_its_process(self) -> bool:
        """And not in a forked child, such as a DataLoader's worker."""
        return os.getpid() == self._pid

    def meet_at(self, host: str, port: int, *, rank_0_hosts: bool) -> None:
        def open_store() -> Store | None:
            store = _contacts.connect(host, port)
            self.sampler.awaits_store = rank_0_hosts and store is None
            return store

        self._meet(open_store, hosts_store=rank_0_hosts and self._rank == 0)

    def on_group(self, store: Store) -> None:
        self._meet(lambda: store, hosts_store=self._rank == 0)
        if self._exchange:
            self._exchange.finish()
            self._exchange = None  # The store must not outlive its group, since the next may want its port.
        self.sampler.awaits_store = False
        self.sampler.note_group(exists=True)

    def _meet(self, open_store: Callable[[], Store | None], *, hosts_store: bool) -> None:
        if self._needs_contacts:
            self._needs_contacts = False
            self._exchange = _contacts.Exchange(
                self._rank, self._ranks, self._contact, open_store, hosts_store=hosts_store
            )

    def _on_exception(self, kind: type[BaseException], error: BaseException, where: TracebackType | None) -> None:
        if not (self.is_in_its_process and isinstance(error, Exception)) or sys.flags.inspect:
            self._earlier_hook(kind, error, where)
            return
        is_echo = isinstance(error, RuntimeError) and bool(_ECHO.search(str(error)))
        # The report has the traceback, but another hook may send it somewhere else too.
        if self._earlier_hook is not sys.__excepthook__ and not is_echo:
            self._earlier_hook(kind, error, where)
        _flush()
        places = [_stacks.Place(one.filename, one.lineno or 0, one.name) for one in traceback.extract_tb(where)]
        self.sampler.note_failure(places)
        _native.fail(summarize(error)[:1000], _stacks.describe_traceback(error), is_echo=is_echo)

    def _on_exit(self) -> None:
        if not self.is_in_its_process:
            return
        # The script may have set a hook of its own in place of ours.
        error = getattr(sys, "last_value", None)
        where = error.__traceback__ if isinstance(error, Exception) else None
        if error and where and where.tb_frame.f_globals.get("__name__") == "__main__" and not sys.flags.inspect:
            self._earlier_hook = sys.__excepthook__
            self._on_exception(type(error), error, where)
        if self._exchange:
            self._exchange.finish(0.1)
        self.sampler.note_end()

    def _on_exit_at_once(self, status: int) -> NoReturn:
        """Without this, a rank that has finished would look like one that died."""
        if self.is_in_its_process:
            with contained("this rank could not take its leave"):
                self.sampler.note_end()
                _native.end(status)
        self._exit_at_once(status)

"""Finds out whether this process is a rank of torch.distributed, and when it joins and leaves. No collective is
intercepted."""

import functools
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import parse_qs, urlparse

import torch.distributed
from torch.distributed import distributed_c10d as c10d

from lockstep import _native, _stacks, _store
from lockstep._faults import contained, summarize, warn
from lockstep._framework import Framework, Sample, all_ranks
from lockstep._pytorch_waits import Collectives, is_joining
from lockstep._startup import is_a_ranks_child
from lockstep._state import State, Wait
from lockstep._watcher import running_watcher, watcher

_RECORDED_COLLECTIVES = "2000"  # PyTorch's own default, where it has one.
_WRAPPED_ON_ONE_RANK = (
    "The wrapped model's forward is a collective, so every rank must call it. On one rank alone, call model.module."
)


class _PyTorch(Framework):
    echo: ClassVar = re.compile(
        r"Connection (closed|reset) by peer|Broken pipe|Read error|Connection was likely closed|Socket closed"
        r"|Timed out waiting|remote process exited|ncclRemoteError|communicator was aborted|collective mismatch"
    )
    advice: ClassVar = {
        "_engine_run_backward": "In backward, DDP waits until every parameter has a gradient on every rank. If some "
        "batches leave a parameter unused, pass find_unused_parameters=True. Check too that all take as many steps.",
        "_distributed_broadcast_coalesced": _WRAPPED_ON_ONE_RANK,
        "_sync_ddp": "Log a metric with sync_dist=True on every rank. For rank 0 alone, pass rank_zero_only=True.",
        "foreach_all_gather": "Under FSDP every rank must call the model as often. In generate, pass synced_gpus=True.",
        "_try_get_data": "The rank waits for its DataLoader. A worker that is forked while a lock is held waits for "
        "that lock for ever: try multiprocessing_context='spawn', or num_workers=0.",
        "file_baton.py": "A job that was killed while it built a C++ extension has left its lock. If no compiler is "
        "running, delete the file `lock` in that build's folder, under ~/.cache/torch_extensions by default.",
    }

    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks
        self._collectives: Collectives | None = None
        self._exchange: _store.Exchange | None = None
        self._address = ""
        self._nobody_listens = False
        self._spawns_error_file = _error_file_of_spawn()
        self._contact: str | None = None
        self.pid = os.getpid()
        if watcher().join(self, rank, ranks):
            self._contact = _native.start(rank, ranks, one_host=os.environ.get("LOCAL_WORLD_SIZE") == str(ranks))
        _native.note_gloos_aborts()

    def meet_at(self, host: str, port: int, *, rank_0_hosts: bool) -> None:
        def open_store() -> _store.Store | None:
            store = _store.connect(host, port)
            self._nobody_listens = store is None and not (rank_0_hosts and self._rank == 0)
            return store

        self._address = f"{host}:{port}"
        self._meet(open_store, hosts_store=rank_0_hosts and self._rank == 0)

    def _meet(self, open_store: Callable[[], _store.Store | None], *, hosts_store: bool) -> None:
        contact, self._contact = self._contact, None
        if contact and self._ranks > 1:
            self._exchange = _store.Exchange(self._rank, self._ranks, contact, open_store, hosts_store=hosts_store)

    def on_group(self, group: torch.distributed.ProcessGroup) -> None:
        backend, store = c10d._world.pg_map[group]
        self._meet(lambda: store, hosts_store=self._rank == 0)
        if self._exchange:
            self._exchange.finish()
            self._exchange = None  # The store must not outlive its group, since the next may want its port.
        sampler = watcher().sampler
        with sampler.lock:
            # A group that numbers the ranks in another way cannot be compared with the others' ledgers.
            if (group.rank(), group.size()) != watcher().place:
                self._collectives = None
            elif not self._collectives:
                self._collectives = Collectives(group.rank(), group.size(), uses_gpus="nccl" in backend)
            self._nobody_listens = False
            sampler.state.has_joined, sampler.state.has_left_group = True, False
            sampler.follow_this_thread()
            sampler.publish_from_here()

    def on_destroy(self) -> None:
        sampler = watcher().sampler
        with sampler.lock:
            self._guarded(lambda collectives: collectives.forget_groups(sampler.state))
            sampler.state.has_left_group = True
            sampler.publish_from_here()

    def progress(self) -> object:
        return self._guarded(Collectives.progress)

    def wait_of(self, sample: Sample, state: State) -> Wait:
        if is_joining(sample.places) and (not state.has_joined or state.has_left_group):
            if watcher().place != (self._rank, self._ranks) or (state.has_joined and not self._collectives):
                return Wait()
            # Each rank is alone while there is no store, and one speaks for all.
            alone = self._nobody_listens
            return Wait(
                "init_process_group",
                peers=all_ranks(1 if alone else self._ranks),
                is_joining=True,
                address=self._address,
                nobody_listens=alone,
                leaves_report=alone and self._rank > 1,
            )
        if not state.has_joined or state.has_left_group:
            return Wait()
        wait: Wait | None = self._guarded(lambda collectives: collectives.wait_of(sample, state))
        return wait or Wait()

    def note_end(self, state: State) -> None:
        if self._exchange:
            self._exchange.finish(0.1)
        if not state.has_left_group:
            self._guarded(lambda collectives: collectives.read_at_the_end(state))
        # mp.spawn shows only the first process to exit, which may be a victim.
        if self._spawns_error_file and self._spawns_error_file.exists() and self._spawns_error_file.stat().st_size:
            text: str = pickle.loads(self._spawns_error_file.read_bytes())
            summary = re.findall(r"^[\w.]+(?:: .*)?$", text, re.MULTILINE)
            state.uncaught = _stacks.describe_traceback(text, summary[-1] if summary else text.splitlines()[-1])
            if not self.echo.search(text):
                warn(f"rank {self._rank} has raised an exception:{state.uncaught.traceback}\n")

    def _guarded(self, call: Callable[[Collectives], Any]) -> Any:
        try:
            return call(self._collectives) if self._collectives else None
        except Exception as error:
            self._collectives = None
            if self._rank == 0:
                warn(f"PyTorch's flight recorder cannot be read, so only heartbeats are watched ({summarize(error)})")
            return None


_pytorch: _PyTorch | None = None


def install() -> None:
    if not torch.distributed.is_available():
        return
    if "TORCH_NCCL_TRACE_BUFFER_SIZE" not in os.environ:
        os.environ.setdefault("TORCH_FR_BUFFER_SIZE", _RECORDED_COLLECTIVES)
    if torch.distributed.is_initialized():
        _on_default_group(c10d._get_default_group())
    elif _was_launched_by_torchrun():
        rank = _as_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        rank.meet_at(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), rank_0_hosts=False)
    # init_process_group looks these two up by name, however the script has imported it.
    with contained("this PyTorch does not show its process groups, so at most heartbeats are watched"):
        _call_first("rendezvous", _on_rendezvous)
        _call_first("_update_default_pg", _on_default_group)


def _agent_has_the_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _was_launched_by_torchrun() -> bool:
    """Below a shell script, a process that imports PyTorch may only be preparing the data. That one starts later."""
    if "LOCAL_RANK" not in os.environ or not _agent_has_the_store() or is_a_ranks_child():
        return False
    try:
        return b"\0LOCAL_RANK=" not in b"\0" + Path(f"/proc/{os.getppid()}/environ").read_bytes()
    except OSError:
        return False


def _error_file_of_spawn() -> Path | None:
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.endswith("/torch/multiprocessing/spawn.py"):
        frame = frame.f_back
    name = frame.f_locals.get("error_file") if frame.f_code.co_name == "_wrap" else None
    return Path(name) if isinstance(name, str) else None


def _as_rank(rank: int, ranks: int) -> _PyTorch:
    global _pytorch
    if not _pytorch or _pytorch.pid != os.getpid():
        _pytorch = _PyTorch(rank, ranks)
    return _pytorch


def _call_first(name: str, hook: Callable[..., None]) -> None:
    original = getattr(c10d, name)

    @functools.wraps(original)
    def hooked(*arguments: Any, **options: Any) -> Any:
        with contained("this rank may not be watched"):
            hook(*arguments, **options)
        return original(*arguments, **options)

    setattr(c10d, name, hooked)


def _on_rendezvous(url: str, rank: int = -1, world_size: int = -1, **_: Any) -> None:
    parts = urlparse(url)
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    rank = rank if rank >= 0 else int(query.get("rank", os.environ.get("RANK", -1)))
    ranks = world_size if world_size >= 0 else int(query.get("world_size", os.environ.get("WORLD_SIZE", -1)))
    if not 0 <= rank < ranks:
        return
    pytorch = _as_rank(rank, ranks)
    host, port = (parts.hostname, parts.port)
    if parts.scheme == "env":
        host, port = os.environ.get("MASTER_ADDR"), int(os.environ.get("MASTER_PORT", 0))
    if parts.scheme in ("env", "tcp") and host and port:
        pytorch.meet_at(host, port, rank_0_hosts=not _agent_has_the_store())


def _on_default_group(group: torch.distributed.ProcessGroup | None) -> None:
    if group is not None:
        _as_rank(group.rank(), group.size()).on_group(group)
    elif _pytorch and running_watcher() and _pytorch.pid == os.getpid():
        _pytorch.on_destroy()

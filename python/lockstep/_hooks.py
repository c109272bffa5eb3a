"""Finds out whether this process is a rank, and when it joins and leaves a job. No collective is intercepted."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch.distributed
from torch.distributed import distributed_c10d as c10d

from lockstep import _contacts
from lockstep._faults import contained
from lockstep._watcher import Watcher

_MARK = "LOCKSTEP_WATCHED_PROCESS"  # By which a rank's children know that they are none.
_RECORDED_COLLECTIVES = "256"

_is_installed = False
_watcher: Watcher | None = None


def install() -> None:
    global _is_installed
    if _is_installed or _is_a_ranks_child():
        return
    _is_installed = True
    if "TORCH_NCCL_TRACE_BUFFER_SIZE" not in os.environ:
        os.environ.setdefault("TORCH_FR_BUFFER_SIZE", _RECORDED_COLLECTIVES)
    if torch.distributed.is_initialized():
        _on_default_group(c10d._get_default_group())
    elif _was_launched_as_a_rank():
        watcher = _start(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        if watcher and _agent_has_the_store():
            watcher.meet_at(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), rank_0_hosts=False)
    # init_process_group looks these two up by name, however the script has imported it.
    with contained("this PyTorch does not show its process groups, so at most heartbeats are watched"):
        _call_first("rendezvous", _on_rendezvous)
        _call_first("_update_default_pg", _on_default_group)


def _is_a_ranks_child() -> bool:
    return os.environ.get(_MARK, str(os.getpid())) != str(os.getpid())


def _agent_has_the_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _was_launched_as_a_rank() -> bool:
    """Below a shell script, a process that imports PyTorch may only be preparing the data. That one starts later."""
    if "LOCAL_RANK" not in os.environ or not (_agent_has_the_store() or _contacts.from_the_launcher()):
        return False
    try:
        return b"\0LOCAL_RANK=" not in b"\0" + Path(f"/proc/{os.getppid()}/environ").read_bytes()
    except OSError:
        return False


def _start(rank: int, ranks: int) -> Watcher | None:
    global _watcher
    if _is_a_ranks_child():
        return None
    if not _watcher:
        os.environ[_MARK] = str(os.getpid())
        _watcher = Watcher(rank, ranks)
    return _watcher


def _call_first(name: str, hook: Callable[..., None]) -> None:
    original = getattr(c10d, name)

    def hooked(*arguments: Any, **options: Any) -> Any:
        with contained("this rank may not be watched"):
            hook(*arguments, **options)
        return original(*arguments, **options)

    setattr(c10d, name, hooked)


def _on_rendezvous(url: str, rank: int = -1, world_size: int = -1, **options: Any) -> None:
    parts = urlparse(url)
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    rank = rank if rank >= 0 else int(query.get("rank", os.environ.get("RANK", -1)))
    ranks = world_size if world_size >= 0 else int(query.get("world_size", os.environ.get("WORLD_SIZE", -1)))
    if not 0 <= rank < ranks or not (watcher := _start(rank, ranks)):
        return
    if timeout := options.get("timeout"):
        watcher.sampler.timeout = timeout.total_seconds()
    host, port = (parts.hostname, parts.port)
    if parts.scheme == "env":
        host, port = os.environ.get("MASTER_ADDR"), int(os.environ.get("MASTER_PORT", 0))
    if parts.scheme in ("env", "tcp") and host and port:
        watcher.meet_at(host, port, rank_0_hosts=not _agent_has_the_store())


def _on_default_group(group: torch.distributed.ProcessGroup | None) -> None:
    if group is None:
        if _watcher and _watcher.is_in_its_process:
            _watcher.sampler.note_group(exists=False)
    elif watcher := _start(group.rank(), group.size()):
        watcher.on_group(c10d._world.pg_map[group][1])

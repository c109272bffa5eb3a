"""Reads PyTorch's flight recorder. All of its calls are private, and need the GIL."""

import json
import math
import pickle
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import distributed_c10d

from lockstep._stacks import Place, users_line
from lockstep._state import Entry, Ledger, RankRanges, as_ranges

# Gloo and NCCL each have a recorder, and number their groups by themselves.
_DUMPS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace"}
# In the others, such as all-gather and all-to-all, sizes may rightly differ.
_OF_EQUAL_SIZES = ("all_reduce", "all_reduce_coalesced", "allreduce_coalesced", "broadcast", "reduce")
_MOST_LEDGERS = 16
_ENTRIES_KEPT = 3  # Of those that have finished, and of those that have not.

GroupId = tuple[str, str]
Progress = dict[GroupId, tuple[int, int]]  # The last that was enqueued, and the last that was completed.


@dataclass(frozen=True)
class Pending:
    """A collective that this rank has entered, and not finished."""

    group: str
    members: RankRanges
    number: int
    name: str
    timeout: float
    on_gpu: bool
    created_ns: int


def _dump(backend: str, suffix: str, **what: bool) -> bytes:
    dump: bytes = getattr(torch._C._distributed_c10d, _DUMPS[backend] + suffix)(**what)
    return dump


def _entry_of(record: dict[str, Any]) -> Entry:
    name = record["profiling_name"].partition(":")[2].strip("_")
    shapes, types = record["input_sizes"], record["input_dtypes"]
    sizes = [f"{'x'.join(map(str, shape)) or 1} {kind.lower()}" for shape, kind in zip(shapes, types, strict=False)]
    signature = f"{name} {sum(map(math.prod, shapes))} {types[:1]}" if name in _OF_EQUAL_SIZES else name
    shown = ", ".join(sizes[:2]) + (f" and {len(sizes) - 2} more" if len(sizes) > 2 else "")
    return Entry(
        record["collective_seq_id"], name, shown, signature, record["retired"] or record["state"] == "completed"
    )


class Recorder:
    def __init__(self) -> None:
        self.ledgers: list[Ledger] = []  # The latest first.
        self.pending: list[Pending] = []  # The oldest first.
        self._backends = ["gloo", "nccl"] if distributed_c10d.is_nccl_available() else ["gloo"]
        self._worlds = 0
        self._former_ids: set[GroupId] = set()
        self._ids_of_all: set[GroupId] = set()

    def progress(self) -> Progress:
        """This is cheap."""
        return {
            (backend, group): (int(status["last_enqueued_collective"]), int(status["last_completed_collective"]))
            for backend in self._backends
            for group, status in json.loads(_dump(backend, "_json", includeCollectives=False))["pg_status"].items()
        }

    def meetings(self, progress: Progress) -> int:
        return sum(max(progress[group][1], 0) for group in self._ids_of_all & progress.keys())

    def forget_groups(self) -> None:
        """PyTorch will use their names again. Their ledgers stay, since other ranks may still be in them."""
        self._former_ids = set(self.progress())
        self._worlds += 1
        self.pending = []

    def read(self) -> None:
        """Renews the ledgers and what is pending. This takes milliseconds."""
        world = distributed_c10d._world
        members = {str(name): world.pg_group_ranks.get(group, {}) for group, name in list(world.pg_names.items())}
        by_group: dict[tuple[str, str, str], list[dict[str, Any]]] = defaultdict(list)
        for backend in self._backends:
            for record in json.loads(_dump(backend, "_json")).get("entries", ()):
                group_id, (name, description) = (backend, str(record["pg_id"])), record["process_group"]
                if record["is_p2p"] or group_id in self._former_ids or name not in members:
                    continue
                if description == "default_pg":
                    self._ids_of_all.add(group_id)
                by_group[backend, name, description].append(record)
        self.pending = []
        latest_last = sorted(by_group.items(), key=lambda item: item[1][-1]["time_created_ns"])
        for (backend, name, description), records in latest_last:
            self._note(self._title(backend, name, description), as_ranges(members[name]), backend, records)
        self.pending.sort(key=lambda pending: pending.created_ns)

    def issued_at(self, pending: Pending) -> str:
        """The line that issued a collective on a GPU. The host may be far beyond it."""
        dump = _dump("nccl", "", includeCollectives=True, includeStackTraces=True, onlyActive=True)
        for record in pickle.loads(dump).get("entries", ()):
            if record["time_created_ns"] == pending.created_ns:
                frames = record.get("frames", [])[::-1]
                return users_line([Place(frame["filename"], frame["line"], frame["name"]) for frame in frames])
        return ""

    def _title(self, backend: str, name: str, description: str) -> str:
        title = {"default_pg": "default", "undefined": name}.get(description, f"{name} {description}")
        return title + " on GPUs" * (backend == "nccl") + (f" (init {self._worlds + 1})" if self._worlds else "")

    def _note(self, group: str, members: RankRanges, backend: str, records: list[dict[str, Any]]) -> None:
        entries = [_entry_of(record) for record in records]
        for entry, record in zip(entries, records, strict=True):
            if not entry.finished:
                timeout, created = record["timeout_ms"] / 1000, record["time_created_ns"]
                self.pending.append(
                    Pending(group, members, entry.number, entry.name, timeout, backend == "nccl", created)
                )
        kept = [entry for entry in entries if entry.finished][-_ENTRIES_KEPT:]
        kept += [entry for entry in entries if not entry.finished][:_ENTRIES_KEPT]
        by_number = {entry.number: entry for entry in (*kept, entries[-1])}
        ledger = Ledger(group, members, [by_number[number] for number in sorted(by_number)])
        self.ledgers = [ledger, *(other for other in self.ledgers if other.group != group)][:_MOST_LEDGERS]

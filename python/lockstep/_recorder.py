"""Reads PyTorch's flight recorder. All of its calls are private, and need the GIL."""

import json
import math
import pickle
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import distributed_c10d

from lockstep._stacks import library_of
from lockstep._state import Entry, Ledger, RankRanges, as_ranges

# Gloo and NCCL each have a recorder, and number their groups by themselves.
_DUMPS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace"}
# In the others, such as all-gather and all-to-all, sizes may rightly differ.
_OF_EQUAL_SIZES = ("all_reduce", "all_reduce_coalesced", "allreduce_coalesced", "broadcast", "reduce")
_MESSAGE = re.compile(r"nccl:(send|recv) \d+(?:->|<-)(\d+)")
_MAX_LEDGERS = 16
_ENTRIES_KEPT = 3  # Of those that have finished, and of those that have not.

GroupId = tuple[str, str]
Progress = dict[GroupId, tuple[int, int]]  # The last that was enqueued, and the last that was completed.


@dataclass(frozen=True)
class Pending:
    """A collective that this rank has entered, and not finished. A send or recv on a GPU has no group."""

    group: str
    members: RankRanges
    number: int
    name: str
    on_gpu: bool
    created_ns: int


def _dump(backend: str, suffix: str, **what: bool) -> bytes:
    dump: bytes = getattr(torch._C._distributed_c10d, _DUMPS[backend] + suffix)(**what)
    return dump


def _is_finished(record: dict[str, Any]) -> bool:
    return bool(record["retired"] or record["state"] == "completed")


def _entry_of(record: dict[str, Any]) -> Entry:
    name = record["profiling_name"].partition(":")[2].strip("_")
    shapes, types = record["input_sizes"], record["input_dtypes"]
    sizes = [f"{'x'.join(map(str, shape)) or 1} {kind.lower()}" for shape, kind in zip(shapes, types, strict=False)]
    signature = f"{name} {sum(map(math.prod, shapes))} {types[:1]}" if name in _OF_EQUAL_SIZES else name
    shown = ", ".join(sizes[:2]) + (f" and {len(sizes) - 2} more" if len(sizes) > 2 else "")
    return Entry(record["collective_seq_id"], name, shown, signature, _is_finished(record))


class Recorder:
    def __init__(self) -> None:
        self.ledgers: list[Ledger] = []  # The latest first.
        self.pending: list[Pending] = []  # The oldest first.
        self._issued_at: dict[int, str] = {}  # By the time of its creation.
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

    def awaits_a_group(self, progress: Progress) -> bool:
        """Whether some group has yet to record its first collective."""
        return len(progress.keys() - self._former_ids) < len(distributed_c10d._world.pg_names)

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
        messages: dict[tuple[str, object], list[dict[str, Any]]] = defaultdict(list)
        for backend in self._backends:
            for record in json.loads(_dump(backend, "_json")).get("entries", ()):
                group_id, (name, description) = (backend, str(record["pg_id"])), record["process_group"]
                if group_id in self._former_ids or name not in members:
                    continue
                if record["is_p2p"]:
                    # Only the last record of a batch is ever retired.
                    messages[name, record.get("p2p_seq_id")].append(record)
                    continue
                if description == "default_pg":
                    self._ids_of_all.add(group_id)
                by_group[backend, name, description].append(record)
        self.pending, self._issued_at = [], {}
        for (name, _), records in messages.items():
            if not _is_finished(records[-1]) and (message := _MESSAGE.match(records[0]["profiling_name"])):
                peers = [rank for rank, in_group in members[name].items() if in_group == int(message[2])]
                self.pending.append(Pending("", as_ranges(peers), 0, message[1], True, records[0]["time_created_ns"]))
        latest_last = sorted(by_group.items(), key=lambda item: item[1][-1]["time_created_ns"])
        for (backend, name, description), records in latest_last:
            self._note(self._title(backend, name, description), as_ranges(members[name]), backend, records)
        self.pending.sort(key=lambda pending: pending.created_ns)

    def issued_at(self, pending: Pending) -> str:
        """The line that issued a collective on a GPU. The host may be far beyond it."""
        if pending.created_ns not in self._issued_at:
            dump = _dump("nccl", "", includeCollectives=True, includeStackTraces=True, onlyActive=True)
            records = pickle.loads(dump).get("entries", ())
            frames = (
                one
                for record in records
                if record["time_created_ns"] == pending.created_ns
                for one in record.get("frames", ())
            )
            lines = (
                f"{one['filename'].rpartition('/')[2]}:{one['line']}"
                for one in frames
                if not library_of(one["filename"])
            )
            self._issued_at[pending.created_ns] = next(lines, "")
        return self._issued_at[pending.created_ns]

    def _title(self, backend: str, name: str, description: str) -> str:
        title = {"default_pg": "default", "undefined": name}.get(description, f"{name} {description}")
        return title + " on GPUs" * (backend == "nccl") + (f" (init {self._worlds + 1})" if self._worlds else "")

    def _note(self, group: str, members: RankRanges, backend: str, records: list[dict[str, Any]]) -> None:
        # The parts of a coalesced call share its number, come before it, and are never retired.
        records = list({record["collective_seq_id"]: record for record in records}.values())
        unfinished = [record for record in records if not _is_finished(record)]
        for record in unfinished[:_ENTRIES_KEPT] + unfinished[_ENTRIES_KEPT:][-1:]:
            entry = _entry_of(record)
            self.pending.append(
                Pending(group, members, entry.number, entry.name, backend == "nccl", record["time_created_ns"])
            )
        kept = [
            *[record for record in records if _is_finished(record)][-_ENTRIES_KEPT:],
            *unfinished[:_ENTRIES_KEPT],
            records[-1],
        ]
        by_number = {entry.number: entry for entry in map(_entry_of, kept)}
        ledger = Ledger(group, members, [by_number[number] for number in sorted(by_number)])
        self.ledgers = [ledger, *(other for other in self.ledgers if other.group != group)][:_MAX_LEDGERS]

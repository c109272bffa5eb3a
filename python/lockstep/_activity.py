"""Whether this process works, by its use of the CPU and of files."""

import contextlib
import os
import time
from pathlib import Path

_BUSY_SHARE_OF_A_CORE = 0.1
_BUSY_BYTES_A_SECOND = 16_000  # That it writes, as a download does.


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # The process has ended, or is another user's.
        return ""


def descendants(pid: int) -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, _read(task / "children").split()):
                found += [child, *descendants(child)]
    return found


def _cpu_seconds_of(pid: int, *, own: bool = True) -> float:
    """With that of the children that it has waited for."""
    ticks = _read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()[11 if own else 13 : 15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _bytes_written_by(pid: int) -> int:
    return sum(map(int, _read(Path(f"/proc/{pid}/io")).partition("wchar:")[2].split()[:1]))


class _Meter:
    """Whether a total grows faster than `rate`. One burst does not count, since idle frameworks have them."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._total, self._at = 0.0, 0.0
        self._was_fast = True

    def is_fast(self, total: float) -> bool:
        now = time.monotonic()
        is_fast = total - self._total > self._rate * (now - self._at)
        self._total, self._at = total, now
        was_fast, self._was_fast = self._was_fast, is_fast
        return is_fast and was_fast


class Activity:
    """For the sampler's thread, whose own work does not count."""

    def __init__(self) -> None:
        self._process, self._children = _Meter(_BUSY_SHARE_OF_A_CORE), _Meter(_BUSY_SHARE_OF_A_CORE)
        self._writes = _Meter(_BUSY_BYTES_A_SECOND)
        self._looked_further_at, self._works_elsewhere = 0.0, False

    def computes(self) -> bool:
        return self._process.is_fast(time.process_time() - time.thread_time())

    def works_elsewhere(self) -> bool:
        """In child processes, or on files. This reads /proc, so it is for a process that seems to stand still."""
        if time.monotonic() - self._looked_further_at >= 1:
            self._looked_further_at = time.monotonic()
            own, children = os.getpid(), descendants(os.getpid())
            computes = self._children.is_fast(_cpu_seconds_of(own, own=False) + sum(map(_cpu_seconds_of, children)))
            self._works_elsewhere = self._writes.is_fast(sum(map(_bytes_written_by, [own, *children]))) or computes
        return self._works_elsewhere

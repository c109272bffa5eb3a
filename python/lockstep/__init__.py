"""Tells a PyTorch job why it hangs.

Nothing happens unless `lockstep run`, LOCKSTEP_WATCH=1 or `watch()` asks for it.
"""

import os
from dataclasses import dataclass

__all__ = ["phase", "step", "watch"]


@dataclass
class _Notes:
    """What the script has said of itself."""

    phase: str = ""
    step: int = -1


_notes = _Notes()


def watch(
    *,
    timeout: float | str | None = None,
    startup_timeout: float | str | None = None,
    stall_timeout: float | str | None = None,
) -> None:
    """Watches this job. Call it on every rank, before `init_process_group`.

    Each time is in seconds, or text such as "10m". It replaces LOCKSTEP_TIMEOUT, LOCKSTEP_STARTUP_TIMEOUT or
    LOCKSTEP_STALL_TIMEOUT. A job that is already being watched keeps its own.
    """
    from lockstep import _native

    # Through the environment, so that ranks which this process spawns are watched too.
    for name, time in {"timeout": timeout, "startup_timeout": startup_timeout, "stall_timeout": stall_timeout}.items():
        if time is not None:
            os.environ[f"LOCKSTEP_{name.upper()}"] = str(_native.parse_seconds(str(time), name))
    os.environ["LOCKSTEP_WATCH"] = "1"
    import torch  # noqa: F401

    _watch_if_asked()


def step(number: int) -> None:
    """Gives the step's number for reports."""
    _notes.step = int(number)


class phase:
    """Names what this rank does, for reports: from now on, or within a `with` block."""

    def __init__(self, name: str) -> None:
        self._before, _notes.phase = _notes.phase, str(name)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:  # A report of the exception names the phase in which it was raised.
            _notes.phase = self._before


def _watch_if_asked() -> None:
    if os.environ.get("LOCKSTEP_WATCH", "").strip().lower() not in ("1", "true", "yes", "on"):
        return
    from lockstep._faults import contained

    with contained("this rank is not watched"):
        from lockstep import _hooks

        _hooks.install()

"""Tells a distributed job why it hangs.

Nothing happens unless `lockstep run`, LOCKSTEP_WATCH=1 or `watch()` asks for it.
"""

import os

__all__ = ["phase", "step", "watch"]


class _Notes:
    """What the script has said of itself."""

    phase = ""
    step = -1


def watch(
    *,
    timeout: float | str | None = None,
    startup_timeout: float | str | None = None,
    stall_timeout: float | str | None = None,
    on_hang: str | None = None,
    grace: float | str | None = None,
) -> None:
    """Watches this job. Call it on every rank, before the ranks join.

    Each argument replaces its variable, such as LOCKSTEP_TIMEOUT. A time is in seconds, or text such as "10m". A job
    that is already being watched keeps its own.
    """
    from lockstep import _native

    if on_hang not in (None, "report", "end"):
        raise ValueError(f"on_hang is 'report' or 'end', not {on_hang!r}")
    times = {"timeout": timeout, "startup_timeout": startup_timeout, "stall_timeout": stall_timeout, "grace": grace}
    settings = {name: str(_native.parse_seconds(str(time), name)) for name, time in times.items() if time is not None}
    # Through the environment, so that ranks which this process spawns are watched too.
    for name, value in (settings | {"watch": "1"} | ({"on_hang": on_hang} if on_hang else {})).items():
        os.environ[f"LOCKSTEP_{name.upper()}"] = value
    _watch_if_asked()


def step(number: int) -> None:
    """Gives the step's number for reports. A new number also shows that the job moves."""
    _Notes.step = int(number)


class phase:
    """Names what this rank does, for reports: from now on, or within a `with` block."""

    def __init__(self, name: str) -> None:
        self._before, _Notes.phase = _Notes.phase, str(name)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:  # A report of the exception names the phase in which it was raised.
            _Notes.phase = self._before


def _watch_if_asked() -> None:
    """lockstep.pth calls this as Python starts. So does `import torch`, for installations that Python does not scan."""
    asked = os.environ.get("LOCKSTEP_WATCH", "").strip().lower()
    if asked in ("", "0", "false", "no", "off"):
        return
    from lockstep._faults import contained, warn

    if asked not in ("1", "true", "yes", "on"):
        warn(f"LOCKSTEP_WATCH is {asked!r}, not 1 or 0, so this job is not watched")
        return
    with contained("this rank is not watched"):
        from lockstep import _startup

        _startup.install()

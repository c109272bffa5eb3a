"""The watcher's own faults, none of which may break a job."""

import contextlib
import sys
from collections.abc import Iterator


def warn(message: str) -> None:
    with contextlib.suppress(Exception):
        sys.stderr.write(f"lockstep: warning: {message}\n")


def summarize(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


@contextlib.contextmanager
def contained(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{consequence} ({summarize(error)})")

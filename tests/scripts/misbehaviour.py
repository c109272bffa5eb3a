"""The faults of the other frameworks' scripts, which take the arguments BEHAVIOUR [CULPRIT]."""

import os
import signal
import sys
import time
from pathlib import Path

BEHAVIOUR, CULPRIT = sys.argv[1], int([*sys.argv, 1][2])


def strikes(behaviour, rank):
    """The culprit writes the time of its fault to the file `fault`."""
    if (behaviour, rank) != (BEHAVIOUR, CULPRIT):
        return False
    Path("fault").write_text(str(time.time()))
    return True


def before_joining(rank):
    if strikes("never-starts", rank):
        time.sleep(1000)
    Path(f"joining-{rank}").write_text(str(time.time()))


def steps(rank):
    """A healthy job takes several timeouts, in which its ranks mostly sleep."""
    for step in range(100 if BEHAVIOUR == "healthy" else 6):
        time.sleep(0.1 if rank == CULPRIT else 0)
        if step == 3 and strikes("has-less-data", rank):
            return
        if step == 3 and strikes("freezes", rank):
            os.kill(os.getpid(), signal.SIGSTOP)
        if step == 3 and strikes("dies", rank):
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 3 and strikes("raises", rank):
            raise ValueError("a bad batch")
        if step == 3 and strikes("stalls", rank):
            time.sleep(1000)
        yield step

"""Runs gpu-check's commands under a deadline, on a GPU or on the stand-ins for one."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import BIN

GRACE_S = 4  # For mpirun to take its ranks along.
# NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk over the loopback.
NCCL_ON_ONE_GPU = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
}


class Failed(Exception):
    """The check ran, and something is wrong."""


class Skipped(Exception):
    """The check could not run, so nothing is known."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def program(name: str) -> str:
    if not (BIN / name).is_file():
        raise Skipped(f"{BIN / name} is missing")
    return str((BIN / name).resolve())


def two_ranks(first: Sequence[str], second: Sequence[str] = ()) -> list[str]:
    """Each has its own NCCL_HOSTID."""
    return [
        *("mpirun", "--oversubscribe", "--bind-to", "none"),
        *("-n", "1", "env", "NCCL_HOSTID=first", *first, ":"),
        *("-n", "1", "env", "NCCL_HOSTID=second", *(second or first)),
    ]


@dataclass(frozen=True)
class Command:
    """Its output goes to files, so that a process which outlives it keeps nobody waiting."""

    process: "subprocess.Popen[bytes]"
    stem: Path

    def output(self, stream: str) -> str:
        return self.stem.with_suffix(f".{stream}").read_text(errors="replace")

    def expect(self, code: int = 0) -> "Command":
        require(self.process.returncode == code, f"exit code {self.process.returncode}, not {code}")
        return self

    def result(self) -> dict[str, Any]:
        """NCCL may print to standard output too."""
        lines = [line for line in self.output("out").splitlines() if line.startswith("{")]
        require(lines, f"exit code {self.process.returncode}, and no result")
        result: dict[str, Any] = json.loads(lines[-1])
        return result


@dataclass
class Rig:
    """What one check works with. A dry run has the stand-ins in place of the GPU and NCCL."""

    on_stand_ins: bool
    sanitizer: str | None
    folder: Path
    deadline: float
    last_line: str = ""
    commands: list[Command] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)

    def environment(self) -> dict[str, str]:
        own = NCCL_ON_ONE_GPU | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        own["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        own["GTEST_COLOR"] = "no"  # Under mpirun, standard output is a terminal.
        if self.on_stand_ins:
            libraries = [str(BIN.resolve() / "stand-in-nccl"), os.environ.get("LD_LIBRARY_PATH", "")]
            own |= {"LD_LIBRARY_PATH": ":".join(filter(None, libraries)), "OMPI_MCA_mpi_yield_when_idle": "1"}
        return dict(os.environ) | own

    def trainer(self, collective: str = "auto") -> list[str]:
        name = "lockstep-on-stand-in-gpu" if self.on_stand_ins else "lockstep"
        return [program(name), "train", "--json", "--device=cuda", f"--collective={collective}"]

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        require(left > 0, "past its deadline")
        return left

    @contextlib.contextmanager
    def running(self, *words: str) -> Iterator[Command]:
        """Starts a command, and on leaving waits for it until the deadline."""
        self.seconds_left()
        self.last_line = shlex.join(words)
        stem = self.folder / str(len(self.commands))
        with stem.with_suffix(".out").open("w") as out, stem.with_suffix(".err").open("w") as err:
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.environment(), stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
        self.commands.append(Command(process, stem))
        try:
            yield self.commands[-1]
            process.wait(self.seconds_left())
        except subprocess.TimeoutExpired:
            raise Failed("past its deadline") from None
        finally:
            # The last wait has a limit too, since no signal ends a process that is stuck in the driver.
            for end, seconds in ((process.terminate, GRACE_S), (process.kill, 1)):
                end()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)

    def run(self, *words: str) -> Command:
        with self.running(*words) as command:
            return command

    def require_tuning(self, ended: Command) -> Command:
        """A user's job continues without a tuned choice, but here that is a fault."""
        faults = re.findall(r"warning: rank \d+: ((?:dropped|convolutions and) .*)", ended.output("err"))
        require(not faults, "; ".join(faults))
        return ended

    def last_words(self) -> str:
        """The last command, and the end of what it printed."""
        if not self.commands:
            return ""
        ends = [line for stream in ("out", "err") for line in self.commands[-1].output(stream).splitlines()[-120:]]
        return "\n".join(f"    {line}" for line in (f"$ {self.last_line}", *ends))

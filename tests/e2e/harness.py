"""Runs lockstep as its users do: real processes, alone, under mpirun or on test hosts, each with a time limit.

Arguments may be paths, numbers, text, or lists of these. Text is split at spaces, as a shell would.
"""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import UserString
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build/bin")).resolve()
LOCKSTEP = BIN / "lockstep"
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
TRANSFORMERS_4 = os.environ.get("LOCKSTEP_TRANSFORMERS_4")  # A folder for PYTHONPATH.
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "LOCKSTEP_BIN": str(BIN)}
# --device auto would take a GPU, so they are hidden. A test that wants them passes env=REAL_GPUS.
ENVIRONMENT["CUDA_VISIBLE_DEVICES"] = ""
REAL_GPUS = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}


@dataclass(frozen=True)
class Run:
    """A command that has ended."""

    command: list[str]
    code: int
    stdout: str
    stderr: str

    def __repr__(self):
        return f"$ {shlex.join(self.command)}\nexit {self.code}\n{self.stdout}{self.stderr}"

    def expect(self, code=0):
        assert self.code == code, repr(self)
        return self

    @property
    def result(self):
        """What --json printed, which must be one line of strict JSON."""
        assert len(self.stdout.splitlines()) == 1, repr(self)
        return json.loads(self.stdout, parse_constant=lambda name: pytest.fail(f"{name} is not JSON\n{self}"))


class Word(UserString):
    """One argument, whatever spaces it holds."""


def words(*arguments):
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from words(*argument)
        elif isinstance(argument, str):
            yield from argument.split()
        else:
            yield str(argument)


def run(*arguments, hosts=None, env=None, cwd=None, limit_s=60):
    """Runs any command; with `hosts`, on host1 of a fresh test cluster of that many."""
    cluster = [ROOT / "tests/test-cluster", hosts] if hosts else []
    command = list(words(cluster, arguments))
    # Files, not pipes: a process that outlives the command cannot keep the test waiting.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+", newline="") as err:
        settings = os.environ | ENVIRONMENT | (env or {})
        environment = {name: value for name, value in settings.items() if value is not None}
        process = subprocess.Popen(command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        in_time = wait_or_end(process, limit_s)
        out.seek(0)
        err.seek(0)
        ended = Run(command, process.returncode, out.read(), err.read())
    assert in_time, f"still running after {limit_s} s\n{ended}"
    return ended


def wait_or_end(process, limit_s):
    """Whether the process ended by itself. If not, SIGTERM comes first, so that mpirun takes its ranks along."""
    try:
        process.wait(limit_s)
        return True
    except subprocess.TimeoutExpired:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        return False
    finally:
        process.kill()
        process.wait()


def mpirun(*commands, on=None):
    """The command line that gives each rank its own command; `on` names each rank's host."""
    line = ["mpirun --oversubscribe"]
    for rank, command in enumerate(commands):
        line += [":" if rank else [], "-n 1", ["--host", on[rank]] if on else [], command]
    return line


def launch(*command, ranks=None, **settings):
    """Runs one command on every rank, or with no `ranks`, without mpirun."""
    return run(["mpirun --oversubscribe -n", ranks] if ranks else [], command, **settings)


def lockstep(*arguments, **settings):
    return launch(LOCKSTEP, arguments, **settings)


def as_options(settings):
    return [f"--{name.replace('_', '-')} {value}" for name, value in settings.items()]


def refusal(*arguments, **settings):
    """The message of a command that must refuse its input."""
    return lockstep(arguments, "--json", **settings).expect(2).result["failure"]["message"]


def train(*options, **settings):
    """The result of a training run that must succeed."""
    return lockstep("train --json", options, **settings).expect(0).result


def evaluate(*options, **settings):
    """The metrics of an evaluation that must succeed."""
    return lockstep("eval --json", options, **settings).expect(0).result["eval"]


def peak_megabytes(*arguments):
    """The most memory that a lockstep command held, which must succeed."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(run(Path(sys.executable), "-c", Word(script), LOCKSTEP, arguments).expect(0).stdout) / 1024


def assert_same_metrics(actual, expected, rel):
    """Two evaluations agree to rounding, and so do their classes."""

    def rows(metrics):
        return [metrics | {"classes": None}, *(metrics["classes"] or [])]

    for row, wanted in zip(rows(actual), rows(expected), strict=True):
        assert row == {key: pytest.approx(x, rel=rel) if isinstance(x, float) else x for key, x in wanted.items()}


def run_each_rank(*commands, **settings):
    """Runs a command for each rank, and gives the run and every rank's own exit code.

    mpirun shows only the first code and then kills the rest. Here it sees only zeros, which also makes it end sooner.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(rank)) for rank in range(len(commands))]
        recorded = [["sh -c", Word('"$@"; echo $? >"$0"'), *pair] for pair in zip(files, commands, strict=True)]
        ended = run(mpirun(*recorded), env={"OMPI_MCA_orte_allowed_exit_without_sync": "1"}, **settings)
        return ended, [int(file.read_text()) if file.exists() else None for file in files]

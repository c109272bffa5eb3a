"""Runs PyTorch scripts under the watcher, each in a test cluster of its own. They are scenarios as in faults.py."""

import json
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from faults import EXIT_CODES
from harness import BIN, LOCKSTEP, ROOT, Run, Word, run, words

PYTHON = Path(sys.executable)
PACKAGE = BIN.parent / "python"
INSTALLED = {"PYTHONPATH": str(PACKAGE)}
JOB = ROOT / "tests/pytorch_job.py"
TIMEOUT_S = 3
HOSTS = ("host1", "host2", "host3")


def install_the_package():
    pip = [PYTHON, "-m pip install --quiet --no-deps --upgrade --target", PACKAGE]
    run(pip, Word(f"--config-settings=build-dir={PACKAGE}-build"), ROOT, limit_s=600).expect(0)


def shell(*command):
    return shlex.join(words(command))


@dataclass(eq=False)
class Script:
    """Three ranks, each on its own host unless the launcher is "one-torchrun"."""

    launcher: str
    arguments: str
    file: Path = JOB
    limits: dict[str, float] = field(default_factory=dict)
    options: str = ""  # For lockstep run.
    setup: str = ":"
    env: dict[str, str] = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.launcher, *self.arguments.split()[:2], *[self.file.stem] * (self.file != JOB)])

    def host_of(self, rank):
        return HOSTS[0 if self.launcher == "one-torchrun" else rank]

    def shell_line(self):
        script, limits = [self.file, self.arguments], {"timeout": TIMEOUT_S} | self.limits
        if self.launcher == "run":
            given = [f"--{name.replace('_', '-')} {seconds}" for name, seconds in limits.items()]
            return shell(LOCKSTEP, "run --json --hosts", ",".join(HOSTS), given, self.options, "--", PYTHON, script)
        watched = ["env LOCKSTEP_WATCH=1 LOCKSTEP_JSON=1 GLOO_SOCKET_IFNAME=eth0"]
        watched += [f"LOCKSTEP_{name.upper()}={seconds}" for name, seconds in limits.items()]
        torchrun = [watched, PYTHON, "-m torch.distributed.run"]
        if self.launcher == "one-torchrun":
            return shell(torchrun, "--standalone --nproc-per-node 3", script)
        lines = [
            shell(torchrun, "--nnodes 3 --master-addr host1 --node-rank", rank, script)
            if self.launcher == "torchrun"
            else shell(watched, f"MASTER_ADDR=host1 MASTER_PORT=29500 WORLD_SIZE=3 RANK={rank}", PYTHON, script)
            for rank in range(3)
        ]
        # A host that is frozen or cut off is not waited for, and its own report is not heard.
        culprit = (
            int([*self.arguments.split(), 1, 1][1]) if re.match("freezes|is-cut|private|never", self.arguments) else -1
        )
        started = [
            f"$ON_HOST {HOSTS[rank]} {shlex.quote(line)} {'>lost 2>&1 &' if rank == culprit else '& pids+=($!);'}"
            for rank, line in enumerate(lines)
        ]
        return " ".join([*started, 'code=0; for pid in "${pids[@]}"; do wait $pid || code=$?; done; exit $code'])

    def play(self, folder):
        env = INSTALLED | {"OMP_NUM_THREADS": "1"} | self.env
        line = Word(f"{self.setup}; {self.shell_line()}")
        return Watched(self, folder, run("bash -c", line, hosts=3, env=env, cwd=folder, limit_s=170))


@dataclass
class Watched:
    script: Script
    folder: Path
    run: Run

    def lines(self, start):
        return re.findall(rf"lockstep: ({start}.*)", self.run.stderr)

    @property
    def result(self):
        (line,) = [line for line in self.run.stdout.splitlines() if line.startswith('{"status"')]
        assert self.script.launcher != "run" or self.run.stdout.splitlines()[-1] == line, self.run
        return json.loads(line)

    def failed(self, kind, culprits, says=""):
        """Checks all that every failure promises, and gives the report."""
        assert len(self.lines("error: ")) == 1, self.run
        failure = self.result["failure"]
        assert (failure["kind"], [one["rank"] for one in failure["culprits"]]) == (kind, culprits), self.run
        # One that has not imported PyTorch has told nobody but lockstep run where it is.
        is_unknown = self.script.launcher != "run" and "never" in self.script.arguments
        assert all(one["host"] in (self.script.host_of(one["rank"]), *[""] * is_unknown) for one in failure["culprits"])
        assert self.run.code == EXIT_CODES[kind] if self.script.launcher == "run" else self.run.code != 0, self.run
        assert re.search(says, failure["message"]), self.run
        before, _, report = self.run.stderr.partition("lockstep: error: ")
        assert "]: Traceback" not in before, self.run
        return report

    def succeeded(self):
        self.run.expect(0)
        assert (self.result["status"], self.lines("error: ")) == ("ok", []), self.run
        return self.result

"""Runs scripts under the watcher, each in a test cluster of its own. They are scenarios as in faults.py."""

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
SCRIPTS = ROOT / "tests/scripts"
JOB = SCRIPTS / "pytorch_job.py"
TIMEOUT_S = 3
HOSTS = ("host1", "host2", "host3")
ENDS = {"LOCKSTEP_ON_HANG": "end"}

# For `Script.meanwhile`.
AWAIT = 'await() { for _ in $(seq 900); do "$@" && return; sleep 0.1; done; echo "never: $*" >>log; exit 99; }'
# On a busy machine, ranks may rightly be warned of while one of them still imports its framework.
AFTER_JOINING = "(?:warning|error): (?![^\\n]*(?:did not reach|nothing listens))"


def until_reported(pattern=AFTER_JOINING):
    return f"await grep -qP 'lockstep: {pattern}' log; date +%s.%N >reported; sleep 0.3"


def install_the_package():
    pip = [PYTHON, "-m pip install --quiet --no-deps --upgrade --target", PACKAGE]
    run(pip, Word(f"--config-settings=build-dir={PACKAGE}-build"), ROOT, limit_s=600).expect(0)
    # Python reads lockstep.pth only where packages are installed.
    (PACKAGE / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(PACKAGE)!r})")


def shell(*command):
    return shlex.join(words(command))


def line_of(code, file=JOB):
    (number,) = [i for i, line in enumerate(file.read_text().splitlines(), 1) if line.strip() == code]
    return f"{file.name}:{number}"


@dataclass(eq=False)
class Script:
    """Each rank is on its own host, except with "one-torchrun", and with "python" for a script that starts them."""

    launcher: str
    arguments: str
    file: Path = JOB
    limits: dict[str, float] = field(default_factory=dict)
    options: str = ""  # For lockstep run.
    setup: str = ":"
    env: dict[str, str] = field(default_factory=dict)
    ranks: int = 3
    meanwhile: str = ""  # A shell command beside the launcher, which is $job. The cluster ends with it.

    def __str__(self):
        return "-".join([self.launcher, *self.arguments.split()[:2], *[self.file.stem] * (self.file != JOB)])

    def host_of(self, rank):
        return HOSTS[0 if self.launcher in ("one-torchrun", "python") else rank]

    def shell_line(self):
        script, limits = [self.file, self.arguments], {"timeout": TIMEOUT_S} | self.limits
        hosts = ",".join(HOSTS[: self.ranks])
        if self.launcher == "run":
            given = [f"--{name.replace('_', '-')} {seconds}" for name, seconds in limits.items()]
            return shell("exec", LOCKSTEP, "run --json --hosts", hosts, given, self.options, "--", PYTHON, script)
        watched = ["exec env --default-signal LOCKSTEP_WATCH=1 LOCKSTEP_JSON=1 GLOO_SOCKET_IFNAME=eth0"]
        watched += [f"LOCKSTEP_{name.upper()}={seconds}" for name, seconds in limits.items()]
        torchrun = [watched, PYTHON, "-m torch.distributed.run"]
        if self.launcher == "python":
            return shell(watched, PYTHON, script)
        if self.launcher == "mpirun":
            return shell(watched, "mpirun --host", hosts, PYTHON, script)
        if self.launcher == "one-torchrun":
            return shell(torchrun, "--standalone --nproc-per-node", self.ranks, script)
        return self.on_each_host(
            shell(torchrun, "--nnodes", self.ranks, "--master-addr host1 --node-rank", rank, script)
            if self.launcher == "torchrun"
            else shell(watched, self.variables_of(rank), PYTHON, script)
            for rank in range(self.ranks)
        )

    def variables_of(self, rank):
        workers = [f"{host}:2222" for host in HOSTS[: self.ranks]]
        tf_config = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})
        master = self.env.get("MASTER_ADDR", "host1") if rank else "host1"
        return [
            f"MASTER_ADDR={master} MASTER_PORT=29500 WORLD_SIZE={self.ranks} RANK={rank}",
            "JAX_COORDINATOR_ADDRESS=host1:29500",
            Word(f"TF_CONFIG={tf_config}"),
        ]

    def on_each_host(self, lines):
        """A host that is frozen or cut off is not waited for, and its own report is not heard."""
        is_lost = re.match("freezes|is-cut|private|never", self.arguments)
        culprit = int([*self.arguments.split(), 1, 1][1]) if is_lost else -1
        started = [
            f"$ON_HOST {HOSTS[rank]} {shlex.quote(line)} {'>lost 2>&1 &' if rank == culprit else '& pids+=($!);'}"
            for rank, line in enumerate(lines)
        ]
        return " ".join([*started, 'code=0; for pid in "${pids[@]}"; do wait $pid || code=$?; done; exit $code'])

    def play(self, folder):
        env, line = INSTALLED | {"OMP_NUM_THREADS": "1"} | self.env, self.shell_line()
        if self.meanwhile:
            line = f"{AWAIT}; trap 'cat log >&2' EXIT; set -m; ({line}) 2>>log & job=$!; set +m; {self.meanwhile}"
        ended = run("bash -c", Word(f"{self.setup}; {line}"), hosts=3, env=env, cwd=folder, limit_s=170)
        return Watched(self, folder, ended)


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

    def reported(self, *patterns):
        """Checks that the first report after the start has each of these."""
        report = re.search(rf"lockstep: {AFTER_JOINING}.*?(?=lockstep: |\Z)", self.run.stderr, re.DOTALL)
        assert report, self.run
        for pattern in patterns:
            assert re.search(pattern, report[0]), f"no {pattern!r} in {self.run}"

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
        return self.run.stderr.partition("lockstep: error: ")[2]

    def succeeded(self):
        self.run.expect(0)
        assert (self.result["status"], self.lines("error: ")) == ("ok", []), self.run
        return self.result

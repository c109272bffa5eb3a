"""Runs jobs with faults, each in a test cluster of its own.

A test takes a `Scenario` as its parameter `scenario`, and gets what became of it from the fixture `outcome`. The jobs
mostly wait for timeouts, so those of one test file run several at a time, ahead of their tests.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import BIN, LOCKSTEP, ROOT, Run, Word, mpirun, run, words

OPEN_MPI_5 = "Open MPI) 5" in run("mpirun --version").stdout
TIMEOUT_S = 2
EXIT_CODES = {"internal": 1, "absent": 3, "silent": 3, "stalled": 3, "network": 3, "mismatch": 4, "non_finite": 5}
HOSTS_OF_RANKS = {2: (1, 2), 3: (1, 2, 3), 5: (1, 1, 2, 3, 3)}
MPI_PORTS = {"OMPI_MCA_btl_tcp_port_min_v4": "20000", "OMPI_MCA_btl_tcp_port_range_v4": "100"}

FREEZE = "kill -STOP $PPID"
KILL = "kill -KILL $PPID"
BRIDGE = "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0"
# A bridge counts as running only once it has a port that is up, as a container gives it.
BRIDGE += "; ip link add inside up type veth peer name outside; ip link set outside master docker0 up"


def train(*options, timeout=TIMEOUT_S):
    return [LOCKSTEP, "train --json --device cpu --threads 1 --collective mpi --steps 40 --timeout", timeout, options]


def probe(behaviour="behave", timeout=TIMEOUT_S):
    return [BIN / "fault-probe", behaviour, timeout]


def at(place, shell_command):
    """Goes before a rank's command; see fault_shim.cpp."""
    return [f"FAULT_AT={place}", Word(f"FAULT_COMMAND={shell_command}")]


def drop(*kinds):
    """A shell command after which a host's firewall drops these packets, from and to other hosts."""
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; {side} eth0 {packets} drop; }}; "
        for packets in kinds
        for hook, side in (("input", "iifname"), ("output", "oifname"))
    )
    return f"nft 'table ip wall {{ {chains} }}'"


def on_each_host(shell_command, hosts):
    return "; ".join(f'$ON_HOST host{host} "{shell_command}"' for host in range(1, hosts + 1))


@dataclass(eq=False)
class Scenario:
    """A job whose ranks run `command`, but for those in `odd`. A command may begin with NAME=VALUE."""

    ranks: int
    command: list
    odd: dict[int, list] = field(default_factory=dict)
    hosts: tuple[int, ...] = ()  # Of each rank.
    files: Callable[[Path], object] | None = None  # Fills the job's folder.
    env: dict[str, str] = field(default_factory=dict)
    launcher: Callable = mpirun
    spins: bool = False  # Whether to run without the shim.
    # These are the options of observe_job.py.
    setup: str = ""
    action: str = ""
    cue: str = ""
    launcher_hangs: bool = False

    def __post_init__(self):
        self.hosts = self.hosts or HOSTS_OF_RANKS[self.ranks]

    def __str__(self):
        return f"ranks_{self.ranks}-hosts_{len(set(self.hosts))}" + "".join(f"-odd_{rank}" for rank in self.odd)

    def command_of(self, rank):
        shim = [] if self.spins else [Word(f"LD_PRELOAD={BIN / 'fault-shim.so'}")]
        return ["sh -c", Word(f'echo $$ >pid.{rank}; exec "$@"'), "sh env", shim, self.odd.get(rank, self.command)]

    def play(self, folder):
        if self.files:
            self.files(folder)
        job = self.launcher(*map(self.command_of, range(self.ranks)), on=[f"host{host}" for host in self.hosts])
        options = [Word(f"--{name}={getattr(self, name)}") for name in ("ranks", "setup", "action", "cue")]
        options += ["--launcher-hangs"] * self.launcher_hangs
        # AddressSanitizer refuses to come after a preloaded library unless it is told.
        env = self.env | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
        observer = [Path(sys.executable), ROOT / "tests/observe_job.py", options, "--", job]
        ended = run(observer, hosts=max(self.hosts), env=env, cwd=folder, limit_s=90).expect(0)
        seen = json.loads(ended.stdout)
        job_run = Run(ended.command, seen["code"], seen["stdout"], seen["stderr"])
        return Outcome(self, folder, job_run, seen["left"], seen["action_code"])


@dataclass
class Outcome:
    scenario: Scenario
    folder: Path
    run: Run
    left: list[str]  # The processes that outlived the job.
    action_code: int | None

    def lines(self, start):
        # Open MPI 5 leaves a stray byte after its own messages.
        return re.findall(rf"^[ \0]?(?:lockstep: )?({start}.*)", self.run.stderr, re.MULTILINE)

    def expect_an_end(self):
        assert self.left == [], self.run
        for rank in range(self.scenario.ranks):
            if any(word.startswith("FAULT_AT=") for word in words(self.scenario.command_of(rank))):
                pid = (self.folder / f"pid.{rank}").read_text().strip()
                assert (self.folder / f"struck.{pid}").exists(), f"rank {rank} never came to its fault\n{self.run}"
        assert self.action_code == (0 if self.scenario.action else None), self.run

    def failed(self, kind, culprits=None, says="", launcher_code=None):
        """Checks all that every failure promises, and gives the result's `failure`. The odd ranks are to blame."""
        self.expect_an_end()
        assert len(self.lines("error: ")) == 1, self.run
        result = self.run.result
        failure = result["failure"]
        assert (result["status"], result["exit_code"], failure["kind"]) == ("failed", EXIT_CODES[kind], kind), self.run
        if not self.scenario.launcher_hangs:
            # Open MPI 5 may show the code of the rank that reported.
            assert self.run.code in (launcher_code, EXIT_CODES[kind]), self.run
        ranks = sorted(self.scenario.odd) if culprits is None else culprits
        named = [{"rank": rank, "host": f"host{self.scenario.hosts[rank]}"} for rank in ranks]
        assert failure["culprits"] == named, self.run
        assert self.lines("error: ") == [f"error: {failure['message']}"], self.run
        assert says in failure["message"], self.run
        return failure

    def only_the_launcher_named(self, culprit):
        """Open MPI 5 sometimes kills the other ranks before they can report. It must then name the odd rank itself."""
        if not OPEN_MPI_5 or self.lines("error: "):
            return False
        self.expect_an_end()
        assert f"process rank {culprit} with PID" in self.run.stderr, self.run
        return True

    def was_ended_by_the_launcher(self, kind, says, launcher_code, culprit=None):
        (culprit,) = self.scenario.odd if culprit is None else [culprit]
        if not self.only_the_launcher_named(culprit):
            self.failed(kind, [culprit], says=says, launcher_code=launcher_code)

    def succeeded(self):
        self.expect_an_end()
        result = self.run.expect(0).result
        assert (result["status"], result["failure"], result["ranks"]) == ("ok", None, self.scenario.ranks), self.run
        assert self.lines("error: ") == [], self.run
        return result


def scenarios(*cases, sanitize=None):
    """Parametrizes a test. The case at the index `sanitize` also runs under the sanitizers."""
    marked = [pytest.param(case, marks=[pytest.mark.sanitize] * (i == sanitize)) for i, case in enumerate(cases)]
    return pytest.mark.parametrize("scenario", marked, ids=str)

"""lockstep run starts the real mpirun, gives the job's true code, and leaves nothing behind."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import LOCKSTEP, Word, lockstep, run, train
from scenarios import scenario


def failure_of(ended, code):
    result = ended.expect(code).result
    assert result["exit_code"] == code
    failure = result["failure"]
    assert ended.stderr.count("error:") == 1, repr(ended)
    return failure["kind"], [(culprit["rank"], culprit["host"]) for culprit in failure["culprits"]]


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return Path(name).resolve()


@pytest.mark.sanitize
def test_trains_as_under_mpirun():
    ended = lockstep("run -n 3 -- train --json --steps 20").expect(0)
    assert ended.result["weights_hash"] == train("--steps 20", ranks=3)["weights_hash"]
    assert "3 ranks" in ended.stderr
    assert "@lockstep" not in ended.stderr


def test_runs_the_benchmark_by_name_and_passes_its_table_on():
    output = lockstep("run -n 2 -- lockstep-allreduce-bench -b 8 -e 16 -f 2").expect(0).stdout
    assert re.findall(r"^ *(\d+) ", output, re.MULTILINE) == ["8", "16"]
    assert "exit_code" not in output


def test_help_needs_no_ranks():
    assert "--hostfile" in lockstep("run --help").expect(0).stdout
    assert lockstep("run -n 2 -- train --help").expect(0).stdout == lockstep("train --help").stdout


def test_a_failure_comes_once_and_without_mpiruns_remarks():
    ended = lockstep("run -n 2 -- train --json --optimizer sgd --lr 1e30")
    assert failure_of(ended, 5)[0] == "non_finite"
    assert "-----" not in ended.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-n 2 train", "it follows --"),
        ("-- lockstep-allreduce-bench", "how many ranks"),
        ("-n 0 -- train", "-n is 0"),
        ("-n 2 -- trian", "did you mean train?"),
        ("-n 2 -- /no/such/program", "cannot run /no/such/program"),
        ("-n 2 --hostfile none -- train", "cannot read the hostfile none"),
        ("-n 2 --hosts localhost:1 -- train", "the hosts have 1 slot"),
        ("-n 2 --mpirun no-mpirun -- train", "cannot find no-mpirun"),
        ("-n 2 --mpirun-args --frobnicate -- train", "mpirun refused its arguments"),
        ("-n 2 -- train --startup-timeout soon", "not 'soon'"),
    ],
)
def test_bad_input(line, words):
    failure = lockstep("run", line, "--json").expect(2).result["failure"]
    assert failure["kind"] == "input"
    assert words in failure["message"]


@pytest.mark.parametrize(("topology", "ranks"), [("numa:1 core:2 pu:1", 1), ("numa:2 core:1 pu:1", 2)])
def test_without_a_rank_count_each_numa_node_gets_a_rank(topology, ranks):
    """hwloc makes up the host, and binding stays off since the cores are not real."""
    made_up = {"HWLOC_SYNTHETIC": topology, "OMPI_MCA_hwloc_base_binding_policy": "none"}
    assert lockstep("run -- train --json --steps 5", env=made_up).expect(0).result["ranks"] == ranks


@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}])
def test_openmps_binding_of_the_launcher_does_not_reach_the_ranks(binding):
    assert lockstep("run -n 2 -- nproc", env=binding).stdout == 2 * run("nproc").stdout
    bound, plain = (lockstep("run -- train --steps 1", env=env).expect(0).stderr for env in (binding, {}))
    assert bound.splitlines()[0] == plain.splitlines()[0]


def test_mpiruns_zero_is_not_success():
    assert failure_of(lockstep("run -n 2 -- true --json"), 3) == ("absent", [])


@pytest.mark.cluster
def test_hosts_variables_and_arguments_arrive():
    Path("hosts").write_bytes(b"\xef\xbb\xbf# ours\r\nhost1 slots=2\r\nhost2\tslots=1\r\n")
    script("show", 'echo "$(hostname)|$NCCL_A|$EXTRA|${OTHER:-}|$1" >seen$OMPI_COMM_WORLD_RANK; shift; exec "$@"')
    ended = scenario(
        """NCCL_A='x; y' OTHER=o start --hostfile hosts --mpirun-args '-x EXTRA="1 2" "--bind-to" none' \
           -- ./show '$a b' "$LOCKSTEP" train --json --steps 5; finish; await gone""",
        hosts=2,
    )
    assert ended.expect(0).result["ranks"] == 3
    assert [Path(f"seen{rank}").read_text() for rank in (1, 2)] == ["host1|x; y|1 2|o|$a b\n", "host2|x; y|1 2||$a b\n"]


def test_the_program_s_name_may_stand_before_its_command():
    Path("job.toml").write_text("steps = 3\njson = true\n")
    assert lockstep("run --", LOCKSTEP, "train --config job.toml").expect(0).result["steps"] == 3


def test_chat_is_refused_since_no_rank_would_get_its_input():
    assert "start it as: lockstep chat" in lockstep("run -- chat --weights run").expect(2).stderr


@pytest.mark.parametrize("command", ["train", "run -- train", "trian"])
def test_a_refusal_has_a_result_however_json_is_asked_for(command):
    assert lockstep(command, "--json=true --bogus").expect(2).result["status"] == "failed"


@pytest.mark.cluster
def test_hosts_come_from_slurm():
    slurm = {"SLURM_JOB_NODELIST": "host[1-2]", "SLURM_TASKS_PER_NODE": "2,1"}
    ended = lockstep("run -- train --json --steps 5", hosts=2, env=slurm).expect(0)
    assert ended.result["ranks"] == 3
    assert "2 hosts" in ended.stderr


@pytest.mark.cluster
def test_the_progress_bar_reaches_a_terminal_from_another_host():
    program = "import pty, sys; pty.spawn(sys.argv[1:])"
    sized = ["sh -c", Word('stty cols 60; exec "$@"'), "sh"]
    command = [LOCKSTEP, "run --hosts host2 -- train --steps 20000 --eval-every 0"]
    Path("terminal.py").write_text(program)
    run("sh -c", Word('"$@" >screen'), "sh", sys.executable, "terminal.py", sized, command, hosts=2).expect(0)
    bars = [text for text in Path("screen").read_bytes().decode().split("\r\033[K")[1:] if text and "\n" not in text]
    assert bars
    assert max(map(len, bars)) <= 60


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("hosts", "fault", "culprits"),
    [
        ("host1:2", "kill -STOP $(<pid1)", [(1, "host1")]),
        ("host1,host2", "kill -STOP $(<pid1)", [(1, "host2")]),
        ("host1,host2", "kill -KILL $(<pid0)", [(0, "host1")]),
        ("host2", "kill -KILL $(<pid0)", [(0, "host2")]),
        ("host1", "kill -STOP $(<pid0)", [(0, "host1")]),
    ],
)
def test_a_lost_rank_gives_3_and_nothing_stays(hosts, fault, culprits):
    ended = scenario(f"start_training '--hosts {hosts}'; {fault}; finish; within_10_s await gone", hosts=2)
    assert failure_of(ended, 3) == ("silent", culprits)


@pytest.mark.cluster
@pytest.mark.parametrize(("hosts", "culprits"), [("host1,host2", [(1, "host2")]), ("host2:2", [(0, "host2")])])
def test_mpirun_is_ended_after_a_host_is_cut_off(hosts, culprits):
    ended = scenario(
        f"""start_training '--hosts {hosts}'; $ON_HOST host2 ip link set eth0 down
        await grep -q error: log; within_10_s finish; gone 'mpirun|mpirun-keeper'""",
        hosts=2,
    )
    assert failure_of(ended, 3) == ("silent", culprits)
    assert "Segmentation" not in ended.stderr


@pytest.mark.cluster
@pytest.mark.parametrize(
    "fault", ["tail -f /dev/null", "{ echo 'ssh: connect to host host3 port 22: No route to host' >&2; exit 255; }"]
)
def test_the_host_whose_ssh_hangs_or_fails_is_named(fault):
    agent = script("agent", f'[ "$1" != host3 ] || {fault}\nexec ./remote "$@"')
    ended = scenario(
        f"""export {{OMPI_MCA_plm_rsh,PRTE_MCA_plm_ssh}}_agent={agent}
        start --hosts host1,host2,host3 -- train --json --startup-timeout=3
        within_10_s finish; await gone; gone tail""",
        hosts=3,
    )
    assert failure_of(ended, 3) == ("absent", [(2, "host3")])


@pytest.mark.cluster
def test_the_ranks_name_one_that_never_joins_before_the_supervisor_gives_up():
    script("late", '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || exec tail -f /dev/null; exec "$@"')
    ended = scenario('start -n 2 -- ./late "$LOCKSTEP" train --json --startup-timeout 3; finish; gone; gone tail')
    assert failure_of(ended, 3) == ("absent", [(0, "host1")])
    assert "no other rank has reported" not in ended.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("signal", ["INT", "TERM"])
def test_a_signal_ends_the_job(signal):
    ended = scenario(
        f"start_training '--hosts host1,host2'; kill -{signal} -- -$job; within_10_s finish; await gone", 2
    )
    assert failure_of(ended, 3) == ("silent", [])
    assert f"ended by SIG{signal}" in ended.stderr


@pytest.mark.cluster
def test_nothing_outlives_a_killed_supervisor_and_a_bystander_does():
    scenario(
        """tail -f /dev/null & bystander=$!
        start_training '--hosts host1:2,host2' 0; kill -STOP $(<pid1); kill -KILL -- -$job
        within_10_s await gone; [ "$(state $bystander)" = S ]""",
        hosts=2,
    ).expect(0)


@pytest.mark.cluster
def test_ctrl_z_suspends_all_ranks_for_longer_than_any_deadline():
    ended = scenario(
        """start_training '--hosts host1,host2'; kill -TSTP -- -$job
        for process in $job $(cat pid0 pid1); do await is_stopped $process; done
        sleep 10; kill -CONT -- -$job; sleep 3
        if is_stopped $(<pid0) || is_stopped $(<pid1); then exit 98; fi
        kill -TERM $job; finish""",
        hosts=2,
    )
    assert ended.expect(3).result["failure"]["message"] == "the job was ended by SIGTERM"


@pytest.mark.cluster
def test_sigusr1_is_held_until_the_ranks_have_started():
    script(
        "listener",
        """touch launched; until [ -e go ]; do sleep 0.05; done
        trap 'touch got$OMPI_COMM_WORLD_RANK' USR1; (trap '' USR1; exec "$@") & wait; wait""",
    )
    scenario(
        """start --hosts host1,host2 -- ./listener "$LOCKSTEP" train --steps 1000000000
        await test -e launched; kill -USR1 $job; sleep 0.5; touch go; await test -e got0 -a -e got1""",
        hosts=2,
    ).expect(0)


def test_the_mpirun_beside_lockstep_comes_before_the_paths():
    """As in a conda environment that has not been activated, on a host with an MPI of its own."""
    for folder, body in (("own", f'exec "{shutil.which("mpirun")}" "$@"'), ("other", "exit 1")):
        Path(folder).mkdir()
        Path(folder, "mpirun").write_text(f"#!/bin/sh\ntouch {folder}.used\n{body}\n")
        Path(folder, "mpirun").chmod(0o755)
    shutil.copy(LOCKSTEP, "own")
    path = {"PATH": f"{Path('other').absolute()}:{os.environ['PATH']}"}
    run("own/lockstep run -n 2 -- train --device cpu --steps 2 --no-save", env=path).expect(0)
    assert [file.name for file in Path().glob("*.used")] == ["own.used"]

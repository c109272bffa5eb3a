"""Where that is asked for, a PyTorch job that cannot continue ends with one report. One that can is left alone."""

import re
from pathlib import Path

import pytest

from faults import BRIDGE, on_each_host, scenarios
from harness import LOCKSTEP, ROOT, Word, lockstep, run
from watched import ENDS, INSTALLED, JOB, PYTHON, TIMEOUT_S, Script, line_of

pytestmark = [pytest.mark.cluster, pytest.mark.pytorch, pytest.mark.timeout(900), pytest.mark.usefixtures("package")]

LONG_S = 5 * TIMEOUT_S


def under_both(arguments, **settings):
    return [Script(launcher, arguments, env=ENDS, **settings) for launcher in ("run", "torchrun")]


def culprit_of(scenario):
    return int(scenario.arguments.split()[1])


# Long enough for a busy machine to import PyTorch on the other ranks.
SHORT_START = {"startup_timeout": 12}


@scenarios(
    *under_both("never-joins 1", limits=SHORT_START),
    Script("run", "never-imports 0", env={"PYTORCHS_TIMEOUT": "14"}),
    Script("by-hand", "never-imports 2", limits=SHORT_START),
)
def test_a_rank_that_never_joins(outcome, scenario):
    # PyTorch's own timeout is followed by retries, after random pauses.
    seconds = "1[2-4]" if scenario.limits else r"\d\d"
    outcome.failed("absent", [culprit_of(scenario)], says=f"did not reach init_process_group in {seconds}")
    assert outcome.lines("warning: .* did not reach init_process_group"), outcome.run


@scenarios(
    *under_both("freezes 1"),
    *under_both("is-cut-off 2"),
    Script("run", "freezes 0"),
    Script("by-hand", "freezes 2", env=ENDS),
)
def test_a_rank_that_is_frozen_or_cut_off(outcome, scenario):
    report = outcome.failed("silent", [culprit_of(scenario)], says=r"gave no sign of life for [345].* 'all_reduce'")
    assert re.search(r"default +0-2 +\S.* +#4 all_reduce +100 float +entered", report), outcome.run


@scenarios(*under_both("dies 2"), Script("by-hand", "dies 1", env=ENDS))
def test_a_rank_that_is_killed(outcome, scenario):
    outcome.failed("silent", [culprit_of(scenario)], says="died")


@scenarios(*under_both("ends 1"), Script("run", "ends-before-joining 2"), Script("run", "receives-in-vain 0"))
def test_a_rank_that_ends_while_others_wait(outcome, scenario):
    outcome.failed("absent", [culprit_of(scenario)], says="left early, having ended its script")


@scenarios(Script("run", "exits-with-7 1"))
def test_a_rank_that_gives_up(outcome):
    outcome.failed("absent", [1], says="with exit code 7")


@scenarios(*under_both("raises 2"))
def test_an_exception_comes_with_its_traceback(outcome):
    report = outcome.failed("internal", [2], says="rank 2 on host3: ValueError: a bad batch")
    assert 'raise ValueError("a bad batch")' in report


@scenarios(Script("run", "crashes 1"))
def test_a_crash(outcome):
    outcome.failed("internal", [1], says="crashed with SIGSEGV")


@scenarios(*under_both("differs 1"), Script("run", "differs-in-a-second-group 0"))
def test_different_collectives(outcome, scenario):
    culprit = culprit_of(scenario)
    report = outcome.failed("mismatch", [culprit], says=f"'barrier' on rank {culprit}")
    assert re.search(rf"Python on rank {culprit}:\n(.*\n)+? +\S+ in \w+: dist.barrier\(\)\n +\(torch, \d deep", report)
    assert report.count("Python on rank") == 2


@scenarios(Script("run", "differs-in-size 2"))
def test_different_sizes(outcome):
    outcome.failed("mismatch", [2], says="'all_reduce' of 5000 float on rank 2")


@scenarios(*under_both("circle"))
def test_a_circle(outcome):
    report = outcome.failed("mismatch", [1, 2], says="have waited for each other")
    assert line_of("dist.all_reduce(values, group=pairs[RANK])") in report


@scenarios(
    *under_both("stalls 1", limits={"stall_timeout": 8}), Script("run", "stalls 0", env={"PYTORCHS_TIMEOUT": "20"})
)
def test_a_live_rank_that_keeps_the_others_waiting(outcome, scenario):
    outcome.failed("stalled", [culprit_of(scenario)], says=r"waiting in 'all_reduce' for ([89]|19|2\d)")
    warning = outcome.run.stderr.partition("waiting in 'all_reduce'")[2].partition("lockstep: ")[0]
    assert "in misbehave: time.sleep(1000)" in warning, outcome.run


@scenarios(*under_both("loses-packets 1", limits={"stall_timeout": 6}))
def test_a_collective_that_all_have_entered(outcome):
    outcome.failed("network", [], says="none has finished it")


@scenarios(Script("run", "receives-in-a-circle", limits={"stall_timeout": 9}))
def test_send_and_recv_are_only_warned_of_until_the_stall_timeout(outcome):
    outcome.failed("stalled", [], says=r"have waited for each other for (9|10).*'recv' with rank 1 on rank 0")


@scenarios(*(Script("run", f"{name} 0 {LONG_S}") for name in ("sleeps", "evaluates", "holds-the-gil")))
def test_a_slow_rank_is_warned_of_ever_less_often_and_the_warning_withdrawn(outcome):
    outcome.succeeded()
    assert 2 <= len(outcome.lines("warning: rank 0 on host1 kept ranks 1-2 waiting")) <= 3, outcome.run
    assert "rank 0 caught up" in outcome.run.stderr.rpartition("warning: rank 0 on host1 kept")[2], outcome.run


@scenarios(
    *(Script("run", f"{name} 0 {3 * TIMEOUT_S}") for name in ("unawaited", "messages", "ends-apart")),
    Script("one-torchrun", "children", env=ENDS),
    Script("by-hand", "second-group", env=ENDS),
)
def test_a_healthy_job_is_left_alone(outcome):
    outcome.succeeded()


@scenarios(Script("run", "straggles 2 8", setup=on_each_host(BRIDGE, 3)))
def test_a_straggler_is_named_at_the_end(outcome):
    assert outcome.succeeded()["straggler"]["rank"] == 2
    assert outcome.lines("straggler: rank 2 on host3 kept the others waiting")


# On a busy machine PyTorch can take seconds to exit, and the warning about that has a table too.
@scenarios(Script("run", "all-exit-with-7", limits={"timeout": 10 * TIMEOUT_S}))
def test_scripts_that_all_exit_with_a_code_get_no_report(outcome):
    assert outcome.run.expect(1).stderr.count("exited with 7") == 1
    assert "last heard" not in outcome.run.stderr


@scenarios(Script("run", "resumes 1", options="--max-restarts 1"))
def test_a_script_with_checkpoints_loses_a_host_and_finishes_on_the_rest(outcome):
    assert (outcome.result["status"], outcome.result["restarts"], outcome.run.code) == ("ok", 1, 0), outcome.run
    assert re.search("steps [45] to 10 on 2 ranks", outcome.run.stdout), outcome.run


@scenarios(Script("run", "private-calls-change 2"))
def test_without_the_private_calls_heartbeats_continue(outcome):
    outcome.failed("silent", [2])
    assert len(outcome.lines("warning: .* only heartbeats are watched")) == 1, outcome.run


EXAMPLES = {
    "uneven_data": ("absent", [2]),
    "evaluation_on_rank_0": ("mismatch", [0]),
    "branch_on_one_rank": ("mismatch", [1]),
    "never_starts": ("absent", [2]),
}


@scenarios(
    *(
        Script("run", "", ROOT / f"examples/pytorch/{name}.py", SHORT_START if "never" in name else {})
        for name in EXAMPLES
    )
)
def test_the_examples_end_as_the_manual_says(outcome, scenario):
    outcome.failed(*EXAMPLES[scenario.file.stem])


def run_script(text, *options, **settings):
    Path("script.py").write_text(text)
    return lockstep("run -n 2", options, "--", PYTHON, "script.py --json --out x", hosts=1, **settings)


def test_a_script_gets_torchruns_variables_and_keeps_its_options_and_output():
    names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_ADDR TORCHELASTIC_RESTART_COUNT"
    text = f"import os, sys; os.write(1, ' '.join([*map(os.getenv, {names.split()}), *sys.argv[1:], '\\n']).encode())"
    lines = sorted(run_script(text, env=INSTALLED).expect(0).stdout.splitlines())
    assert lines == [f"{rank} 2 {rank} 2 0 127.0.0.1 0 --json --out x " for rank in (0, 1)]


def test_a_python_without_the_package_is_told_how_to_install_it():
    run(PYTHON, "-m venv --without-pip bare").expect(0)
    refused = lockstep("run -n 2 -- bare/bin/python", JOB, hosts=1).expect(2)
    assert "bare/bin/python -m pip install ." in refused.stderr


def test_a_timeout_for_a_script_is_refused_for_training():
    assert "is for a script" in run(LOCKSTEP, "run -n 1 --timeout 5 -- train").expect(2).stderr


def test_unasked_it_does_nothing():
    loaded = "[name for name in sys.modules if 'lockstep' in name]"
    check = f"import sys; assert not {loaded}; import torch; assert {loaded} == ['lockstep']"
    run(PYTHON, "-c", Word(check), env=INSTALLED).expect(0)


def test_a_slip_in_the_variable_is_named():
    assert "'ye', not 1 or 0" in run(PYTHON, "-c pass", env=INSTALLED | {"LOCKSTEP_WATCH": "ye"}).expect(0).stderr


SPAWNS = """
import lockstep, torch, torch.distributed as dist

def work(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    lockstep.step(41)
    with lockstep.phase("validation" if rank else "training"):
        dist.barrier() if rank else dist.all_reduce(torch.ones(1))

if __name__ == "__main__":
    lockstep.watch(timeout="2s", on_hang="end")
    torch.multiprocessing.spawn(work, nprocs=2)
"""


def test_watch_covers_spawned_ranks_and_the_report_has_their_steps_and_phases():
    Path("script.py").write_text(SPAWNS)
    ended = run(PYTHON, "script.py", hosts=1, env=INSTALLED, limit_s=170).expect(1)
    assert re.search(r"^  1 +waiting +host1 +\d+ +41 +validation +#1 barrier +now +script.py:8$", ended.stderr, re.M)


def test_a_group_s_ranks_may_be_numpy_s_integers():
    script = "import json, numpy, lockstep._state as state; print(json.dumps(state.as_ranges(numpy.arange(3))))"
    assert run(PYTHON, "-c", Word(script), env=INSTALLED).expect(0).stdout == "[[0, 3, 1]]\n"

"""Watching changes nothing about a job, and whoever ends one lets it save."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from faults import scenarios
from harness import run
from watched import ENDS, INSTALLED, PYTHON, SCRIPTS, Script

pytestmark = [pytest.mark.cluster, pytest.mark.pytorch, pytest.mark.timeout(900), pytest.mark.usefixtures("package")]

GENERATED = int(os.environ.get("LOCKSTEP_SCRIPTS", 12))


def saving(launcher, arguments, ranks=2, **settings):
    return Script(launcher, arguments, SCRIPTS / "saving_job.py", ranks=ranks, **settings)


def sending(signal):
    return f"await test -e ready-0 -a -e ready-1; sleep 0.5; kill -{signal} $job; wait $job"


def expect_a_whole_checkpoint(outcome):
    assert (outcome.folder / "checkpoint").exists(), outcome.run
    assert (outcome.folder / "checkpoint").read_text() == "part\n" * 10, outcome.run


@scenarios(
    saving("one-torchrun", "stop-together 143", meanwhile=sending("TERM")),
    saving("one-torchrun", "save-in-a-handler", meanwhile=sending("TERM")),
    saving("one-torchrun", "save-on-ctrl-c", meanwhile=sending("INT")),
    saving("run", "stop-together 0", meanwhile=sending("TERM")),
    saving("run", "stop-together 75", meanwhile=sending("USR1")),
    saving("run", "save-in-a-handler", meanwhile=sending("TERM")),
    saving("by-hand", "outlive-a-peer raises"),
    saving("run", "outlive-a-peer killed"),
)
def test_a_job_that_is_told_to_stop_or_loses_a_rank_can_save(outcome):
    expect_a_whole_checkpoint(outcome)


@scenarios(saving("run", "save-in-a-handler", limits={"grace": 1}, meanwhile=sending("TERM")))
def test_the_grace_has_an_end(outcome):
    assert 0 < (outcome.folder / "checkpoint").read_text().count("part") < 10, outcome.run


@scenarios(saving("by-hand", "raise-with-work-left"), saving("run", "raise-with-work-left"))
def test_after_an_exception_python_shuts_down_as_it_would(outcome):
    expect_a_whole_checkpoint(outcome)
    assert [(outcome.folder / name).read_text() for name in ("buffered", "handled")] == ["kept"] * 2


@scenarios(
    saving("python", "be-rank-0-and-parent joins", env=ENDS),
    saving("python", "be-rank-0-and-parent", env=ENDS),
    saving("run", "wait-in-a-patient-group monitored"),
    saving("run", "wait-in-a-patient-group recv"),
    saving("run", "mistype-at-a-prompt"),
    saving("run", "answer-from-a-thread"),
    saving("run", "continue-without-rank-0", ranks=3),
)
def test_a_legal_wait_is_not_ended_even_where_hangs_are(outcome):
    outcome.run.expect(0)
    assert not outcome.lines("error: "), outcome.run
    expect_a_whole_checkpoint(outcome)


STILL_RUNS = "await grep -q 'lockstep: error' log; sleep 5; kill -0 $job"


@scenarios(
    Script("one-torchrun", "differs 1", ranks=2, meanwhile=STILL_RUNS),
    Script("run", "differs 1", ranks=2, options="--on-hang report", meanwhile=STILL_RUNS),
)
def test_a_certain_hang_is_only_reported_unless_its_end_is_asked_for(outcome):
    outcome.run.expect(0)
    assert len(outcome.lines("error: the ranks are in different collectives")) == 1, outcome.run


def run_generated(watch):
    Path(watch).mkdir()
    env = INSTALLED | {"LOCKSTEP_WATCH": watch, "LOCKSTEP_TIMEOUT": "1", "OMP_NUM_THREADS": "1"}
    jobs = [PYTHON, SCRIPTS / "generated_jobs.py", 0, GENERATED]
    run(jobs, hosts=1, env=env, cwd=watch, limit_s=60 + 4 * GENERATED).expect(0)
    return {str(file.relative_to(watch)): file.read_text() for file in Path(watch).glob("*/out/*")}


def test_generated_scripts_leave_the_same_files_and_exit_codes_watched_and_not():
    with ThreadPoolExecutor() as pool:
        unwatched, watched = pool.map(run_generated, "01")
    assert watched == unwatched
    assert all(f"{seed}/out/values-0" in unwatched for seed in range(GENERATED))
    reporting = {log.parent for log in Path("1").glob("*/log-*") if "lockstep: " in log.read_text()}
    assert len(reporting) >= GENERATED / 2

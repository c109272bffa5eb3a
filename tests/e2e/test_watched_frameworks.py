"""Unchanged scripts of frameworks that have no flight recorder.

CI has mpi4py alone. scripts/check-frameworks also runs TensorFlow and JAX, which it names in LOCKSTEP_FRAMEWORKS.
"""

import os
import re

import pytest

from faults import scenarios
from watched import ENDS, SCRIPTS, Script, line_of, until_reported

pytestmark = [pytest.mark.cluster, pytest.mark.mpi4py, pytest.mark.timeout(1800), pytest.mark.usefixtures("package")]

# The usual launcher, the line in which ranks join, and that of a step.
FRAMEWORKS = {
    "mpi4py": ("mpirun", "from mpi4py import MPI  # noqa: E402", "MPI.COMM_WORLD.allreduce(step)"),
    "tensorflow": ("by-hand", "strategy = tf.distribute.MultiWorkerMirroredStrategy()", "train_step()"),
    "jax": (
        "by-hand",
        'jax.distributed.initialize(num_processes=int(os.environ["WORLD_SIZE"]), process_id=RANK)',
        "process_allgather(np.ones(4))",
    ),
}
CHOSEN = os.environ.get("LOCKSTEP_FRAMEWORKS", "mpi4py").split()


def under_each(arguments, launchers=(None, "run"), **settings):
    return [
        Script(launcher or FRAMEWORKS[name][0], arguments, SCRIPTS / f"{name}_job.py", **settings)
        for name in CHOSEN
        for launcher in launchers
    ]


def lines_of(scenario):
    return [line_of(code, scenario.file) for code in FRAMEWORKS[scenario.file.stem.removesuffix("_job")][1:]]


def print_delay(outcome, since):
    """For scripts/check-frameworks. The last of the files `since` holds the time of the fault."""
    began = max(float(file.read_text()) for file in outcome.folder.glob(since))
    print(f"\n{outcome.script}: reported after {float((outcome.folder / 'reported').read_text()) - began:.1f} s")


# Ranks import at different speeds, so an earlier report may also name one that was only slow.
UNTIL_ONLY_2 = until_reported("warning: rank 2 .*did not reach")


@scenarios(*under_each("never-starts 2", meanwhile=UNTIL_ONLY_2))
def test_a_rank_that_never_starts(outcome, scenario):
    (line, *_) = outcome.lines("warning: rank 2 .*did not reach")
    if (scenario.launcher, scenario.file.stem) == ("by-hand", "tensorflow_job"):
        assert "worker 2 at host3:2222" in line
    assert re.search(f"0-1 +waiting .* {lines_of(scenario)[0]}", outcome.run.stderr), outcome.run
    print_delay(outcome, "joining-*")


def until(words):
    return "await test -e fault; : >log; " + until_reported(f".*({words})")


@scenarios(*under_each("has-less-data 1", meanwhile=until("left early")))
def test_a_rank_that_has_less_data(outcome, scenario):
    rows = [rf"\n  (0, 2|{rank}) .* {lines_of(scenario)[1]}" for rank in (0, 2)]
    outcome.reported(r"rank 1 .*left early", *rows, "same number of steps")
    print_delay(outcome, "fault")


@scenarios(*under_each("freezes 1", meanwhile=until("sign of life")))
def test_a_rank_that_freezes(outcome, scenario):
    outcome.reported(r"rank 1 .*gave no sign of life", f"0, 2 +waiting .* {lines_of(scenario)[1]}")
    print_delay(outcome, "fault")


@scenarios(*under_each("stalls 1", meanwhile=until("kept")))
def test_a_rank_that_keeps_the_others_waiting(outcome, scenario):
    outcome.reported(r"warning: rank 1 .*kept ranks 0, 2 waiting", r"in steps: time.sleep\(1000\)")
    print_delay(outcome, "fault")


@scenarios(*under_each("dies 1", ["run"]), *under_each("freezes 1", ["run"]))
def test_lockstep_run_ends_a_job_with_a_dead_or_frozen_rank(outcome):
    outcome.failed("silent", [1])


@scenarios(*under_each("raises 1", env=ENDS, limits={"grace": 1}))
def test_a_rank_that_raises_ends_the_job_where_that_is_asked_for(outcome):
    assert outcome.run.code != 0
    assert "ValueError: a bad batch" in outcome.run.stderr


@scenarios(*under_each("healthy", env=ENDS))
def test_a_healthy_job_is_left_alone(outcome):
    outcome.run.expect(0)
    assert not outcome.lines("error: "), outcome.run

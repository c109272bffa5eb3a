"""The watchdog's thread under ThreadSanitizer, through each way in which a job ends."""

import pytest

from faults import TIMEOUT_S, Scenario, scenarios
from harness import BIN

pytestmark = pytest.mark.cluster

# Open MPI's own locks are invisible to it, and the last handlers of a dying process are unsafe on purpose.
SETTINGS = {"TSAN_OPTIONS": "ignore_noninstrumented_modules=1 report_signal_unsafe=0 handle_segv=0 log_path=races"}


def job(behaviour, ranks=3, **settings):
    # Older sanitizers cannot place their memory among the random addresses of newer kernels.
    def command(name):
        return ["setarch -R", BIN / "fault-probe-tsan", name, 2 * TIMEOUT_S]

    return Scenario(ranks, command("behave"), {ranks - 1: command(behaviour)}, env=SETTINGS, spins=True, **settings)


def by_hand(command, on):
    return command


def races(outcome):
    return "".join(file.read_text() for file in outcome.folder.glob("races.*"))


@scenarios(job("behave"), job("hesitate"), job("behave", 1, hosts=(1,), launcher=by_hand))
def test_a_healthy_job_has_no_race(outcome):
    assert races(outcome) == ""
    outcome.succeeded()


@scenarios(*map(job, ("exit", "throw", "crash", "barrier", "stall")), job("throw", 1, hosts=(1,), launcher=by_hand))
def test_a_failing_job_has_no_race(outcome):
    assert races(outcome) == ""
    assert len(outcome.lines("error: ")) == 1, outcome.run


@scenarios(job("race", 1, hosts=(1,)))
def test_a_race_would_be_seen(outcome):
    assert "data race" in races(outcome)

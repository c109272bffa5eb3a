"""Jobs that are slow, disturbed or oddly connected, but healthy, run to their end."""

import os

import numpy as np
import pytest

from faults import BRIDGE, FREEZE, TIMEOUT_S, Scenario, at, drop, on_each_host, probe, scenarios, train
from files import picture, save_image
from harness import Word

pytestmark = pytest.mark.cluster

PLACES = [(2, 0), (3, 1), (5, 4)]
LONG_S = 2.5 * TIMEOUT_S


@scenarios(*(Scenario(ranks, probe(), {slow: probe("crawl")}) for ranks, slow in PLACES), sanitize=1)
def test_a_slow_rank_that_advances_is_only_a_straggler(outcome, scenario):
    (slow,) = scenario.odd
    host = f"host{scenario.hosts[slow]}"
    straggler = outcome.succeeded()["straggler"]
    assert (straggler["rank"], straggler["host"]) == (slow, host)
    assert straggler["seconds"] > TIMEOUT_S
    (line,) = outcome.lines("straggler: ")
    assert f"rank {slow} on {host} kept the others waiting" in line


@scenarios(Scenario(3, probe(), {1: probe("crawl")}, setup=on_each_host(drop("meta l4proto udp"), 3)))
def test_a_slow_rank_behind_a_firewall_that_stops_udp(outcome):
    assert outcome.succeeded()["straggler"]["rank"] == 1


@scenarios(*(Scenario(ranks, probe(timeout=6), {slow: probe("hesitate", 6)}) for ranks, slow in PLACES))
def test_a_pause_shorter_than_the_timeout_gives_one_warning(outcome, scenario):
    outcome.succeeded()
    (slow,) = scenario.odd
    (warning,) = outcome.lines("warning: ")
    assert f"rank {slow} on host{scenario.hosts[slow]} made no progress during 'probing'" in warning
    assert "waiting in 'summing'" in warning


START_LATE = ["sh -c", Word(f'sleep {LONG_S}; exec "$@"'), "sh", train()]


@scenarios(*(Scenario(ranks, train(), {late: START_LATE}) for ranks, late in PLACES))
def test_a_rank_that_starts_late(outcome):
    """The others have by then asked the launcher for its address, and still await the answer."""
    outcome.succeeded()


SLOW_WRITER = f"for i in $(seq 0 19); do sleep {LONG_S / 20}; dd if=x.npy bs=128K skip=$i count=1 status=none; done"


def write_data_and_a_pipe(folder):
    np.save(folder / "x.npy", np.ones((640, 1000), np.float32))
    np.save(folder / "y.npy", np.arange(640) % 2)
    os.mkfifo(folder / "pipe.npy")


@scenarios(
    Scenario(
        2,
        train("--labels y.npy --data x.npy"),
        {1: train("--labels y.npy --data pipe.npy")},
        files=write_data_and_a_pipe,
        action=f"{SLOW_WRITER} >pipe.npy",
    )
)
def test_a_slow_disk(outcome):
    assert outcome.succeeded()["steps"] == 40


def write_images(folder):
    for index in range(24):
        save_image(picture(), folder / f"images/{index % 2}/{index}.png")


ON_IMAGES = train("--data images --image-size 8 --model conv:2,auto --batch-size 24")


@pytest.mark.images
@scenarios(Scenario(2, ON_IMAGES, {1: ["FAULT_SLOW_FILES=.png", ON_IMAGES]}, files=write_images))
def test_a_batch_of_images_that_takes_longer_than_the_timeout(outcome):
    assert outcome.succeeded()["straggler"]["seconds"] > TIMEOUT_S


# Rank 0 holds the job in a step until the action has stopped all ranks and woken them again.
HOLD = at("Stepper", "echo holding >&2; until [ -e woken ]; do sleep 0.05; done")
SUSPEND = f"kill -STOP $(cat pid.*); sleep {LONG_S}; touch woken; kill -CONT $(cat pid.*)"


@scenarios(*(Scenario(ranks, train(), {0: [HOLD, train()]}, cue="holding", action=SUSPEND) for ranks in (2, 3, 5)))
def test_time_in_which_the_whole_job_was_suspended_does_not_count(outcome):
    assert outcome.succeeded()["steps"] == 40


DEBUGGED = [at("Stepper", f"{FREEZE}; sleep {LONG_S}; kill -CONT $PPID"), train(timeout=0)]


@scenarios(Scenario(3, train(timeout=0), {1: DEBUGGED}))
def test_timeout_0_lets_a_debugger_hold_a_rank(outcome):
    outcome.succeeded()
    assert outcome.lines("warning: ") == []


OUTLASTS_THE_TIMEOUT = train("--steps 999999999 --time-limit", 2 * LONG_S)


@scenarios(
    *(Scenario(ranks, OUTLASTS_THE_TIMEOUT, setup=on_each_host(drop("meta l4proto udp"), 2)) for ranks in (2, 3, 5))
)
def test_a_firewall_that_stops_only_the_heartbeats(outcome):
    outcome.expect_an_end()
    result = outcome.run.expect(75).result
    assert (result["status"], outcome.lines("error: ")) == ("stopped", [])
    assert result["steps"] * sum(result["phase_ms"].values()) > 1000 * TIMEOUT_S


@scenarios(*(Scenario(ranks, train(), setup=on_each_host(BRIDGE, min(ranks, 3))) for ranks in (2, 3, 5)), sanitize=0)
def test_a_bridge_with_the_same_address_on_every_host_is_left_out(outcome):
    outcome.succeeded()
    (line,) = outcome.lines("leaving out")
    assert "docker0 (172.17.0.1)" in line


@scenarios(Scenario(3, ["FAULT_HIDE_PMIX=1", train()]))
def test_a_launcher_without_pmix(outcome):
    outcome.succeeded()


def test_eight_ranks_on_two_busy_cores(tmp_path):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset -c", cores, train("--model 256,relu,2 --batch-size 256")]
    burners = f"for i in 1 2; do taskset -c {cores} sh -c 'while :; do :; done' >/dev/null 2>&1 & done"
    assert Scenario(8, command, hosts=(1,) * 8, spins=True, setup=burners).play(tmp_path).succeeded()["steps"] == 40

"""Every fault ends the job, with one report that names the cause and the culprit."""

import json
import os
import re
import shlex

import numpy as np
import pytest

from faults import (
    BRIDGE,
    FREEZE,
    KILL,
    MPI_PORTS,
    OPEN_MPI_5,
    Scenario,
    at,
    drop,
    on_each_host,
    probe,
    scenarios,
    train,
)
from files import make_folder
from harness import BIN, Word, words

pytestmark = pytest.mark.cluster

# Rank counts and culprits. Each list has 2, 3 and 5 ranks, and a culprit that is first, in the middle and last.
PLACES = [(2, 0), (3, 1), (5, 4)]
OTHER_PLACES = [(2, 1), (3, 0), (5, 2)]
EVERY_PLACE = [*PLACES, *OTHER_PLACES, (3, 2), (5, 0)]

SHORT_START = "--startup-timeout 4"
IN_A_STEP = "Stepper"
NEVER_JOINS = ["sleep 100"]


def one_odd(places, command, odd_command, **settings):
    return [Scenario(ranks, command, {culprit: odd_command}, **settings) for ranks, culprit in places]


def struck(places, place, shell_command, *options, **settings):
    return one_odd(places, train(options), [at(place, shell_command), train(options)], **settings)


def make_fifo(folder):
    os.mkfifo(folder / "pipe.csv")


@scenarios(*one_odd(PLACES + OTHER_PLACES, train(SHORT_START), NEVER_JOINS))
def test_a_rank_that_never_joins(outcome):
    assert outcome.failed("absent", says="did not join")["collective"] == "the roll call"


@scenarios(*one_odd([(2, 1), (3, 1), (5, 2)], train(SHORT_START), ["true"]))
def test_a_rank_that_exits_with_0_before_joining_alone_on_its_host(outcome):
    outcome.failed("absent", says="did not join")


# mpirun notices this one itself, and leaves the others a second in which to speak.
# That of Open MPI 5 may hang when it ends a job on several hosts during the start-up.
@scenarios(
    *one_odd([(5, 0), (5, 4)], train(), ["sleep 2"], launcher_hangs=OPEN_MPI_5),
    *one_odd([(3, 1)], train(), ["sleep 2"], hosts=(1, 1, 1)),
)
def test_a_rank_that_exits_with_0_before_joining_beside_others(outcome):
    outcome.was_ended_by_the_launcher("absent", "never joined", 1)


# Once mpirun is ending the job, it no longer tells one host of another's ranks.
@scenarios(Scenario(3, train(), {1: ["sh -c", Word("sleep 0.3; kill -KILL $$")]}, launcher_hangs=OPEN_MPI_5))
def test_a_rank_killed_before_the_others_have_met_gets_no_other_blamed(outcome):
    if outcome.only_the_launcher_named(1):
        return
    named = [culprit["rank"] for culprit in outcome.run.result["failure"]["culprits"]]
    assert named in ([], [1]), outcome.run
    outcome.failed("absent", named, says="the launcher ended the job", launcher_code=128 + 9)


@scenarios(*one_odd(PLACES, probe(), probe("exit")), sanitize=1)
def test_a_rank_that_calls_exit(outcome):
    assert outcome.failed("absent", says="left early, by calling exit during 'probing'")["step"] == 6


@scenarios(*one_odd(OTHER_PLACES, probe(), probe("finish")))
def test_a_rank_that_finishes_early(outcome):
    assert outcome.failed("absent", says="left early, having finished")["collective"] == "summing"


@scenarios(
    *struck(EVERY_PLACE, IN_A_STEP, FREEZE, "--out ."),
    *struck([(3, 0)], IN_A_STEP, FREEZE, "--out .", hosts=(1, 1, 1)),
    sanitize=1,
)
def test_a_rank_frozen_in_a_step(outcome, scenario):
    assert outcome.failed("silent", says="gave no sign of life")["step"] == 1
    (culprit,) = scenario.odd
    pid = (outcome.folder / f"pid.{culprit}").read_text().strip()
    assert re.search(rf"^  {culprit} +silent +host{scenario.hosts[culprit]} +{pid} .* ago$", outcome.run.stderr, re.M)
    assert json.loads((outcome.folder / "result.json").read_text()) == outcome.run.result
    assert not (outcome.folder / "model.safetensors").exists()


# mpirun wakes the frozen rank as it ends the job, and that rank then finds all the others gone.
STARTS_FROZEN = ["sh -c", Word('kill -STOP $$; exec "$@"'), "sh", train(SHORT_START)]


@scenarios(*one_odd([(3, 0), (3, 1)], train(SHORT_START), STARTS_FROZEN, hosts=(1, 1, 1)))
def test_a_rank_frozen_before_it_joins_adds_no_report_when_woken(outcome):
    outcome.failed("absent", says="did not join")


@scenarios(*struck(PLACES, "MPI_Init", FREEZE, SHORT_START))
def test_a_rank_frozen_in_the_start_up(outcome):
    assert outcome.failed("silent")["collective"] == "MPI_Init"


@scenarios(*struck(OTHER_PLACES, "Evaluator", FREEZE, "--eval-data synthetic"))
def test_a_rank_frozen_in_an_evaluation(outcome):
    assert outcome.failed("silent")["collective"] == "summing the evaluation"


@scenarios(*struck(PLACES, "MPI_Finalize", FREEZE), *struck(OTHER_PLACES, "after-MPI_Finalize", FREEZE))
def test_a_rank_frozen_in_the_shutdown(outcome):
    assert outcome.failed("silent")["collective"] in ("MPI_Finalize", "the farewell")


# With a long timeout, it is mpirun's SIGTERM that tells the others.
PATIENT = train(timeout=30)
KILLED = [at(IN_A_STEP, KILL), PATIENT]


@scenarios(*one_odd(PLACES + OTHER_PLACES, PATIENT, KILLED), *one_odd([(3, 0)], PATIENT, KILLED, hosts=(1, 1, 1)))
def test_a_rank_killed(outcome):
    outcome.was_ended_by_the_launcher("silent", "died", 128 + 9)


@scenarios(Scenario(3, probe(timeout=30), {1: probe("send", 30), 2: probe("die", 30)}))
def test_a_rank_that_was_sending_to_the_dead_one_is_not_named(outcome):
    outcome.was_ended_by_the_launcher("silent", "died", 128 + 9, culprit=2)


CUT_OFF = [at(IN_A_STEP, "ip link set eth0 down"), train()]


# mpirun is on host1, and hangs when it loses a host. Only its side of the cut is heard.
@scenarios(
    Scenario(2, train(), {1: CUT_OFF}, launcher_hangs=True),
    Scenario(2, train(), {0: CUT_OFF}, hosts=(2, 1), launcher_hangs=True),
    Scenario(3, train(), {1: CUT_OFF}, launcher_hangs=True),
    Scenario(5, train(), {3: train(), 4: CUT_OFF}, launcher_hangs=True),
)
def test_a_host_cut_off(outcome):
    outcome.failed("silent", says="gave no sign of life")


@scenarios(*one_odd(PLACES + OTHER_PLACES, train(), train("--data pipe.csv"), files=make_fifo), sanitize=1)
def test_a_rank_stalled_on_a_pipe(outcome, scenario):
    outcome.failed("stalled", says="made no progress during 'reading pipe.csv'")
    (culprit,) = scenario.odd
    assert "lockstep::open_dataset" in outcome.run.stderr.partition(f"The stack of rank {culprit}:")[2], outcome.run


def make_images(folder):
    make_folder(folder / "pets")


ON_IMAGES = train("--data pets --model conv:2,auto")


@pytest.mark.images
@scenarios(Scenario(2, ON_IMAGES, {1: ["FAULT_STUCK_FILES=fox/5.png", ON_IMAGES]}, files=make_images))
def test_a_stalled_read_names_its_file(outcome):
    outcome.failed("stalled", says="reading pets/fox/5.png")


FROZEN = [at(IN_A_STEP, FREEZE), train()]
STALLED = train("--data pipe.csv")


@scenarios(
    Scenario(3, train(), {0: FROZEN, 2: FROZEN}),
    Scenario(5, train(), {0: FROZEN, 1: FROZEN}),
    Scenario(5, train(), {2: [at("agree_on_data", FREEZE), train()], 4: STALLED}, files=make_fifo),
)
def test_two_culprits_one_of_them_frozen(outcome):
    outcome.failed("silent")


@scenarios(Scenario(5, train(), {0: STALLED, 3: STALLED}, files=make_fifo))
def test_two_ranks_stalled(outcome):
    outcome.failed("stalled")


@scenarios(Scenario(5, train(SHORT_START), {0: NEVER_JOINS, 2: NEVER_JOINS}))
def test_two_ranks_that_never_join(outcome):
    outcome.failed("absent")


# The pause lets what the other ranks have sent arrive.
WALL = [at(IN_A_STEP, f"sleep 0.5; {drop('tcp dport 20000-20099', 'tcp sport 20000-20099')}"), train()]
ONE_EXCHANGE = {"OMPI_MCA_coll_tuned_use_dynamic_rules": "1", "OMPI_MCA_coll_tuned_allreduce_algorithm": "3"}


@scenarios(*(Scenario(ranks, WALL, env=MPI_PORTS) for ranks in (2, 3, 5)))
def test_a_firewall_that_starts_to_drop_mpi_s_packets(outcome):
    outcome.failed("network", [], says="all ranks entered")


@scenarios(*one_odd([(2, 0), (2, 1)], train(), WALL, env=MPI_PORTS | ONE_EXCHANGE))
def test_a_firewall_that_lets_one_rank_through_a_collective_leaves_the_other_behind(outcome, scenario):
    (ahead,) = scenario.odd
    outcome.failed("network", [], says=f"and rank {1 - ahead} on")


@scenarios(Scenario(3, train(), {1: FROZEN}, setup=on_each_host(drop("meta l4proto udp"), 3)))
def test_without_udp_heartbeats_go_by_tcp(outcome):
    outcome.failed("silent", [1])


ALL_BUT_MPI = on_each_host(drop("meta l4proto udp", "tcp dport 32768-65535 tcp flags == syn"), 3)
LAUNCHER_PORTS = dict.fromkeys(
    ["OMPI_MCA_oob_tcp_dynamic_ipv4_ports", "PRTE_MCA_oob_tcp_dynamic_ipv4_ports", "PRTE_MCA_prte_dynamic_ipv4_ports"],
    "21000-21099",
)


@scenarios(Scenario(3, train(), {1: FROZEN}, setup=ALL_BUT_MPI, env=MPI_PORTS | LAUNCHER_PORTS))
def test_without_heartbeats_a_stuck_job_still_ends_with_one_report(outcome):
    outcome.failed("silent", [1, 2])


def with_bridges(ranks, **settings):
    return Scenario(ranks, train(), setup=on_each_host(BRIDGE, min(ranks, 3)), **settings)


@scenarios(
    with_bridges(2, env={"OMPI_MCA_btl_tcp_if_include": "docker0"}),
    with_bridges(3, env={"OMPI_MCA_btl_tcp_if_exclude": "lo,eth0"}),
    with_bridges(
        3,
        env={"OMPI_MCA_mca_base_param_files": "mca.conf"},
        files=lambda folder: (folder / "mca.conf").write_text("btl_tcp_if_include = docker0\n"),
    ),
)
def test_a_bridge_that_the_user_chose_is_kept_and_fails(outcome):
    outcome.failed("network", [], says="none finished")
    assert outcome.lines("leaving out") == []


def odd_or_second(scenario):
    """Of two ranks that differ, neither has a majority, and rank 0 is believed."""
    return [1] if scenario.ranks == 2 else None


@scenarios(*one_odd(PLACES, probe(), probe("barrier")), sanitize=1)
def test_different_collectives(outcome, scenario):
    (culprit,) = scenario.odd
    outcome.failed("mismatch", odd_or_second(scenario), says=f"'a barrier of its own' on rank {culprit}")


@scenarios(*one_odd(OTHER_PLACES, probe(), probe("resize")))
def test_different_sizes(outcome, scenario):
    (culprit,) = scenario.odd
    failure = outcome.failed("mismatch", says=f"'summing' of 800 bytes on rank {culprit}")
    assert "'summing' of 400 bytes" in failure["message"]


@scenarios(*one_odd(OTHER_PLACES, train(), ["FAULT_MPI_VERSION=Other-MPI-9", train()]))
def test_different_builds(outcome, scenario):
    (culprit,) = scenario.odd
    outcome.failed("mismatch", says=f"Other-MPI-9 on rank {culprit}")


@scenarios(*one_odd(PLACES, train(), train("--lr 0.25")))
def test_different_options(outcome, scenario):
    (culprit,) = scenario.odd
    assert "--lr is" in outcome.failed("mismatch", odd_or_second(scenario), says=f"0.25 on rank {culprit}")["message"]


def write_data(folder, nan_row=0):
    features = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    np.save(folder / "x.npy", features)
    np.save(folder / "y.npy", np.arange(60) % 2)
    features[-1, -1] += 1
    np.save(folder / "changed.npy", features)
    features[nan_row, 3] = np.nan
    np.save(folder / "nan.npy", features)


def on_data(name, *options):
    return train("--labels y.npy --data", name, options)


@scenarios(*one_odd(OTHER_PLACES, on_data("x.npy"), on_data("changed.npy"), files=write_data))
def test_data_that_differs_in_one_value(outcome):
    outcome.failed("mismatch", says="the hash of the contents")


def with_nan(ranks, culprit):
    """Each rank has two rows of a batch, and one of the culprit's in the third batch holds a NaN."""
    command = on_data("nan.npy", "--no-shuffle --out . --batch-size", 2 * ranks)
    return Scenario(
        ranks, command, {culprit: command}, files=lambda folder: write_data(folder, 4 * ranks + 2 * culprit)
    )


@scenarios(*(with_nan(*place) for place in PLACES), sanitize=1)
def test_a_nan_on_one_rank(outcome, scenario):
    (culprit,) = scenario.odd
    outcome.failed("non_finite", says=f"began in step 3 on rank {culprit}, in the input of layer 0")
    assert json.loads((outcome.folder / "result.json").read_text()) == outcome.run.result
    assert not (outcome.folder / "model.safetensors").exists()


@scenarios(*one_odd(OTHER_PLACES, probe(), probe("throw")), sanitize=1)
def test_an_exception_on_one_rank(outcome):
    assert outcome.failed("internal", says='the "probe" gave up')["step"] == 6


@scenarios(*one_odd(PLACES, probe(), probe("crash")))
def test_a_crash(outcome, scenario):
    outcome.failed("internal", says="crashed with SIGSEGV")
    (culprit,) = scenario.odd
    assert "crash_in_user_code" in outcome.run.stderr.partition(f"The stack of rank {culprit}:")[2], outcome.run


@scenarios(Scenario(1, probe("crash-watchdog"), hosts=(1,)))
def test_a_crash_of_the_watchdog_is_not_silent(outcome):
    outcome.expect_an_end()
    assert "its watchdog could not report" in outcome.run.stderr, outcome.run
    assert "Watchdog" in outcome.run.stderr.partition("Its stack:")[2], outcome.run


BENCHMARK = [BIN / "lockstep-allreduce-bench", "--json --device cpu --collective mpi --timeout 2"]


@scenarios(*one_odd([(3, 1)], BENCHMARK, [at("MpiReducer", FREEZE), BENCHMARK]))
def test_the_benchmark_is_watched_too(outcome):
    outcome.failed("silent")


def another_mpi_s_launcher(*commands, on):
    """Starts the ranks as MPICH's does, whose variables Open MPI does not read. Its code is that of rank 0."""
    first, *rest = (
        f"PMI_RANK={rank} PMI_SIZE={len(on)} {shlex.join(words(command))}" for rank, command in enumerate(commands)
    )
    return ["sh -c", Word(" & ".join([*rest, first]) + "; code=$?; wait; exit $code")]


@scenarios(*(Scenario(ranks, train(), hosts=(1,) * ranks, launcher=another_mpi_s_launcher) for ranks in (2, 3, 5)))
def test_the_wrong_mpirun(outcome, scenario):
    outcome.failed("mismatch", [], says=f"the launcher started {scenario.ranks} ranks, but MPI sees 1")


@scenarios(*one_odd(PLACES, ["FAULT_HIDE_PMIX=1", train(SHORT_START)], NEVER_JOINS))
def test_without_pmix_the_deadline_holds_without_the_names(outcome):
    outcome.failed("absent", [], says="no PMIx")


@scenarios(*one_odd([(3, 0)], ["FAULT_HIDE_PMIX=1", train()], ["FAULT_HIDE_PMIX=1", FROZEN]))
def test_without_pmix_a_rank_that_has_joined_is_still_named(outcome):
    outcome.failed("silent")

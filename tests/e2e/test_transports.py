"""Shared memory and sharding give what plain MPI gives, on any hosts, and fail as clearly."""

from pathlib import Path

import numpy as np
import pytest

import faults
from faults import Scenario, scenarios
from files import assert_tensors_close, classification, load_weights, save_npy
from harness import BIN, LOCKSTEP, Word, assert_same_metrics, lockstep, mpirun, run, train

SHARDED = "(ZeRO-1)"
FELL_BACK = "so all ranks reduce through plain MPI"
# Three buckets. Its activations are smooth, so that rounding cannot switch a unit on or off.
JOB = [
    "--data synthetic:rows=90,features=301,classes=5 --model 257,layernorm,gelu,dropout:0.2,263,tanh,259,tanh,5",
    "--optimizer sgd --lr 0.05 --momentum 0.9 --clip-norm 0.5 --batch-size 22 --epochs 2 --threads 1",
    "--eval-data synthetic",
]


def on_hosts(hosts, *command, **settings):
    line = mpirun(*[command] * len(hosts), on=[f"host{host}" for host in hosts])
    return run(line, hosts=max(hosts), **settings)


@pytest.fixture(scope="module")
def expect_mpi_s_result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    expected = train(JOB, "--collective mpi --out", folder, ranks=2)

    def check(ended):
        result = ended.expect(0).result
        assert result["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
        assert_same_metrics(result["eval"], expected["eval"], rel=1e-4)
        assert_tensors_close(load_weights("run"), load_weights(folder), atol=1e-5)

    return check


@pytest.mark.cluster
@pytest.mark.parametrize(
    "hosts", [pytest.param((1, 1, 2), marks=pytest.mark.sanitize), (1, 2), (1, 2, 1, 2, 3)], ids=str
)
@pytest.mark.timeout(420)  # Under sanitizers it takes 100 s on an idle machine.
def test_every_transport_conforms_across_hosts(hosts):
    ended = on_hosts(hosts, BIN / "mpi-tests", "--gtest_color=no --gtest_filter=*Conformance*", limit_s=400).expect(0)
    assert "OK ] Transports/Conformance." in ended.stdout


# The last batch of an epoch has two rows, which leaves some ranks with none.
@pytest.mark.parametrize("ranks", [1, 2, pytest.param(3, marks=pytest.mark.sanitize), 5])
def test_sharded_training_agrees_with_mpi(ranks, expect_mpi_s_result):
    ended = lockstep("train --json --collective shm --out run", JOB, ranks=ranks)
    expect_mpi_s_result(ended)
    assert SHARDED in ended.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("hosts", [pytest.param((1, 1, 2), marks=pytest.mark.sanitize), (1, 2, 1, 2, 3)], ids=str)
def test_sharded_training_agrees_with_mpi_across_hosts(hosts, expect_mpi_s_result):
    ended = on_hosts(hosts, LOCKSTEP, "train --json --out run", JOB)
    expect_mpi_s_result(ended)
    assert SHARDED in ended.stderr
    assert "MPI between hosts" in ended.stderr


# Host 2 has one rank, which needs no room, and must fall back all the same.
@pytest.mark.cluster
@pytest.mark.parametrize(("size", "starts_shared"), [("10m", False), ("15m", True)])
def test_too_little_shared_memory_is_said_once_and_the_job_trains(size, starts_shared, expect_mpi_s_result):
    ended = on_hosts((1, 1, 2), LOCKSTEP, "train --json --out run", JOB, env={"SHM_SIZE": size})
    expect_mpi_s_result(ended)
    assert ended.stderr.count("/dev/shm on host1") == 1, ended
    assert ("so the optimizer's state is not sharded" if starts_shared else FELL_BACK) in ended.stderr
    assert ("MPI between hosts" in ended.stderr) == starts_shared, ended
    assert SHARDED not in ended.stderr


def endless(timeout=faults.TIMEOUT_S):
    return faults.train(JOB[0], "--collective shm --steps 100000000", timeout=timeout)


def disturbed(hosts, action, timeout=faults.TIMEOUT_S, **settings):
    return Scenario(len(hosts), endless(timeout), hosts=hosts, cue=SHARDED, action=f"sleep 1; {action}", **settings)


def listing_shm(*commands, on):
    """Notes what /dev/shm holds once mpirun has ended."""
    return ["sh -c", Word('"$@"; code=$?; ls -A /dev/shm >left; exit $code'), "sh", mpirun(*commands, on=on)]


@pytest.mark.cluster
@scenarios(
    *(
        disturbed(
            (1, 1, 1), f"grep -q osc_sm /proc/$(cat pid.1)/maps; kill -KILL $(cat {files})", 30, launcher=listing_shm
        )
        for files in ("pid.1", "pid.0 pid.1 pid.2")
    )
)
def test_a_kill_leaves_nothing_in_shared_memory(outcome):
    outcome.expect_an_end()
    outcome.run.expect(128 + 9)
    assert (outcome.folder / "left").read_text() == ""


@pytest.mark.cluster
@scenarios(*(disturbed(hosts, "kill -STOP $(cat pid.1)") for hosts in [(1, 1, 1), (1, 1, 2), (1, 2)]), sanitize=1)
def test_a_frozen_rank_is_named(outcome):
    assert outcome.failed("silent", [1], says="gave no sign of life")["step"] >= 1


@pytest.mark.cluster
@scenarios(disturbed((1, 1, 2), "$ON_HOST host2 ip link set eth0 down", launcher_hangs=True))
def test_a_host_that_is_cut_off_is_named(outcome):
    outcome.failed("silent", [2], says="gave no sign of life")


@pytest.mark.parametrize(
    ("value", "place", "hosts"),
    [
        pytest.param(np.nan, "the input of layer 0: row 15", None, marks=pytest.mark.sanitize),
        pytest.param(3e38, "the output of layer 0", (1, 1, 2), marks=pytest.mark.cluster),
    ],
)
def test_a_nan_names_its_rank_and_layer(value, place, hosts):
    x, y = classification(60, features=300)
    x[15] = value
    job = "train --json --model 300,relu,3 --normalize none --no-shuffle --batch-size 6 --out run", save_npy(x, y)
    ended = (on_hosts(hosts, LOCKSTEP, job) if hosts else lockstep(job, ranks=3)).expect(5)
    assert SHARDED in ended.stderr
    assert f"began in step 3 on rank 1, in {place}" in ended.result["failure"]["message"]
    assert not Path("run/model.safetensors").exists()

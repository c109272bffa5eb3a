"""Stopping on a signal, the folder's lock, and `lockstep run` carrying a job through lost ranks and hosts."""

import json
from pathlib import Path

import pytest

from harness import train
from scenarios import scenario

pytestmark = pytest.mark.cluster

JOB = "--device cpu --threads 1 --reproducible --model 16,relu,dropout:0.2,1"
ENDLESS = f"./noted $LOCKSTEP train --json {JOB} --out run --checkpoint-every 20 --keep 2 --timeout 2 --steps 999999999"


def expect_stopped_at_a_checkpoint(ended):
    result = ended.expect(75).result
    assert result["status"] == "stopped"
    assert Path(f"run/checkpoint-{result['steps']}.safetensors").exists()
    return result


@pytest.mark.parametrize("signal", ["-USR1 $job", "-USR1 $(cat pid2)", "-TERM $(cat pid0)", "-TERM $(cat pid1)"])
def test_a_signal_under_mpirun_stops_all_ranks_at_one_step(signal):
    script = f"mpirun -n 3 --oversubscribe {ENDLESS} >result 2>log & job=$!; await saved; kill {signal}; finish; gone"
    result = expect_stopped_at_a_checkpoint(scenario(script))
    assert result["weights_hash"] == train(JOB, "--steps", result["steps"])["weights_hash"]


def test_sigterm_to_mpirun_does_no_harm():
    scenario(
        f"mpirun -n 2 --oversubscribe {ENDLESS} >result 2>log & job=$!; await saved; kill -TERM $job; finish"
    ).expect(1)
    newest = max(int(path.stem.split("-")[1]) for path in Path("run").glob("checkpoint-*"))
    assert train(JOB, "--out run --steps", newest + 1)["resumed_from_step"] == newest


@pytest.mark.parametrize("signal", ["await saved; kill -INT", "await test -e pid0; kill -TERM $job; kill -TERM"])
def test_run_turns_a_signal_into_a_save(signal):
    result = expect_stopped_at_a_checkpoint(scenario(f"start -n 2 -- {ENDLESS}; {signal} $job; finish; gone"))
    assert (result["restarts"], result["failures_survived"]) == (0, [])


def test_a_second_ctrl_c_ends_the_job_at_once():
    ended = scenario(
        f"""start -n 2 -- {ENDLESS} --timeout 0; await saved; kill -STOP $(cat pid0) $(cat pid1)
        kill -INT $job; await grep -q 'saving and stopping' log; kill -INT $job; within_10_s finish; gone"""
    )
    assert ended.expect(3).result["restarts"] == 0


def test_a_second_job_is_refused_the_folder():
    ended = scenario(
        f"""start -n 1 -- {ENDLESS}; await saved; first=$(cat pid0); echo $first >first
        $LOCKSTEP train --json --out run >second || true; kill -TERM $job; finish"""
    )
    expect_stopped_at_a_checkpoint(ended)
    second = json.loads(Path("second").read_text())
    assert second["exit_code"] == 2
    assert f"process {Path('first').read_text().strip()} on host1" in second["failure"]["message"]


def test_a_leftover_rank_cannot_write():
    rare = "--checkpoint-every 5000"  # So that it logs before it next saves.
    ended = scenario(
        f"""LOCKSTEP_ATTEMPT='job 0' {ENDLESS} {rare} >leftover & old=$!; await saved; kill -STOP $old
        LOCKSTEP_ATTEMPT='job 1' {ENDLESS} --time-limit 1s >/dev/null || [ $? = 75 ]
        cksum run/* >before; kill -CONT $old; wait $old || code=$?; cksum run/* >after; cat leftover"""
    )
    assert ended.expect(6).result["failure"]["kind"] == "storage"
    assert Path("before").read_text() == Path("after").read_text()


@pytest.mark.parametrize(
    ("model", "steps"),
    [("", 20_000), ("--model gpt2:layers=1,heads=2,width=16 --context 8 --batch-size 8", 3000)],
    ids=["dense", "gpt2"],
)
def test_a_job_that_loses_a_host_ends_with_the_weights_of_an_undisturbed_one(model, steps):
    """No two hosts share the folder. The job is as long as it must be for the cut to come in its middle."""
    ended = scenario(
        f"""start --hosts host1,host2,host3 -- {ENDLESS} {model} --steps {steps} --checkpoint-every 100
        await saved
        $ON_HOST host2 ip link set eth0 down
        await grep -q 'resuming from' log
        finish; $ON_HOST host3 ls run >third""",
        hosts=3,
        private=["run"],
    )
    result = ended.expect(0).result
    assert (result["ranks"], result["restarts"], result["steps"]) == (2, 1, steps)
    assert 0 < result["resumed_from_step"] < steps
    assert result["failures_survived"][0]["culprits"] == [{"rank": 1, "host": "host2"}]
    assert "host2 cannot be reached" in ended.stderr
    assert f"checkpoint-{steps}.safetensors" in Path("third").read_text()
    assert result["weights_hash"] == train(JOB, model, "--steps", steps)["weights_hash"]


def test_it_does_not_go_below_min_ranks():
    ended = scenario(
        f"""start --hosts host1,host2 --min-ranks 2 --wait-for-hosts 2s -- {ENDLESS}; await saved
        $ON_HOST host2 ip link set eth0 down; finish""",
        hosts=2,
    )
    assert ended.expect(3).result["restarts"] == 0
    assert "giving up after waiting 2 s, with room for 1 rank" in ended.stderr


@pytest.mark.parametrize(
    ("line", "code", "restarts"),
    [
        ("--max-restarts 2 -- false --out run --json", 3, 2),
        ("-- train --json --out run --optimizer sgd --lr 1e30", 5, 0),
    ],
)
def test_it_gives_up(line, code, restarts):
    assert scenario(f"start -n 1 {line}; finish").expect(code).result["restarts"] == restarts

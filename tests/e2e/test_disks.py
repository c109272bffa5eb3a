"""Disks that are small, full or read-only. A checkpoint of this job is 1.2 MB, and its model 0.4."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import BIN, evaluate, lockstep, train
from scenarios import scenario

pytestmark = pytest.mark.cluster

DATA = "--data synthetic:rows=64,features=100"
JOB = f"$LOCKSTEP train --json {DATA} --model 1000,relu,1 --eval-every 0 --out disk/run"


def on_disk(size, script):
    """Afterwards the disk's `run` is in the test's folder."""
    mount = f"mkdir disk; mount -t tmpfs -o size={size} small disk"
    return scenario(f"{mount}; trap 'cp -r disk/run run' EXIT\n{script}")


def checkpoints():
    return sorted(int(path.stem.split("-")[1]) for path in Path("run").glob("checkpoint-*"))


def test_too_little_room_is_found_before_the_first_step():
    ended = on_disk("1m", f"{JOB} --steps 50").expect(6)
    assert "has room for" in ended.result["failure"]["message"]
    assert " step " not in ended.stderr


def test_fewer_checkpoints_are_kept_when_room_is_short():
    on_disk("3500k", f"{JOB} --steps 50 --checkpoint-every 5").expect(0)
    assert checkpoints() == [45, 50]
    assert evaluate("--weights run/model.safetensors", DATA)["accuracy"] > 0.5


def test_a_damaged_checkpoint_makes_way_before_a_sound_one():
    on_disk(
        "3500k",
        f"""{JOB} --steps 50 --checkpoint-every 5; truncate -s -1 disk/run/checkpoint-50.safetensors
        {JOB} --steps 60 --checkpoint-every 0""",
    ).expect(0)
    assert checkpoints() == [45, 60]


def test_the_best_weights_may_take_the_room_of_the_checkpoint_before_the_last():
    """The loss on other data rises from the start, so the last weights are not the best."""
    options = "--eval-split 0.5 --eval-every 5 --patience 50 --lr 0.1 --steps 50 --checkpoint-every 5"
    ended = on_disk("3900k", f"{JOB} {options}").expect(0)
    assert (ended.result["best_step"] < 50, checkpoints()) == (True, [50])


def test_a_disk_that_fills_up_keeps_the_model_before_the_checkpoint():
    ended = on_disk(
        "4m",
        f"""{JOB} --steps 999999999 >result 2>log & job=$!
        await trains log; head -c 3200k /dev/zero >disk/other; kill -USR1 $job; finish""",
    ).expect(6)
    assert "saved disk/run/model.safetensors before the error" in ended.stderr
    assert evaluate("--weights run", DATA)["accuracy"] > 0.5


def test_an_export_that_runs_out_of_room_can_be_tried_again():
    """There is room for the weights, but not for the tokenizer after them."""
    Path("text.txt").write_text("the cat sat on the mat. " * 9)
    train("--data text.txt --model gpt2:layers=1,heads=1,width=4 --context 4 --steps 1 --out model")
    lockstep("export --weights model --output whole").expect(0)
    export = "$LOCKSTEP export --weights model --output disk/run"
    ended = on_disk(
        Path("whole/model.safetensors").stat().st_size + os.sysconf("SC_PAGE_SIZE"),
        f"{export} && exit 1; mount -o remount,size=1m disk; {export}",
    )
    assert re.search(r"disk/run/tokenizer.*No space", ended.expect(0).stderr)
    assert {path.name for path in Path("run").iterdir()} == {path.name for path in Path("whole").iterdir()}


def test_a_read_only_disk_harms_no_checkpoint():
    ended = on_disk("9m", f"{JOB} --steps 5 >first; mount -o remount,ro disk; {JOB} --steps 9").expect(6)
    assert "Read-only" in ended.result["failure"]["message"]
    assert train("--steps 9 --out run")["resumed_from_step"] == 5


def test_training_and_its_curves_outlive_a_failed_write():
    ended = on_disk(
        "4m",
        f"""{JOB} --steps 9999999 --batch-size 1 --checkpoint-every 0 >result 2>log & job=$!
        await test -s disk/run/metrics.jsonl; cat /dev/zero >disk/other || true
        await says 'cannot write disk/run/.*the run continues'; rm disk/other; kill -USR1 $job; finish""",
    )
    steps = ended.expect(75).result["steps"]
    assert checkpoints() == [steps]
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(100, steps + 1, 100))


@pytest.mark.parametrize("sharding", ["auto", "full"])
@pytest.mark.parametrize("host", ["host1", "host2"])
def test_training_continues_while_some_disk_keeps_the_checkpoints(host, sharding):
    options = f"--steps 999999999 --checkpoint-every 20 --keep 1 --timeout 2 --sharding {sharding}"
    other = "host2" if host == "host1" else "host1"
    ended = scenario(
        f"""for host in host1 host2; do $ON_HOST $host mount -t tmpfs -o size=9m small $PWD/disk; done; cd "$PWD"
        start --hosts host1,host2 -- ./noted {JOB} {options}
        await trains log; $ON_HOST {host} "while :; do cat /dev/zero >>$PWD/disk/other; sleep 0.01; done" 2>/dev/null &
        await says '{host} cannot write.*other hosts keep the checkpoints'
        kill -KILL $(cat pid1); await attempt_trains 1; kill -USR1 $job; finish
        $ON_HOST {other} cp -r $PWD/disk/run $PWD""",
        hosts=2,
        private=["disk"],
    )
    steps = ended.expect(75).result["steps"]
    assert train("--out run --steps", steps + 1)["resumed_from_step"] == steps


def test_a_write_that_stalls_is_named_at_the_timeout_and_training_continues():
    stuck = f"LD_PRELOAD={BIN / 'fault-shim.so'} FAULT_STUCK_WHILE=stuck"
    ended = scenario(
        f"""mkdir disk; touch stuck; {stuck} {JOB} --steps 999999999 --checkpoint-every 1s --timeout 2 >result 2>log &
        job=$!; within_10_s await says 'without advancing'
        advances disk/run
        rm stuck; kill -USR1 $job; finish"""
    )
    assert re.search(r"rank 0 on host1 has been writing disk/run/checkpoint-\d+\S+ for 2 s", ended.expect(75).stderr)

"""Disks that are small, full or read-only. A checkpoint of this job is 1.2 MB, and its model 0.4."""

from pathlib import Path

import pytest

from harness import evaluate, train
from scenarios import scenario

pytestmark = pytest.mark.cluster

DATA = "--data synthetic:rows=64,features=100"
JOB = f"$LOCKSTEP train --json {DATA} --model 1000,relu,1 --eval-every 0 --out disk/run"


def on_disk(size, script):
    """Afterwards the disk's `run` is in the test's folder."""
    mount = f'cd "$PWD"; mkdir disk; mount -t tmpfs -o size={size} small disk'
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


def test_a_disk_that_fills_up_keeps_the_model_before_the_checkpoint():
    ended = on_disk(
        "4m",
        f"""{JOB} --steps 999999999 >result 2>log & job=$!
        await trains log; head -c 3200k /dev/zero >disk/other; kill -USR1 $job; finish""",
    ).expect(6)
    assert "saved disk/run/model.safetensors before the error" in ended.stderr
    assert evaluate("--weights run", DATA)["accuracy"] > 0.5


def test_a_read_only_disk_harms_no_checkpoint():
    ended = on_disk("9m", f"{JOB} --steps 5 >first; mount -o remount,ro disk; {JOB} --steps 9").expect(6)
    assert "Read-only" in ended.result["failure"]["message"]
    assert train("--steps 9 --out run")["resumed_from_step"] == 5


def test_training_outlives_a_failed_write_of_its_curves():
    ended = on_disk(
        "4m",
        f"""{JOB} --steps 100000 --batch-size 1 >result 2>log & job=$!
        await test -s disk/run/metrics.jsonl; cat /dev/zero >disk/other || true
        await grep -q "without its curves" log; rm disk/other; kill -USR1 $job; finish""",
    )
    assert checkpoints() == [ended.expect(75).result["steps"]]

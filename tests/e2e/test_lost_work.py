"""Whatever happens to a job's folder, disk or streams, its work is kept and its result is true."""

import json
from pathlib import Path

import numpy as np
import pytest

from files import classification, make_folder, save_npy
from harness import BIN, LOCKSTEP, Word, evaluate, lockstep, run, train
from scenarios import scenario

pytestmark = pytest.mark.cluster

ENDLESS = "train --json --steps 999999999 --eval-every 0 --out run"
# A pipe that nobody reads, on descriptor 3.
FULL = "mkfifo full; exec 3<>full; dd if=/dev/zero of=full bs=4096 oflag=nonblock 2>/dev/null || true\n"


def shell(script):
    return run("bash -c", Word(script), hosts=1, env={"LOCKSTEP": str(LOCKSTEP)})


@pytest.mark.parametrize("victim", ["run", "run/*"])
def test_a_deleted_folder_is_made_again(victim):
    ended = scenario(
        f"""start -n 2 -- {ENDLESS} --trace run/trace.json; await test -s run/metrics.jsonl
        until rm -r {victim}; do :; done; kill -USR1 $job; finish"""
    )
    result = ended.expect(75).result
    assert json.loads(Path("run/result.json").read_text())["steps"] == result["steps"]
    assert evaluate(f"--weights run/checkpoint-{result['steps']}.safetensors --data synthetic")["accuracy"] > 0.5
    steps = [json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert steps == list(range(100, result["steps"] + 1, 100))
    assert Path("run/config.toml").exists()


def test_a_trace_that_cannot_be_written_is_in_the_result():
    ended = shell(
        """cd "$PWD"; mkdir small; mount -t tmpfs -o size=8k small small
        $LOCKSTEP train --json --out run --trace small/trace.json"""
    )
    assert json.loads(Path("run/result.json").read_text()) == ended.expect(6).result
    assert Path("run/model.safetensors").exists()


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
@pytest.mark.parametrize("stream", ["2> >(true)", "2>&-", "2>&3", "2>/dev/full"])
def test_a_job_outlives_its_standard_error(launcher, stream):
    ended = shell(f"{FULL} $LOCKSTEP {launcher} train --json --steps 3000 --out run {stream}")
    assert ended.expect(0).result["steps"] == 3000
    assert evaluate("--weights run/model.safetensors --data synthetic")["accuracy"] > 0.9


def test_a_failure_is_printed_beside_a_full_standard_error():
    assert shell(f"{FULL} $LOCKSTEP train --json --lr 1e38 2>&3").expect(5).result["failure"]["kind"] == "non_finite"


def test_a_job_is_restarted_beside_a_full_standard_error():
    ended = scenario(
        f"""{FULL}touch log; restarted() {{ [ "$(<pid1)" != "$first" ] && [ -s pid1 ]; }}
        $LOCKSTEP run -n 2 -- ./noted $LOCKSTEP {ENDLESS} --checkpoint-every 100ms >result 2>&3 & job=$!
        await saved; first=$(<pid1); kill -KILL $first; await restarted; kill -USR1 $job; finish"""
    )
    assert ended.expect(75).result["restarts"] == 1


def test_a_sweep_keeps_its_standard_input_unless_an_option_names_it():
    sweep = shell("printf '1\\n2\\n3\\n' | while read -r n; do $LOCKSTEP run -n 1 -- train --json --steps $n; done")
    assert [json.loads(line)["steps"] for line in sweep.expect(0).stdout.splitlines()] == [1, 2, 3]
    piped = shell("printf 'a,y\\n1,0\\n2,1\\n' | $LOCKSTEP run -n 1 -- train --json --data=/dev/stdin --format csv")
    assert piped.expect(0).result["samples"] == 20


def test_sigterm_ends_a_program_that_has_trained():
    ended = scenario(
        f"""{BIN}/library-user train-and-linger >result 2>log & job=$!
        await grep -q lingering log; kill -TERM $job; within_10_s finish"""
    )
    assert "SIGTERM" in ended.expect(3).result["failure"]["message"]


@pytest.mark.images
@pytest.mark.parametrize("launcher", ["", "mpirun --oversubscribe -n 2"])
def test_an_error_in_the_data_saves_the_weights_first(launcher):
    """The images are large, so that few of them stay in memory."""
    make_folder(count=3)
    for index in range(3000):
        Path(f"pets/cat/link-{index}.png").symlink_to("0.png")
    job = f"{launcher} $LOCKSTEP {ENDLESS} --model maxpool:100,auto --data pets --image-size 1000 --batch-size 2"
    job += " --memory-limit 2G"
    ended = scenario(f"{job} >result 2>log & job=$!; await trains log; mv pets/cat/0.png .; finish")
    assert "cannot read pets/cat/" in ended.expect(2).result["failure"]["message"]
    Path("0.png").rename("pets/cat/0.png")
    steps = max(int(path.stem.split("-")[1]) for path in Path("run").glob("checkpoint-*"))
    assert f"saved run/checkpoint-{steps}.safetensors before the error" in ended.stderr
    assert train("--out run --steps", steps + 1)["resumed_from_step"] == steps


@pytest.mark.parametrize("change", ["truncate -s 128 ids.npy", "dd if=other.npy of=ids.npy conv=notrunc"])
def test_a_token_file_that_changes_during_a_run_ends_it_with_a_checkpoint(change):
    np.save("ids.npy", np.arange(100_000) % 50)
    np.save("other.npy", np.arange(100_000) % 7)
    job = f"$LOCKSTEP {ENDLESS} --data ids.npy --model gpt2:layers=1,heads=1,width=8 --context 8"
    job += " --checkpoint-every 0"
    ended = scenario(f"{job} >result 2>log & job=$!; await trains log; {change}; within_10_s finish")
    assert "ids.npy was changed while the job was reading it" in ended.expect(2).result["failure"]["message"]
    assert len(list(Path("run").glob("checkpoint-*"))) == 1


def test_a_nan_in_the_evaluation_data_does_not_lose_the_model():
    x, y = classification(40)
    held_out = save_npy(np.full_like(x, 3e38), y, "test", "eval-")
    lockstep("train --eval-every 0 --normalize none --out run", save_npy(x, y), held_out)
    assert Path("run/model.safetensors").exists()


# Evaluating takes minutes, and so does a step of the larger batch.
SLOW = "--data synthetic:rows=400000,features=8 --model 2000,relu,2000,relu,2000,relu,1 --micro-batch-size 64 --out run"


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
def test_a_stop_does_not_wait_for_the_last_evaluation_and_the_model_is_saved_before_it(launcher):
    job = f"$LOCKSTEP {launcher} train --json {SLOW} --steps 2 --eval-data synthetic:rows=4000000,features=8"
    ended = scenario(
        f"{job} >result 2>log & job=$!; await test -e run/model.safetensors; kill -USR1 $job; within_10_s finish"
    )
    assert ended.expect(75).result["steps"] == 2


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
def test_a_stop_does_not_wait_for_a_long_step(launcher):
    job = f"$LOCKSTEP {launcher} train --json {SLOW} --batch-size 400000"
    ended = scenario(
        f"{job} >result 2>log & job=$!; await grep -q 'saving in' log; sleep 1; kill -USR1 $job; within_10_s finish"
    )
    assert ended.expect(75).result["steps"] == 0


def test_a_stop_comes_at_the_end_of_the_current_step():
    """The signal comes in the all-reduce that ends the first step, and so counts for the second."""
    stop = f"LD_PRELOAD={BIN / 'fault-shim.so'} FAULT_AT=Stepper FAULT_COMMAND='kill -USR1 $PPID'"
    ended = shell(f"{stop} $LOCKSTEP {ENDLESS} --collective mpi")
    assert ended.expect(75).result["steps"] == 2


@pytest.mark.parametrize("signal", ["INT", "HUP"])
def test_ctrl_c_saves_without_a_launcher(signal):
    ended = scenario(
        f"""env --default-signal $LOCKSTEP {ENDLESS} >result 2>log & job=$!
        await trains log; kill -{signal} $job; finish"""
    )
    assert Path(f"run/checkpoint-{ended.expect(75).result['steps']}.safetensors").exists()

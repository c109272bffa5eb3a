"""Whatever happens to a job's folder, disk or streams, its work is kept and its result is true."""

import json
from pathlib import Path

import pytest

from harness import BIN, LOCKSTEP, Word, evaluate, run
from scenarios import scenario

pytestmark = pytest.mark.cluster

ENDLESS = "train --json --steps 999999999 --eval-every 0 --out run"
SAVED = "saved() { ls run/checkpoint-* >/dev/null 2>&1; }\n"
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


def test_a_disk_that_fills_up_under_the_metrics_is_named_as_that():
    ended = shell(
        f"""cd "$PWD"; mkdir run; mount -t tmpfs -o size=40k small run
        $LOCKSTEP {ENDLESS} --model 1 --batch-size 1 --checkpoint-every 0"""
    )
    assert "No space left" in ended.expect(6).result["failure"]["message"]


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
        f"""{FULL}{SAVED}touch log; restarted() {{ [ "$(<pid1)" != "$first" ] && [ -s pid1 ]; }}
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

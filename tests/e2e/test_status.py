"""How a job stands: `lockstep status`, the progress bar, and the warning of a rising loss."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import numpy as np
import pytest

from files import classification, save_npy
from harness import ENVIRONMENT, LOCKSTEP, lockstep, refusal, train, words
from scenarios import scenario

ENDLESS = "./noted $LOCKSTEP train --json --out run --timeout 2 --steps 999999999 --checkpoint-every 300ms"


def status(name=None):
    return json.loads(Path(name).read_text()) if name else lockstep("status run --json").expect(0).result


@pytest.mark.cluster
def test_status_follows_a_job_through_a_fault_a_wait_and_a_stop():
    ended = scenario(
        f"""start --hosts host1,host2 --min-ranks 2 -- {ENDLESS}; await saved; kill -KILL $(cat pid1)
        await saves_after 'restart 1,'; await status_is 'running.*seconds_left.:[0-9]'
        $LOCKSTEP status run --json >running; $LOCKSTEP status run >text
        $ON_HOST host2 ip link set eth0 down; await status_is waiting; $LOCKSTEP status --json run >waiting
        kill -INT $job; finish""",
        hosts=2,
    )
    running, waiting, stopped = status("running"), status("waiting"), status()
    assert (running["state"], running["ranks"], running["total_steps"]) == ("running", 2, 999999999)
    assert min(running[field] for field in ("step", "loss", "seconds_left", "goodput")) > 0
    assert [fault["culprits"] for fault in running["faults"]] == [[{"rank": 1, "host": "host2"}]]
    for line in ("state: running", "ranks: 2", "time left: ", "checkpoint: run/checkpoint-", "faults: 1"):
        assert line in Path("text").read_text()
    assert (waiting["hosts_left_out"], len(waiting["faults"])) == (["host2 cannot be reached"], 2)
    assert (stopped["state"], stopped["step"]) == ("stopped", ended.expect(75).result["steps"])
    assert Path(stopped["checkpoint"]).exists()


@pytest.mark.cluster
@pytest.mark.parametrize("launcher", ["", "$LOCKSTEP run -n 2 --"])
def test_a_job_that_was_killed_is_not_running(launcher):
    scenario(
        f"{launcher} {ENDLESS} 2>log & job=$!; await saved; status_is running; kill -KILL $job; await gone"
    ).expect(0)
    assert status()["state"] in ({"failed", "stopped"} if launcher else {"failed"})


def test_status_tells_how_a_run_ended():
    result = train("--steps 30 --out run")
    assert [status()[field] for field in ("state", "step", "loss")] == ["finished", 30, result["train_loss"]]
    lockstep("train --out nan --optimizer sgd --lr 1e38").expect(5)
    failed = lockstep("status nan --json").expect(0).result
    assert (failed["state"], failed["failure"]["kind"]) == ("failed", "non_finite")


def test_status_refuses_what_is_no_run():
    assert "is not a folder" in refusal("status missing")
    assert "holds no run" in refusal("status .")
    assert "name one run's folder" in refusal("status")


class Terminal:
    """A command whose standard error is a terminal."""

    def __init__(self, *arguments):
        self.screen, tty = pty.openpty()
        self.resize(100)
        command = list(words(LOCKSTEP, arguments))
        self.process = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdin=subprocess.DEVNULL, stderr=tty)
        os.close(tty)

    def resize(self, columns):
        fcntl.ioctl(self.screen, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def await_bar(self, fits):
        text, deadline = "", time.monotonic() + 30
        while not any(line.startswith("[") and fits(line) for line in text.split("\r\x1b[K")[:-1]):
            assert select.select([self.screen], [], [], max(deadline - time.monotonic(), 0))[0], text
            text += os.read(self.screen, 1 << 16).decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGUSR1)
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            os.close(self.screen)


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
def test_the_bar_follows_the_terminals_width(launcher):
    with Terminal(launcher, "train --steps 999999999 --eval-every 0") as terminal:
        terminal.await_bar(lambda bar: 90 < len(bar) < 100)
        terminal.resize(40)
        terminal.await_bar(lambda bar: len(bar) == 39)


def test_the_bar_shows_life_in_a_slow_step():
    slow = "--data synthetic:rows=400000,features=8 --model 2000,relu,2000,relu,2000,relu,1 --batch-size 400000"
    with Terminal("train --micro-batch-size 64 --threads 1", slow) as terminal:
        terminal.await_bar(lambda bar: "3 s (" in bar and "step 0/" in bar)


def test_a_rising_evaluation_loss_is_named_once():
    x, y = classification(60)
    data = [save_npy(x, y), save_npy(x, np.roll(y, 1), "test", "eval-"), "--no-save --lr 0.01 --epochs 30"]
    assert lockstep("train", data).expect(0).stderr.count("has been rising since step") == 1
    assert "rising" not in lockstep("train --patience 20", data).expect(0).stderr
    assert "rising" not in lockstep("train --epochs 30").expect(0).stderr

"""What a run does when an option is left out, at its start and when it resumes."""

import json
import re
import shutil
from pathlib import Path

import pytest

from files import classification, save_npy
from harness import LOCKSTEP, Word, evaluate, lockstep, refusal, run, train
from scenarios import scenario

TINY = "--model gpt2:layers=1,heads=2,width=16 --context 8"
TEXT = "--data verse.txt"
ENDLESS = "--steps 1000000000 --eval-every 0"


@pytest.fixture
def _base():
    Path("verse.txt").write_text("The rain came down, and the shop was shut.\n" * 9)
    train(TINY, TEXT, "--steps 3 --out base")


@pytest.fixture
def data():
    return save_npy(*classification(40))


@pytest.mark.usefixtures("_base")
def test_fine_tuning_has_defaults_of_its_own():
    tuned = train("--init base", TEXT)["weights_hash"]
    assert train("--init base --lr 2e-5 --epochs 3 --batch-size 8 --clip-norm 1", TEXT)["weights_hash"] == tuned
    unclipped = train("--init base --clip-norm 0", TEXT)["weights_hash"]
    assert train("--init base --clip-norm 1e30", TEXT)["weights_hash"] == unclipped != tuned
    assert train("--init base --lr 0.001 --batch-size 32 --epochs 10", TEXT)["steps"] == 20


@pytest.mark.usefixtures("_base")
def test_fine_tuning_needs_data():
    assert "--data is missing" in refusal("train --init base")
    assert train("--init base --data synthetic --steps 1")["steps"] == 1


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
def test_a_run_on_real_data_is_kept_in_a_new_folder(data, launcher):
    for count in (1, 2):
        said = lockstep(launcher, "train", data).expect(0).stderr
        assert len(list(Path("runs").iterdir())) == count
        assert evaluate("--weights", re.search(r"saving in (runs/\S+)", said)[1], data)["samples"] == 40


def test_what_keeps_nothing(data):
    for options in ([data, "--no-save"], [data, "--dry-run"], "--data synthetic --steps 1", "--steps 1"):
        lockstep("train", options).expect(0)
    assert not Path("runs").exists()
    assert "--no-save" in refusal("train --no-save --out run", data)


def test_a_run_whose_folder_cannot_be_made_is_refused(data):
    Path("runs").touch()
    result = lockstep("train --json", data).result
    assert (result["status"], result["steps"]) == ("failed", 0)
    assert "runs" in result["failure"]["message"]


@pytest.mark.parametrize("launcher", ["", "run -n 2 --"])
def test_a_stop_prints_the_command_that_resumes(launcher):
    x, y = classification(40)
    Path("it's $HOME.csv").write_text("a,y\n" + "".join(f"{row[0]},{label}\n" for row, label in zip(x, y, strict=True)))
    stopped = lockstep(launcher, "train --json --time-limit 1s", ENDLESS, "--data", Path("it's $HOME.csv")).expect(75)
    command = re.search(r"to resume, run lockstep (.*)", stopped.stderr)[1]
    resumed = run("sh -c", Word(f"{LOCKSTEP} {command}")).expect(75).result
    assert resumed["resumed_from_step"] == stopped.result["steps"]
    assert len(list(Path("runs").iterdir())) == 1


def test_options_that_are_not_given_keep_the_checkpoints_values(data):
    options = data, "--model 9,tanh,3 --optimizer sgd --momentum 0.5 --lr 0.1 --batch-size 7 --seed 3 --eval-split 0.2"
    whole = train(options, "--epochs 4")
    train(options, "--epochs 2 --out run")
    resumed = train("--epochs 4 --out run")
    assert (resumed["weights_hash"], resumed["eval"]) == (whole["weights_hash"], whole["eval"])
    assert train("--out run")["steps"] == whole["steps"]
    assert train("--config run/config.toml --out again")["weights_hash"] == whole["weights_hash"]


@pytest.mark.usefixtures("_base")
@pytest.mark.parametrize("again", ["", "--init base"])
def test_resuming_does_not_need_the_first_weights(again):
    whole = train("--init base --steps 6", TEXT)
    train("--init base --steps 3 --out run", TEXT)
    shutil.rmtree("base")
    assert train("--steps 6 --out run", TEXT, again)["weights_hash"] == whole["weights_hash"]


def test_a_run_that_ended_before_its_first_checkpoint_is_not_restarted_on_synthetic_data(data):
    lockstep("train --lr 1e38 --out run", data).expect(5)
    assert "give --config run/config.toml" in refusal("train --out run")


def test_a_lost_checkpoint_does_not_cost_the_newer_model(data):
    train(data, "--steps 2 --out run")
    longer = train("--steps 9 --out run")["weights_hash"]
    Path("run/checkpoint-9.safetensors").unlink()
    assert "holds a model of step 9" in refusal("train --steps 2 --out run")
    assert train("--out run")["weights_hash"] == longer


def test_a_dry_run_checks_that_the_run_would_resume(data):
    train(data, "--steps 2 --out run")
    before = sorted(Path("run").iterdir())
    assert "data: train-x.npy" in lockstep("train --dry-run --out run").expect(0).stderr
    assert "--lr was 0.001" in refusal("train --dry-run --out run --lr 0.5")
    assert sorted(Path("run").iterdir()) == before


def test_a_runs_folder_gives_its_newest_weights(data):
    train(data, "--steps 3 --out run")
    steps = lockstep("train --json --time-limit 1s --out run", ENDLESS, data).expect(75).result["steps"]
    newest = evaluate(f"--weights run/checkpoint-{steps}.safetensors", data)
    assert evaluate("--weights run", data) == newest != evaluate("--weights run/model.safetensors", data)
    assert (
        train("--init run --steps 1 --lr 0 --eval-data train-x.npy --eval-labels train-y.npy", data)["eval"] == newest
    )


def test_a_finished_run_with_patience_gives_its_best_weights(data):
    result = train(data, "--eval-split 0.5 --patience 2 --lr 0.3 --epochs 100 --out run")
    assert result["best_step"] < result["steps"]
    assert evaluate("--weights run", data) == evaluate("--weights run/model.safetensors", data)


def test_a_stopped_run_generates():
    Path("verse.txt").write_text("The rain came down.\n" * 9)
    lockstep("train --time-limit 1s --out run", TINY, TEXT, ENDLESS).expect(75)
    written = lockstep("generate --json --weights run --prompt=--x --tokens 3").expect(0).result
    assert (written["tokens"], written["text"][:3]) == (3, "--x")


@pytest.mark.cluster
def test_the_result_of_an_earlier_launch_does_not_speak_for_a_later_one():
    train("--steps 3 --out run")
    assert json.loads(Path("run/result.json").read_text())["status"] == "ok"
    scenario(
        f"""$LOCKSTEP train {ENDLESS} --out run 2>log & job=$!
        await trains log; test ! -e run/result.json; kill -KILL $job; wait $job || true"""
    ).expect(0)
    assert not Path("run/result.json").exists()

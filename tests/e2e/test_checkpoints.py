"""Checkpoints: resuming, refusing, surviving damage, and the same bits at the end."""

import json
import random
import shutil
from pathlib import Path

import pytest

from harness import LOCKSTEP, evaluate, lockstep, mpirun, run, train

# Large enough to be sharded, and with rows and a batch that do not divide.
JOB = """--device cpu --data synthetic:rows=203,features=30,classes=3 --eval-data synthetic --batch-size 37
    --model 150,relu,dropout:0.2,layernorm,3 --clip-norm 1"""


def steps_saved(folder="run"):
    return sorted(int(path.stem.split("-")[1]) for path in Path(folder).glob("checkpoint-*"))


def snapshot(folder="run"):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).glob("[!.]*")}


def refusal(*options, code=2):
    return lockstep("train --json", JOB, options).expect(code).result["failure"]["message"]


@pytest.mark.parametrize(
    ("optimizer", "ranks"),
    [pytest.param("adamw", 2, marks=pytest.mark.sanitize), ("sgd --momentum 0.9", 3), ("sgd", None)],
)
def test_a_run_in_two_parts_ends_with_the_bits_of_one(optimizer, ranks):
    options = JOB, "--threads 1 --optimizer", optimizer
    whole = train(options, "--steps 28", ranks=ranks)
    train(options, "--steps 25 --out run --checkpoint-every 4 --keep 3", ranks=ranks)
    assert steps_saved() == [20, 24, 25]
    resumed = train(options, "--steps 28 --out run", ranks=ranks)
    assert (whole["resumed_from_step"], resumed["resumed_from_step"]) == (None, 25)
    for field in ("weights_hash", "steps", "samples", "train_loss", "eval"):
        assert resumed[field] == whole[field]


def test_it_resumes_with_other_ranks_and_another_transport():
    train(JOB, "--steps 10 --out run --threads 1", ranks=3)
    resumed = train(JOB, "--steps 30 --out run --collective mpi", ranks=2)
    assert resumed["eval"]["loss"] == pytest.approx(train(JOB, "--steps 30")["eval"]["loss"], rel=1e-4)


@pytest.mark.sanitize
def test_reproducible_bits_depend_on_nothing_but_the_pieces():
    options = JOB, "--reproducible --steps 20"
    expected = train(options, "--threads 1")
    for ranks, more in ((None, "--threads 3"), (2, "--threads 2"), (3, "--collective mpi"), (5, "")):
        result = train(options, more, ranks=ranks)
        assert (result["weights_hash"], result["train_loss"]) == (expected["weights_hash"], expected["train_loss"])
    train(options, "--steps 7 --out run", ranks=3)
    assert train(options, "--out run", ranks=2)["weights_hash"] == expected["weights_hash"]
    three_pieces = train(options, "--pieces 3")["weights_hash"]
    assert train(options, "--pieces 3", ranks=5)["weights_hash"] == three_pieces != expected["weights_hash"]
    assert expected["eval"]["loss"] == pytest.approx(train(JOB, "--steps 20")["eval"]["loss"], rel=1e-4)


def test_a_finished_run_changes_nothing_unless_its_model_is_missing():
    first = train(JOB, "--steps 9 --out run")
    before = snapshot()
    assert train(JOB, "--steps 9 --out run", ranks=2)["weights_hash"] == first["weights_hash"]
    assert snapshot() == before
    Path("run/model.safetensors").unlink()
    train(JOB, "--steps 9 --out run")
    assert snapshot()["model.safetensors"][0] == before["model.safetensors"][0]


def test_what_would_change_the_result_is_refused_by_name():
    options = "--steps 9 --schedule cosine --out run"
    train(JOB, options)
    before = snapshot()
    message = refusal(
        options, "--lr 0.5 --seed 1 --reproducible --steps 10 --data synthetic:rows=9,features=30,classes=3"
    )
    for words in (
        "--lr was 0.001 and is now 0.5",
        "--seed",
        "--reproducible was not given",
        "--data",
        "--steps",
        "--init",
    ):
        assert words in message
    assert snapshot() == before
    train(JOB, "--steps 9 --out constant")
    assert "past the 8 steps" in refusal("--steps 8 --out constant")


@pytest.mark.sanitize
def test_damage_is_named_and_never_a_fresh_start():
    expected = train(JOB, "--steps 12 --out run --checkpoint-every 4")["weights_hash"]
    newest, middle, _ = (Path(f"run/checkpoint-{step}.safetensors") for step in (12, 8, 4))
    newest.write_bytes(newest.read_bytes()[:-1])
    flipped = bytearray(middle.read_bytes())
    flipped[random.Random(0).randrange(len(flipped))] ^= 4
    middle.write_bytes(flipped)
    ended = lockstep("train --json", JOB, "--steps 12 --out run --keep 1").expect(0)
    assert (ended.result["resumed_from_step"], ended.result["weights_hash"]) == (4, expected)
    assert str(newest) in ended.stderr
    assert str(middle) in ended.stderr
    assert steps_saved() == [12]

    newest.write_bytes(b"")
    assert str(newest) in refusal("--steps 12 --out run")
    assert newest.exists()


def test_a_damaged_checkpoint_pushes_out_no_sound_one():
    train(JOB, "--steps 8 --out run --checkpoint-every 4")
    Path("run/checkpoint-8.safetensors").write_bytes(b"")
    train(JOB, "--steps 10 --out run --checkpoint-every 0 --keep 2")
    assert steps_saved() == [4, 10]


def test_a_run_that_is_extended_logs_each_evaluation_once():
    for epochs in (2, 4):
        train(JOB, "--out run --epochs", epochs)
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "eval_loss" in line] == [6, 12, 18, 24]


def test_a_damaged_index_does_not_keep_the_model_from_being_saved():
    train(JOB, "--steps 2 --out run --max-shard-size 1K")
    Path("run/model.safetensors.index.json").write_text("{")
    train(JOB, "--steps 4 --out run")
    assert json.loads(Path("run/model.safetensors.index.json").read_text())["weight_map"]


def test_resume_from_may_name_a_folder_inside_out():
    train(JOB, "--steps 2 --out runs/old")
    assert train("--resume-from runs/old --out runs --steps 4")["resumed_from_step"] == 2


def test_a_time_limit_saves_and_stops():
    options = "train --json", JOB, "--steps 1000000000 --eval-every 0 --out run --checkpoint-every 100ms --keep 2"
    stopped = lockstep(options, "--time-limit 5s", ranks=2).expect(75).result
    assert (stopped["status"], stopped["failure"]) == ("stopped", None)
    assert len(steps_saved()) == 2
    assert steps_saved()[-1] == stopped["steps"]
    assert json.loads(Path("run/result.json").read_text()) == stopped
    assert not Path("run/model.safetensors").exists()
    assert evaluate(f"--weights run/checkpoint-{stopped['steps']}.safetensors", JOB.split()[2:4])["accuracy"] > 0.5


def test_ranks_with_folders_of_their_own_each_get_a_copy_and_share_the_newest():
    def on(*folders, steps):
        commands = (
            [LOCKSTEP, "train --json --reproducible", JOB, "--out", folder, "--steps", steps] for folder in folders
        )
        return run(mpirun(*commands)).expect(0).result

    on("a", "b", "b", steps=5)
    assert snapshot("a")["checkpoint-5.safetensors"][0] == snapshot("b")["checkpoint-5.safetensors"][0]
    resumed = on("new", "b", steps=9)
    assert resumed["resumed_from_step"] == 5
    assert resumed["weights_hash"] == train(JOB, "--reproducible --steps 9")["weights_hash"]
    assert (steps_saved("new"), steps_saved("b")) == ([9], [5, 9])


@pytest.mark.tensorboard
def test_the_curves_are_clean_after_a_restart():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = JOB, "--steps 20 --checkpoint-every 8 --schedule linear --out"
    train(options, "whole")
    shutil.copytree("whole", "run")
    for step in (16, 20):
        Path(f"run/checkpoint-{step}.safetensors").unlink()
    with Path("run/metrics.jsonl").open("a") as cut_short:
        cut_short.write('{"step":3,"ti')
    assert train(options, "run")["resumed_from_step"] == 8

    def curve(folder, name):
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return [(line["step"], line[name]) for line in lines if name in line]

    assert [step for step, _ in curve("run", "loss")] == list(range(1, 21))
    assert [step for step, _ in curve("run", "eval_loss")] == [6, 12, 18, 20]
    assert curve("run", "learning_rate")[10] == (11, pytest.approx(0.0005))
    events = EventAccumulator("run").Reload()
    for name in ("loss", "learning_rate", "gradient_norm", "samples_per_second", "eval_loss", "eval_accuracy"):
        tag = name.replace("eval_", "eval/") if name.startswith("eval_") else f"train/{name}"
        assert [(one.step, pytest.approx(one.value)) for one in events.Scalars(tag)] == curve("run", name)
        assert name == "samples_per_second" or curve("run", name) == curve("whole", name)


@pytest.mark.tensorboard
def test_a_running_tensorboard_follows_a_restart():
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    train(JOB, "--steps 12 --checkpoint-every 8 --eval-every 1 --out run")
    events = EventAccumulator("run", size_guidance={"tensors": 0}).Reload()
    Path("run/checkpoint-12.safetensors").unlink()
    train(JOB, "--steps 20 --out run")
    assert [one.step for one in events.Reload().Tensors("train/loss")] == list(range(1, 21))

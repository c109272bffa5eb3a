"""Bad input gets one message that names the cause, and exit code 2 on every rank."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from files import classification, save_idx, save_npy
from harness import LOCKSTEP, lockstep, run_each_rank, train

GOOD = "--data train-x.npy --labels train-y.npy"


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train("--data synthetic:features=6,classes=3 --model 8,relu,3 --steps 1 --out", folder)
    return folder / "model.safetensors"


@pytest.fixture(autouse=True)
def _inputs(model_file):
    x, y = classification(rows=50)
    save_npy(x, y)
    np.save("few-labels.npy", y[:49])
    np.save("label-7.npy", np.where(np.arange(50) == 20, 7, y))
    np.save("wide.npy", np.hstack([x, x]))
    save_idx("images.gz", np.random.default_rng(0).integers(256, size=(50, 6)))
    shutil.copy(model_file, "model.safetensors")
    for name in ("train-x.npy", "images.gz", "model.safetensors"):
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-20])


def assert_refused(ended, *patterns):
    """Gives the failure, having found its message, with every pattern in it, once on standard error."""
    result = ended.result
    assert (result["status"], result["exit_code"], result["failure"]["kind"]) == ("failed", 2, "input"), repr(ended)
    message = result["failure"]["message"]
    for pattern in patterns:
        assert re.search(pattern, message), message
    assert ended.stderr.count(message) == 1, repr(ended)
    return result["failure"]


CASES = {
    "missing file": ("train --data nowhere.npy --labels train-y.npy", "nowhere.npy", "No such file|not exist"),
    "cut npy": ("train --data cut-train-x.npy --labels train-y.npy", "cut-train-x.npy", "cut short"),
    "cut gzip": ("train --data cut-images.gz --labels train-y.npy", "cut-images.gz", "cut short"),
    "cut weights": (f"train {GOOD} --model 8,relu,3 --init cut-model.safetensors", "cut-model", "cut short"),
    "no labels": ("train --data train-x.npy", "--labels"),
    "too few labels": ("train --data train-x.npy --labels few-labels.npy", "few-labels.npy", "49", "50"),
    "label beyond the outputs": ("train --data train-x.npy --labels label-7.npy --model 3", "label-7.npy", r"\b7\b"),
    "other features to evaluate": (f"train {GOOD} --eval-data wide.npy --eval-labels train-y.npy", "wide.npy", "12"),
    "unknown command": ("trian", "trian", "train"),
    "unknown option": ("train --learning-speed 3", "learning-speed"),
    "unknown layer": ("train --model 16,swish,1", "swish", "relu"),
    "unknown optimizer": ("train --optimizer lion", "lion", "adamw"),
    "final sigmoid": ("train --model 16,relu,1,sigmoid --loss bce", "sigmoid", "logits"),
    "batch of 0": ("train --batch-size 0", "--batch-size", r"\b0\b"),
    "not a number": ("train --lr fast", "--lr", "fast"),
    "weights of another shape": (f"train {GOOD} --model 9,relu,3 --init model.safetensors", r"0\.weight", "8", "9"),
    "other features than the model's": ("eval --weights model.safetensors --data synthetic:features=11", "11", "6"),
    "model beyond memory": ("train --model 3000000,relu,3000000,relu,1", "memory", "TiB"),
    "data beyond memory": ("train --data synthetic:rows=4000000000000", "memory"),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("case", CASES)
def test_every_rank_meets_it(case):
    arguments, *patterns = CASES[case]
    ended, codes = run_each_rank(*[[LOCKSTEP, arguments, "--json"]] * 2)
    assert codes == [2, 2], repr(ended)
    assert_refused(ended, *patterns)


@pytest.mark.parametrize(
    ("culprit", "name", "replacement"),
    [
        (0, "train-x.npy", None),
        pytest.param(1, "train-x.npy", "cut-train-x.npy", marks=pytest.mark.sanitize),
        (2, "train-y.npy", "few-labels.npy"),
    ],
)
def test_one_rank_meets_it(culprit, name, replacement):
    # Every rank has the same options, but one has a disk of its own.
    shutil.copytree(".", "own")
    Path("own", name).unlink()
    if replacement:
        shutil.copy(replacement, Path("own", name))
    command = LOCKSTEP, "train --json --model 8,relu,3", GOOD
    ended, codes = run_each_rank(*[["env -C", "own" if rank == culprit else ".", command] for rank in range(3)])
    assert codes == [2, 2, 2], repr(ended)
    assert [entry["rank"] for entry in assert_refused(ended, name)["culprits"]] == [culprit]


def test_one_rank_has_an_unknown_option():
    ended, codes = run_each_rank([LOCKSTEP, "train --json"], [LOCKSTEP, "train --json --colour"])
    assert codes == [2, 2], repr(ended)
    assert_refused(ended, "colour")


@pytest.mark.parametrize("ranks", [None, 3], ids=["alone", "mpirun"])
def test_the_shell_sees_the_code_and_the_message(ranks):
    ended = lockstep("train --model 16,swish,1", ranks=ranks).expect(2)
    assert ended.stdout == ""
    assert sum("swish" in line for line in ended.stderr.splitlines()) == 1


@pytest.mark.pytorch
def test_eval_of_pytorchs_weights_asks_for_the_model(reference):
    reference.save(reference.sequential("8,relu,3", 6), "torch.safetensors")
    assert_refused(lockstep("eval --json --weights torch.safetensors", GOOD).expect(2), "--model")

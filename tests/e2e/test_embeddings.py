"""--embed and interact: beside PyTorch, on any rank count, and in stored files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, description_of, load_weights
from harness import ROOT, evaluate, lockstep, refusal, train

JOB = "--data t.csv --embed user:4,item:4,shop:3 --model interact,8,tanh,1 --batch-size 25 --lr 0.05"
HEADER = "user,price,item,shop,rating\n"


@pytest.fixture(autouse=True)
def rows():
    random = np.random.default_rng(0)
    rows = [
        (f"u{random.integers(40)}", round(random.normal(), 3), random.integers(12), "abc"[row % 3], random.normal())
        for row in range(100)
    ]
    Path("t.csv").write_text(HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return rows


@pytest.mark.pytorch
def test_training_matches_pytorch_with_lazy_adamw(rows):
    import torch

    job = JOB, "--no-shuffle --normalize none --clip-norm 0.5"
    train(job, "--steps 0 --out start")
    weights = {name: torch.tensor(values, requires_grad=True) for name, values in load_weights("start").items()}
    tables = {name: weights[f"embed.{name}.weight"] for name in ("user", "item", "shop")}
    vocabulary = json.loads(Path("start/vocabulary.json").read_text())
    optimizer = torch.optim.AdamW(weights.values(), 0.05)
    for step in range(8):
        batch = dict(zip(HEADER.strip().split(","), zip(*rows[step % 4 * 25 :][:25], strict=True), strict=True))
        ids = {name: [1 + vocabulary[name].index(str(value)) for value in batch[name]] for name in tables}
        user, item, shop = (tables[name][ids[name]] for name in tables)
        x = torch.cat([torch.tensor(batch["price"])[:, None], user, item, shop, (user * item).sum(1, keepdim=True)], 1)
        outputs = torch.tanh(x @ weights["1.weight"].T + weights["1.bias"]) @ weights["3.weight"].T + weights["3.bias"]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(outputs[:, 0], torch.tensor(batch["rating"])).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)

        def buffers(table):
            return [table.data, *(optimizer.state[table].get(key, 0 * table.data) for key in ("exp_avg", "exp_avg_sq"))]

        before = {name: [buffer.clone() for buffer in buffers(table)] for name, table in tables.items()}
        optimizer.step()
        for name, table in tables.items():
            absent = sorted(set(range(len(table))) - set(ids[name]))
            for buffer, old in zip(buffers(table), before[name], strict=True):
                buffer[absent] = old[absent]
    expected = {name: tensor.detach().numpy() for name, tensor in weights.items()}
    for ranks, more in [(None, ""), (3, "--micro-batch-size 2")]:
        train(job, more, f"--steps 8 --out run{ranks}", ranks=ranks)
        assert_tensors_close(load_weights(f"run{ranks}"), expected, atol=2e-5)


@pytest.mark.sanitize
def test_a_resumed_run_equals_an_unbroken_one_and_unseen_values_share_a_vector():
    job = JOB, "--eval-split 0.3 --ignore-columns price"
    train(job, "--steps 3 --out run", ranks=2)
    resumed = train(job, "--steps 7 --out run", ranks=2)
    assert (resumed["resumed_from_step"], resumed["weights_hash"]) == (
        3,
        train(job, "--steps 7", ranks=2)["weights_hash"],
    )
    assert description_of("run/model.safetensors")["version"] == 4
    Path("new.csv").write_text("item,shop,user\n3,a,stranger\n3.0,a,other\n3,a,\n3,a,u1\n")
    said = lockstep("predict --weights run/checkpoint-7.safetensors --data new.csv --output p.npy", ranks=2).expect(0)
    assert "which share one vector: other, stranger" in said.stderr
    first, *alike, known = np.load("p.npy")
    assert alike == pytest.approx([first, first])
    assert known != pytest.approx(first)


def test_shards_have_one_vocabulary():
    lines = Path("t.csv").read_text().splitlines(keepends=True)
    for rank, part in enumerate([lines[1:30], [], lines[30:]]):
        Path(f"part{rank}.csv").write_text(HEADER + "".join(part))
    job = JOB, "--batch-size 100 --steps 3"
    train(job, "--out whole")
    train(job, "--data part{rank}.csv --out shards", ranks=3)
    assert_tensors_close(load_weights("shards"), load_weights("whole"), atol=1e-4)


def test_a_frozen_table_keeps_its_vectors():
    train(JOB, "--steps 2 --out first")
    train("--data t.csv --init first --freeze embed.user --steps 2 --out second")
    first, second = load_weights("first"), load_weights("second")
    assert [name for name in first if np.array_equal(first[name], second[name])] == ["embed.user.weight"]


def test_the_vocabulary_is_held_to_its_checksum():
    train(JOB, "--steps 1 --out run")
    path = Path("run/vocabulary.json")
    text, command = path.read_text(), "--weights run/model.safetensors --data t.csv"
    path.write_text(json.dumps(json.loads(text), indent=2))
    assert evaluate(command)["samples"] == 100
    for damaged in (text.replace("u1", "v1", 1), text[:-5], "[" * 100_000):
        path.write_text(damaged)
        assert "do not match their checksum" in refusal("eval", command)
    path.unlink()
    assert "vocabulary.json is missing" in refusal("eval", command)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--model interact,1 --categorical user,item", "interact needs two embedded columns"),
        ("--embed user:2,item:2 --model 4,interact,1", "comes first"),
        ("--embed user:2 --categorical user", "twice"),
    ],
)
def test_refusals(options, words):
    assert words in refusal("train --data t.csv", options)


def test_a_vocabulary_of_empty_objects_is_refused_at_once():
    train(JOB, "--steps 1 --out run")
    Path("run/vocabulary.json").write_text(json.dumps({"user": [{}] * 1_000_000}))
    assert "vocabulary.json" in refusal("eval --weights run --data t.csv", limit_s=20)


@pytest.mark.pytorch
def test_the_manual_reproduces_the_predictions_in_pytorch():
    import pandas

    random = np.random.default_rng(0)
    lines = [
        f"{random.integers(9) if day % 7 else ''},{random.integers(9)},{np.datetime64(19_000 + day, 'D')},"
        f"{day % 11 if day % 13 else ''},{('tv', 'phone', 'TV')[day % 3]},{random.normal()}\n"
        for day in range(300)
    ]
    Path("ratings.csv").write_text("user,item,day,price,device,rating\n" + "".join(lines))
    manual = (ROOT / "docs/embeddings.md").read_text()
    train(re.search(r"lockstep train (.*?)```", manual, re.DOTALL)[1].replace("\\\n", ""))
    lockstep("predict --weights runs/ratings --data ratings.csv --output p.npy").expect(0)
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    # As pandas reads it by default, the ids are numbers, and those with a gap are floats.
    for frame in (names["frame"], pandas.read_csv("ratings.csv")):
        np.testing.assert_allclose(frame.apply(names["predict"], axis=1), np.load("p.npy").ravel(), atol=1e-4)

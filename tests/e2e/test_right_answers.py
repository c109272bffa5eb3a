"""Ordinary inputs on which a wrong model, or a wrong prediction, could pass in silence."""

import csv
import random
import zlib
from pathlib import Path

import numpy as np
import pytest

from files import description_of, save_idx, save_npy, save_tensors
from harness import evaluate, lockstep, train

WEIGHTS = "--weights run/model.safetensors"
SUM = "--weights sum.safetensors --model 1 --loss mse"


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return f"--data {name}"


def predictions(*options):
    lockstep("predict --output p.csv", options).expect(0)
    with Path("p.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def predicted(*options):
    return [row["prediction"] for row in predictions(*options)]


def refusal(*options):
    return lockstep(options, "--json").expect(2).result["failure"]["message"]


@pytest.fixture
def _sum():
    """PyTorch's weights for a + b."""
    save_tensors("sum.safetensors", {"0.weight": [[1, 1]], "0.bias": [0]})


@pytest.mark.usefixtures("_sum")
def test_weights_from_pytorch_see_a_table_as_it_is():
    rows = ["1,2", "10,20", "100,200"]
    labelled = write("a.csv", "a,b,total", *(f"{row},{3 * 10**i}" for i, row in enumerate(rows)))
    assert evaluate(SUM, labelled)["r2"] == 1
    for data in (labelled, write("b.csv", "a,b", *rows), write("c.csv", *rows)):
        assert predicted(SUM, data) == ["3", "30", "300"]


@pytest.mark.usefixtures("_sum")
@pytest.mark.parametrize(
    ("row", "option", "words"),
    [("1,2", "--normalize standard", "means and deviations"), ("1,", "", "'b' lacks 1 cell"), ("1,x", "", "is text")],
)
def test_what_would_have_to_be_fitted_to_new_data_is_refused(row, option, words):
    assert words in refusal("predict --output p.csv", SUM, write("a.csv", "a,b", "3,4", row), option)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
def test_compiled_and_wrapped_weights_are_read(prefix):
    save_tensors("sum.safetensors", {f"{prefix}0.weight": [[1, 1]], f"{prefix}0.bias": [0]})
    assert predicted(SUM, write("a.csv", "a,b", "1,2")) == ["3"]


def as_table(name, x, y, header=True, plain=False):
    """With a column of text, and gaps, unless it is `plain`."""
    cells = [[*map(str, row)] for row in x]
    for row, values in zip(cells, x, strict=True):
        if not plain:
            row[1:] = [["red", "038", "38", "green", "blue", "pink", ""][values[1] % 7], row[2] * int(values[2] > 60)]
    rows = [",".join([str(label), *row]) for label, row in zip(y, cells, strict=True)]
    return write(f"{name}.csv", *["y,a,b,c"] * header, *rows), "--label-column", "y" if header else "1"


def as_libsvm(name, x, y):
    pairs = ([f"{i + 1}:{value}" for i, value in enumerate(row) if value > 100] for row in x)
    return write(f"{name}.svm", *(" ".join([str(label), *row]) for label, row in zip(y, pairs, strict=True)))


def as_idx(name, x, y):
    save_idx(f"{name}-x", x)
    save_idx(f"{name}-y", y)
    return f"--data {name}-x --labels {name}-y"


def as_tfrecord(name, x, y):
    from test_tfrecord import write as write_records

    write_records(f"{name}.tfrecord", x=x, label=y)
    return f"--data {name}.tfrecord"


@pytest.mark.parametrize(
    ("save", "save_plain", "options"),
    [
        (as_table, lambda *data: as_table(*data, plain=True), ""),
        (lambda *data: as_table(*data, header=False), lambda *data: as_table(*data, header=False, plain=True), ""),
        (as_libsvm, as_libsvm, ""),
        (as_idx, as_idx, ""),
        (lambda name, x, y: save_npy(x, y, name), lambda name, x, y: save_npy(x, y, name), "--normalize standard"),
        pytest.param(as_tfrecord, as_tfrecord, "--normalize standard", marks=pytest.mark.tensorboard),
    ],
    ids=["csv", "csv-without-header", "libsvm", "idx", "npy", "tfrecord"],
)
def test_a_rows_prediction_depends_on_that_row_alone(save, save_plain, options):
    draw = np.random.default_rng(0)
    x, y = draw.integers(0, 256, (60, 3)), np.arange(60) % 2
    train(save("all", x, y), options, "--steps 5 --out run")
    save_tensors("foreign.safetensors", {"0.weight": [[0.01, -0.02, 0.005]], "0.bias": [0.1]})
    for weights, write_rows in ((WEIGHTS, save), ("--weights foreign.safetensors --model 1 --loss bce", save_plain)):
        results = []
        for rows in (np.arange(60), draw.permutation(60)[:7], draw.integers(0, 60, 1)):
            lockstep("predict --output p.npy", weights, write_rows("some", x[rows], y[rows])).expect(0)
            results.append(np.load("p.npy"))
            np.testing.assert_allclose(results[-1], results[0][rows], atol=1e-5)


def test_a_row_of_only_separators_gets_its_prediction_but_is_not_trained_on():
    data = write("a.csv", "height,weight,y", "1,30,0", ",,", "2,90,1")
    assert train(data, "--epochs 1 --out run")["samples"] == 2
    gaps, means = (
        predictions(WEIGHTS, write("b.csv", "height,weight", "1,30", row, "", "2,90")) for row in (",", "1.5,60")
    )
    assert (len(gaps), gaps) == (3, means)


@pytest.mark.parametrize("form", ["csv", "npy"])
def test_times_that_float32_would_merge_are_told_apart(form):
    times, late = 1_700_000_000 + np.arange(40), np.arange(40) // 20
    data = (
        save_npy(times[:, None], late)
        if form == "npy"
        else write("a.csv", "time,late", *map("{},{}".format, times, late))
    )
    train(data, "--normalize standard --epochs 300 --out run")
    assert evaluate(WEIGHTS, data)["accuracy"] == 1


def test_codes_that_look_like_equal_numbers_stay_apart():
    codes = ["A", "B", "C", "D", "E", "F", "G", "038", "38", "3.1", "3.10", "16777216", "16777217"]
    train(write("a.csv", "code,x,y", *(f"{code},1,{code}" for code in codes)), "--steps 1 --out run")
    encoding = description_of("run/model.safetensors")["encoding"]
    assert encoding["columns"][0]["categories"] == encoding["class_names"] == sorted(codes)
    assert predictions(WEIGHTS, write("b.csv", "code,x", "38.0,1")) == predictions(
        WEIGHTS, write("b.csv", "code,x", "38,1")
    )


@pytest.mark.parametrize("labels", [["007", "010", "042"], ["+", "-"]])
def test_labels_come_back_as_they_were_typed(labels):
    data = write("a.csv", "x,y", *(f"{i}.5,{label}" for i, label in enumerate(labels)))
    train(data, "--epochs 200 --lr 0.01 --out run")
    assert predicted(WEIGHTS, data) == labels
    assert [one["name"] for one in evaluate(WEIGHTS, data)["classes"]] == labels


@pytest.mark.parametrize(
    ("rows", "options", "new"),
    [
        (["1,2.5,0.3", "0,0.5,0.9"], "--label-column 1", ["2.5,0.3", "0.5,0.9"]),
        (["1,2.5,0.3,7", "0,0.5,0.9,8"], "--label-column 1 --columns 3,2", ["2.5,0.3", "0.5,0.9"]),
        (["1,2.5,0.3,7", "0,0.5,0.9,8"], "--label-column 1 --ignore-columns 4", ["2.5,0.3,7", "0.5,0.9,8"]),
        (["red,small,stop", "green,big,go", "red,big,stop"], "", ["red,small", "green,big"]),
    ],
)
def test_a_model_without_a_header_takes_rows_without_their_label(rows, options, new):
    data = write("a.csv", *rows)
    train(data, options, "--steps 3 --out run")
    assert predictions(WEIGHTS, write("b.csv", *new)) == predictions(WEIGHTS, data)[:2]


def test_sparse_features_that_the_model_never_saw_are_ignored():
    train(write("a.svm", "1 1:1 3:2", "0 2:1"), "--out run")
    ended = lockstep("eval --json", WEIGHTS, write("b.svm", "1 1:1 5:2", "0 2:1")).expect(0)
    assert "indices up to 5, and the model knows them up to 3" in ended.stderr
    assert ended.result["eval"] == evaluate(WEIGHTS, write("c.svm", "1 1:1", "0 2:1"))


def test_indicators_stay_0_and_1():
    train(
        write("a.csv", "x,kind,y", *(f"{100 - i},{'rare' if i == 0 else 'usual'},{i % 2}" for i in range(101))),
        "--steps 1 --out run",
    )
    model = description_of("run/model.safetensors")
    assert (model["mean"], model["deviation"][1:]) == ([50, 0, 0], [1, 1])


@pytest.mark.sklearn
def test_a_column_of_noise_costs_the_digits_little():
    from sklearn.datasets import load_digits

    table = load_digits(as_frame=True).frame
    table.to_csv("clean.csv", index=False)
    draw = random.Random(0)
    table.insert(0, "noise", [f"v{draw.randrange(400)}" for _ in table.index])
    table.to_csv("noisy.csv", index=False)
    clean, noisy = (train(f"--data {name}.csv --eval-split 0.2")["eval"]["accuracy"] for name in ("clean", "noisy"))
    assert clean > 0.95
    assert noisy >= clean - 0.02


@pytest.mark.parametrize(("data", "ranks"), [("part*.csv", None), ("part{rank}.csv", 2)])
def test_held_out_rows_give_no_category_and_no_fill_value(data, ranks):
    for rank in (0, 1):
        write(f"part{rank}.csv", "name,x,y", *(f"n{i},{2**i},{i % 2}" for i in range(8 * rank, 8 * rank + 8)))
    options = "--data", data, "--eval-split 0.25 --out run --steps"
    train(options, 2, ranks=ranks)
    name, x = description_of("run/model.safetensors")["encoding"]["columns"]
    assert len(name["categories"]) == 12
    assert x["fill"] == pytest.approx(np.mean([2 ** int(category[1:]) for category in name["categories"]]))
    assert train(options, 4, ranks=ranks)["resumed_from_step"] == 2


@pytest.mark.tensorboard
def test_tfrecords_may_be_compressed_with_zlib():
    data = as_tfrecord("a", np.arange(60).reshape(20, 3), np.arange(20) % 2)
    Path("z.tfrecord").write_bytes(zlib.compress(Path("a.tfrecord").read_bytes()))
    assert train("--data z.tfrecord")["weights_hash"] == train(data)["weights_hash"]

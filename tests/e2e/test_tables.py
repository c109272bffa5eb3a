"""CSV files on several ranks, in shards and through a pipe."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

from harness import LOCKSTEP, evaluate, lockstep, mpirun, refusal, run, train

HEADER = "size,colour,kind\n"
ROWS = [f"{i % 7 + 10 * (i % 2)},{('red', 'blue', 'green')[i % 3]},{('cat', 'dog')[i % 2]}\n" for i in range(60)]


@pytest.mark.sanitize
def test_a_saved_model_matches_columns_by_name():
    Path("a.csv").write_text(HEADER + "".join(ROWS))
    run = lockstep("train --data a.csv --out run --epochs 30 --lr 0.01", ranks=2).expect(0)
    assert run.stderr.count("one-hot encoded: colour (3 values)") == 1
    assert "dog against cat" in run.stderr
    Path("b.tsv").write_text("KIND\tcolour\tsize\ndog\tred\t15\ndog\tpink\t14\n")
    assert evaluate("--weights run/model.safetensors --data b.tsv")["accuracy"] == 1


@pytest.mark.parametrize("spelling", ["H\u00d6HE", "ho\u0308he"])
def test_names_match_in_any_alphabets_case_and_either_spelling_of_accents(spelling):
    rows = "".join(ROWS).replace("cat", "\u00e2ne")
    Path("part0.csv").write_text("h\u00f6he,colour,kind\n" + rows)
    Path("part1.csv").write_text(f"{spelling},colour,kind\n" + rows)
    options = f"--columns {spelling},colour --positive-class \u00c2NE --out run"
    assert train("--data part{rank}.csv --epochs 1", options, ranks=2)["samples"] == 120
    first, second = (evaluate(f"--weights run/model.safetensors --data part{rank}.csv") for rank in (0, 1))
    assert first == second


def test_shards_agree_with_one_file():
    shards = [HEADER + "".join(ROWS[::2]), "", HEADER, "colour,size,kind\npink,,bird\n"]
    for rank, text in enumerate(shards):
        Path(f"part{rank}.csv").write_text(text)
    options = "--batch-size 31 --epochs 3"
    sharded = train("--data part{rank}.csv", options, ranks=4)
    assert sharded["samples"] == 93
    assert sharded["train_loss"] == pytest.approx(train("--data part*.csv", options)["train_loss"], rel=1e-4)


def test_two_ranks_read_a_pipe_once():
    os.mkfifo("pipe.csv")
    threading.Thread(target=Path("pipe.csv").write_text, args=[HEADER + "".join(ROWS)], daemon=True).start()
    assert train("--data pipe.csv --epochs 1", ranks=2)["samples"] == 60


def test_a_stray_word_in_one_shard_is_reported_once():
    Path("part0.csv").write_text(HEADER + "".join(ROWS))
    Path("part1.csv").write_text(HEADER + "big,red,cat\n")
    run = lockstep("train --data part{rank}.csv", ranks=2).expect(2)
    assert run.stderr.count("part1.csv, line 2, column 1: 'big' is not a number") == 1


@pytest.mark.parametrize(("data", "ranks"), [("part*.csv", None), ("part{rank}.csv", 2)])
def test_the_defaults_learn_labels_in_the_hundreds_of_thousands(data, ranks):
    random = np.random.default_rng(0)
    for rank, rows in enumerate([900, 100]):
        area, age = random.uniform(40, 200, rows), random.uniform(0, 80, rows)
        table = np.column_stack([area, age, 100_000 + 3000 * area - 1000 * age])
        np.savetxt(f"part{rank}.csv", table, "%.2f", ",", header="area,age,price", comments="")
    assert train("--eval-split 0.1 --data", data, ranks=ranks)["eval"]["r2"] > 0.9


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_table_on_one_rank_and_other_data_on_the_rest_is_named_as_that(ranks):
    Path("a.csv").write_text(HEADER + "".join(ROWS))
    command = [LOCKSTEP, "train --json"]
    failure = run(mpirun(*[command] * (ranks - 1), [command, "--data a.csv"])).expect(4).result["failure"]
    assert "copies of --data differ: the row count is" in failure["message"]


def test_later_dates_continue_the_trend_and_the_week():
    days = np.arange(400)
    sales = 100 + days + 40 * np.sin(2 * np.pi * days / 7)
    lines = [f"{np.datetime64(19_000 + int(day), 'D')},{value}\n" for day, value in zip(days, sales, strict=True)]
    Path("past.csv").write_text("day,sales\n" + "".join(lines[:170]))
    Path("later.csv").write_text("day,sales\n" + "".join(lines[170:]))
    train("--data past.csv --model 1 --optimizer sgd --lr 0.1 --epochs 50 --out run")
    assert evaluate("--weights run --data later.csv")["rmse"] < 0.1


@pytest.mark.sklearn
@pytest.mark.parametrize("are_flags", [False, True])
def test_several_labels_have_their_own_names_and_metrics(are_flags):
    import pandas as pd
    from sklearn import metrics

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 4)), columns=["a", "b", "p, q", "=r"])
    table[["p, q", "=r"]] += table[["a", "b"]].to_numpy()
    if are_flags:
        table = table.assign(**{name: table[name] > 0 for name in ("p, q", "=r")})
    table.to_csv("t.csv", index=False)
    train("--data t.csv --label-column =r,p,q --out run")
    lockstep("predict --weights run --data t.csv --output p.csv").expect(0)
    predicted, scores = pd.read_csv("p.csv"), evaluate("--weights run --data t.csv", ranks=3)["labels"]
    assert [score["name"] for score in scores] == ["=r", "p, q"]
    for score in scores:
        actual, ours = (
            table[score["name"]],
            predicted[f"{'probability' if are_flags else 'prediction'}_{score['name']}"],
        )
        if are_flags:
            expected = {
                "auc": metrics.roc_auc_score(actual, ours),
                "accuracy": metrics.accuracy_score(actual, ours > 0.5),
            }
        else:
            expected = {"rmse": metrics.root_mean_squared_error(actual, ours), "r2": metrics.r2_score(actual, ours)}
        assert {name: score[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_options_for_tables_are_refused_for_other_data():
    assert "--skip-unlabelled is for CSV and Parquet files" in refusal("train --skip-unlabelled")
    for option in ("--columns", "--ignore-columns", "--label-column"):
        assert "has no named columns" in refusal("train", option, "1")


def test_a_bad_label_is_named_by_its_row_in_the_file():
    Path("t.csv").write_text("x,y\n" + "1,\n" * 5 + "2,0.5\n3,1\n4,2\n")
    assert "in row 5 (counting from 0)" in refusal("train --data t.csv --skip-unlabelled --loss ce --model 3")

"""Columns of a table that are ids, and values that are one thing in several spellings."""

import json
from pathlib import Path

import numpy as np
import pytest

from files import description_of, save_table
from harness import Word, evaluate, lockstep, refusal, train

ROWS = 120
COUNT = np.arange(ROWS)
DRAW = np.random.default_rng(0)
NOISE = DRAW.normal(size=ROWS).round(3)
SORTED = COUNT // 60


def described(*options):
    train(options, "--steps 1 --out run")
    return description_of("run/model.safetensors")


def columns_used(*options):
    return [column["name"] for column in described(options)["encoding"]["columns"]]


def repeated(*words):
    return np.resize(words, ROWS)


def test_words_that_differ_only_in_case_are_one():
    data = save_table(town=repeated("Köln", "KÖLN", "köln", "Bath", "bath"), y=repeated("yes", "No", "Yes", "no"))
    result = train(data, "--eval-data a.csv --steps 1 --out run")
    assert [(one["name"].lower(), one["samples"]) for one in result["eval"]["classes"]] == [("no", 60), ("yes", 60)]
    assert description_of("run/model.safetensors")["features"] == 2
    shouted = save_table(town=repeated(*["KÖLN"] * 3, "BATH", "BATH"), y=repeated("YES", "NO"))
    assert evaluate("--weights run", shouted) == result["eval"]


@pytest.mark.parametrize("words", [("mW", "MW"), ("a", "A"), ("AA", "Aa")])
def test_where_case_may_matter_the_user_decides(words):
    data = save_table(unit=repeated(*words), y=SORTED)
    assert "--categorical" in refusal("train", data)
    assert described(data, "--categorical unit")["features"] == 2


def test_embedded_values_keep_their_case_but_not_a_zero_fraction():
    described(save_table(user=repeated("1", "1.0", "2.0", "ann", "Ann"), y=SORTED), "--embed user:2")
    assert json.loads(Path("run/vocabulary.json").read_text()) == {"user": ["1", "2", "Ann", "ann"]}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", COUNT),
        ("row", COUNT + 1),
        ("PassengerId", 7 * COUNT),
        ("customer_id", [f"C-{number}" for number in COUNT]),
        ("Sl. No", COUNT + 1),
        ("customer_no", np.maximum(7 * COUNT, 14)),
    ],
)
def test_an_id_is_left_out_until_columns_brings_it_back(name, values):
    data = save_table(**{name: values}, x=NOISE, y=SORTED)
    ended = lockstep("train --json --eval-split 0.3 --epochs 100", data, ranks=2).expect(0)
    assert ended.result["eval"]["accuracy"] < 0.75
    assert f"'{name}'" in ended.stderr
    assert columns_used(data, "--columns", Word(f"{name},x")) == [name, "x"]


def test_other_numbers_stay_even_if_they_all_differ():
    data = save_table(price=3 * COUNT + 5, year=1900 + COUNT, user_id=COUNT % 9, grid=NOISE, y=SORTED)
    assert columns_used(data) == ["price", "year", "user_id", "grid"]


@pytest.mark.parametrize("values", [COUNT, [f"a remark, number {number}" for number in COUNT]])
def test_a_count_of_the_rows_and_free_text_are_refused_with_both_options(values):
    message = refusal("train", save_table(note=values, x=NOISE, y=SORTED))
    assert all(words in message for words in ("'note'", "--ignore-columns", "--columns"))


@pytest.mark.parametrize("name", ["id", "name"])
def test_an_id_does_not_become_a_class_for_each_row(name):
    data = save_table(x=NOISE, **{name: [f"C-{number}" for number in COUNT]})
    assert "--label-column" in refusal("train", data)


def test_a_separator_of_two_characters():
    Path("ratings.dat").write_text("1::10::5::0.5\n2::20::3::1.5\n")
    assert described("--data ratings.dat --format csv --separator ::")["features"] == 3

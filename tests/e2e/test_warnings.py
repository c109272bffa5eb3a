"""A run that is probably not what was meant gets a warning, which names the option that helps. Others get none."""

import re
from pathlib import Path

import numpy as np
import pytest

from files import classification, save_npy, save_table
from harness import lockstep

ROWS = 120
DRAW = np.random.default_rng(0)
X = DRAW.normal(size=ROWS).round(3)
COUNT = np.arange(ROWS)


def warnings(*options, **settings):
    return re.findall(r"^lockstep: warning: (.*)", lockstep("train", options, **settings).expect(0).stderr, re.M)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": X, "mass": 2700 + 25 * (COUNT % 40)}, "", "40 classes; if they are quantities, add --loss mse"),
        ({"x": X, "mass": 2700 + 25 * (COUNT % 40)}, "--loss ce", None),
        ({"x": X, "letter": COUNT % 26}, "", None),
        ({"row": COUNT, "x": X, "y": COUNT % 2}, "", None),
        ({"customer": DRAW.integers(10**8, size=ROWS), "y": COUNT % 2}, "", "--ignore-columns"),
        ({"user_id": COUNT % 9, "y": COUNT % 2}, "", "'user_id' looks like"),
        ({"row": COUNT, "x": X, "y": COUNT % 2}, "--ignore-columns row", None),
        ({"paid": COUNT % 50, "y": COUNT % 2}, "", None),
        (
            {"x": X, "y": COUNT % 3},
            "--model 10",
            "only 3 classes; check the last width in --model",
        ),
        ({"x": X, "y": COUNT % 3}, "--model 3", None),
        (
            {"x": X, "z": COUNT % 3, "y": COUNT % 2},
            "--label-column z --label-column y",
            "is given twice",
        ),
    ],
)
def test_of_a_table(columns, options, words):
    found = warnings(save_table(**columns), options, "--dry-run")
    assert [words in line for line in found] == [True] * bool(words), found


def test_an_option_that_overrides_a_file_is_not_given_twice():
    Path("job.toml").write_text('label-column = "z"')
    assert warnings(save_table(x=X, z=COUNT % 3, y=COUNT % 2), "--config job.toml --label-column y --dry-run") == []


def test_of_unscaled_images():
    data = save_npy(DRAW.integers(256, size=(20, 4, 4), dtype=np.uint8), np.arange(20) % 2)
    (line,) = warnings(data, "--dry-run", ranks=2)
    assert "--normalize bytes" in line
    assert warnings(data, "--dry-run --normalize none") == warnings(data, "--dry-run --normalize bytes") == []


def test_of_batch_norm_on_one_sample():
    job = "--dry-run --model 8,batchnorm,1 --batch-size"
    assert ["batch norm measures nothing" in line for line in warnings(job, 1)] == [True]
    assert warnings(job, 2) == []


def test_of_a_loss_that_still_falls():
    data = save_npy(*classification(150)), "--eval-split 0.2"
    assert warnings(data) == ["the evaluation loss was still falling fast; raise --epochs"]
    assert warnings(data, "--epochs 400") == []


def test_quiet_leaves_the_warnings_and_the_last_line():
    ended = lockstep("train --quiet --out run", save_table(user_id=COUNT % 9, y=COUNT % 2), ranks=2).expect(0)
    warning, last = ended.stderr.splitlines()
    assert (warning.startswith("lockstep: warning: 'user_id'"), last) == (True, "lockstep: saved run/model.safetensors")
    (line,) = lockstep("eval --quiet --weights run/model.safetensors --data a.csv").expect(0).stderr.splitlines()
    assert "accuracy" in line
    assert "error: " in lockstep("train --quiet --data none.csv").expect(2).stderr

"""--config FILE, and the one that a run's folder gets."""

from pathlib import Path

import pytest

from harness import lockstep, train

TYPED = "--model 8,tanh,1 --lr 0.02 --batch-size 50 --no-shuffle --steps 7"
CONFIG = """model = [8, "tanh", 1]  # A list, or text.
no-shuffle = true
steps = 7
[optimizer]
lr = 2e-2
batch_size = 50
"""


@pytest.mark.parametrize("content", [CONFIG.encode(), CONFIG.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_is_its_options_and_the_command_line_overrides_it(content):
    Path("job.toml").write_bytes(content)
    assert train("--config job.toml")["weights_hash"] == train(TYPED)["weights_hash"]
    assert train("--steps 3 --config=job.toml")["steps"] == 3


def test_a_runs_folder_has_the_file_that_repeats_it():
    first = train(TYPED, "--out", Path('it\'s "a" run'))
    again = lockstep("run -n 1 -- train --out second --config", Path('it\'s "a" run/config.toml')).expect(0).result
    assert (again["weights_hash"], again["resumed_from_step"]) == (first["weights_hash"], None)


@pytest.mark.parametrize(
    ("content", "words"),
    [("lr = = 1", "job.toml, line 1, column 6"), ("epoch = 1", "did you mean --epochs"), (None, "job.toml")],
)
def test_a_bad_file_is_named(content, words):
    if content:
        Path("job.toml").write_text(content)
    assert words in lockstep("train --json --config job.toml").expect(2).result["failure"]["message"]

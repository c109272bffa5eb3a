"""--config FILE, and the one that a run's folder gets."""

from pathlib import Path

import pytest

from harness import lockstep, refusal, train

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


def test_a_length_on_the_command_line_replaces_the_files_in_either_unit():
    Path("job.toml").write_text("data = 'synthetic:rows=64'\nsteps = 7")
    assert train("--config job.toml --epochs 2")["steps"] == 4
    Path("job.toml").write_text("data = 'synthetic:rows=64'\nepochs = 7")
    assert train("--config job.toml --steps 3")["steps"] == 3


@pytest.mark.parametrize("content", ["", "# lr = 1\n"])
def test_an_empty_file_is_no_reason_to_train_on_synthetic_data(content):
    Path("job.toml").write_text(content)
    assert "job.toml" in refusal("train --config job.toml")


@pytest.mark.parametrize("launcher", ["", "run -n 1 --"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("lr = = 1", "job.toml, line 1, column 6"),
        ("lr = 1\n\nepoch = 1", "job.toml, line 3: unknown option --epoch; did you mean --epochs"),
        ("[optimizer]\nlr = 'fast'", "job.toml, line 2: --lr takes a number"),
        pytest.param("# it's\n" + "a." * 200_000 + "a = 1", "job.toml, line 2: the file's keys", id="deep"),
        (None, "job.toml"),
    ],
)
def test_a_bad_file_is_named(launcher, content, words):
    if content:
        Path("job.toml").write_text(content)
    assert words in lockstep(launcher, "train --json --config job.toml").expect(2).result["failure"]["message"]


def test_dots_in_text_are_not_limited():
    Path("job.toml").write_text(f"model = '{'dropout:0.0,' * 2000}1' # {'.' * 2000}\nsteps = 1")
    assert train("--config job.toml")["steps"] == 1

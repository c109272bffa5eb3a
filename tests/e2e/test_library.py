"""Programs on the public API: two of the examples, and one that uses the rest of it."""

import pytest

from harness import BIN, ROOT, launch, lockstep

USER = BIN / "library-user"


@pytest.mark.parametrize("ranks", [None, 3])
def test_the_own_loop_example_finds_its_line(ranks):
    assert launch(BIN / "own-loop", ranks=ranks).expect(0).stdout.strip() == "y = 3.000 x + 2.000"


@pytest.mark.sanitize
def test_the_custom_layer_example_learns_alike_on_any_rank_count():
    alone, spread = (launch(BIN / "custom-layer", ranks=ranks).expect(0) for ranks in (None, 3))
    assert alone.result["eval"]["accuracy"] > 0.95
    assert spread.result["eval"]["loss"] == pytest.approx(alone.result["eval"]["loss"], rel=0.02)
    assert spread.stderr.count("gradient norm") == 3


def test_the_examples_are_short():
    assert [len(path.read_text().splitlines()) < 80 for path in ROOT.glob("examples/*.cpp")] == [True] * 3


@pytest.mark.sanitize
@pytest.mark.parametrize("use", ["collectives", "adopt", "parts"])
def test_the_api_gives_right_results(use):
    launch(USER, use, ranks=3).expect(0)


@pytest.mark.sanitize
def test_a_leak_of_our_own_is_found_wherever_leaks_are_looked_for():
    assert ("LeakSanitizer" in launch(USER, "leak").stderr) == (b"__asan_init" in USER.read_bytes())


@pytest.mark.parametrize("difference", ["operation", "root", "kind"])
def test_another_collective_under_one_label_is_a_mismatch(difference):
    failure = launch(USER, f"other-{difference}", ranks=3).expect(4).result["failure"]
    assert [culprit["rank"] for culprit in failure["culprits"]] == [1]


def test_a_layer_that_spins_is_named():
    assert "the layer @spinner" in launch(USER, "spin").expect(3).result["failure"]["message"]


def test_long_built_in_layers_after_a_program_s_own_are_no_stall():
    assert launch(USER, "long-layers", limit_s=150).expect(0).result["steps"] == 1


def test_each_of_a_program_s_two_models_has_its_own_status():
    lockstep("run -n 2 --", USER, "two-models").expect(0)
    statuses = [lockstep("status --json", folder).expect(0).result for folder in ("first", "second")]
    assert [(status["state"], status["step"]) for status in statuses] == [("finished", 10), ("finished", 100)]


def test_the_command_line_refuses_a_layer_that_it_does_not_have():
    assert "only a program that defines it" in lockstep("train --model 4,@prelu,1").expect(2).stderr

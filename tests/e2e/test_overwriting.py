"""No command replaces a file that it did not write, or copies one that it was not given."""

import shutil
import stat
from pathlib import Path

import pytest

from files import classification, load_weights, save_npy, save_tensors
from harness import lockstep, refusal, train

TINY = "--model gpt2:layers=1,heads=2,width=16 --context 8 --steps 1"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", ["config.toml", "metrics.jsonl", "result.json", "model.safetensors"])
def test_a_users_own_file_in_out_stays(name):
    Path(name).write_text("mine")
    assert name in refusal("train --steps 1 --out .")
    assert contents(".") == {Path(name): b"mine"}


def test_other_files_in_out_are_no_obstacle():
    Path("notes.txt").write_text("mine")
    train("--steps 1 --out .")
    assert train("--steps 2 --out .")["resumed_from_step"] == 1
    assert Path("notes.txt").read_text() == "mine"


def test_another_programs_weights_stay():
    Path("hub").mkdir()
    save_tensors("hub/model.safetensors", {"0.weight": [[1, 1]], "0.bias": [0]})
    before = contents("hub")
    assert "Choose another --out" in refusal("train --data synthetic:features=2 --model 1 --init hub --out hub")
    assert contents("hub") == before


def test_a_finished_run_without_its_checkpoints_stays():
    train("--steps 2 --out run")
    Path("run/checkpoint-2.safetensors").unlink()
    before = contents("run")
    assert "--init run" in refusal("train --steps 2 --out run")
    assert contents("run") == before


def test_a_launch_that_saved_no_weights_does_not_block_its_retry():
    lockstep("train --lr 1e38 --out run").expect(5)
    assert Path("run/config.toml").exists()
    assert train("--steps 2 --out run")["resumed_from_step"] is None


def test_a_trace_replaces_only_a_trace():
    data = save_npy(*classification(20))
    before = contents(".")
    assert "train-x.npy" in refusal("train --no-save --trace train-x.npy", data)
    assert contents(".") == before
    for _ in range(2):
        train("--no-save --trace trace.json", data)


def test_a_replaced_file_keeps_its_mode():
    train("--steps 1 --out run")
    predict = "predict --weights run --data synthetic --output out.csv"
    lockstep(predict).expect(0)
    private = [Path("out.csv"), Path("run/model.safetensors"), Path("run/config.toml")]
    for path in private:
        path.chmod(0o600)
    train("--steps 2 --out run")
    lockstep(predict).expect(0)
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o600] * 3


@pytest.fixture
def hub():
    """A model's folder, as another program would have written it."""
    Path("verse.txt").write_text("The rain came down.\n" * 9)
    train(TINY, "--data verse.txt --out ours")
    Path("hub").mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(f"ours/{name}", "hub")
    save_tensors("hub/model.safetensors", load_weights("ours"))
    return Path("hub")


def test_a_link_out_of_a_models_folder_is_not_followed(hub):
    Path("secret").write_text("a key")
    (hub / "chat_template.jinja").symlink_to("../secret")
    assert "hub/chat_template.jinja links to" in refusal("train --init hub --data verse.txt --out run")
    assert not Path("run/chat_template.jinja").exists()


def test_the_links_of_the_hubs_cache_are_followed(hub):
    (hub / "chat_template.jinja").write_text("{{ messages }}")
    blobs, snapshot = Path("models--a--b/blobs"), Path("models--a--b/snapshots/0123")
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    for index, path in enumerate(hub.iterdir()):
        shutil.copy(path, blobs / str(index))
        (snapshot / path.name).symlink_to(f"../../blobs/{index}")
    train("--data verse.txt --steps 1 --out run --init", snapshot)
    assert Path("run/chat_template.jinja").read_text() == "{{ messages }}"

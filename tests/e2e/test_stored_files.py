"""lockstep reads all that it writes, and takes no damaged or overgrown file for a sound one."""

import bz2
import json
import lzma
from pathlib import Path

import pytest

from files import description_of, edit_metadata, metadata_of
from harness import evaluate, lockstep, train

JOB = "--data synthetic:rows=40,features=30 --model 200,relu,1"
MODEL = Path("run/model.safetensors")


def refusal(*options):
    ended = lockstep(options, "--json").expect(2)
    assert len(ended.stderr) < 10_000
    assert "\x1b" not in ended.stderr
    return ended.result["failure"]["message"]


@pytest.mark.parametrize("name", ["checkpoint-2", "model"])
def test_zeroed_weights_are_refused(name):
    train(JOB, "--steps 2 --out run")
    path = Path(f"run/{name}.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:8192] + bytes(4096) + content[12288:])
    for use in ("eval --weights", "train --init"):
        assert "does not match its checksum" in refusal(use, path, JOB)


@pytest.mark.pytorch
def test_weights_that_pytorch_has_changed_are_not_held_to_the_old_checksum():
    from safetensors.torch import load_file, save_file

    train(JOB, "--steps 2 --out run")
    save_file({name: 0 * tensor for name, tensor in load_file(MODEL).items()}, "zero.safetensors", metadata_of(MODEL))
    assert evaluate("--weights zero.safetensors", JOB)["loss"] == pytest.approx(0.693147)


def test_a_run_of_thousands_of_layers_resumes():
    job = "--data synthetic:rows=8 --out run --model", "8,relu," * 3000 + "1"
    train(job, "--steps 1")
    assert train(job, "--steps 2")["resumed_from_step"] == 1


@pytest.mark.tensorboard
def test_names_that_could_not_be_read_back_are_refused_before_the_first_step():
    from test_tfrecord import write

    write("a.tfrecord", x=[1.0, 2.0], label=[b"caf\xe9", b"caf\xe8"])
    assert "not UTF-8" in refusal("train --data a.tfrecord --out run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"features": 31}, "it has 31 features, and the tensors take 30"),
        ({"outputs": 2, "classes": []}, "it has 2 outputs, and its layers give 1"),
        ({"spare": [[]] * 1_000_000}, "JSON tokens"),
        ({"loss": "\x1b[2J" + "x" * 3_000_000}, r"\x1b[2Jxxx"),
    ],
)
def test_a_description_must_fit_its_tensors(change, words):
    train(JOB, "--steps 1 --out run")
    edit_metadata(MODEL, lockstep=json.dumps(description_of(MODEL) | change))
    assert words in refusal("eval --data synthetic:features=30 --weights", MODEL)


def test_a_files_names_reach_the_terminal_short_and_harmless():
    Path("a.csv").write_text(f"\x1b]0;x\x07{'n' * 3_000_000},y\n\x1b[31mred,0\nblue\u009b,1\n")
    said = lockstep("train --dry-run --data a.csv").expect(0).stderr
    assert len(said) < 20_000
    assert {"\x1b", "\x07", "\u009b"} & set(said) == set()
    assert r"\x1b[31mred" in said
    assert "has no column 'z'" in refusal("train --data a.csv --label-column z")


def test_a_checkpoint_records_the_precision_asked_for_and_the_one_used():
    ended = lockstep("train --precision bf16 --steps 1 --out run").expect(0)
    run = json.loads(metadata_of("run/checkpoint-1.safetensors")["lockstep.checkpoint"])
    used = "fp32" if "computing in fp32" in ended.stderr else "bf16"
    assert (run["settings"]["--precision"], run["precision_used"]) == ("bf16", used)
    assert "--precision was bf16 and is now fp32" in refusal("train --steps 2 --out run --precision fp32")


TABLE = b"a,y\n1,0\n2,1\n"


@pytest.mark.parametrize(
    ("files", "data", "words"),
    [
        ({"iris.data": TABLE}, "iris.data", "--format csv"),
        ({"a.csv.bz2": bz2.compress(TABLE)}, "a.csv.bz2", "bzip2"),
        ({"a.csv": lzma.compress(TABLE)}, "a.csv", "xz -d"),
        ({"a.csv.zst": b"\x28\xb5\x2f\xfd" + bytes(20)}, "a.csv.zst", "zstd"),
        ({"in/data/train-0.parquet": b""}, "in", "the glob 'in/*/train*.parquet'"),
        ({"in/_SUCCESS": b"", "in/part-0.csv": TABLE, "in/part-1.csv": TABLE}, "in", "the glob 'in/*.csv'"),
    ],
)
def test_a_file_of_an_unknown_kind_is_told_what_it_needs(files, data, words):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    assert words in refusal("train --data", data)

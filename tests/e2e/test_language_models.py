"""GPT-2 and Llama against transformers, across rank counts, and through their files."""

import json
import math
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, load_weights, save_tensors
from harness import LOCKSTEP, Word, as_options, evaluate, lockstep, mpirun, refusal, run, train

NAMES = ["gpt2", "gpt2-untied", "llama", "llama-3"]
SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.02, "decay": "matrices", "clip_norm": 1}
TINY = "--model gpt2:layers=2,heads=2,width=16,dropout=0.1 --context 9 --batch-size 7"
SYNTHETIC = "--data synthetic:tokens=500,vocabulary=20"
VERSE = "Zürich's café sold 12 cakes.\nThe rain came down, and the café shut 🙂\n"


def save_tokens(count, vocabulary=256):
    ids = np.random.default_rng(0).integers(vocabulary, size=count)
    np.save("ids.npy", ids)
    return ids


def generated(*options, **settings):
    return lockstep("generate --json", options, **settings).expect(0).result


@pytest.mark.transformers
@pytest.mark.parametrize(
    "name", [*NAMES[1:3], *(pytest.param(name, marks=pytest.mark.sanitize) for name in NAMES[::3])]
)
def test_random_models_match_transformers(hugging_face, name):
    # The context is over a block of attention, a batch is over a chunk of the head, and the last batch is one window.
    model = hugging_face.make_model(name)
    windows = hugging_face.windows_of(save_tokens(25 * 70 + 9), 70)
    settings = SGD | {"label_smoothing": 0.1 * (name == "llama")}
    hugging_face.train(model, windows, 8, **settings)
    job = (
        "--init hub --data ids.npy --eval-data ids.npy --context 70 --batch-size 8 --epochs 1 --no-shuffle",
        as_options(settings),
    )
    for ranks, more in ((1, "--threads 2"), (2, "--micro-batch-size 3"), (3, "")):
        result = train(job, more, f"--out run{ranks}", ranks=ranks)
        assert_tensors_close(load_weights(f"run{ranks}"), hugging_face.weights(model), atol=1e-4)
        assert result["eval"]["perplexity"] == pytest.approx(
            hugging_face.mean_loss(model, windows).exp().item(), rel=1e-4
        )
        assert (result["samples"], result["tokens"]) == (25, 25 * 70)
    assert hugging_face.mean_loss(hugging_face.load_model("run3"), windows).item() == pytest.approx(
        result["eval"]["loss"], rel=1e-5
    )
    assert not Path("run3/tokenizer.json").exists()


@pytest.mark.cluster
@pytest.mark.transformers
@pytest.mark.parametrize("more", ["", "--micro-batch-size 1"])
def test_tied_weights_under_overlap_between_hosts(hugging_face, more):
    # The table fills several buckets, and so do the layers that come between its two users.
    model = hugging_face.make_model("gpt2", vocabulary=9000, n_embd=96)
    hugging_face.train(model, hugging_face.windows_of(save_tokens(24 * 8 + 1, 9000), 8), 6, **SGD)
    command = (
        LOCKSTEP,
        "train --init hub --data ids.npy --context 8 --batch-size 6 --epochs 1 --no-shuffle --out run",
        as_options(SGD),
        more,
    )
    ended = run(mpirun(*[command] * 3, on=["host1", "host2", "host2"]), hosts=2).expect(0)
    assert "MPI between hosts" in ended.stderr
    assert "(ZeRO-1)" in ended.stderr
    assert_tensors_close(load_weights("run"), hugging_face.weights(model), atol=1e-5)


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("name", "frozen"),
    [
        ("gpt2", "transformer.wte,transformer.h.1.attn"),
        ("gpt2-untied", "transformer"),
        ("llama-3", "model.embed_tokens,model.layers.0.input_layernorm,model.layers.0.self_attn.k_proj"),
    ],
)
def test_freezing(hugging_face, name, frozen):
    model = hugging_face.make_model(name)
    for part in frozen.split(","):
        model.get_submodule(part).requires_grad_(False)
    hugging_face.train(model, hugging_face.windows_of(save_tokens(9 * 12 + 1), 12), 3, **SGD)
    job = "--init hub --data ids.npy --context 12 --batch-size 3 --epochs 1 --no-shuffle --out run", as_options(SGD)
    train(job, "--freeze", "body" if frozen == "transformer" else frozen, ranks=2)
    assert_tensors_close(load_weights("run"), hugging_face.weights(model), atol=1e-5)


@pytest.mark.transformers
def test_folders_in_parts_in_half_precision_and_with_older_names(hugging_face):
    model = hugging_face.make_model("gpt2")
    windows = hugging_face.windows_of(save_tokens(200), 96)
    for folder, convert in (("bf16", model.bfloat16), ("f16", model.half)):
        convert().save_pretrained(folder, max_shard_size="20KB")
        assert len(list(Path(folder).glob("*.safetensors"))) > 2
        expected = hugging_face.mean_loss(model.double(), windows).item()
        assert evaluate("--data ids.npy --weights", folder, ranks=2)["loss"] == pytest.approx(expected, rel=1e-5)
    next(Path("f16").glob("*2-of*")).unlink()
    assert "2-of" in refusal("eval --data ids.npy --weights f16")

    expected = evaluate("--data ids.npy --weights hub")
    tensors = {name.removeprefix("transformer."): values for name, values in load_weights("hub").items()}
    mask = np.tril(np.ones((1, 1, 96, 96)))
    save_tensors("hub/model.safetensors", tensors | {"h.0.attn.bias": mask, "lm_head.weight": tensors["wte.weight"]})
    assert evaluate("--data ids.npy --weights hub") == expected
    save_tensors("hub/model.safetensors", tensors | {"lm_head.weight": 2 * tensors["wte.weight"]})
    assert evaluate("--data ids.npy --weights hub") == evaluate("--data ids.npy --weights hub --model gpt2:tied=0")
    assert evaluate("--data ids.npy --weights hub") != expected


@pytest.mark.parametrize(
    ("family", "setting", "named"),
    [
        ("llama", {"sliding_window": 4096}, "sliding_window 4096"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, 'type "linear"'),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, 'rope_type "yarn"'),
        ("llama", {"rope_parameters": {"rope_type": "default"}, "rope_scaling": {"rope_type": "yarn"}}, "yarn"),
        ("llama", {"attention_bias": True}, "attention_bias true"),
        ("llama", {"model_type": "gemma"}, "model_type 'gemma'"),
        ("llama", {"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window true"),
        ("llama", {"model_type": "qwen3", "layer_types": ["sliding_attention"]}, "layer_types"),
        ("gpt2", {"activation_function": "relu"}, 'activation_function "relu"'),
        ("gpt2", {"layer_norm_epsilon": 0.001}, "layer_norm_epsilon 0.001"),
        ("gpt2", {"n_head": -1}, "heads=-1"),
        ("gpt2", {"n_head": "two"}, 'config.json has the n_head "two"'),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(family, setting, named):
    Path("hub").mkdir()
    save_tensors("hub/model.safetensors", {})
    Path("hub/config.json").write_text(json.dumps({"model_type": family} | setting))
    assert named in refusal("eval --weights hub", SYNTHETIC)


@pytest.mark.transformers
def test_a_folder_keeps_its_files_and_its_config_counts(hugging_face):
    hugging_face.make_model("llama-3", vocabulary=2000)
    Path("verse.txt").write_text(VERSE * 3)
    job = "--data verse.txt --context 8"
    assert "2,000 tokens and no tokenizer.json" in refusal("eval --weights hub", job)
    hugging_face.make_tokenizer("gpt2", VERSE, "hub/tokenizer.json")
    assert evaluate("--weights hub/model.safetensors", job) == evaluate("--weights hub", job)
    before = {path: path.read_bytes() for path in Path("hub").iterdir()}
    for _ in range(2):
        assert "Choose another --out" in refusal("train --init hub --out hub", job)
    assert all(path.read_bytes() == content for path, content in before.items())

    Path("hub/generation_config.json").write_text('{"eos_token_id": [1, 0], "pad_token_id": 1}')
    train("--init hub --out run --steps 1", job)
    assert hugging_face.load_model("run").generation_config.eos_token_id == [1, 0]
    loss = evaluate("--weights run", job)["loss"]
    Path("run/config.json").write_text(Path("run/config.json").read_text().replace("500.0", "5.0"))
    assert evaluate("--weights run", job)["loss"] != loss


def test_model_overrides_only_the_keys_that_it_gives():
    train(TINY, SYNTHETIC, "--steps 1 --out first")
    job = SYNTHETIC, "--init first --steps 1 --lr 0 --batch-size 100 --no-shuffle --eval-data synthetic"
    without = train(job, "--model gpt2:dropout=0 --out second")
    assert without["train_loss"] == pytest.approx(train(job, "--model gpt2:dropout=0 --seed 1")["train_loss"], rel=1e-7)
    assert train(job)["train_loss"] != train(job, "--seed 1")["train_loss"]
    config = json.loads(Path("second/config.json").read_text())
    assert (config["n_embd"], config["n_positions"], config["vocab_size"], config["attn_pdrop"]) == (16, 9, 20, 0)
    assert "the model has 9 positions" in refusal("train", job, "--context 10")
    assert "the weights are those of gpt2" in refusal("train", job, "--model llama")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--model llama:layers=2", "give layers, heads and width"),
        ("--model gpt2:heads=5,width=16", "multiple of its heads"),
        ("--model llama:layers=1,heads=4,width=16,kv-heads=3", "multiple of its kv-heads"),
        ("--model gpt2:kv-heads=2", "kv-heads"),
        ("--model gpt2:layers=1000,width=3600000", "not enough memory"),
        (f"{TINY} --normalize standard", "--normalize"),
        (f"{TINY} --class-weight balanced", "--class-weight"),
        ("--context 8", "are for a language model"),
    ],
)
def test_options_that_do_not_fit(options, named):
    assert named in refusal("train --data synthetic", options)


def test_dropout_and_shifted_windows_do_not_depend_on_the_ranks():
    job = TINY, SYNTHETIC, as_options(SGD), "--epochs 2"
    train(job, "--out one")
    train(job, "--epochs 1 --out more --micro-batch-size 2", ranks=3)
    train(job, "--out more", ranks=2)
    assert_tensors_close(load_weights("more"), load_weights("one"), atol=1e-5)
    bits = train(job, "--reproducible --threads 2")["weights_hash"]
    assert train(job, "--reproducible", ranks=3)["weights_hash"] == bits


@pytest.mark.parametrize("model", ["gpt2:layers=1,heads=2,width=32", "llama:layers=1,heads=2,width=32"])
def test_a_new_model_starts_evenly_and_learns(model):
    job = f"--data synthetic:tokens=20000,vocabulary=20 --eval-data synthetic --model {model} --context 16 --lr 0.01"
    assert train(job, "--steps 1")["train_loss"] == pytest.approx(math.log(20), abs=0.1)
    assert train(job, "--steps 80 --precision bf16")["eval"]["loss"] < math.log(4) + 0.05


def test_a_nan_is_traced_to_its_layer():
    train(TINY, SYNTHETIC, "--steps 1 --out run")
    weights = load_weights("run")
    save_tensors("run/model.safetensors", weights | {"transformer.h.1.attn.c_attn.bias": np.full(48, 1e30)})
    failure = lockstep("train --json --init run", SYNTHETIC, ranks=2).expect(5).result["failure"]
    assert "the output of layer transformer.h.1.attn.heads (attention, 2 heads)" in failure["message"]


def test_a_dry_run_shows_a_micro_batch_that_fits_and_memory_that_grows_with_the_context():
    def shown(context, batch):
        options = f"--data synthetic:tokens=1000000,vocabulary=50000 --model gpt2:layers=2,width=96 --context {context}"
        said = lockstep("train --dry-run", options, "--batch-size", batch).expect(0).stderr
        size, unit, samples = re.search(r"memory: about (\S+) (\S+) .* up to (\S+)", said).groups()
        return float(size) * {"MiB": 1, "GiB": 1024}[unit], int(samples.replace(",", ""))

    assert shown(16384, 1)[0] < 2 * shown(8192, 1)[0] < 2 * 1024
    assert 1 < shown(1024, 1_000_000)[1] < 1_000_000


@pytest.mark.transformers
@pytest.mark.parametrize(("name", "kind"), [("gpt2", "gpt2"), ("llama-3", "llama-3")])
def test_greedy_text_is_that_of_transformers(hugging_face, name, kind):
    model = hugging_face.make_model(name, vocabulary=280)
    tokenizer = hugging_face.make_tokenizer(kind, VERSE, "hub/tokenizer.json", 280)
    prompt = "x" * 60 + "café"
    ids = hugging_face.greedy_ids(model, tokenizer.encode(prompt).ids, 25)
    options = "--weights hub --tokens 25 --prompt", Word(prompt)
    result = generated(options, "--temperature 0", ranks=2)
    assert result["text"] == tokenizer.decode(ids[kind == "llama-3" :], skip_special_tokens=False)
    assert generated(options, "--top-k 1")["text"] == result["text"]
    assert lockstep("generate --temperature 0 --json", options).result["tokens"] == 25

    config = json.loads(Path("hub/config.json").read_text())
    Path("hub/config.json").write_text(json.dumps(config | {"eos_token_id": [0, ids[-20]]}))
    assert generated(options, "--temperature 0")["tokens"] == ids[-25:].index(ids[-20])


@pytest.mark.transformers
def test_sampling_follows_the_probabilities(hugging_face):
    """This model's logits are its last bias times its table, whatever came before."""
    model = hugging_face.make_model("gpt2")
    model.transformer.ln_f.weight.data.zero_()
    model.transformer.ln_f.bias.data.zero_()[0] = 1
    model.transformer.wte.weight.data[:, 0] = -100
    for letter, odds in zip(b"abc", (4, 2, 1), strict=True):
        model.transformer.wte.weight.data[letter, 0] = math.log(odds)
    model.float().save_pretrained("hub")
    options = "--weights hub --tokenizer bytes --prompt . --tokens 3000"
    for more, odds in (("", (4, 2, 1)), ("--temperature 0.5", (16, 4, 1)), ("--top-k 2", (4, 2, 0))):
        text = generated(options, more)["text"]
        assert [text.count(letter) / 3000 for letter in "abc"] == pytest.approx(np.divide(odds, sum(odds)), abs=0.03)
    assert generated(options) == generated(options) != generated(options, "--seed 1")


@pytest.mark.sanitize
def test_a_byte_model_recites_its_text_beyond_its_context():
    Path("verse.txt").write_text(VERSE * 40)
    model = "--model gpt2:layers=1,heads=2,width=32 --context 24"
    recipe = "--batch-size 16 --steps 300 --lr 0.01 --schedule cosine --threads 1 --out run"
    shown = lockstep("train --data verse.txt", model, recipe).expect(0).stderr
    assert "tokens/s" in shown
    options = "--temperature 0 --prompt Zürich --tokens", len((VERSE * 2).encode()) - len("Zürich".encode())
    assert lockstep("generate --weights run", options).expect(0).stdout == VERSE * 2 + "\n"
    assert generated(
        "--weights run/checkpoint-300.safetensors --temperature 0 --prompt", Word("fé shut "), "--tokens 2"
    )["text"].endswith(" \ufffd")
    assert "--prompt" in refusal("generate --weights run")
    assert "ends in .jsonl" in refusal("predict --weights run --data verse.txt --output out.csv")


@pytest.mark.transformers
def test_transformers_opens_what_we_write_without_a_word(hugging_face):
    Path("verse.txt").write_text(VERSE * 5)
    tokenizer = hugging_face.make_tokenizer("smol", VERSE)
    for folder, options in (
        ("bytes", TINY),
        ("bpe", "--model llama:layers=1,heads=2,width=16 --context 9 --tokenizer tokenizer.json"),
    ):
        train(options, "--data verse.txt --steps 1 --out", folder)
    Path("load.py").write_text("""import transformers
for folder in "bytes", "bpe":
    transformers.AutoModelForCausalLM.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)""")
    assert run(Path(sys.executable), "load.py", env={"HF_HUB_DISABLE_PROGRESS_BARS": "1"}).expect(0).stderr == ""
    assert hugging_face.load_tokenizer("bytes")(VERSE).input_ids == list(VERSE.encode())
    assert hugging_face.load_tokenizer("bytes").decode(list(VERSE.encode())) == VERSE
    assert hugging_face.load_tokenizer("bpe")(VERSE).input_ids == tokenizer.encode(VERSE).ids
    assert hugging_face.load_tokenizer("bpe").eos_token_id == hugging_face.load_model("bpe").config.eos_token_id == 0

    shutil.copy("bytes/tokenizer.json", "bpe")
    assert "give --tokenizer" in refusal("eval --weights bpe --data verse.txt")

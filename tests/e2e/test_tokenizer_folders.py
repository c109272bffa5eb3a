"""What a model's folder says of its tokens, on the way in and on the way out."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from files import ids_of, load_weights
from harness import TRANSFORMERS_4, evaluate, lockstep, refusal, run, train

pytestmark = pytest.mark.transformers

VERSE = "The rain came down, and the café shut.\n"
TEXT = "--data verse.txt --context 8"
# The ids of make_tokenizer's special tokens.
END_OF_TEXT, END_OF_TURN = 0, 1


@pytest.fixture(autouse=True)
def _files():
    Path("verse.txt").write_text(VERSE * 5)
    Path("two.jsonl").write_text('{"text": "The"}\n{"text": " rain"}\n')


def edit(path, **entries):
    path = Path(path)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | entries))


def make_hub(hugging_face, name="gpt2", **changes):
    model = hugging_face.make_model(name, vocabulary=280, **changes)
    return model, hugging_face.make_tokenizer(
        "llama-3" if name == "llama-3" else "gpt2", VERSE, "hub/tokenizer.json", 280
    )


def test_documents_begin_and_end_as_the_model_expects(hugging_face):
    _, tokenizer = make_hub(hugging_face, "llama-3", eos_token_id=0)
    framed = [[*tokenizer.encode(text).ids, END_OF_TEXT] for text in ("The", " rain")]
    assert framed[0][0] == END_OF_TURN
    assert ids_of("two.jsonl --tokenizer hub") == framed[0] + framed[1]
    Path("ended.jsonl").write_text('{"text": "The<|endoftext|>"}\n{"text": "<|im_end|> rain"}\n')
    assert ids_of("ended.jsonl --tokenizer hub") == framed[0] + framed[1]


@pytest.mark.parametrize("listed", [None, [END_OF_TEXT, END_OF_TURN]])
def test_the_tokenizers_own_end_token_comes_first_and_is_exported(hugging_face, listed):
    make_hub(hugging_face, eos_token_id=listed)
    edit("hub/tokenizer_config.json", eos_token="<|im_end|>")
    assert ids_of("two.jsonl --tokenizer hub")[-1] == END_OF_TURN
    for out, start in {"new": "--model gpt2:layers=1,heads=1,width=8 --tokenizer hub", "tuned": "--init hub"}.items():
        train(start, "--steps 1 --out", out, TEXT)
        model = hugging_face.load_model(out)
        for config in (model.config, model.generation_config):
            assert np.ravel(config.eos_token_id)[0] == END_OF_TURN


def test_a_token_that_only_the_config_adds_is_one_and_grows_the_embedding(hugging_face):
    _, tokenizer = make_hub(hugging_face)
    assert tokenizer.get_vocab_size() == 280
    edit("hub/tokenizer_config.json", added_tokens_decoder={"280": {"content": "<user>", "special": True}})
    Path("user.txt").write_text(f"<user>{VERSE}" * 3)
    assert ids_of("user.txt --tokenizer hub")[0] == 280
    said = lockstep("train --init hub --data user.txt --context 8 --steps 1 --lr 0 --out run").expect(0).stderr
    assert "grows from 280 to 281 tokens" in said
    before, after = (load_weights(folder)["transformer.wte.weight"] for folder in ("hub", "run"))
    np.testing.assert_allclose(after, [*before, before.mean(axis=0)], atol=1e-6)
    assert hugging_face.load_tokenizer("run")("<user>").input_ids == [280]


def test_the_pad_token_and_all_templates_are_kept(hugging_face):
    make_hub(hugging_face, "llama", pad_token_id=1)
    edit("hub/special_tokens_map.json", pad_token="<|im_end|>")
    Path("hub/additional_chat_templates").mkdir()
    Path("hub/chat_template.jinja").write_text("plain")
    Path("hub/additional_chat_templates/tool_use.jinja").write_text("tools")
    train("--init hub --steps 1 --out run", TEXT)
    tokenizer = hugging_face.load_tokenizer("run")
    assert (tokenizer.pad_token, hugging_face.load_model("run").config.pad_token_id) == ("<|im_end|>", 1)
    assert tokenizer.chat_template == {"default": "plain", "tool_use": "tools"}


def test_what_means_the_same_to_transformers_gives_the_same_loss(hugging_face):
    make_hub(hugging_face)
    expected = evaluate("--weights hub", TEXT)
    edit("hub/tokenizer.json", truncation={"max_length": 9, "strategy": "LongestFirst", "stride": 0})
    config = json.loads(Path("hub/config.json").read_text())
    config["num_attention_heads"] = config.pop("n_head")
    Path("hub/config.json").write_text(json.dumps(config))
    assert evaluate("--weights hub", TEXT) == expected


def test_the_original_length_counts_at_the_top_of_a_config(hugging_face):
    _, tokenizer = make_hub(hugging_face, "llama-3")
    before = evaluate("--weights hub", TEXT)["loss"]
    edit("hub/config.json", original_max_position_embeddings=4)
    windows = hugging_face.windows_of(tokenizer.encode(VERSE * 5, add_special_tokens=False).ids, 8)
    expected = hugging_face.mean_loss(hugging_face.load_model("hub"), windows).item()
    assert evaluate("--weights hub", TEXT)["loss"] == pytest.approx(expected, rel=1e-5)
    assert before != pytest.approx(expected, rel=1e-4)


def test_tokens_of_another_tokenizer_are_refused_unless_their_file_does_not_say(hugging_face):
    make_hub(hugging_face)
    job = "--init hub --context 8 --steps 1 --data out.npy"
    ids_of("verse.txt --tokenizer hub")
    train(job)
    ids = ids_of("verse.txt")
    assert "out.npy" in refusal("train", job)
    np.save("out.npy", ids)
    train(job)


def test_a_tokenizer_may_not_contradict_the_models(hugging_face):
    make_hub(hugging_face)
    hugging_face.make_tokenizer("gpt2", "other words altogether " * 9, "other.json", 280)
    for other in ("bytes", "other.json"):
        assert "contradicts" in refusal("train --init hub --tokenizer", other, TEXT)
    train("--init hub --tokenizer hub/tokenizer.json --steps 1", TEXT)


USE = """import json, sys, transformers
for folder in sys.argv[1:]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    window = tokenizer(open("verse.txt").read(), return_tensors="pt")
    ids = model.generate(**tokenizer("The", return_tensors="pt"), max_new_tokens=5, do_sample=False)
    loss = model(**window, labels=window.input_ids).loss.item()
    print(json.dumps([transformers.__version__[0], loss, tokenizer.decode(ids[0])]))
"""


@pytest.mark.parametrize("version", [pytest.param("4", marks=pytest.mark.transformers_4), "5"])
def test_exports_are_used_as_the_hubs_models_are(hugging_face, version):
    """With all that the tokenizer gives, as every example of transformers does."""
    Path("verse.txt").write_text(VERSE)
    _, tokenizer = make_hub(hugging_face)
    contexts = {"tuned": len(tokenizer.encode(VERSE).ids) - 1, "new": len(VERSE.encode()) - 1}
    train("--init hub --data verse.txt --steps 1 --out tuned --context", contexts["tuned"])
    new = "--model llama:layers=1,heads=2,width=16,positions=64 --lr 0.01 --steps 40"
    train(new, "--data verse.txt --out new --context", contexts["new"])
    Path("use.py").write_text(USE)
    env = {"PYTHONPATH": TRANSFORMERS_4} if version == "4" else {}
    lines = run(Path(sys.executable), "use.py tuned new", env=env, limit_s=120).expect(0).stdout.splitlines()
    for folder, line in zip(contexts, lines, strict=True):
        loss = evaluate("--data verse.txt --weights", folder)["loss"]
        text = lockstep("generate --json --prompt The --tokens 5 --temperature 0 --weights", folder).result["text"]
        assert json.loads(line) == [version, pytest.approx(loss, rel=1e-4), text]

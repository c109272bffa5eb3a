"""Text, JSON lines and token files, and tokenizers against Hugging Face's own."""

import gzip
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from files import ids_of, load_weights
from harness import lockstep, refusal, train
from random_text import random_text

TINY = "--model gpt2:layers=1,heads=1,width=8 --context 6 --batch-size 4"
LETTERS = "abcdefghijklmnopqrstuvwxyz"


@pytest.mark.transformers
@pytest.mark.parametrize(
    "kind", [pytest.param("gpt2", marks=pytest.mark.sanitize), "smol", "llama-3", "qwen", "llama-2", "mistral", "words"]
)
def test_ids_are_those_of_tokenizers(hugging_face, kind):
    # Long enough to be cut into several passages.
    text = random_text(seed=len(kind), pieces=100_000)
    if kind == "qwen":  # Its NFC has the tables of Unicode 9, and ours later ones.
        text = "".join(c for c in text if unicodedata.ucd_3_2_0.category(c) != "Cn") + "e\u0301 A\u030a"
    if kind in ("llama-2", "mistral", "words"):
        text = f"{text[:9000]}<|im_end|>a<|im_end|> b \u2581c<|im_end|><|im_end|>{text[9000:]}"
    tokenizer = hugging_face.make_tokenizer(
        kind, text[:100_000] if kind in ("gpt2", "llama-3", "qwen") else text[:1500], size=1500
    )
    tokenizer.add_tokens(["the the", "e t", "  ", *(f"<custom_token_{index}>" for index in range(3000))])
    tokenizer.save("tokenizer.json")
    Path("text").write_bytes(text.encode())
    assert ids_of("text --tokenizer tokenizer.json") == tokenizer.encode(text, add_special_tokens=False).ids
    assert ids_of("text") == list(text.encode())


@pytest.mark.transformers
def test_a_word_and_a_space_of_a_megabyte(hugging_face):
    word = "".join(np.random.default_rng(0).choice(list("ab"), 1 << 20))
    text = f"{word}{' ' * (1 << 20)}."
    for kind in ("gpt2", "llama-3"):
        tokenizer = hugging_face.make_tokenizer(kind, word[:2000] + " " * 99)
        Path("text").write_text(text)
        assert ids_of("text --tokenizer tokenizer.json") == tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.transformers
def test_each_document_ends_with_the_end_of_text(hugging_face):
    documents = ["One\r\nline", "", "Twö 🙂", "three<|im_end|>"]
    tokenizer = hugging_face.make_tokenizer("gpt2", LETTERS)
    expected = tokenizer.encode("".join(f"{document}<|endoftext|>" for document in documents if document)).ids
    for index, document in enumerate(documents):
        Path(f"part-{index}.txt").write_bytes(document.encode("utf-8-sig" if index else "utf-8"))
    lines = [json.dumps({"id": 1, "text": document}, ensure_ascii=len(document) % 2) for document in documents]
    Path("plain.jsonl").write_text("\n".join(lines))
    Path("windows.JSONL.gz").write_bytes(gzip.compress(("\r\n\r\n".join(lines) + "\r\n").encode("utf-8-sig")))
    for data in ("part-*.txt", "plain.jsonl", "windows.JSONL.gz"):
        assert ids_of(data, "--tokenizer tokenizer.json") == expected
    assert bytes(ids_of("plain.jsonl")).decode() == "".join(documents)
    Path("config.json").write_text('{"eos_token_id": 1}')
    for named in (".", "tokenizer.json"):
        assert ids_of("plain.jsonl --tokenizer", named) == [token or 1 for token in expected[:-1]]  # Not twice.


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("normalizer", {"type": "NFKC"}, "NFKC"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("pre_tokenizer/add_prefix_space", True, "add_prefix_space"),
        ("model/type", "WordPiece", "WordPiece"),
        ("model/byte_fallback", True, "byte_fallback"),
        ("model/merges", ["no such"], "no such"),
        ("model/vocab", {"a": 1 << 40}, "ids are from 0"),
        ("added_tokens", [{"id": 0, "content": "x", "lstrip": True}], "lstrip"),
        ("post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
        ("model", [], "is no tokenizer.json"),
    ],
)
def test_a_tokenizer_that_is_not_implemented_is_refused_by_name(hugging_face, path, value, named):
    file = json.loads(hugging_face.make_tokenizer("gpt2", LETTERS).to_str())
    outer, _, key = path.rpartition("/")
    file.get(outer, file)[key] = value
    Path("tokenizer.json").write_text(json.dumps(file))
    assert named in refusal("tokenize --data text --tokenizer tokenizer.json --output out.npy")


@pytest.mark.sanitize
def test_every_form_of_the_same_tokens_trains_alike():
    text = (LETTERS * 4).encode()
    ids = np.frombuffer(text, np.uint8)
    Path("text.txt").write_bytes(text)
    np.save("big-endian.npy", ids.astype(">i8"))
    for index, part in enumerate(np.split(ids, [3, 3, 50])):
        np.save(f"part-{index}.npy", part)
    ids.astype("<u2").tofile("nano.bin")
    for name, magic, version, kind in (("llm.bin", 20240520, 1, "<u2"), ("llama.bin", 20240801, 7, "<u4")):
        header = np.array([magic, version, len(ids)] + [0] * 253, "<i4")
        Path(name).write_bytes(header.tobytes() + ids.astype(kind).tobytes())
    job = TINY, "--tokenizer bytes --eval-split 0.2 --epochs 2 --reproducible --data"
    expected = train(job, "text.txt", ranks=2)
    assert (expected["tokens"], expected["eval"]["samples"]) == (2 * (82 // 6 * 6), 20 // 6)
    for data in ("big-endian.npy", "part-*.npy", "nano*", "llm.bin", "llama.bin"):
        assert train(job, data)["weights_hash"] == expected["weights_hash"]


@pytest.mark.parametrize(
    ("name", "rows", "text"),
    [
        ("a.jsonlines", '{"text": "a"}', "a"),
        ("a.jsonl", '{"score": NaN, "text": "NaN", "rank": -Infinity}', "NaN"),
        ("a.jsonl", r'{"text": "a \ud83d b"}', "a \ufffd b"),
    ],
)
def test_json_lines_as_python_writes_them(name, rows, text):
    Path(name).write_text(rows)
    assert bytes(ids_of(name)).decode() == text


def test_rows_whose_text_is_null_are_left_out_and_counted():
    Path("a.jsonl").write_text('{"text": null}\n{"text": "a"}\n{"text": null}\n')
    assert "left out 2 rows" in lockstep("tokenize --data a.jsonl --output out.npy").expect(0).stderr
    assert np.load("out.npy").tolist() == [97]


def test_more_token_files_than_a_process_may_map():
    Path("parts").mkdir()
    for index in range(70_000):
        Path(f"parts/{index}.bin").write_bytes(bytes([index % 9, 0]))
    assert train(TINY, "--data parts/*.bin --epochs 1 --batch-size 5000")["samples"] == 69_999 // 6


def test_shards_agree_on_their_vocabulary():
    np.save("0.npy", np.arange(20))
    np.save("1.npy", np.arange(40, 43))
    assert train(TINY, "--data {rank}.npy --epochs 1 --out run", ranks=2)["samples"] == 3
    assert load_weights("run")["transformer.wte.weight"].shape == (43, 8)


def test_windows_shift_with_the_epoch_and_the_end_is_held_out():
    """Only the tokens that are inputs get a gradient in a table that is not tied."""
    np.save("ids.npy", np.arange(24))
    job = "--data ids.npy --model gpt2:layers=1,heads=1,width=8,tied=0 --context 6 --optimizer sgd --eval-split 0.5"

    def inputs(name, *options):
        train(job, options, "--lr 0 --out", f"before-{name}")
        train(job, options, "--lr 1 --out", f"after-{name}")
        before, after = (load_weights(f"{when}-{name}")["transformer.wte.weight"] for when in ("before", "after"))
        return np.flatnonzero((before != after).any(axis=1)).tolist()

    assert inputs("plain", "--no-shuffle --epochs 3") == list(range(6))
    assert inputs("shifted", "--epochs 30") == list(range(11))


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("latin.txt", b"fine\n" * 60_000 + b"caf\xe9\n", "line 60,001 has the byte 0xe9"),
        ("cut.txt", "long enough é".encode()[:-1], "line 1 has the byte 0xc3"),
        ("wide.txt", LETTERS.encode("utf-16"), "is UTF-16"),
        (
            "beyond.txt",
            b"123\n456\n7~9",
            "line 3 of beyond.txt has '~', which is token 126, and the model has only 123",
        ),
        ("short.txt", b"123456", "short.txt has 6 tokens, and one window needs 7"),
        ("empty.txt", b"", "has 0 tokens"),
        ("a.jsonl", b'{"text": "a"}\n\n{"txt": "b"}', 'line 3 of a.jsonl has no string under "text"'),
        ("b.jsonl", b'{"text": "a"}\n{"text": "b', "line 2 of b.jsonl is not sound JSON"),
        ("c.json", b'[{"text": "a"},\n{"text": "b"}', "c.json ends within its array, at line 2"),
        ("odd.bin", bytes(99), "odd number of bytes"),
        ("wide.bin", np.arange(99, dtype="<u4").tobytes(), "looks like uint32"),
        ("beyond.bin", bytes(98) + b"\xff\x01", "token 49 of beyond.bin (counting from 0) is 511"),
        ("short.bin", np.array([20240520, 1, 99] + [0] * 260, "<i4").tobytes(), "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_bad_text_is_named_with_its_place(name, content, named):
    Path(name).write_bytes(content)
    assert named in refusal("train --model gpt2:layers=1,heads=1,width=8,vocabulary=123 --context 6 --data", name)


def test_arrays_that_are_no_tokens_and_outputs_that_are_inputs():
    for values, named in (
        (np.zeros(9), "holds float64"),
        (np.zeros((9, 2), int), "2 dimensions"),
        (-np.arange(9), "is -1"),
    ):
        np.save("ids.npy", values)
        assert named in refusal("train", TINY, "--data ids.npy")
    assert "would replace ids.npy" in refusal("tokenize --data ids.npy --format text --output ids.npy")
    Path("empty").touch()
    assert "holds no text" in refusal("tokenize --data empty --output ids.npy")

"""The guides work as they are written, on tiny stand-ins for their downloads. test_watched_guide.py has hangs.md."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from chats import CHATML
from guides import GUIDES, follow, missing_lines


def test_shown_output_may_differ_only_in_its_numbers_and_gaps():
    shown = ["lockstep: loss 0.25 on 1,000 samples, in 1.1 GiB; ..."]
    assert not missing_lines(shown, "first\nlockstep: loss 3e-05 on 7 samples, in 12.0 MiB; and more\n")
    assert missing_lines(shown, "lockstep: loss 0.25 on 1,000 rows, in 1.1 GiB; and more\n") == shown
    assert missing_lines(shown, "lockstep: loss nan on 1,000 samples, in 1.1 GiB; and more\n") == shown


@pytest.mark.transformers
def test_fine_tune(hugging_face):
    Path("hub").mkdir()
    tokenizer = hugging_face.make_tokenizer("gpt2", (GUIDES / "fine-tune.md").read_text(), "hub/tokenizer.json")
    hugging_face.make_model("llama", vocabulary=tokenizer.get_vocab_size(), max_position_embeddings=256, eos_token_id=1)
    Path("hub/tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML, "eos_token": "<|im_end|>"}))
    follow("fine-tune.md")
    assert hugging_face.load_model("support").config.model_type == "llama"


@pytest.mark.images
@pytest.mark.pytorch
def test_images(reference):
    for folder in ("hub", "fashion"):
        Path(folder).mkdir()
    reference.save(reference.sequential("resnet18", 3, 32, 32, outputs=5), "hub/model.safetensors")
    settings = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": settings}
    Path("hub/config.json").write_text(json.dumps(config))
    pixels = np.random.default_rng(0).bytes(12 * 28 * 28)
    for split in ("train", "t10k"):
        Path(f"fashion/{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        Path(f"fashion/{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes([9, 7, 5, 0] * 3)))
    follow("images.md", replacing=("/usr/share/datasets/fashion-mnist", "fashion"))


def test_tables():
    follow("tables.md")


@pytest.mark.cluster
def test_cluster():
    follow("cluster.md", hosts=3, env={"OMP_NUM_THREADS": "1"})

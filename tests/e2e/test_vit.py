"""The Vision Transformer, and its folders, beside transformers and PEFT."""

import csv
import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from files import (
    assert_tensors_close,
    join_safetensors,
    load_tensors,
    load_weights,
    picture,
    save_image,
    save_npy,
    split_safetensors,
)
from harness import TRANSFORMERS_4, Word, lockstep, refusal, run, train

pytestmark = [pytest.mark.transformers, pytest.mark.images]

SETTINGS = {"num_hidden_layers": 2, "num_attention_heads": 3, "hidden_size": 24, "intermediate_size": 40}
SETTINGS |= {"image_size": 24, "patch_size": 2, "id2label": {0: "ant", 1: "bee", 2: "cow", 3: "ant"}}
PREPROCESSOR = {"size": 24, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


class Hub:
    """A small ViT in the folder hub, and pictures in pets. None is tall, where Pillow's releases round differently."""

    def __init__(self):
        self.torch, self.transformers = import_module("torch"), import_module("transformers")
        for index in range(12):
            save_image(
                picture(9 + 3 * index, 80 - 3 * index, index), f"pets/{'cat' if index % 2 else 'dog'}/{index}.png"
            )

    def save(self, kind="ViTForImageClassification", preprocessor=PREPROCESSOR, **changes):
        self.torch.manual_seed(0)
        model = getattr(self.transformers, kind)(self.transformers.ViTConfig(**SETTINGS | changes))
        for parameter in model.parameters():
            parameter.data += 0.15 * self.torch.randn_like(parameter)
        model.save_pretrained("hub")
        Path("hub/preprocessor_config.json").write_text(json.dumps(preprocessor))
        return model.eval()

    def load(self, folder):
        model, found = self.transformers.AutoModelForImageClassification.from_pretrained(
            folder, output_loading_info=True
        )
        assert not any(found.values()), found
        return model

    def assert_predicts_alike(self, weights, model, preprocessor):
        lockstep("predict --data pets --output p.csv --weights", weights).expect(0)
        rows = list(csv.reader(Path("p.csv").read_text().splitlines()))[1:]
        Path("p.csv").unlink()
        images = [import_module("PIL.Image").open(row[0]) for row in rows]
        inputs = self.transformers.ViTImageProcessorPil.from_pretrained(preprocessor)(images, return_tensors="pt")
        expected = model(**inputs).logits.softmax(1).detach()
        assert expected.std(0).min() > 1e-4
        np.testing.assert_allclose([[float(cell) for cell in row[2:]] for row in rows], expected, atol=1e-5)
        return [row[1] for row in rows], expected.argmax(1).tolist()


@pytest.fixture
def hub():
    return Hub()


@pytest.mark.parametrize(
    ("changes", "preprocessor"),
    [
        ({}, PREPROCESSOR),
        (
            {"qkv_bias": False, "layer_norm_eps": 0.1, "image_size": [20, 14], "patch_size": 4},
            {"size": {"height": 20, "width": 14}, "resample": 3, "do_normalize": False, "rescale_factor": 0.01},
        ),
    ],
)
def test_it_gives_the_probabilities_of_transformers(hub, changes, preprocessor):
    model = hub.save(preprocessor=preprocessor, **changes)
    names, labels = hub.assert_predicts_alike("hub", model, "hub")
    assert names == [SETTINGS["id2label"][label] for label in labels]


@pytest.mark.parametrize(("ranks", "options"), [(None, ""), (3, "--sharding full --activation-checkpointing on")])
def test_it_trains_as_transformers_does(hub, ranks, options):
    model = hub.save(
        preprocessor={"size": 24, "do_normalize": False}, id2label={0: "LABEL_0", 1: "LABEL_1", 2: "LABEL_2"}
    )
    rng = np.random.default_rng(0)
    x, y = rng.random((10, 3, 24, 24), np.float32), rng.integers(3, size=10)
    sgd = "--optimizer sgd --lr 0.1 --clip-norm 0 --batch-size 5 --epochs 1 --no-shuffle"
    train("--init hub --out run", save_npy(x, y), sgd, options, ranks=ranks)
    optimizer = hub.torch.optim.SGD(model.double().parameters(), 0.1)
    for inputs, labels in zip(hub.torch.tensor(x).double().split(5), hub.torch.tensor(y).split(5), strict=True):
        optimizer.zero_grad()
        model(inputs, labels=labels).loss.backward()
        optimizer.step()
    model.float().save_pretrained("expected")
    assert_tensors_close(load_weights("run"), load_weights("expected"), atol=1e-5)


@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTModel"])
def test_transformers_opens_a_model_with_a_new_head(hub, kind):
    hub.save(kind)
    assert "--new-head" in refusal("train --init hub --data pets --no-save")
    train("--init hub --data pets --new-head --lr 1e-3 --out run", ranks=2)
    model = hub.load("run")
    assert model.config.id2label == {0: "cat", 1: "dog"}
    hub.assert_predicts_alike("run", model, "run")


def test_transformers_opens_a_model_that_was_trained_from_scratch(hub):
    train("--model vit:layers=1,heads=2,width=8,patch=4 --data pets --image-size 16 --lr 0.01 --out run")
    hub.assert_predicts_alike("run", hub.load("run"), "run")


@pytest.mark.peft
def test_an_adapter_resumes_merges_and_opens_in_peft(hub):
    hub.save()
    job = "--init hub --data pets --lora 4 --new-head --lr 0.01 --reproducible"
    train(job, "--out run --steps 2", ranks=2)
    assert train("--out run --steps 4")["weights_hash"] == train(job, "--no-save --steps 4")["weights_hash"]
    assert load_tensors("run/adapter_model.safetensors")["base_model.model.classifier.weight"].shape == (2, 24)
    lockstep("export --weights run --output merged").expect(0)
    hub.assert_predicts_alike("run", hub.load("merged"), "merged")
    base = hub.transformers.AutoModelForImageClassification.from_pretrained(
        "hub", num_labels=2, ignore_mismatched_sizes=True
    )
    hub.assert_predicts_alike("run", import_module("peft").PeftModel.from_pretrained(base, "run"), "run")


@pytest.mark.peft
@pytest.mark.parametrize("saved", [None, ["classifier"]])
def test_it_reads_an_adapter_of_peft(hub, saved):
    peft = import_module("peft")
    hub.save()
    config = peft.LoraConfig(
        r=2, target_modules=["q_proj", "o_proj", "fc2"], modules_to_save=saved, init_lora_weights=False
    )
    model = peft.get_peft_model(hub.load("hub"), config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * hub.torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained("adapter")
    hub.assert_predicts_alike("adapter", model, "hub")

    tensors, config = Path("adapter/adapter_model.safetensors"), Path("adapter/adapter_config.json")
    names_in_4 = {"vit.layers": "vit.encoder.layer", "q_proj": "attention.query", "o_proj": "output.dense"}
    names_in_4["mlp.fc2"] = "output.dense"
    header, data = split_safetensors(tensors)
    for name, earlier in names_in_4.items():
        header = {key.replace(name, earlier): value for key, value in header.items()}
    join_safetensors(tensors, header, data)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"target_modules": ["query", "output.dense"]}))
    hub.assert_predicts_alike("adapter", model, "hub")


@pytest.mark.transformers_4
def test_transformers_4_opens_the_result(hub):
    hub.save()
    train("--init hub --data pets --new-head --out run")
    lockstep("predict --weights run --data pets/cat/1.png --output p.npy").expect(0)
    script = (
        "import transformers as t; c = t.pipeline('image-classification', 'run', use_fast=False)('pets/cat/1.png');"
    )
    script += "print({x['label']: x['score'] for x in c}['cat'])"
    score = float(run(Path(sys.executable), "-c", Word(script), env={"PYTHONPATH": TRANSFORMERS_4}).expect(0).stdout)
    assert score == pytest.approx(np.load("p.npy")[0, 0], abs=1e-5)


def test_what_would_change_the_result_is_refused_by_name(hub):
    predict = "predict --weights hub --data pets --output p.csv"
    for changes, preprocessor, words in [
        ({"hidden_act": "relu"}, PREPROCESSOR, "hidden_act"),
        ({}, PREPROCESSOR | {"do_center_crop": True}, "do_center_crop"),
        ({}, {"size": {"shortest_edge": 24}}, "shortest_edge"),
        ({}, PREPROCESSOR | {"resample": 1}, "resample"),
    ]:
        hub.save(preprocessor=preprocessor, **changes)
        assert words in refusal(predict)
    Path("hub/preprocessor_config.json").unlink()
    assert "preprocessor_config.json is missing" in refusal(predict)

"""LoRA against PEFT: training, and adapters' folders in both directions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, load_tensors, load_weights, save_tensors, split_safetensors
from harness import as_options, evaluate, lockstep, refusal, train

pytestmark = pytest.mark.peft

ADAMW = {"optimizer": "adamw", "lr": 0.003, "eps": 1e-5, "weight_decay": 0.1, "clip_norm": 1}
DATA = "--data ids.npy --context 20"


@pytest.fixture
def windows(hugging_face):
    ids = np.random.default_rng(0).integers(256, size=25 * 20 + 1)
    np.save("ids.npy", ids)
    return hugging_face.windows_of(ids, 20)


def edit_config(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "dtype", "settings"),
    [
        pytest.param("gpt2", "float32", {}, marks=pytest.mark.sanitize),
        pytest.param("llama-3", "bfloat16", {}, marks=pytest.mark.sanitize),
        ("llama", "float16", {"target_modules": ["v_proj", "mlp.down_proj", "absent"], "use_rslora": True}),
        ("gpt2-untied", "bfloat16", {"target_modules": r".*\.1\..*c_proj"}),
    ],
)
def test_random_adapters_train_as_in_peft(hugging_face, windows, name, dtype, settings):
    hugging_face.make_model(name).to(getattr(hugging_face.torch, dtype)).save_pretrained("hub")
    model = hugging_face.make_adapter("hub", **settings)
    start = {name: values.copy() for name, values in hugging_face.adapter_weights(model).items()}
    hugging_face.train(model, windows, 8, **ADAMW)
    expected = hugging_face.adapter_weights(model)
    assert min(abs(expected[name] - start[name]).max() for name in start) > 3e-3
    loss = pytest.approx(hugging_face.mean_loss(model, windows).item(), rel=1e-5)

    job = "--init adapter --eval-data ids.npy --batch-size 8 --epochs 1 --no-shuffle", DATA, as_options(ADAMW)
    for ranks, more in ((1, "--threads 2"), (2, "--micro-batch-size 3"), (3, "--activation-checkpointing on")):
        assert train(job, more, f"--out run{ranks}", ranks=ranks)["eval"]["loss"] == loss
        assert_tensors_close(load_tensors(f"run{ranks}/adapter_model.safetensors"), expected, atol=1e-4)
    assert hugging_face.mean_loss(hugging_face.load_adapter("run3"), windows).item() == loss

    lockstep("export --weights run3 --output merged").expect(0)
    assert hugging_face.mean_loss(hugging_face.load_model("merged"), windows).item() == loss
    assert_tensors_close(load_weights("merged"), hugging_face.weights(model.merge_and_unload()), atol=1e-4)


def test_a_new_adapter_starts_as_peft_s_and_generates_alike(hugging_face, windows):
    base = hugging_face.make_model("llama")
    train("--init hub --lora 4 --lora-targets q_proj,0.mlp.up_proj --lr 0 --steps 1 --out still", DATA)
    for name, values in load_tensors("still/adapter_model.safetensors").items():
        assert abs(values).max() == (0 if "lora_B" in name else pytest.approx(40**-0.5, rel=0.05))
    assert evaluate("--weights still", DATA)["loss"] == pytest.approx(hugging_face.mean_loss(base, windows).item())
    assert len(hugging_face.adapter_weights(hugging_face.load_adapter("still"))) == 6

    model = hugging_face.make_adapter("hub", layers_to_transform=[1], target_modules=["o_proj", "up_proj"])
    assert hugging_face.greedy_ids(model, [65], 12) != hugging_face.greedy_ids(base, [65], 12)
    text = lockstep("generate --json --weights adapter --prompt A --tokens 12 --temperature 0").expect(0).result["text"]
    assert text == bytes(hugging_face.greedy_ids(model, [65], 12)).decode(errors="replace")


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_an_export_in_16_bits_is_rounded_as_pytorch_rounds(hugging_face, dtype):
    torch = hugging_face.torch
    model = hugging_face.make_model("gpt2").float().to({"bf16": torch.bfloat16, "f16": torch.float16}[dtype])
    lockstep("export --weights hub --output half --dtype", dtype).expect(0)
    exported = hugging_face.transformers.AutoModelForCausalLM.from_pretrained("half")
    assert exported.dtype == model.dtype
    assert all(torch.equal(*pair) for pair in zip(exported.parameters(), model.parameters(), strict=True))
    assert split_safetensors("half/model.safetensors")[0]["transformer.wte.weight"]["dtype"] == dtype.upper()


def test_settings_that_are_not_implemented_are_refused_by_name(hugging_face, windows):
    hugging_face.make_model("llama")
    hugging_face.make_adapter("hub", target_modules=["q_proj", "k_proj"])
    changes = {
        "use_dora": True,
        "rank_pattern": {"q_proj": 2},
        "alpha_pattern": {"q_proj": 2},
        "modules_to_save": ["lm_head"],
        "bias": "all",
        "lora_bias": True,
        "trainable_token_indices": [1, 0],
        "target_parameters": ["mlp.up_proj.weight"],
        "layer_replication": [[0, 2]],
        "init_lora_weights": "pissa",
        "peft_type": "IA3",
        "task_type": "SEQ_CLS",
        "use_tomorrows_variant": True,
        "layers_to_transform": 0,
        "exclude_modules": ["k_proj"],
        "target_modules": ["q_proj"],
        "lora_alpha": "16",
        "lora_dropout": 1,
    }
    for key, value in changes.items():
        shutil.copytree("adapter", "edited", dirs_exist_ok=True)
        edit_config("edited/adapter_config.json", **{key: value})
        assert key in refusal("eval --weights edited", DATA)

    shutil.copytree("adapter", "edited", dirs_exist_ok=True)
    tensors = load_tensors("adapter/adapter_model.safetensors")
    save_tensors("edited/adapter_model.safetensors", {name: x for name, x in tensors.items() if ".1." not in name})
    assert "has no tensor base_model.model.model.layers.1" in refusal("eval --weights edited", DATA)

    with pytest.warns(UserWarning, match="embedding layers"):
        hugging_face.make_adapter("hub", "head", target_modules=["q_proj", "lm_head"])
    assert "lm_head" in refusal("eval --weights head", DATA)
    edit_config("adapter/adapter_config.json", base_model_name_or_path="someone/some-model")
    assert "'someone/some-model', which is not here" in refusal("eval --weights adapter", DATA)
    assert evaluate("--weights adapter --base hub", DATA)["samples"] == len(windows)

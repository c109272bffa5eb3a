"""The side of transformers and tokenizers in a comparison. Models compute in float64 wherever they allow it."""

import json
import math

import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers as pre

from reference import updater

LLAMA_3_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
LLAMA_3_WORDS += r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3_SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3_SCALING |= {"original_max_position_embeddings": 32, "rope_theta": 500.0}
GPT2 = {"n_layer": 2, "n_head": 3, "n_embd": 36, "n_positions": 96, "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
LLAMA = {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 40, "intermediate_size": 50}
LLAMA |= {"max_position_embeddings": 96}
MODELS = {
    "gpt2": ("gpt2", GPT2),
    "gpt2-untied": ("gpt2", GPT2 | {"tie_word_embeddings": False, "n_inner": 17}),
    "llama": ("llama", LLAMA | {"rms_norm_eps": 0.01}),
    "llama-3": (
        "llama",
        LLAMA
        | {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True, "rope_parameters": LLAMA_3_SCALING},
    ),
}
RELATIVES = {
    "qwen2": ("qwen2", LLAMA | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", LLAMA | {"num_key_value_heads": 1, "head_dim": 12}),
    "mistral": ("mistral", LLAMA | {"num_key_value_heads": 2, "sliding_window": 11}),
}


def make_model(name, folder="hub", vocabulary=256, **changes):
    """Saves a small random one. Its weights are large enough for attention to matter, and no two are alike."""
    torch.manual_seed(0)
    family, settings = (MODELS | RELATIVES)[name]
    settings = settings | {"vocab_size": vocabulary, "bos_token_id": None, "eos_token_id": None} | changes
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.double()


def load_model(folder):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    return model.double()


def load_tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def train_sentence_piece(kind, text, size):
    """Llama 2's has a normalizer and Mistral's a pre-tokenizer. "words" cuts at spaces, and has no bytes."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if kind == "llama-2":
        steps = [tokenizers.normalizers.Prepend("\u2581"), tokenizers.normalizers.Replace(" ", "\u2581")]
        tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="always")
    special = ["<|endoftext|>", "<|im_end|>", "<unk>"]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    if kind == "mistral":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    file = json.loads(tokenizer.to_str())
    for byte in range(0 if kind == "words" else 256):
        file["model"]["vocab"][f"<0x{byte:02X}>"] = len(file["model"]["vocab"])
    return tokenizers.Tokenizer.from_str(json.dumps(file))


def make_tokenizer(kind, text, path="tokenizer.json", size=600):
    if kind in ("llama-2", "mistral", "words"):
        tokenizer = train_sentence_piece(kind, text, size)
        tokenizer.save(str(path))
        return tokenizer
    bytes_alone = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    words = pre.ByteLevel(add_prefix_space=False)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "llama-3"))
    tokenizer.pre_tokenizer = {
        "gpt2": words,
        "smol": pre.Sequence([pre.Digits(individual_digits=True), words]),
        "llama-3": pre.Sequence([pre.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated"), bytes_alone]),
        "qwen": pre.Sequence(
            [pre.Split(tokenizers.Regex(LLAMA_3_WORDS.replace("{1,3}", "")), "isolated"), bytes_alone]
        ),
    }[kind]
    if kind == "qwen":
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    # SmolLM2's lacks some bytes.
    alphabet = sorted(pre.ByteLevel.alphabet())[: 200 if kind == "smol" else 256]
    special = ["<|endoftext|>", "<|im_end|>", "<|"]
    tokenizer.train_from_iterator(
        [text],
        tokenizers.trainers.BpeTrainer(
            vocab_size=size, initial_alphabet=alphabet, special_tokens=special, show_progress=False
        ),
    )
    if kind == "llama-3":
        start = [("<|im_end|>", 1)]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<|im_end|> $A", special_tokens=start)
    tokenizer.save(str(path))
    return tokenizer


def windows_of(ids, context):
    return torch.tensor(ids, dtype=torch.int64).unfold(0, context + 1, context)


def mean_loss(model, windows, label_smoothing=0):
    logits = model(windows[:, :-1]).logits.flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, windows[:, 1:].flatten(), label_smoothing=label_smoothing)


def train(model, windows, batch, label_smoothing=0, **settings):
    """One epoch, in order."""
    update = updater(list(model.parameters()), math.ceil(len(windows) / batch), **settings)
    for part in windows.split(batch):
        mean_loss(model, part, label_smoothing).backward()
        update()


def weights(model):
    return {name: parameter.detach().numpy() for name, parameter in model.named_parameters()}


def greedy_ids(model, ids, count):
    given = torch.tensor([ids])
    return (
        model.eval()
        .generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False)[0]
        .tolist()
    )


def make_adapter(base, folder="adapter", **settings):
    """Saves a random one for the model in `base`, and returns the adapted model."""
    import peft

    torch.manual_seed(1)
    settings = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | settings
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(**settings, fan_in_fan_out=model.config.model_type == "gpt2"))
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.double()


def load_adapter(folder):
    import peft

    return peft.AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32).double()


def adapter_weights(model):
    return {name.replace(".default", ""): values for name, values in weights(model).items() if ".lora_" in name}

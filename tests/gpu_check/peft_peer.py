"""peft_peer.py cuda|cpu FOLDER CONTEXT BATCH: prints the time of a LoRA step in PEFT as JSON.

The base has random weights in bf16, and is saved in FOLDER. On a GPU it has the shape of SmolLM2-1.7B.
"""

import json
import sys
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from pytorch_peer import step_ms

SHAPES = {"cuda": (24, 32, 2048, 8192, 49152), "cpu": (1, 2, 16, 32, 50)}


def main(device: str, folder: str, context: int, batch: int) -> dict[str, object]:
    if device == "cuda" and not torch.cuda.is_available():
        return {"problem": f"PyTorch {torch.__version__} sees no GPU"}
    names = "num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size", "vocab_size"
    sizes: dict[str, Any] = dict(zip(names, SHAPES[device], strict=True))
    config = LlamaConfig(**sizes, tie_word_embeddings=True, use_cache=False)
    with torch.device(device):
        base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
        tokens = torch.randint(config.vocab_size, (8, batch, context)).unbind()
    base.save_pretrained(folder)
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=2e-4, fused=True)

    def step(ids: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapters, 1)
        optimizer.step()

    return {"ms": step_ms(step, tokens, 15), "vocabulary": config.vocab_size}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))

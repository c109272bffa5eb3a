"""gpu-check's checks of fine-tuning. Each compares some steps of a small model in bf16-mixed with the CPU's."""

import json
import random

from correctness import TOLERANCES, compare_with_cpu, require_precision, shared_gpu
from rig import Rig, program, require

# Its rate is 1, so the clipping sets the length of a step.
SOME_STEPS = ["--optimizer=sgd", "--clip-norm=0.05", "--batch-size=4", "--steps=3"]
LLAMA = "--model=llama:layers=2,heads=2,kv-heads=1,width=64"
TOKENS = ["--data=synthetic:tokens=1000,vocabulary=100", "--context=32"]
MIXED = "bf16-mixed"


def train_as_on_the_cpu(rig: Rig, job: list[str]) -> str:
    ended = rig.run(*rig.trainer(), *job, f"--precision={MIXED}", "--lr=1", "--out=gpu")
    require("attention runs on matmuls" not in require_precision(ended).output("err"), "attention was not cuDNN's")
    return compare_with_cpu(rig, ended, "gpu", job, TOLERANCES[MIXED])


def lora(rig: Rig) -> str:
    rig.run(program("lockstep"), "train", "--device=cpu", LLAMA, *TOKENS, "--steps=1", "--out=whole").expect()
    rig.run(program("lockstep"), "export", "--weights=whole", "--dtype=bf16", "--output=base").expect()
    return train_as_on_the_cpu(rig, ["--init=base", "--lora=8", *TOKENS, *SOME_STEPS])


def conversations(rig: Rig) -> str:
    draw = random.Random(0)
    rows = [{"prompt": "Say it.", "completion": "It rains. " * draw.randint(1, 9)} for _ in range(64)]
    (rig.folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    job = [LLAMA, "--data=chats.jsonl", *SOME_STEPS]
    found = train_as_on_the_cpu(rig, job)

    steps = 16
    profiled = [*rig.trainer(), *job, f"--precision={MIXED}", f"--steps={steps}", "--no-save"]
    rig.require_tuning(rig.run("env", "LOCKSTEP_GPU_PROFILE=profile.json", *profiled).expect())
    # A profile has only the work that would have run as a graph. The model has two layers.
    repeats = json.loads((rig.folder / "profile.json").read_text())["kernels"]["cuDNN's attention"]["calls"] // 2
    require(repeats >= steps * 3 // 4, f"only {repeats} passes would have been graphs")
    return f"{found}; {repeats} passes repeated an earlier one"


def activation_checkpointing(rig: Rig) -> str:
    model = "--model=gpt2:layers=2,heads=2,width=64"
    return train_as_on_the_cpu(rig, [model, *TOKENS, *SOME_STEPS, "--activation-checkpointing=on"])


def fully_sharded(rig: Rig) -> str:
    return shared_gpu(rig, "nccl", "ZeRO-3", [LLAMA, *TOKENS, *SOME_STEPS, "--sharding=full"], MIXED)


def memory_plan(rig: Rig) -> str:
    """On a real GPU the batch is too large for one pass, so the default micro-batch fills the memory."""
    job = [LLAMA, *TOKENS]
    if not rig.on_stand_ins:
        job = ["--model=gpt2", "--data=synthetic:tokens=600000,vocabulary=50257", "--context=1024", "--batch-size=512"]
    ended = rig.run(*rig.trainer(), *job, f"--precision={MIXED}", "--steps=1")
    memory = rig.require_tuning(require_precision(ended).expect()).result()["memory"]
    peak, planned = (memory[f"gpu_{name}_bytes"] for name in ("peak", "planned"))
    found = f"it took {peak / 2**30:.2f} GiB of the {planned / 2**30:.2f} that were planned"
    require(peak <= planned, found)
    return found

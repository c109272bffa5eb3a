"""Compares a Vision Transformer from the hub in lockstep and in transformers: its probabilities, and a step's time.

Needs a Python with transformers, Pillow and Matplotlib. Each side runs in both layouts, and the faster one counts.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from matplotlib.cbook import get_sample_data
from PIL import Image

from common import BIN, RANKS, describe_machine, mpirun, output_of, print_table, train

BATCH, CLASSES, STEPS = 8, 10, 4


def largest_difference(hub: Path, work: Path) -> float:
    photo = Path(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    output_of(BIN / "lockstep", "predict", f"--weights={hub}", f"--data={photo}", f"--output={work}/photo.npy")
    inputs = transformers.ViTImageProcessorPil.from_pretrained(hub)(Image.open(photo), return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.ViTForImageClassification.from_pretrained(hub)(**inputs).logits.softmax(1)
    return float(np.abs(np.load(work / "photo.npy") - theirs.numpy()).max())


def be_the_peer(hub: Path, rendezvous: str) -> None:
    """One rank of transformers' fine-tuning. Rank 0 prints the median milliseconds of a step."""
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.set_num_threads(RANKS // ranks)
    model: torch.nn.Module = transformers.ViTForImageClassification.from_pretrained(
        hub, num_labels=CLASSES, ignore_mismatched_sizes=True
    ).train()
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
    images, labels = torch.randn(BATCH // ranks, 3, 224, 224), torch.randint(CLASSES, (BATCH // ranks,))
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(images, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        times.append(1000 * (time.perf_counter() - start))
    if rank == 0:
        print(statistics.median(times[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the folder of google/vit-base-patch16-224")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rendezvous", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rendezvous:
        return be_the_peer(options.hub, options.rendezvous)

    data = f"--data=synthetic:rows={BATCH * STEPS},shape=3x224x224,classes={CLASSES}"
    job = [f"--init={options.hub}", "--new-head", data, f"--batch-size={BATCH}", f"--steps={STEPS}"]
    times: dict[tuple[str, int], list[float]] = {}
    with tempfile.TemporaryDirectory() as work:
        difference = largest_difference(options.hub, Path(work))
        for turn in range(options.rounds):
            for ranks in (1, RANKS):
                peer = output_of(*mpirun(ranks), sys.executable, __file__, options.hub, f"--rendezvous={work}/{turn}")
                times.setdefault(("transformers", ranks), []).append(float(peer.split()[-1]))
                times.setdefault(("lockstep", ranks), []).append(train(*job, launcher=mpirun(ranks))["step_ms"])
    medians = {side: [statistics.median(times[side, ranks]) for ranks in (1, RANKS)] for side, _ in times}
    rows = [[side, *(f"{value:,.0f}" for value in values)] for side, values in medians.items()]
    print_table(["Step, ms", "One process", f"{RANKS} ranks"], rows)
    print(f"\nlockstep is {min(medians['transformers']) / min(medians['lockstep']):.2f} times as fast.")
    print(f"A photo's probabilities differ by at most {difference:.1e}.")
    print(f"{describe_machine()}; PyTorch {torch.__version__}; transformers {transformers.__version__}.")
    return None


if __name__ == "__main__":
    main()

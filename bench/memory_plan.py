"""Holds the memory plan to the measured peak, over seeded models, rank counts and options, fresh and resumed.

It fails if a peak is above its plan, or a fifth below it in a job of over 500 MB.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator

from common import CONV_MODEL, describe_machine, mpirun, print_table, train


def random_model(chance: random.Random) -> list[str]:
    width, context = chance.choice([256, 512, 768]), chance.choice([32, 256, 1024])
    text = [f"--data=synthetic:tokens=22000,vocabulary={chance.choice([256, 20000])}", f"--context={context}"]
    transformer = f"layers={chance.choice([2, 6])},heads=4,width={width}"
    tokens = [*text, f"--batch-size={chance.choice([2, 4])}"]
    rows = f"--data=synthetic:rows={chance.choice([7000, 40000])},features=1000,classes=10"
    images = "--data=synthetic:rows=900,shape=3x64x64,classes=10"
    return chance.choice(
        [
            [*tokens, f"--model=llama:{transformer}"],
            [*tokens, f"--model=gpt2:{transformer}"],
            [rows, f"--model={8 * width},relu,{8 * width},relu,10", f"--batch-size={chance.choice([32, 1024])}"],
            [images, f"--model={chance.choice(['resnet18', CONV_MODEL])}", f"--batch-size={chance.choice([32, 128])}"],
        ]
    )


def random_options(chance: random.Random) -> Iterator[str]:
    yield chance.choice(["--sharding=auto", "--sharding=none", "--sharding=full", "--sharding=full", "--staleness=1"])
    rare = ["--optimizer=sgd", "--collective=mpi", "--reproducible", "--activation-checkpointing=on", "--threads=2"]
    yield from (option for option in rare if chance.random() < 0.2)
    yield from chance.choice([[], [], ["--eval-split=0.05"], ["--eval-split=0.05", "--patience=2"]])


def measure(seed: int) -> Iterator[tuple[str, int, int]]:
    chance = random.Random(seed)
    options = [*random_model(chance), *random_options(chance)]
    with tempfile.TemporaryDirectory() as folder:
        for steps, start in ((3, "fresh"), (6, "resumed")):  # Fewer would leave buffers of --staleness untouched.
            ranks = chance.choice([1, 2, 3])
            memory = train(*options, f"--steps={steps}", f"--out={folder}", launcher=mpirun(ranks))["memory"]
            yield f"{seed}, {start} on {ranks}: {' '.join(options)}", memory["planned_bytes"], memory["peak_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=range(30), help="(default: 0 to 29)")
    rows, misses = [], 0
    for seed in parser.parse_args().seeds:
        for job, planned, peak in measure(seed):
            holds = peak <= planned and (peak < 500e6 or peak >= 0.8 * planned)
            misses += not holds
            rows.append(
                [job, f"{planned / 1e6:.0f}", f"{peak / 1e6:.0f}", f"{peak / planned:.2f}{' MISS' * (not holds)}"]
            )
    print_table(["Job", "Plan, MB", "Peak, MB", "Share"], rows)
    print(f"\n{describe_machine()}.")
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()

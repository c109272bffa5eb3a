"""Times the all-reduce on two ranks of one host, through shared memory and through MPI_Allreduce, in turn."""

import argparse
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from common import all_reduce_us, describe_machine, describe_size, print_table

WAYS = {
    "MPI_Allreduce": ["--collective=mpi"],
    "Shared memory, its own buffers": ["--collective=shm"],
    "Shared memory, ordinary buffers": ["--collective=shm", "--buffers=ordinary"],
}
# Short messages need many iterations to be timed at all.
SWEEPS = (
    ["-b", "4", "-e", "16K", "-n", "2000"],
    ["-b", "64K", "-e", "1M", "-n", "100"],
    ["-b", "4M", "-e", "64M", "-n", "8"],
)
ROUNDS = 5


def sweep(options: list[str]) -> dict[int, float]:
    return {size: us for sizes in SWEEPS for size, us in all_reduce_us(*sizes, "-f", "4", "-w", "3", *options).items()}


def plot(times_us: dict[str, dict[int, float]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for way, times in times_us.items():
        axes.loglog(list(times), [size / us / 1000 for size, us in times.items()], marker=".", label=way)
    ticks = list(times)[::2]
    axes.set_xticks(ticks, [describe_size(size) for size in ticks])
    axes.set(xlabel="Size", ylabel="Bus bandwidth, GB/s", title="All-reduce in place, on two ranks of one host")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="a picture to write, such as docs/bandwidth.png")
    arguments = parser.parse_args()

    rounds = [{way: sweep(options) for way, options in WAYS.items()} for _ in range(ROUNDS)]
    times = {way: {size: median(one[way][size] for one in rounds) for size in rounds[0][way]} for way in WAYS}
    mpi, own, ordinary = times.values()
    print_table(
        ["Size", "MPI_Allreduce, µs", "Own buffers, µs", "Times faster", "Ordinary buffers, µs", "Times faster"],
        (
            [
                describe_size(size),
                *(
                    f"{x:.{1 if x > 1 else 2}f}"
                    for x in (us, own[size], us / own[size], ordinary[size], us / ordinary[size])
                ),
            ]
            for size, us in mpi.items()
        ),
    )
    print(f"\nMedians of {ROUNDS} rounds. {describe_machine()}.")
    if arguments.plot:
        plot(times, arguments.plot)


if __name__ == "__main__":
    main()

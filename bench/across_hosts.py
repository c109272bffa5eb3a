"""Measures the all-reduce and its overlap with a step on test hosts with rate-limited links, and checks the cost model.

Needs root, for tests/test-cluster.
"""

import math
from pathlib import Path
from statistics import median

from common import CLUSTER, WORKLOADS, Workload, all_reduce_us, describe_machine, describe_size, print_table, train

ROUNDS = 3
GIGABIT = 125e6  # Bytes a second.
PAYLOAD_SHARE = 1448 / 1514  # Of a full Ethernet frame, under TCP.
DEEP = Workload((512,) * 9 + (10,), batch=1024, optimizer="adamw", steps=12)


def on_hosts(ranks: tuple[int, ...], bytes_a_second: float | None) -> list[str | Path]:
    """The launcher for that many ranks on each host."""
    hosts = [f"host{k + 1}" for k in range(len(ranks))]
    limit = f"tc qdisc add dev eth0 root tbf rate {bytes_a_second or 0:.0f}bps burst 128kb latency 100ms"
    setup = "".join(f"$ON_HOST {host} {limit}; " for host in hosts) if bytes_a_second else ""
    slots = ",".join(f"{host}:{count}" for host, count in zip(hosts, ranks, strict=True))
    return [CLUSTER, str(len(hosts)), "sh", "-ec", setup + 'exec "$@"', "sh", "mpirun", "--host", slots]


def model_seconds(size: int, hosts: int, bytes_a_second: float, seconds_a_message: float = 0, ranks: int = 0) -> float:
    """An all-reduce between hosts. In each piece, a rank sends about one message to each other host, twice."""
    pieces = math.ceil(size / min(max(ranks << 16, 2 << 20), 16 << 20))
    return 2 * (hosts - 1) * (size / hosts / (bytes_a_second * PAYLOAD_SHARE) + pieces * seconds_a_message)


def compare_all_reduces() -> None:
    rows = []
    for ranks, rate in (((1, 1), None), ((1, 1), GIGABIT), ((2, 1), GIGABIT), ((2, 2), GIGABIT), ((1,) * 4, GIGABIT)):
        sizes = ["-b", "256", "-e", "4M", "-f", "128", "-c", "0", "-n", "5" if rate else "50"]
        rounds = [
            [all_reduce_us(*sizes, f"--collective={way}", launcher=on_hosts(ranks, rate)) for way in ("mpi", "shm")]
            for _ in range(ROUNDS)
        ]
        for size in rounds[0][0]:
            mpi, ours = (median(one[way][size] for one in rounds) / 1000 for way in (0, 1))
            model = f"{1000 * model_seconds(size, len(ranks), rate):.3g}" if rate and size > 1 << 20 else ""
            link = "1 Gbit/s" if rate else "no limit"
            rows.append(["+".join(map(str, ranks)), link, describe_size(size), f"{mpi:.3g}", f"{ours:.3g}", model])
    print_table(["Ranks", "Link", "Size", "MPI_Allreduce, ms", "Ours, ms", "Model, ms"], rows)


def measure_overlap() -> None:
    """The link is set so that the gradients take as long to travel as a step takes without it."""
    options = [*DEEP.options(), "--threads=1"]
    rows = []
    for _ in range(ROUNDS):
        compute = train(*options)["step_ms"]
        launcher = on_hosts((1, 1), DEEP.gradient_bytes / PAYLOAD_SHARE / (compute / 1000))
        size = str(DEEP.gradient_bytes)
        (alone_us,) = all_reduce_us("-b", size, "-e", size, "-c", "0", "-n", "4", launcher=launcher).values()
        plain, ours = (train(*options, f"--collective={way}", launcher=launcher)["step_ms"] for way in ("mpi", "shm"))
        hidden = (compute + alone_us / 1000 - ours) / (alone_us / 1000)
        rows.append([*(f"{ms:.1f}" for ms in (compute, alone_us / 1000, plain, ours)), f"{hidden:.0%}"])
    print_table(["Compute, ms", "Communication, ms", "Step through MPI, ms", "Our step, ms", "Hidden"], rows)


def print_model() -> None:
    """For the wide network, on hosts of 8 ranks, with 25 Gbit/s and 5 µs a message."""
    size = WORKLOADS["wide"].gradient_bytes
    rows = (
        [str(n), str(n // 8), f"{1000 * model_seconds(size, n // 8, 25 * GIGABIT, 5e-6, n):.1f}"]
        for n in (8, 16, 64, 256, 1024)
    )
    print_table(["Ranks", "Hosts", "Modelled network time, ms"], rows)


def main() -> None:
    for part in (compare_all_reduces, measure_overlap, print_model):
        part()
        print()
    print(f"{describe_machine()}.")


if __name__ == "__main__":
    main()

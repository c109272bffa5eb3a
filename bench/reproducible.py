"""Times a step with and without --reproducible, in turn, on two ranks of one thread each."""

from statistics import median

from common import WORKLOADS, describe_machine, print_table, train

ROUNDS = 5


def main() -> None:
    rows = []
    for name in ("mnist", "wide"):
        options = [*WORKLOADS[name].options(), "--threads=1"]
        turns = [(train(*options)["step_ms"], train(*options, "--reproducible")["step_ms"]) for _ in range(ROUNDS)]
        plain, reproducible = map(median, zip(*turns, strict=True))
        rows.append([name, f"{plain:.3g}", f"{reproducible:.3g}", f"{reproducible / plain:.2f}"])
    print_table(["Workload", "Step, ms", "With `--reproducible`, ms", "Times slower"], rows)
    print(f"\nMedians of {ROUNDS} rounds. {describe_machine()}.")


if __name__ == "__main__":
    main()

"""gpu-check's checks of correctness. Each returns what it found, or raises Failed or Skipped."""

import importlib.util
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common import slowed
from rig import Command, Rig, Skipped, program, require, two_ranks

# Odd sizes, and products large enough for bf16. No ReLU, whose gradient jumps when rounding moves an input past 0.
ONE_STEP = [
    "--data=synthetic:rows=300,features=67,classes=5",
    "--model=131,tanh,layernorm,127,gelu,dropout:0.2,61,sigmoid,5",
    *("--optimizer=sgd", "--batch-size=150", "--steps=1"),
]
# Two buckets, and a short batch at the end of the epoch.
SOME_STEPS = [
    "--data=synthetic:rows=67,features=520,classes=5",
    "--model=520,layernorm,gelu,520,tanh,5",
    *("--optimizer=sgd", "--clip-norm=0.5", "--steps=4"),
]
# Large enough to be sharded over NCCL.
SHARDED_STEPS = [
    "--data=synthetic:rows=12,features=1030,classes=5",
    *("--model=1030,tanh,5", "--optimizer=sgd", "--clip-norm=0.5", "--steps=3"),
]
WATCHED_SCRIPT = Path(__file__).resolve().with_name("watched_script.py")
TOLERANCES = {"fp32": 1e-3, "tf32": 5e-3, "bf16": 2e-2, "bf16-mixed": 3e-2}
LEARNERS = {
    "conv": [
        "--data=synthetic:rows=256,shape=3x8x8,classes=4",
        "--model=conv:8,batchnorm,relu,residual(conv:8,batchnorm),maxpool,flatten,4",
    ],
    "gpt": ["--data=verse.txt", "--model=gpt2:layers=1,heads=2,width=32", "--context=16"],
    "llama": ["--data=verse.txt", "--model=llama:layers=1,heads=4,kv-heads=2,width=32", "--context=16"],
}


def first_step(rig: Rig) -> str:
    ended = rig.run(*rig.trainer(), "--steps=1")
    if "no GPU to use" in ended.output("err"):
        raise Skipped(ended.result()["failure"]["message"])
    rig.require_tuning(ended.expect())
    return "the step with a known answer came out right"


def count_passed(ended: Command) -> str:
    """GoogleTest exits with 0 when its tests skip, and when none matches."""
    output = ended.expect().output("out")
    if "[  SKIPPED ]" in output:
        raise Skipped("some of its tests skipped")
    passed = re.search(r"\[  PASSED  \] ([1-9]\d* tests?)", output)
    if not passed:
        raise Skipped("no test ran")
    return passed[1]


def backend_suite(rig: Rig, tests: str) -> list[str]:
    name = "stand-in-gpu-tests" if rig.on_stand_ins else "unit-tests"
    return [program(name), "--gtest_brief=1", f"--gtest_filter={tests}"]


def backend_tests(rig: Rig, tests: str) -> str:
    return count_passed(rig.run(*backend_suite(rig, tests)))


def collective_conformance(rig: Rig) -> str:
    if rig.on_stand_ins:
        suite = [program("mpi-tests"), "--gtest_filter=*Conformance*/staged:*Conformance*/stand_in_nccl"]
    else:
        suite = ["LOCKSTEP_TEST_GPU=1", program("mpi-tests"), "--gtest_filter=RealGpu*"]
    return count_passed(rig.run(*two_ranks(suite)))


def sanitizer(rig: Rig) -> str:
    if not rig.sanitizer:
        raise Skipped("no compute-sanitizer; --sanitizer names it")
    # lockstep checks every status itself, and the libraries make calls that are meant to fail.
    memcheck = [rig.sanitizer, "--tool=memcheck", "--error-exitcode=99", "--report-api-errors=no"]
    training = rig.run(*memcheck, *rig.trainer(), *ONE_STEP, "--precision=bf16-mixed", "--timeout=0").expect()
    suite = rig.run(*memcheck, *backend_suite(rig, "Cuda/*Conformance*/Plain:Cuda/*_bf16_mixed_tuned"))
    tests = count_passed(suite)
    for ended in (training, suite):
        require(
            "ERROR SUMMARY: 0 errors" in ended.output("out") + ended.output("err"), "memcheck gave no clean summary"
        )
    return f"memcheck found no error in a training step and {tests}"


def load_weights(folder: Path) -> dict[str, NDArray[np.float32]]:
    content = next(folder.glob("*model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    data = content[start:]
    return {name: np.frombuffer(data[slice(*entry["data_offsets"])], "<f4") for name, entry in header.items()}


def compare_with_cpu(rig: Rig, ended: Command, folder: str, job: list[str], tolerance: float) -> str:
    """`ended` ran the job at --lr 1 into `folder`. Under SGD, what a tensor has moved by is its gradient."""
    loss = rig.require_tuning(ended.expect()).result()["train_loss"]
    on_cpu = [program("lockstep"), "train", "--json", "--device=cpu", "--threads=1", *job]
    rig.run(*on_cpu, "--lr=0", f"--out={folder}-start").expect()
    cpu_loss = rig.run(*on_cpu, "--lr=1", f"--out={folder}-cpu").expect().result()["train_loss"]
    start, cpu, gpu = (load_weights(rig.folder / f"{folder}{end}") for end in ("-start", "-cpu", ""))
    # fp32 weights cannot record a smaller move, such as that of a LoRA's A while B is still near 0.
    moves = {name: max(np.linalg.norm(cpu[name] - start[name]), 1e-5 * np.linalg.norm(start[name])) for name in cpu}
    errors = {name: float(np.linalg.norm(gpu[name] - cpu[name]) / moves[name]) for name in cpu}
    loss_error = abs(loss / cpu_loss - 1)
    require(loss_error <= tolerance / 10, f"the loss is {loss}, and the CPU's {cpu_loss}")
    for name, error in errors.items():
        require(error <= tolerance, f"the gradient of {name} is off by {error:.1e} of its norm")
    return f"relative error {loss_error:.0e} in the loss, and at most {max(errors.values()):.0e} in a gradient"


def require_precision(ended: Command) -> Command:
    if "computing in fp32" in ended.output("err"):
        raise Skipped("this GPU lacks that precision")
    return ended


def gradients(rig: Rig) -> str:
    found = []
    for precision, tolerance in TOLERANCES.items():
        ended = rig.run(*rig.trainer(), *ONE_STEP, f"--precision={precision}", "--lr=1", f"--out={precision}")
        found.append(f"{precision}: {compare_with_cpu(rig, require_precision(ended), precision, ONE_STEP, tolerance)}")
    return "; ".join(found)


def learning(rig: Rig) -> str:
    """Each model must learn as it does on the CPU, tuned and plain. Rounding parts their ways, so the bar is low."""
    (rig.folder / "verse.txt").write_text("The rain came down, and the shop was shut.\n" * 100)
    found = []
    for name, model in LEARNERS.items():
        job = [*model, "--batch-size=16", "--lr=0.01", "--steps=40"]
        on_cpu = [program("lockstep"), "train", "--json", "--device=cpu", "--threads=1", *job]
        start, end = (rig.run(*on_cpu, *more).expect().result()["train_loss"] for more in (["--lr=0"], []))
        for tuning in ("on", "off"):
            ended = rig.run("env", f"LOCKSTEP_GPU_TUNING={tuning}", *rig.trainer(), *job, "--precision=bf16-mixed")
            loss = rig.require_tuning(require_precision(ended).expect()).result()["train_loss"]
            account = f"{name} with tuning {tuning} went from {start:.3g} to {loss:.3g}, and the CPU to {end:.3g}"
            require(abs(loss - end) < (start - end) / 10, account)
        found.append(f"{name} {start:.3g} to {loss:.3g}")
    return "the losses fell as on the CPU: " + ", ".join(found)


def shared_gpu(rig: Rig, collective: str, says: str, job: list[str], precision: str = "fp32") -> str:
    trainer = [*rig.trainer(collective), *job, f"--precision={precision}", "--lr=1", "--out=gpu"]
    ended = require_precision(rig.run(*two_ranks(trainer))).expect()
    require(says in ended.output("err"), f"the job did not say '{says}'")
    return compare_with_cpu(rig, ended, "gpu", job, TOLERANCES[precision])


def slow_rank(rig: Rig) -> str:
    """Rank 1's host is slowed down. That shows in its steps, since augmented data cannot stay on the GPU."""
    job = ["--data=synthetic:rows=4096,shape=1x32x32,classes=3", "--augment=flip", "--model=flatten,4,tanh,3"]
    job += ["--batch-size=2048", "--optimizer=sgd", "--clip-norm=0.02", f"--steps={80 if rig.on_stand_ins else 200}"]
    trainer = [*rig.trainer("nccl"), *job, "--lr=1"]

    def with_option(*options: str) -> Command:
        return rig.run(*two_ranks([*slowed(5, 1), *trainer, *options])).expect()

    balanced = with_option("--balance", "--out=gpu")
    slices = balanced.result()["slices"]
    require(slices[1] < slices[0], f"--balance left slices of {slices}")
    dropped = with_option("--backup-ranks=1").result()["dropped_by_rank"]
    require(dropped[1] > dropped[0], f"the ranks dropped {dropped} samples")
    return f"slices of {slices}, with {compare_with_cpu(rig, balanced, 'gpu', job, 1e-2)}; {dropped} samples dropped"


def endless_kernel(rig: Rig) -> str:
    name = "endless-kernel-on-stand-in-gpu" if rig.on_stand_ins else "endless-kernel"
    message: str = rig.run(program(name)).expect(3).result()["failure"]["message"]
    require(re.search(r"the GPU at [0-9A-F:.]+ of rank 0 .*finished no kernel", message), f"the report was: {message}")
    return message


def all_reduce_bench(rig: Rig) -> str:
    name, collective = (
        ("allreduce-bench-on-stand-in-gpu", "mpi") if rig.on_stand_ins else ("lockstep-allreduce-bench", "nccl")
    )
    bench = [program(name), "--json", "--device=cuda", f"--collective={collective}"]
    rows = rig.run(*two_ranks([*bench, "-b", "8", "-e", "2M", "-f", "8", "-n", "3"])).expect().result()["rows"]
    wrong = {row[place]["wrong"] for row in rows for place in ("in_place", "out_of_place")}
    require(wrong == {0}, f"counts of wrong elements: {wrong}")
    return f"{len(rows)} sizes came out right"


def frozen_rank(rig: Rig) -> str:
    """Rank 1 is stopped in training, which leaves rank 0 in an all-reduce that cannot finish."""
    job = [*rig.trainer("nccl"), "--steps=100000000", f"--timeout={3 if rig.on_stand_ins else 10}"]
    with rig.running(*two_ranks(job, ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *job])) as command:
        while not re.search(r"step \d+/", command.output("err")):
            require(command.process.poll() is None, "the job ended before it trained")
            time.sleep(min(0.05, rig.seconds_left()))
        os.kill(int((rig.folder / "pid").read_text()), signal.SIGSTOP)
        frozen_at = time.monotonic()
    failure = command.expect(3).result()["failure"]
    verdict = (failure["kind"], [culprit["rank"] for culprit in failure["culprits"]], failure["collective"])
    require(verdict == ("silent", [1], "all-reduce of the gradients"), f"the verdict was {verdict}")
    return f"rank 1 was named, and the job ended {time.monotonic() - frozen_at:.0f} s after it froze"


def run_watched(rig: Rig, case: str) -> Command:
    if not importlib.util.find_spec("lockstep"):
        raise Skipped("this Python lacks the package lockstep")
    watched = ["LOCKSTEP_WATCH=1", "LOCKSTEP_JSON=1", "LOCKSTEP_TIMEOUT=3", "LOCKSTEP_STALL_TIMEOUT=5"]
    rank = [*watched, sys.executable, str(WATCHED_SCRIPT), "gloo" if rig.on_stand_ins else "nccl", case]
    return rig.run(*two_ranks([*rank, "0"], [*rank, "1"]))


def watched_stall(rig: Rig, case: str) -> str:
    """The report must have the line that issued the collective, wherever the host has gone on to."""
    ended = run_watched(rig, case)
    failure = ended.result()["failure"]
    verdict = (failure["kind"], [culprit["rank"] for culprit in failure["culprits"]], failure["collective"])
    require(verdict == ("stalled", [1], "all_reduce"), f"the verdict was {verdict}")
    line = f"{WATCHED_SCRIPT.name}:{WATCHED_SCRIPT.read_text().splitlines().index('    dist.all_reduce(values)') + 1}"
    require(line in ended.output("err").partition("lockstep: error")[2], f"the report lacks {line}")
    return f"rank 1 was named, with rank 0 waiting in the all-reduce of {line}"


def watched_healthy(rig: Rig) -> str:
    require("lockstep: error" not in run_watched(rig, "healthy").expect().output("err"), "it was reported")
    return "an all-gather, a send and a long pause raised no alarm"

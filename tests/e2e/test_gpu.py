"""A GPU computes what the CPU does, and a host without one is told so."""

import json
import re
import time
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, load_weights, save_npy
from harness import BIN, REAL_GPUS, launch, lockstep, mpirun, run, train

JOB = "--data synthetic:rows=300,features=67,classes=5 --model 131,tanh,layernorm,127,gelu,5"
STAND_IN = BIN / "lockstep-on-stand-in-gpu"
CONV = "--model conv:6,batchnorm,relu,residual(conv:6,tanh),maxpool,conv:4:3:2,flatten,dropout:0.1,3 --norm-group 4"
GPT = "--model gpt2:layers=2,heads=2,width=16,dropout=0.1 --context 9"
LLAMA = "--model llama:layers=1,heads=4,kv-heads=2,width=32 --context 9"
USABLE_SHARE = 0.95
SGD = "--optimizer sgd --momentum 0.9 --lr 0.03 --steps 6 --batch-size 16"


def test_without_a_gpu_cuda_is_refused_and_auto_takes_the_cpu():
    failure = lockstep("train --json --device cuda").expect(2).result["failure"]
    assert f"no GPU to use on {failure['culprits'][0]['host']}" in failure["message"]
    assert "GPU" not in lockstep("train --steps 1").expect(0).stderr


def assert_as_close_as_the_precision_allows(precision, tolerance):
    """A bf16 that fell back on fp32 would be closer still."""
    gpu, cpu = load_weights("gpu"), load_weights("cpu")
    assert_tensors_close(gpu, cpu, atol=tolerance)
    assert (max(abs(gpu[name] - cpu[name]).max() for name in cpu) > 1e-5) == precision.startswith("bf16")


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_a_gpu_gives_the_loss_and_gradients_of_the_cpu(precision, tolerance):
    step = (
        f"{JOB} --optimizer sgd --lr 1 --steps 1 --batch-size 100"  # So the weights differ exactly as the gradients do.
    )
    ended = lockstep("train --json --device cuda --out gpu --precision", precision, step, env=REAL_GPUS)
    if "no GPU to use" in ended.stderr:
        pytest.skip(ended.result["failure"]["message"])
    expected = train("--device cpu --out cpu", step)
    assert ended.expect(0).result["train_loss"] == pytest.approx(expected["train_loss"], rel=tolerance)
    assert_as_close_as_the_precision_allows(precision, tolerance)


def on_stand_in(*options, **settings):
    return launch(STAND_IN, "train --json --device cuda", JOB, options, **settings)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize("is_resident", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2), ("bf16-mixed", 1e-2)])
def test_the_cuda_back_end_on_a_stand_in_trains_as_the_cpu(is_resident, precision, tolerance):
    steps = "--optimizer sgd --momentum 0.9 --lr 0.1 --steps 7 --batch-size 131"
    steps += " --data synthetic:rows=20000,features=67,classes=5"
    job = steps, "--precision", precision
    planned = on_stand_in(job, "--dry-run").expect(0).result["memory"]["gpu_planned_bytes"]
    limit = [] if is_resident else ["--memory-limit", int(planned / USABLE_SHARE)]  # The data needs twice its room.
    assert ("GatherKernel" in profile_of(job, limit, "--steps 3")["kernels"]) == is_resident
    on_stand_in(job, limit, "--out gpu").expect(0)
    train("--device cpu --out cpu", JOB, steps)
    assert_as_close_as_the_precision_allows(precision, tolerance)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--reproducible", "--reproducible is for CPUs"),
        ("--collective shm", "--collective shm is for CPUs"),
        ("--data rows.libsvm", "sparse data is for CPUs"),
        ("--data rows.csv --embed user:4", "embedded columns are for CPUs"),
    ],
)
def test_a_user_whose_gpu_stays_unused_is_told_why(option, reason):
    Path("rows.libsvm").write_text("".join(f"{row % 2} {row + 1}:1\n" for row in range(20)))
    Path("rows.csv").write_text("user,label\n" + "".join(f"u{row % 5},{row % 2}\n" for row in range(20)))
    job = "train --steps 1", option
    assert launch(STAND_IN, job).expect(0).stderr.count(f"computing on CPUs, since {reason}") == 1
    assert "computing on CPUs" not in launch(STAND_IN, job, "--device cpu").expect(0).stderr


@pytest.mark.stand_in_gpu
def test_a_gpu_that_computes_wrongly_is_found_before_training():
    assert "came out wrong on the GPU" in on_stand_in(env={"STAND_IN_GPU_FAULT": "wrong-matmul"}).expect(1).stderr


@pytest.mark.stand_in_gpu
def test_a_checkpoint_goes_from_the_gpu_to_the_cpu_and_back():
    job = "--optimizer adamw --lr 0.01 --checkpoint-every 2 --out moved"
    on_stand_in(job, "--steps 3").expect(0)
    assert train("--device cpu", JOB, job, "--steps 6", ranks=2)["resumed_from_step"] == 3
    moved = on_stand_in(job, "--steps 9").expect(0).result
    assert moved["resumed_from_step"] == 6
    expected = train("--device cpu --optimizer adamw --lr 0.01 --steps 9 --out cpu", JOB)
    assert moved["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
    assert_tensors_close(load_weights("moved"), load_weights("cpu"), atol=2e-4)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(("tied", "sharding"), [(1, "none"), (0, "full")])
def test_the_padding_of_a_gpus_head_stays_out_of_its_checkpoints(tied, sharding):
    data = "--data synthetic:tokens=400,vocabulary=37 --context 8 --batch-size 4 --lr 0.01 --eps 1e-3"
    job = data, f"--model llama:layers=1,heads=2,width=16,tied={tied} --sharding {sharding}"
    on_gpu = STAND_IN, "train --device cuda --out moved", job
    launch(on_gpu, "--steps 2", ranks=2).expect(0)
    train(job, "--steps 4 --out moved")
    launch(on_gpu, "--steps 6").expect(0)
    train(job, "--steps 6 --out cpu")
    assert_tensors_close(load_weights("moved"), load_weights("cpu"), atol=2e-5)


@pytest.mark.stand_in_gpu
def test_a_vote_to_stop_passes_through_the_gpu():
    result = on_stand_in("--steps 100000000 --time-limit 0.001 --out run", ranks=2).expect(75).result
    assert (Path("run") / f"checkpoint-{result['steps']}.safetensors").exists()


def save_pictures():
    random = np.random.default_rng(0)
    return save_npy(random.integers(0, 256, (70, 3, 9, 8), np.uint8), random.integers(0, 3, 70))


def save_verse():
    Path("verse.txt").write_text("The rain came down, and the shop was shut.\n" * 30)
    return "--data verse.txt"


def compare_with_cpu(job, ranks=None, precision="fp32", tolerance=2e-5, fault=""):
    expected = train("--device cpu --out cpu", job)
    on_gpu = STAND_IN, "train --json --device cuda --out gpu --precision", precision
    ended = launch(on_gpu, job, ranks=ranks, env={"STAND_IN_GPU_FAULT": fault}).expect(0)
    assert bool(re.search("dropped|convolutions and", ended.stderr)) == bool(fault), ended
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=tolerance)
    assert ended.result["eval"]["loss"] == pytest.approx(expected["eval"]["loss"], rel=tolerance)
    if precision == "fp32":
        assert ended.result["eval"]["classes"] == expected["eval"]["classes"]
    return ended


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("more", "ranks"),
    [
        ("", None),
        ("--augment flip,crop:2 --normalize standard --micro-batch-size 8", None),
        ("--augment crop:1", 3),
    ],
)
def test_a_convolutional_network_trains_on_the_stand_in_as_on_the_cpu(more, ranks):
    compare_with_cpu([save_pictures(), CONV, SGD, "--eval-split 0.3", more], ranks)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("no-cudnn", "convolutions and attention run on matmuls"),
        ("wrong-cudnn", "dropped cuDNN's convolution for 16 of 3x9x8"),
        ("no-algorithm", "dropped cuBLASLt's matmul"),
    ],
)
def test_a_library_that_is_missing_wrong_or_unwilling_changes_no_result(fault, says):
    ended = compare_with_cpu([save_pictures(), CONV, SGD, "--eval-split 0.3"], fault=fault)
    assert ended.stderr.count(says) == 1


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("model", "ranks", "precision", "says"),
    [
        (GPT, None, "fp32", "cuDNN's needs --precision bf16-mixed"),
        (GPT, None, "bf16-mixed", "as in --model gpt2:attention-dropout=0"),
        (GPT.replace("=0.1", "=0.1,attention-dropout=0"), None, "bf16-mixed", None),
        (LLAMA, 2, "fp32", "cuDNN's needs"),
        (LLAMA, None, "bf16-mixed", None),
    ],
)
def test_a_language_model_trains_and_generates_on_the_stand_in_as_on_the_cpu(model, ranks, precision, says):
    job = [save_verse(), model, SGD, "--eval-split 0.1"]
    said = compare_with_cpu(job, ranks, precision, 2e-5 if precision == "fp32" else 1e-2).stderr
    assert says in said if says else "attention runs on matmuls" not in said
    generate = "generate --weights gpu --prompt The --tokens 20 --seed 1 --device"
    assert launch(STAND_IN, generate, "cuda").expect(0).stdout == lockstep(generate, "cpu").expect(0).stdout


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("no-epilogue", "dropped cuBLASLt's ReLU epilogue for 67 x 131 x 19: it has no algorithm"),
        ("wrong-epilogue", "dropped cuBLASLt's GELU epilogue for 16 x 24 x 32: the result differs from the plain one"),
        ("wrong-epilogue", "dropped cuBLASLt's GELU gradient epilogue for 16 x 24 x 5: the result differs"),
        ("no-graphs", "dropped CUDA graphs: cudaStreamBeginCapture failed"),
    ],
)
def test_a_tuned_choice_that_is_refused_or_wrong_is_dropped_and_named(fault, says):
    job = [SGD, "--model 32,relu,24,gelu_tanh,5"]
    assert says in on_stand_in(job, "--out gpu", env={"STAND_IN_GPU_FAULT": fault}).expect(0).stderr
    train("--device cpu --out cpu", JOB, job)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=1e-5)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(("fault", "lines"), [("", 0), ("drift", 1)])
def test_a_replayed_pass_must_give_the_gradient_of_the_first(fault, lines):
    ended = on_stand_in("--steps 1", env={"STAND_IN_GPU_FAULT": fault}).expect(0)
    assert ended.stderr.count("dropped CUDA graphs: a replayed pass gave") == lines


def profile_of(*options, **env):
    on_stand_in(options, env={"LOCKSTEP_GPU_PROFILE": "profile.json", **env}).expect(0)
    return json.loads(Path("profile.json").read_text())


@pytest.mark.stand_in_gpu
def test_an_epilogue_that_hides_nan_is_not_used():
    job = "--model 32,relu,24,gelu_tanh,5 --steps 5"
    assert {"cuBLASLt's ReLU epilogue", "cuBLASLt's GELU epilogue", "cuBLASLt's GELU gradient epilogue"} <= profile_of(
        job
    )["kernels"].keys()
    for env in ({"STAND_IN_GPU_FAULT": "hide-nan"}, {"LOCKSTEP_GPU_TUNING": "off"}):
        assert not any("LU " in name for name in profile_of(job, **env)["kernels"])


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize("job", ["--batch-size 30 --model 9,dropout:0.1,5", f"--data verse.txt {GPT} --batch-size 4"])
def test_each_step_is_one_submission_that_repeats_an_earlier_one(job):
    save_verse()
    short, long = (profile_of(job, f"--schedule cosine --steps {steps}") for steps in (6, 10))
    assert long["submissions"] - short["submissions"] == 4
    assert long["repeated_submissions"] - short["repeated_submissions"] == 4


@pytest.mark.stand_in_gpu
def test_a_nan_is_traced_through_bf16_activations():
    ended = on_stand_in("--precision bf16-mixed --model 16,relu,16,relu,5 --optimizer sgd --lr 1e30").expect(5)
    assert "the output of layer 2" in ended.result["failure"]["message"]


@pytest.mark.stand_in_gpu
def test_too_little_memory_names_a_micro_batch_that_fits():
    job = "--batch-size 300 --steps 1"
    planned = on_stand_in(job, "--dry-run").expect(0).result["memory"]["gpu_planned_bytes"]
    job = job, "--memory-limit", int((planned - 500_000) / USABLE_SHARE)
    assert "uses smaller micro-batches" in on_stand_in(job).expect(0).stderr
    message = on_stand_in(job, "--micro-batch-size 300").expect(2).result["failure"]["message"]
    size = int(re.search(r"--micro-batch-size (\d+)", message)[1])
    on_stand_in(job, f"--micro-batch-size {size}").expect(0)
    on_stand_in(job, f"--micro-batch-size {2 * size + 1}").expect(2)


@pytest.mark.stand_in_gpu
def test_a_step_longer_than_the_timeout_is_no_alarm():
    job = f"--model {'4,tanh,' * 24}5 --steps 1 --timeout 2"
    start = time.monotonic()
    on_stand_in(job, env={"STAND_IN_GPU_FAULT": "slow"}).expect(0)
    assert time.monotonic() - start > 3


def over_nccl(*job, second=()):
    """NCCL takes the two ranks for two hosts."""
    rank = ["env", f"LD_LIBRARY_PATH={BIN / 'stand-in-nccl'}", STAND_IN, "train --json --device cuda --collective nccl"]
    return run(mpirun(["env NCCL_HOSTID=a", rank, job], ["env NCCL_HOSTID=b", second, rank, job]))


@pytest.mark.stand_in_gpu
@pytest.mark.nccl
def test_the_copy_in_bf16_follows_weights_that_nccl_gathers():
    job = "--data synthetic:rows=8,features=1030,classes=5 --model 1030,tanh,5 --optimizer sgd --lr 0.05 --steps 3"
    ended = over_nccl(job, "--precision bf16-mixed --out gpu").expect(0)
    assert "(ZeRO-1)" in ended.stderr
    assert ended.result["train_loss"] == pytest.approx(train(job, "--out cpu")["train_loss"], rel=2e-2)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=1e-3)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize("way", ["alone", "staged", pytest.param("nccl", marks=pytest.mark.nccl)])
def test_a_stuck_gpu_is_named_and_those_that_wait_for_it_are_not(way):
    options, stuck = ["--timeout 2 --steps 100", JOB], "env STAND_IN_GPU_FAULT=stuck"
    job = [STAND_IN, "train --json --device cuda", options]
    ranks = 1 if way == "alone" else 2
    ended = over_nccl(options, second=stuck) if way == "nccl" else run(mpirun(*[job] * (ranks - 1), [stuck, job]))
    failure = ended.expect(3).result["failure"]
    (culprit,) = failure["culprits"]
    assert (failure["kind"], culprit["rank"]) == ("stalled", ranks - 1)
    assert f"the GPU at 0000:3B:00.0 of rank {ranks - 1} on {culprit['host']} finished no kernel" in failure["message"]


@pytest.mark.parametrize(("precision", "meaning"), [("tf32", "fp32"), ("bf16-mixed", "bf16")])
def test_on_cpus_a_gpus_precision_means_the_nearest(precision, meaning):
    ended = lockstep("train --json --steps 2 --precision", precision).expect(0)
    assert f"on CPUs, --precision {precision} means {meaning}" in ended.stderr
    assert ended.result["weights_hash"] == train("--steps 2 --precision", meaning)["weights_hash"]

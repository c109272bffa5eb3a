"""A GPU computes what the CPU does, and a host without one is told so."""

from pathlib import Path

import pytest

from files import assert_tensors_close, load_weights
from harness import BIN, REAL_GPUS, launch, lockstep, train

JOB = "--data synthetic:rows=300,features=67,classes=5 --model 131,tanh,layernorm,127,gelu,5"


def test_without_a_gpu_cuda_is_refused_and_auto_takes_the_cpu():
    failure = lockstep("train --json --device cuda").expect(2).result["failure"]
    assert f"no GPU to use on {failure['culprits'][0]['host']}" in failure["message"]
    assert "GPU" not in lockstep("train --steps 1").expect(0).stderr


def assert_as_close_as_the_precision_allows(precision, tolerance):
    """A bf16 that fell back on fp32 would be closer still."""
    gpu, cpu = load_weights("gpu"), load_weights("cpu")
    assert_tensors_close(gpu, cpu, atol=tolerance)
    assert (max(abs(gpu[name] - cpu[name]).max() for name in cpu) > 1e-5) == (precision == "bf16")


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
    return launch(BIN / "lockstep-on-stand-in-gpu", "train --json --device cuda", JOB, options, **settings)


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize("free_bytes", ["1000", "1000000000"], ids=["streamed", "resident"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_the_cuda_back_end_on_a_stand_in_trains_as_the_cpu(free_bytes, precision, tolerance):
    steps = "--optimizer sgd --momentum 0.9 --lr 0.1 --steps 7 --batch-size 131"
    on_stand_in(steps, "--out gpu --precision", precision, env={"STAND_IN_GPU_FREE": free_bytes}).expect(0)
    train("--device cpu --out cpu", JOB, steps)
    assert_as_close_as_the_precision_allows(precision, tolerance)


@pytest.mark.stand_in_gpu
def test_a_gpu_that_computes_wrongly_is_found_before_training():
    assert "came out wrong on the GPU" in on_stand_in(env={"STAND_IN_GPU_WRONG": "1"}).expect(1).stderr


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
def test_a_vote_to_stop_passes_through_the_gpu():
    result = on_stand_in("--steps 100000000 --time-limit 0.001 --out run", ranks=2).expect(75).result
    assert (Path("run") / f"checkpoint-{result['steps']}.safetensors").exists()

"""A GPU computes what the CPU does, and a host without one is told so."""

import pytest

from files import assert_tensors_close, load_weights
from harness import BIN, launch, lockstep, train

JOB = "--data synthetic:rows=300,features=67,classes=5 --model 131,tanh,layernorm,127,gelu,5"
HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}


def test_without_a_gpu_cuda_is_refused_and_auto_takes_the_cpu():
    failure = lockstep("train --json --device cuda", env=HIDDEN).expect(2).result["failure"]
    assert f"no GPU to use on {failure['culprits'][0]['host']}" in failure["message"]
    assert "GPU" not in lockstep("train --steps 1", env=HIDDEN).expect(0).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_a_gpu_gives_the_loss_and_gradients_of_the_cpu(precision, tolerance):
    step = (
        f"{JOB} --optimizer sgd --lr 1 --steps 1 --batch-size 100"  # So the weights differ exactly as the gradients do.
    )
    ended = lockstep("train --json --device cuda --out gpu --precision", precision, step)
    if "no GPU to use" in ended.stderr:
        pytest.skip(ended.result["failure"]["message"])
    expected = train("--device cpu --out cpu", step)
    assert ended.expect(0).result["train_loss"] == pytest.approx(expected["train_loss"], rel=tolerance)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=tolerance)


def on_stand_in(*options, **settings):
    if not (program := BIN / "lockstep-on-stand-in-gpu").exists():
        pytest.skip("this build has no CUDA back end")
    return launch(program, "train --json --device cuda", JOB, options, **settings)


@pytest.mark.parametrize("free_bytes", ["1000", "1000000000"], ids=["streamed", "resident"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_the_cuda_back_end_on_a_stand_in_trains_as_the_cpu(free_bytes, precision, tolerance):
    steps = "--optimizer sgd --momentum 0.9 --lr 0.1 --steps 7 --batch-size 131"
    on_stand_in(steps, "--out gpu --precision", precision, env={"STAND_IN_GPU_FREE": free_bytes}).expect(0)
    train("--device cpu --out cpu", JOB, steps)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=tolerance)


def test_a_gpu_that_computes_wrongly_is_found_before_training():
    assert "came out wrong on the GPU" in on_stand_in(env={"STAND_IN_GPU_WRONG": "1"}).expect(1).stderr

"""A GPU computes what the CPU does, and a host without one is told so."""

import pytest

from files import assert_tensors_close, load_weights
from harness import lockstep, train

JOB = "--data synthetic:rows=300,features=67,classes=5 --model 131,tanh,layernorm,127,gelu,5 --batch-size 100"
HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}


def test_without_a_gpu_cuda_is_refused_and_auto_takes_the_cpu():
    failure = lockstep("train --json --device cuda", env=HIDDEN).expect(2).result["failure"]
    assert f"no GPU to use on {failure['culprits'][0]['host']}" in failure["message"]
    assert "GPU" not in lockstep("train --steps 1", env=HIDDEN).expect(0).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_a_gpu_gives_the_loss_and_gradients_of_the_cpu(precision, tolerance):
    step = f"{JOB} --optimizer sgd --lr 1 --steps 1"  # So the weights differ exactly as the gradients do.
    ended = lockstep("train --json --device cuda --out gpu --precision", precision, step)
    if "no GPU to use" in ended.stderr:
        pytest.skip(ended.result["failure"]["message"])
    expected = train("--device cpu --out cpu", step)
    assert ended.expect(0).result["train_loss"] == pytest.approx(expected["train_loss"], rel=tolerance)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=tolerance)

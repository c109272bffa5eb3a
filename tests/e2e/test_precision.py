"""--precision bf16 rounds where the CPU has bf16, and elsewhere says that it does not."""

import pytest

from harness import lockstep, train

JOB = "--data synthetic:rows=1024,features=128,classes=4 --model 256,gelu,4 --batch-size 256 --epochs 8 --threads 1"
# Its last layer is too small for bf16, so only the convolutions can change the bits.
IMAGES = "--data synthetic:rows=256,shape=16x8x8,classes=4 --model conv:32,relu,conv:32,avgpool,4 --threads 1"
IN_FP32 = "computing in fp32"


@pytest.mark.sanitize
@pytest.mark.parametrize("job", [JOB, IMAGES], ids=["dense", "conv"])
def test_bf16_trains_as_well_as_fp32(job):
    exact = train(job, ranks=2)
    ended = lockstep("train --json --precision bf16", job, ranks=2).expect(0)
    assert ended.result["train_loss"] == pytest.approx(exact["train_loss"], rel=0.02)
    assert (ended.result["weights_hash"] == exact["weights_hash"]) == (IN_FP32 in ended.stderr)


def test_a_cpu_without_bf16_says_so_once_and_gives_the_bits_of_fp32():
    settings = {"ranks": 2, "env": {"DNNL_MAX_CPU_ISA": "AVX2"}}
    ended = lockstep("train --json --precision bf16", JOB, **settings).expect(0)
    assert ended.stderr.count(IN_FP32) == 1
    assert ended.result["weights_hash"] == train(JOB, **settings)["weights_hash"]

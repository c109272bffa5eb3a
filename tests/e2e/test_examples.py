"""The scripts in mpirun-examples/ and bench/ run as they are written."""

import re
import sys

import pytest

from harness import BIN, FASHION_MNIST, REAL_GPUS, ROOT, assert_same_metrics, evaluate, run

EXAMPLES = ROOT / "mpirun-examples"


def test_one_host():
    result = run(EXAMPLES / "one-host.sh", "--json").expect(0).result
    assert (result["ranks"], result["steps"], result["samples"]) == (2, 3200, 102400)
    assert result["eval"]["accuracy"] > 0.9


@pytest.mark.fashion_mnist
def test_fashion_mnist():
    result = run(EXAMPLES / "fashion-mnist.sh", "--json --out run --steps 200", limit_s=150).expect(0).result
    assert (result["steps"], result["samples"], result["eval"]["samples"]) == (200, 25600, 10000)
    assert result["eval"]["accuracy"] > 0.8
    metrics = evaluate("--weights run/model.safetensors --data", FASHION_MNIST)
    assert_same_metrics(metrics, result["eval"], rel=1e-3)


@pytest.mark.cluster
def test_several_hosts():
    ended = run(EXAMPLES / "several-hosts.sh", EXAMPLES / "hostfile", "--json", hosts=2).expect(0)
    assert "2 hosts" in ended.stderr
    assert ended.result["ranks"] == 3
    assert ended.result["eval"]["accuracy"] > 0.85


@pytest.mark.gpu
def test_gpus():
    ended = run(EXAMPLES / "gpus.sh", "2 --json", env=REAL_GPUS)
    if "no GPU to use" in ended.stderr:
        pytest.skip(ended.result["failure"]["message"])
    assert ended.expect(0).result["eval"]["accuracy"] > 0.6


@pytest.mark.cluster
@pytest.mark.stand_in_gpu
def test_gpus_on_hosts(tmp_path):
    noting = tmp_path / "lockstep"
    noting.write_text(
        '#!/bin/sh\necho "$(hostname) $CUDA_VISIBLE_DEVICES" >>seen\n'
        f'exec "{BIN}/lockstep-on-stand-in-gpu" "$@" --collective mpi\n'
    )
    noting.chmod(0o755)
    script = EXAMPLES / "gpus-on-hosts.sh"
    ended = run(script, "host1:0,1 host2:3 --json --epochs 2", hosts=2, env={"LOCKSTEP_BIN": str(tmp_path)})
    assert ended.expect(0).result["eval"]["accuracy"] > 0.6
    assert sorted((tmp_path / "seen").read_text().splitlines()) == ["host1 0,1", "host1 0,1", "host2 3"]


def test_bandwidth():
    output = run(EXAMPLES / "bandwidth.sh").expect(0).stdout
    assert re.findall(r"^ *(\d+) ", output, re.MULTILINE) == [str(8**power) for power in range(1, 9)]


@pytest.mark.pytorch
def test_the_benchmark_beside_pytorch():
    options = "--workloads tiny --rounds 1 --no-compile --seed 3"
    output = run(sys.executable, ROOT / "bench/versus_pytorch.py", options, limit_s=150).expect(0).stdout
    ranks, picked, alone, ddp, ratio = map(float, re.search(r"\| tiny" + r" \| (\S+)" * 5, output).groups())
    assert ratio == pytest.approx(min(alone, ddp) / min(ranks, picked), rel=0.02)


@pytest.mark.fashion_mnist
def test_the_benchmark_of_the_main_job():
    output = run(sys.executable, ROOT / "bench/main_job.py", "--epochs 1", limit_s=170).expect(0).stdout
    assert float(re.search(r"accuracy.*\| (\S+) \|", output)[1]) > 0.8
    assert int(re.search(r"(\d+) MB", output)[1]) > 47, "a rank holds 47 MB of pixels"

"""scripts/gpu-check works, tells a bad GPU from a good one, and passes nothing that did not run."""

import re
import sys
from pathlib import Path

import pytest

from harness import BIN, ROOT, run
from watched import INSTALLED, install_the_package


def gpu_check(*options, env=None, **settings):
    """The exit code, the report, and each check's result in it."""
    ended = run(ROOT / "scripts/gpu-check", options, env={"LOCKSTEP_PYTHON": sys.executable} | (env or {}), **settings)
    report = Path("gpu-report.md").read_text()
    return ended.code, report, dict(re.findall(r"^\| (\S+) \| (passed|failed|skipped) \|", report, re.MULTILINE))


def write_program(path, script):
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)
    return Path(path).absolute()


def mock_sanitizer(errors):
    return write_program("sanitizer", f'shift 3; "$@" && echo "========= ERROR SUMMARY: {errors} errors"')


@pytest.mark.cluster
@pytest.mark.nccl
@pytest.mark.peft
@pytest.mark.stand_in_gpu
@pytest.mark.timeout(900)
def test_every_check_passes_on_the_stand_ins():
    install_the_package()
    # CTest runs the GoogleTest suites whole, so a sample of each will do here.
    env = INSTALLED | {"GTEST_TOTAL_SHARDS": "7", "GTEST_SHARD_INDEX": "0"}
    code, report, states = gpu_check("--cpu --sanitizer", mock_sanitizer(0), env=env, hosts=1, limit_s=840)
    assert (code, list(states.values())) == (0, ["passed"] * 27), report
    assert "says nothing about a GPU" in report
    assert re.findall(r"^\| (\w+) \| eager \|", report, re.MULTILINE) == ["tiny", "mnist", "large", "resnet50", "gpt2"]
    assert re.search(r"^\| cuDNN's attention \| [\d.]+% \|", report, re.MULTILINE)


def test_without_a_gpu_nothing_passes():
    code, report, states = gpu_check()
    assert (code, set(states.values())) == (77, {"skipped"}), report
    assert "INCOMPLETE" in report
    assert "no GPU to use" in report


@pytest.mark.stand_in_gpu
@pytest.mark.parametrize(
    ("fault", "says"), [("wrong-matmul", "came out wrong on the GPU"), ("no-epilogue", "dropped cuBLASLt's bias")]
)
def test_a_gpu_that_computes_wrongly_or_drops_a_tuned_choice_fails(fault, says):
    code, report, states = gpu_check("--cpu --only gradients", env={"STAND_IN_GPU_FAULT": fault})
    assert (code, states) == (1, {"first-step": "failed", "gradients": "failed"}), report
    assert says in report


@pytest.mark.stand_in_gpu
def test_other_gradients_fail_and_a_suite_that_skips_does_not_pass():
    Path("bin").mkdir()
    Path("bin/lockstep").symlink_to(BIN / "lockstep")
    write_program("bin/lockstep-on-stand-in-gpu", f'exec "{BIN}/lockstep-on-stand-in-gpu" "$@" --weight-decay 0.01')
    write_program("bin/stand-in-gpu-tests", f'exec "{BIN}/unit-tests" "$@"')
    code, report, states = gpu_check("--cpu --only backend gradients sanitizer", env={"LOCKSTEP_BIN": "bin"})
    assert (code, list(states.values())) == (1, ["passed", "skipped", "failed", "skipped"]), report
    assert "the gradient of" in report
    assert "some of its tests skipped" in report

"""The project's own checks can fail."""

import shutil
import sys
from pathlib import Path

import pytest

from harness import ROOT, run


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/train/loop.cpp", '"comm/collective.hpp"', True),
        ("src/backend/cpu/gemm.cpp", '"backend/backend.hpp"', True),
        ("src/core/text.cpp", "<fmt/format.h>", True),
        ("tests/unit/cli_test.cpp", '"cli/options.hpp"', True),
        ("src/core/text.cpp", '"train/loop.hpp"', False),
        ("src/core/text.cpp", "<train/loop.hpp>", False),
        ("src/core/text.cpp", '"core/../train/loop.hpp"', False),
        ("src/core/text.cpp", '"src/train/loop.hpp"', False),
        ("src/nn/dense.cpp", '"data/dataset.hpp"', False),
        ("src/extras/thing.cpp", "<vector>", False),
        ("include/lockstep/job.hpp", '"core/error.hpp"', False),
    ],
)
def test_includes_go_only_downward(file, header, allowed):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(f"#include {header}\n")
    ended = run(sys.executable, ROOT / "scripts/check_layering.py", file).expect(0 if allowed else 1)
    assert (file in ended.stdout) != allowed


@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped"), ("true", "1 failed, 1 skipped, 1 error")])
def test_only_gpu_tests_may_skip_in_ci(ci, summary):
    for name in ("conftest.py", "harness.py"):
        shutil.copy(ROOT / "tests/e2e" / name, name)
    Path("test_file.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    Path("test_tests.py").write_text(
        "import pytest\ndef test_cpu(): pytest.skip()\n@pytest.mark.gpu\ndef test_gpu(): pytest.skip()\n"
    )
    ended = run(
        sys.executable, "-m pytest --continue-on-collection-errors -c", ROOT / "pyproject.toml", ".", env={"CI": ci}
    )
    assert summary in ended.expect(1 if ci else 0).stdout


def test_a_run_past_its_time_limit_fails():
    with pytest.raises(AssertionError, match="still running"):
        run("sleep 30", limit_s=0.1)

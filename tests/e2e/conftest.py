"""What each marker needs, and the rule that in CI nothing but a GPU test may skip."""

import functools
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("chats", "faults", "files", "harness", "hugging_face", "reference", "watched")

from harness import BIN, FASHION_MNIST, LOCKSTEP, TRANSFORMERS_4, run  # noqa: E402

JOBS_AT_A_TIME = int(os.environ.get("LOCKSTEP_JOBS", 5))
PEERS = ".ci/run installs the peers"
os.environ["HF_HUB_OFFLINE"] = "1"  # PEFT would look a local folder up on the hub.


@functools.cache
def can_make_hosts():
    """Root in a container may still lack the right to make namespaces."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        return False
    return subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, timeout=10).returncode == 0


@functools.cache
def reads_images():
    return "libpng" in run("ldd", LOCKSTEP).stdout


NEEDS = {
    "cluster": (can_make_hosts, "the test cluster needs root, network namespaces and iproute2"),
    "cuobjdump": (lambda: any(distributions(name="nvidia-cuda-cuobjdump")), f"cuobjdump's wheel is missing; {PEERS}"),
    "fashion_mnist": (FASHION_MNIST.is_dir, f"Fashion-MNIST is not in {FASHION_MNIST}; FASHION_MNIST names its folder"),
    "images": (
        lambda: find_spec("PIL") and reads_images(),
        "Pillow is missing, or the build found no libjpeg-turbo, libpng and libexif",
    ),
    "mpi4py": (lambda: find_spec("mpi4py"), f"mpi4py is missing; {PEERS}"),
    "nccl": ((BIN / "stand-in-nccl").is_dir, "the build found no nccl.h"),
    "parquet": (
        lambda: find_spec("pyarrow") and find_spec("pandas") and "libparquet" in run("ldd", LOCKSTEP).stdout,
        "pyarrow or pandas is missing, or the build found no Arrow",
    ),
    "peft": (lambda: find_spec("peft"), f"PEFT is missing; {PEERS}"),
    "stand_in_gpu": ((BIN / "lockstep-on-stand-in-gpu").exists, "this build has no CUDA back end"),
    "tensorboard": (lambda: find_spec("tensorboard"), "TensorBoard is missing"),
    "sklearn": (lambda: find_spec("sklearn") and find_spec("pandas"), "scikit-learn or pandas is missing"),
    "pytorch": (lambda: find_spec("torch") and find_spec("safetensors"), f"PyTorch is missing; {PEERS}"),
    "timm": (lambda: find_spec("timm") and reads_images(), f"timm is missing; {PEERS}"),
    "transformers": (lambda: find_spec("transformers"), f"transformers is missing; {PEERS}"),
    "trl": (lambda: find_spec("trl") and find_spec("transformers"), f"TRL is missing; {PEERS}"),
    "transformers_4": (lambda: TRANSFORMERS_4, f"LOCKSTEP_TRANSFORMERS_4 names no copy of transformers 4; {PEERS}"),
}


def pytest_runtest_setup(item):
    for marker, (is_met, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not is_met():
            pytest.skip(reason)


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Only GPU tests may skip in CI: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.get_closest_marker("gpu"):
        forbid_skip_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skip_in_ci((yield).get_result())


@pytest.fixture(autouse=True, scope="session")
def _share_the_machine():
    """With other workers' jobs. Open MPI 4 removes a session folder that another mpirun is about to use."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"OMPI_MCA_orte_tmpdir_base": folder, "OMPI_MCA_mpi_yield_when_idle": "1"}
        yield


@pytest.fixture(autouse=True)
def _work_in_a_fresh_folder(tmp_path, monkeypatch):
    """So tests name their files as a user would: x.npy, --out run."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reference():
    """The PyTorch side of a comparison. It is imported late, so that the other tests run without PyTorch."""
    return import_module("reference")


@pytest.fixture
def hugging_face():
    return import_module("hugging_face")


@pytest.fixture(scope="session")
def package():
    """Installs the watcher's package where watched.py looks for it."""
    import_module("watched").install_the_package()


@pytest.fixture(scope="module")
def plays(request, tmp_path_factory):
    """The selected scenarios (faults.py) of this test file, under way in the order of their tests."""
    items = [item for item in request.session.items if item.path == request.path and "outcome" in item.fixturenames]
    pool = ThreadPoolExecutor(JOBS_AT_A_TIME)
    chosen = [item.callspec.params["scenario"] for item in items]
    yield {scenario: pool.submit(scenario.play, tmp_path_factory.mktemp("job")) for scenario in chosen}
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def outcome(plays, scenario):
    return plays[scenario].result()

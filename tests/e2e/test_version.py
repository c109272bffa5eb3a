"""lockstep --version names the release, and tells the truth about the optional parts of the build."""

import re

import pytest

from harness import LOCKSTEP, ROOT, launch, lockstep, run

# The name of a library that the program links or loads only if it has the part.
LIBRARIES = {
    "oneDNN": b"libdnnl.so",
    "PMIx": b"libpmix.so",
    "Image decoders": b"libwebpdemux.so",
    "CUDA": b"libcublasLt.so",
    "cuDNN": b"cudnnBackendExecute",
    "NCCL": b"libnccl.so",
    "Parquet": b"libparquet.so",
}


def described():
    return dict(line.split(": ", 1) for line in lockstep("--version").expect(0).stdout.splitlines()[1:])


def test_the_first_line_is_the_name_and_the_version():
    version = re.search(r"project\(lockstep VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert lockstep("--version").expect(0).stdout.splitlines()[0] == f"lockstep {version}"


def test_a_job_prints_it_once():
    assert launch(LOCKSTEP, "--version", ranks=3).expect(0).stdout == lockstep("--version").stdout


def test_it_names_the_mpi_and_the_sources():
    lines = described()
    assert list(lines) == ["Sources", "CPU target", "MPI", *LIBRARIES]
    assert re.fullmatch(r"[0-9a-f]{12}", lines["Sources"])
    assert re.search(r"\d+\.\d+\.\d+", run("mpirun --version").stdout)[0] in lines["MPI"]


@pytest.mark.parametrize("part", LIBRARIES)
def test_a_part_is_listed_if_the_program_has_it(part):
    assert described()[part].split(",")[0] == ("yes" if LIBRARIES[part] in LOCKSTEP.read_bytes() else "no")

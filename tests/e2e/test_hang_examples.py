"""The staged hangs in mpirun-examples/hangs/ end as their README says."""

import pytest

from harness import ROOT, run

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("never-starts", 3, "error: rank 2 on host1 did not join"),
        ("starts-late", 0, "warning: rank 1 on host1 did not join"),
        ("unreachable", 3, "error: all ranks entered 'the first contact through MPI'"),
        ("chief-stops", 3, "error: rank 0 on host1 gave no sign of life"),
        ("out-of-data", 0, '"ranks":3,"steps":33,"samples":1037'),
    ],
)
def test_it_ends_and_says_why(name, code, words):
    ended = run(ROOT / f"mpirun-examples/hangs/{name}.sh", hosts=2).expect(code)
    assert words in ended.stdout + ended.stderr

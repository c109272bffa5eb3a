"""lockstep-allreduce-bench has the flags and columns of nccl-tests' all_reduce_perf."""

import re

import pytest

from harness import BIN, launch

BENCH = BIN / "lockstep-allreduce-bench"
COLUMNS = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"


def table(ended):
    return [line.split() for line in ended.stdout.splitlines() if line.strip() and not line.startswith("#")]


@pytest.mark.sanitize
def test_columns_follow_from_one_another():
    ended = launch(BENCH, "-b 4K -e 1M -f 4 -n 3 -w 1", ranks=3).expect(0)
    assert COLUMNS in " ".join(ended.stdout.split())
    assert [int(row[0]) for row in table(ended)] == [4096 * 4**power for power in range(5)]
    for size, count, kind, operation, root, *figures in table(ended):
        assert (4 * int(count), kind, operation, root) == (int(size), "float", "sum", "-1")
        for microseconds, algbw, busbw, wrong in (map(float, figures[:4]), map(float, figures[4:])):
            assert algbw == pytest.approx(int(size) / microseconds / 1000, rel=0.02, abs=0.01)
            assert busbw == pytest.approx(algbw * 4 / 3, abs=0.02)
            assert wrong == 0
    assert re.search(r"# Out of bounds values\s*: 0 OK", ended.stdout)
    assert re.search(r"# Avg bus bandwidth\s*: \d", ended.stdout)


def test_sizes_can_grow_by_an_increment():
    ended = launch(BENCH, "-b 100 -e 350 -i 100 -n 1").expect(0)
    assert [row[0] for row in table(ended)] == ["100", "200", "300"]


def test_a_bad_size_is_refused():
    assert "12Q" in launch(BENCH, "-b 12Q").expect(2).stderr

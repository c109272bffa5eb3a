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


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ("--collective mpi", "through MPI"),
        ("--collective shm", "through shared memory, with buffers in the transport's memory"),
        ("--buffers ordinary", "through shared memory, with buffers in ordinary memory"),
    ],
)
def test_json_is_one_line_and_moves_the_table_to_standard_error(options, header):
    ended = launch(BENCH, "-b 12 -e 3M -f 64 -n 2 --json --min-busbw 1e-9", options, ranks=2).expect(0)
    assert header in ended.stderr
    assert COLUMNS in " ".join(ended.stderr.split())
    rows = ended.result["rows"]
    assert [(row["size"], row["count"]) for row in rows] == [(12 * 64**i, 3 * 64**i) for i in range(4)]
    measurements = [row[place] for row in rows for place in ("out_of_place", "in_place")]
    assert {measurement["wrong"] for measurement in measurements} == {0}
    assert ended.result["avg_busbw"] == pytest.approx(sum(measurement["busbw"] for measurement in measurements) / 8)


def test_too_little_bandwidth_fails_and_keeps_the_figures():
    result = launch(BENCH, "-b 64K -e 64K -n 2 --json --min-busbw 1e6", ranks=2).expect(3).result
    assert result["failure"]["kind"] == "network"
    assert "--min-busbw" in result["failure"]["message"]
    assert 0 < result["avg_busbw"] < 1e6
    assert len(result["rows"]) == 1

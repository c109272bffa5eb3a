"""--trace and phase_ms show where the time of a step goes."""

import json
from pathlib import Path

import pytest

from harness import LOCKSTEP, lockstep, mpirun, run, train

STEPS = 12
JOB = f"--data synthetic:features=300 --model 300,relu,300,relu,2 --steps {STEPS} --threads 1"
TRACKS = {"compute", "communication", "waiting"}


def load_tracks(path):
    """The spans of each rank and track, as start and end in nanoseconds, and name."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {(event["pid"], event["tid"]): event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = {}
    for event in events:
        if event["ph"] == "X":
            start = round(1000 * event["ts"])
            key = event["pid"], names[event["pid"], event["tid"]]
            tracks.setdefault(key, []).append((start, start + round(1000 * event["dur"]), event["name"]))
    return tracks


def assert_nested(spans):
    open_ends = []
    for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        open_ends = [open_end for open_end in open_ends if open_end > start]
        assert 0 <= start <= end <= min(open_ends, default=end), name
        open_ends.append(end)


@pytest.mark.parametrize(
    ("collective", "hosts"),
    [
        ("mpi", None),
        ("shm", None),
        pytest.param("shm", ["host1", "host1", "host2"], marks=[pytest.mark.cluster, pytest.mark.sanitize]),
    ],
)
def test_a_trace_has_three_tracks_of_nested_spans_for_every_rank(collective, hosts):
    command = LOCKSTEP, "train --trace trace.json --collective", collective, JOB
    run(mpirun(*[command] * 3, on=hosts), hosts=hosts and 2).expect(0)
    tracks = load_tracks("trace.json")
    assert tracks.keys() == {(rank, track) for rank in range(3) for track in TRACKS}
    for rank in range(3):
        assert_nested(tracks[rank, "communication"])
        assert_nested(tracks[rank, "compute"] + tracks[rank, "waiting"])
        assert sum(name == "gathering a batch" for *_, name in tracks[rank, "compute"]) == STEPS
        assert len(tracks[rank, "communication"]) >= STEPS


def test_a_trace_can_go_in_the_run_s_new_folder_and_changes_no_bit():
    traced = train(JOB, "--out runs/a --trace runs/a/trace.json", ranks=2)
    assert traced["weights_hash"] == train(JOB, ranks=2)["weights_hash"]
    assert [path.name for path in Path("runs/a").glob("*trace*")] == ["trace.json"]


@pytest.mark.parametrize("path", ["file/trace.json", "folder"])
def test_a_trace_that_cannot_be_written_ends_the_job_before_training(path):
    Path("file").touch()
    Path("folder").mkdir()
    result = lockstep("train --json --out run --trace", path, ranks=2).expect(6).result
    assert (result["failure"]["kind"], result["steps"]) == ("storage", 0)
    assert path in result["failure"]["message"]
    assert not Path("run").exists()


def test_the_phases_fit_in_their_step():
    result = train(JOB, "--steps 1", ranks=2)
    phases = result["phase_ms"]
    assert list(phases) == ["batch", "forward", "backward", "reduce", "update", "wait"]
    assert all(phases[name] > 0 for name in phases if name != "wait")
    assert phases["wait"] >= 0
    assert sum(phases.values()) <= result["step_ms"] * 1.001
    assert train("--dry-run")["phase_ms"] is None

"""lockstep doctor, on test hosts that are sound and on ones with the faults that it is for."""

from pathlib import Path

import pytest

from harness import BIN, LOCKSTEP, Word, lockstep, mpirun, run, words

DOCTOR = [LOCKSTEP, "doctor --json"]
FIX = "Give mpirun --mca btl_tcp_if_include eth0 and no btl_tcp_if_exclude."


def on_hosts(count, command=None, setup=None, env=None):
    """Runs `command`, by default the doctor with a rank a host, once each host has run its line of `setup`."""
    command = command or mpirun(*[DOCTOR] * count, on=[f"host{k + 1}" for k in range(count)])
    script = "".join(f"$ON_HOST host{k} '{line}'; " for k, line in (setup or {}).items()) + 'exec "$@"'
    return run("sh -ec", Word(script), "sh", list(map(Word, words(command))), hosts=count, env=env)


def bridge(name, address):
    return f"ip link add {name} up type bridge && ip address add {address} dev {name}"


DOCKER = {k: bridge("docker0", "172.17.0.1/16") for k in (1, 2)}
UNCONNECTED = {k: bridge("br1", f"172.18.0.{k}/24") for k in (1, 2)}


def findings(ended, check, level=None):
    return [one for one in ended.result["findings"] if one["check"] == check and level in (None, one["level"])]


def messages(ended, check, level=None):
    return [one["message"] for one in findings(ended, check, level)]


@pytest.mark.sanitize
@pytest.mark.parametrize("ranks", [None, 2])
def test_one_host(ranks):
    ended = lockstep("doctor --json", ranks=ranks).expect(0)
    assert messages(ended, "roll call") == ["2 ranks on 1 host" if ranks else "1 rank on 1 host"]
    checks = {one["check"] for one in ended.result["findings"]}
    assert checks >= {"versions", "cores", "/dev/shm", "rdma", "gpus", "iommu", "acs"}
    assert ended.result["links"] == []
    assert ended.stderr.count("roll call") == 1


def test_text_leaves_standard_output_empty_and_bad_options_are_refused():
    assert lockstep("doctor").expect(0).stdout == ""
    assert "--epochs" in lockstep("doctor --json --epochs 3").expect(2).result["failure"]["message"]


@pytest.mark.cluster
def test_healthy_hosts():
    ended = on_hosts(3, mpirun(*[DOCTOR] * 4, on=["host1", "host2", "host2", "host3"])).expect(0)
    assert messages(ended, "roll call") == ["4 ranks on 3 hosts"]
    assert messages(ended, "interfaces", "ok") == [
        "eth0 (10.77.0.1, 10.77.0.2, 10.77.0.3) answers the other hosts; MPI may use it"
    ]
    assert messages(ended, "heartbeats") == ["UDP passes between the hosts"]
    links = ended.result["links"]
    assert len({(link["from"], link["to"]) for link in links}) == 6
    assert all(link["latency_us"] > 0 and link["bytes_per_second"] > 0 for link in links)
    assert ended.result["straggler"] is None


@pytest.mark.cluster
def test_docker_bridges_are_left_out():
    ended = on_hosts(2, setup=DOCKER).expect(0)
    assert "docker0 (172.17.0.1) has an address that several hosts have; MPI leaves it out" in messages(
        ended, "interfaces", "ok"
    )
    assert len(ended.result["links"]) == 2


@pytest.mark.cluster
@pytest.mark.parametrize("chosen_in", ["the environment", "a file"])
def test_findings_come_though_mpi_hangs_on_the_users_interface(chosen_in):
    Path(".openmpi").mkdir()
    Path(".openmpi/mca-params.conf").write_text("btl_tcp_if_include = docker0\n")
    env = {
        "the environment": {"OMPI_MCA_btl_tcp_if_include": "docker0"},
        "a file": {"HOME": str(Path.cwd())},
    }[chosen_in]
    ended = on_hosts(2, mpirun(*[[DOCTOR, "--timeout 3"]] * 2, on=["host1", "host2"]), DOCKER, env).expect(3)
    assert ended.result["failure"]["kind"] == "network"
    assert ended.result["failure"]["collective"] == "the first contact through MPI"
    [failed] = findings(ended, "interfaces", "failed")
    assert (failed["hosts"], failed["fix"]) == (["host1", "host2"], FIX)
    assert failed["message"].startswith("docker0")
    assert FIX in ended.stderr


@pytest.mark.cluster
def test_an_unconnected_interface_fails_and_the_fix_mends_it():
    command = mpirun(*[[DOCTOR, "--timeout 3"]] * 2, on=["host1", "host2"])
    ended = on_hosts(2, command, UNCONNECTED).expect(3)
    [failed] = findings(ended, "interfaces", "failed")
    assert failed["message"].startswith("br1 (172.18.0.1, 172.18.0.2) does not answer TCP")
    assert failed["fix"] == FIX
    mended = on_hosts(2, [command[0], failed["fix"].split()[2:5], command[1:]], UNCONNECTED).expect(0)
    assert len(mended.result["links"]) == 2


@pytest.mark.cluster
def test_a_firewall_that_stops_udp():
    ended = on_hosts(2, setup={2: "ip rule add ipproto 17 to 10.77.0.1 blackhole"}).expect(0)
    assert [one["hosts"] for one in findings(ended, "heartbeats", "warning")] == [["host1"], ["host2"]]


@pytest.mark.cluster
def test_a_missing_rank_is_named():
    doctor = [DOCTOR, "--startup-timeout 3"]
    ended = on_hosts(3, mpirun(doctor, "sleep 60", doctor, on=["host1", "host2", "host3"])).expect(3)
    failure = ended.result["failure"]
    assert (failure["kind"], failure["culprits"]) == ("absent", [{"rank": 1, "host": "host2"}])


@pytest.mark.cluster
@pytest.mark.parametrize(("size", "level", "code"), [("64m", "warning", 0), ("6m", "failed", 6)])
def test_small_shared_memory(size, level, code):
    ended = on_hosts(2, mpirun(*[DOCTOR] * 3, on=["host1", "host2", "host2"]), env={"SHM_SIZE": size}).expect(code)
    [finding] = findings(ended, "/dev/shm", level)
    assert finding["hosts"] == ["host2"]
    assert "--shm-size" in finding["fix"]


@pytest.mark.cluster
def test_a_slow_host_is_marked():
    ended = on_hosts(3, setup={3: "tc qdisc add dev eth0 root tbf rate 8mbit burst 16k latency 200ms"}).expect(0)
    assert any("host3" in one["hosts"] for one in findings(ended, "links", "warning")), ended
    from_slow = [link["bytes_per_second"] for link in ended.result["links"] if link["from"] == "host3"]
    assert len(from_slow) == 2
    assert max(from_slow) < 1.5e6


@pytest.mark.parametrize(
    ("setting", "ranks", "level", "expected"),
    [
        ("CUDA_VISIBLE_DEVICES=0,1,2", None, "warning", "no peer access from GPU 0 to 2, 1 to 2, 2 to 0, 2 to 1;"),
        ("CUDA_VISIBLE_DEVICES=1,0", None, "ok", "peer access between all visible GPUs"),
        ("CUDA_VISIBLE_DEVICES=2", None, "ok", "Stand-in at 0000:02:00.0; driver for CUDA 12.4, with CUDA_VISIBLE"),
        ("CUDA_VISIBLE_DEVICES=2", 2, "warning", "2 ranks see 1 GPU between them"),
        ("CUDA_VISIBLE_DEVICES=", None, "warning", "no GPU is visible, with CUDA_VISIBLE_DEVICES="),
        ("STAND_IN_CUDA_ERROR=803", None, "warning", "error 803 (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ("STAND_IN_CUDA_ERROR=12345", None, "warning", "error 12345 (unknown)"),
    ],
)
def test_gpus_through_a_stand_in_driver(setting, ranks, level, expected):
    name, value = setting.split("=")
    ended = lockstep("doctor --json", ranks=ranks, env={"LD_LIBRARY_PATH": str(BIN / "stand-in-cuda"), name: value})
    assert any(expected in message for message in messages(ended.expect(0), "gpus", level)), ended

"""Networks that break by halves, frozen launchers, and clusters as sites configure them."""

import re
from pathlib import Path

import pytest

from harness import BIN, LOCKSTEP, launch, lockstep, train
from scenarios import scenario

pytestmark = pytest.mark.cluster

JOB = "--device cpu --threads 1 --reproducible --model 16,relu,1"
THREE = "--hosts host1,host2,host3"
HELPERS = rf"""
train() {{ start $1 -- ./noted $LOCKSTEP train --json {JOB} --out run --checkpoint-every 50 --keep 2 ${{@:2}}; }}
endless() {{ train "$1" --steps 999999999 --timeout $2; await trains log; }}
stop_after_restart() {{ await attempt_trains 1; kill -TERM $job; finish; }}
INPUT="type filter hook input priority 0; iifname eth0"
drop() {{ $ON_HOST $1 "nft 'table ip wall {{ chain in {{ $INPUT $2 drop; }}; }}'"; }}
"""


def play(script, hosts=3):
    return scenario(HELPERS + script, hosts=hosts)


def survived_one(ended, ranks):
    """The failure, after which the job resumed with the right bits."""
    result = ended.expect(75).result
    assert (result["restarts"], result["ranks"]) == (1, ranks), ended
    assert result["weights_hash"] == train(JOB, "--steps", result["steps"])["weights_hash"]
    assert re.search(r"the restart lost [\d,]+ steps?", ended.stderr)
    return result["failures_survived"][0]


def culprits(failure):
    return [(culprit["rank"], culprit["host"]) for culprit in failure["culprits"]]


def test_a_deaf_host_is_named_and_left_out():
    ended = play(f'endless "{THREE}" 3; drop host2 ""; stop_after_restart')
    failure = survived_one(ended, 2)
    assert culprits(failure) == [(1, "host2")]
    assert re.search(r"could not be reached from other hosts for [34]", failure["message"])


def test_a_broken_pair_is_named_and_one_end_left_out():
    ended = play(f'endless "{THREE}" 3; drop host2 "ip saddr 10.77.0.3"; stop_after_restart')
    failure = survived_one(ended, 2)
    assert (failure["kind"], culprits(failure)) == ("network", [(1, "host2"), (2, "host3")])
    assert "leaving out hosts: host3 is in cooldown for" in ended.stderr


def test_a_link_that_is_down_for_less_than_the_timeout_ends_nothing():
    """TCP tries again after 6.4 s and 12.8 s."""
    ended = play(
        f"""endless "{THREE}" 10; drop host2 ""; sleep 6.8; $ON_HOST host2 nft delete table ip wall
        advances run; kill -TERM $job; finish"""
    )
    assert ended.expect(75).result["restarts"] == 0


def test_a_frozen_rank_and_a_killed_one_are_both_named():
    ended = play(f'endless "{THREE}" 5; kill -STOP $(cat pid1); sleep 2; kill -KILL $(cat pid2); stop_after_restart')
    assert culprits(survived_one(ended, 3)) == [(1, "host2"), (2, "host3")]


def test_the_signal_that_killed_a_rank_is_named():
    ended = play('endless "-n 2" 3; kill -KILL $(cat pid1); stop_after_restart', hosts=1)
    survived_one(ended, 2)
    assert "rank 1 on host1 died of SIGKILL" in ended.stderr


def test_a_frozen_daemon_is_named():
    ended = play(
        f"""train "{THREE} --max-restarts 0" --steps 999999999 --timeout 2; await trains log
        daemon=$(cut -d ' ' -f 4 /proc/$(cat pid1)/stat); echo $daemon >daemon; kill -STOP $daemon
        kill -USR1 $(cat pid0); finish"""
    )
    failure = ended.expect(3).result["failure"]
    assert f"rted (process {Path('daemon').read_text().strip()}) on host2 is frozen" in failure["message"]


def test_a_frozen_mpirun_is_named():
    ended = play(
        """endless "-n 2 --max-restarts 0" 1; cut -d ' ' -f 4 /proc/$(cat pid0)/stat >mpirun; kill -STOP $(cat mpirun)
        finish""",
        hosts=1,
    )
    failure = ended.expect(3).result["failure"]
    assert f"mpirun (process {Path('mpirun').read_text().strip()}) on host1 is frozen" in failure["message"]
    assert failure["culprits"] == []


@pytest.mark.parametrize("target", ["$job", "$(cat pid0)"])
def test_a_stop_request_during_start_up_stops_the_job(target):
    ended = play(
        f"""printf '#!/bin/sh\n[ $OMPI_COMM_WORLD_RANK = 0 ] || sleep 100\nexec "$@"\n' >late; chmod +x late
        start -n 2 -- ./noted ./late $LOCKSTEP train --json --out run; await test -s pid0; await is_watched $(cat pid0)
        kill -TERM {target}; within_10_s finish""",
        hosts=1,
    )
    assert ended.expect(3).result["restarts"] == 0


def test_a_host_without_the_working_folder_does_not_write_at_home():
    ended = play(
        """mkdir home outer outer/inner; export HOME=$PWD/home; top=$PWD; sed -i "s|>calls|>$top/calls|" remote
        $ON_HOST host2 mount -t tmpfs empty $top/outer; cd outer/inner
        $LOCKSTEP run --hosts host2:2 -- train --json --out run || code=$?""",
        hosts=2,
    )
    assert "host2 lacks the working folder" in ended.expect(2).result["failure"]["message"]
    assert not Path("home/run").exists()


def test_hosts_with_one_name_are_refused():
    ended = play("$ON_HOST host2 hostname host1; start --hosts host1:2,host2:2 -- train --json; finish", hosts=2)
    assert "both have the host name host1" in ended.expect(2).result["failure"]["message"]


def test_the_doctor_finds_an_mtu_that_the_switch_lacks():
    doctor = "sh -c 'ip link set eth0 mtu 9000; exec $0 doctor $1' $LOCKSTEP --json"
    message = play(f"start --hosts host1,host2 -- {doctor}; finish", hosts=2).expect(3).result["failure"]["message"]
    assert "and large ones do not; the MTU is 9000 on host1 and 9000 on host2" in message


def test_the_doctor_finds_an_mtu_with_which_no_rank_starts():
    jumbo = "for host in host1 host2; do $ON_HOST $host ip link set eth0 mtu 9000; done"
    ended = play(f"{jumbo}; start --hosts host1,host2 -- doctor --json --startup-timeout 3; finish", hosts=2)
    failure = ended.expect(3).result["failure"]
    assert (failure["kind"], culprits(failure)) == ("network", [(1, "host2")])
    assert "from host1 to host2, and large ones do not; the MTU is 9000" in failure["message"]


def test_training_asks_for_no_more_threads_than_it_uses():
    shim = {"LD_PRELOAD": str(BIN / "fault-shim.so"), "FAULT_NO_THREADS": "1"}
    lockstep("train --steps 5", env=shim).expect(0)
    assert launch(BIN / "own-loop", env=shim).code != 0  # A program may call MPI itself, from any thread.


@pytest.mark.parametrize("components", ["ucx", "^sm"])
def test_an_mpi_without_shared_windows_falls_back(components):
    ended = launch(LOCKSTEP, "train --json --steps 5", ranks=2, env={"OMPI_MCA_osc": components}).expect(0)
    assert "has no shared windows, so all ranks reduce through plain MPI" in ended.stderr


def test_a_very_wide_table_and_a_very_deep_model_are_no_alarm():
    columns = range(99_000)
    rows = [",".join(f"c{i}" for i in columns), *(",".join(str((i + row) % 2) for i in columns) for row in range(8))]
    Path("wide.csv").write_text("\n".join(rows))
    lockstep("train --data wide.csv --model 4,1 --steps 2 --timeout 2", ranks=2).expect(0)
    for steps in (2, 4):
        deep = train("--model", "4,relu," * 3500 + "1", "--timeout 2 --out deep --steps", steps, ranks=2)
    assert deep["resumed_from_step"] == 2

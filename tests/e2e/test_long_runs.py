"""What a job meets in a month: many faults, outages, and changes around it. `lockstep run` carries it through."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from files import classification, make_folder
from harness import train
from scenarios import scenario

pytestmark = pytest.mark.cluster

JOB = "--device cpu --threads 1 --reproducible --model 16,relu,dropout:0.2,auto"
TRAIN = f"./noted $LOCKSTEP train --json {JOB} --out run --timeout 2 --steps 999999999 --eval-every 0"
ENDLESS = f"{TRAIN} --checkpoint-every 300ms"
STOP = "kill -TERM $job; finish"


def expect_calm_bits(result, *options):
    assert result["weights_hash"] == train(JOB, "--no-save --steps", result["steps"], options)["weights_hash"]


def test_faults_with_checkpoints_between_them_do_not_end_the_job():
    ended = scenario(
        f"""start -n 2 --max-restarts 1 -- {ENDLESS}; await saved
        for n in 1 2 3 4; do kill -KILL $(cat pid1); await saves_after "restart $n, on 2 ranks"; done; {STOP}"""
    )
    result = ended.expect(75).result
    assert result["restarts"] == 4
    assert 0 < result["goodput"] < 0.8
    expect_calm_bits(result)


def test_faults_without_a_checkpoint_between_them_do():
    ended = scenario(
        f"""start -n 1 --max-restarts 1 -- {TRAIN} --checkpoint-every 0; await trains log; kill -KILL $(cat pid0)
        await attempt_trains 1; kill -KILL $(cat pid0); finish"""
    )
    assert "giving up after 1 restart without a new checkpoint" in ended.expect(3).stderr


@pytest.mark.parametrize("min_ranks", [1, 4])
def test_the_hosts_are_taken_back_after_the_switch_was_down(min_ranks):
    meanwhile = "await status_is waiting" if min_ranks == 4 else "await saves_after 'restart 1, on 1 rank'"
    ended = scenario(
        f"""ports() {{ for k in 1 2 3 4; do nsenter -t 1 -n ip link set port$k $1; done; }}
        start --hosts host1,host2,host3,host4 --min-ranks {min_ranks} -- {ENDLESS}; await saved
        ports nomaster; sleep 14 & outage=$!; {meanwhile}; wait $outage; ports 'master switch'
        await saves_after 'on 4 ranks'; {STOP}""",
        hosts=4,
    )
    result = ended.expect(75).result
    assert (result["ranks"], result["restarts"]) == (4, 1)
    expect_calm_bits(result)


def test_a_host_at_fault_again_rests_and_then_joins_with_no_step_lost():
    ended = scenario(
        f"""start --hosts host1,host2 -- {ENDLESS}; await saved; kill -KILL $(cat pid1)
        await saves_after 'restart 1, on 2 ranks'; kill -STOP $(cat pid1)
        await saves_after 'restart 2, on 1 rank'; await saves_after 'continuing on 2 ranks'; {STOP}""",
        hosts=2,
    )
    result = ended.expect(75).result
    assert [failure["kind"] for failure in result["failures_survived"]] == ["silent", "silent"]
    assert "host2 is in cooldown for 10 s" in ended.stderr
    assert f"the hosts change at step {result['resumed_from_step']}:" in ended.stderr
    expect_calm_bits(result)


def test_a_spare_host_without_the_checkpoint_waits_for_the_host_that_has_it():
    ended = scenario(
        f"""start -n 1 --hosts host2:1,host3:1 -- {ENDLESS}; await status_is 'running.,.step.:[1-9]'
        $ON_HOST host2 ip link set eth0 down; await says 'which these hosts lack'; $ON_HOST host2 ip link set eth0 up
        await says 'resuming from'; {STOP}""",
        hosts=3,
        private=["run"],
    )
    assert ended.expect(75).result["resumed_from_step"] > 0


def test_a_host_that_is_down_at_the_launch_is_left_out_before_the_timeout():
    ended = scenario(
        f"""$ON_HOST host2 ip link set eth0 down; start --hosts host1,host2 -- {ENDLESS} --startup-timeout 25
        SECONDS=0; await saved; [ $SECONDS -lt 20 ]; {STOP}""",
        hosts=2,
    )
    assert "host2 cannot be reached" in ended.expect(75).stderr


def test_the_time_limit_ends_a_wait_for_hosts():
    ended = scenario(
        f"""start --hosts host1,host2 --min-ranks 2 -- {ENDLESS} --time-limit 15s; await saved
        $ON_HOST host2 ip link set eth0 down; finish""",
        hosts=2,
    )
    assert "waiting up to" in ended.expect(75).stderr


def test_a_stop_does_not_wait_for_a_probe_that_hangs():
    """A fault at start-up has all hosts probed, each for up to a sixth of the start-up's timeout."""
    Path("dies").write_text(
        """[ $OMPI_COMM_WORLD_RANK = 0 ] && exec "$@"
        printf '#!/bin/sh\\ntouch probing; exec sleep 999\\n' >remote; kill -KILL $$"""
    )
    ended = scenario(
        f"""start --hosts host1,host2 -- sh dies {ENDLESS} --startup-timeout 6m; await says 'rank 1'
        await test -e probing; kill -INT $job; within_10_s finish""",
        hosts=2,
    )
    assert ended.expect(3).result["restarts"] == 0


def save_rows(name, rows, seed=0):
    x, y = classification(rows, seed=seed)
    np.savetxt(name, np.column_stack([x, y]), delimiter=",", fmt="%g")


@pytest.mark.parametrize(("victim", "data"), [(0, "part-0.csv"), (1, "part-{rank}.csv")], ids=["launcher", "shard"])
def test_a_host_that_the_job_needs_never_rests(victim, data):
    for rank in range(2):
        save_rows(f"part-{rank}.csv", 50, rank)
    ended = scenario(
        f"""start --hosts host1,host2 -- {ENDLESS.replace("--reproducible", "")} --data {data}; await saved
        for n in 1 2 3; do kill -KILL $(cat pid{victim}); await saves_after "restart $n, on 2 ranks"; done
        {STOP}; test -e run/result.json""",
        hosts=2,
        private=["run"],
    )
    assert ended.expect(75).result["ranks"] == 2


def test_an_early_kill_loses_seconds_by_default():
    ended = scenario(
        f"""start -n 2 -- {TRAIN}; await trains log; within_10_s await saved
        kill -KILL $(cat pid1); await attempt_trains 1; {STOP}"""
    )
    assert ended.expect(75).result["resumed_from_step"] > 0


def test_a_restart_waits_for_memory_that_is_still_held():
    """/proc/meminfo shows a host that is full from the freeze on, until the restart has been refused."""
    ended = scenario(
        f"""cp /proc/meminfo plenty; cp plenty meminfo; mount --bind meminfo /proc/meminfo
        start -n 2 -- {ENDLESS}; await saved
        sed 's/MemAvailable.*/MemAvailable: 16 kB/' plenty >meminfo; kill -STOP $(cat pid1)
        await says 'waiting up to'; cat plenty >meminfo; await saves_after 'restart 2, on 2 ranks'; {STOP}"""
    )
    assert "not enough memory" in ended.expect(75).stderr
    expect_calm_bits(ended.result)


def test_a_job_that_fills_its_memory_restarts_only_once_the_frozen_rank_is_gone():
    ended = scenario(
        f"""{TRAIN} --dry-run >plan 2>&1; limit=$(grep -o 'planned_bytes":[0-9]*' plan | tr -dc 0-9)
        start -n 2 -- {ENDLESS} --memory-limit $((limit * 3 / 2)); await saved; frozen=$(cat pid1); kill -STOP $frozen
        await says 'restart 1,'; if [ -e /proc/$frozen ]; then exit 98; fi; await saves_after 'restart 1,'; {STOP}"""
    )
    assert ended.expect(75).result["restarts"] == 1


@pytest.mark.parametrize(
    ("data", "addition"),
    [
        pytest.param("pets", "cp -r pets/cat pets/ant; cp pets/cat/0.png pets/dog/new.png", marks=pytest.mark.images),
        ("'part-*.csv'", "cp part-0.csv part-1.csv"),
    ],
)
def test_a_run_keeps_the_files_that_it_began_with(data, addition):
    make_folder()
    save_rows("part-0.csv", 50)
    ended = scenario(
        f"""start -n 2 -- {ENDLESS} --data {data} --model flatten,auto; await saved; {addition}; kill -KILL $(cat pid1)
        await saves_after 'restart 1,'; {STOP}"""
    )
    assert "the run keeps the files that it began with" in ended.expect(75).stderr


def test_another_job_is_refused_the_folder_between_two_attempts():
    ended = scenario(
        f"""start --hosts host1,host2 --min-ranks 2 -- {ENDLESS}; await saved; $ON_HOST host2 ip link set eth0 down
        await status_is waiting; await flock -n run/.lock true; echo $job >first
        $LOCKSTEP train --json --out run --steps 999999999 >second || true; {STOP}""",
        hosts=2,
    )
    assert Path(f"run/checkpoint-{ended.expect(75).result['steps']}.safetensors").exists()
    message = json.loads(Path("second").read_text())["failure"]["message"]
    assert f"another job is using run (process {Path('first').read_text().strip()} on host1)" in message


def test_a_run_that_comes_back_from_another_host_says_where_it_lies():
    job = "start --hosts host1,host2 -- train --json --steps 5 --out disk/run; finish"
    ended = scenario(f"{job} >/dev/null 2>&1; rm -r disk/run; {job}", hosts=2, private=["disk"])
    assert re.search("comes from disk/run on host2. To start afresh, remove that folder on", ended.expect(0).stderr)


def test_a_job_away_from_the_launcher_says_where_its_result_is():
    ended = scenario("start --hosts host2 -- train --steps 5 --out disk/run; finish", hosts=2, private=["disk"])
    assert "disk/run is on host2, and not on this host" in ended.expect(0).stderr


@pytest.mark.parametrize("launcher", ["", "mpirun --oversubscribe -n 2", "$LOCKSTEP run -n 2 --"])
def test_the_ranks_of_one_host_listen_only_on_the_loopback(launcher):
    ended = scenario(f"{launcher} {ENDLESS} >result 2>log & await trains log; ss -lntupH")
    sockets = [line for line in ended.expect(0).stdout.splitlines() if '"lockstep"' in line]
    assert {line.split()[4].rpartition(":")[0] for line in sockets} == ({"127.0.0.1"} if launcher else set())

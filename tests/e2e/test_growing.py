"""Hosts that join a running job, or leave it, through its hostfile."""

import re

import pytest

from common import slowed
from files import classification, save_npy
from harness import train
from scenarios import scenario

pytestmark = pytest.mark.cluster

JOB = "--device cpu --threads 1 --reproducible --model 16,relu,auto"
ENDLESS = f"train --json {JOB} --out run --timeout 2 --steps 999999999 --eval-every 0 --checkpoint-every 300ms"
START = "echo host1 >hosts; start --hostfile hosts"
STOP = "kill -TERM $job; finish"


def test_hosts_join_and_leave_at_a_checkpoint():
    ended = scenario(
        f"""{START} -- {ENDLESS}; await saved; printf 'host2 slots=2\\nhost3\\n' >>hosts
        await saves_after 'continuing on 4 ranks'; echo 'host 4' >>hosts; await says 'the hosts stay as they are'
        printf 'host1\\nhost3\\n' >hosts; await saves_after 'continuing on 2 ranks'; {STOP}""",
        hosts=3,
        private=["run"],
    )
    result = ended.expect(75).result
    assert (result["ranks"], result["restarts"]) == (2, 0)
    assert re.findall(r"change at step (\d+)", ended.stderr) == re.findall(r"from run/checkpoint-(\d+)", ended.stderr)
    assert result["weights_hash"] == train(JOB, "--steps", result["steps"])["weights_hash"]


@pytest.mark.parametrize(
    ("before", "after", "options"), [("host1", "host2", ""), ("host1 host2 host3", "host1", "--sharding full")]
)
def test_hosts_with_private_disks_hand_the_checkpoint_over(before, after, options):
    ended = scenario(
        f"""printf '%s\\n' {before} >hosts; start --hostfile hosts -- {ENDLESS} {options}
        await saved; echo {after} >hosts
        await says 'continuing on 1 rank'; await sh -c "sed -n '/continuing on 1 rank/,\\$p' log | grep -q 'saving in'"
        {STOP}""",
        hosts=3,
        private=["run"],
    )
    result = ended.expect(75).result
    assert (result["ranks"], result["restarts"]) == (1, 0)
    assert re.findall(r"change at step (\d+)", ended.stderr) == re.findall(r"from run/checkpoint-(\d+)", ended.stderr)


def test_a_host_that_cannot_leave_is_named():
    ended = scenario(
        f"""printf 'host1\\nhost2\\n' >hosts; start --hostfile hosts --min-ranks 2 -- {ENDLESS}; await saved
        echo host1 >hosts; await says 'no longer lists host2'; {STOP}""",
        hosts=2,
    )
    assert ended.expect(75).result["ranks"] == 2


@pytest.mark.parametrize("lacking", ["data/train-x.npy", "bin/lockstep"])
def test_a_host_stays_out_until_it_has_the_data_and_the_program(lacking):
    save_npy(*classification(50))
    fill = "cp train-?.npy $PWD/data; ln -sf $LOCKSTEP $PWD/bin"
    ended = scenario(
        f"""{fill}; $ON_HOST host2 "{fill}; rm $PWD/{lacking}"
        {START} -- bin/lockstep {ENDLESS} --data data/train-x.npy --labels data/train-y.npy
        await saved; echo host2 >>hosts; await says 'leaving out host2, which lacks .*{lacking}'
        $ON_HOST host2 "{fill}"; await saves_after 'continuing on 2 ranks'; {STOP}""",
        hosts=2,
        private=["data", "bin"],
    )
    assert ended.expect(75).result["restarts"] == 0


def test_a_host_with_other_data_is_tried_and_costs_no_step():
    ended = scenario(
        f"""printf 'a,y\\n1,0\\n2,1\\n' >data/t.csv; $ON_HOST host2 "printf 'a,y\\n1,0\\n3,1\\n' >$PWD/data/t.csv"
        {START} -- {ENDLESS} --data data/t.csv; await saved; echo host2 >>hosts
        await saves_after 'restart 1, on 1 rank'; {STOP}""",
        hosts=2,
        private=["data"],
    )
    result = ended.expect(75).result
    assert [failure["kind"] for failure in result["failures_survived"]] == ["mismatch"]
    assert f"the hosts change at step {result['resumed_from_step']}:" in ended.stderr


def test_balance_starts_from_what_it_knew():
    slow = " ".join([*slowed(20, 1), "$LOCKSTEP"])
    job = "train --json --out run --steps 999999999 --eval-every 0 --checkpoint-every 300ms --threads 1 --balance"
    ended = scenario(
        f"""printf 'host1\\nhost2\\n' >hosts
        start --hostfile hosts -- {slow} {job} --model 512,relu,512,relu,1 --batch-size 512
        await says 'balance: from step'; echo host3 >>hosts; await saves_after 'continuing on 3 ranks'; {STOP}""",
        hosts=3,
    )
    slices = re.search(r"measured earlier, the ranks' slices are (\d+), (\d+), (\d+)", ended.expect(75).stderr)
    fast, slow, new = map(int, slices.groups())
    assert fast > new > slow

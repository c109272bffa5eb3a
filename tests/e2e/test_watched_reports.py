"""Every hang of a script gets a report that shows its cause, with nothing set but LOCKSTEP_WATCH and the timeout."""

import re

import pytest

from faults import scenarios
from watched import AFTER_JOINING, PYTHON, SCRIPTS, Script, line_of, until_reported

pytestmark = [pytest.mark.cluster, pytest.mark.pytorch, pytest.mark.timeout(900), pytest.mark.usefixtures("package")]

HANGING = SCRIPTS / "hanging_job.py"
MOCK = SCRIPTS / "nccl_mock_job.py"
IN_THE_WORKER = r"DataLoader's worker.*\n(.*\n)*? +" + line_of("lock.acquire()  # In the worker.", HANGING)

SHOWN = {
    "wait-for-a-stale-lock": ["no rank has moved for", line_of('FileBaton("lock").wait()', HANGING), "delete the file"],
    "fork-with-a-lock 01": ["no rank has moved for", IN_THE_WORKER],
    "fork-with-a-lock 1": ["rank 1 on host2 kept rank 0 waiting", IN_THE_WORKER, "multiprocessing_context"],
    "leave-a-thread": ["rank 1 on host2 did not exit", "The thread 'uploader' on rank 1"],
    "clean-up-with-a-barrier": [r"being handled on rank 1:\n(.*\n)+ +FileNotFoundError", "Mend the exception"],
    "differ-long-before-waiting": ["different collectives, at #1 of"],
    "sleep-beside-a-wait": ["rank 1 on host2 kept rank 0 waiting"],
    "gather-other-sizes": ["tensors differ in size", "Pad those that differ"],
    "generate-for-longer": ["tensors differ in size", "generation"],
    "differ-inside-a-library": [r"trainer/loop.py:3 in fit\n +trainer/loop.py:1 in log", "trainer/loop.py:4 in fit"],
    "hold-the-gil": [
        "rank 1 on host2 kept rank 0 waiting",
        "1 +holds the GIL.* " + line_of('re.fullmatch("(x*)*y", "x" * 100)', HANGING),
        "0 +waiting.* #13 barrier",
    ],
}


def hanging(arguments, launcher="by-hand", ranks=2, **settings):
    return Script(launcher, arguments, HANGING, ranks=ranks, **{"meanwhile": until_reported()} | settings)


@scenarios(*map(hanging, SHOWN))
def test_the_report_shows_the_cause(outcome, scenario):
    outcome.reported(*SHOWN[scenario.arguments])


@scenarios(*(hanging("leave-a-parameter-unused", launcher, meanwhile="") for launcher in ("by-hand", "run")))
def test_a_rank_that_outlives_an_abort_shows_both_lines_and_the_cure(outcome):
    assert outcome.lines("error: the ranks' tensors differ in size"), outcome.run
    for shown in ("in leave_a_parameter_unused: model(2 - rank).backward()", "In backward, DDP waits"):
        assert shown in outcome.run.stderr, outcome.run
    assert line_of("dist.all_reduce(torch.ones(1))", HANGING) in outcome.run.stderr, outcome.run


@scenarios(hanging("spawn-ranks-that-differ", "one-torchrun", ranks=1))
def test_ranks_that_are_spawned_under_a_launcher_are_watched(outcome):
    outcome.reported("different collectives, at #1 of")


@scenarios(hanging("spawn-a-rank-that-raises", "python", meanwhile=""))
def test_a_spawned_ranks_exception_is_shown_whichever_rank_exits_first(outcome):
    outcome.reported("rank 1.*", "LookupError: the real cause")


@scenarios(hanging("wait-for-a-stale-lock", env={"MASTER_ADDR": "host3"}, meanwhile="await grep -q listens log"))
def test_an_address_that_nobody_listens_on_is_named(outcome):
    assert outcome.lines("warning: nothing listens at host3:29500"), outcome.run


@scenarios(hanging("be-busy", meanwhile=""))
def test_a_busy_job_gets_no_report(outcome):
    outcome.succeeded()
    # On a busy machine PyTorch can take seconds to exit, which rightly draws a warning.
    assert all("the script has ended" in line for line in outcome.lines(AFTER_JOINING)), outcome.run


OVER_NCCL = {
    "coalesces": ["no rank has moved"],
    "receives-in-a-circle": ["waited for each other.*'recv' with rank 1 on rank 0"],
    "is-late-for-the-first": ["rank 1 on host2 kept rank 0 waiting"],
    "differs": [
        "different collectives.*'all_reduce' of 8 float on rank 0",
        "GPU waits in the collective from "
        + line_of('enqueue("broadcast" if rank else "all_reduce", 1, done=False)', MOCK),
    ],
    "has-a-stuck-kernel": ["none has finished it", "a GPU may be stuck"],
}


@scenarios(*(Script("run", name, MOCK, ranks=2) for name in OVER_NCCL))
def test_over_nccl_a_wait_is_reported_and_never_ended(outcome, scenario):
    outcome.succeeded()
    outcome.reported(*OVER_NCCL[scenario.arguments])


STATUS = f"{PYTHON} -m lockstep status"
# It changes its user only once it has loaded the package, which that user may not be able to read.
AS_NOBODY = f"{PYTHON} -c 'import os, lockstep.__main__ as m; os.setuid(65534); exit(m._status())'"
ASKS = f"""await test -e fault; sleep 3; $ON_HOST host2 "{STATUS}" >status; {AS_NOBODY} >stranger 2>&1
name=$(grep -om1 'lockstep-status.*' /proc/net/unix)
{PYTHON} -c 'import os, socket, sys; os.setuid(65534); s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
s.connect("\\0" + sys.argv[1]); print(s.recv(9999))' $name >answer; wait $job"""


@scenarios(
    *(
        Script(launcher, "sleeps 0 12", limits={"timeout": 60}, ranks=2, meanwhile=ASKS)
        for launcher in ("run", "by-hand")
    )
)
def test_status_shows_a_running_job_to_its_user_alone(outcome):
    outcome.succeeded()
    status = (outcome.folder / "status").read_text()
    assert status.startswith("lockstep: rank 0 on host1 kept rank 1 waiting in 'all_reduce'"), status
    assert re.search(r"Python on rank 0:\n.*\n.* in misbehave: time.sleep\(SECONDS\)", status), status
    assert "you have no watched job" in (outcome.folder / "stranger").read_text()
    assert (outcome.folder / "answer").read_text() == "b''\n"

"""Runs a job inside tests/test-cluster, disturbs it, and prints as JSON what became of it.

It works in the current folder, where each rank must write its process id to pid.RANK. The fault tests and the soak
share it.
"""

import argparse
import json
import os
import re
import subprocess
import time
from pathlib import Path

LAUNCHER = ("mpirun", "orted", "prterun", "prted", "sh")  # Open MPI 5 starts prted in a shell that stays.
SECONDS_TO_END = 12  # That ranks get after a report, and mpirun after its ranks.


def living_processes():
    """The cluster has a process namespace of its own, so these are all ours."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, rest = stat.read_text().rsplit(") ", 1)
        except OSError:
            continue
        if rest[0] not in "ZX":
            found[int(stat.parent.name)] = name.split("(", 1)[1]
    return found


def rank_pids():
    return {int(text) for file in Path().glob("pid.*") if (text := file.read_text())}


def observe(options):
    before = living_processes()
    with Path("stdout").open("w") as out, Path("stderr").open("w") as err:
        job = subprocess.Popen(options.command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    deadline = time.time() + options.limit
    action = reported_at = ended_at = None
    while time.time() < deadline:
        time.sleep(0.03)
        said, pids = Path("stderr").read_text(errors="replace"), rank_pids()
        started = len(pids) == options.ranks
        if options.action and not action and started and options.cue in said:
            action = subprocess.Popen(["sh", "-ec", options.action], stdout=subprocess.DEVNULL)
        if not reported_at and re.search(r"^[ \0]?(lockstep: )?error: ", said, re.MULTILINE):
            reported_at = time.time()
            deadline = reported_at + SECONDS_TO_END
        if not ended_at and (job.poll() is not None or started) and not any(Path(f"/proc/{p}").exists() for p in pids):
            ended_at = time.time()
            deadline = ended_at + SECONDS_TO_END
        has_result = Path("stdout").read_text(errors="replace").endswith("\n")
        if ended_at and ((options.launcher_hangs and has_result) or living_processes().keys() <= before.keys()):
            break
    if options.launcher_hangs:
        time.sleep(0.3)  # For it to pass on the last words.
    left = [name for pid, name in living_processes().items() if pid not in before]
    return {
        "code": job.poll(),
        "stdout": Path("stdout").read_text(errors="replace"),
        "stderr": Path("stderr").read_text(errors="replace"),
        "left": [name for name in left if not (options.launcher_hangs and name in LAUNCHER)],
        "action_code": action.poll() if action else None,
        "reported_at": reported_at,
        "ended_at": ended_at,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--limit", type=float, default=45, help="seconds")
    parser.add_argument("--setup", default="", help="shell commands to run first")
    parser.add_argument("--action", default="", help="shell commands to run once all ranks have started")
    parser.add_argument("--cue", default="", help="and once the job has said this")
    parser.add_argument("--launcher-hangs", action="store_true", help="wait only for the ranks")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if "ON_HOST" not in os.environ:
        parser.error("run this inside tests/test-cluster")
    subprocess.run(["sh", "-ec", options.setup], check=True, timeout=30)
    print(json.dumps(observe(options)))


if __name__ == "__main__":
    main()

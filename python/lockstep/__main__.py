"""python -m lockstep status"""

import argparse
import re
import sys
from pathlib import Path

from lockstep import _local

_SECONDS_TO_ANSWER = 3


def _status() -> int:
    """Asks one watchdog of each job on this host, which asks the job's other ranks."""
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    answered: set[str] = set()
    silent = []
    for name, pid in sorted(set(re.findall(r"@(lockstep-status\.(\d+)\.[0-9a-f]+)$", sockets, re.MULTILINE))):
        answer = None if pid in answered else _local.ask(name, _SECONDS_TO_ANSWER)
        if answer == "":
            silent.append(pid)
        elif answer:
            pids, _, report = answer.partition("\n")
            answered |= {pid, *pids.split()}
            print("lockstep:", re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", report))
    for pid in silent:
        if pid not in answered:
            print(f"lockstep: process {pid} is watched, but does not answer; it may be frozen", file=sys.stderr)
    if not answered and not silent:
        print("lockstep: you have no watched job on this host; start one with LOCKSTEP_WATCH=1", file=sys.stderr)
    return 0 if answered else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lockstep", description="Tells a distributed job why it hangs.")
    parser.add_argument("command", choices=["status"], help="show where the ranks of your jobs on this host are now")
    parser.parse_args()
    return _status()


if __name__ == "__main__":
    sys.exit(main())

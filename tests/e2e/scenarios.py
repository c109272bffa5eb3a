"""Shell scripts that start `lockstep run` as a shell's job, in a test cluster, and then disturb it."""

from pathlib import Path

from harness import LOCKSTEP, run

# What each scenario can use. It runs in a test cluster, so it sees and signals no processes but its own.
PRELUDE = r"""
set -eu
cd "$PWD" # Into this host's own mounts.
# As with ssh, the processes on other hosts do not descend from mpirun.
mkfifo calls
(while read -r host command; do $ON_HOST "$host" "$command" & done) <>calls >/dev/null 2>&1 &
printf '#!/bin/sh\nprintf "%%s\\n" "$*" >calls\n' >remote
printf '#!/bin/sh\necho $$ >pid$OMPI_COMM_WORLD_RANK\nexec "$@"\n' >noted
chmod +x remote noted
export OMPI_MCA_plm_rsh_agent=$PWD/remote PRTE_MCA_plm_ssh_agent=$PWD/remote
unset OMPI_MCA_plm_rsh_no_tree_spawn PRTE_MCA_plm_ssh_no_tree_spawn

await() { for _ in $(seq 300); do "$@" && return; sleep 0.1; done; echo "never: $*" >&2; cat log >&2; exit 99; }
state() { cut -d ' ' -f 3 "/proc/$1/stat"; }
is_stopped() { [ "$(state "$1")" = T ]; }
living() { cat /proc/[0-9]*/stat 2>/dev/null | grep -E "\(($1)\) [^Z]" || true; }
gone() { [ -z "$(living "${1:-lockstep|mpirun|mpirun-keeper|orted|prted|prterun}")" ]; }
within_10_s() { local since=$SECONDS; "$@"; [ $((SECONDS - since)) -le 10 ]; }
# The digit tells a step's line from "lockstep: loss:", which comes before training.
trains() { grep -q ' step [0-9].* loss' "$@"; }
attempt_trains() { sed -n "/restart $1, on/,\$p" log | trains; }
saved() { ls run/checkpoint-* >/dev/null 2>&1; }
# Whether metrics.jsonl of that run's folder gains lines from now on.
advances() { local lines; lines=$(wc -l <"$1/metrics.jsonl"); await has_more_lines "$1/metrics.jsonl" "$lines"; }
has_more_lines() { [ "$(wc -l <"$1")" -gt "$2" ]; }
# A rank starts its watchdog once its signal handlers are set.
is_watched() { grep -qx watchdog /proc/"$1"/task/*/comm; }
says() { grep -q -- "$*" log; }
status_is() { "$LOCKSTEP" status run --json 2>/dev/null | grep -q "^{.state.:.$1"; }
# Whether the attempt that followed the last such line has trained, and saved a checkpoint.
saves_after() {
  local from newest
  says "$*" || return
  from=$(tac log | sed "/$*/q" | sed -n 's/.*resuming from run.checkpoint-\([0-9]*\).*/\1/p' | head -1)
  newest=$(ls run | sed -n 's/^checkpoint-\([0-9]*\).safetensors$/\1/p' | sort -n | tail -1)
  [ -n "$from" ] && [ "${newest:-0}" -gt "$from" ] && sleep 0.2
}
# As a shell's job, with a group of its own, and with the signals that a terminal sends.
start() { set -m; env --default-signal "$LOCKSTEP" run "$@" >result 2>log & job=$!; set +m; }
start_training() {
  start $1 -- ./noted "$LOCKSTEP" train --json --steps 1000000000 --eval-every 0 --timeout "${2:-2}"
  await trains log
}
finish() { wait $job && code=0 || code=$?; cat result; cat log >&2; }
"""


def scenario(script, hosts=1, env=None, private=()):
    """Each host has an empty folder of its own for each name in `private`."""
    Path("scenario").write_text(f"{PRELUDE}\n{script}\nexit ${{code:-0}}\n")
    for name in private:
        Path(name).mkdir(exist_ok=True)
    settings = {"LOCKSTEP": str(LOCKSTEP), "PRIVATE_DIRS": " ".join(str(Path(name).resolve()) for name in private)}
    return run("bash scenario", hosts=hosts, env=settings | (env or {}), limit_s=120)

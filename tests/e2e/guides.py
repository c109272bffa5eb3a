"""Follows a guide in docs/guides/ as a reader would.

A guide's `sh` blocks run in order, in one shell. Each line of the `text` block after one must be in its output, where
a number stands for any number, and `...` for any text. A comment on the line before a block changes that:

    <!-- test: skip -->       The block needs a program that is not ours, and is not run.
    <!-- test: exit 75 -->    The block ends with this exit code.
    <!-- test: varies -->     The text depends on a model's weights, so only lockstep's log lines are compared.
    <!-- test: save FILE -->  The block is a file that the reader saves.
    <!-- test: COMMAND -->    The test runs this first, to stage a fault or to wait as a reader would.
"""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from harness import BIN, ROOT, run

GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r"^(?:<!-- test: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = r"\d+(?:[,.]\d+)*(?:e-?\d+)?(?: [KMG]iB)?"
# Downloads are copied from the folder hub, and Python is the one that runs the tests.
PRELUDE = r"""
set -eo pipefail
curl() { cp "hub/${4##*/}" "$3"; }
python() { "$PYTHON" "$@"; }
python3() { "$PYTHON" "$@"; }
torchrun() { if ((BASH_SUBSHELL)); then exec "$PYTHON" -m torch.distributed.run "$@"; fi; (torchrun "$@"); }
await() { for _ in $(seq 900); do "$@" && return; sleep 0.1; done; echo "never: $*"; cat ./*.log; exit 99; }
saved() { compgen -G "$1/checkpoint-*.safetensors"; }
resumed() { (($(grep -c 'resuming from' train.log) >= $1)); }
"""


@dataclass
class Step:
    commands: str
    note: str
    shown: list[str] = field(default_factory=list)

    def script(self, log):
        if self.note.startswith("exit "):
            return f"code=0; {{\n{self.commands}}} >{log} 2>&1 || code=$?; test $code = {self.note.split()[1]}\n"
        return f"{self.note}\n{{\n{self.commands}}} >{log} 2>&1\n"


def steps_of(guide):
    steps = []
    for note, language, body in BLOCK.findall((GUIDES / guide).read_text()):
        if note.startswith("save "):
            steps.append(Step(f"cat >{note.split()[1]} <<'END'\n{body}END\n", ""))
            continue
        assert language in ("sh", "text"), f"{guide} has a block that is neither commands nor output:\n{body}"
        if language == "sh":
            steps.append(Step(body, note))
        else:
            steps[-1].shown += [line for line in body.splitlines() if note != "varies" or line.startswith("lockstep:")]
    return [step for step in steps if step.note != "skip"]


def pattern_of(shown):
    pieces = re.split(rf"(\.\.\.|{NUMBER}|\s+)", shown.strip())
    wildcards = [".*" if piece == "..." else r"\s+" if piece.isspace() else NUMBER for piece in pieces[1::2]]
    return "".join(re.escape(text) + wildcard for text, wildcard in zip(pieces[::2], [*wildcards, ""], strict=True))


def missing_lines(shown, output):
    lines = [line.strip() for line in output.splitlines()] + [""]
    return [wanted for wanted in shown if not any(re.fullmatch(pattern_of(wanted), line) for line in lines)]


def follow(guide, replacing=None, hosts=None, env=None):
    steps = steps_of(guide)
    assert any(step.shown for step in steps)
    script = PRELUDE + "".join(step.script(f"step-{i}.out") for i, step in enumerate(steps))
    Path("guide.sh").write_text(script.replace(*replacing) if replacing else script)
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHON": sys.executable} | (env or {})
    ended = run("bash guide.sh", hosts=hosts, env=env, limit_s=150)
    outputs = [log.read_text(errors="replace") for i in range(len(steps)) if (log := Path(f"step-{i}.out")).exists()]
    assert ended.code == 0, f"{ended}\nThe last step was:\n{steps[len(outputs) - 1].commands}\n{outputs[-1]}"
    for step, output in zip(steps, outputs, strict=True):
        missing = missing_lines(step.shown, output)
        assert not missing, f"{guide} shows {missing}, but\n{step.commands}prints\n{output}"

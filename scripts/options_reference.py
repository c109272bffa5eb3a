#!/usr/bin/env python3
"""Rewrites the tables of options in docs/options.md from the programs' --help. With --check it only compares them."""

import argparse
import difflib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BEGIN = "<!-- The tables from here on are written by scripts/options_reference.py. -->\n"
END = "<!-- End of the generated tables. -->\n"
# The help puts an option's names in columns 2 and 6, and wraps its description further to the right.
OPTION = re.compile(r"(?:  (-\w, )| {6})(--\S+(?: \S+)?)(?:  +(.*))?")


@dataclass
class Option:
    spelling: str
    description: str

    def row(self) -> str:
        meaning, default = self.description.strip(), ""
        if match := re.fullmatch(r"(.*) \(default: (.*)\)", meaning):
            meaning, default = match.groups()
        cells = [f"`{self.spelling}`", as_markdown(default), as_markdown(meaning)]
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


Groups = dict[str, list[Option]]


def as_markdown(text: str) -> str:
    return re.sub(r"(?<!\w)--[a-z][a-z-]*", r"`\g<0>`", text)


def help_of(command: list[str]) -> str:
    return subprocess.run([*command, "--help"], check=True, capture_output=True, text=True, timeout=60).stdout


def parse_groups(help_text: str) -> Groups:
    groups: Groups = {}
    options: list[Option] = []
    for line in map(str.rstrip, help_text.partition("\nExample:")[0].splitlines()):
        if heading := re.fullmatch(r" (\S.*) options:", line):
            options = groups.setdefault(heading[1], [])
        elif match := OPTION.fullmatch(line):
            options.append(Option((match[1] or "") + match[2], match[3] or ""))
        elif options and line:
            options[-1].description += " " + line.strip()
    return groups


def table(groups: Groups) -> str:
    rows = ["| Option | Default | Meaning |", "| --- | --- | --- |"]
    for title, options in groups.items():
        if len(groups) > 1:
            rows.append(f"| **{title}** | | |")
        rows += map(Option.row, options)
    return "\n".join(rows)


def section(name: str, help_text: str, train: Groups) -> list[str]:
    """A command's paragraphs. An option that it shares with `lockstep train` is only named."""
    summary, _, rest = help_text.partition("\nUsage:\n")
    paragraphs = [f"## `{name}`", f"```\n{rest.splitlines()[0].strip()}\n```", summary.strip()]
    groups = parse_groups(help_text)
    if name == "lockstep train":
        return paragraphs + [f"### {title}\n\n{table({title: options})}" for title, options in groups.items()]
    shared = []
    own: Groups = {}
    for title, options in groups.items():
        if options == train.get(title):
            shared.append(f"all under [{title}](#{title.lower().replace(' ', '-')})")
            continue
        for option in options:
            if any(option in others for others in train.values()):
                shared.append(f"`{option.spelling.split()[0]}`")
            else:
                own.setdefault(title, []).append(option)
    if own:
        paragraphs.append(table(own))
    if shared:
        paragraphs.append(f"It {'also ' if own else ''}takes these options of `lockstep train`: {', '.join(shared)}.")
    return paragraphs


def reference(programs: Path) -> str:
    lockstep = str(programs / "lockstep")
    commands = re.findall(r"^  ([a-z]+) ", help_of([lockstep]).partition("Commands:")[2], re.MULTILINE)
    helps = {f"lockstep {command}": help_of([lockstep, command]) for command in commands}
    helps["lockstep-allreduce-bench"] = help_of([str(programs / "lockstep-allreduce-bench")])
    train = parse_groups(helps["lockstep train"])
    return "\n\n".join(paragraph for name, text in helps.items() for paragraph in section(name, text, train))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The programs are in LOCKSTEP_BIN, or build/bin.")
    parser.add_argument("--check", action="store_true", help="exit with 1 if the page is out of date")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/options.md")
    arguments = parser.parse_args()

    old = arguments.page.read_text()
    tables = reference(Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build/bin")))
    new = f"{old[: old.index(BEGIN)]}{BEGIN}\n{tables}\n\n{old[old.index(END) :]}"
    if not arguments.check:
        arguments.page.write_text(new)
    elif new != old:
        print("\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")))
        sys.exit(f"{arguments.page} is out of date; run scripts/options_reference.py")


if __name__ == "__main__":
    main()

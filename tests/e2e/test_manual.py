"""The manual's links lead somewhere, and its tables of options are those of the programs."""

import re
import sys
from pathlib import Path

from harness import ROOT, lockstep, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "mpirun-examples/README.md", *ROOT.glob("docs/**/*.md")]
CHECK_OPTIONS = [Path(sys.executable), ROOT / "scripts/options_reference.py", "--check"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as its file and its anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{page.name}: {file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `--lr` option\n[a](#the---lr-option) [b](a.md#gone) [c](gone.md) `f[0](x)`\n")
    assert broken_links(page) == [f"a.md: {page}#gone", f"a.md: {tmp_path}/gone.md#"]


def test_every_link_resolves():
    assert [link for page in PAGES for link in broken_links(page)] == []


def test_links_stay_within_what_is_installed():
    installed = {"CHANGELOG.md", "LICENSE", "README.md", "docs", "examples", "mpirun-examples"}
    assert {file.relative_to(ROOT).parts[0] for page in PAGES for file, _ in links(page)} <= installed


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_the_tables_of_options_are_up_to_date():
    run(CHECK_OPTIONS).expect(0)
    listed = re.findall(r"^ {6}(--[\w-]+)", lockstep("train --help").expect(0).stdout, re.MULTILINE)
    page = (ROOT / "docs/options.md").read_text()
    assert len(listed) > 50
    assert [name for name in listed if not re.search(rf"^\| `{name}[ `]", page, re.MULTILINE)] == []


def test_a_stale_table_of_options_is_noticed():
    Path("stale.md").write_text((ROOT / "docs/options.md").read_text().replace("| `--lr X` |", "| `--rate X` |"))
    assert "+| `--lr X` |" in run(CHECK_OPTIONS, "--page stale.md").expect(1).stdout

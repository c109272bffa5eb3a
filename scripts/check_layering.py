"""check_layering.py FILE...: fails unless every #include points downward. Paths are from the repository's top."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include itself and the folders on the lines above its own. "lockstep" is include/lockstep.
LAYERS = (
    ("lockstep",),
    ("kernels",),
    ("core",),
    ("watch", "backend", "jinja"),
    ("cluster",),
    ("comm", "data", "nn", "optim"),
    ("exchange", "models"),
    ("checkpoint", "options", "report"),
    ("engine",),
    ("infer",),
    ("train",),
    ("doctor", "launch"),
    ("cli",),
)
LEVEL = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def folder_of(path: Path) -> str | None:
    """None for files outside the product, such as tests, which may include anything."""
    match path.parts:
        case ("src" | "include", folder, *_):
            return folder
        case ("kernels", *_):
            return "kernels"
    return None


def violations(path: Path) -> Iterator[str]:
    folder = folder_of(path)
    if folder is None:
        return
    if folder not in LEVEL:
        yield f"{path}: {folder} has no place in the layers; give it one in scripts/check_layering.py"
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        bracket, header = include.groups()
        target = header.split("/")[0]
        if ".." in header or (bracket == '"' and target not in LEVEL):
            yield f'{path}:{number}: name {header} from its layer\'s folder, as in "core/text.hpp"'
        elif target in LEVEL and target != folder and LEVEL[target] >= LEVEL[folder]:
            yield f"{path}:{number}: {folder} may not include {header}, since {target} is not below it"


def main() -> int:
    found = [violation for name in sys.argv[1:] for violation in violations(Path(name))]
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

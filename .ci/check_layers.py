"""Checks that each file includes only the layers that it may, and exits with 1 if one does not."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SOURCE_SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h"}
EXECUTORS = {"host", "cuda"}
# The folders inside a layer, lowest first. The files at the layer's top lie below them all.
FOLDERS = {
    "control": ["messages", "rpc", "process", "health", "session", "bootstrap", "launch", "setup"],
    "host": ["wait", "rank", "links", "ops", "messages", "submit"],
    "cuda": ["device", "rank", "faults", "memory", "proxy", "submit", "setup"],
}


def read_layers() -> list[str]:
    """The layers, lowest first."""
    listed = re.search(r"set\(TUTTI_LAYERS\s([^)]*)\)", (ROOT / "src/CMakeLists.txt").read_text())
    if listed is None:
        sys.exit("src/CMakeLists.txt does not set TUTTI_LAYERS")
    return [*listed[1].split(), "api"]


def allowed_layers(layers: list[str]) -> dict[str, set[str]]:
    """For each folder, the layers that its files may include."""
    allowed = {}
    for index, layer in enumerate(layers):
        apart = EXECUTORS - {layer} if layer in EXECUTORS else set()
        allowed[f"src/{layer}"] = set(layers[: index + 1]) - apart
    for folder in ("cli", "plugins", "bench"):
        allowed[folder] = set(layers[: layers.index("control") + 1])
    for folder in ("include", "examples", "tests/collectives"):
        allowed[folder] = set()
    allowed["tests/support"] = {"driver"}
    return allowed


def height_in_layer(path: Path) -> int:
    """Where the folder of a path under src/ stands within its layer."""
    folders = FOLDERS.get(path.parts[0], [])
    return folders.index(path.parts[1]) if path.parts[1] in folders else -1


def reaches_up(file: Path, included: Path) -> bool:
    if not file.is_relative_to(ROOT / "src" / included.parts[0]):
        return False
    return height_in_layer(included) > height_in_layer(file.relative_to(ROOT / "src"))


def violations_in(file: Path, forbidden: set[str]) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        include = INCLUDE.match(line)
        if include is None:
            continue
        path = Path(include[1])
        # <cuda/atomic> is the toolkit's, so a layer's header must exist under src/.
        in_forbidden_layer = path.parts[0] in forbidden and (ROOT / "src" / path).exists()
        if in_forbidden_layer or reaches_up(file, path) or ".." in path.parts:
            yield f"{file.relative_to(ROOT)}:{number}: may not include {path}"


def main() -> int:
    layers = read_layers()
    problems = [
        f"src/{folder.name} is not in TUTTI_LAYERS"
        for folder in sorted((ROOT / "src").iterdir())
        if folder.is_dir() and folder.name not in layers
    ]
    problems.extend(
        f"src/{layer}/{folder.name} is not in FOLDERS"
        for layer, folders in FOLDERS.items()
        for folder in sorted((ROOT / "src" / layer).iterdir())
        if folder.is_dir() and folder.name not in folders
    )
    for folder, allowed in allowed_layers(layers).items():
        for file in sorted((ROOT / folder).rglob("*")):
            if file.suffix in SOURCE_SUFFIXES:
                problems.extend(violations_in(file, set(layers) - allowed))
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

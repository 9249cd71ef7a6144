"""Runs the code blocks of a page of the manual. docs/testing.md explains the marks on a block."""

import re
import shlex
import shutil
import sys
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import run

from scripted import BUILD, SEARCH_PATH, SOURCE, ScriptCase, can_isolate

BLOCK = re.compile(
    r"(?:<!-- (?P<mark>file|needs|not run): (?P<detail>[^\n]+) -->\n+)?"
    r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
TORCHRUN = shutil.which("torchrun")
PYTHON = str(Path(TORCHRUN).with_name("python")) if TORCHRUN else sys.executable
REPORT = "tutti bench -b 1K -e 64K -f 4 --budget 5ms"
# What the reader brings. Each is made if a page names it.
STAND_INS = {
    "train.py": "echo pass >train.py",
    "job.toml": "echo 'version = 1' >job.toml",
    "all_reduce.log": f"{REPORT} >all_reduce.log",
    "before.log": f"{REPORT} | tee before.log >after.log",
}


@dataclass
class Block:
    mark: str | None
    detail: str
    language: str
    code: str

    def commands(self) -> str:
        if self.language == "console":
            return "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", self.code, re.MULTILINE))
        return self.code if self.language == "sh" else ""


def blocks_of(page: Path) -> list[Block]:
    return [
        Block(found["mark"], found["detail"], found["language"], textwrap.dedent(found["code"]))
        for found in BLOCK.finditer(page.read_text())
    ]


@cache
def is_installed(name: str) -> bool:
    lacks_module = f"import importlib.util as u, sys; sys.exit(u.find_spec({name!r}) is None)"
    return (
        bool(shutil.which(name, path=SEARCH_PATH))
        or not run([PYTHON, "-c", lacks_module]).returncode
    )


def saving(name: str, code: str) -> str:
    return f"printf %s {shlex.quote(code)} >{name}"


def script_of(block: Block) -> str:
    if block.mark == "file":
        return saving(block.detail, block.code)
    compile_only = "-fsyntax-only -Wall -Werror -Iinclude -DTUTTI_NO_CUDA_HEADERS"
    check = {
        "c": f"cc {compile_only} block.c",
        "cpp": f"c++ -std=c++20 {compile_only} block.cpp",
        "python": "python block.python",
        "toml": "tutti config check block.toml",
    }.get(block.language)
    return (
        f"{saving('block.' + block.language, block.code)}\n{check}" if check else block.commands()
    )


def pages_of(checkout: Path) -> list[Path]:
    return [checkout / "README.md", *sorted((checkout / "docs").glob("*.md"))]


def script_of_page(page: Path) -> str:
    steps = []
    for block in blocks_of(page):
        needs = block.detail.split() if block.mark == "needs" else []
        if not all(map(is_installed, needs)):
            print(f"Skipped a block of {page.name}, which needs {block.detail}")
        elif block.mark != "not run":
            steps.append(script_of(block))
    script = "\n".join(steps)
    stand_ins = [make for name, make in STAND_INS.items() if name in script]
    return "\n".join([*stand_ins, "set -x", script])


class ManualCase(ScriptCase):
    is_isolated = can_isolate()

    def setUp(self) -> None:
        super().setUp()
        self.scratch = self.folder

    def enter_checkout(self, name: str, checkout: Path = SOURCE) -> None:
        """A new folder that looks like a built checkout, and is also the reader's home."""
        self.folder = self.scratch / name
        (self.folder / "tools").mkdir(parents=True)
        (self.folder / "tools/python").write_text(f'#!/bin/sh\nexec {PYTHON} "$@"\n')
        (self.folder / "tools/python").chmod(0o755)
        (self.folder / "build").symlink_to(BUILD)
        for part in ("examples", "include", "plugins"):
            (self.folder / part).symlink_to(checkout / part)
        self.variables |= {
            "HOME": str(self.folder),
            "PATH": f"{self.folder / 'tools'}:{SEARCH_PATH}",
            "PYTHONPATH": str(BUILD / "python"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }

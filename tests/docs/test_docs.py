"""Runs the code in the README and the manual. docs/testing.md explains the marks on a block."""

import ast
import re
import shlex
import shutil
import sys
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import check_output, run

from scripted import BUILD, SEARCH_PATH, SOURCE, ScriptCase, can_isolate, main

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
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


@cache
def help_of(*words: str) -> str:
    return check_output([BUILD / "bin/tutti", *words, "--help"], text=True)


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(ScriptCase):
    is_isolated = can_isolate()

    def enter_checkout(self, name: str) -> None:
        """A new folder that looks like a built checkout, and is also the reader's home."""
        self.folder = self.folder.parent / name
        (self.folder / "tools").mkdir(parents=True)
        (self.folder / "tools/python").write_text(f'#!/bin/sh\nexec {PYTHON} "$@"\n')
        (self.folder / "tools/python").chmod(0o755)
        (self.folder / "build").symlink_to(BUILD)
        for part in ("examples", "include", "plugins"):
            (self.folder / part).symlink_to(SOURCE / part)
        self.variables |= {
            "HOME": str(self.folder),
            "PATH": f"{self.folder / 'tools'}:{SEARCH_PATH}",
            "PYTHONPATH": str(BUILD / "python"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }

    def test_each_page_runs_from_top_to_bottom(self) -> None:
        self.folder /= "page"
        for page in PAGES:
            steps = []
            for block in blocks_of(page):
                needs = block.detail.split() if block.mark == "needs" else []
                if not all(map(is_installed, needs)):
                    print(f"Skipped a block of {page.name}, which needs {block.detail}")
                elif block.mark != "not run":
                    steps.append(script_of(block))
            script = "\n".join(steps)
            stand_ins = [make for name, make in STAND_INS.items() if name in script]
            with self.subTest(page.name):
                self.enter_checkout(page.stem)
                self.run_script("\n".join([*stand_ins, "set -x", script]))

    def test_all_blocks_parse_and_use_real_options(self) -> None:
        for page in PAGES:
            for block in blocks_of(page):
                with self.subTest(page.name, code=block.code):
                    if block.language == "python":
                        ast.parse(block.code)
                    if commands := block.commands():
                        self.run_script(f"bash -n -c {shlex.quote(commands)}")
                        self.check_options(commands.replace("\\\n", " "))

    def check_options(self, commands: str) -> None:
        commands = re.sub(r"(^|\s)#.*", "", commands)
        pattern = r"(?:^|[ /])(?<!library )(?<!build )tutti ([a-z]+)(?=(.*))"
        for name, rest in re.findall(pattern, commands, re.MULTILINE):
            self.assertIn(f"\n  {name} ", help_of())
            # What follows the options of `run` is another program's.
            own = re.match(r"( +-\S+ +\S+)*" if name == "run" else r"[^|&;)]*", rest)
            for option in re.findall(r" (--?[a-zA-Z][\w-]*)", own[0] if own else ""):
                self.assertRegex(help_of(name), rf"[ ,]{option}\b")

    def test_links_lead_somewhere(self) -> None:
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([^():#]*)(?:#([^()]+))?\)", page.read_text()):
                with self.subTest(page.name, path=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(target))


if __name__ == "__main__":
    main()

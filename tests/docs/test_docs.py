"""Runs the code in the README and the manual, and checks their options and links."""

import ast
import re
import shlex
from functools import cache
from pathlib import Path
from subprocess import check_output

from manual import BLOCK, ManualCase, blocks_of, pages_of, script_of_page
from scripted import BUILD, SOURCE, main

PAGES = [*pages_of(SOURCE), SOURCE / "CONTRIBUTING.md"]


@cache
def help_of(*words: str) -> str:
    return check_output([BUILD / "bin/tutti", *words, "--help"], text=True)


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(ManualCase):
    def test_each_page_runs_from_top_to_bottom(self) -> None:
        for page in PAGES:
            with self.subTest(page.name):
                self.enter_checkout(page.stem)
                self.run_script(script_of_page(page))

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

"""Keeps docs/troubleshooting.md in step with the messages in the source."""

import errno
import os
import re
import unittest

from scripted import SOURCE, main

PAGE = (SOURCE / "docs/troubleshooting.md").read_text()
LITERALS = r'(?:"(?:[^"\\\n]|\\.)*"\s*)+'
CODE = "\n".join(
    path.read_text()
    for path in sorted((SOURCE / "src").rglob("*"))
    if path.suffix in (".cpp", ".h")
).replace("'\"'", "")


def text_of(literals: str) -> str:
    return "".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', literals))


def triples(text: str) -> set[tuple[str, ...]]:
    """Runs of three words. Numbers, placeholders and punctuation end a run."""
    runs = [run.split() for run in re.split(r"[^A-Za-z_' ]+", text)]
    return {tuple(run[i : i + 3]) for run in runs for i in range(len(run) - 2)}


class Page(unittest.TestCase):
    def test_quotes_only_messages_that_exist(self) -> None:
        known = triples("\n".join(map(text_of, re.findall(LITERALS, CODE))))
        known |= triples("\n".join(map(os.strerror, errno.errorcode)))
        first_cells = re.findall(r"^\| (.*?) \|", PAGE, re.MULTILINE)
        quotes = [quote for cell in first_cells for quote in re.findall("`(.*?)`", cell)]
        self.assertGreater(len(quotes), 50)
        self.assertEqual([q for q in quotes if triples(q) and not triples(q) & known], [])

    def test_explains_every_warning_that_is_shown_by_default(self) -> None:
        alerts = map(text_of, re.findall(rf"log::alert\(\s*({LITERALS})", CODE))
        explained = triples(PAGE)
        self.assertEqual([a for a in alerts if triples(a) and not triples(a) & explained], [])


if __name__ == "__main__":
    main()

"""The two promises to users of the last release: its files open, and its manual's programs run.

The folder 0.1.0 holds what that release wrote or read, and never changes.
"""

import json
import re
import shutil
from pathlib import Path
from subprocess import run
from typing import Any

from manual import ManualCase, pages_of, script_of_page
from scripted import SOURCE, ScriptCase, find, main

RELEASE = "c0583e6"
FILES = Path(__file__).with_name("0.1.0")


class Files(ScriptCase):
    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(FILES, self.folder, dirs_exist_ok=True)

    def json_of(self, command: str, status: int = 0) -> Any:
        self.assertEqual(self.run_script(f"{command} --json >out.json", status), "")
        return json.loads((self.folder / "out.json").read_text())

    def assert_holds(self, now: Any, before: Any, place: str = "") -> None:
        """Objects may have gained keys. Everything else is equal."""
        if isinstance(before, dict):
            for key, value in before.items():
                self.assertIn(key, now, place)
                self.assert_holds(now[key], value, f"{place}.{key}")
        elif isinstance(before, list):
            self.assertEqual(len(now), len(before), place)
            for index, value in enumerate(before):
                self.assert_holds(now[index], value, f"{place}[{index}]")
        else:
            self.assertEqual(now, before, place)

    def test_dumps_say_all_that_they_said_to_the_release(self) -> None:
        before = json.loads((FILES / "dumps-as-read.json").read_text())
        self.assert_holds(self.json_of("tutti status dumps", status=1), before)

    def test_every_row_of_a_benchmark_is_audited(self) -> None:
        written = json.loads((FILES / "bench.json").read_text())["runs"]
        audit = self.json_of("tutti audit bench.json bench.json")
        self.assertEqual(len(audit["comparisons"]), len(written))
        for comparison, sweep in zip(audit["comparisons"], written, strict=True):
            rows = sweep["results"]
            expected = {key: sweep[key] for key in ("collective", "ranks", "library")}
            expected |= {"rows": len(rows), "checked_rows": len(rows), "findings": []}
            self.assert_holds(audit["runs"][comparison["first"]], expected)
            self.assertEqual(
                [(size["bytes"], size["first_time_us"]) for size in comparison["sizes"]],
                [(row["size"], row["out_of_place"]["time"]) for row in rows],
            )

    def test_every_entry_of_a_config_applies(self) -> None:
        del self.variables["NCCL_SOCKET_IFNAME"]
        self.assertIn("0 errors, 0 warnings", self.run_script("tutti config check job.toml"))
        report = self.json_of("TUTTI_CONFIG=job.toml TUTTI_PROFILE=debug tutti config")
        expected = {
            "NCCL_SOCKET_IFNAME": "eth0",
            "NCCL_BUFFSIZE": "8388608",
            "NCCL_P2P_DISABLE": "1",
            "NCCL_MIN_CTAS": "2",
            "NCCL_PROTO": "^LL128",
            "NCCL_ALGO": "Ring,Tree",
            "TUTTI_DUMP_DIR": "/tmp/job-0",
            "TUTTI_TIMEOUT": "1800",
        }
        self.assert_holds({row["name"]: row["value"] for row in report["settings"]}, expected)

    def test_every_line_of_a_tuning_table_is_read_and_kept(self) -> None:
        tune = "tutti tune --collective reduce --sizes 1K --rounds 1 --budget 1ms -o site.tuning"
        self.run_script(f"{tune} --json >report")
        table = self.folder / "site.tuning"
        written = (FILES / "site.tuning").read_text()
        self.assertLessEqual(set(written.splitlines()), set(table.read_text().splitlines()))

        # A table counts only on the hardware that it names, so it gets this machine's name.
        key = json.loads((self.folder / "report").read_text())["key"]
        text, lines = re.subn(r"cpu 2 1 .*", key, written)
        table.write_text(text)
        settings = "TUTTI_TUNING_FILE=site.tuning NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING"
        log = self.run_script(f"{settings} tutti bench broadcast,all_gather --sizes 8,1K -n 1")
        self.assertIn(f"Tuning: {lines} lines of site.tuning", log)
        self.assertNotIn("WARN", log)


class Programs(ManualCase):
    """The release's pages, headers and examples come from the history, and run on this build."""

    def setUp(self) -> None:
        super().setUp()
        self.release = self.scratch / "release"
        self.release.mkdir()
        parts = ["README.md", "docs", "examples", "include", "plugins/example"]
        archive = run([find("git"), "-C", SOURCE, "archive", RELEASE, *parts], capture_output=True)
        if archive.returncode != 0:
            self.skipTest(f"this checkout has no history back to {RELEASE}")
        run(["tar", "-x", "-C", self.release], input=archive.stdout, check=True)

    def test_each_page_runs_from_top_to_bottom(self) -> None:
        for page in pages_of(self.release):
            script = script_of_page(page)
            today = SOURCE / page.relative_to(self.release)
            # The test of today's manual runs the same script, though with today's headers.
            if "include" not in script and today.exists() and script == script_of_page(today):
                continue
            with self.subTest(page.name):
                self.enter_checkout(page.stem, self.release)
                self.run_script(script)

    def test_examples_built_with_its_headers_pass(self) -> None:
        for name in ("one_process", "overlap", "recovery"):
            with self.subTest(name):
                self.enter_checkout(name, self.release)
                self.run_script(
                    f"c++ -std=c++20 -DTUTTI_NO_CUDA_HEADERS -Iinclude examples/{name}.cpp -pthread"
                    ' -Lbuild/lib -Wl,-rpath,"$BUILD/lib" -lnccl -o example && ./example'
                )


if __name__ == "__main__":
    main()

"""What the tests that drive whole programs share. CTest passes the build folder in BUILD_FOLDER."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BUILD_FOLDER", SOURCE / "build")).resolve()
SKIPPED = 77

INHERITED = ("HOME", "LANG", "TMPDIR", "CC", "CXX")
SEARCH_PATH = f"{BUILD / 'bin'}:{os.environ['PATH']}:/usr/sbin:/sbin"
# A host of its own, with only loopback. Whatever was started in it ends with it.
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Slurm's name look-ups fail where 127.0.0.1 is the only address.
HOST_SETUP = (
    "ip link set lo up && ip address add 127.0.0.9/8 dev lo"
    " && echo localhost >/proc/sys/kernel/hostname"
)


def find(*names: str) -> str:
    """The first of these programs that is installed. Skips the test if none is."""
    for name in names:
        if path := shutil.which(name, path=SEARCH_PATH):
            return path
    raise unittest.SkipTest(f"{names[0]} is not installed")


def can_isolate() -> bool:
    probe = ["sh", "-c", '"$@" 2>/dev/null', "sh", *NAMESPACES, "sh", "-c", HOST_SETUP]
    return subprocess.run(probe, env={"PATH": SEARCH_PATH}).returncode == 0


class ScriptCase(unittest.TestCase):
    """Runs scripts in an empty folder, with the built programs on PATH, and under no launcher."""

    is_isolated = False

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="tutti-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.variables = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "PATH": SEARCH_PATH,
            "SOURCE": str(SOURCE),
            "BUILD": str(BUILD),
            "TUTTI_DEVICE": "host",
            "NCCL_SOCKET_IFNAME": "lo",
        }

    def run_script(self, script: str, status: int = 0) -> str:
        """Checks the script's exit status, and gives all that it printed."""
        command = ["bash", "-eo", "pipefail", "-c"]
        if self.is_isolated:
            # The shell is not the first process there, which would ignore signals.
            command = [*NAMESPACES, "sh", "-c", f'{HOST_SETUP} && "$@"; exit', "sh", *command]
        result = subprocess.run(
            ["timeout", "--kill-after=5", "240", *command, script],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.assertEqual(result.returncode, status, f"\n{script}\nprinted:\n{result.stdout}")
        self.assertNotIn("Sanitizer:", result.stdout, result.stdout)
        return result.stdout


def main() -> None:
    """Runs the named cases, and tells CTest if none of them could run."""
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if len(result.skipped) >= result.testsRun else 0)

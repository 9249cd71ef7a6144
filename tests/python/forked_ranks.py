"""Runs ranks as forks of the test, which spares each of them the imports."""

import contextlib
import ctypes
import faulthandler
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tutti

DEADLINE_SECONDS = float(os.environ.get("TUTTI_TEST_TIMEOUT", 240))

os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

check = unittest.TestCase()


def require_module(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise unittest.SkipTest(f"{sys.executable} has no {name}")


def _give_up_at_deadline() -> None:
    time.sleep(DEADLINE_SECONDS)
    faulthandler.dump_traceback()
    os._exit(2)


def run_forked(size: int, body: Callable[[int], None], killed: int | None = None) -> None:
    """Every rank has to return from `body`, but for one that is expected to be killed."""
    sys.stdout.flush()
    children = []
    for rank in range(size):
        if (child := os.fork()) != 0:
            children.append(child)
            continue
        status = 1
        try:
            warnings.filterwarnings("ignore", ".*(deprecated|experimental|multi-threaded)")
            threading.Thread(target=_give_up_at_deadline, daemon=True).start()
            body(rank)
            status = 0
        except BaseException:
            print(f"rank {rank}: {traceback.format_exc()}", file=sys.stderr)
        finally:
            sys.stdout.flush()
            os._exit(status)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    check.assertEqual(statuses, [-signal.SIGKILL if r == killed else 0 for r in range(size)])


def run_communicators(
    size: int, body: Callable[[tutti.Communicator], None], killed: int | None = None
) -> None:
    read_end, write_end = os.pipe()

    def run_rank(rank: int) -> None:
        if rank == 0:
            os.write(write_end, tutti.unique_id() * size)
        with tutti.Communicator(os.read(read_end, 128), rank=rank, size=size) as comm:
            body(comm)

    try:
        run_forked(size, run_rank, killed)
    finally:
        os.close(read_end)
        os.close(write_end)


@contextlib.contextmanager
def raises(kind: type[BaseException], words: str = "", **attributes: Any) -> Iterator[None]:
    with check.assertRaisesRegex(kind, words) as caught:
        yield
    for name, value in attributes.items():
        check.assertEqual(getattr(caught.exception, name), value, caught.exception)


def signal_soon(handler: Callable[[int, Any], object] = signal.default_int_handler) -> None:
    """By default, with the effect of Ctrl-C."""
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)


def holding_the_gil_until(descriptor: int) -> None:
    """Reads a byte, while no other thread of this process can run Python."""
    ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)


def run_launched(
    size: int, *words: str, preloaded: bool = True, seconds: float = DEADLINE_SECONDS
) -> str:
    """Runs Python as the ranks of `tutti run`, and gives what they printed."""
    launcher = [sys.executable, "-m", "tutti", "run", "-n", str(size)]
    launcher += [] if preloaded else ["env", "-u", "LD_PRELOAD"]
    job = subprocess.run(
        [*launcher, sys.executable, *words],
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    check.assertEqual(job.returncode, 0, job.stdout + job.stderr)
    return job.stdout

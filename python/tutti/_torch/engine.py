"""One rank of a process group, from its start to its end."""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch

from tutti._communicator import join, unique_id
from tutti._errors import TimedOutError, TuttiError
from tutti._handle import Handle
from tutti._stopwatch import Stopwatch
from tutti._torch.line import Line, QueuedWork
from tutti._torch.post_office import PostOffice
from tutti._torch.work import Work, seconds_of

# How long a program that exits in good order waits for calls that it never waited for itself.
_EXIT_SECONDS = 5.0
_STOP_SECONDS = 1.0

_running: set["Engine"] = set()


def _fetch(store: Any, key: str, timeout: float | None) -> bytes:
    """Polls, since Ctrl-C cannot end a wait in the store."""
    stopwatch = Stopwatch()
    while not store.check([key]):
        waited = stopwatch.elapsed()
        if timeout is not None and waited > timeout:
            raise TimedOutError("timed out")
        time.sleep(min(0.0005 + waited / 10, 0.1))
    return bytes(store.get(key))


def _join_through(store: Any, rank: int, size: int, timeout: float | None) -> Handle:
    # A store may outlive its group, and serve the next one under the same prefix.
    generation = store.add(f"tutti/joins/{rank}", 1)
    key = f"tutti/id/{generation}"
    if rank == 0:
        store.set(key, unique_id())
    try:
        return join(_fetch(store, key, timeout), rank, size, "cpu", timeout)
    except TimedOutError as error:
        absent = [each for each in range(size) if store.add(f"tutti/joins/{each}", 0) < generation]
        if not absent:
            raise
        text = f"timed out after {timeout:g} s: {_list_ranks(absent)} did not join the group"
        raise TimedOutError(text, rank=absent[0]) from error


def _list_ranks(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))


class Engine:
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta | None) -> None:
        self.timeout = timeout
        self.handle = _join_through(store, rank, size, seconds_of(timeout))
        self.post_office = PostOffice(self.handle, seconds_of(timeout))
        self.calls_made = 0
        self._line = Line("tutti-collectives")
        self._monitored_barriers = 0
        _running.add(self)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self.post_office.timeout = seconds_of(timeout)
        self.handle.set_timeout(seconds_of(timeout))

    def issue(
        self, opts: Any, outputs: list[torch.Tensor], job: Callable[..., None], *arguments: Any
    ) -> Work:
        """`job` gets the handle, then the arguments."""
        if self.handle.ending is not None:
            raise self.handle.ended_error()
        self.calls_made += 1
        bound: Callable[[], None] = functools.partial(job, self.handle, *arguments)
        if (timeout := seconds_of(opts.timeout)) is not None:
            bound = functools.partial(self._run_within, timeout, bound)
        if not getattr(opts, "asyncOp", True):
            self._line.run(bound)
            return Work(outputs)
        work = QueuedWork(outputs, self._line)
        self._line.submit(bound, work)
        return work

    def monitored_barrier(self, timeout: timedelta | None, wait_all_ranks: bool) -> None:
        """Rank 0 tells every rank who did not report in time. The group stays usable."""
        self._monitored_barriers += 1
        tag = -self._monitored_barriers
        group_seconds = seconds_of(self.timeout) or threading.TIMEOUT_MAX
        seconds = seconds_of(timeout) or group_seconds
        is_late = torch.zeros(self.handle.size, dtype=torch.bool, device="cpu")
        if self.handle.rank == 0:
            self._take_attendance(is_late, tag, seconds)
        else:
            self.post_office.send(is_late[:0], 0, tag)
            self.post_office.receive(is_late, 0, tag).wait(timedelta(0, seconds + group_seconds))
        if late := is_late.nonzero().flatten().tolist():
            named = _list_ranks(late if wait_all_ranks else late[:1]).capitalize()
            text = f"{named} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"
            raise TimedOutError(f"[Rank {self.handle.rank}]: {text}", rank=late[0])

    def drain(self) -> None:
        self._line.run(lambda: None)

    def shutdown(self) -> None:
        try:
            if self.handle.ending is None:
                self.drain()
                self.post_office.stop(_STOP_SECONDS)
                self.handle.close()
        finally:
            self.abort()

    def abort(self) -> None:
        self.handle.abort()
        if self in _running:
            _running.discard(self)
            self.post_office.stop(_STOP_SECONDS)
            self._line.stop(_STOP_SECONDS)

    def _take_attendance(self, is_late: torch.Tensor, tag: int, seconds: float) -> None:
        stopwatch = Stopwatch()
        others = range(1, self.handle.size)
        reports = {rank: self.post_office.receive(is_late[:0], rank, tag) for rank in others}
        for rank, report in reports.items():
            try:
                stopwatch.wait(report.ends_within, seconds)
                report.wait(timedelta(milliseconds=1))
            except TuttiError:
                self.handle.raise_fault()
                is_late[rank] = True
        verdicts = [self.post_office.send(is_late, rank, tag) for rank in others]
        if not is_late.any():
            for verdict in verdicts:
                verdict.wait()

    def _run_within(self, seconds: float, job: Callable[[], None]) -> None:
        self.handle.set_timeout(seconds)
        try:
            job()
        finally:
            if self.handle.ending is None:
                self.handle.set_timeout(seconds_of(self.timeout))


@atexit.register
def _stop_threads() -> None:
    """PyTorch aborts the process if one of its calls is running when the interpreter ends.

    An idle communicator stays open, so that the peers learn this process's exit status.
    """
    patience = 0.05 if hasattr(sys, "last_value") else _EXIT_SECONDS
    for engine in list(_running):
        if engine._line.stop(patience):
            engine.post_office.stop(_STOP_SECONDS)
        else:
            engine.abort()


os.register_at_fork(after_in_child=_running.clear)

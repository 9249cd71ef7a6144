"""One rank of a process group, from its start to its end."""

import functools
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from tutti._communicator import failed_ranks_of, join, shrink
from tutti._errors import TimedOutError, TuttiError
from tutti._handle import Handle
from tutti._native import Action, Job
from tutti._stopwatch import Stopwatch
from tutti._torch.meeting import Meeting, absence_error, list_ranks
from tutti._torch.naming import GroupName
from tutti._torch.staging import AddSteps, run_on_copies
from tutti._torch.tensors import Reducer, is_plain
from tutti._torch.transfer import ANY_SOURCE, RECV, SEND, Transfer
from tutti._torch.work import PendingWork, Work, seconds_of

_is_profiling = torch.autograd._profiler_enabled


def _join_through(store: Any, rank: int, size: int, timeout: float | None) -> Handle:
    meeting = Meeting(store, rank, size, timeout)
    try:
        return join(meeting.id, rank, size, "cpu", timeout)
    except TimedOutError as error:
        if absent := meeting.find_absent():
            raise absence_error(absent, timeout or 0) from error
        raise


class Engine:
    def __init__(self, handle: Handle, name: GroupName, timeout: timedelta | None) -> None:
        self.handle = handle
        self.name = name
        self.timeout = timeout
        self.calls_made = 0
        self._monitored_barriers = 0
        handle.reword = name.reword

    @classmethod
    def meet(
        cls, store: Any, rank: int, size: int, name: GroupName, timeout: timedelta | None
    ) -> "Engine":
        try:
            return cls(_join_through(store, rank, size, seconds_of(timeout)), name, timeout)
        except TuttiError as error:
            raise name.reword(error) from None

    def split(self, store: Any, ranks: list[int], description: str, timeout: Any) -> "Engine":
        name = self.name.part(description or f"{self.name.description}:split", ranks)
        return self.meet(store, ranks.index(self.handle.rank), len(ranks), name, timeout)

    def shrink(self, excluded: list[int], aborts: bool, timeout: timedelta | None) -> "Engine":
        if not aborts:
            self.handle.drain()
        left = [rank for rank in range(self.handle.size) if rank not in excluded]
        name = self.name.part(f"{self.name.description}:shrunk", left)
        if not self.name.global_ranks:  # PyTorch numbers the job anew.
            name = name._replace(global_ranks=[])
        return Engine(shrink(self.handle, excluded, seconds_of(timeout)), name, timeout)

    def failed_ranks(self) -> list[int]:
        return failed_ranks_of(self.handle)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self.handle.set_timeout(seconds_of(timeout))

    def issue(
        self,
        name: str,
        opts: Any,
        add_steps: AddSteps,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        *details: Any,
    ) -> Work:
        """`add_steps` gets a job and the rest. A reduction's first detail is its Reducer."""
        is_direct = all(map(is_plain, sources)) and (
            targets is sources or all(map(is_plain, targets))
        )
        if details and type(how := details[0]) is Reducer:
            for source in sources:
                is_direct &= how.takes_as_it_is(source.dtype)
        job, function = Job(self.handle), None
        if is_direct:
            add_steps(job, targets, sources, *details)
        else:
            function = functools.partial(
                run_on_copies, self.handle, add_steps, targets, sources, details
            )
        return self.start(name, opts, job, function, targets, sources)

    def start(
        self,
        name: str,
        opts: Any,
        job: Job,
        function: Callable[[], None] | None,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
    ) -> Work:
        """Runs or posts the job. A `function` takes the place of its steps."""
        self.calls_made += 1
        if (timeout := opts.timeout.total_seconds()) > 0:
            job.timeout = timeout
        blocks, is_profiled = not getattr(opts, "asyncOp", True), _is_profiling()
        if blocks and function is None and not is_profiled:
            job.run()
            return Work(targets or sources)
        work = PendingWork(targets or sources, job)
        job.keep((targets, sources))
        if function is not None:
            work.run_function(function)
        if is_profiled:
            work.profile(name, sources or targets)
        job.post()
        if blocks:
            work.wait()
        return work

    def transfer(self, action: Action, tensor: Tensor, peer: int, tag: int) -> Transfer:
        transfer = Transfer(self.handle, action, tensor, peer, tag)
        if _is_profiling():
            name = "send" if action is SEND else "recvAnySource" if peer == ANY_SOURCE else "recv"
            transfer.profile(name, [tensor])
        return transfer.post()

    def monitored_barrier(self, timeout: timedelta | None, wait_all_ranks: bool) -> None:
        """Rank 0 tells every rank who did not report in time. The group stays usable."""
        self._monitored_barriers += 1
        tag = -self._monitored_barriers  # A program's own tags are never negative.
        group_seconds = seconds_of(self.timeout) or threading.TIMEOUT_MAX
        seconds = seconds_of(timeout) or group_seconds
        is_late = torch.zeros(self.handle.size, dtype=torch.bool, device="cpu")
        if self.handle.rank == 0:
            self._take_attendance(is_late, tag, seconds)
        else:
            self.transfer(SEND, is_late[:0], 0, tag)
            self.transfer(RECV, is_late, 0, tag).wait(timedelta(0, seconds + group_seconds))
        if late := is_late.nonzero().flatten().tolist():
            named = list_ranks(late if wait_all_ranks else late[:1]).capitalize()
            text = f"{named} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"
            error = TimedOutError(f"[Rank {self.handle.rank}]: {text}", rank=late[0])
            raise self.name.reword(error)

    def shutdown(self) -> None:
        try:
            self.handle.close()
        finally:
            self.handle.abort()

    def _take_attendance(self, is_late: Tensor, tag: int, seconds: float) -> None:
        stopwatch = Stopwatch()
        others = range(1, self.handle.size)
        reports = {rank: self.transfer(RECV, is_late[:0], rank, tag) for rank in others}
        for rank, report in reports.items():
            try:
                report.ends_within(stopwatch, seconds)
                report.wait(timedelta(milliseconds=1))
            except TuttiError:
                self.handle.raise_fault()
                is_late[rank] = True
        verdicts = [self.transfer(SEND, is_late, rank, tag) for rank in others]
        if not is_late.any():
            for verdict in verdicts:
                verdict.wait()

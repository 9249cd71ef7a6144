"""One rank of a process group, from its start to its end."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from tutti._communicator import failed_ranks_of, join, shrink
from tutti._errors import TimedOutError, TuttiError
from tutti._handle import Handle
from tutti._library import library
from tutti._native import Action, Job, is_plain
from tutti._torch.meeting import Meeting, absence_error
from tutti._torch.naming import GroupName
from tutti._torch.staging import AddSteps, run_on_copies
from tutti._torch.tensors import Reducer
from tutti._torch.transfer import ANY_SOURCE, SEND, Transfer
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
        self.monitored_barriers = 0
        handle.reword = name.reword
        handle.check(library().tuttiCommSetName(handle.pointer, name.label().encode()))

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
        is_direct = True
        how = details[0] if details and type(details[0]) is Reducer else None
        for source in sources:  # A reduction that is not defined raises here.
            is_direct &= (how is None or how.takes_as_it_is(source.dtype)) and is_plain(source)
        if targets is not sources:
            for target in targets:
                is_direct &= is_plain(target)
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
        self.handle.calls_made += 1
        if (timeout := opts.timeout.total_seconds()) > 0:
            job.timeout = timeout
        blocks, is_profiled = not getattr(opts, "asyncOp", True), _is_profiling()
        if blocks and function is None and not is_profiled:
            job.run()
            done = Work()
            done.outputs = targets or sources
            return done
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

    def shutdown(self) -> None:
        try:
            self.handle.close()
        finally:
            self.handle.abort()

"""The calls of a Communicator that return at once, with a request to wait for."""

from collections.abc import Sequence
from typing import Any

from tutti import _native, _results
from tutti._collectives import Collectives
from tutti._elements import Op
from tutti._errors import TimedOutError
from tutti._group import finish
from tutti._stopwatch import Stopwatch


class Request:
    """A call that goes on while the program does. Leave its arrays alone until it is done."""

    __module__ = "tutti"
    __slots__ = ("_job", "_result")

    def __init__(self, job: _native.Job, result: object) -> None:
        self._job = job
        self._result = result

    def wait(self, timeout: float | None = None) -> Any:
        """Gives the array with the result, or raises. After a timeout the call still goes on."""
        job = self._job
        if timeout is not None and not Stopwatch().wait(lambda s: job.wait(s, False), timeout):
            raise TimedOutError(f"timed out after {timeout:g} s; the call is still in progress")
        finish(job)
        return self._result

    def done(self) -> bool:
        """Whether wait() would return or raise at once."""
        return self._job.wait(0, False)

    @property
    def source(self) -> int | None:
        """The rank that a receive is from, once that is known."""
        return None if self._job.source_rank < 0 else self._job.source_rank


class NonblockingCalls(Collectives):
    """Each is the call without the i, on the CPU. All collectives keep their order."""

    def iall_reduce(self, array: object, out: object = None, *, op: Op = "sum") -> Request:
        job = _native.iall_reduce(self._handle, array, out, op)
        return Request(job, array if out is None else out)

    def ireduce(
        self, array: object, out: object = None, *, root: int = 0, op: Op = "sum"
    ) -> Request:
        job = _native.ireduce(self._handle, array, out, root, op)
        return Request(job, None if self.rank != root else array if out is None else out)

    def ibroadcast(self, array: object, out: object = None, *, root: int = 0) -> Request:
        job = _native.ibroadcast(self._handle, array, out, root)
        return Request(job, array if out is None else out)

    def iall_gather(
        self, array: object, out: object = None, *, counts: Sequence[int] | None = None
    ) -> Request:
        if out is None:
            out = _results.for_gather(array, self.size, counts)
        return Request(_native.iall_gather(self._handle, array, out, counts), out)

    def ireduce_scatter(
        self,
        array: object,
        out: object = None,
        *,
        counts: Sequence[int] | None = None,
        op: Op = "sum",
    ) -> Request:
        if out is None:
            out = _results.for_reduce_scatter(array, self.rank, self.size, counts)
        return Request(_native.ireduce_scatter(self._handle, array, out, counts, op), out)

    def iall_to_all(
        self,
        array: object,
        out: object = None,
        *,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
    ) -> Request:
        if out is None:
            out = _results.for_all_to_all(array, send_counts, recv_counts)
        job = _native.iall_to_all(self._handle, array, out, send_counts, recv_counts)
        return Request(job, out)

    def igather(self, array: object, out: object = None, *, root: int = 0) -> Request:
        if out is None and self.rank == root:
            out = _results.for_gather(array, self.size)
        return Request(_native.igather(self._handle, array, out, root), out)

    def iscatter(self, array: object, out: object, *, root: int = 0) -> Request:
        return Request(_native.iscatter(self._handle, array, out, root), out)

    def isend(self, array: object, peer: int, *, tag: int = 0) -> Request:
        return Request(_native.isend(self._handle, array, peer, tag), None)

    def irecv(self, out: object, peer: int | None = None, *, tag: int = 0) -> Request:
        return Request(_native.irecv(self._handle, out, peer, tag), out)

    def ibarrier(self) -> Request:
        return Request(_native.ibarrier(self._handle), None)

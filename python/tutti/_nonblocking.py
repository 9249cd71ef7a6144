"""The calls of a Communicator that return at once, with a request to wait for."""

from collections.abc import Sequence
from typing import Any

from tutti import _native, _results
from tutti._collectives import Collectives
from tutti._elements import Op
from tutti._errors import ArgumentError, TimedOutError
from tutti._group import finish, refuse_in_group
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
        job = _native.all_reduce(self._handle, None, array, out, op)
        return self._post(job, array if out is None else out)

    def ireduce(
        self, array: object, out: object = None, *, root: int = 0, op: Op = "sum"
    ) -> Request:
        job = _native.reduce(self._handle, None, array, out, root, op)
        return self._post(job, None if self.rank != root else array if out is None else out)

    def ibroadcast(self, array: object, out: object = None, *, root: int = 0) -> Request:
        job = _native.broadcast(self._handle, None, array, out, root)
        return self._post(job, array if out is None else out)

    def iall_gather(
        self, array: object, out: object = None, *, counts: Sequence[int] | None = None
    ) -> Request:
        if out is None:
            out = _results.for_gather(array, self.size, counts)
        return self._post(_native.all_gather(self._handle, None, array, out, counts), out)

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
        return self._post(_native.reduce_scatter(self._handle, None, array, out, counts, op), out)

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
        job = _native.all_to_all(self._handle, None, array, out, send_counts, recv_counts)
        return self._post(job, out)

    def igather(self, array: object, out: object = None, *, root: int = 0) -> Request:
        if out is None and self.rank == root:
            out = _results.for_gather(array, self.size)
        return self._post(_native.gather(self._handle, None, array, out, root), out)

    def iscatter(self, array: object, out: object, *, root: int = 0) -> Request:
        return self._post(_native.scatter(self._handle, None, array, out, root), out)

    def isend(self, array: object, peer: int, *, tag: int = 0) -> Request:
        return self._post(_native.send(self._handle, None, array, peer, tag), None)

    def irecv(self, out: object, peer: int | None = None, *, tag: int = 0) -> Request:
        return self._post(_native.recv(self._handle, None, out, peer, tag), out)

    def ibarrier(self) -> Request:
        return self._post(_native.barrier(self._handle, None), None)

    def _post(self, job: _native.Job, result: object) -> Request:
        if self._gpu is not None:
            raise ArgumentError("on a GPU, give the blocking call a stream, and it returns at once")
        refuse_in_group("a non-blocking call")
        job.post()
        return Request(job, result)

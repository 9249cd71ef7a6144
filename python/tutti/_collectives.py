"""The calls of a Communicator that move arrays."""

from collections.abc import Sequence
from typing import Any

from tutti import _native, _results
from tutti._arrays import Stream
from tutti._cuda import Gpu
from tutti._elements import Op
from tutti._group import refuse_in_group
from tutti._handle import Handle


class Collectives:
    """Shapes do not matter: a call sees an array's elements in row-major order.

    Without `stream`, a call returns when its result is there. With one, it returns once it is
    enqueued on that CUDA stream. A call that can make its own `out` returns that.
    """

    _handle: Handle
    _gpu: Gpu | None

    @property
    def rank(self) -> int:
        return self._handle.rank

    @property
    def size(self) -> int:
        return self._handle.size

    def all_reduce(
        self, array: object, out: object = None, *, op: Op = "sum", stream: Stream | None = None
    ) -> None:
        """Reduces all ranks' arrays into every rank's `out`, or in place."""
        _native.all_reduce(self._handle, stream, array, out, op)

    def reduce(
        self,
        array: object,
        out: object = None,
        *,
        root: int = 0,
        op: Op = "sum",
        stream: Stream | None = None,
    ) -> None:
        """Reduces all ranks' arrays into the root's `out`, or in place."""
        _native.reduce(self._handle, stream, array, out, root, op)

    def broadcast(
        self, array: object, out: object = None, *, root: int = 0, stream: Stream | None = None
    ) -> None:
        """Copies the root's array into every rank's `out`, or in place."""
        _native.broadcast(self._handle, stream, array, out, root)

    def all_gather(
        self,
        array: object,
        out: object = None,
        *,
        counts: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> Any:
        """Joins all ranks' arrays in every rank's `out`. `counts` gives unequal lengths."""
        if out is None:
            out = _results.for_gather(array, self.size, counts)
        _native.all_gather(self._handle, stream, array, out, counts)
        return out

    def reduce_scatter(
        self,
        array: object,
        out: object = None,
        *,
        counts: Sequence[int] | None = None,
        op: Op = "sum",
        stream: Stream | None = None,
    ) -> Any:
        """Reduces block i of all arrays into rank i's `out`. `counts` gives unequal blocks."""
        if out is None:
            out = _results.for_reduce_scatter(array, self.rank, self.size, counts)
        _native.reduce_scatter(self._handle, stream, array, out, counts, op)
        return out

    def all_to_all(
        self,
        array: object,
        out: object = None,
        *,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> Any:
        """Block j of rank i's array becomes block i of rank j's `out`."""
        if out is None:
            out = _results.for_all_to_all(array, send_counts, recv_counts)
        _native.all_to_all(self._handle, stream, array, out, send_counts, recv_counts)
        return out

    def gather(
        self, array: object, out: object = None, *, root: int = 0, stream: Stream | None = None
    ) -> Any:
        """Joins all ranks' arrays in the root's `out`."""
        if out is None and self._handle.rank == root:
            out = _results.for_gather(array, self.size)
        _native.gather(self._handle, stream, array, out, root)
        return out

    def scatter(
        self, array: object, out: object, *, root: int = 0, stream: Stream | None = None
    ) -> None:
        """Block i of the root's array goes to rank i's `out`. Others may pass None as array."""
        _native.scatter(self._handle, stream, array, out, root)

    def send(self, array: object, peer: int, *, tag: int = 0, stream: Stream | None = None) -> None:
        """May wait for the peer's recv, so put transfers that depend on each other in a group."""
        _native.send(self._handle, stream, array, peer, tag)

    def recv(
        self, out: object, peer: int | None = None, *, tag: int = 0, stream: Stream | None = None
    ) -> int:
        """Takes the next send with this tag, from `peer` or else from any rank, and gives its rank.

        The send must have the same size and dtype.
        """
        if peer is None:
            refuse_in_group("a recv from any rank, which returns that rank,")
        return _native.recv(self._handle, stream, out, peer, tag)

    def barrier(self, *, stream: Stream | None = None) -> None:
        _native.barrier(self._handle, stream)

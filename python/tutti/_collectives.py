"""The calls of a Communicator that move data."""

import operator
from collections.abc import Sequence
from typing import Any

from tutti._arrays import Memory, Stream
from tutti._cuda import Gpu
from tutti._elements import Op, copied, reduction_of
from tutti._errors import ArgumentError
from tutti._group import Request
from tutti._handle import Handle
from tutti._library import library, size_array


def _require(memory: Memory, name: str, length: int, like: Memory) -> None:
    if memory.dtype != like.dtype:
        raise ArgumentError(f"{name} has dtype {memory.dtype}, and the other array {like.dtype}")
    if memory.length != length:
        raise ArgumentError(f"{name} has {memory.length} elements, where the call needs {length}")


def _in_and_out(request: Request, array: object, out: object) -> tuple[Memory, Memory]:
    if out is None:
        both = request.writes(array, "array")
        return both, both
    source, target = request.reads(array), request.writes(out)
    _require(target, "out", source.length, source)
    return source, target


def _scaled(counts: list[int], factor: int) -> Any:
    return size_array([count * factor for count in counts])


def _whole(memory: Memory) -> tuple[int, int]:
    return copied(memory.dtype, memory.nbytes)


class Collectives:
    """Shapes do not matter: a call sees an array's elements in row-major order.

    Without `stream`, a call returns when its result is there. With one, it returns once it is
    enqueued on that CUDA stream.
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
        request = Request(self._handle, self._gpu, stream)
        source, target = _in_and_out(request, array, out)
        parts, *how = reduction_of(source.dtype, op)
        count = source.length * parts
        request.issue(library().ncclAllReduce, source.address, target.address, count, *how)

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
        request, root = Request(self._handle, self._gpu, stream), self._checked_rank(root, "root")
        if self.rank == root:
            source, target = _in_and_out(request, array, out)
        else:
            source = target = request.reads(array)
        parts, *how = reduction_of(source.dtype, op)
        count = source.length * parts
        request.issue(library().ncclReduce, source.address, target.address, count, *how, root)

    def broadcast(
        self, array: object, out: object = None, *, root: int = 0, stream: Stream | None = None
    ) -> None:
        """Copies the root's array into every rank's `out`, or in place."""
        request, root = Request(self._handle, self._gpu, stream), self._checked_rank(root, "root")
        if self.rank == root and out is None:
            source = target = request.reads(array)
        else:
            source, target = _in_and_out(request, array, out)
        addresses = source.address, target.address
        request.issue(library().ncclBroadcast, *addresses, *_whole(source), root)

    def all_gather(
        self,
        array: object,
        out: object,
        *,
        counts: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Joins all ranks' arrays in every rank's `out`. `counts` gives unequal lengths."""
        request = Request(self._handle, self._gpu, stream)
        source, target = request.reads(array), request.writes(out)
        addresses = source.address, target.address
        if counts is None:
            _require(target, "out", source.length * self.size, source)
            return request.issue(library().ncclAllGather, *addresses, *_whole(source))
        counts = self._blocks(counts, "counts", target, "out")
        _require(source, "array", counts[self.rank], target)
        parts, code = copied(source.dtype, source.width)
        request.issue(library().tuttiAllGatherv, *addresses, _scaled(counts, parts), None, code)

    def reduce_scatter(
        self,
        array: object,
        out: object,
        *,
        counts: Sequence[int] | None = None,
        op: Op = "sum",
        stream: Stream | None = None,
    ) -> None:
        """Reduces block i of all arrays into rank i's `out`. `counts` gives unequal blocks."""
        request = Request(self._handle, self._gpu, stream)
        source, target = request.reads(array), request.writes(out)
        parts, *how = reduction_of(source.dtype, op)
        if counts is None:
            _require(source, "array", target.length * self.size, target)
            addresses, count = (source.address, target.address), target.length * parts
            return request.issue(library().ncclReduceScatter, *addresses, count, *how)
        counts = self._blocks(counts, "counts", source, "array")
        _require(target, "out", counts[self.rank], source)
        blocks = source.address, _scaled(counts, parts), None
        request.issue(library().tuttiReduceScatterv, *blocks, target.address, *how)

    def all_to_all(
        self,
        array: object,
        out: object,
        *,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Block j of rank i's array becomes block i of rank j's `out`."""
        request = Request(self._handle, self._gpu, stream)
        source, target = request.reads(array), request.writes(out)
        if source.address == target.address and source.length > 0 and target.length > 0:
            raise ArgumentError("all_to_all cannot work in place; give another array as out")
        sent = self._blocks(send_counts, "send_counts", source, "array")
        parts, code = copied(source.dtype, source.width)
        if send_counts is None and recv_counts is None:
            _require(target, "out", source.length, source)
            addresses = source.address, target.address
            return request.issue(library().ncclAlltoAll, *addresses, sent[0] * parts, code)
        received = self._blocks(recv_counts, "recv_counts", target, "out")
        _require(target, "out", target.length, source)
        sources = source.address, _scaled(sent, parts), None
        targets = target.address, _scaled(received, parts), None
        request.issue(library().tuttiAlltoAllv, *sources, *targets, code)

    def gather(
        self, array: object, out: object, *, root: int = 0, stream: Stream | None = None
    ) -> None:
        """Joins all ranks' arrays in the root's `out`. Other ranks may pass None for that."""
        request, root = Request(self._handle, self._gpu, stream), self._checked_rank(root, "root")
        source = target = request.reads(array)
        if self.rank == root:
            target = request.writes(out)
            _require(target, "out", source.length * self.size, source)
        addresses = source.address, target.address
        request.issue(library().ncclGather, *addresses, *_whole(source), root)

    def scatter(
        self, array: object, out: object, *, root: int = 0, stream: Stream | None = None
    ) -> None:
        """Block i of the root's array goes to rank i's `out`. Others may pass None as array."""
        request, root = Request(self._handle, self._gpu, stream), self._checked_rank(root, "root")
        source = target = request.writes(out)
        if self.rank == root:
            source = request.reads(array)
            _require(source, "array", target.length * self.size, target)
        addresses = source.address, target.address
        request.issue(library().ncclScatter, *addresses, *_whole(target), root)

    def send(self, array: object, peer: int, *, stream: Stream | None = None) -> None:
        """Waits for the peer's recv, so put transfers that depend on each other in a group."""
        request, peer = Request(self._handle, self._gpu, stream), self._checked_rank(peer, "peer")
        source = request.reads(array)
        request.issue(library().ncclSend, source.address, *_whole(source), peer)

    def recv(self, out: object, peer: int, *, stream: Stream | None = None) -> None:
        """Takes the peer's next send to this rank, which must have the same size and dtype."""
        request, peer = Request(self._handle, self._gpu, stream), self._checked_rank(peer, "peer")
        target = request.writes(out)
        request.issue(library().ncclRecv, target.address, *_whole(target), peer)

    def barrier(self, *, stream: Stream | None = None) -> None:
        Request(self._handle, self._gpu, stream).issue(library().tuttiBarrier)

    def _checked_rank(self, rank: int, name: str) -> int:
        if not 0 <= operator.index(rank) < self.size:
            raise ArgumentError(f"{name} is {rank}, outside 0 to {self.size - 1}")
        return operator.index(rank)

    def _blocks(
        self, counts: Sequence[int] | None, name: str, whole: Memory, whole_name: str
    ) -> list[int]:
        """How many of the array's elements belong to each rank."""
        held = f"{whole_name} has {whole.length} elements"
        if counts is None:
            if whole.length % self.size != 0:
                raise ArgumentError(f"{held}, which {self.size} ranks cannot share; give {name}")
            return [whole.length // self.size] * self.size
        blocks = [operator.index(count) for count in counts]
        if len(blocks) != self.size or min(blocks) < 0:
            raise ArgumentError(f"{name} is {blocks}; give 0 or more for each of {self.size} ranks")
        if sum(blocks) != whole.length:
            raise ArgumentError(f"{held}, but {name} adds up to {sum(blocks)}")
        return blocks

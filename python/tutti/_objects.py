"""The calls of a Communicator that move Python objects, as pickles."""

import array
import itertools
import pickle
from collections.abc import Sequence
from typing import Any

from tutti._collectives import Collectives
from tutti._errors import ArgumentError
from tutti._group import refuse_in_group


def _lengths(*values: int) -> "array.array[int]":
    return array.array("q", values)


def _unpickled(joined: bytearray, lengths: Sequence[int]) -> list[Any]:
    view, ends = memoryview(joined), itertools.accumulate(lengths, initial=0)
    return [pickle.loads(view[start:end]) for start, end in itertools.pairwise(ends)]


class ObjectCalls(Collectives):
    """For the CPU. A pickle can run any code, so every rank must trust the others."""

    def broadcast_object(self, value: object = None, *, root: int = 0) -> Any:
        """Gives the root's value on every rank."""
        self._refuse_where_unfit()
        pickled = pickle.dumps(value, -1) if self.rank == root else b""
        self.broadcast(length := _lengths(len(pickled)), root=root)
        if self.rank == root:
            self.broadcast(pickled, root=root)
            return value
        self.broadcast(received := bytearray(length[0]), root=root)
        return pickle.loads(received)

    def all_gather_object(self, value: object) -> list[Any]:
        """Gives all ranks' values on every rank."""
        self._refuse_where_unfit()
        pickled = pickle.dumps(value, -1)
        lengths = self.all_gather(_lengths(len(pickled)))
        return _unpickled(self.all_gather(pickled, counts=lengths), lengths)

    def gather_object(self, value: object, *, root: int = 0) -> list[Any] | None:
        """Gives all ranks' values on the root, and None on the others."""
        self._refuse_where_unfit()
        pickled = pickle.dumps(value, -1)
        lengths = self.gather(_lengths(len(pickled)), root=root) or [0] * self.size
        sent = [len(pickled) if peer == root else 0 for peer in range(self.size)]
        joined = self.all_to_all(pickled, send_counts=sent, recv_counts=lengths)
        return _unpickled(joined, lengths) if self.rank == root else None

    def scatter_object(self, values: Sequence[object] | None = None, *, root: int = 0) -> Any:
        """Gives the root's value i on rank i."""
        self._refuse_where_unfit()
        pickles = [b""] * self.size
        if self.rank == root:
            pickles = [pickle.dumps(value, -1) for value in (() if values is None else values)]
        if len(pickles) != self.size:
            raise ArgumentError(f"there are {len(pickles)} values for {self.size} ranks")
        lengths = _lengths(*map(len, pickles))
        self.scatter(lengths, own := _lengths(0), root=root)
        received = [own[0] if peer == root else 0 for peer in range(self.size)]
        return pickle.loads(
            self.all_to_all(b"".join(pickles), send_counts=lengths, recv_counts=received)
        )

    def _refuse_where_unfit(self) -> None:
        if self._gpu is not None:
            raise ArgumentError('objects need a communicator with device="cpu"')
        refuse_in_group("a call on objects")

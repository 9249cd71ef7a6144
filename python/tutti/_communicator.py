"""How a Communicator begins and ends."""

import contextlib
import ctypes
import operator
import re
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any

from tutti import _cuda
from tutti._creation import create_handle
from tutti._errors import ArgumentError, TuttiError
from tutti._group import issuer_for, wait_for_gpu
from tutti._handle import Handle
from tutti._library import DEVICE, HOST, WITHOUT_GPU, UniqueId, check, library
from tutti._nonblocking import NonblockingCalls
from tutti._objects import ObjectCalls
from tutti._statistics import Statistics, statistics_of

_NO_COLOR = -1
_SHRINK_ABORT = 1


def _c_int(value: int, name: str, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**31:
        raise ArgumentError(f"{name} is {value}, outside {least} to {2**31 - 1}")
    return operator.index(value)


def _connect(create: Callable[[Any, int], int], device: object, timeout: float | None) -> Handle:
    """`create` gets the address for the new handle, and its kind."""
    named = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if named is None:
        raise ArgumentError(f'device is {device!r}; give "cpu", "cuda" or "cuda:N"')
    if timeout is not None and not timeout > 0:
        raise ArgumentError(f"timeout is {timeout}; give seconds above 0, or None")
    kind, ordinal = HOST, None
    if named[0] != "cpu":
        try:
            kind, ordinal = DEVICE, int(named[1]) if named[1] else _cuda.current_device()
            with contextlib.nullcontext() if ordinal is None else _cuda.on_device(ordinal):
                pass
        except TuttiError:
            create(ctypes.byref(ctypes.c_void_p()), WITHOUT_GPU)  # It tells the other ranks.
            raise

    def create_on_device(slot: Any) -> int:
        with contextlib.nullcontext() if ordinal is None else _cuda.on_device(ordinal):
            return create(slot, kind)

    handle = create_handle(create_on_device, timeout)
    assert handle is not None
    if kind == DEVICE and ordinal is None:  # The library chose, but on another thread.
        _cuda.make_current(handle.ask(library().ncclCommCuDevice))
    return handle


def unique_id() -> bytes:
    """An id for one communicator. Hand it to all ranks, and stay alive until they have joined."""
    made = UniqueId()
    check(library().ncclGetUniqueId(ctypes.byref(made)))
    return bytes(made)


def _c_id(id: bytes) -> UniqueId:
    if len(id) != ctypes.sizeof(UniqueId):
        raise ArgumentError(f"id has {len(id)} bytes; give all 128 that unique_id() returned")
    return UniqueId.from_buffer_copy(id)


def join(id: bytes, rank: int, size: int, device: object, timeout: float | None) -> Handle:
    whom = _c_int(size, "size", 1), _c_id(id), _c_int(rank, "rank")
    init_rank = library().tuttiCommInitRank
    return _connect(lambda slot, kind: init_rank(slot, *whom, kind, None), device, timeout)


def failed_ranks_of(handle: Handle) -> list[int]:
    ranks, count = (ctypes.c_int * handle.size)(), ctypes.c_int()
    ask = library().tuttiCommGetFailedRanks
    handle.check(ask(handle.pointer, ranks, handle.size, ctypes.byref(count)))
    return ranks[: count.value]


def shrink(parent: Handle, excluded: Iterable[int], timeout: float | None) -> Handle:
    """It ends the parent's unfinished calls."""
    ranks = [operator.index(rank) for rank in excluded]
    for rank in ranks:
        if not 0 <= rank < parent.size:
            raise ArgumentError(f"an excluded rank is {rank}, outside 0 to {parent.size - 1}")
    listed = (ctypes.c_int * len(ranks))(*ranks), len(ranks)

    def create(slot: Any) -> int:
        if ranks:
            return int(library().ncclCommShrink(parent.pointer, *listed, slot, None, _SHRINK_ABORT))
        parent.revoke()  # The library shrinks by one rank at least.
        return int(library().ncclCommSplit(parent.pointer, 0, parent.rank, slot, None))

    child = create_handle(create, timeout, parent)
    assert child is not None
    return child


def init(*, device: object = "cpu", timeout: float | None = None) -> "Communicator":
    """Joins the job that `tutti run`, torchrun, mpirun or srun started."""
    init_from_env = library().tuttiCommInitFromEnv
    handle = _connect(lambda slot, kind: init_from_env(slot, kind, None), device, timeout)
    return Communicator._around(handle, timeout)


class Communicator(NonblockingCalls, ObjectCalls):
    """One rank. All ranks make the same collective calls, in the same order."""

    __module__ = "tutti"

    def __init__(
        self,
        id: bytes,
        *,
        rank: int,
        size: int,
        device: object = "cpu",
        timeout: float | None = None,
    ) -> None:
        """Waits for all ranks. `timeout` limits that and each later wait, in seconds."""
        self._adopt(join(id, rank, size, device, timeout), timeout)

    @classmethod
    def _around(cls, handle: Handle, timeout: float | None) -> "Communicator":
        made = cls.__new__(cls)
        made._adopt(handle, timeout)
        return made

    def _adopt(self, handle: Handle, timeout: float | None) -> None:
        ordinal = handle.ask(library().ncclCommCuDevice)
        self._handle = handle
        self._gpu = _cuda.Gpu(ordinal) if ordinal >= 0 else None
        self._timeout = timeout
        handle.issue = issuer_for(self._gpu)
        handle.default_stream = self._gpu.stream if self._gpu else 0

    @property
    def device(self) -> str:
        return f"cuda:{self._gpu.ordinal}" if self._gpu else "cpu"

    def synchronize(self) -> None:
        """Waits for the collectives that did not block, and raises the communicator's fault."""
        if self._gpu is not None and self._handle.ending is None:
            wait_for_gpu(self._handle, self._gpu)
        else:
            self._handle.drain()
            self._handle.raise_fault()

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """All ranks call. Those of one color form a communicator, in the order of their keys."""
        wish = _NO_COLOR if color is None else _c_int(color, "color"), _c_int(key, "key", -(2**31))
        split, parent = library().ncclCommSplit, self._handle
        parent.drain()
        child = create_handle(
            lambda slot: split(parent.pointer, *wish, slot, None), self._timeout, parent
        )
        return None if child is None else self._around(child, self._timeout)

    def statistics(self) -> list[Statistics]:
        """This rank's figures for each call and size, so far. Any thread may call it."""
        return statistics_of(self._handle)

    def failed_ranks(self) -> list[int]:
        """The ranks that have died or left. All survivors get the same answer."""
        return failed_ranks_of(self._handle)

    def revoke(self) -> None:
        """Ends this rank's calls, and fails the ranks that wait for it. Any thread may call it.

        Unlike after abort(), the rank can still take part in shrink() and split().
        """
        self._handle.revoke()

    def shrink(self, excluded: Iterable[int]) -> "Communicator":
        """The other ranks call, and form a communicator. This one then only needs closing."""
        return self._around(shrink(self._handle, excluded, self._timeout), self._timeout)

    def growth_id(self) -> bytes:
        """One rank calls this before grow(), and hands the id to the new ranks."""
        made = UniqueId()
        self._handle.check(library().ncclCommGetUniqueId(self._handle.pointer, ctypes.byref(made)))
        return bytes(made)

    def grow(self, size: int) -> "Communicator":
        """All ranks call, and keep their numbers. Each new one calls Communicator(id, ...)."""
        grow, parent, size = library().ncclCommGrow, self._handle, _c_int(size, "size", 1)
        parent.drain()
        child = create_handle(
            lambda slot: grow(parent.pointer, size, None, -1, slot, None), self._timeout, parent
        )
        assert child is not None
        return self._around(child, self._timeout)

    def close(self) -> None:
        """Waits until this rank's calls are done, and leaves. Later calls do nothing."""
        if self._handle.interrupts_synchronize():
            self.abort()
            return
        try:
            if self._gpu is not None and self._handle.ending is None:
                with contextlib.suppress(TuttiError):  # Closing is how a program ends a fault.
                    self._gpu.wait(self._handle.synchronize)
            self._handle.close()
        except BaseException:
            self.abort()
            raise
        if self._gpu is not None:
            self._gpu.close()

    def abort(self) -> None:
        """Leaves at once, and fails the ranks that wait for this one. Any thread may call it."""
        self._handle.abort()
        if self._gpu is not None:
            self._gpu.close()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> str:
        raise TypeError("a Communicator cannot be copied or pickled; send a unique_id() instead")

    def __repr__(self) -> str:
        return f"<tutti.Communicator, rank {self.rank} of {self.size} on {self.device}>"

"""A communicator of the C library, made safe against threads, signals, fork and exit."""

import atexit
import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, NamedTuple

from tutti import _interrupts
from tutti._errors import TimedOutError, UsageError
from tutti._library import IN_PROGRESS, check, error_of, library
from tutti._stopwatch import Stopwatch

Function = Callable[..., int]

_open_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle:
    """The library refuses a stale pointer, so no call here can race with the handle's end."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer
        self.ending: str | None = None  # Why it takes no more calls.
        self._is_freed = False
        self._turn = threading.RLock()  # Unlike the library's own, Ctrl-C ends a wait for it.
        self._caller: int | None = None
        self.rank = self.ask(library().ncclCommUserRank)
        self.size = self.ask(library().ncclCommCount)
        check(library().tuttiCommSetInterruptCheck(pointer, _interrupts.CHECK))
        # At exit the library itself tells the peers, with the exit status.
        self._finalizer = weakref.finalize(self, _destroy_unreferenced, pointer)
        self._finalizer.atexit = False
        _open_handles.add(self)

    def check(self, code: int) -> None:
        if code != 0:
            raise error_of(code) if self.ending is None else self.ended_error()

    def ended_error(self) -> UsageError:
        return UsageError(f"rank {self.rank}: the communicator {self.ending}", rank=self.rank)

    def ask(self, function: Function) -> int:
        answer = ctypes.c_int()
        self.check(function(self.pointer, ctypes.byref(answer)))
        return answer.value

    def raise_fault(self) -> None:
        self.check(self.ask(library().ncclCommGetAsyncError))

    def synchronize(self) -> None:
        """Waits until the enqueued calls have ended, or raises the fault."""
        _conclude(library().tuttiCommSynchronize(self.pointer), [self])

    def holds_stream(self) -> bool:
        """Whether a failed call may be holding a GPU's stream, which ending the handle releases."""
        return (
            self.ending is None
            and self.ask(library().ncclCommCuDevice) >= 0
            and self.ask(library().ncclCommGetAsyncError) != 0
        )

    def set_timeout(self, seconds: float | None) -> None:
        self.check(library().tuttiCommSetTimeout(self.pointer, seconds or 0))

    def call(self, function: Function, *arguments: Any, stream: int | None = None) -> None:
        """Runs a collective or a transfer. `arguments` are those before the communicator."""
        with self._turn:
            if self._caller is not None:
                raise self._reentry_error()
            try:
                self._caller = get_ident()
                code = function(*arguments, self.pointer, stream)
            finally:
                self._caller = None
        if code != 0 or _interrupts.raised:
            _conclude(code, [self])

    def close(self) -> None:
        """Waits until the peers have matched this rank's calls."""
        if self._caller == get_ident():
            return self.abort()
        with self._turn:
            if self.ending is not None:
                return
            self._end("is closed")
            try:
                self._caller = get_ident()
                code = library().ncclCommDestroy(self.pointer)
                self._is_freed = True
            finally:
                self._caller = None
        if (interrupt := _interrupts.take()) is not None:
            raise interrupt
        check(code)

    def abort(self, reason: str = "was aborted") -> None:
        if self._caller == get_ident():
            # A signal handler, inside the call that it ends. The call aborts on its way out.
            _interrupts.raised.append(UsageError(f"rank {self.rank}: ended by a signal handler"))
            return
        self._end(reason)
        if not self._is_freed:  # The library would log a warning.
            library().ncclCommAbort(self.pointer)
            self._is_freed = True

    def _end(self, reason: str) -> None:
        self.ending = self.ending or reason
        self._finalizer.detach()

    def _reentry_error(self) -> UsageError:
        return UsageError(
            f"rank {self.rank}: a signal handler cannot use the communicator that it interrupted"
        )


class Call(NamedTuple):
    handle: Handle
    function: Function
    arguments: tuple[Any, ...]
    stream: int | None = None


def call_together(calls: Sequence[Call]) -> None:
    """Runs the calls as one group of the library."""
    handles = sorted({call.handle for call in calls}, key=id)
    with contextlib.ExitStack() as held:
        for handle in handles:
            held.enter_context(handle._turn)
            if handle._caller is not None:
                raise handle._reentry_error()
            held.callback(setattr, handle, "_caller", None)
            handle._caller = get_ident()
        code = _run_group(calls)
    _conclude(code, handles)


def _run_group(calls: Sequence[Call]) -> int:
    try:
        library().ncclGroupStart()
        for handle, function, arguments, stream in calls:
            function(*arguments, handle.pointer, stream)  # The group's end repeats any refusal.
    except BaseException:
        library().tuttiBarrier(None, None)  # A refused call makes the group run nothing.
        library().ncclGroupEnd()
        raise
    code: int = library().ncclGroupEnd()
    return code


def _conclude(code: int, handles: Sequence[Handle]) -> None:
    if (interrupt := _interrupts.take()) is not None:
        for handle in handles:
            handle.abort(f"was aborted by {type(interrupt).__name__} during a call")
        raise interrupt
    if code != 0:
        next((handle for handle in handles if handle.ending), handles[0]).check(code)


def _destroy_unreferenced(pointer: int) -> None:
    library().tuttiCommSetInterruptCheck(pointer, None)  # Nobody is there to take an exception.
    library().ncclCommDestroy(pointer)


class _Creation(threading.Thread):
    """Makes a handle on a thread of its own, which leaves the caller free to be interrupted."""

    def __init__(self, create: Callable[[Any], int], parent: Handle | None) -> None:
        super().__init__(name="tutti-init", daemon=True)
        self._create = create
        self._parent = parent
        self._slot = ctypes.c_void_p()
        self._given_up = False
        self.over = threading.Event()
        self.error: Exception | None = None
        self.handle: Handle | None = None

    def run(self) -> None:
        try:
            code = self._create(ctypes.byref(self._slot))
            while code == IN_PROGRESS:  # NCCL_COMM_BLOCKING=0 is set.
                time.sleep(0.001)
                state = ctypes.c_int()
                polled = self._parent.pointer if self._parent else self._slot
                code = library().ncclCommGetAsyncError(polled, ctypes.byref(state)) or state.value
            (self._parent.check if self._parent else check)(code)
            if self._slot.value is not None:
                self.handle = Handle(self._slot.value)
        except Exception as error:
            self.error = error
        if self.error is not None or self._given_up:
            library().ncclCommAbort(self._slot)
        self.over.set()

    def give_up(self) -> None:
        self._given_up = True
        if self._parent is not None:
            self._parent.abort("was aborted while another was being made from it")
        for _ in range(20):  # The library may not have stored the handle yet.
            library().ncclCommAbort(self._slot)
            if self.over.wait(0.05):
                break


def create_handle(
    create: Callable[[Any], int], timeout: float | None, parent: Handle | None = None
) -> Handle | None:
    """`create` gets the address for the new handle, and may leave that empty."""
    creation = _Creation(create, parent)
    try:
        creation.start()
        if not Stopwatch().wait(creation.over.wait, timeout):
            raise TimedOutError(f"timed out: not all ranks joined within {timeout:g} s")
    except BaseException:
        creation.give_up()
        raise
    if creation.error is not None:
        raise creation.error
    if creation.handle is not None:
        creation.handle.set_timeout(timeout)
    return creation.handle


@atexit.register
def _stop_unfinished_calls() -> None:
    """The interpreter is about to free those calls' arrays, which on a GPU waits for the calls."""
    for handle in list(_open_handles):
        if handle._caller is not None or handle.holds_stream():
            handle.abort("was aborted, as the interpreter is exiting")


def _disown_in_child() -> None:
    for handle in _open_handles:
        handle._turn, handle._caller = threading.RLock(), None
        handle._end("belongs to the parent of this forked process; create another")


os.register_at_fork(after_in_child=_disown_in_child)

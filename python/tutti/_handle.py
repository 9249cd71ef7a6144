"""A communicator of the C library, made safe against threads, signals, fork and exit."""

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence

from tutti import _native
from tutti._arrays import stream_handle
from tutti._errors import ArgumentError, TuttiError, UsageError
from tutti._library import check, error_of, failure_of, library

# How long a program that exits in good order waits for calls that it never waited for itself.
_EXIT_SECONDS = 5.0
_STOP_SECONDS = 1.0

_open_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle(_native.Line):
    """The library refuses a stale pointer, so no call here can race with the handle's end."""

    # Takes a Communicator's job that is on a GPU or in a group, and whether its call blocks.
    issue: Callable[[_native.Job, bool], None]

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer
        self.ending: str | None = None  # Why it takes no more calls.
        self.reword: Callable[[TuttiError], TuttiError] = lambda error: error
        self.has_posted = False
        self._is_revoked = False
        self._synchronizing_threads: set[int] = set()
        self.rank = self.ask(library().ncclCommUserRank)
        self.size = self.ask(library().ncclCommCount)
        super().__init__(pointer, self.rank, self.size)
        check(library().tuttiCommSetInterruptCheck(pointer, _native.INTERRUPT_CHECK))
        # At exit the library itself tells the peers, with the exit status.
        self._finalizer = weakref.finalize(self, _destroy_unreferenced, pointer)
        self._finalizer.atexit = False
        _open_handles.add(self)

    def check(self, code: int) -> None:
        if failure := failure_of(code):
            raise self.error_of(failure)

    def error_of(self, failure: "_native.Failure") -> TuttiError:
        """A failure has no cause where the line itself refused the job, as the handle had ended."""
        if self.ending is not None or not failure[1]:
            return self.ended_error()
        return self.reword(error_of(failure))

    def ended_error(self) -> TuttiError:
        text = f"rank {self.rank}: the communicator {self.ending or 'is closed'}"
        return self.reword(UsageError(text, rank=self.rank))

    def conclude(self, failure: "_native.Failure | None", group: Sequence["Handle"] = ()) -> None:
        """Raises what ended a call. `group` has the handles of all calls that ran with it."""
        if (interrupt := _native.take_interrupt()) is not None:
            for handle in group or [self]:
                handle.abort(f"was aborted by {type(interrupt).__name__} during a call")
            raise interrupt
        if failure is not None:
            raise next((handle for handle in group if handle.ending), self).error_of(failure)

    def refuse_reentry(self) -> None:
        raise UsageError(
            f"rank {self.rank}: a signal handler cannot use the communicator that it interrupted"
        )

    def stream_of(self, stream: object) -> int:
        if self.default_stream == 0:
            raise ArgumentError("a stream was given, but the communicator is on the CPU")
        return stream_handle(stream)

    def start_worker(self) -> None:
        self.has_posted = True
        threading.Thread(target=self.serve, name="tutti-calls", daemon=True).start()

    def ask(self, function: Callable[..., int]) -> int:
        answer = ctypes.c_int()
        self.check(function(self.pointer, ctypes.byref(answer)))
        return answer.value

    def raise_fault(self) -> None:
        self.check(self.ask(library().ncclCommGetAsyncError))

    def drain(self) -> None:
        """Waits until the posted collectives have ended."""
        _native.Job(self).run()

    def synchronize(self) -> None:
        """Waits until the calls on a GPU's streams have ended, or raises the fault."""
        self._synchronizing_threads.add(threading.get_ident())
        try:
            failure = failure_of(library().tuttiCommSynchronize(self.pointer))
        finally:
            self._synchronizing_threads.discard(threading.get_ident())
        self.conclude(failure)

    def interrupts_synchronize(self) -> bool:
        """Whether the caller is a signal handler, and runs inside its own thread's wait."""
        return threading.get_ident() in self._synchronizing_threads

    def holds_stream(self) -> bool:
        """Whether a failed call may be holding a GPU's stream, which ending the handle releases."""
        return (
            self.ending is None
            and self.ask(library().ncclCommCuDevice) >= 0
            and self.ask(library().ncclCommGetAsyncError) != 0
        )

    def set_timeout(self, seconds: float | None) -> None:
        self.check(library().tuttiCommSetTimeout(self.pointer, seconds or 0))
        self.timeout = seconds or 0

    def revoke(self) -> None:
        if self.is_reentered:
            self.refuse_reentry()
        if not self._is_revoked:
            self._is_revoked = True
            self.check(library().ncclCommRevoke(self.pointer, 0))

    def close(self) -> None:
        """Waits until the peers have matched this rank's calls."""
        if self.is_reentered:
            return self.abort()
        if self.has_ended:
            return
        job = _native.Job(self)
        job.add(_native.Action.DESTROY)
        try:
            job.run()
        finally:
            if self.is_freed:
                self._end("is closed")
                self.release_messages()

    def abort(self, reason: str = "was aborted") -> None:
        if self.is_reentered:
            # A signal handler, inside the call that it ends. The call aborts on its way out.
            _native.interrupt_with(UsageError(f"rank {self.rank}: ended by a signal handler"))
            return
        self._end(reason)
        if not self.is_freed:  # The library would log a warning.
            library().ncclCommAbort(self.pointer)
            self.is_freed = True
        self.release_messages()

    def _end(self, reason: str) -> None:
        self.ending = self.ending or reason
        self.has_ended = True
        self._finalizer.detach()


def _destroy_unreferenced(pointer: int) -> None:
    library().tuttiCommSetInterruptCheck(pointer, None)  # Nobody is there to take an exception.
    library().ncclCommDestroy(pointer)


@atexit.register
def _stop_unfinished_calls() -> None:
    """The interpreter is about to free those calls' arrays, which on a GPU waits for the calls.

    An idle communicator stays open, so that the peers learn this process's exit status.
    """
    patience = 0.05 if hasattr(sys, "last_value") else _EXIT_SECONDS
    for handle in list(_open_handles):
        is_behind = handle.has_posted and not handle.wait_until_idle(patience)
        if is_behind or handle.is_in_call or handle.holds_stream():
            handle.abort("was aborted, as the interpreter is exiting")
            handle.wait_until_idle(_STOP_SECONDS)  # PyTorch aborts if a callback is running then.


def _disown_in_child() -> None:
    _native.set_main_thread(threading.get_ident())
    for handle in _open_handles:
        handle.disown_in_child()
        handle._end("belongs to the parent of this forked process; create another")


_native.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=_disown_in_child)

"""Sends and receives, as the library's tagged messages."""

import threading
from datetime import timedelta

from torch import Tensor

from tutti._errors import TimedOutError, UsageError
from tutti._handle import Handle
from tutti._native import Action, Job, is_plain
from tutti._stopwatch import SLICE_SECONDS, Stopwatch
from tutti._torch.tensors import copy_type_of, outside_modes, readable, write_back
from tutti._torch.work import PendingWork, future_lock, seconds_of

ANY_SOURCE = -1
SEND, RECV = Action.SEND, Action.RECV


class Transfer(PendingWork):
    """A message may fill only the start of a receive's tensor."""

    _stand_in: Tensor | None = None
    _watcher: threading.Thread | None = None
    _was_posted = False

    def __init__(self, handle: Handle, action: Action, tensor: Tensor, peer: int, tag: int) -> None:
        super().__init__([tensor], job := Job(handle))
        self._peer = peer
        self._tag = tag
        if not is_plain(tensor):
            with outside_modes():
                tensor = readable(tensor)
            self._stand_in = tensor if action is RECV else None
        address, (code, width) = tensor.data_ptr(), copy_type_of(tensor.dtype)
        job.add(action, address, address, tensor.nbytes // width, code, 0, peer)
        job.make_message(tag)
        job.keep(tensor)

    def post(self) -> "Transfer":
        self.job.post()
        self._was_posted = True
        if self._event_end is not None:
            self.end_when_done()
        return self

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Without a timeout of its own, it has the group's."""
        job = self.job
        limit = seconds_of(timeout) if timeout else None
        try:
            if limit is not None or not job.wait(SLICE_SECONDS, False):
                limit = limit or job.handle.timeout or None
                if not self.ends_within(Stopwatch(), limit):
                    raise self._timed_out(limit or 0)
        except BaseException as error:
            self._withdraw(error)
            raise
        if self._event_end is not None and self._watcher not in (None, threading.current_thread()):
            self._watcher.join()  # It ends the profiler's event.
        self.end()
        if self.error is not None:
            raise self.error
        return True

    def ends_within(self, stopwatch: Stopwatch, limit: float | None) -> bool:
        return stopwatch.wait(lambda seconds: self.job.wait(seconds, False), limit)

    def source_rank(self) -> int:
        if not self.is_completed() or self.error is not None:
            raise RuntimeError("only a finished receive has a source rank")
        return self.job.source_rank

    _source_rank = source_rank

    def end_when_done(self) -> None:
        """A future's callback may wait for another transfer, so each has a thread of its own."""

        def watch() -> None:
            self.ends_within(Stopwatch(), None)
            self.end()

        if self._was_posted and self._watcher is None:
            self._watcher = threading.Thread(target=watch, name="tutti-transfer", daemon=True)
            self._watcher.start()

    def end(self) -> None:
        if self._stand_in is not None:
            with future_lock, outside_modes():
                if self._stand_in is not None and self.job.failure is None:
                    write_back(self.outputs[0], self._stand_in)
                self._stand_in = None
        super().end()

    def _withdraw(self, cause: BaseException) -> None:
        """A receive that nobody waits for any more must not take a later message."""
        self.job.cancel()
        if self.job.wait(0, False) and self.job.failure is not None:
            interrupted = UsageError(f"the receive was ended by {type(cause).__name__}")
            self.error = cause if isinstance(cause, TimedOutError) else interrupted
            self.end()

    def _timed_out(self, seconds: float) -> BaseException:
        is_any = self._peer == ANY_SOURCE
        other = "any rank" if is_any else f"rank {self._peer}"
        text = f"timed out after {seconds:g} s in a transfer with {other} (tag {self._tag})"
        return self.job.handle.reword(TimedOutError(text, rank=None if is_any else self._peer))

"""What a collective returns to PyTorch."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from tutti._errors import TimedOutError, UsageError
from tutti._native import Job
from tutti._stopwatch import SLICE_SECONDS, Stopwatch
from tutti._torch import NAME
from tutti._torch.tensors import outside_modes

_SUCCESS, _TIMEOUT, _COMM_ERROR = 0, 1, 2  # PyTorch's WorkResult.

future_lock = threading.RLock()


def seconds_of(timeout: timedelta | None) -> float | None:
    """PyTorch writes "no timeout" as 0 or as -1 ms."""
    seconds = timeout.total_seconds() if timeout else 0
    return min(seconds, threading.TIMEOUT_MAX) if seconds > 0 else None


def _completed(value: object) -> Any:
    future = Future()
    future.set_result(value)
    return future


_SUCCEEDED = _completed(_SUCCESS)


class Work(dist.Work):
    """A call that has succeeded already."""

    error: BaseException | None = None
    outputs: Sequence[Tensor]

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        self.is_completed()
        return self.error

    def result(self) -> list[Tensor]:
        return list(self.outputs)

    def get_future(self) -> Any:
        return _completed(self.result())

    def get_future_result(self) -> Any:
        """The flight recorder asks for it, to mark the call as completed."""
        return _SUCCEEDED


class PendingWork(Work):
    """A posted job. It ends when a wait, a look or the job's callback finds it done."""

    has_ended = False
    _event_end: Any = None
    _promise: Any = None
    _future: Any = None
    _outcome: Any = None

    def __init__(self, outputs: Sequence[Tensor], job: Job) -> None:
        Work.__init__(self)
        self.outputs = outputs
        self.job = job

    def run_function(self, function: Callable[[], None]) -> None:
        """Makes that the job, and what it raises the error."""

        def attempt() -> None:
            try:
                function()
            except Exception as error:
                self.error = error
            except BaseException as error:
                self.error = UsageError(f"the call was ended by {type(error).__name__}")
                raise

        self.job.set_function(attempt)

    def profile(self, name: str, inputs: Sequence[Tensor]) -> None:
        """Begins the profiler's event for the call. Another thread ends it, as for Gloo's."""
        self._event_end = Future()
        with outside_modes():
            event = torch.autograd._record_function_with_args_enter(f"{NAME}:{name}", *inputs)
            torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(
                event, self._event_end
            )
        self.end_when_done()

    def wait(self, timeout: timedelta | None = None) -> bool:
        limit = seconds_of(timeout) if timeout else None
        if limit is None:
            while not self.job.wait(SLICE_SECONDS, self._event_end is None):
                pass
        elif not Stopwatch().wait(lambda seconds: self.job.wait(seconds, False), limit):
            raise TimedOutError(f"timed out after {limit:g} s; the call is still in progress")
        self.end()
        if self.error is not None:
            raise self.error
        return True

    def is_completed(self) -> bool:
        if not self.has_ended and self.job.wait(0, False):
            self.end()
        return self.has_ended

    def get_future(self) -> Any:
        with future_lock:
            if self._future is None:
                if self.has_ended and self.error is None:
                    return super().get_future()
                promise = Future()
                self._future = promise.then(_unwrap)
                if self.has_ended:
                    promise.set_result((self.outputs, self.error))
                else:
                    self._promise = promise
        if not self.has_ended:
            self.end_when_done()
        return self._future

    def get_future_result(self) -> Any:
        """As with Gloo's transfers, it is complete once anything has seen the call end."""
        with future_lock:
            if self.has_ended:
                return _completed(self._code())
            self._outcome = self._outcome or Future()
            return self._outcome

    def end_when_done(self) -> None:
        if self.job.set_callback(self.end):
            return
        if self._event_end is None:
            self.end()
        else:  # The profiler calls an event asynchronous only if another thread ends it.
            (ender := threading.Thread(target=self.end)).start()
            ender.join()

    def end(self) -> None:
        """The job is done. This runs the futures' callbacks."""
        with future_lock:
            if self.has_ended:
                return
            if (failure := self.job.failure) is not None and self.error is None:
                self.error = self.job.handle.error_of(failure)
            self.has_ended = True
            if self._event_end is not None:  # Under the lock, as a waiter may stop the profiler.
                self._event_end.set_result(None)
        if self._outcome is not None:
            self._outcome.set_result(self._code())
        if self._promise is not None:
            self._promise.set_result((self.outputs, self.error))

    def _code(self) -> int:
        if self.error is None:
            return _SUCCESS
        return _TIMEOUT if isinstance(self.error, TimeoutError) else _COMM_ERROR


def _unwrap(promise: Any) -> Any:
    """Only a callback's exception fails a future for C++ too: set_exception stores a value."""
    outputs, error = promise.value()
    if error is not None:
        raise error
    return list(outputs)

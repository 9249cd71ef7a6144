"""The little of the CUDA driver that ordering and awaiting streams takes."""

import collections
import contextlib
import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_void_p
from typing import Any

from tutti._errors import ArgumentError, TuttiError

_NOT_READY = 600
_NON_BLOCKING = 1
_NO_TIMING = 2
_SPIN_SECONDS = 0.002


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise TuttiError(f'cannot load NVIDIA\'s driver ({error}); use device="cpu"') from None


def _call(name: str, *arguments: Any, tolerated: int = 0) -> int:
    code: int = getattr(_driver(), name)(*arguments)
    if code not in (0, tolerated):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, byref(text))
        raise TuttiError(f"{name} failed: {(text.value or b'unknown error').decode()} ({code})")
    return code


def current_device() -> int | None:
    """The calling thread's GPU, if it has chosen one."""
    ordinal = c_int()
    return ordinal.value if _driver().cuCtxGetDevice(byref(ordinal)) == 0 else None


@functools.cache
def _primary_context(ordinal: int) -> c_void_p:
    count, device, context = c_int(), c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    if ordinal >= count.value:
        raise ArgumentError(f"device is cuda:{ordinal}, but this process sees {count.value} GPUs")
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


def make_current(ordinal: int) -> None:
    _call("cuCtxSetCurrent", _primary_context(ordinal))


@contextlib.contextmanager
def on_device(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _record(stream: int) -> c_void_p:
    event = c_void_p()
    _call("cuEventCreate", byref(event), _NO_TIMING)
    _call("cuEventRecord", event, c_void_p(stream))
    return event


def _is_captured(stream: int) -> bool:
    status = c_int()
    _call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return status.value != 0


class Gpu:
    """One communicator's use of its GPU."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._in_flight: collections.deque[tuple[c_void_p, object]] = collections.deque()
        self._lock = threading.RLock()  # No thread may destroy an event that another queries.
        stream = c_void_p()
        with on_device(ordinal):
            _call("cuStreamCreate", byref(stream), _NON_BLOCKING)
        self.stream = stream.value or 0  # For calls that name none.

    def order(self, first: int, then: int) -> None:
        """Makes later work on one stream wait for the other's work so far."""
        with on_device(self.ordinal):
            event = _record(first)
            _call("cuStreamWaitEvent", c_void_p(then), event, 0)
            _call("cuEventDestroy_v2", event)

    def keep(self, arrays: object, stream: int) -> None:
        """Holds on to the arrays until the stream's work so far is done."""
        with on_device(self.ordinal):
            if not _is_captured(stream):  # Whoever replays a graph has to keep its arrays.
                self._release_finished()
                self._in_flight.append((_record(stream), arrays))

    def wait(self, synchronize: Callable[[], None]) -> None:
        """Lets go of the arrays. `synchronize` raises for a failed call, which holds its stream."""
        with on_device(self.ordinal):
            synchronize()
            start = time.monotonic()
            while self._release_finished():  # An event ends a moment after the call before it.
                synchronize()
                waited = time.monotonic() - start
                if waited > _SPIN_SECONDS:
                    time.sleep(min(waited / 20, 0.01))

    def close(self) -> None:
        """The communicator has ended, so its work is done or abandoned."""
        with self._lock:
            if self.stream != 0:
                _driver().cuStreamDestroy_v2(c_void_p(self.stream))
                self.stream = 0
            while self._in_flight:
                _driver().cuEventDestroy_v2(self._in_flight.pop()[0])

    def _release_finished(self) -> bool:
        """True if work remains."""
        with self._lock:
            while self._in_flight:
                event, _ = self._in_flight[0]
                if _call("cuEventQuery", event, tolerated=_NOT_READY) != 0:
                    return True
                self._in_flight.popleft()
                _call("cuEventDestroy_v2", event)
        return False

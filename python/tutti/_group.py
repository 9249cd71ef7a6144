"""Issues the calls of a Communicator, alone or as a group."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tutti._arrays import Memory, Stream, memory_of, stream_handle
from tutti._cuda import Gpu
from tutti._errors import ArgumentError, TuttiError
from tutti._handle import Call, Function, Handle, call_together


class _OpenGroup(threading.local):
    requests: "list[Request] | None" = None


_open_group = _OpenGroup()


class Request:
    """One call, with the arrays that must outlive it."""

    __slots__ = ("_arrays", "_blocks", "_call", "_gpu", "_handle", "_stream")

    def __init__(self, handle: Handle, gpu: Gpu | None, stream: Stream | None) -> None:
        if handle.ending is not None:
            raise handle.ended_error()
        if gpu is None and stream is not None:
            raise ArgumentError("a stream was given, but the communicator is on the CPU")
        self._handle = handle
        self._gpu = gpu
        self._blocks = stream is None
        self._stream: int | None = None
        if gpu is not None:
            self._stream = gpu.stream if stream is None else stream_handle(stream)
        self._arrays: list[Memory] = []

    def reads(self, array: object, name: str = "array") -> Memory:
        self._arrays.append(memory_of(array, name, self._stream, written=False))
        return self._arrays[-1]

    def writes(self, array: object, name: str = "out") -> Memory:
        self._arrays.append(memory_of(array, name, self._stream, written=True))
        return self._arrays[-1]

    def issue(self, function: Function, *arguments: Any) -> None:
        if self._gpu is None and _open_group.requests is None:
            return self._handle.call(function, *arguments)
        self._call = Call(self._handle, function, arguments, self._stream)
        if _open_group.requests is None:
            _run([self])
        else:
            _open_group.requests.append(self)

    def _foreign_streams(self) -> set[int]:
        return {each.stream for each in self._arrays if each.stream} - {self._stream or 0}


def _run(requests: Sequence[Request]) -> None:
    on_gpus = [(each, each._gpu, each._stream) for each in requests if each._gpu and each._stream]
    for request, gpu, stream in on_gpus:
        for foreign in request._foreign_streams():
            gpu.order(foreign, stream)
    call_together([request._call for request in requests])
    for request, gpu, stream in on_gpus:
        gpu.keep(request._arrays, stream)
        if not request._blocks:
            for foreign in request._foreign_streams():
                gpu.order(stream, foreign)
    for request, gpu, _ in on_gpus:
        if request._blocks:
            wait_for_gpu(request._handle, gpu)


def wait_for_gpu(handle: Handle, gpu: Gpu) -> None:
    try:
        gpu.wait(handle.synchronize)
    except TuttiError:
        raise  # The program may yet shrink the communicator.
    except BaseException as error:
        handle.abort(f"was aborted by {type(error).__name__} during a call")
        raise


@contextlib.contextmanager
def group() -> Iterator[None]:
    """Holds this thread's calls, and runs them together at the end of the outermost block.

    Sends and receives that depend on each other need it. If the block raises, its calls do not run.
    """
    outer = _open_group.requests
    requests: list[Request] = []
    _open_group.requests = requests
    try:
        yield
    finally:
        _open_group.requests = outer
    if outer is not None:
        outer += requests
    elif requests:
        _run(requests)

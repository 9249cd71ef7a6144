"""Issues the calls of a Communicator as a group, and on a GPU's streams."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tutti import _native
from tutti._arrays import Memory
from tutti._cuda import Gpu
from tutti._errors import ArgumentError, TuttiError
from tutti._handle import Handle
from tutti._stopwatch import SLICE_SECONDS


class Call(NamedTuple):
    job: _native.Job  # It holds the arrays.
    gpu: Gpu | None
    blocks: bool

    def foreign_streams(self) -> set[int]:
        arrays = [each for each in self.job.owners if isinstance(each, Memory)]
        return {each.stream for each in arrays if each.stream} - {self.job.stream}


class _OpenGroup(threading.local):
    calls: list[Call] | None = None


open_group = _OpenGroup()


def issuer_for(gpu: Gpu | None) -> Callable[[_native.Job, bool], None]:
    # A GPU keeps jobs, and they keep the handle, in a way that Python's collector cannot see.
    reference = weakref.ref(gpu) if gpu else None

    def issue(job: _native.Job, blocks: bool) -> None:
        call = Call(job, reference() if reference else None, blocks)
        if open_group.calls is None:
            _run([call])
        else:
            open_group.calls.append(call)

    return issue


def refuse_in_group(what: str) -> None:
    if open_group.calls is not None:
        raise ArgumentError(f"{what} cannot be part of a tutti.group()")


def _run(calls: Sequence[Call]) -> None:
    on_gpus = [(call, call.gpu, call.job.stream) for call in calls if call.gpu]
    for call, gpu, stream in on_gpus:
        for foreign in call.foreign_streams():
            gpu.order(foreign, stream)
    messages = [call.job for call in calls if call.job.is_message]
    for message in messages:
        message.post()
    if others := [call.job for call in calls if not call.job.is_message]:
        _native.run_together(others)
    for call, gpu, stream in on_gpus:
        gpu.keep(call.job, stream)
        if not call.blocks:
            for foreign in call.foreign_streams():
                gpu.order(stream, foreign)
    for message in messages:
        finish(message)
    for call, gpu, _ in on_gpus:
        if call.blocks:
            wait_for_gpu(call.job.handle, gpu)


def finish(job: _native.Job) -> None:
    """Waits for a posted job as for a blocking call."""
    while not job.wait(-1 if job.is_message else SLICE_SECONDS, True):
        pass
    if (failure := job.failure) is not None:
        job.handle.conclude(failure)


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
    outer = open_group.calls
    calls: list[Call] = []
    try:
        open_group.calls = calls
        _native.set_in_group(True)
        yield
    finally:
        open_group.calls = outer
        _native.set_in_group(outer is not None)
    if outer is not None:
        outer += calls
    elif calls:
        _run(calls)

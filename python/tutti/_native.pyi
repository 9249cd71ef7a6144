"""The compiled part of the package: it orders calls and runs them, without the GIL."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tutti._handle import Handle
from tutti._torch.work import Work

# A result code, its cause, and the rank at fault or -1.
Failure: TypeAlias = tuple[int, bytes, int]

INTERRUPT_CHECK: int  # The address of a tuttiInterruptCheck_t that runs Python's signal handlers.

def use_library(handle: int, /) -> None: ...
def set_main_thread(ident: int, /) -> None: ...
def interrupt_with(exception: BaseException, /) -> None:
    """Ends the main thread's present call, as if a signal handler had raised this."""

def take_interrupt() -> BaseException | None:
    """The exception that ended this thread's wait, if one did."""

class Line:
    """Runs one communicator's jobs in order. It calls back the methods of Handle."""

    has_ended: bool
    is_freed: bool
    timeout: float
    default_stream: int
    calls_made: int
    def __init__(self, pointer: int, rank: int, size: int, /) -> None: ...
    @property
    def is_in_call(self) -> bool: ...
    @property
    def is_reentered(self) -> bool:
        """Whether this is a signal handler that has interrupted one of its calls."""

    def serve(self) -> None:
        """Runs posted jobs, until there have been none for a while."""

    def wait_until_idle(self, seconds: float, /) -> bool: ...
    def release_messages(self) -> None: ...
    def disown_in_child(self) -> None: ...

class Action(enum.Enum):
    ALL_REDUCE = 0
    REDUCE = 1
    BROADCAST = 2
    ALL_GATHER = 3
    REDUCE_SCATTER = 4
    ALL_TO_ALL = 5
    GATHER = 6
    SCATTER = 7
    SEND = 8
    RECV = 9
    BARRIER = 10
    GROUP_START = 14
    GROUP_END = 15
    COPY = 16
    DESTROY = 17

class Job:
    """One call of the package, as a list of steps. It runs once."""

    timeout: float
    def __init__(self, handle: Handle, /) -> None: ...
    def add(
        self,
        action: Action,
        source: int = 0,
        target: int = 0,
        count: int = 0,
        type: int = 1,
        op: int = 0,
        root: int = 0,
    ) -> None: ...
    def add_uneven_all_to_all(
        self, source: int, target: int, type: int, counts: Sequence[int], /
    ) -> None:
        """The counts to send come first, and then those to receive."""

    def add_scratch(self, nbytes: int, /) -> int: ...
    def make_message(self, tag: int, /) -> None:
        """Its one step becomes a tagged message: a send that waits, or a receive with room."""

    def keep(self, owner: object, /) -> None: ...
    def set_function(self, function: Callable[[], None], /) -> None:
        """It runs in place of the steps, and the jobs that it runs go ahead of all others."""

    def set_callback(self, callback: Callable[[], None], /) -> bool:
        """False, and no call, if the job has finished. Not for a message."""

    def run(self) -> None:
        """Raises what has failed."""

    def post(self) -> None: ...
    def wait(self, seconds: float, may_run: bool, /) -> bool:
        """Says whether it is done. With `may_run`, this thread may run it, however long that is."""

    def cancel(self) -> None:
        """Ends a receive that nothing has matched yet."""

    @property
    def handle(self) -> Handle: ...
    @property
    def owners(self) -> list[object]: ...
    @property
    def stream(self) -> int: ...
    @property
    def source_rank(self) -> int: ...
    @property
    def is_message(self) -> bool: ...
    @property
    def failure(self) -> Failure | None: ...

def run_together(jobs: Sequence[Job], /) -> None:
    """As one group of the library."""

def set_in_group(is_open: bool, /) -> None:
    """Says whether this thread is inside a tutti.group() block."""

# Each checks the arguments of Communicator's call of the same name, and makes that call. On a GPU
# or in a group, it passes the job to the handle's `issue`. A receive gives its source.
def all_reduce(handle: Handle, stream: object, array: object, out: object, op: str, /) -> int: ...
def reduce(
    handle: Handle, stream: object, array: object, out: object, root: int, op: str, /
) -> int: ...
def broadcast(handle: Handle, stream: object, array: object, out: object, root: int, /) -> int: ...
def all_gather(
    handle: Handle, stream: object, array: object, out: object, counts: Sequence[int] | None, /
) -> int: ...
def reduce_scatter(
    handle: Handle,
    stream: object,
    array: object,
    out: object,
    counts: Sequence[int] | None,
    op: str,
    /,
) -> int: ...
def all_to_all(
    handle: Handle,
    stream: object,
    array: object,
    out: object,
    send_counts: Sequence[int] | None,
    recv_counts: Sequence[int] | None,
    /,
) -> int: ...
def gather(handle: Handle, stream: object, array: object, out: object, root: int, /) -> int: ...
def scatter(handle: Handle, stream: object, array: object, out: object, root: int, /) -> int: ...
def send(handle: Handle, stream: object, array: object, peer: int, tag: int, /) -> int: ...
def recv(handle: Handle, stream: object, out: object, peer: int | None, tag: int, /) -> int: ...
def barrier(handle: Handle, stream: object, /) -> int: ...

# These give the job that they have posted.
def iall_reduce(handle: Handle, array: object, out: object, op: str, /) -> Job: ...
def ireduce(handle: Handle, array: object, out: object, root: int, op: str, /) -> Job: ...
def ibroadcast(handle: Handle, array: object, out: object, root: int, /) -> Job: ...
def iall_gather(
    handle: Handle, array: object, out: object, counts: Sequence[int] | None, /
) -> Job: ...
def ireduce_scatter(
    handle: Handle,
    array: object,
    out: object,
    counts: Sequence[int] | None,
    op: str,
    /,
) -> Job: ...
def iall_to_all(
    handle: Handle,
    array: object,
    out: object,
    send_counts: Sequence[int] | None,
    recv_counts: Sequence[int] | None,
    /,
) -> Job: ...
def igather(handle: Handle, array: object, out: object, root: int, /) -> Job: ...
def iscatter(handle: Handle, array: object, out: object, root: int, /) -> Job: ...
def isend(handle: Handle, array: object, peer: int, tag: int, /) -> Job: ...
def irecv(handle: Handle, out: object, peer: int | None, tag: int, /) -> Job: ...
def ibarrier(handle: Handle, /) -> Job: ...
def is_plain(tensor: Any, /) -> bool:
    """Whether a PyTorch tensor's memory holds its elements in order."""

def issue_plain(
    engine: object, name: str, action: int, targets: object, sources: object, opts: object, /
) -> Work | None:
    """Engine.issue for lists of one plain tensor. None, and no call, for anything else."""

"""Makes communicators of the C library, in waits that Ctrl-C and a timeout can end."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import Any

from tutti._errors import TimedOutError
from tutti._handle import Handle
from tutti._library import IN_PROGRESS, check, library
from tutti._stopwatch import Stopwatch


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

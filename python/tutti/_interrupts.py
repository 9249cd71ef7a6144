"""Runs Python's signal handlers while the main thread waits inside the library.

An exception cannot cross C, and a function could meet one on entry, before its `try`. So the
callback resumes a generator that is already inside its `try`, by way of C code alone.
"""

import ctypes
import functools
import inspect
import itertools
import threading
from collections.abc import Generator

# What handlers raised during the main thread's present call.
raised: list[BaseException] = []

_checkers: list[Generator[bool, None, None]] = []


def _check_for_signals() -> Generator[bool, None, None]:
    try:
        while True:
            yield bool(raised)
            ctypes.pythonapi.PyErr_CheckSignals()
    except GeneratorExit:
        return
    except BaseException as error:
        raised.append(error)
    _add_checker()


def _add_checker() -> None:
    checker = _check_for_signals()
    next(checker)
    _checkers.append(checker)


_add_checker()
CHECK = ctypes.CFUNCTYPE(ctypes.c_int)(
    functools.partial(next, itertools.chain.from_iterable(_checkers), True)
)


def take() -> BaseException | None:
    """The exception that ended this thread's wait, if one did."""
    if not raised or threading.current_thread() is not threading.main_thread():
        return None
    if inspect.getgeneratorstate(_checkers[-1]) == inspect.GEN_RUNNING:
        return None  # This is a handler's own call, inside the one that it ends.
    latest = raised[-1]
    raised.clear()
    return latest

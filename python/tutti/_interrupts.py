"""Runs Python's signal handlers while the main thread waits inside the library.

An exception cannot cross C, and a function could meet one on entry, before its `try`. So the
callback resumes a generator that is already inside its `try`, by way of C code alone.
"""

import ctypes
import functools
import itertools
import threading
from collections.abc import Iterator

# What handlers raised during the main thread's present call.
raised: list[BaseException] = []

_checkers: list[Iterator[bool]] = []


def _check_for_signals() -> Iterator[bool]:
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
    latest = raised[-1]
    raised.clear()
    return latest

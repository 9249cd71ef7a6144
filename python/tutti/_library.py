"""Loads the C library, at its first use."""

import ctypes
import functools
import os
import sys
from ctypes import c_char_p, c_double, c_int, c_void_p

from tutti import _native
from tutti._errors import ArgumentError, RemoteError, TimedOutError, TuttiError, UsageError

# An editable install keeps what was compiled in a folder apart from the sources.
PACKAGE = os.path.abspath(
    max(sys.modules["tutti"].__path__, key=lambda folder: os.path.isdir(f"{folder}/lib"))
)

IN_PROGRESS = 7
HOST, DEVICE, WITHOUT_GPU = 1, 2, 0x100


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


_ERRORS = {4: ArgumentError, 5: UsageError, 6: RemoteError, 8: TimedOutError}

# A letter for each parameter, as in nccl.h and tutti.h.
_PARAMETERS = {"p": c_void_p, "i": c_int, "d": c_double, "u": UniqueId}
_SIGNATURES = {
    "ncclGetUniqueId": "p",
    "tuttiCommInitRank": "piuiip",
    "tuttiCommInitFromEnv": "pip",
    "ncclCommSplit": "piipp",
    "ncclCommShrink": "ppippi",
    "ncclCommCount": "pp",
    "ncclCommUserRank": "pp",
    "ncclCommCuDevice": "pp",
    "ncclCommGetAsyncError": "pp",
    "tuttiCommSynchronize": "p",
    "tuttiCommGetFailedRanks": "ppip",
    "tuttiCommGetStatistics": "ppip",
    "ncclCommGetUniqueId": "pp",
    "ncclCommGrow": "pipipp",
    "ncclCommRevoke": "pi",
    "ncclCommDestroy": "p",
    "ncclCommAbort": "p",
    "tuttiGetThreadError": "p",
    "tuttiCommSetName": "pp",
    "tuttiCommSetTimeout": "pd",
    "tuttiCommSetInterruptCheck": "pp",
}


def library_path() -> str:
    """The libnccl.so.2 to preload into a program that was built for NCCL."""
    return os.path.join(PACKAGE, "lib", "libnccl.so.2")


def include_dir() -> str:
    """The folder of nccl.h and tutti.h."""
    return os.path.join(PACKAGE, "include")


def _open() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library_path(), mode=os.RTLD_NOLOAD)  # `tutti run` has preloaded it.
    except OSError:
        pass
    # The same code under a name of its own: the loader would give a libnccl.so.2 to every library
    # that later asks for NVIDIA's.
    try:
        return ctypes.CDLL(os.path.join(PACKAGE, "lib", "libtutti.so"), mode=os.RTLD_LOCAL)
    except OSError as error:
        raise TuttiError(f"cannot load Tutti's library: {error}; reinstall tutti-ccl") from None


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _open()
    for name, letters in _SIGNATURES.items():
        getattr(loaded, name).argtypes = [_PARAMETERS[letter] for letter in letters]
    loaded.tuttiGetThreadError.restype = c_char_p
    _native.use_library(loaded._handle)
    return loaded


def failure_of(code: int) -> "_native.Failure | None":
    """For a result that this thread's latest call gave."""
    if code == 0:
        return None
    culprit = c_int()
    return code, library().tuttiGetThreadError(ctypes.byref(culprit)), culprit.value


def error_of(failure: "_native.Failure") -> TuttiError:
    code, cause, culprit = failure
    kind = _ERRORS.get(code, TuttiError)
    return kind(cause.decode(errors="replace"), rank=culprit if culprit >= 0 else None)


def check(code: int) -> None:
    if failure := failure_of(code):
        raise error_of(failure)

"""Loads the C library, at its first use."""

import ctypes
import functools
import os
import sys
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p

from tutti._errors import ArgumentError, RemoteError, TimedOutError, TuttiError, UsageError

# An editable install keeps what was compiled in a folder apart from the sources.
PACKAGE = os.path.abspath(
    max(sys.modules["tutti"].__path__, key=lambda folder: os.path.isdir(f"{folder}/lib"))
)

IN_PROGRESS = 7
HOST, DEVICE, WITHOUT_GPU = 1, 2, 0x100
MAX_NOTE_BYTES = 131072


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


_ERRORS = {4: ArgumentError, 5: UsageError, 6: RemoteError, 8: TimedOutError}

# A letter for each parameter, as in nccl.h and tutti.h.
_PARAMETERS = {"p": c_void_p, "i": c_int, "n": c_size_t, "d": c_double, "u": UniqueId}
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
    "ncclCommDestroy": "p",
    "ncclCommAbort": "p",
    "ncclAllReduce": "ppniipp",
    "ncclReduce": "ppniiipp",
    "ncclBroadcast": "ppniipp",
    "ncclAllGather": "ppnipp",
    "ncclReduceScatter": "ppniipp",
    "ncclAlltoAll": "ppnipp",
    "ncclGather": "ppniipp",
    "ncclScatter": "ppniipp",
    "ncclSend": "pniipp",
    "ncclRecv": "pniipp",
    "tuttiAllGatherv": "ppppipp",
    "tuttiReduceScatterv": "ppppiipp",
    "tuttiAlltoAllv": "ppppppipp",
    "tuttiBarrier": "pp",
    "tuttiGetThreadError": "p",
    "tuttiCommSetTimeout": "pd",
    "tuttiCommSetInterruptCheck": "pp",
    "tuttiCommPostNote": "pipn",
    "tuttiCommTakeNote": "pippp",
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
    return loaded


def error_of(code: int) -> TuttiError:
    """The exception for a result that this thread's latest call gave."""
    culprit = c_int()
    cause = library().tuttiGetThreadError(ctypes.byref(culprit)).decode(errors="replace")
    return _ERRORS.get(code, TuttiError)(cause, rank=culprit.value if culprit.value >= 0 else None)


def check(code: int) -> None:
    if code != 0:
        raise error_of(code)


def size_array(values: list[int]) -> "ctypes.Array[c_size_t]":
    return (c_size_t * len(values))(*values)

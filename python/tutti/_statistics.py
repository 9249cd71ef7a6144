"""Where a rank's time has gone."""

import ctypes
import math
from dataclasses import dataclass

from tutti._handle import Handle
from tutti._library import library

_MOST_ROWS = 512


@dataclass(frozen=True)
class Statistics:
    """A rank's calls of one kind, of at least `size` bytes and less than twice that."""

    call: str
    algorithm: str | None
    size: int
    count: int
    bytes: int
    waiting_seconds: float
    moving_seconds: float | None
    bus_bandwidth: float | None  # In bytes per second.


class _Row(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_char_p),
        ("algorithm", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        ("count", ctypes.c_size_t),
        ("bytes", ctypes.c_size_t),
        ("waiting", ctypes.c_double),
        ("moving", ctypes.c_double),
        ("bandwidth", ctypes.c_double),
    )


def statistics_of(handle: Handle) -> list[Statistics]:
    rows, count = (_Row * _MOST_ROWS)(), ctypes.c_int()
    ask = library().tuttiCommGetStatistics
    handle.check(ask(handle.pointer, rows, _MOST_ROWS, ctypes.byref(count)))
    return [
        Statistics(
            row.call.decode(),
            row.algorithm and row.algorithm.decode(),
            row.size,
            row.count,
            row.bytes,
            row.waiting,
            None if math.isnan(row.moving) else row.moving,
            None if math.isnan(row.bandwidth) else row.bandwidth,
        )
        for row in rows[: count.value]
    ]

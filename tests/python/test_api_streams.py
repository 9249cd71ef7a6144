"""What the array calls do around a GPU's streams. Host streams and a recorder stand in for it."""

import array
import ctypes
import unittest
from collections.abc import Callable
from typing import Any

import tutti
from forked_ranks import check, raises, run_communicators

from tutti._group import issuer_for  # isort: skip
from tutti._library import library  # isort: skip

PRODUCER = 77


def host_stream() -> int:
    check.assertEqual(library().tuttiStreamCreate(ctypes.byref(stream := ctypes.c_void_p())), 0)
    return stream.value or 0


class RecordingGpu:
    ordinal = 0

    def __init__(self) -> None:
        self.stream = host_stream()
        self.events: list[tuple[object, ...]] = []
        self.kept: list[object] = []

    def order(self, first: int, then: int) -> None:
        self.events.append(("order", first, then))

    def keep(self, arrays: object, stream: int) -> None:
        self.events.append(("keep", stream))
        self.kept.append(arrays)

    def wait(self, synchronize: Callable[[], None]) -> None:
        synchronize()
        self.events.append(("wait",))

    def close(self) -> None:
        self.kept.clear()


class Produced:
    """An array that a stream of its own has pending work on."""

    def __init__(self, value: float) -> None:
        self.values = array.array("f", [value])
        data = self.values.buffer_info()[0], False
        described = {"shape": (1,), "typestr": "<f4", "data": data, "stream": PRODUCER}
        self.__cuda_array_interface__ = described


def body(comm: Any) -> None:
    comm._gpu = gpu = RecordingGpu()
    comm._handle.issue = issuer_for(gpu)
    comm._handle.default_stream = own = gpu.stream
    comm.all_reduce(total := Produced(comm.rank + 1))
    check.assertEqual(total.values[0], 3)
    check.assertEqual(gpu.events, [("order", PRODUCER, own), ("keep", own), ("wait",)])

    gpu.events.clear()
    comm.all_reduce(total, op="max", stream=(given := host_stream()))
    ordered = [("order", PRODUCER, given), ("keep", given), ("order", given, PRODUCER)]
    check.assertEqual(gpu.events, ordered)
    comm.synchronize()

    with tutti.group():
        comm.send(Produced(comm.rank), 1 - comm.rank)
        comm.recv(total, 1 - comm.rank)
    check.assertEqual(total.values[0], 1 - comm.rank)
    for call in (comm.ibarrier, comm.broadcast_object, lambda: comm.send(total, 0, tag=1)):
        with raises(tutti.ArgumentError, "CPU|cpu|on a GPU"):
            call()


class Streams(unittest.TestCase):
    def test_calls_wait_for_their_arrays_and_keep_them(self) -> None:
        run_communicators(2, body)

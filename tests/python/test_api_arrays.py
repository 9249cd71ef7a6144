"""The calls of tutti.Communicator, against NumPy."""

import array
import ctypes
import functools
import pickle
import unittest
from collections.abc import Callable
from typing import Any

import tutti
from forked_ranks import check, raises, require_module, run_communicators

require_module("numpy")

import numpy as np  # noqa: E402

equal = np.testing.assert_array_equal

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
REFERENCES: list[tuple[tutti.Op, Any, list[str]]] = [
    ("sum", np.add, [*INTEGERS, *FLOATS, "bool", "complex64", "complex128"]),
    ("prod", np.multiply, [*INTEGERS, *FLOATS, "bool"]),
    ("max", np.maximum, [*INTEGERS, *FLOATS, "bool"]),
    ("min", np.minimum, [*INTEGERS, *FLOATS, "bool"]),
    ("and", np.bitwise_and, [*INTEGERS, "bool"]),
    ("or", np.bitwise_or, [*INTEGERS, "bool"]),
    ("xor", np.bitwise_xor, [*INTEGERS, "bool"]),
]


class OnlyDlpack:
    def __init__(self, wrapped: Any) -> None:
        self.__dlpack__ = wrapped.__dlpack__
        self.__dlpack_device__ = wrapped.__dlpack_device__


class OnSomeGpu:
    def __init__(self) -> None:
        self.__cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (8, False)}


def inputs(comm: tutti.Communicator, length: int, dtype: str, seed: int = 0) -> Any:
    """A row for each rank, of numbers so small that no order of arithmetic rounds."""
    values = np.random.default_rng(seed).integers(0, 5, (comm.size, length))
    return (values * (1 + 2j) if "complex" in dtype else values).astype(dtype)


def reductions(comm: tutti.Communicator) -> None:
    for op, function, dtypes in REFERENCES:
        for dtype in dtypes:
            rows = inputs(comm, 4 * comm.size, dtype)
            expected, own = functools.reduce(function, rows), rows[comm.rank]
            out, block = np.empty_like(own), np.empty(4, dtype)
            comm.all_reduce(own, out, op=op)
            equal(out, expected, f"{op} of {dtype}")
            comm.reduce_scatter(own, block, op=op)
            equal(block, expected.reshape(-1, 4)[comm.rank])
            before = own.copy()
            comm.reduce(own, root=1, op=op)
            equal(own, expected if comm.rank == 1 else before)
    for length in (0, 1, 300_001):
        rows = inputs(comm, length, "float64") * comm.size
        expected = rows.mean(axis=0)
        comm.all_reduce(rows[comm.rank], op="avg")
        equal(rows[comm.rank], expected)


def nan_wins(comm: tutti.Communicator) -> None:
    for dtype in FLOATS:
        rows = inputs(comm, 50, dtype)
        np.fill_diagonal(rows, np.nan)
        equal(comm.iall_reduce(rows[comm.rank].copy(), op="max").wait(), rows.max(axis=0))
        equal(comm.iall_reduce(rows[comm.rank].copy(), op="min").wait(), rows.min(axis=0))


def results_are_made(comm: tutti.Communicator) -> None:
    rank, size = comm.rank, comm.size
    rows = inputs(comm, 2 * size, "float32").reshape(size, size, 2)
    same = functools.partial(equal, strict=True)
    same(comm.all_gather(rows[rank]), rows)
    same(comm.all_gather(np.int32(rank)), np.arange(size, dtype="int32"))
    same(comm.all_gather(np.ones(rank), counts=range(size)), np.ones(sum(range(size))))
    same(comm.reduce_scatter(rows[rank]), rows.sum(axis=0)[rank, None])
    same(comm.all_to_all(rows[rank]), rows[:, rank])
    gathered = comm.gather(rows[rank], root=1)
    same(gathered, rows) if rank == 1 else check.assertIsNone(gathered)
    check.assertEqual(comm.all_gather(b"abc"[rank : rank + 1]), b"abc")


def copies(comm: tutti.Communicator) -> None:
    rank, size = comm.rank, comm.size
    for dtype in ("int16", ">f4", "complex64", "datetime64[s]", "S3"):
        rows = inputs(comm, 2 * size, dtype)
        own, whole = rows[rank].copy(), np.zeros_like(rows)
        comm.all_gather(own, whole)
        equal(whole, rows)
        whole = np.zeros_like(rows)
        comm.gather(own, whole if rank == 2 else None, root=2)
        equal(whole, rows if rank == 2 else np.zeros_like(rows))
        comm.all_to_all(rows[rank], own)
        equal(own, rows[:, 2 * rank : 2 * rank + 2].ravel())
        comm.scatter(rows if rank == 1 else None, own, root=1)
        equal(own, rows[rank])
        comm.broadcast(own, root=2)
        equal(own, rows[2])
        with tutti.group():
            comm.send(rows[rank], (rank + 1) % size)
            with tutti.group():
                comm.recv(own, (rank - 1) % size)
        equal(own, rows[rank - 1])


def unequal_blocks(comm: tutti.Communicator) -> None:
    for seed in range(20):
        counts = np.random.default_rng(seed).integers(0, 4, (comm.size, comm.size))
        rows = inputs(comm, counts[0].sum(), "complex64", seed)
        blocks = np.split(rows.sum(axis=0), counts[0].cumsum())
        block, whole = np.empty_like(blocks[comm.rank]), np.empty_like(rows[0])
        comm.reduce_scatter(rows[comm.rank], block, counts=counts[0])
        comm.all_gather(block, whole, counts=counts[0])
        equal(whole, rows.sum(axis=0))
        labels = np.arange(comm.size**2).reshape(counts.shape)
        sent, received = counts[comm.rank], counts[:, comm.rank]
        out = np.empty(received.sum(), labels.dtype)
        comm.all_to_all(labels[comm.rank].repeat(sent), out, send_counts=sent, recv_counts=received)
        equal(out, labels[:, comm.rank].repeat(received))


def other_protocols(comm: tutti.Communicator) -> None:
    numbers, c_numbers = array.array("d", [1, comm.rank]), (ctypes.c_double * 2)()
    comm.all_reduce(numbers, c_numbers)
    check.assertEqual(list(c_numbers), [3, 3])
    text = bytearray(6)
    comm.all_gather(b"abc"[comm.rank : comm.rank + 1] * 2, text)
    check.assertEqual(text, b"aabbcc")
    matrix, scalar = np.ones((4, 3), "float32"), np.zeros((), "float32")
    comm.all_reduce(OnlyDlpack(matrix[1:3]))
    equal(matrix[:, 0], [1, 3, 3, 1])
    comm.all_reduce(np.float32(2), scalar)
    equal(scalar, 6)


def refusals(comm: tutti.Communicator) -> None:
    four, frozen = np.ones(4, "float32"), np.frombuffer(bytes(16), "float32")
    wrong: Any = "mean"
    calls: dict[str, Callable[[], object]] = {
        "array is read-only": lambda: comm.all_reduce(frozen),
        "out is read-only": lambda: comm.recv(b"", 0),
        "array: it is not contiguous": lambda: comm.all_reduce(four[::2]),
        "out: it is not contiguous": lambda: comm.all_reduce(four, np.ones((2, 2), "f", "F")),
        "not contiguous": lambda: comm.all_reduce(OnlyDlpack(four[::2])),
        "out has 3 elements, where the call needs 4": lambda: comm.all_reduce(four, four[:3]),
        "out has 4 elements, where the call needs 12": lambda: comm.all_gather(four, four),
        "out has dtype float64": lambda: comm.all_reduce(four, np.ones(4)),
        "cannot reduce dtype int16": lambda: comm.all_reduce(four.view("int16")),
        "cannot reduce dtype big-endian": lambda: comm.all_reduce(four.view(">f4")),
        "'xor' is not defined for dtype float32": lambda: comm.all_reduce(four, op="xor"),
        "op is 'mean'": lambda: comm.all_reduce(four, op=wrong),
        "Python objects": lambda: comm.broadcast(np.array([check])),
        "root is 4294967296": lambda: comm.broadcast(four, root=2**32),
        "peer is -1": lambda: comm.send(four, -1),
        "adds up to 3": lambda: comm.reduce_scatter(four, four[:1], counts=[1, 1, 1]),
        "3 ranks cannot share": lambda: comm.all_to_all(four, four.copy()),
        "in place": lambda: comm.all_to_all(four[:3], four[:3]),
        "overlap": lambda: comm.all_reduce(four[:3], four[1:]),
        'device="cuda"': lambda: comm.all_reduce(OnSomeGpu()),
        "on the CPU": lambda: comm.barrier(stream=0),
        "id has 3 bytes": lambda: tutti.Communicator(b"abc", rank=0, size=1),
        "not made by Tutti": lambda: tutti.Communicator(bytes(128), rank=0, size=1),
        "device is 'gpu'": lambda: tutti.init(device="gpu"),
        "timeout is 0": lambda: tutti.init(timeout=0),
    }
    for words, call in calls.items():
        with raises(tutti.ArgumentError, words):
            call()
    with raises(TypeError, "array is a list"):
        comm.all_reduce([1.0])
    with raises(TypeError, "pickled"):
        pickle.dumps(comm)
    with raises(KeyError), tutti.group():
        comm.all_reduce(four)
        raise KeyError
    comm.all_reduce(four)
    equal(four, [3] * 4)


def splits(comm: tutti.Communicator) -> None:
    pair = comm.split(None if comm.rank == 1 else 7, key=-comm.rank)
    check.assertEqual(pair is None, comm.rank == 1)
    if pair is not None:
        with pair:
            ranks = np.zeros(2, "int64")
            pair.all_gather(np.array([comm.rank]), ranks)
            equal(ranks, [2, 0])
        with raises(tutti.UsageError, "is closed"):
            pair.barrier()


def statistics(comm: tutti.Communicator) -> None:
    for count in (1024, 1024, 1500):
        comm.all_reduce(np.ones(count, "float32"))
    comm.barrier()
    rows = {row.call: row for row in comm.statistics()}
    sums = rows["AllReduce"]
    check.assertEqual((sums.size, sums.count, sums.bytes), (4096, 3, 4 * 3548))
    check.assertTrue(sums.algorithm and sums.moving_seconds and sums.bus_bandwidth)
    check.assertIsNone(rows["Barrier"].bus_bandwidth)


class Arrays(unittest.TestCase):
    def test_calls(self) -> None:
        for body in (
            reductions,
            nan_wins,
            results_are_made,
            copies,
            unequal_blocks,
            other_protocols,
            refusals,
            splits,
            statistics,
        ):
            with self.subTest(body.__name__):
                run_communicators(3, body)

#!/usr/bin/env python3
"""Times an all-reduce together with a large matrix product on another stream of the same GPU.

Needs PyTorch. One thread drives all ranks, and the libraries take turns.
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Callable

import torch

FLOAT32, SUM = 7, 0
WIDTH = 8192
ROUNDS = 15


class Library:
    def __init__(self, path: str, ranks: int) -> None:
        self.path = path
        self.calls = ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_DEEPBIND)
        self.comms = (ctypes.c_void_p * ranks)()
        self.check(self.calls.ncclCommInitAll(self.comms, ranks, (ctypes.c_int * ranks)()))
        self.streams = [torch.cuda.Stream() for _ in range(ranks)]

    def check(self, result: int) -> None:
        if result != 0:
            raise SystemExit(f"{self.path} gave error {result}")

    def all_reduce(self, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        self.check(self.calls.ncclGroupStart())
        for rank, stream in enumerate(self.streams):
            addresses = [inputs[rank].data_ptr(), outputs[rank].data_ptr()]
            self.check(
                self.calls.ncclAllReduce(
                    *map(ctypes.c_void_p, addresses),
                    ctypes.c_size_t(inputs.shape[1]),
                    FLOAT32,
                    SUM,
                    ctypes.c_void_p(self.comms[rank]),
                    ctypes.c_void_p(stream.cuda_stream),
                )
            )
        self.check(self.calls.ncclGroupEnd())


def microseconds_of(*steps: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for step in steps:
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def compare(libraries: list[Library], ranks: int, mebibytes: int) -> None:
    matrix = torch.randn(WIDTH, WIDTH, dtype=torch.bfloat16, device="cuda")
    product = torch.empty_like(matrix)
    inputs = torch.ones(ranks, mebibytes << 18, device="cuda")
    outputs = torch.empty_like(inputs)

    def multiply() -> None:
        torch.matmul(matrix, matrix, out=product)

    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(ROUNDS):
        for library in libraries:

            def reduce(library: Library = library) -> None:
                library.all_reduce(inputs, outputs)

            for order, steps in (
                ("product alone", (multiply,)),
                ("product first", (multiply, reduce)),
                ("all-reduce first", (reduce, multiply)),
            ):
                outputs.zero_()
                times.setdefault((order, library.path), []).append(microseconds_of(*steps))
                if reduce in steps and not bool((outputs == ranks).all()):
                    raise SystemExit(f"{library.path} gave a wrong sum")
    for (order, path), each in sorted(times.items()):
        print(f"{mebibytes:4} MiB  {order:17}{statistics.median(each):8.0f} us  {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", metavar="LIBNCCL")
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    # NCCL needs these to put several ranks on one GPU.
    os.environ.setdefault("NCCL_MULTI_RANK_GPU_ENABLE", "1")
    os.environ.setdefault("NCCL_NVLS_ENABLE", "0")
    os.environ.setdefault("NCCL_MAX_CTAS", str(128 // options.ranks))
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    torch.cuda.set_stream(torch.cuda.Stream())
    libraries = [Library(path, options.ranks) for path in options.libraries]
    for mebibytes in (1, 16, 256):
        compare(libraries, options.ranks, mebibytes)


if __name__ == "__main__":
    main()

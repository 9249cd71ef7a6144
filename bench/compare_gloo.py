"""Compare PyTorch's tutti and gloo backends on this host, through torch.distributed.

The same processes hold a group of each, and alternate between them batch by batch. Each batch
starts with a call whose result is checked. This Python needs PyTorch, and tutti-ccl or
PYTHONPATH=build/python.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"  # As torchrun sets it.

import torch
import torch.distributed as dist
from compare_mpi import parse_count

BACKENDS = ("tutti", "gloo")
BATCH_SECONDS = 0.05
UNITS = {"K": 10, "M": 20, "G": 30}

Call = Callable[[Any, Any], object]


def all_reduce(tensor: Any, group: Any) -> None:
    dist.all_reduce(tensor, group=group)


def round_trip(tensor: Any, group: Any) -> None:
    """Rank 0's tensor goes once around the ring."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if rank != 0:
        dist.recv(tensor, rank - 1, group)
    dist.send(tensor, (rank + 1) % size, group)
    if rank == 0:
        dist.recv(tensor, size - 1, group)


CALLS: dict[str, Call] = {"all_reduce": all_reduce, "round_trip": round_trip}


def time_batch(call: Call, tensor: Any, group: Any, calls: int) -> float:
    """Microseconds per call, on the slowest rank."""
    rank, size = dist.get_rank(), dist.get_world_size()
    pattern = torch.arange(len(tensor), dtype=torch.int32).bitwise_and_(255)
    call(tensor.copy_(pattern).add_(rank), group)
    expected = pattern.mul_(size).add_(sum(range(size))) if call is all_reduce else pattern
    if not torch.equal(tensor, expected.float()):
        sys.exit(f"compare-gloo: {dist.get_backend(group)} gave rank {rank} a wrong result")
    tensor.zero_()  # Repeated sums in place would overflow.
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call(tensor, group)
    elapsed = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return float(elapsed) / calls * 1e6


def measure(call: Call, size: int, groups: dict[str, Any], rounds: int) -> dict[str, Any]:
    tensor = torch.empty(size // 4)
    calls = {
        name: max(3, int(BATCH_SECONDS * 1e6 / time_batch(call, tensor, group, 3)))
        for name, group in groups.items()
    }
    times: dict[str, list[float]] = {name: [] for name in BACKENDS}
    for number in range(rounds):
        for name in BACKENDS[:: -1 if number % 2 else 1]:
            times[name].append(time_batch(call, tensor, groups[name], calls[name]))
    ratios = [theirs / ours for ours, theirs in zip(*times.values(), strict=True)]
    medians = {name: statistics.median(times[name]) for name in BACKENDS}
    spread = {"lowest": min(ratios), "highest": max(ratios)}
    return {"size": size, "times": medians, "ratio": statistics.median(ratios), **spread}


def print_table(table: dict[str, Any]) -> None:
    print(f"{table['call']}: {table['ranks']} ranks on {table['cores']} cores, us per call")
    print(f"{'bytes':>12}{'tutti':>12}{'gloo':>12}  gloo / tutti (range over rounds)")
    for row in table["rows"]:
        times = "".join(f"{each:12.1f}" for each in row["times"].values())
        print(f"{row['size']:12}{times}  {row['ratio']:.2f}x", end=" ")
        print(f"({row['lowest']:.2f}-{row['highest']:.2f})")
    print(f"Geometric mean: {table['geometric_mean']:.2f}x, PyTorch {table['torch']}\n", flush=True)


def run_rank(arguments: argparse.Namespace, rank: int, ranks: int, meeting: str) -> None:
    dist.init_process_group("tutti", f"file://{meeting}", rank=rank, world_size=ranks)
    groups = {name: dist.new_group(backend=name) for name in BACKENDS}
    call = CALLS[arguments.call]
    rows = [measure(call, size, groups, arguments.rounds) for size in arguments.sizes]
    dist.destroy_process_group()
    table = {
        "version": 1,
        "call": arguments.call,
        "ranks": ranks,
        "cores": min(ranks, len(os.sched_getaffinity(0))),
        "torch": str(torch.__version__),
        "rows": rows,
        "geometric_mean": statistics.geometric_mean(row["ratio"] for row in rows),
    }
    if rank == 0 and arguments.json:
        print(json.dumps(table), flush=True)
    elif rank == 0:
        print_table(table)


def run_job(arguments: argparse.Namespace, ranks: int) -> None:
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory(prefix="compare-gloo-") as folder:
        running = {}
        for rank in range(ranks):
            job = arguments, rank, ranks, f"{folder}/store"
            process = fork.Process(target=run_rank, args=job, daemon=True)
            process.start()
            running[process.sentinel] = process
        while running:
            ended = wait(list(running))
            process = running.pop(next(each for each in running if each in ended))
            process.join()
            if process.exitcode != 0:
                sys.exit(f"compare-gloo: a rank ended with status {process.exitcode}")


def parse_sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        shift = UNITS.get(word[-1:].upper(), 0)
        digits = word[:-1] if shift else word
        sizes.append(int(digits) << shift if digits.isdecimal() else 0)
        if not 4 <= sizes[-1] <= 1 << 32 or sizes[-1] % 4 != 0:
            raise argparse.ArgumentTypeError(f"'{word}' is not a multiple of 4 bytes up to 4G")
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare-gloo", description=__doc__)
    add = parser.add_argument
    add("--ranks", action="append", type=parse_count, help="repeatable (2 and 8)")
    add("--call", choices=CALLS, default="all_reduce", help="of float32, in place (all_reduce)")
    add("--sizes", type=parse_sizes, default="8,1K,64K,1M,16M", help="(%(default)s)")
    add("--rounds", type=parse_count, default=9, help="batches per backend and size (9)")
    add("--json", action="store_true", help="print a line of JSON for each rank count")
    arguments = parser.parse_args()
    if not dist.is_backend_available("tutti"):
        parser.error("this Python has no tutti backend; install it, or set PYTHONPATH=build/python")
    if 1 in (arguments.ranks or ()):
        parser.error("--ranks needs 2 or more")
    for ranks in arguments.ranks or (2, 8):
        run_job(arguments, ranks)


if __name__ == "__main__":
    main()

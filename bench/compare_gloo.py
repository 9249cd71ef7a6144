"""Compare PyTorch's tutti and gloo backends on this host, through torch.distributed.

The same processes hold a group of each, and alternate between them batch by batch. Their results
must agree. This Python needs PyTorch, and tutti-ccl or PYTHONPATH=build/python.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import warnings
from multiprocessing.connection import wait

os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"  # As torchrun sets it.

import torch
import torch.distributed as dist
from compare_mpi import parse_count
from python_calls import measure, parse_sizes, print_table, table_of
from torch_contests import CALLS, STEPS, call_contest, step_contest

BACKENDS = ("tutti", "gloo")


def slowest(seconds: float) -> float:
    dist.all_reduce(value := torch.tensor(seconds, dtype=torch.float64), dist.ReduceOp.MAX)
    return float(value)


def run_rank(arguments: argparse.Namespace, rank: int, ranks: int, meeting: str) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    dist.init_process_group("tutti", f"file://{meeting}", rank=rank, world_size=ranks)
    groups = {name: dist.new_group(backend=name) for name in BACKENDS}
    for name in arguments.call or CALLS:
        rows = []
        for size in [0] if name in STEPS else arguments.sizes:
            contest = step_contest(name, groups) if size == 0 else call_contest(name, size, groups)
            rows.append({"size": size, **measure(contest, arguments.rounds, slowest)})
        table = table_of(name, ranks, rows)
        if rank == 0 and arguments.json:
            cores = min(ranks, len(os.sched_getaffinity(0)))
            print(json.dumps({**table, "cores": cores, "torch": torch.__version__}), flush=True)
        elif rank == 0:
            print_table(table)
    dist.destroy_process_group()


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare-gloo", description=__doc__)
    add = parser.add_argument
    add("--ranks", action="append", type=parse_count, help="repeatable (2 and 8)")
    add("--call", action="append", choices=[*CALLS, *STEPS], help="repeatable (all but the steps)")
    add("--sizes", type=parse_sizes, default="64,4K,256K,8M", help="(%(default)s)")
    add("--rounds", type=parse_count, default=9, help="batches per backend and size (9)")
    add("--json", action="store_true", help="print a line of JSON for each table")
    arguments = parser.parse_args()
    if not dist.is_backend_available("tutti"):
        parser.error("this Python has no tutti backend; install it, or set PYTHONPATH=build/python")
    if 1 in (arguments.ranks or ()):
        parser.error("--ranks needs 2 or more")
    for ranks in arguments.ranks or (2, 8):
        run_job(arguments, ranks)


if __name__ == "__main__":
    main()

"""Compare Tutti's array API with mpi4py on this host. Start it with mpirun.

The same processes hold a communicator of each, and alternate between them batch by batch. Their
results must agree. This Python needs NumPy, mpi4py, and tutti-ccl or PYTHONPATH=build/python.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

os.environ["NCCL_SOCKET_IFNAME"] = "lo"

import numpy as np
import tutti
from compare_mpi import parse_count
from mpi4py import MPI
from python_calls import Contest, measure, parse_sizes, print_table, table_of

world = MPI.COMM_WORLD
Calls = tuple[Callable[[], object], Callable[[], object]]


def round_trip(send: Any, recv: Any, array: Any) -> Callable[[], None]:
    """Rank 0's array goes once around the ring."""
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size

    def first() -> None:
        send(array, after)
        recv(array, before)

    def other() -> None:
        recv(array, before)
        send(array, after)

    return first if world.rank == 0 else other


def calls_of(comm: tutti.Communicator, whole: Any, part: Any, out: Any) -> dict[str, Calls]:
    return {
        "all_reduce": (lambda: comm.all_reduce(whole, out), lambda: world.Allreduce(whole, out)),
        "iall_reduce": (
            lambda: comm.iall_reduce(whole, out).wait(),
            lambda: world.Iallreduce(whole, out).Wait(),
        ),
        "broadcast": (lambda: comm.broadcast(whole), lambda: world.Bcast(whole)),
        "all_gather": (lambda: comm.all_gather(part, out), lambda: world.Allgather(part, out)),
        "reduce_scatter": (
            lambda: comm.reduce_scatter(whole, part),
            lambda: world.Reduce_scatter_block(whole, part),
        ),
        "all_to_all": (lambda: comm.all_to_all(whole, out), lambda: world.Alltoall(whole, out)),
        "round_trip": (
            round_trip(comm.send, comm.recv, whole),
            round_trip(world.Send, world.Recv, whole),
        ),
    }


def contest_of(comm: tutti.Communicator, name: str, nbytes: int) -> Contest:
    share = max(nbytes // 4 // world.size, 1)
    arrays = [np.empty(share * factor, "float32") for factor in (world.size, 1, world.size)]
    results = []

    def check(call: Callable[[], object]) -> bool:
        for array in arrays:
            array[:] = np.arange(len(array)) % 251 + world.rank
        call()
        results.append(np.concatenate(arrays))
        return bool(np.array_equal(results[0], results[-1]))

    calls = calls_of(comm, *arrays)[name]
    return Contest({"tutti": calls[0], "mpi4py": calls[1]}, check)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare_mpi4py.py", description=__doc__)
    parser.add_argument("--sizes", type=parse_sizes, default="64,4K,256K,8M", help="(%(default)s)")
    parser.add_argument("--rounds", type=parse_count, default=9, help="batches for each size (9)")
    arguments = parser.parse_args()
    id = world.bcast(tutti.unique_id() if world.rank == 0 else None)
    with tutti.Communicator(id, rank=world.rank, size=world.size) as comm:

        def slowest(seconds: float) -> float:
            return float(max(comm.all_gather_object(seconds)))

        for name in calls_of(comm, None, None, None):
            rows = [
                {"size": size, **measure(contest_of(comm, name, size), arguments.rounds, slowest)}
                for size in arguments.sizes
            ]
            if world.rank == 0:
                print_table(table_of(name, world.size, rows))


if __name__ == "__main__":
    main()

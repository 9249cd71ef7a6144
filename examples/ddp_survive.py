"""Trains with DistributedDataParallel on CPUs, and goes on when a rank is killed.

The survivors shrink the group, and repeat the step that failed. It needs PyTorch 2.16.

    python examples/ddp_survive.py
"""

import copy
import multiprocessing
import os
import signal
import sys
import tempfile

import torch
import torch.distributed as dist
import tutti
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS = 3
STEPS = 10
BATCH = 12  # Over all ranks, however many are left.
VICTIM, FATAL_STEP = 1, 4


def take_step(model: nn.Module, inputs: torch.Tensor) -> None:
    model.zero_grad()
    model(inputs).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad


def train(first_rank: int, meeting: str) -> None:
    dist.init_process_group("tutti", f"file://{meeting}", rank=first_rank, world_size=RANKS)
    torch.manual_seed(0)
    model, batches = nn.Linear(8, 8).double(), torch.randn(STEPS, BATCH, 8).double()
    alone = copy.deepcopy(model)

    step = 0
    while step < STEPS:
        try:
            # A failure may leave survivors one step apart, so all go on from rank 0's state.
            parallel = DistributedDataParallel(model)
            dist.broadcast(shared_step := torch.tensor(step), 0)
            step = int(shared_step)
            while step < STEPS:
                if (first_rank, step) == (VICTIM, FATAL_STEP):
                    os.kill(os.getpid(), signal.SIGKILL)
                take_step(parallel, batches[step].chunk(dist.get_world_size())[dist.get_rank()])
                step += 1
        except RuntimeError:
            if not (failed := tutti.failed_ranks()):
                raise
            dist.shrink_group(failed, shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
            model = copy.deepcopy(model)  # Without the hooks of the old DistributedDataParallel.

    for batch in batches:
        take_step(alone, batch)
    torch.testing.assert_close(model.weight, alone.weight)
    print(f"PASS: rank {first_rank} ended as rank {dist.get_rank()} of {dist.get_world_size()}")
    dist.destroy_process_group()


def main() -> int:
    """A launcher would end the job at the first death, so this starts the ranks itself."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [fork.Process(target=train, args=(r, f"{folder}/store")) for r in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return sum(process.exitcode != 0 for rank, process in enumerate(ranks) if rank != VICTIM)


if __name__ == "__main__":
    sys.exit(main())

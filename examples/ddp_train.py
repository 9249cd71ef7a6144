"""Trains with DistributedDataParallel, and checks the weights against one process's.

On a GPU nothing here knows of Tutti: `tutti run` preloads it, and PyTorch's nccl backend uses it.
Without a GPU, the wheel's backend for CPU tensors takes that one's place.

    tutti run -n 4 python examples/ddp_train.py
"""

import copy
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH = 1024
LAYERS = 6
STEPS = 40
BATCH_PER_RANK = 32
# Splitting a batch changes the order of its sums. As a share of how far training moved the weights.
TOLERANCE = 1e-3


def train(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    """Takes a step per batch, and returns the median seconds per step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.9)
    seconds = []
    for batch, target in zip(inputs, targets, strict=True):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), target).backward()
        optimizer.step()
        if batch.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def weights_of(model: nn.Module) -> torch.Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def join_job() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("tutti")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def main() -> int:
    device = join_job()
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    layers = [layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    model = nn.Sequential(*layers).to(device)
    alone = copy.deepcopy(model)
    initial = weights_of(model)
    inputs, targets = torch.randn(2, STEPS, size * BATCH_PER_RANK, WIDTH).to(device)

    own = slice(rank * BATCH_PER_RANK, (rank + 1) * BATCH_PER_RANK)
    parallel = DistributedDataParallel(model, device_ids=[device.index] if inputs.is_cuda else None)
    seconds = train(parallel, inputs[:, own], targets[:, own])
    train(alone, inputs, targets)

    expected = weights_of(alone)
    error = float((weights_of(model) - expected).abs().max() / (expected - initial).abs().max())
    right = error < TOLERANCE
    # Each rank gives its own verdict, so that the check does not rest on a collective.
    print(
        f"{'PASS' if right else 'FAIL'}: rank {rank} of {size}, {seconds * 1e3:.2f} ms per step; "
        f"its weights differ from one process's by {error:.1e} of their change\n",
        end="",
    )
    dist.destroy_process_group()
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())

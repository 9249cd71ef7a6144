"""Training on the backend has to give what one process gets."""

import copy
import unittest
from collections.abc import Callable
from typing import Any

from forked_groups import dist, run_group, same, torch
from forked_ranks import raises

# Imported once here, and not by each rank.
import torch._dynamo  # isort: skip
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel as DDP

ROWS_PER_RANK = 4


def train(model: Any, tokens: Any) -> None:
    for batch in tokens:
        model(batch).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.5 * parameter.grad
                parameter.grad = None


def expect_as_alone(parallelize: Callable[[Any], Any], sparse: bool = False) -> None:
    torch.manual_seed(0)
    layers = [nn.Embedding(50, 33, sparse=sparse), nn.Linear(33, 257), nn.Tanh(), nn.Linear(257, 7)]
    model = nn.Sequential(*layers).double()
    alone = copy.deepcopy(model)
    tokens = torch.randint(0, 50, (4, dist.get_world_size() * ROWS_PER_RANK))
    train(parallelize(model), tokens.split(ROWS_PER_RANK, dim=1)[dist.get_rank()])
    train(alone, tokens)
    weights = [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]
    torch.testing.assert_close(weights, list(alone.parameters()), rtol=1e-10, atol=1e-12)


def ddp(rank: int, size: int) -> None:
    def with_hook(model: Any) -> Any:
        wrapped = DDP(model, gradient_as_bucket_view=True, static_graph=True)
        wrapped.register_comm_hook(None, default_hooks.allreduce_hook)
        return wrapped

    expect_as_alone(lambda model: DDP(model, bucket_cap_mb=0.01))
    expect_as_alone(lambda model: DDP(model, find_unused_parameters=True))
    expect_as_alone(DDP, sparse=True)
    expect_as_alone(with_hook)


def ddp_with_calls_in_callbacks(rank: int, size: int) -> None:
    model = DDP(nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)]), bucket_cap_mb=0.01)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    train(model, torch.randn(5, 2, 64, generator=torch.Generator().manual_seed(rank)))
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    dist.all_gather(everyone := [torch.empty_like(weights) for _ in range(size)], weights)
    same(everyone, [weights] * size)


def fsdp2(rank: int, size: int) -> None:
    def shard(model: Any, mesh: Any) -> Any:
        fully_shard(model[1], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    expect_as_alone(lambda model: shard(model, init_device_mesh("cpu", (size,))))
    hybrid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    expect_as_alone(lambda model: shard(model, hybrid))


def meshes_and_functional_collectives(rank: int, size: int) -> None:
    mesh, world = init_device_mesh("cpu", (2, 2)), dist.group.WORLD
    matrix = torch.arange(35.0).reshape(5, 7)
    left = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)])
    right = distribute_tensor(matrix.t(), mesh, [Replicate(), Shard(0)])
    same((left @ right).redistribute(mesh, [Shard(1), Shard(0)]).full_tensor(), matrix @ matrix.t())

    own = torch.arange(size) + 10.0 * rank
    rows = torch.arange(size) + 10.0 * torch.arange(size)[:, None]
    same(functional.all_reduce(own, "avg", world) + 0, rows.mean(0))
    same(functional.all_gather_tensor(own, 0, world) + 0, rows.flatten())
    same(functional.reduce_scatter_tensor(own, "sum", 0, world) + 0, rows.sum(0)[rank, None])
    same(functional.all_to_all_single(own, None, None, world) + 0, rows[:, rank])
    same(functional.broadcast(own, 1, world) + 0, rows[1])
    totals = functional.all_reduce_coalesced([own, own[:1]], "max", world)
    dist.all_reduce(totals[0])  # A result that nothing has waited for yet.
    same([each + 0 for each in totals], [rows[-1] * size, rows[-1, :1]])


def backward_fails_when_a_rank_has_left(rank: int, size: int) -> None:
    model = DDP(nn.Linear(2, 2))
    if rank != 1:
        with raises(RuntimeError, "rank 1 .* destroyed"):
            model(torch.ones(2)).sum().backward()


class Training(unittest.TestCase):
    def test_training(self) -> None:
        for body in (
            ddp,
            ddp_with_calls_in_callbacks,
            fsdp2,
            meshes_and_functional_collectives,
            backward_fails_when_a_rank_has_left,
        ):
            with self.subTest(body.__name__):
                run_group(4, body)

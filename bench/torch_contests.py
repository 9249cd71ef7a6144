"""The calls and training steps on which PyTorch's backends are compared."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from python_calls import Contest
from torch import nn

WIDTH, HEADS, LAYERS, TOKENS, BATCH = 256, 8, 4, 32, 4


def round_trip(tensor: Any, group: Any) -> None:
    """Rank 0's tensor goes once around the ring."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if rank != 0:
        dist.recv(tensor, rank - 1, group)
    dist.send(tensor, (rank + 1) % size, group)
    if rank == 0:
        dist.recv(tensor, size - 1, group)


# Each takes the whole tensor, this rank's share of another, a second whole one, and the group.
CALLS: dict[str, Callable[[Any, Any, Any, Any], object]] = {
    "all_reduce": lambda whole, _, __, group: dist.all_reduce(whole, group=group),
    "all_reduce_async": lambda whole, _, __, group: dist.all_reduce(
        whole, group=group, async_op=True
    ).wait(),
    "all_reduce_future": lambda whole, _, __, group: (
        dist.all_reduce(whole, group=group, async_op=True).get_future().wait()
    ),
    "broadcast": lambda whole, _, __, group: dist.broadcast(whole, 0, group),
    "all_gather": lambda whole, part, _, group: dist.all_gather_into_tensor(whole, part, group),
    "reduce_scatter": lambda whole, part, _, group: dist.reduce_scatter_tensor(
        part, whole, group=group
    ),
    "all_to_all": lambda whole, _, other, group: dist.all_to_all_single(other, whole, group=group),
    "round_trip": lambda whole, _, __, group: round_trip(whole, group),
}


def call_contest(name: str, nbytes: int, groups: dict[str, Any]) -> Contest:
    """The backends must give equal results, on small integers whose sums are exact."""
    share = max(nbytes // 4 // dist.get_world_size(), 1)
    whole, other = torch.empty(2, share * dist.get_world_size())
    tensors, results = (whole, torch.empty(share), other), []

    def check(call: Callable[[], object]) -> bool:
        for tensor in tensors:
            torch.arange(len(tensor), out=tensor).remainder_(251).add_(dist.get_rank())
        call()
        results.append(torch.cat(tensors))
        whole.zero_()  # Repeated sums in place would overflow.
        return bool(torch.equal(results[0], results[-1]))

    calls = {each: functools.partial(CALLS[name], *tensors, groups[each]) for each in groups}
    return Contest(dict(calls), check)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Any) -> Any:
        normal = nn.functional.layer_norm(tokens, [WIDTH])
        heads = [
            part(normal).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        ]
        attended = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.merge(attended)
        return tokens + self.down(self.up(nn.functional.layer_norm(tokens, [WIDTH])).relu())


def backward_of(model: Any, inputs: Any) -> Callable[[], object]:
    return lambda: model(inputs).square().mean().backward()


def ddp(model: Any, inputs: Any, group: Any) -> Callable[[], object]:
    return backward_of(nn.parallel.DistributedDataParallel(model, process_group=group), inputs)


def mesh_of(group: Any) -> Any:
    """DTensor's caches take meshes of the same ranks for one, unless their names differ."""
    return dist.DeviceMesh.from_group(group, "cpu", mesh_dim_names=(group.group_name,))


def fsdp2(model: Any, inputs: Any, group: Any) -> Callable[[], object]:
    from torch.distributed.fsdp import fully_shard

    mesh = mesh_of(group)
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return backward_of(model, inputs)


def tensor_parallel(model: Any, inputs: Any, group: Any) -> Callable[[], object]:
    from torch.distributed.tensor import parallel

    plan = {name: parallel.ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: parallel.RowwiseParallel() for name in ("merge", "down")}
    mesh = mesh_of(group)
    for block in model:
        parallel.parallelize_module(block, mesh, plan)
    return backward_of(model, inputs)


def pipeline(model: Any, inputs: Any, group: Any) -> Callable[[], object]:
    from torch.distributed import pipelining

    rank, size = dist.get_rank(), dist.get_world_size()
    del model[max(LAYERS // size, 1) :]
    stage = pipelining.PipelineStage(model, rank, size, torch.device("cpu"), group=group)
    schedule = pipelining.ScheduleGPipe(stage, BATCH, loss_fn=nn.MSELoss())
    first, last = [inputs] * (rank == 0), {"target": inputs} if rank == size - 1 else {}
    return lambda: schedule.step(*first, **last)


STEPS = {each.__name__: each for each in (ddp, fsdp2, tensor_parallel, pipeline)}


def step_contest(name: str, groups: dict[str, Any]) -> Contest:
    """A training step of a small transformer. The backends must give close gradients."""
    torch.manual_seed(0)
    first = nn.Sequential(*(Block() for _ in range(LAYERS)))
    inputs, gradients = torch.randn(BATCH, TOKENS, WIDTH), []

    def step_with(group: Any) -> Callable[[], object]:
        backward = STEPS[name](model := copy.deepcopy(first), inputs, group)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

        def step() -> Any:
            optimizer.zero_grad()
            backward()
            optimizer.step()
            return model[0].up.weight.grad

        return step

    def check(step: Callable[[], Any]) -> bool:
        gradient = step()
        gradients.append(getattr(gradient, "to_local", gradient.detach)().clone())
        step()  # DDP lays its buckets out anew after the first step.
        return bool(torch.allclose(gradients[0], gradients[-1], atol=1e-5))

    return Contest({each: step_with(group) for each, group in groups.items()}, check)

"""Calls on tensors whose memory the library cannot use as it is. These need the GIL to run."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tutti._errors import UsageError
from tutti._handle import Handle
from tutti._native import Job
from tutti._torch import steps
from tutti._torch.tensors import Reducer, outside_modes, readable, writable, write_back

AddSteps = Callable[..., None]


def _run(handle: Handle, add_steps: AddSteps, *arguments: Any) -> None:
    add_steps(job := Job(handle), *arguments)
    job.run()


def run_on_copies(
    handle: Handle,
    add_steps: AddSteps,
    targets: steps.Tensors,
    sources: steps.Tensors,
    details: tuple[Any, ...],
) -> None:
    how = details[0] if details and isinstance(details[0], Reducer) else None
    with outside_modes():
        plain = [readable(each if how is None else how.prepared(each)) for each in sources]
        results = [
            writable(each, each.dtype if how is None else how.dtype_for(each.dtype))
            for each in targets
        ]
        _run(handle, add_steps, results, plain, *details)
        for target, result in zip(targets, results, strict=True):
            write_back(target, result)


def sum_sparse(handle: Handle, tensor: Tensor) -> None:
    """Every rank gathers all entries, and adds those with equal indices."""
    with outside_modes():
        own = tensor.detach().coalesce()
        indices, values = own.indices().t(), own.values()
        facts = indices.new_empty(handle.size, 2)
        own_facts = indices.new_tensor([len(values), hash((own.sparse_dim(), *own.shape))])
        _run(handle, steps.all_gather, [facts], [own_facts])
        counts, shapes = facts.t().tolist()
        if len(set(shapes)) > 1:
            other = next(rank for rank, shape in enumerate(shapes) if shape != shapes[0])
            text = f"the sparse tensors of ranks 0 and {other} differ in shape"
            raise handle.reword(UsageError(text))
        gathered = []
        for part in (indices, values):
            gathered.append(part.new_empty(sum(counts), *part.shape[1:]))
            _run(handle, steps.all_gather_lists, gathered[-1].split(counts), [readable(part)])
        total = torch.sparse_coo_tensor(
            gathered[0].t(), gathered[1], own.shape, device="cpu", check_invariants=False
        )
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(total.coalesce())

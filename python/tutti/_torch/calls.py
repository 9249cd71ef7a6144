"""The calls of a PyTorch backend, under PyTorch's names. Each checks its arguments at once."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._errors import ArgumentError
from tutti._handle import Handle
from tutti._torch import jobs
from tutti._torch.engine import Engine
from tutti._torch.tensors import Reducer, checked, only, require
from tutti._torch.work import Work


def _in_turn(job: Callable[..., None], arguments: list[Any]) -> Callable[[Handle], None]:
    def run(handle: Handle) -> None:
        for each in arguments:
            job(handle, *each)

    return run


def _paired(outputs: list[Any], inputs: list[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise ArgumentError(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


class Calls:
    engine: Engine

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Work:
        tensor = only(tensors)
        if tensor.is_sparse:
            if opts.reduceOp != dist.ReduceOp.SUM:
                raise ArgumentError("sparse tensors can only be reduced with ReduceOp.SUM")
            return self.engine.issue(opts, tensors, jobs.sum_sparse, tensor)
        reducer = Reducer(tensor.dtype, opts.reduceOp)
        return self.engine.issue(opts, tensors, jobs.all_reduce, checked(tensor), reducer)

    def allreduce_sparse(self, tensors: list[Tensor], opts: Any) -> Work:
        return self.allreduce(tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> Work:
        tensors = [checked(tensor) for tensor in tensors]
        reducers = [Reducer(tensor.dtype, opts.reduceOp) for tensor in tensors]
        return self.engine.issue(opts, tensors, jobs.all_reduce_each, tensors, reducers)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        tensor, root = checked(only(tensors)), self._checked_rank(opts.rootRank)
        reducer = Reducer(tensor.dtype, opts.reduceOp)
        return self.engine.issue(opts, tensors, jobs.reduce, tensor, reducer, root)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        tensor, root = checked(only(tensors)), self._checked_rank(opts.rootRank)
        return self.engine.issue(opts, tensors, jobs.broadcast, tensor, root)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        tensor = checked(only(inputs))
        blocks = self._blocks(only(outputs), "output", tensor)
        return self.engine.issue(opts, blocks, jobs.all_gather_list, blocks, tensor)

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work:
        by_input = _paired(list(zip(*outputs, strict=True)), [checked(each) for each in inputs])
        each = [(self._blocks(blocks, "output", tensor), tensor) for blocks, tensor in by_input]
        results = [tensor for of_rank in outputs for tensor in of_rank]
        return self.engine.issue(opts, results, _in_turn(jobs.all_gather_list, each))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        each = [
            (self._whole(output, "the output", tensor), checked(tensor))
            for output, tensor in _paired(outputs, inputs)
        ]
        return self.engine.issue(opts, outputs, _in_turn(jobs.all_gather, each))

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        output = checked(only(outputs))
        blocks = self._blocks(only(inputs), "input", output)
        reducer = Reducer(output.dtype, opts.reduceOp)
        return self.engine.issue(opts, outputs, jobs.reduce_scatter_list, output, blocks, reducer)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        op = opts.reduceOp
        each = [
            (checked(output), self._whole(tensor, "the input", output), Reducer(output.dtype, op))
            for output, tensor in _paired(outputs, inputs)
        ]
        return self.engine.issue(opts, outputs, _in_turn(jobs.reduce_scatter, each))

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        tensor, root = checked(only(inputs)), self._checked_rank(opts.rootRank)
        blocks = self._equal_blocks_at(root, outputs, "output", tensor)
        return self.engine.issue(opts, blocks, jobs.gather_list, blocks, tensor, root)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        tensor, root = checked(input), self._checked_rank(opts.rootRank)
        if root == self.engine.handle.rank:
            output = self._whole(output, "the output", tensor)
        return self.engine.issue(opts, [output], jobs.gather, output, tensor, root)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        output, root = checked(only(outputs)), self._checked_rank(opts.rootRank)
        blocks = self._equal_blocks_at(root, inputs, "input", output)
        return self.engine.issue(opts, outputs, jobs.scatter, output, blocks, root)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Work:
        own = checked(self._one_per_rank(inputs, "input")[self.engine.handle.rank])
        outputs, inputs = self._blocks(outputs, "output", own), self._blocks(inputs, "input", own)
        return self.engine.issue(opts, outputs, jobs.all_to_all_list, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any,
    ) -> Work:
        tensor, is_even = checked(input), not output_splits and not input_splits
        output = require(output, "the output", (tensor if is_even else output).numel(), tensor)
        sizes = self._bytes_of(output, output_splits), self._bytes_of(tensor, input_splits)
        uneven = None if is_even else sizes
        return self.engine.issue(opts, [output], jobs.all_to_all, output, tensor, uneven)

    def barrier(self, opts: Any) -> Work:
        return self.engine.issue(opts, [], jobs.barrier)

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        tensor = checked(only(tensors))
        return self.engine.post_office.send(tensor, self._checked_rank(peer), _checked_tag(tag))

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        tensor = checked(only(tensors))
        return self.engine.post_office.receive(tensor, self._checked_rank(peer), _checked_tag(tag))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.engine.post_office.receive(checked(only(tensors)), None, _checked_tag(tag))

    def _checked_rank(self, rank: int) -> int:
        if not 0 <= rank < self.engine.handle.size:
            raise ArgumentError(f"rank {rank} is outside 0 to {self.engine.handle.size - 1}")
        return int(rank)

    def _whole(self, tensor: Tensor, name: str, block: Tensor) -> Tensor:
        return require(tensor, name, block.numel() * self.engine.handle.size, block)

    def _one_per_rank(self, tensors: list[Tensor], name: str) -> list[Tensor]:
        if len(tensors) != (size := self.engine.handle.size):
            raise ArgumentError(f"the {name} list has {len(tensors)} tensors for {size} ranks")
        return tensors

    def _blocks(self, tensors: list[Tensor], name: str, own: Tensor) -> list[Tensor]:
        """They may differ in length, but this rank's has that of `own`."""
        own_rank = self.engine.handle.rank
        return [
            require(each, f"{name} {rank}", (own if rank == own_rank else each).numel(), own)
            for rank, each in enumerate(self._one_per_rank(tensors, name))
        ]

    def _equal_blocks_at(
        self, root: int, lists: list[list[Tensor]], name: str, own: Tensor
    ) -> list[Tensor]:
        if root != self.engine.handle.rank:
            return []
        return [
            require(each, f"{name} {rank}", own.numel(), own)
            for rank, each in enumerate(self._one_per_rank(only(lists), name))
        ]

    def _bytes_of(self, tensor: Tensor, splits: list[int]) -> list[int]:
        """Of each rank's rows."""
        size, rows = self.engine.handle.size, len(torch.atleast_1d(tensor))
        if not splits and rows % size != 0:
            raise ArgumentError(f"{size} ranks cannot share {rows} rows equally; give split sizes")
        splits = [int(split) for split in splits] or [rows // size] * size
        if len(splits) != size or min(splits) < 0 or sum(splits) != rows:
            raise ArgumentError(f"split sizes {splits} do not share {rows} rows among {size} ranks")
        return [split * (tensor.nbytes // max(rows, 1)) for split in splits]


def _checked_tag(tag: int) -> int:
    if not 0 <= tag < 2**63:
        raise ArgumentError(f"tag is {tag}; give 0 or more")
    return tag

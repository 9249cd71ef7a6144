"""The calls of a PyTorch backend, under PyTorch's names. Each checks its arguments at once."""

import functools
from typing import Any

import torch.distributed as dist
from torch import Tensor

from tutti._errors import ArgumentError
from tutti._native import Action, Job, issue_plain
from tutti._torch import steps
from tutti._torch.engine import Engine
from tutti._torch.staging import sum_sparse
from tutti._torch.tensors import checked, only, reducer_of, require
from tutti._torch.transfer import ANY_SOURCE, RECV, SEND
from tutti._torch.work import Work

_ALL_REDUCE, _BROADCAST = Action.ALL_REDUCE.value, Action.BROADCAST.value
_ALL_GATHER, _REDUCE_SCATTER = Action.ALL_GATHER.value, Action.REDUCE_SCATTER.value


def _paired(outputs: list[Any], inputs: list[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise ArgumentError(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


class Calls:
    engine: Engine

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Work:
        if work := issue_plain(self.engine, "all_reduce", _ALL_REDUCE, tensors, tensors, opts):
            return work
        tensor = only(tensors)
        if tensor.is_sparse:
            return self._sum_sparse(tensor, opts)
        both, how = [checked(tensor)], reducer_of(opts.reduceOp)
        return self.engine.issue("all_reduce", opts, steps.all_reduce, both, both, how)

    def allreduce_sparse(self, tensors: list[Tensor], opts: Any) -> Work:
        return self.allreduce(tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> Work:
        both, how = [checked(tensor) for tensor in tensors], reducer_of(opts.reduceOp)
        return self.engine.issue("all_reduce", opts, steps.all_reduce, both, both, how)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        _check_root_tensor(opts)
        sources, root = [checked(only(tensors))], self._checked_rank(opts.rootRank)
        targets, how = sources if root == self.engine.handle.rank else [], reducer_of(opts.reduceOp)
        return self.engine.issue("reduce", opts, steps.reduce, targets, sources, how, root)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        _check_root_tensor(opts)
        if work := issue_plain(self.engine, "broadcast", _BROADCAST, tensors, tensors, opts):
            return work
        own, root = [checked(only(tensors))], self._checked_rank(opts.rootRank)
        targets, sources = ([], own) if root == self.engine.handle.rank else (own, [])
        return self.engine.issue("broadcast", opts, steps.broadcast, targets, sources, root)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        tensor = checked(only(inputs))
        blocks = self._blocks(only(outputs), "output", tensor)
        return self.engine.issue("all_gather", opts, steps.all_gather_lists, blocks, [tensor])

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work:
        sources = [checked(each) for each in inputs]
        by_rank = [_paired(each, sources) for each in self._one_per_rank(outputs, "output")]
        targets = [
            block
            for index, source in enumerate(sources)
            for block in self._blocks([each[index][0] for each in by_rank], "output", source)
        ]
        return self.engine.issue("all_gather", opts, steps.all_gather_lists, targets, sources)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        if work := issue_plain(self.engine, "all_gather", _ALL_GATHER, outputs, inputs, opts):
            return work
        sources = [checked(each) for each in inputs]
        targets = [self._whole(one, "the output", own) for one, own in _paired(outputs, sources)]
        return self.engine.issue("all_gather", opts, steps.all_gather, targets, sources)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        target, how = checked(only(outputs)), reducer_of(opts.reduceOp)
        blocks, add_steps = self._blocks(only(inputs), "input", target), steps.reduce_scatter_list
        return self.engine.issue("reduce_scatter", opts, add_steps, [target], blocks, how)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        engine = self.engine
        if work := issue_plain(engine, "reduce_scatter", _REDUCE_SCATTER, outputs, inputs, opts):
            return work
        targets, how = [checked(each) for each in outputs], reducer_of(opts.reduceOp)
        wholes = [self._whole(one, "the input", own) for own, one in _paired(targets, inputs)]
        return engine.issue("reduce_scatter", opts, steps.reduce_scatter, targets, wholes, how)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        tensor, root = checked(only(inputs)), self._checked_rank(opts.rootRank)
        blocks = self._equal_blocks_at(root, outputs, "output", tensor)
        return self.engine.issue("gather", opts, steps.gather, blocks, [tensor], root)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        tensor, root = checked(input), self._checked_rank(opts.rootRank)
        is_root = root == self.engine.handle.rank
        targets = [self._whole(output, "the output", tensor)] if is_root else []
        return self.engine.issue("gather", opts, steps.gather, targets, [tensor], root)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        output, root = checked(only(outputs)), self._checked_rank(opts.rootRank)
        blocks = self._equal_blocks_at(root, inputs, "input", output)
        return self.engine.issue("scatter", opts, steps.scatter, [output], blocks, root)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Work:
        own = checked(self._one_per_rank(inputs, "input")[self.engine.handle.rank])
        outputs, inputs = self._blocks(outputs, "output", own), self._blocks(inputs, "input", own)
        return self.engine.issue("all_to_all", opts, steps.all_to_all_list, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any,
    ) -> Work:
        source, is_even = checked(input), not output_splits and not input_splits
        target = require(output, "the output", source.numel() if is_even else None, source)
        sizes = self._bytes_of(source, input_splits) + self._bytes_of(target, output_splits)
        uneven = None if is_even else sizes
        return self.engine.issue("all_to_all", opts, steps.all_to_all, [target], [source], uneven)

    def barrier(self, opts: Any) -> Work:
        return self.engine.issue("barrier", opts, steps.barrier, (), ())

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        tensor = checked(only(tensors))
        return self.engine.transfer(SEND, tensor, self._checked_rank(peer), _checked_tag(tag))

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        tensor = checked(only(tensors))
        return self.engine.transfer(RECV, tensor, self._checked_rank(peer), _checked_tag(tag))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.engine.transfer(RECV, checked(only(tensors)), ANY_SOURCE, _checked_tag(tag))

    def _sum_sparse(self, tensor: Tensor, opts: Any) -> Work:
        if opts.reduceOp != dist.ReduceOp.SUM:
            raise ArgumentError("sparse tensors can only be reduced with ReduceOp.SUM")
        handle, both = self.engine.handle, [tensor]
        function = functools.partial(sum_sparse, handle, tensor)
        return self.engine.start("sparse_all_reduce", opts, Job(handle), function, both, both)

    def _checked_rank(self, rank: int) -> int:
        if not 0 <= rank < self.engine.handle.size:
            raise ArgumentError(f"rank {rank} is outside 0 to {self.engine.handle.size - 1}")
        return int(rank)

    def _whole(self, tensor: Tensor, name: str, block: Tensor) -> Tensor:
        return require(tensor, name, block.numel() * self.engine.handle.size, block)

    def _one_per_rank(self, tensors: list[Any], name: str) -> list[Any]:
        if len(tensors) != (size := self.engine.handle.size):
            raise ArgumentError(f"the {name} list has {len(tensors)} tensors for {size} ranks")
        return tensors

    def _blocks(self, tensors: list[Tensor], name: str, own: Tensor) -> list[Tensor]:
        """They may differ in length, but this rank's has that of `own`."""
        own_rank = self.engine.handle.rank
        return [
            require(each, f"{name} {rank}", own.numel() if rank == own_rank else None, own)
            for rank, each in enumerate(self._one_per_rank(tensors, name))
        ]

    def _equal_blocks_at(
        self, root: int, lists: list[list[Tensor]], name: str, own: Tensor
    ) -> list[Tensor]:
        if root != self.engine.handle.rank:
            if any(lists):
                raise ArgumentError(f"only the root, rank {root}, takes an {name} list")
            return []
        return [
            require(each, f"{name} {rank}", own.numel(), own)
            for rank, each in enumerate(self._one_per_rank(only(lists), name))
        ]

    def _bytes_of(self, tensor: Tensor, splits: list[int]) -> list[int]:
        """Of each rank's rows."""
        size, rows = self.engine.handle.size, (tensor.shape or (1,))[0]
        if not splits:
            if rows % size != 0:
                raise ArgumentError(f"{size} ranks cannot share {rows} rows; give split sizes")
            return [tensor.nbytes // size] * size
        splits = [int(split) for split in splits]
        if len(splits) != size or min(splits) < 0 or sum(splits) != rows:
            raise ArgumentError(f"split sizes {splits} do not share {rows} rows among {size} ranks")
        return [split * (tensor.nbytes // max(rows, 1)) for split in splits]


def _checked_tag(tag: int) -> int:
    if not 0 <= tag < 2**63:
        raise ArgumentError(f"tag is {tag}; give 0 or more")
    return tag


def _check_root_tensor(opts: Any) -> None:
    if opts.rootTensor != 0:
        raise ArgumentError(f"rootTensor is {opts.rootTensor}, and a call takes one tensor; give 0")

"""PyTorch records each backend's calls apart, and its dumps read Gloo's unless told otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from tutti._torch import NAME

# Each function, and how many of its parameters come before `backend`.
_DUMPS = {"_dump_fr_trace": 3, "_dump_fr_trace_json": 2, "_dump_fr_trace_file": 4}


def _with_default(dump: Callable[..., Any], position: int) -> Callable[..., Any]:
    @functools.wraps(dump)
    def dump_trace(*arguments: Any, **keywords: Any) -> Any:
        is_ours = dist.is_initialized() and f"cpu:{NAME}" in dist.get_backend_config()
        if is_ours and len(arguments) <= position:
            keywords.setdefault("backend", NAME)
        return dump(*arguments, **keywords)

    return dump_trace


@functools.cache
def dump_own_trace_by_default() -> None:
    """Where Tutti has taken Gloo's place in the default group, it takes it in the dumps too."""
    for name, position in _DUMPS.items():
        if hasattr(c10d, name):
            setattr(c10d, name, _with_default(getattr(c10d, name), position))

"""The torch.distributed backend. Every `import torch` loads this file, so it imports little."""

import warnings
from typing import Any

from tutti._errors import ArgumentError
from tutti._statistics import Statistics, statistics_of

NAME = "tutti"


def torch_release() -> tuple[int, int]:
    import torch

    major, minor = str(torch.__version__).split(".")[:2]
    return int(major), int(minor)


def _has_python_backends() -> bool:
    """A device's backend can be a Python class from 2.14, but its Work loses methods until 2.16."""
    return torch_release() >= (2, 16)


def _create(options: Any, _backend_options: object) -> Any:
    if _has_python_backends():
        from tutti._torch.backend import create_backend
        from tutti._torch.flight_recorder import dump_own_trace_by_default

        dump_own_trace_by_default()
        return create_backend(options)
    from tutti._torch.older_pytorch import allow_monitored_barrier
    from tutti._torch.process_group import create_process_group

    allow_monitored_barrier()
    return create_process_group(options)


def register_torch_backend() -> None:
    """Makes "tutti" a backend of torch.distributed. An installed package does so by itself."""
    import torch.distributed as dist

    if not dist.is_available() or NAME in dist.Backend.backend_list:
        return
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])
    if not _has_python_backends():
        from tutti._torch.older_pytorch import create_tutti_last

        create_tutti_last()


def _engine_of(group: Any) -> Any:
    import torch
    import torch.distributed as dist

    backend = (group or dist.group.WORLD)._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG.
    if not hasattr(backend, "engine"):
        raise ArgumentError(f"the group's CPU backend is {backend.name()}, and not {NAME}")
    return backend.engine


def failed_ranks(group: Any = None) -> list[int]:
    """The ranks of a PyTorch group that have died or left, as dist.shrink_group takes them.

    All survivors get the same answer.
    """
    return list(_engine_of(group).failed_ranks())


def statistics(group: Any = None) -> list[Statistics]:
    """This rank's figures for each call and size in a PyTorch group, so far."""
    return statistics_of(_engine_of(group).handle)


def autoload() -> None:
    """An exception from here would fail `import torch`, for programs that never use Tutti too."""
    try:
        register_torch_backend()
    except Exception as error:
        warnings.warn(f"this PyTorch cannot take the tutti backend: {error!r}", stacklevel=1)

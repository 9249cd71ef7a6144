"""Two adjustments to PyTorch before 2.16. Neither changes a group that has no Tutti in it."""

import functools
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from tutti._torch import NAME, torch_release


def create_tutti_last() -> None:
    """PyTorch makes no more of a group's backends once one turns out to be a whole group."""
    config = distributed_c10d.BackendConfig
    original = config.get_device_backend_map
    plugins = dist.Backend._plugins
    plugin = plugins[NAME.upper()]
    # Up to 2.13, any plugin at all leaves a "cpu:gloo" group without its default backend.
    if torch_release() < (2, 14):
        del plugins[NAME.upper()]

    @functools.wraps(original)
    def get_device_backend_map(self: Any) -> Any:
        backends = original(self)
        if NAME not in backends.values():
            return backends
        plugins[NAME.upper()] = plugin
        return dict(sorted(backends.items(), key=lambda entry: entry[1] == NAME))

    config.get_device_backend_map = get_device_backend_map


@functools.cache
def allow_monitored_barrier() -> None:
    """Up to 2.13, it refuses every backend that is not called Gloo."""
    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> Any:
        chosen = group or dist.group.WORLD
        if not type(chosen).__module__.startswith("tutti."):
            return original(group, timeout, wait_all_ranks)
        if isinstance(timeout, float):
            timeout = timedelta(seconds=timeout)
        return chosen.monitored_barrier(timeout, wait_all_ranks)

    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier

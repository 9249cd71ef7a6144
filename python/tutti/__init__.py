"""Collective communication on CPUs and GPUs that names the rank at fault instead of hanging."""

from tutti._arrays import Stream
from tutti._communicator import Communicator, init, unique_id
from tutti._elements import Op
from tutti._errors import ArgumentError, RemoteError, TimedOutError, TuttiError, UsageError
from tutti._group import group
from tutti._library import include_dir, library_path
from tutti._nonblocking import Request
from tutti._statistics import Statistics
from tutti._torch import failed_ranks, register_torch_backend, statistics

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Communicator",
    "Op",
    "RemoteError",
    "Request",
    "Statistics",
    "Stream",
    "TimedOutError",
    "TuttiError",
    "UsageError",
    "failed_ranks",
    "group",
    "include_dir",
    "init",
    "library_path",
    "register_torch_backend",
    "statistics",
    "unique_id",
]

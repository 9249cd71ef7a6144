"""A barrier in which rank 0 tells every rank who was late. The group stays usable.

Its errors have Gloo's wording, for which programs and PyTorch's tests look.
"""

import threading
from datetime import timedelta

import torch
from torch import Tensor

from tutti._errors import TimedOutError, TuttiError
from tutti._stopwatch import Stopwatch
from tutti._torch.engine import Engine
from tutti._torch.meeting import list_ranks
from tutti._torch.transfer import RECV, SEND
from tutti._torch.work import seconds_of


def monitored_barrier(engine: Engine, timeout: timedelta | None, wait_all_ranks: bool) -> None:
    engine.monitored_barriers += 1
    tag = -engine.monitored_barriers  # A program's own tags are never negative.
    rank, group_seconds = engine.handle.rank, seconds_of(engine.timeout) or threading.TIMEOUT_MAX
    seconds = 0 if timeout == timedelta(0) else seconds_of(timeout) or group_seconds
    is_late = torch.zeros(engine.handle.size, dtype=torch.bool, device="cpu")
    if rank == 0:
        _take_attendance(engine, is_late, tag, seconds)
    else:
        engine.transfer(SEND, is_late[:0], 0, tag)
        engine.transfer(RECV, is_late, 0, tag).wait(timedelta(0, seconds + group_seconds))
    if not (late := is_late.nonzero().flatten().tolist()):
        return
    named = list_ranks(late if wait_all_ranks else late[:1]).capitalize()
    text = f"{named} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"
    if rank == 0 and seconds == 0:
        text = f"Rank 0 timed out in monitoredBarrier at once: {text}"
    elif rank != 0 and rank not in late:
        text = (
            f"Rank {rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from rank 0: {text}"
        )
    raise engine.name.reword(TimedOutError(f"[Rank {rank}]: {text}", rank=late[0]))


def _take_attendance(engine: Engine, is_late: Tensor, tag: int, seconds: float) -> None:
    stopwatch = Stopwatch()
    others = range(1, engine.handle.size)
    reports = {rank: engine.transfer(RECV, is_late[:0], rank, tag) for rank in others}
    for rank, report in reports.items():
        try:
            report.ends_within(stopwatch, seconds)
            report.wait(timedelta(milliseconds=1))
        except TuttiError:
            engine.handle.raise_fault()
            is_late[rank] = True
    verdicts = [engine.transfer(SEND, is_late, rank, tag) for rank in others]
    if not is_late.any():
        for verdict in verdicts:
            verdict.wait()

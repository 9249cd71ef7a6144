"""Kills rank 1 in the middle of DDP training. The others must raise, and log who died."""

import os
import re
import signal
import time
from pathlib import Path

from checks import RANK, publish, published, require, run_checks, wait_for_turn
from torch_support import join
from torch_training import OWN_ROWS, Experiment, replicate

VICTIM = 1


def die(*_: object) -> None:
    publish("time-of-death", time.monotonic())
    os.kill(os.getpid(), signal.SIGKILL)


def survivor_raises() -> str:
    model = replicate(experiment.model)
    experiment.train(model, OWN_ROWS)
    if RANK == VICTIM:
        experiment.model[3].register_forward_hook(die)
    try:
        experiment.train(model, OWN_ROWS)
    except RuntimeError as error:
        seconds = time.monotonic() - published("time-of-death")
        logs = Path(os.environ["NCCL_DEBUG_FILE"]).parent.glob(f"{RANK}.log*")
        lines = re.findall(rf"rank {VICTIM} .* died.*", "".join(log.read_text() for log in logs))
        require(bool(lines), f"the log does not name the dead rank: {error}")
        return f"{type(error).__name__} {seconds * 1e3:.0f} ms after the kill: {lines[0]}"
    raise AssertionError("training went on without the dead rank")


if __name__ == "__main__":
    # By default the watchdog waits a minute for dumps, and then ends the process.
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2"
    os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "100"
    join()
    experiment = Experiment(steps=100)
    experiment.train(Experiment(steps=1).alone)
    wait_for_turn()
    # A normal exit would try to shut the failed group down.
    os._exit(run_checks(survivor_raises))

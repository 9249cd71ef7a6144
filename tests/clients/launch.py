"""Starts a job's processes, and judges what they leave behind."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from jobs import Job

ENVIRONMENT = {
    "MASTER_ADDR": "127.0.0.1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_TIMESTAMP_LEVELS": "ALL",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # For repeatable matrix products.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
ALARMING = re.compile(r"Error|\bE\d{3,4} |(?i:nccl|tutti|fatal|abort|terminate|leak)")
ADVICE = "An unbatched P2P op"  # PyTorch prints this whatever the library.


def reserve_port() -> socket.socket:
    """While this stays open, the port goes only to a server that asks for it by number."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Launch:
    def __init__(self, job: Job, library: Path, logs: Path) -> None:
        self.job = job
        self.folder = logs / job.name
        self.folder.mkdir()
        self.port = reserve_port()
        self.late: list[int] = []
        self.processes = [self.start(rank, job.baseline or library) for rank in range(job.ranks)]

    def start(self, rank: int, library: Path) -> subprocess.Popen[bytes]:
        environment = {
            "TUTTI_TIMEOUT": "20",
            **os.environ,
            **ENVIRONMENT,
            **self.job.environment,
            "LD_PRELOAD": str(library),
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(self.job.ranks),
            "MASTER_PORT": str(self.port.getsockname()[1]),
            "TUTTI_TEST_JOB_FOLDER": str(self.folder),
            "NCCL_DEBUG_FILE": str(self.path(rank, "log")) + ".%p",
            "NCCL_DEBUG_SUBSYS": "INIT" if self.job.timed else "INIT,COLL,REG",
        }
        if self.job.hosts > 1:
            environment["NCCL_HOSTID"] = f"host{rank % self.job.hosts}"
        command = [sys.executable, *self.torchrun(rank), str(self.job.program), *self.job.arguments]
        with self.path(rank, "out").open("w") as out, self.path(rank, "err").open("w") as err:
            return subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=out, stderr=err
            )

    def torchrun(self, node: int) -> list[str]:
        if self.job.torchrun_workers == 0:
            return []
        return [
            *("-m", "torch.distributed.run"),
            f"--nnodes={self.job.ranks}",
            f"--node-rank={node}",
            f"--nproc-per-node={self.job.torchrun_workers}",
            "--master-addr=127.0.0.1",
            f"--master-port={self.port.getsockname()[1]}",
        ]

    def path(self, rank: int, kind: str) -> Path:
        return self.folder / f"{rank}.{kind}"

    def read(self, rank: int, kind: str) -> str:
        paths = sorted(self.folder.glob(f"{rank}.{kind}*"))
        return "".join(path.read_text(errors="replace") for path in paths)

    def outputs(self) -> list[str]:
        return [self.read(rank, "out") for rank in range(self.job.ranks)]

    def wait(self, deadline: float) -> None:
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))

    def finish(self, deadline: float) -> None:
        """Gives the job its turn, and ends it at the deadline."""
        for process in self.processes:
            assert process.stdin is not None
            process.stdin.close()
        self.wait(deadline)
        self.late = [rank for rank, each in enumerate(self.processes) if each.poll() is None]
        for rank in self.late:
            self.processes[rank].send_signal(signal.SIGABRT)  # Python prints where it was.
        self.wait(time.monotonic() + 1)
        self.kill()

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
        self.port.close()

    def complaints(self, rank: int) -> list[str]:
        status = self.processes[rank].returncode
        if rank == self.job.victim:
            return [] if status == -signal.SIGKILL else [f"was not killed, but ended with {status}"]
        output, log = self.read(rank, "out"), self.read(rank, "log")
        found = re.findall(r"^FAIL.*", output, re.MULTILINE)
        if status != 0:
            found.append("ran out of time" if rank in self.late else f"ended with status {status}")
        if "PASS" not in output:
            found.append("passed no check")
        used_tutti = "communicator of Tutti's" in log
        if used_tutti != (self.job.baseline is None):
            found.append("its log shows that another library ran")
        found += [f"its log lacks '{line}'" for line in self.job.logged if not re.search(line, log)]
        if self.job.victim is None and self.job.baseline is None:
            found += re.findall(r"NCCL WARN.*", log)[:3]
            errors = self.read(rank, "err").splitlines()
            found += [line for line in errors if ALARMING.search(line) and ADVICE not in line][:3]
        return found

    def summary(self) -> str:
        log = self.read(0, "log")
        if self.job.baseline is not None:
            return "".join(re.findall(r"NCCL version \S+", log)[:1])
        return (
            "Tutti" if self.job.timed else f"Tutti logged {log.count('by Tutti')} calls of rank 0"
        )

"""Counts the hits and false alarms of `tutti status` over seeded jobs, of which half are even."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from compare_mpi import ROOT, RunError, run_program
from testbed import Host, Link, make_hosts

# Of every ten jobs.
KINDS = ["even"] * 4 + ["late"] * 4 + ["even links", "slow link"]
SLOW_MEGABITS = [50, 100, 200]


@dataclass(frozen=True)
class Job:
    kind: str
    hosts: int
    call: str
    size: int
    jitter_percent: int
    microseconds: list[int]  # Each rank's work in a step.
    culprit: int | None
    megabits: int  # Of the culprit's link, or of all links where there is none.

    def expected(self) -> list[tuple[int, str]]:
        return [] if self.culprit is None else [(self.culprit, self.kind.split()[-1])]


def draw_job(seed: int) -> Job:
    draw = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    has_links = "link" in kind
    ranks = draw.choice([3, 4] if has_links else [2, 3, 4, 4, 6, 8])
    culprit = None if "even" in kind else draw.randrange(ranks)
    work = [draw.choice([2000, 4000, 10000])] * ranks
    if kind == "late" and culprit is not None:
        work[culprit] = int(work[culprit] * draw.choice([1.5, 2, 3]))
    calls = ["allreduce", "allgather", "ring"]
    if not has_links:
        calls += ["overlap"] + ["grid"] * (ranks in (4, 6, 8))
    return Job(
        kind,
        ranks if has_links else draw.choice([1, 1, 2, ranks]),
        draw.choice(calls),
        draw.choice([256 << 10, 512 << 10] if has_links else [8, 4 << 10, 64 << 10]),
        draw.choice([0, 10, 25]),
        work,
        culprit,
        draw.choice(SLOW_MEGABITS if kind == "slow link" else [0, 500]) if has_links else 0,
    )


def start_hosts(stack: ExitStack, job: Job, folder: Path) -> list[Host]:
    """Hosts with links are network namespaces. Others are only names, and share one loopback."""
    if "link" not in job.kind:
        return stack.enter_context(make_hosts(1, Link(), folder)) * job.hosts
    link = Link(megabits=job.megabits if job.culprit is None else 0)
    hosts = stack.enter_context(make_hosts(job.hosts, link, folder))
    if job.culprit is not None:
        hosts[job.culprit].run(
            f"tc qdisc add dev eth0 root tbf rate {job.megabits}mbit burst 96k limit 8m"
        )
    return hosts


def run_job(
    job: Job, seed: int, options: argparse.Namespace, folder: Path
) -> list[tuple[int, str]]:
    """The ranks that `tutti status` names, each with its cause."""
    arguments = [job.call, job.size, job.jitter_percent, seed, *job.microseconds]
    size = len(job.microseconds)
    with ExitStack() as stack:
        hosts = start_hosts(stack, job, folder)
        ranks = []
        for rank in range(size):
            host = rank * job.hosts // size
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": str(size),
                "MASTER_ADDR": hosts[0].address if "link" in job.kind else "127.0.0.1",
                "MASTER_PORT": "29500",
                "NCCL_HOSTID": f"node{host}",
                "NCCL_SOCKET_IFNAME": "eth0" if "link" in job.kind else "lo",
                "TUTTI_SECRET": f"find-stragglers-{folder.name}",
            }
            command = [
                *hosts[host].enter(),
                options.tutti.with_name("paced_job"),
                *map(str, arguments),
            ]
            process = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)
            ranks.append(stack.enter_context(process))
        for process in ranks:
            stack.callback(process.kill)
        if not all(process.stdout and process.stdout.readline() for process in ranks):
            raise RunError(f"job {seed} did not start: {job}")
        time.sleep(options.seconds)
        command = [options.tutti, "status", str(ranks[0].pid), "--json"]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["jobs"][0]
    rank_of = {process.pid: rank for rank, process in enumerate(ranks)}
    causes = {
        suspect["pid"]: finding["delay"]["cause"]
        for finding in report["findings"]
        for suspect in finding["suspects"]
        if finding["delay"]
    }
    return [(rank_of[each["pid"]], causes.get(each["pid"], "other")) for each in report["look_at"]]


def measure(options: argparse.Namespace) -> None:
    outcomes: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory(prefix="stragglers-") as folder:
        for seed in range(options.seed, options.seed + options.jobs):
            job = draw_job(seed)
            named = run_job(job, seed, options, Path(folder))
            outcome = "right" if named == job.expected() else "wrong" if named else "missed"
            outcomes[job.kind, outcome] += 1
            if outcome != "right":
                print(f"seed {seed}: named {named or 'no one'} in {job}", flush=True)
    print(f"{'Job':<12}{'Right':>7}{'Missed':>8}{'False alarm':>13}")
    for kind in dict.fromkeys(KINDS):
        right, missed, wrong = (outcomes[kind, each] for each in ("right", "missed", "wrong"))
        print(f"{kind:<12}{right:>7}{missed:>8}{wrong:>13}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="find-stragglers",
        description=f"{__doc__} Run it as root, or under `unshare -r`. It takes under 3 minutes.",
    )
    parser.add_argument("--jobs", type=int, default=100, help="how many (100)")
    parser.add_argument("--seed", type=int, default=0, help="that of the first job (0)")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each runs (1)")
    parser.add_argument("--tutti", type=Path, default=ROOT / "build/bin/tutti", help="the program")
    return parser.parse_args()


if __name__ == "__main__":
    run_program("find-stragglers", measure, parse_arguments())

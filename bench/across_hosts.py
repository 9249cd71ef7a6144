"""Measure Tutti's all-reduce on the CPU over TCP, between network namespaces on this machine.

  mpi      side by side with Open MPI: shared memory within a host and TCP between, for both
  sockets  side by side with plain sockets that move as many bytes both ways
  choice   the automatic choice against each forced algorithm, with a delay and with a rate limit
  order    the default order of sums against TUTTI_DETERMINISTIC=0, for all three reductions
  cipher   TUTTI_ENCRYPT=1 against plain TCP
  scale    init time and connections per rank, for many ranks

It needs root or `unshare -r`, and iproute2, util-linux and a C compiler.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare_mpi import ROOT, RunError, build_adapter, parse_count, run_program
from testbed import SUBNET, Host, Link, compile_c, core_of, make_hosts

ALGORITHMS = ("OneShot", "Butterfly", "Direct", "Ring", "Tree", "Hierarchical", "NestedTree")
RENDEZVOUS = f"{SUBNET}.1:29400"
Table = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    hosts: int
    ranks_per_host: int

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_per_host

    def __str__(self) -> str:
        return f"{self.hosts} x {self.ranks_per_host} ranks"


@dataclass(frozen=True)
class Bench:
    """Runs `tutti bench` as the options ask."""

    options: argparse.Namespace
    folder: Path

    @property
    def results(self) -> Path:
        return self.folder / "results.json"

    def command(self, sizes: str, *more: str) -> list[str]:
        words = [str(self.options.tutti), "bench", "--device", "host", "-a", "3"]
        words += ["--sizes", self.options.sizes or sizes, "--placement", "out-of-place"]
        return [*words, "-J", str(self.results), *more, *self.options.bench_options]

    def run(self, commands: list[list[str]]) -> list[dict[int, float]]:
        """Run the processes of one job, and give each library's microseconds by size."""
        with ExitStack() as stack:
            started = [subprocess.Popen(each, stdout=subprocess.DEVNULL) for each in commands]
            if any(stack.enter_context(process).wait() for process in started):
                raise RunError("a job failed", 1)
        runs = json.loads(self.results.read_text())["runs"]
        half = "in_place" if "in_place" in runs[0]["results"][0] else "out_of_place"
        return [{row["size"]: row[half]["time"] for row in run["results"]} for run in runs]

    def launch(
        self, hosts: list[Host], layout: Layout, command: list[str], *variables: str
    ) -> list[dict[int, float]]:
        commands = []
        for rank in range(layout.ranks):
            words = hosts[rank // layout.ranks_per_host].enter()
            words += ["env", f"RANK={rank}", f"WORLD_SIZE={layout.ranks}", *variables]
            words += ["NCCL_SOCKET_IFNAME=eth0", "LOCAL_WORLD_SIZE=0"]
            words += ["taskset", "-c", str(core_of(rank, layout.hosts, layout.ranks))]
            commands.append([*words, *command, "--rendezvous", RENDEZVOUS])
        return self.run(commands)


def side_by_side(
    title: str, peer: str, jobs: list[list[dict[int, float]]], own: str = "tutti"
) -> Table:
    """Both took turns within each job, so a ratio is the median of the jobs' ratios."""
    rows = []
    for size in jobs[0][0]:
        ratios = [theirs[size] / ours[size] for ours, theirs in jobs]
        ours, theirs = (statistics.median(job[i][size] for job in jobs) for i in (0, 1))
        spread = {"ratio": statistics.median(ratios), "lowest": min(ratios), "highest": max(ratios)}
        rows.append({"bytes": size, own: ours, peer: theirs, **spread})
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    return {"title": f"{title}, us per call", "rows": rows, "geometric_mean": mean}


def write_script(path: Path, lines: list[str]) -> str:
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    path.chmod(0o755)
    return str(path)


def mpirun_options(hosts: list[Host], layout: Layout, folder: Path) -> list[str]:
    """Have Open MPI start its daemons in the namespaces, as it would on real hosts with ssh."""
    entries = [f"{host.address}) enter={shlex.quote(shlex.join(host.enter()))};;" for host in hosts]
    agent = ['case "$1" in', *entries, "esac", "shift", 'exec $enter sh -c "$*"']
    cores = [
        f"{rank}) core={core_of(rank, len(hosts), layout.ranks)};;" for rank in range(layout.ranks)
    ]
    binder = ["case $OMPI_COMM_WORLD_RANK in", *cores, "esac", 'exec taskset -c $core "$@"']
    is_crowded = layout.ranks > len(os.sched_getaffinity(0))
    parameters = {"pml": "ob1", "btl": "self,sm,tcp", "btl_tcp_if_include": "eth0"}
    parameters["mpi_yield_when_idle"] = str(int(is_crowded))
    options = ["--allow-run-as-root", "--bind-to", "none", "-x", "NCCL_SOCKET_IFNAME=eth0"]
    options += ["--prtemca", "plm_ssh_agent", write_script(folder / "enter-host", agent)]
    options += ["--prtemca", "plm_ssh_no_tree_spawn", "1"]
    options += [word for pair in parameters.items() for word in ("--mca", *pair)]
    options += ["--host", ",".join(f"{host.address}:{layout.ranks_per_host}" for host in hosts)]
    return [*options, "-n", str(layout.ranks), write_script(folder / "bind-rank", binder)]


def compare_with_mpi(bench: Bench) -> Iterator[Table]:
    mpi = build_adapter(bench.options.mpi.resolve(), bench.folder / "libmpi.so")
    if not mpi.name.startswith("openmpi-") or int(mpi.name.split("-")[1].split(".")[0]) < 5:
        raise RunError(f"this needs Open MPI 5 or later, not {mpi.name}; name it with --mpi PREFIX")
    libraries = ["--library", "tutti", "--library", str(mpi.adapter), "--rendezvous", RENDEZVOUS]
    for layout in bench.options.layout or [Layout(2, 1), Layout(2, 2), Layout(2, 4)]:
        sizes = "8,1K,64K,1M,16M" + (",128M" if layout.ranks == 2 else "")
        with make_hosts(layout.hosts, Link(), bench.folder) as hosts:
            job = [*hosts[0].enter(), str(mpi.mpirun), *mpirun_options(hosts, layout, bench.folder)]
            job += bench.command(sizes, *libraries)
            jobs = [bench.run([job]) for _ in range(bench.options.rounds)]
        yield side_by_side(str(layout), mpi.name, jobs)


def compare_with_sockets(bench: Bench) -> Iterator[Table]:
    plain = compile_c("nccl_over_plain_sockets.c", bench.folder / "libplain.so", "-shared", "-fPIC")
    libraries = ["--library", "tutti", "--library", str(plain), "-c", "0"]
    layout = Layout(2, 1)
    links = {Link(megabits=bench.options.megabits): "16M", Link(): "16M,64M,256M"}
    for link, sizes in reversed(links.items()):
        with make_hosts(layout.hosts, link, bench.folder) as hosts:
            address = f"PLAIN_SOCKETS_ADDRESS={hosts[0].address}"
            command = bench.command(sizes, *libraries)
            rounds = range(bench.options.rounds)
            jobs = [bench.launch(hosts, layout, command, address) for _ in rounds]
        yield side_by_side(f"{layout}, {link}", "sockets", jobs)


def library_with(bench: Bench, **variables: object) -> list[str]:
    """Options for `tutti bench` that add Tutti with these settings as one more library."""
    tutti = bench.options.tutti.resolve().parents[1] / "lib/libnccl.so.2"
    link = ["-shared", "-fPIC", "-Wl,--no-as-needed", str(tutti), f"-Wl,-rpath,{tutti.parent}"]
    settings = ",".join(f'"{name}={value}"' for name, value in variables.items())
    output = bench.folder / f"lib{'-'.join(map(str, variables.values()))}.so"
    library = compile_c("nccl_with_settings.c", output, f"-DSETTINGS={settings}", *link)
    return ["--library", str(library)]


def compare_choices_on(bench: Bench, layout: Layout, link: Link, libraries: list[str]) -> Table:
    command = bench.command("8,1K,16K,128K,1M,4M", *libraries)
    with make_hosts(layout.hosts, link, bench.folder) as hosts:
        jobs = [bench.launch(hosts, layout, command) for _ in range(bench.options.rounds)]
    rows = []
    for size in jobs[0][0]:
        names = enumerate(("auto", *ALGORITHMS))
        row = {name: statistics.median(job[i][size] for job in jobs) for i, name in names}
        best = min(row[name] for name in ALGORITHMS)
        rows.append({"bytes": size, **row, "auto/best": row["auto"] / best})
    return {"title": f"{layout}, {link}, us per call", "rows": rows}


def compare_choices(bench: Bench) -> Iterator[Table]:
    libraries = []
    for name in ("", *ALGORITHMS):
        libraries += library_with(bench, NCCL_ALGO=name, TUTTI_DETERMINISTIC=0)
    for layout in bench.options.layout or [Layout(4, 1), Layout(2, 2)]:
        for link in (Link(delay_us=bench.options.delay), Link(megabits=bench.options.megabits)):
            if link != Link():
                yield compare_choices_on(bench, layout, link, libraries)


def compare_orders(bench: Bench) -> Iterator[Table]:
    """A ratio above 1 is what the order costs."""
    libraries = [word for flag in (0, 1) for word in library_with(bench, TUTTI_DETERMINISTIC=flag)]
    usual = [Layout(2, 2), Layout(4, 1), Layout(4, 2), Layout(10, 1)]
    for layout in bench.options.layout or usual:
        with make_hosts(layout.hosts, Link(), bench.folder) as hosts:
            for collective in ("all_reduce", "reduce_scatter", "reduce"):
                command = bench.command("1K,64K,1M,8M", *libraries, "--collective", collective)
                jobs = [bench.launch(hosts, layout, command) for _ in range(bench.options.rounds)]
                yield side_by_side(f"{collective}, {layout}", "in order", jobs, "any order")


def compare_encryption(bench: Bench) -> Iterator[Table]:
    """A ratio is the share of the plain speed that is left."""
    libraries = [word for flag in (1, 0) for word in library_with(bench, TUTTI_ENCRYPT=flag)]
    for layout in bench.options.layout or [Layout(2, 1)]:
        with make_hosts(layout.hosts, Link(), bench.folder) as hosts:
            command = bench.command("8,1K,64K,1M,16M,128M", *libraries)
            jobs = [bench.launch(hosts, layout, command) for _ in range(bench.options.rounds)]
        yield side_by_side(str(layout), "plain", jobs, "encrypted")


def count_connections(parent: int) -> list[int]:
    """The established TCP connections of each child of a process."""
    table = Path(f"/proc/{parent}/net/tcp").read_text().splitlines()[1:]
    established = {f"socket:[{row[9]}]" for row in map(str.split, table) if row[3] == "01"}
    counts = []
    for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        files = [os.path.realpath(file) for file in Path(f"/proc/{child}/fd").iterdir()]
        counts.append(sum(os.path.basename(file) in established for file in files))
    return counts


def measure_start(bench: Bench, host: Host, layout: Layout) -> dict[str, float]:
    """The job stops, with its communicator open, until its results are read from a pipe."""
    shape = ["--ranks", str(layout.ranks), "--hosts", str(layout.hosts), "--batches", "3"]
    command = host.enter() + bench.command("8,1M", *shape)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        if job.stdout is None or not any("Out of bounds" in line for line in job.stdout):
            raise RunError("a job failed", 1)
        counts = count_connections(job.pid)
        results = json.loads(bench.results.read_text())
        job.communicate()
    if job.returncode != 0:
        raise RunError("a job failed", 1)
    times = {
        f"{row['size']} B": row["out_of_place"]["time"] for row in results["runs"][0]["results"]
    }
    connections = {"connections": statistics.mean(counts), "most": max(counts)}
    return {"init": results["libraries"][0]["init_time"], **times} | connections


def measure_scale(bench: Bench) -> Iterator[Table]:
    usual = [Layout(hosts, n // hosts) for n in (16, 64, 256) for hosts in (1, n // 8, n)]
    os.mkfifo(bench.results)
    rows = []
    with make_hosts(1, Link(), bench.folder) as (host,):
        for layout in bench.options.layout or usual:
            jobs = [measure_start(bench, host, layout) for _ in range(bench.options.rounds)]
            medians = {name: statistics.median(job[name] for job in jobs) for name in jobs[0]}
            rows.append({"ranks": layout.ranks, "hosts": layout.hosts, **medians})
    yield {"title": "Times in us, and TCP connections per rank", "rows": rows}


MEASUREMENTS = {
    "mpi": compare_with_mpi,
    "sockets": compare_with_sockets,
    "choice": compare_choices,
    "order": compare_orders,
    "cipher": compare_encryption,
    "scale": measure_scale,
}


def print_table(table: Table) -> None:
    print(table["title"])
    print("".join(f"{name:>15}" for name in table["rows"][0]))
    for row in table["rows"]:
        print("".join(f"{x:15}" if isinstance(x, int) else f"{x:15.2f}" for x in row.values()))
    if "geometric_mean" in table:
        print(f"Geometric mean of the ratios: {table['geometric_mean']:.2f}")
    print(flush=True)


def parse_layout(text: str) -> Layout:
    hosts, _, ranks_per_host = text.partition("x")
    return Layout(parse_count(hosts), parse_count(ranks_per_host or "1"))


def parse_amount(text: str) -> int:
    if not text.isdecimal() or int(text) > 1_000_000:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 to 1000000")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/across-hosts",
        description=__doc__,
        epilog="Options after -- go to `tutti bench`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measurement", choices=MEASUREMENTS)
    add("--layout", action="append", type=parse_layout, metavar="HOSTSxRANKS", help="repeatable")
    add("--sizes", help="a list, as for tutti bench")
    add("--rounds", type=parse_count, default=3, help="jobs per figure, whose median counts (3)")
    add("--mpi", type=Path, default=Path("/usr"), metavar="PREFIX", help="holds bin/mpicc (/usr)")
    add("--delay", type=parse_amount, default=1000, metavar="US", help="each way (1000; 0: skip)")
    add("--megabits", type=parse_amount, default=1000, help="the rate limit (1000; 0: none)")
    add("--tutti", type=Path, default=ROOT / "build/bin/tutti", help="the program (in build/)")
    add("--json", action="store_true", help="print JSON instead of text")
    own = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    options = parser.parse_args(own)
    options.bench_options = sys.argv[len(own) + 2 :]
    if options.measurement != "scale" and any(
        not 2 <= x.hosts <= 250 for x in options.layout or []
    ):
        parser.error("a layout needs 2 to 250 hosts")
    return options


def measure(options: argparse.Namespace) -> None:
    tables = []
    with tempfile.TemporaryDirectory(prefix="across-hosts-") as folder:
        for table in MEASUREMENTS[options.measurement](Bench(options, Path(folder))):
            tables.append(table)
            if not options.json:
                print_table(table)
    if options.json:
        print(json.dumps({"version": 1, "rounds": options.rounds, "tables": tables}, indent=2))


if __name__ == "__main__":
    run_program("across-hosts", measure, parse_arguments())

"""Compare Tutti's CPU collectives with those of MPI installations, on this host.

Each round is one job per MPI, in which `tutti bench` alternates between Tutti and that MPI batch by
batch. A ratio thus always comes from the same processes on the same cores.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SIZES = "8,1K,64K,1M,16M,128M"
CROWDED_SIZES = "8,1K,64K,1M,16M"
EXAMPLES = """examples:
  bench/compare-mpi
  bench/compare-mpi --mpi /opt/mpich --mpi /opt/openmpi --setup 8:8 --rounds 9
  bench/compare-mpi --collective all --setup 2 --json -- --placement in-place

Options after -- go to `tutti bench`."""


class RunError(Exception):
    """Ends the comparison with one line and an exit status."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Setup:
    ranks: int
    cores: tuple[int, ...]

    @property
    def is_crowded(self) -> bool:
        return self.ranks > len(self.cores)


@dataclass(frozen=True)
class Mpi:
    name: str
    mpirun: Path
    adapter: Path

    def command(self, setup: Setup) -> list[str]:
        """Start the ranks unbound, over shared memory, and yielding if they share cores."""
        yields = str(int(setup.is_crowded))
        if self.name.startswith("openmpi"):
            parameters = {"pml": "ob1", "btl": "self,sm", "mpi_yield_when_idle": yields}
            # Release 5 refuses to start with loopback alone, though one host needs no network.
            if int(self.name.split("-")[1].split(".")[0]) < 5:
                parameters |= {"btl": "self,vader", "oob_tcp_if_include": "lo"}
            options = ["--allow-run-as-root", "--oversubscribe"]
            options += [word for pair in parameters.items() for word in ("--mca", *pair)]
        else:
            variables = {
                "UCX_TLS": "self,sm",
                "FI_TCP_IFACE": "lo",
                "FI_SOCKETS_IFACE": "lo",
                # MPICH's settings named "yield" leave it spinning; this one makes it sleep.
                "MPIR_CVAR_CH4_PROGRESS_THROTTLE": yields,
                "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "10",
            }
            options = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
            options += [word for pair in variables.items() for word in ("-genv", *pair)]
        cores = ",".join(map(str, setup.cores))
        options += ["--bind-to", "none", "-n", str(setup.ranks)]
        return [str(self.mpirun), *options, "taskset", "--cpu-list", cores]


@dataclass
class Samples:
    """One size's measurements, by MPI, a value per job. Times are in microseconds."""

    times: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    own_times: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    ratios: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def summary(self, size: int) -> dict[str, Any]:
        rival = min(self.ratios, key=lambda name: statistics.median(self.ratios[name]))
        # Launchers change how ranks are scheduled, so Tutti's time is from the rival's jobs.
        shown = {"tutti": self.own_times[rival], **self.times}
        return {
            "size": size,
            "times": {name: statistics.median(times) for name, times in shown.items()},
            "fastest_mpi": rival,
            "ratio": statistics.median(self.ratios[rival]),
            "lowest": min(self.ratios[rival]),
            "highest": max(self.ratios[rival]),
        }


def output_of(command: list[str], status_on_failure: int = 2) -> str:
    # The wrappers of a relocated MPI often name a compiler that is not here.
    environment = {"OMPI_CC": "cc", "MPICH_CC": "cc", **os.environ, "NCCL_SOCKET_IFNAME": "lo"}
    try:
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
    except OSError as error:
        raise RunError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise RunError(f"{command[0]} ended with status {done.returncode}", status_on_failure)
    return done.stdout


def build_adapter(prefix: Path, adapter: Path) -> Mpi:
    mpirun = prefix / "bin" / "mpirun"
    words = output_of([str(mpirun), "--version"]).split()
    version = next((word for word in words if word[0].isdigit()), "0")
    family = "mpich" if "HYDRA" in words else "openmpi"
    if family == "openmpi" and not any("Open" in word for word in words):
        raise RunError(f"{mpirun} is neither MPICH's nor Open MPI's")
    options = ["-O2", "-shared", "-fPIC", f"-I{ROOT / 'include'}", f"-Wl,-rpath,{prefix / 'lib'}"]
    source = ROOT / "bench" / "nccl_over_mpi.c"
    output_of([str(prefix / "bin" / "mpicc"), *options, str(source), "-o", str(adapter)])
    return Mpi(f"{family}-{version}", mpirun, adapter)


def find_installations(prefixes: list[Path] | None, folder: Path) -> list[Mpi]:
    if not prefixes:
        mpicc = shutil.which("mpicc")
        if mpicc is None:
            raise RunError("mpicc is not on PATH; name an installation with --mpi PREFIX")
        prefixes = [Path(mpicc).parent.parent]
    found: list[Mpi] = []
    for number, prefix in enumerate(prefixes, 1):
        mpi = build_adapter(prefix.resolve(), folder / f"libmpi{number}.so")
        is_repeated = any(other.name == mpi.name for other in found)
        found.append(Mpi(f"{mpi.name}#{number}", mpi.mpirun, mpi.adapter) if is_repeated else mpi)
    return found


def run_job(arguments: argparse.Namespace, setup: Setup, mpi: Mpi) -> dict[str, Any]:
    results = mpi.adapter.with_suffix(".json")
    sizes = arguments.sizes or (CROWDED_SIZES if setup.is_crowded else SIZES)
    bench = [str(arguments.tutti), "bench", arguments.collective, "--device", "host"]
    bench += ["--library", "tutti", "--library", str(mpi.adapter), "--sizes", sizes]
    bench += ["--placement", "out-of-place", "-a", "3", "-J", str(results)]
    output_of(mpi.command(setup) + bench + arguments.bench_options, status_on_failure=1)
    document: dict[str, Any] = json.loads(results.read_text())
    return document


def measure(arguments: argparse.Namespace, setup: Setup, mpis: list[Mpi]) -> list[dict[str, Any]]:
    sweeps: dict[str, dict[int, Samples]] = defaultdict(lambda: defaultdict(Samples))
    for round_number in range(1, arguments.rounds + 1):
        for mpi in mpis:
            if sys.stderr.isatty():
                print(f"\033[Kround {round_number}: {mpi.name}", end="\r", file=sys.stderr)
            runs = run_job(arguments, setup, mpi)["runs"]
            for ours, theirs in zip(runs[::2], runs[1::2], strict=True):
                for own, other in zip(ours["results"], theirs["results"], strict=True):
                    for half in sorted(own.keys() & {"out_of_place", "in_place"}):
                        parts = [ours["collective"], ours["type"], ours["redop"], half]
                        samples = sweeps[", ".join(p for p in parts if p != "none")][own["size"]]
                        samples.own_times[mpi.name].append(own[half]["time"])
                        samples.times[mpi.name].append(other[half]["time"])
                        samples.ratios[mpi.name].append(other[half]["time"] / own[half]["time"])
    tables = []
    for title, sweep in sweeps.items():
        rows = [samples.summary(size) for size, samples in sweep.items()]
        mean = statistics.geometric_mean(row["ratio"] for row in rows)
        shape = {"ranks": setup.ranks, "cores": len(setup.cores)}
        tables.append({"title": title, **shape, "rows": rows, "geometric_mean": mean})
    return tables


def print_table(table: dict[str, Any]) -> None:
    print(f"{table['title']}: {table['ranks']} ranks on {table['cores']} cores, us per call")
    names = "".join(f"{name:>16}" for name in table["rows"][0]["times"])
    print(f"{'bytes':>12}{names}  fastest MPI / tutti (range over rounds)")
    for row in table["rows"]:
        times = "".join(f"{time:16.2f}" for time in row["times"].values())
        ratio = f"{row['ratio']:.2f}x ({row['lowest']:.2f}-{row['highest']:.2f})"
        print(f"{row['size']:12}{times}  {ratio} {row['fastest_mpi']}")
    print(f"Geometric mean: {table['geometric_mean']:.2f}x\n", flush=True)


def parse_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to 1024")
    return int(text)


def parse_setup(text: str) -> Setup:
    allowed = sorted(os.sched_getaffinity(0))
    ranks, _, cores = text.partition(":")
    if cores and parse_count(cores) > len(allowed):
        raise argparse.ArgumentTypeError(f"only {len(allowed)} cores are available")
    return Setup(parse_count(ranks), tuple(allowed[: parse_count(cores or ranks)]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare-mpi",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--mpi", action="append", type=Path, metavar="PREFIX", help="holds bin/mpicc; repeatable")
    add("--setup", action="append", type=parse_setup, metavar="RANKS[:CORES]", help="(2 and 8:2)")
    add("--collective", default="all_reduce", help="a name, a list or all (all_reduce)")
    add("--sizes", help=f"({SIZES}; without the last where ranks share cores)")
    add("--rounds", type=parse_count, default=5, help="jobs per MPI and setup (5)")
    add("--tutti", type=Path, default=ROOT / "build/bin/tutti", help="the program (in build/)")
    add("--json", action="store_true", help="print JSON instead of text")
    add("bench_options", nargs="*", help=argparse.SUPPRESS)
    return parser.parse_args()


def compare(arguments: argparse.Namespace) -> None:
    pair = parse_setup("2")
    tables = []
    with tempfile.TemporaryDirectory(prefix="compare-mpi-") as folder:
        mpis = find_installations(arguments.mpi, Path(folder))
        for setup in arguments.setup or [pair, Setup(8, pair.cores)]:
            for table in measure(arguments, setup, mpis):
                tables.append(table)
                if not arguments.json:
                    print_table(table)
    if arguments.json:
        print(json.dumps({"version": 1, "rounds": arguments.rounds, "tables": tables}, indent=2))


def run_program(
    name: str, body: Callable[[argparse.Namespace], None], arguments: argparse.Namespace
) -> None:
    try:
        if not arguments.tutti.is_file():
            raise RunError(f"{arguments.tutti} is missing; run scripts/build")
        arguments.tutti = arguments.tutti.resolve()
        body(arguments)
    except RunError as failure:
        print(f"{name}: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    run_program("compare-mpi", compare, parse_arguments())

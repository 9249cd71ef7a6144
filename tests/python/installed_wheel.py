"""Checks an installed wheel, in an environment that holds nothing else."""

import array
import ctypes
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import tutti

# What every Linux system with glibc has.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s))\.so")
PACKAGE = Path(tutti.__file__).parent


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def check_files() -> None:
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    for name in (
        "py.typed",
        "_native.pyi",
        "include/nccl.h",
        "include/tutti.h",
        "lib/libnccl-env-tutti.so",
        "licences/nanobind",
    ):
        assert (PACKAGE / name).is_file(), name
    for program in [*PACKAGE.glob("bin/*"), *PACKAGE.glob("lib/*"), *PACKAGE.glob("*.so")]:
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", program))
        if program.name == "libnccl.so":
            needed.remove("libnccl.so.2")
        assert needed and all(SYSTEM.match(each) for each in needed), (program, needed)
    assert hasattr(ctypes.CDLL("libnccl.so"), "tuttiGetVersion")
    assert importlib.metadata.version("tutti-ccl") == tutti.__version__
    assert tutti.__version__ in output_of(sys.executable, "-m", "tutti", "--version").split()


with tutti.init() as comm:
    if comm.rank == 0:
        check_files()
    total = array.array("i", [comm.rank + 1])
    comm.all_reduce(total)
    assert (comm.size, total[0]) == (4, 10)
    print("PASS")

"""The code objects for AMD's GPUs. The expected instructions are those that the memory model in
LLVM's "User Guide for AMDGPU Backend" gives for the system scope."""

import re
import struct
import subprocess
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

from scripted import BUILD, find, main

ARCHITECTURES = ("gfx90a", "gfx942", "gfx950")
WAIT = "s_waitcnt vmcnt(0)"
CACHE_BITS = ("glc", "slc", "sc0", "sc1", "nt")


def code_objects(bundle: Path) -> Iterator[tuple[str, bytes]]:
    """Each architecture's, from one of clang's offload bundles."""
    data = bundle.read_bytes()
    at = len("__CLANG_OFFLOAD_BUNDLE__") + 8
    for _ in range(struct.unpack_from("<Q", data, at - 8)[0]):
        offset, size, length = struct.unpack_from("<QQQ", data, at)
        name = data[at + 24 : at + 24 + length].decode()
        at += 24 + length
        if "amdgcn" in name:
            yield name.rpartition("-")[2], data[offset : offset + size]


def inspect(tool: str, option: str, code: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        return subprocess.check_output([find(f"{tool}-22", tool), option, file.name], text=True)


def memory_instructions(code: bytes) -> dict[str, list[str]]:
    """For each function, its accesses with their cache bits, its waits for them, and barriers."""
    functions: dict[str, list[str]] = {}
    current: list[str] = []
    for line in inspect("llvm-objdump", "--disassemble", code).splitlines():
        words = line.partition("//")[0].split()
        if label := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            current = functions.setdefault(label[1], [])
        elif "vmcnt(0)" in words:
            current.append(WAIT)
        elif words and words[0].startswith(("global_", "flat_", "buffer_", "s_barrier")):
            current.append(" ".join(words[:1] + [word for word in words if word in CACHE_BITS]))
    return functions


def expected_primitives(architecture: str) -> dict[str, list[str]]:
    if architecture == "gfx90a":
        load_bits, store_bits = " glc", ""
        write_back, invalidate = "buffer_wbl2", ["buffer_invl2", "buffer_wbinvl1_vol"]
    else:
        load_bits = store_bits = " sc0 sc1"
        write_back, invalidate = "buffer_wbl2 sc0 sc1", ["buffer_inv sc0 sc1"]
    plain, plain_line = "global_store_dwordx2", "global_store_dwordx4"
    load, load_line = f"global_load_dwordx2{load_bits}", f"global_load_dwordx4{load_bits}"
    fence = [write_back, WAIT, *invalidate]
    return {
        "relaxed_load": [load, WAIT, plain],
        "relaxed_store": [plain + store_bits],
        "acquiring_load": [load, WAIT, *invalidate, plain],
        "line_load": [load_line, WAIT, plain_line],
        "line_store": [plain_line + store_bits, WAIT],
        "slot_load": [load_line, WAIT, plain_line],
        "slot_store": [plain_line + store_bits, WAIT],
        "flag_after_fence": [plain, *fence, plain + store_bits],
        "load_after_full_fence": [plain + store_bits, *fence, load_line, WAIT],
        "barrier_after_store": [plain, WAIT, "s_barrier", plain],
    }


class Code(unittest.TestCase):
    def objects_of(self, bundle: str) -> dict[str, bytes]:
        objects = dict(code_objects(BUILD / f"{bundle}.hipfb"))
        self.assertEqual(tuple(sorted(objects)), ARCHITECTURES)
        return objects

    def test_each_primitive_has_its_cache_and_scope_bits(self) -> None:
        for architecture, code in self.objects_of("tests/amd/primitives").items():
            with self.subTest(architecture):
                self.assertEqual(memory_instructions(code), expected_primitives(architecture))

    def test_kernels_use_those_primitives(self) -> None:
        for name in ("one_shot", "unrolled", "transfers", "bulk"):
            for architecture, code in self.objects_of(f"src/{name}").items():
                used = {one for all_ in memory_instructions(code).values() for one in all_}
                expected = expected_primitives(architecture)
                wanted = {expected["line_load"][0], *expected["line_store"]}
                wanted.update(expected["flag_after_fence"][1:-1])
                with self.subTest(name, architecture=architecture):
                    self.assertLessEqual(wanted, used)

    def test_kernels_fit_the_gpu_and_need_no_library(self) -> None:
        for name in ("one_shot", "unrolled", "transfers", "bulk", "one_sided", "chores"):
            for architecture, code in self.objects_of(f"src/{name}").items():
                notes = inspect("llvm-readelf", "--notes", code)
                most: dict[str, int] = {}
                for key, value in re.findall(r"\.(\w+): +(\d+)$", notes, re.MULTILINE):
                    most[key] = max(most.get(key, 0), int(value))
                with self.subTest(name, architecture=architecture):
                    self.assertEqual(set(re.findall(r"wavefront_size: +(\d+)", notes)), {"64"})
                    self.assertLessEqual(most["kernarg_segment_size"], 4096)
                    # Far less than a copy of the argument for each thread.
                    self.assertLess(most["private_segment_fixed_size"], 1024)
                    self.assertNotRegex(notes, r"uses_dynamic_stack: +true")
                    pattern = r"group_segment_fixed_size: +(\d+).*?\.name: +(tutti_\w+)"
                    shared = re.findall(pattern, notes, re.DOTALL)
                    self.assertTrue(shared)
                    for fixed, kernel in shared:
                        added = 48 << 10 if kernel in ("tutti_bulk", "tutti_transfer") else 0
                        self.assertLessEqual(int(fixed) + added, 64 << 10, kernel)
                    # So that 512 threads fit a compute unit.
                    self.assertLessEqual(most["vgpr_count"], 256)
                    self.assertEqual(inspect("llvm-nm", "--undefined-only", code), "")


if __name__ == "__main__":
    main()

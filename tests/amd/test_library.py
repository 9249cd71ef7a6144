"""librccl.so.1 and the command, with no GPU and on virtual ones of AMD's."""

from scripted import BUILD, ScriptCase, main

RCCL_ONLY = (
    "ncclAllReduceWithBias ncclAllToAll ncclAllToAllv ncclAlltoAllv pncclAllToAll pncclAllToAllv "
    "pncclAlltoAllv pncclAllReduceWithBias mscclLoadAlgo mscclRunAlgo mscclUnloadAlgo"
)
WITH_KFD = '"$SOURCE/tests/virtual_gpu/hip/write-kfd-topology" 4 kfd; export HSA_MODEL_TOPOLOGY=kfd'


class WithoutGpus(ScriptCase):
    def exports_of(self, library: str) -> set[str]:
        return set(self.run_script(f'nm -D --defined-only -j "$BUILD/lib/{library}"').split())

    def test_it_has_rccls_name_and_symbols_and_links_no_rocm(self) -> None:
        dynamic = self.run_script('readelf -d "$BUILD/lib/librccl.so.1" | grep -E "NEEDED|SONAME"')
        self.assertIn("soname: [librccl.so.1]", dynamic)
        self.assertNotRegex(dynamic, "hip|hsa|amd|cuda|nccl")
        ours, nccls = self.exports_of("librccl.so.1"), self.exports_of("libnccl.so.2")
        self.assertLessEqual(nccls, ours)
        extra = {name for name in ours - nccls if not name.startswith("_Z12ncclCommDump")}
        self.assertEqual(extra, set(RCCL_ONLY.split()))

    def test_its_header_is_c(self) -> None:
        (self.folder / "a.c").write_text(
            "#include <rccl/rccl.h>\n"
            "int f(struct ihipStream_t* s) { return ncclAllToAll(0, 0, 0, ncclInt, 0, s); }\n"
        )
        script = 'cc -std=c99 -pedantic -Wall -Werror -I"$SOURCE/include" -fsyntax-only a.c'
        self.assertEqual(self.run_script(script), "")

    def test_rccls_own_calls_run_on_the_cpu(self) -> None:
        output = self.run_script('tutti run --library "$BUILD/lib/librccl.so.1" -n 2 rccl_client')
        for line in (
            "AllToAll 0: 10 11 20 21",
            "AllToAll 0: 12 13 22 23",
            *(f"{call} 0: 23 0 13 0" for call in ("AlltoAllv", "AllToAllv")),
            *(f"{call} 0: 20 21 10 11" for call in ("AlltoAllv", "AllToAllv")),
            "AllReduceWithBias 0: 40 43 46 49",
            "AllReduceWithBias 0: 50 53 56 59",
            "dump: rank 1 of 2",
        ):
            self.assertIn(line, output)
        self.assertRegex(output, "bad bias 4: .*acc is NULL")
        self.assertRegex(output, "bad bias 4: .*acc and recvbuff overlap")

    def test_run_preloads_it_where_kfd_lists_a_gpu(self) -> None:
        output = self.run_script(f"{WITH_KFD}; tutti run printenv LD_PRELOAD")
        self.assertIn("lib/librccl.so.1", output)

    def test_run_leaves_it_out_for_a_gpu_without_kernels(self) -> None:
        change = "sed -i s/90402/110003/ kfd/nodes/*/properties"
        output = self.run_script(f"{WITH_KFD}; {change}; tutti run printenv LD_PRELOAD")
        self.assertIn("lib/libnccl.so.2", output)

    def test_run_leaves_it_out_where_it_was_not_built(self) -> None:
        tree = 'mkdir bin lib; cp "$BUILD/bin/tutti" bin; cp "$BUILD/lib/libnccl.so.2" lib'
        output = self.run_script(f"{WITH_KFD}; {tree}; bin/tutti run printenv LD_PRELOAD")
        self.assertIn("lib/libnccl.so.2", output)

    def test_topo_shows_xgmi_but_for_a_gpu_that_is_hidden(self) -> None:
        output = self.run_script(f"{WITH_KFD}; rm kfd/nodes/2/properties; tutti topo")
        self.assertRegex(output, "3 GPUs with XGMI.*KFD")
        self.assertIn("GPU/0000:12:00.0 gfx942", output)
        self.assertEqual(output.count("XGMI[64.0] - GPU/0000:18:00.0"), 2, output)
        self.assertNotIn("0000:14:00.0", output)


class OnVirtualGpus(ScriptCase):
    def setUp(self) -> None:
        if not (BUILD / "virtual-gpus/libamdhip64.so.7").exists():
            self.skipTest("the target virtual_amd_gpus has not been built")
        super().setUp()
        del self.variables["TUTTI_DEVICE"]

    def on_mesh(self, command: str, status: int = 0, **variables: str) -> str:
        self.variables |= variables
        machine = '"$SOURCE/scripts/virtual-gpus" --build "$BUILD" --machine xgmi --sms 4 2'
        return self.run_script(f"{machine} {command}", status)

    def bench(self, status: int = 0, **variables: str) -> str:
        command = "tutti bench all_reduce --ranks 2 --processes --sizes 300K -n 1 -w 0 --batches 1"
        return self.on_mesh(command, status, **variables)

    def test_init_warns_once(self) -> None:
        self.assertEqual(self.bench().count("has never run on AMD hardware"), 1)

    def test_init_tries_each_protocol(self) -> None:
        output = self.bench(NCCL_DEBUG="INFO", RCCL_LL128_FORCE_ENABLE="1")
        for protocol in ("one-shot", "LL", "Simple", "LL128"):
            self.assertEqual(output.count(f"with {protocol} gave the right sums"), 2, protocol)

    def test_ll128_is_used_only_if_asked_for_and_sound(self) -> None:
        chosen = r"AllReduce.*\bLL128\b.*channel"
        asked = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING", "NCCL_PROTO": "LL128"}
        self.assertNotRegex(self.bench(0, **asked), chosen)
        self.assertRegex(self.bench(RCCL_LL128_FORCE_ENABLE="1"), chosen)
        # The test of peer access has two launches, and so has each protocol.
        output = self.bench(VIRTUAL_GPUS_DROP_LAUNCH="10")
        self.assertIn("LL128 is not used, as a test all-reduce with it failed", output)
        self.assertNotRegex(output, chosen)

    def test_init_fails_where_another_protocol_does(self) -> None:
        output = self.bench(1, VIRTUAL_GPUS_DROP_LAUNCH="7")
        self.assertIn("a test all-reduce with Simple failed on this host's AMD GPUs", output)

    def test_an_old_hip_is_refused(self) -> None:
        output = self.bench(1, VIRTUAL_GPUS_HIP_VERSION="60443483")
        self.assertIn("this process has HIP 6.4, and Tutti needs 7.2 or later", output)

    def test_doctor_checks_the_gpus(self) -> None:
        report = self.on_mesh("tutti doctor")
        for text in ("HIP 7.2", "2 x Virtual GPU gfx942", "XGMI joins 1 of 1", "has never run"):
            self.assertIn(text, report)


if __name__ == "__main__":
    main()

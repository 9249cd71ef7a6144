"""`tutti tune` as a whole. Which choice wins depends on the machine, so none is expected."""

import json

from scripted import ScriptCase, main

QUICK = "--collective all_reduce --sizes 1K,4K --rounds 1 --budget 1ms"


class TuneCommand(ScriptCase):
    def test_gives_the_key_under_which_jobs_follow_the_table(self) -> None:
        self.run_script(f"tutti tune {QUICK} --json -o table >report")
        report = json.loads((self.folder / "report").read_text())
        self.assertEqual([row["segment_bytes"] for row in report["results"]], [1024, 4096])
        self.assertLessEqual(
            {row["algorithm"] for row in report["results"]}, {None, "OneShot", "Direct"}
        )
        with (self.folder / "table").open("a") as table:
            table.write(f"AllReduce 1024 1024 Tree LL {report['key']}\n")
        settings = "TUTTI_TUNING_FILE=table NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING"
        log = self.run_script(f"{settings} tutti bench --sizes 1K -n 1")
        self.assertIn("TUTTI_TUNING_FILE is overruled for floating-point AllReduce", log)
        self.assertNotIn("Algo TREE", log)
        log = self.run_script(f"TUTTI_DETERMINISTIC=0 {settings} tutti bench --sizes 1K -n 1")
        self.assertIn("AllReduce: 1024 Bytes -> Algo TREE proto LL ", log)

    def test_leaves_no_file_if_it_cannot_measure(self) -> None:
        self.assertIn("not a size", self.run_script("tutti tune --sizes abc -o table", status=2))
        self.assertFalse((self.folder / "table").exists())

    def test_leaves_another_file_alone(self) -> None:
        (self.folder / "notes").write_text("my notes\n")
        self.assertIn("line 1 should be", self.run_script(f"tutti tune {QUICK} -o notes", status=2))
        self.assertEqual((self.folder / "notes").read_text(), "my notes\n")


if __name__ == "__main__":
    main()

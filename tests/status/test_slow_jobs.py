"""`tutti status` on real jobs that run, but slowly."""

import http.client
import json
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from collections import defaultdict
from pathlib import Path
from typing import Any

from scripted import BUILD, ScriptCase, can_isolate, find, main
from test_status import StatusCase


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class SlowJobs(StatusCase):
    def start_paced(
        self,
        *microseconds: int,
        call: str = "allreduce",
        hosts: int = 1,
        skews_clocks: bool = False,
    ) -> None:
        """Starts a rank for each time, which is its work before each AllReduce of 4 KiB."""
        port = free_port()
        self.ranks: list[Any] = []
        for rank in range(len(microseconds)):
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": str(len(microseconds)),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(port),
                "NCCL_HOSTID": f"node{rank % hosts}",
                "TUTTI_SECRET": self.folder.name,
            }
            command = [BUILD / "bin/paced_job", call, 4096, 0, 0, *microseconds]
            skew = ["unshare", "--time", f"--monotonic={1000 * rank}", "--kill-child"]
            process = subprocess.Popen(
                [*(skew if skews_clocks else []), *map(str, command)],
                env=self.variables | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            self.addCleanup(process.communicate)
            self.addCleanup(process.kill)
            self.ranks.append(process)
        self.assertEqual({each.stdout.readline() for each in self.ranks}, {b"ready\n"})
        self.pids = {rank: process.pid for rank, process in enumerate(self.ranks)}

    def start_status(self, *arguments: object) -> Any:
        command = [str(BUILD / "bin/tutti"), "status", *map(str, arguments)]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def end_job(self) -> None:
        for process in self.ranks:
            process.kill()

    def test_names_the_late_rank_on_one_host_and_on_several(self) -> None:
        for hosts in (1, 4):
            self.start_paced(4000, 4000, 40000, 4000, hosts=hosts)
            job = self.await_suspects(self.pids[0], 2)
            self.assertTrue(job["healthy"])
            self.assertEqual(job["findings"][0]["delay"]["cause"], "late")
            for rank in job["communicators"][0]["ranks"]:
                (row,) = rank["statistics"]
                self.assertEqual((row["call"], row["size"]), ("AllReduce", 4096))
            if hosts > 1:
                self.await_job(
                    self.pids[0], lambda now: now["communicators"][0]["ranks"][0]["links"]
                )
            result = self.status(self.pids[0])
            self.assertEqual(result.returncode, 0)
            self.assertRegex(result.stdout, r"AllReduce +4 KiB +\d+")
            self.end_job()

    def test_counts_only_the_waits_that_work_does_not_hide(self) -> None:
        def has_hidden_its_waits(job: Any) -> bool:
            rank = job["communicators"][0]["ranks"][1]
            waited = sum(row["waiting_seconds"] for row in rank["statistics"])
            return waited > 1 and rank["recent"][0]["share_in_calls"] < 0.1 and not job["look_at"]

        self.start_paced(200_000, 200_000, call="overlap")
        self.await_job(self.pids[0], has_hidden_its_waits)
        self.end_job()
        self.start_paced(4000, 40000, call="overlap")
        self.await_suspects(self.pids[0], 1)

    def test_watches_until_the_job_ends(self) -> None:
        self.start_paced(1000, 1000)
        watcher = self.start_status(self.pids[0], "--watch", "--interval", "100ms")
        for _ in range(3):
            while not watcher.stdout.readline().startswith("Job of 2 processes"):
                self.assertIsNone(watcher.poll())
        self.end_job()
        self.assertIn("the job has ended", watcher.communicate(timeout=60)[1])
        self.assertEqual(watcher.returncode, 0)

    def record(self, *options: str) -> dict[int, list[tuple[float, float]]]:
        path = self.folder / "job.json"
        result = self.status(self.pids[0], "--trace", path, *options)
        self.assertEqual(result.returncode, 0, result.stderr)
        calls = defaultdict(list)
        for event in json.loads(path.read_text())["traceEvents"]:
            if event.get("cat") == "call":
                self.assertEqual((event["name"], event["args"]["bytes"]), ("AllReduce", 4096))
                calls[event["args"]["rank"]].append((event["ts"], event["ts"] + event["dur"]))
        return calls

    def test_records_hosts_whose_clocks_differ_on_one_timeline(self) -> None:
        if subprocess.run(["unshare", "--time", "true"], capture_output=True).returncode != 0:
            self.skipTest("this user may not make a time namespace")
        self.start_paced(1000, 20000, 1000, hosts=3, skews_clocks=True)
        for _ in range(2):  # The first recording must not stand in the way of the second.
            calls = self.record("--duration", "1s")
            self.assertEqual(sorted(calls), [0, 1, 2])
            ends = [rank[-1][1] for rank in calls.values()]
            self.assertLess(max(ends) - min(ends), 30e6)

    def test_records_a_call_for_each_that_was_made(self) -> None:
        self.start_paced(0, 200)
        calls = self.record("--duration", "500ms")
        # Each call of one rank overlaps the same call of the other.
        first, last = calls[1][0][1], calls[1][-1][0]
        inner = [call for call in calls[0] if first < call[0] and call[1] < last]
        self.assertTrue(inner)
        for start, end in inner[:200]:
            self.assertTrue(any(begin <= end and start <= finish for begin, finish in calls[1]))

    def test_keeps_a_timeline_that_is_cut_short(self) -> None:
        self.start_paced(1000, 1000)
        path = self.folder / "job.json"
        recorder = self.start_status(self.pids[0], "--trace", path, "--duration", "100s")
        blocks_interrupts = "SigBlk:\t0000000000004002"  # As it does while it asks the job.
        while blocks_interrupts not in Path(f"/proc/{recorder.pid}/status").read_text():
            self.assertIsNone(recorder.poll())
        recorder.send_signal(signal.SIGINT)
        self.assertIn("of 2 ranks", recorder.communicate(timeout=60)[0])
        self.assertIn("traceEvents", json.loads(path.read_text()))

    def test_speaks_as_promtool_demands(self) -> None:
        promtool = find("promtool")
        self.start_paced(4000, 40000, hosts=2)
        self.await_suspects(self.pids[0], 1)
        text = self.status(self.pids[0], "--prometheus").stdout
        self.assertRegex(text, r'tutti_calls_total\{.*rank="1",host="node1",call="AllReduce"')
        subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)

    def test_serves_metrics_until_the_job_ends(self) -> None:
        self.start_paced(1000, 1000)
        port = free_port()
        server = self.start_status(self.pids[0], "--listen", port)
        url = f"http://127.0.0.1:{port}/metrics"
        self.assertEqual(server.stdout.readline(), f"Serving {url}\n")
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with fetch(url) as page:
            self.assertIn(b'call="AllReduce",size="4096"}', page.read())
        with self.assertRaisesRegex(urllib.error.HTTPError, "404"):
            fetch(url + "/other")
        self.assertIn("a free port", self.status(self.pids[0], "--listen", str(port)).stderr)
        self.assertIn("ranks 0 to 1", self.status(self.pids[0], "--rank", "2").stderr)
        self.end_job()
        self.assertEqual(server.wait(60), 0)

    def test_tells_a_scrape_that_the_job_has_ended(self) -> None:
        self.start_paced(1000, 1000)
        port = free_port()
        server = self.start_status(self.pids[0], "--listen", port)
        self.assertIn("Serving", server.stdout.readline())
        server.send_signal(signal.SIGSTOP)  # Or it could see the end before the request.
        self.end_job()
        self.ranks[0].wait()
        scrape = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.addCleanup(scrape.close)
        scrape.request("GET", "/metrics")
        server.send_signal(signal.SIGCONT)
        self.assertEqual(scrape.getresponse().status, 503)
        self.assertEqual(server.wait(60), 0)

    def test_replaces_its_own_output(self) -> None:
        self.start_paced(1000, 1000)
        for options in ([], ["--json"], ["--prometheus"], []):
            result = self.status(self.pids[0], "--output", str(self.folder / "out"), *options)
            self.assertEqual(result.stderr, "")

    def test_refuses_options_that_do_not_fit(self) -> None:
        script = self.folder / "train.py"
        script.write_text("import torch\n")
        for arguments, words in [
            (["1", "--trace", str(script)], "will not overwrite"),
            (["1", "--output", str(script)], "will not overwrite"),
            (["--trace", "x"], "needs the pid"),
            (["1", "--duration", "1s"], "goes with --trace"),
            (["1", "--trace", f"{self.folder}/absent/x"], "cannot write"),
            ([str(self.folder), "--watch"], "running job"),
            (["--prometheus", "--json"], "not both"),
            (["--listen", "http"], "--listen"),
            (["python3"], "give one pid"),
        ]:
            result = self.status(*arguments)
            self.assertEqual(result.returncode, 2)
            self.assertIn(words, result.stderr)


class OwnJobs(ScriptCase):
    is_isolated = True  # So that the command finds no jobs but these.

    def test_are_listed_once_each_and_exported_together(self) -> None:
        if not can_isolate():
            self.skipTest("this user may not make namespaces")
        printed = self.run_script("""
            tutti status
            touch a b
            tutti run -n 2 paced_job allreduce 8 0 0 9000 9000 >a &
            tutti run -n 4 paced_job grid 8 0 0 9000 9000 9000 9000 >b &
            until [ "$(cat a b | grep -c ready)" = 6 ]; do sleep 0.1; done
            tutti status
            tutti status --json --output jobs.json
            tutti status --prometheus --output tutti.prom
        """)
        self.assertIn("You have no job", printed)
        self.assertRegex(printed, r"\d+ +4 +4 +paced_job grid")
        jobs = json.loads((self.folder / "jobs.json").read_text())["jobs"]
        self.assertEqual(sorted((job["size"], len(job["pids"])) for job in jobs), [(2, 2), (4, 4)])
        metrics = (self.folder / "tutti.prom").read_text()
        self.assertEqual(metrics.count("\ntutti_calls_total{"), 2 + 2 * 4)


class VirtualGpus(ScriptCase):
    def look_at_three_ranks(self, gpus: int, hosts: int, mode: str) -> Any:
        """The JSON of a job in which rank 1 is late, once it says so."""
        if not (BUILD / "virtual-gpus/libvirtual-kernels.so").exists():
            self.skipTest("this build has no virtual GPUs")
        (self.folder / "job.sh").write_text(f"""
            export TUTTI_DEVICE=gpu TUTTI_SECRET={self.folder.name} WORLD_SIZE=3
            export MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}
            for rank in 0 1 2; do
              RANK=$rank LOCAL_RANK=$rank NCCL_HOSTID=node$((rank % {hosts})) \\
                paced_gpu_job {mode} 10000 250000 10000 &
            done
            until tutti status $! --json >job.json && grep -q '"cause": "late"' job.json; do
              kill -0 $! && sleep 0.2 || exit
            done
        """)
        self.run_script(f'"$SOURCE/scripts/virtual-gpus" --build "$BUILD" {gpus} bash job.sh')
        job = json.loads((self.folder / "job.json").read_text())["jobs"][0]
        self.assertEqual([each["rank"] for each in job["look_at"]], [1])
        (row,) = job["communicators"][0]["ranks"][0]["statistics"]
        self.assertEqual((row["call"], row["size"]), ("AllReduce", 4096))
        self.assertGreater(row["waiting_seconds"], 0)
        return row

    def test_one_host_counts_enqueued_calls_and_sees_waits_in_replays(self) -> None:
        self.assertGreater(self.look_at_three_ranks(1, 1, "eager")["count"], 5)
        row = self.look_at_three_ranks(1, 1, "graph")
        self.assertEqual((row["count"], row["moving_seconds"]), (0, None))

    def test_proxies_count_and_time_replays(self) -> None:
        row = self.look_at_three_ranks(3, 3, "graph")
        self.assertGreater(row["count"], 5)
        self.assertGreater(row["bus_bandwidth"], 0)


if __name__ == "__main__":
    main()

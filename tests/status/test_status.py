"""`tutti status` on real jobs, live and after their end."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any

from scripted import BUILD, ScriptCase, can_isolate, main

Report = dict[str, Any]


class StatusCase(ScriptCase):
    def start(self, hosts: int, trouble: str, *wrapper: str, **variables: str) -> None:
        """Starts 4 ranks, and returns once they have made their first call."""
        self.launcher = subprocess.Popen(
            [*wrapper, str(BUILD / "bin/troubled_job"), "4", str(hosts), trouble],
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(self.launcher.communicate)
        self.addCleanup(self.launcher.kill)
        assert self.launcher.stdout is not None
        lines = [self.launcher.stdout.readline() for _ in range(4 if trouble == "init" else 8)]
        pairs = [line.split() for line in lines if line != "ready\n"]
        self.pids = {int(rank): int(pid) for rank, pid in pairs}

    def status(self, *arguments: object) -> "subprocess.CompletedProcess[str]":
        command = [str(BUILD / "bin/tutti"), "status", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def await_job(self, target: object, holds: Callable[[Report], Any]) -> Report:
        deadline = time.monotonic() + 60
        while True:
            result = self.status(target, "--json", "--timeout", "500ms")
            if result.returncode != 2 and holds(job := json.loads(result.stdout)["jobs"][0]):
                return dict(job)
            self.assertLess(time.monotonic(), deadline, result.stdout + result.stderr)
            time.sleep(0.1)

    def await_suspects(self, target: object, *ranks: int) -> Report:
        expected = [self.pids[rank] for rank in ranks]
        return self.await_job(target, lambda job: [s["pid"] for s in job["look_at"]] == expected)


def states(job: Report) -> list[str]:
    return [rank["state"] for rank in job["communicators"][0]["ranks"]]


class Live(StatusCase):
    def test_names_the_rank_that_skipped_a_call(self) -> None:
        self.start(2, "skip")
        job = self.await_suspects(self.launcher.pid, 3)
        late = job["communicators"][0]["ranks"][3]
        self.assertEqual((late["behind"], late["last_call"]["count"]), (1, 100))
        result = self.status(self.pids[0], "--rank", 1)
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"Look at: rank 3 (host node1, pid {self.pids[3]})", result.stdout)
        self.assertIn("Last calls of rank 1", result.stdout)

    def test_counts_a_wait_before_it_ends(self) -> None:
        self.start(1, "skip")

        def has_waited(job: Report) -> bool:
            rows = job["communicators"][0]["ranks"][0]["statistics"]
            return bool(sum(row["waiting_seconds"] for row in rows) > 1)

        self.assertEqual(self.await_job(self.launcher.pid, has_waited)["look_at"][0]["rank"], 3)

    def test_works_on_a_stopped_rank_and_leaves_the_job_well(self) -> None:
        self.start(2, "loop")
        os.kill(self.pids[1], signal.SIGSTOP)
        expected = ["waiting", "stopped", "waiting", "waiting"]
        for asked in (1, 2):
            self.await_job(self.pids[asked], lambda job: states(job) == expected)
        self.await_suspects(self.pids[1], 1)
        os.kill(self.pids[1], signal.SIGCONT)
        self.await_job(self.pids[1], lambda job: job["healthy"])

    def test_shows_a_deadlock_between_communicators(self) -> None:
        self.start(1, "order")
        job = self.await_job(self.pids[0], lambda job: not job["healthy"])
        self.assertEqual(len(job["communicators"]), 2)
        self.assertEqual(job["findings"][0]["kind"], "deadlock")

    def test_shows_who_is_missing_from_init(self) -> None:
        self.start(2, "init")
        job = self.await_job(
            self.launcher.pid, lambda job: any(s["for"] == [3] for s in job["starting"])
        )
        self.assertEqual([rank["rank"] for rank in job["starting"][0]["ranks"]], [0, 1, 2])

    def test_follows_a_job_into_its_network_namespace(self) -> None:
        if not can_isolate():
            self.skipTest("this user may not make a network namespace")
        self.start(
            2, "idle", "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
        )
        self.await_job(self.pids[2], lambda job: states(job) == ["running"] * 4)

    def test_refuses_what_it_cannot_ask(self) -> None:
        for target, words in [
            (os.getpid(), "has a communicator"),
            (2**31 - 1, "no process"),
            (self.folder, "holds no dump"),
            (self.folder / "absent", "No such file"),
        ]:
            result = self.status(target)
            self.assertEqual(result.returncode, 2)
            self.assertIn(words, result.stderr)

    def test_refuses_another_users_process(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can start another user's process")
        with subprocess.Popen(["sleep", "60"], user=65534) as other:
            result = self.status(other.pid)
            other.kill()
        self.assertIn("belongs to user 65534", result.stderr)


class Dumps(StatusCase):
    def test_explain_a_death_and_a_mismatch_in_one_folder(self) -> None:
        self.start(4, "loop", TUTTI_DUMP_DIR=str(self.folder))
        os.kill(self.pids[2], signal.SIGKILL)
        self.launcher.wait(60)
        self.assertEqual(
            [path.stat().st_mode & 0o777 for path in self.folder.iterdir()], [0o600] * 3
        )
        self.assertEqual(states(self.await_suspects(self.folder, 2))[2], "died")

        self.start(1, "count", TUTTI_DUMP_DIR=str(self.folder))
        self.launcher.wait(60)
        (self.folder / "stray.dump").write_text("text")
        os.mkfifo(self.folder / "pipe.dump")
        self.await_suspects(self.folder, 3)
        result = self.status(self.folder)
        self.assertIn("of 2 jobs", result.stdout)
        self.assertIn("rank 3 made call 2 (AllReduce of 199 float32", result.stdout)
        self.assertIn("stray.dump': it is not one of Tutti's dumps", result.stderr)

    def test_come_from_every_rank_on_a_stall(self) -> None:
        self.start(4, "skip", TUTTI_DUMP_DIR=str(self.folder), TUTTI_STALL_REPORT="0.5")
        job = self.await_job(self.folder, lambda job: states(job) == ["waiting"] * 3 + ["running"])
        self.assertEqual([suspect["rank"] for suspect in job["look_at"]], [3])

    def test_warn_once_a_process_without_their_folder(self) -> None:
        self.start(1, "count", TUTTI_DUMP_DIR=str(self.folder / "absent"))
        self.assertEqual(self.launcher.communicate(timeout=60)[1].count("cannot write a dump"), 4)


if __name__ == "__main__":
    main()

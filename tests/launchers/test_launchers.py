"""tuttiCommInitFromEnv and `tutti run`, under real launchers and in environments set by hand."""

import re
import shutil
import sys

from scripted import SEARCH_PATH, ScriptCase, can_isolate, find, main

# Calls the library only through dlopen, so it fails unless Tutti is preloaded.
DLOPEN = """import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
assert library.tuttiGetDefaultKind(ctypes.byref(ctypes.c_int())) == 0
print("loaded Tutti")"""


class LaunchCase(ScriptCase):
    is_isolated = can_isolate()

    def setUp(self) -> None:
        super().setUp()
        (self.folder / "dlopen.py").write_text(DLOPEN)
        self.variables["DLOPEN"] = f"{sys.executable} dlopen.py"

    def expect_jobs(self, script: str, *jobs: tuple[int, int]) -> str:
        """Each job is a size and an addend, and all its ranks must have printed the right sums."""
        output = self.run_script(script)
        expected = [
            f"rank {rank} of {size}:" + f" {sum(range(size)) + size * addend}" * 3
            for size, addend in jobs
            for rank in range(size)
        ]
        self.assertCountEqual(re.findall(r"rank \d+ of \d+:[ \d]+", output), expected, output)
        return output

    def check_launcher(self, start: str) -> None:
        """`start` is a launcher's command for three processes on this host."""
        output = self.expect_jobs(
            f"""ADDEND=10 {start} sum_ranks & first=$!
            ADDEND=20 tutti run {start} bash -c 'sum_ranks && tutti run sum_ranks'
            wait $first""",
            *[(3, 10), (3, 20), (3, 20)],
        )
        self.assertNotIn("never called", output)
        output = self.expect_jobs(f"{start} tutti run -n 2 sum_ranks", *[(2, 0)] * 3)
        self.assertEqual(output.count("starts a separate job"), 1)


class Variables(LaunchCase):
    def test_no_launcher_is_a_job_of_one(self) -> None:
        self.expect_jobs("sum_ranks", (1, 0))
        self.expect_jobs("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASK_PID=1 sum_ranks", (1, 0))

    def test_half_set_environments_name_what_is_missing(self) -> None:
        for variables, cause in {
            "RANK=0": "RANK is set, but WORLD_SIZE is not",
            "WORLD_SIZE=2": "WORLD_SIZE is set, but RANK is not",
            "LOCAL_RANK=1": "RANK and WORLD_SIZE are not",
            "PMI_RANK=1": "PMI_SIZE is not",
            "SLURM_PROCID=1": "SLURM_STEP_NUM_TASKS is not",
            "RANK=2 WORLD_SIZE=2": "RANK: '2' is not a whole number from 0 to 1",
            "RANK=0 WORLD_SIZE=two": "WORLD_SIZE: 'two'",
            "RANK=0 WORLD_SIZE=2": "MASTER_ADDR is not set",
            "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1": "MASTER_PORT is not set",
            "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=70000": "MASTER_PORT: '70000'",
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2": "MASTER_ADDR is not set",
            "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=7 "
            "OMPI_MCA_orte_hnp_uri='7.0;tcp://192.0.2.1:9'": "does not run on mpirun's host",
        }.items():
            with self.subTest(variables):
                self.assertIn(cause, self.run_script(f"{variables} sum_ranks", status=1))

    def test_jobs_on_neighbouring_ports_stay_apart(self) -> None:
        self.expect_jobs(
            """export WORLD_SIZE=3 MASTER_ADDR=127.0.0.1
            for rank in 2 1 0; do for job in 1 2; do
              ADDEND=$job MASTER_PORT=$((10000 + $$ % 9000 + job)) RANK=$rank sum_ranks &
            done; done
            wait""",
            *[(3, 1), (3, 2)],
        )

    def test_ports_that_are_taken_are_passed_over(self) -> None:
        world = f"export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={id(self) % 9000 + 1}\n"
        output = self.run_script(world + "RANK=1 TUTTI_TIMEOUT=0.1 sum_ranks", status=1)
        self.assertIn("for rank 0, which does not answer at 127.0.0.1", output)
        first_port = re.findall(r"\(port (\d+)", output)[0]
        (self.folder / "silent.py").write_text(
            "import socket, subprocess, sys\n"
            f"server = socket.create_server(('127.0.0.1', {first_port}))\n"
            "subprocess.run(['bash', '-c', 'RANK=1 sum_ranks & RANK=0 sum_ranks; wait'])\n"
            "assert server.accept()[0].recv(1) == b'', 'a stranger was sent something'\n"
        )
        self.expect_jobs(f"{world}{sys.executable} silent.py", (2, 0))

    def test_secrets_must_agree(self) -> None:
        output = self.expect_jobs(
            """export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$((1 + $$ % 9000))
            RANK=0 TUTTI_SECRET=a sum_ranks &
            RANK=1 TUTTI_SECRET=b sum_ranks || RANK=1 TUTTI_SECRET=a sum_ranks
            wait""",
            (2, 0),
        )
        self.assertIn("TUTTI_SECRET differs", output)

    def test_abort_ends_the_wait_for_absent_ranks(self) -> None:
        self.run_script(
            """export WORLD_SIZE=2 LOCAL_WORLD_SIZE=2
            RANK=0 sum_ranks abort && RANK=1 sum_ranks abort"""
        )


class TuttiRun(LaunchCase):
    def test_jobs_with_one_master_port_stay_apart(self) -> None:
        self.variables["MASTER_PORT"] = "29500"
        self.check_launcher("tutti run -n 3")

    def test_dlopen_gets_tutti(self) -> None:
        for name in ("libnccl.so.2", "libnccl.so"):
            self.assertEqual(self.run_script(f"tutti run $DLOPEN {name}"), "loaded Tutti\n")

    def test_a_newcomers_mistakes_are_explained(self) -> None:
        for command, status, words in (
            ("tutti help run", 0, "tutti run [OPTIONS] PROGRAM"),
            ("tutti run -n 2 dlopen.py", 2, "as in `python dlopen.py`"),
            ("tutti run --nproc-per-node 2 true", 2, "`tutti run --help` lists"),
            ("tutti --json run", 2, "name a subcommand before --json"),
            ("tutti config buffsize", 2, "did you mean NCCL_BUFFSIZE?"),
            ("tutti run false", 1, "never called Tutti on this host before it failed"),
            ("tutti run -n 1 echo x >/dev/full", 0, "output of [0] is lost: No space left"),
        ):
            with self.subTest(command):
                self.assertIn(words, self.run_script(command, status=status))

    def test_vllm_is_pointed_at_the_chosen_library(self) -> None:
        output = self.run_script(
            """cp $BUILD/lib/libnccl.so.2 other.so
            VLLM_NCCL_SO_PATH=old tutti run --library other.so printenv VLLM_NCCL_SO_PATH"""
        )
        self.assertIn(f"{self.folder.resolve()}/other.so\n", output)

    def test_each_signal_arrives_once(self) -> None:
        (self.folder / "count.py").write_text(
            "import signal\n"
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
            "print('up', flush=True)\n"
            "signal.sigwait([signal.SIGUSR1])\n"
            "print('once' if signal.sigtimedwait([signal.SIGUSR1], 0.4) is None else 'twice')\n"
        )
        for wrapper, target in (("", "$!"), ("", "-$!"), ("setsid", "-$!")):
            with self.subTest(wrapper=wrapper, target=target):
                output = self.run_script(
                    f"""rm -f lines; mkfifo lines
                    setsid tutti run {wrapper} {sys.executable} count.py >lines 2>/dev/null &
                    {{ read -r line; kill -USR1 -- {target}; cat; }} <lines"""
                )
                self.assertEqual(output, "once\n")

    def test_no_orphan_outlives_a_killed_keeper(self) -> None:
        # Every process holds the pipe, so cat would wait for an orphan.
        self.run_script(
            "tutti run -n 2 sh -c 'setsid sleep 600 & kill -KILL $PPID; wait' 3>&1 | cat",
            status=137,
        )


class Torchrun(LaunchCase):
    """Each start of torchrun takes seconds, so one does several things."""

    def test_restart_and_tutti_run_inside(self) -> None:
        (self.folder / "rank.sh").write_text(
            """set -e
            if [ "$TORCHELASTIC_RESTART_COUNT" = 0 ]; then
              [ "$RANK" = 0 ] && exec sum_ranks
              sleep 0.2 && exit 1
            fi
            tutti run $DLOPEN libnccl.so.2
            ADDEND=5 tutti run -n 3 sum_ranks
            sum_ranks"""
        )
        output = self.expect_jobs(
            f"""tutti run {find("torchrun")} --nproc-per-node 2 --max-restarts 1 \
              --master-addr 127.0.0.1 --master-port $((10000 + $$ % 9000)) \
              --no-python sh rank.sh""",
            *[(2, 0), (3, 5), (3, 5)],
        )
        self.assertEqual(output.count("loaded Tutti"), 2)
        self.assertNotIn("never called", output)

    def test_two_nodes(self) -> None:
        self.expect_jobs(
            f"""for node in 0 1; do
              {find("torchrun")} --nnodes 2 --node-rank $node --nproc-per-node $((node + 1)) \
                --master-addr 127.0.0.1 --master-port $((10000 + $$ % 9000)) --no-python sum_ranks &
            done
            wait""",
            (3, 0),
        )


class OpenMpi(LaunchCase):
    def setUp(self) -> None:
        super().setUp()
        self.mpirun = find("mpirun.openmpi", "mpirun")
        if "open-mpi.org" not in self.run_script(f"{self.mpirun} --version"):
            self.skipTest("mpirun is not Open MPI's")
        # Stands in for ssh: the other "hosts" are this one.
        shell = self.folder / "remote-shell"
        shell.write_text('#!/bin/sh\nshift\nTMPDIR=$(mktemp -d -p "$PWD") exec sh -c "$*"\n')
        shell.chmod(0o755)
        self.variables |= {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_plm_rsh_agent": str(shell),
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "TMPDIR": str(self.folder),
        }

    def test_one_host(self) -> None:
        # Two that start together race to make the same folder.
        self.check_launcher(f"env TMPDIR=$(mktemp -d) {self.mpirun} --oversubscribe -n 3")

    def test_inside_another_launcher(self) -> None:
        self.expect_jobs(f"tutti run -n 1 {self.mpirun} --oversubscribe -n 2 sum_ranks", (2, 0))

    def test_two_hosts(self) -> None:
        if not self.is_isolated:
            self.skipTest("needs a network namespace")
        self.expect_jobs(
            f"{self.mpirun} --bind-to none --host localhost:1,127.0.0.2:2 $BUILD/bin/sum_ranks",
            (3, 0),
        )


class Mpich(LaunchCase):
    def setUp(self) -> None:
        super().setUp()
        self.mpirun = find("mpiexec.hydra") + " -launcher fork -localhost 127.0.0.1"

    def test_one_host(self) -> None:
        self.check_launcher(f"{self.mpirun} -n 3")

    def test_two_hosts(self) -> None:
        self.expect_jobs(f"{self.mpirun} -hosts 127.0.0.1:1,127.0.0.2:2 -n 3 sum_ranks", (3, 0))


class Slurm(LaunchCase):
    def test_steps_batch_scripts_and_launchers_inside(self) -> None:
        for program in ("slurmctld", "slurmd", "srun"):
            find(program)
        if not self.is_isolated:
            self.skipTest("Slurm needs root, and namespaces of its own")
        script = """source "$SOURCE/tests/launchers/one_node_slurm.sh"
            printf '%s\\n' '#!/bin/sh' 'ADDEND=1 sum_ranks' \\
              'ADDEND=2 srun --exact -n 3 sum_ranks & ADDEND=3 srun --exact -n 2 sum_ranks' \\
              wait 'touch done' >batch.sh
            sbatch -n 5 --output batch.out batch.sh
            ADDEND=4 srun -n 2 tutti run sum_ranks
            ADDEND=5 tutti run srun --mpi=pmi2 -n 3 sum_ranks
            ADDEND=6 srun -n 2 tutti run -n 3 sum_ranks
            until [ -e done ]; do sleep 0.1; done
            cat batch.out
            """
        jobs = [(1, 1), (3, 2), (2, 3), (2, 4), (3, 5), (3, 6), (3, 6)]
        if shutil.which("torchrun", path=SEARCH_PATH):
            script += (
                "ADDEND=7 srun -n 1 torchrun --standalone --nproc-per-node 2 --no-python sum_ranks"
            )
            jobs.append((2, 7))
        self.assertNotIn("never called", self.expect_jobs(script, *jobs))


if __name__ == "__main__":
    main()

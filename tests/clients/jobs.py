"""The table of client jobs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
DDP_EXAMPLE = HERE.parents[1] / "examples" / "ddp_train.py"


@dataclass(frozen=True)
class Job:
    name: str
    client: str  # The Python package that it needs.
    ranks: int
    program: Path
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    # What each rank's log must hold, which shows that Tutti did the work.
    logged: tuple[str, ...] = ()
    timed: bool = False  # It waits for its turn, and then has the machine to itself.
    baseline: Path | None = None  # NVIDIA's library, to preload in Tutti's place.
    victim: int | None = None  # The rank that kills itself.
    twin: str | None = None  # The job whose output must equal this one's.
    hosts: int = 1  # NCCL_HOSTID deals the ranks to this many, in turn.
    torchrun_workers: int = 0  # If set, each rank is a torchrun that starts this many.
    skip: str | None = None


def calls(*names: str) -> tuple[str, ...]:
    return tuple(rf"INFO {name}: opCount .* by Tutti" for name in names)


SHARDED = calls("AllReduce", "AllGather", "ReduceScatter")
TRANSFERS = calls("Send", "Recv")
EVERY_CALL = SHARDED + TRANSFERS + calls("Broadcast", "Reduce")
DESTROYED = ("Destroy COMPLETE",)
# All of a process's streams then share one hardware queue, which changes how ranks take turns.
ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


def example_jobs() -> list[Job]:
    return [
        Job(
            f"pytorch-example-{ranks}{suffix}",
            "torch",
            ranks,
            DDP_EXAMPLE,
            environment=environment,
            logged=calls("AllReduce") + DESTROYED + path,
        )
        for suffix, environment, path in (
            ("", {}, ()),
            ("-kernel-wait", {"TUTTI_GPU_WAIT": "kernel"}, ("kernels wait",)),
        )
        for ranks in (2, 4)
    ]


def pytorch_jobs() -> list[Job]:
    suite, transformer = HERE / "torch_suite.py", HERE / "torch_transformer.py"
    logged = EVERY_CALL + DESTROYED
    first_run = Job("pytorch-transformer", "torch", 4, transformer, logged=SHARDED + DESTROYED)
    return [
        Job("pytorch-2", "torch", 2, suite, logged=logged),
        Job("pytorch-4", "torch", 4, suite, logged=logged),
        Job("pytorch-3-lazy", "torch", 3, suite, ("--lazy",), logged=logged),
        Job("pytorch-symmetric", "torch", 2, HERE / "torch_symmetric_memory.py", logged=DESTROYED),
        first_run,
        replace(
            first_run, name="pytorch-transformer-again", environment=ONE_QUEUE, twin=first_run.name
        ),
        Job("pytorch-killed-rank", "torch", 4, HERE / "torch_killed_rank.py", timed=True, victim=1),
    ]


def two_host_jobs() -> list[Job]:
    through_tcp = ("NET/Socket", *DESTROYED)
    killed = HERE / "torch_killed_rank.py"
    return [
        Job(
            "hosts-torchrun",
            "torch",
            2,
            DDP_EXAMPLE,
            logged=calls("AllReduce") + through_tcp,
            hosts=2,
            torchrun_workers=2,
        ),
        Job(
            "hosts-4", "torch", 4, HERE / "torch_suite.py", logged=EVERY_CALL + through_tcp, hosts=2
        ),
        Job("hosts-killed-rank", "torch", 4, killed, timed=True, victim=1, hosts=2),
    ]


def step_time_jobs(baseline: Path | None) -> list[Job]:
    jobs = []
    for ranks in (2, 4):
        name = f"step-times-{ranks}"
        ours = Job(name, "torch", ranks, HERE / "torch_step_times.py", ("25",), timed=True)
        # NCCL needs these to put several ranks on one GPU.
        sharing = {
            "NCCL_MULTI_RANK_GPU_ENABLE": "1",
            "NCCL_NVLS_ENABLE": "0",
            "NCCL_MAX_CTAS": str(128 // ranks),
            "CUDA_DEVICE_MAX_CONNECTIONS": "32",
        }
        theirs = replace(
            ours,
            name=f"{name}-nccl",
            arguments=("15",),
            environment=sharing,
            baseline=baseline,
            skip=None if baseline else "no --baseline was given",
        )
        jobs += [ours, replace(ours, name=f"{name}-one-queue", environment=ONE_QUEUE), theirs]
    return jobs


def all_jobs(baseline: Path | None, vllm_wrapper: Path | None) -> list[Job]:
    return [
        *example_jobs(),
        *pytorch_jobs(),
        *two_host_jobs(),
        Job("jax", "jax", 2, HERE / "jax_client.py", logged=SHARDED + TRANSFERS),
        Job("cupy", "cupy", 2, HERE / "cupy_client.py", logged=EVERY_CALL + DESTROYED),
        Job(
            "vllm",
            "torch",
            2,
            HERE / "vllm_client.py",
            (str(vllm_wrapper),),
            logged=EVERY_CALL + DESTROYED,
            skip=None if vllm_wrapper else "no --vllm-wrapper was given",
        ),
        *step_time_jobs(baseline),
    ]

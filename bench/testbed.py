"""Hosts on one machine: network namespaces on one link, with no route to anywhere else."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare_mpi import ROOT, RunError, output_of

SUBNET = "10.78.0"


@dataclass(frozen=True)
class Link:
    """As fast as the processor, unless one of these is set."""

    delay_us: int = 0
    megabits: int = 0

    def __str__(self) -> str:
        if self.delay_us:
            return f"{self.delay_us} us of delay each way"
        return f"{self.megabits} Mbit/s for each host" if self.megabits else "a plain link"


@dataclass(frozen=True)
class Host:
    pid: int  # Of a process that holds its namespaces.
    address: str

    def enter(self) -> list[str]:
        """What to put before a command so that it runs on this host."""
        return ["nsenter", "--target", str(self.pid), "--net", "--uts"]

    def run(self, words: str) -> None:
        output_of(self.enter() + words.split())


def start_helper(stack: ExitStack, command: list[str]) -> int:
    """Start a program that prints a line when it is ready, and ends with its standard input."""
    try:
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        raise RunError(f"cannot run {command[0]}: {error.strerror}") from error
    stack.enter_context(helper)
    if helper.stdout is None or not helper.stdout.readline():
        raise RunError("cannot set up the network; run as root, or under `unshare -r`")
    return helper.pid


def add_host(stack: ExitStack, address: str) -> Host:
    # A name that is an address needs no resolver.
    script = f"hostname {address} && ip link set lo up && echo && exec cat"
    return Host(start_helper(stack, ["unshare", "--net", "--uts", "sh", "-c", script]), address)


def compile_c(name: str, output: Path, *options: str) -> Path:
    source = ROOT / "bench" / name
    output_of(["cc", "-O2", f"-I{ROOT / 'include'}", *options, str(source), "-o", str(output)])
    return output


def join_by_bridge(switch: Host, hosts: list[Host], megabits: int) -> None:
    switch.run("ip link add name bridge0 up type bridge")
    for number, host in enumerate(hosts):
        port = f"port{number}"
        switch.run(f"ip link add name {port} type veth peer name eth0 netns {host.pid}")
        switch.run(f"ip link set dev {port} master bridge0 up")
        # A smaller burst would make the kernel cut up 64 KiB packets, and the processor the limit.
        for side, device in ((host, "eth0"), (switch, port)) if megabits else ():
            side.run(f"tc qdisc add dev {device} root tbf rate {megabits}mbit burst 96k limit 8m")


def join_by_cable(hosts: list[Host]) -> None:
    hosts[0].run(f"ip link add name eth0 type veth peer name eth0 netns {hosts[1].pid}")


def join_by_delay_line(
    stack: ExitStack, switch: Host, hosts: list[Host], delay_us: int, folder: Path
) -> None:
    program = compile_c("delay_line.c", folder / "delay_line")
    start_helper(stack, [*switch.enter(), str(program), str(len(hosts)), str(delay_us)])
    for number, host in enumerate(hosts):
        switch.run(f"ip link set dev line{number} netns {host.pid} name eth0 txqueuelen 10000")


@contextmanager
def make_hosts(count: int, link: Link, folder: Path) -> Iterator[list[Host]]:
    """One host has loopback alone; each of several has the device eth0."""
    with ExitStack() as stack:
        hosts = [add_host(stack, f"{SUBNET}.{number + 1}") for number in range(count)]
        if link.delay_us:
            join_by_delay_line(stack, add_host(stack, "switch"), hosts, link.delay_us, folder)
        elif link.megabits or count > 2:
            join_by_bridge(add_host(stack, "switch"), hosts, link.megabits)
        elif count == 2:
            join_by_cable(hosts)
        for host in hosts if count > 1 else []:
            host.run(f"ip address add {host.address}/24 dev eth0")
            host.run("ip link set dev eth0 up")
        yield hosts


def core_of(rank: int, hosts: int, ranks: int) -> int:
    """Deal the cores to the hosts, and a host's cores to its ranks."""
    cores = sorted(os.sched_getaffinity(0))
    host, index = divmod(rank, ranks // hosts)
    own = cores[host % len(cores) :: hosts]
    return own[index % len(own)]

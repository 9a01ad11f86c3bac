"""Machines made of network namespaces. They have no way out, and need no privileges."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

_UNSHARE = ["unshare", "--map-root-user", "--net"]


class Machine:
    """Lasts until `stack` closes, or this process dies."""

    def __init__(self, stack, unshare=_UNSHARE):
        self._stack = stack
        command = [*unshare, "sh", "-c", "ip link set lo up && echo up && exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"up\n"
        self.pid = holder.pid
        # Put before a command, runs it there.
        self.enter = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]

    def sh(self, script):
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def attach(self, name, subnet, host):
        """A new machine at `subnet`.`host`, whose gateway is this one's interface `name`."""
        machine = Machine(self._stack, [*self.enter, "unshare", "--net"])
        self.sh(f"""
            ip link add name {name} type veth peer name eth0 netns {machine.pid}
            ip address add {subnet}.1/24 dev {name}
            ip link set dev {name} up
            echo 1 > /proc/sys/net/ipv4/ip_forward
        """)
        machine.sh(f"""
            ip address add {subnet}.{host}/24 dev eth0
            ip link set dev eth0 up
            ip route add default via {subnet}.1
        """)
        return machine


@contextmanager
def new_router():
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "nft"))):
        pytest.skip("needs util-linux, iproute2 and nftables")
    if subprocess.run([*_UNSHARE, "nft", "add table ip trial"], capture_output=True).returncode:
        pytest.skip("needs leave to make a network namespace, with nftables in it")
    with ExitStack() as stack:
        yield Machine(stack)

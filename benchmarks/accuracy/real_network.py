"""A script captured on loopback and simulated, against the same script on hosts joined by slow, real links.

The hosts are network namespaces on a bridge, with `tc tbf` both ways. Needs Linux, root, iproute2 and PyTorch.

The replay uses `algorithm: gloo`. With NCCL's algorithms, FSDP's step would be 40% shorter: Gloo's reduce-scatter takes
as long as an all-reduce, and its all-gather between two ranks takes 1.5 times as long as a ring's.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import netsim
from benchmarks.harness import command_line

HOSTS = 2
SCRIPT = Path(__file__).with_name("real_network_script.py")
# What tbf counts of a full TCP segment: Ethernet, IP and TCP headers with timestamps.
PAYLOAD, HEADERS = 1448, 66
# TCP's ACKs are left out. The links' latency stands for nearly all of the bridge's delay.
NETWORK = {"packet_size": PAYLOAD, "header_size": HEADERS, "transport.reliability": "none"}
NETWORK |= {"topology.switch.latency": "100ns"}


def shell(command):
    subprocess.run(command.split(), check=True)


@contextmanager
def hosts(megabits):
    switch, *names = (f"netsim{os.getpid()}-{name}" for name in ["switch", *range(HOSTS)])
    with ExitStack() as stack:
        for namespace in (switch, *names):
            shell(f"ip netns add {namespace}")
            stack.callback(shell, f"ip netns delete {namespace}")
        shell(f"ip -n {switch} link add name hub up type bridge")
        for index, name in enumerate(names):
            shell(f"ip -n {name} link add nic type veth peer name port{index} netns {switch}")
            shell(f"ip -n {switch} link set port{index} master hub up")
            shell(f"ip -n {name} address add 192.0.2.{index + 1}/24 dev nic")
            for device in ("lo", "nic"):
                shell(f"ip -n {name} link set {device} up")
            for namespace, device in ((name, "nic"), (switch, f"port{index}")):
                shell(f"tc -n {namespace} qdisc add dev {device} root tbf rate {megabits}mbit burst 32kb latency 200ms")
        yield names


def measured(kind, megabits):
    common = {"MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500", "WORLD_SIZE": str(HOSTS)}
    common |= {"GLOO_SOCKET_IFNAME": "nic", "OMP_NUM_THREADS": "1"}
    with hosts(megabits) as names, ExitStack() as stack:
        ranks = []
        for rank, name in enumerate(names):
            command, environment = ["ip", "netns", "exec", name, sys.executable, SCRIPT, kind], os.environ | common
            ranks.append(subprocess.Popen(command, env=environment | {"RANK": str(rank)}, stdout=subprocess.PIPE))
            stack.callback(ranks[-1].kill)
        return max(float(rank.communicate(timeout=120)[0]) for rank in ranks)


def simulated(kind, megabits):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "netsim", "capture", "--ranks", str(HOSTS), "-o", folder, SCRIPT, kind]
        subprocess.run(command, check=True, capture_output=True)
        topology = {"kind": "single_switch", "endpoints": HOSTS, "bandwidth": f"{megabits}Mb/s", "latency": "20us"}
        experiment = {"topology": topology, "workload": {"kind": "trace", "path": folder, "algorithm": "gloo"}}
        return netsim.run(experiment | NETWORK, quiet=True).table["step_time_s"][0]


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("megabits", metavar="MEGABITS_PER_S", nargs="?", type=int, default=200, help="by default 200")
    rate = parser.parse_args().megabits
    print("| Script | Link | Measured step | Simulated | Error |\n|---|---|---|---|---|")
    for kind in ("ddp", "fsdp"):
        real, found = measured(kind, rate), simulated(kind, rate)
        print(f"| {kind.upper()} | {rate} Mb/s | {real:.3f} s | {found:.3f} s | {found / real - 1:+.1%} |", flush=True)

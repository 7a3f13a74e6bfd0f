"""Runs commands on the boxes of tests/rig/boxes, each with a scratch root of its own."""

import contextlib
import ctypes
import ipaddress
import json
import os
import random
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from on_boxes import ARX, BUILD, LIMIT_S, environment, on

HERE = Path(__file__).resolve().parent
PACKAGES = BUILD / "renderers"
NETPLAN, SYSCTLS, BACKUPS = "etc/netplan/60-arx.yaml", "etc/sysctl.d/60-arx.conf", "var/lib/arx/setup"
UNCHANGED = "nothing was changed"
# With no mapping, a process is nobody and has no power over the network, but still reads the build tree.
AS_USER = ["unshare", "--user"]


def boxes(wires):
    return pytest.mark.boxes("\n".join(wires) + "\n")


def functions(port):
    return [f"enp1s0f{port}np{port}", f"enP2p1s0f{port}np{port}"]


def wire(*plugs):
    """A cable or a switch with these (box, port) on it. Both functions of each port share it."""
    return "switch " + " ".join(f"{box},{name}" for box, port in plugs for name in functions(port))


PAIR = [wire((0, 1), (1, 0))]
TRIANGLE = [wire((0, 1), (1, 0)), wire((1, 1), (2, 0)), wire((2, 1), (0, 0))]


def ring(count):
    """The boxes in any order, with either port facing either way."""
    chance = random.Random(count)
    order = chance.sample(range(count), count)
    ahead = [chance.randrange(2) for _ in order]
    cables = [wire((order[i - 1], ahead[i - 1]), (order[i], 1 - ahead[i])) for i in range(count)]
    return chance.sample(cables, count)  # the rig numbers MAC addresses in this order


def lanes_of(plan):
    return re.findall(r"^#   ([\d./]+): (.*)", plan, re.MULTILINE)


def subnets_of(plan):
    return [ipaddress.ip_network(subnet) for subnet, _ in lanes_of(plan)]


@contextlib.contextmanager
def socket_on(box, *kind):
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/box{box}") as there:
        assert setns(there.fileno(), 0) == 0
        made = socket.socket(*kind)
        assert setns(home.fileno(), 0) == 0
    with made:
        yield made


def eventually(look, expected=True):
    """Waits for what a daemon does in its own time. Unlike `until`, it shows what was found."""
    limit = time.monotonic() + LIMIT_S
    while (found := look()) != expected and time.monotonic() < limit:
        time.sleep(0.05)
    assert found == expected, f"{found ^ expected if isinstance(found, set) else found}"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self
        return self.out

    def failed(self, *words):
        assert self.status == 1 and all(word in self.err for word in words), self

    def refused(self, *words, status=1):
        assert self.status == status and not self.out and all(word in self.err for word in words), self


class Process(subprocess.Popen):
    told = ""

    def waiting(self, words="waiting up to"):
        """Returns once `arx setup` has said the words. By default, those show that it listens."""
        while words not in self.told:
            letter = os.read(self.stderr.fileno(), 1)
            assert letter, self.told
            self.told += letter.decode()
        return self

    def end(self):
        out, err = self.communicate()
        return Outcome(self.returncode, out, self.told + err)


class Cluster:
    def __init__(self, scratch):
        self.arx = os.environ.get("ARX_UNDER_TEST", ARX)  # to try another build
        self.boxes = range(int(os.environ["BOXES"]))
        self.roots = [scratch / str(box) for box in self.boxes]
        self.booted = {}
        for root in self.roots:
            for folder in "etc/netplan", "etc/sysctl.d", "etc/NetworkManager", "var/lib":
                (root / folder).mkdir(parents=True)
        mocks = BUILD / "tests/fakes"
        self.environment = {
            "PATH": f"{HERE}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "LD_LIBRARY_PATH": f"{BUILD}/wire:{BUILD}/lib:{mocks}/cuda",
            # The rest is a job's, for the doctor.
            "ARX_NCCL_LIBRARY": f"{mocks}/nccl/libnccl.so.2",
            "MOCK_NCCL_VERSION": "22809",
            "NCCL_NET_PLUGIN": "arx",
            "NCCL_CONF_FILE": "/dev/null",
        }

    def start(self, box, *command, streams=None, **variables):
        if box in self.booted:
            enter = ["nsenter", "--target", str(self.booted[box].pid), "--net", "--mount", "--uts"]
        else:
            harmless = {"--root", "--user"} & set(command) or not {"--apply", "--undo"} & set(command)
            assert harmless, "on a box that has not booted, this would change the machine's own files"
            enter = on(box)
        return Process(
            [*enter, *map(str, command)],
            env=environment(box, **self.environment | variables),
            text=True,
            **(
                streams or {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            ),
        )

    def write(self, box, name, text):
        """A file on the box's disk."""
        path = self.roots[box] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def boot(self, renderer=None):
        """Boots every box as a new Spark, whose LAN that renderer manages. With none, no daemon runs yet."""
        for box in self.boxes if renderer else []:
            lan = f"lan0: {{addresses: [10.200.0.{box + 1}/24]}}"
            self.write(
                box, "etc/netplan/00-lan.yaml", f"network: {{renderer: {renderer}, ethernets: {{{lan}}}}}"
            )
        self.each(lambda box: self.reboot(box, bool(renderer)))

    def reboot(self, box, with_lan=True):
        for pid in subprocess.check_output(
            ["ip", "netns", "pids", f"box{box}"], env=self.environment
        ).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        self.booted.pop(box, None)
        ports = "for name in $(ls /sys/class/net | grep ^en); do echo link set $name mtu 1500; done"
        self.shell(box, f"ip address flush scope global; {ports} | ip -batch -")
        booting = self.start(box, "unshare", "--uts", HERE / "boot", PACKAGES, self.roots[box])
        assert booting.stdout.readline() == "booted\n", booting.end()
        self.booted[box] = booting
        if with_lan:
            eventually(lambda: "inet" in self.shell(box, "ip -4 address show lan0"))

    def run(self, box, *command, **variables):
        return self.start(box, *command, **variables).end()

    def shell(self, box, script):
        return self.run(box, "sh", "-ec", script).ok()

    def each(self, function):
        with ThreadPoolExecutor(len(self.boxes)) as pool:
            return list(pool.map(function, self.boxes))

    def line(self, *options):
        """The time limit is too long for a busy machine to reach."""
        return [self.arx, "setup", "--boxes", len(self.boxes), "--wait", LIMIT_S, *options]

    def setup(self, *options):
        return self.each(lambda box: self.run(box, *self.line(*options)))

    def plans(self, *options):
        return [outcome.ok() for outcome in self.setup(*options)]

    def apply(self, *options):
        return self.plans("--apply", *options)

    def undo(self, box):
        return self.run(box, self.arx, "setup", "--undo")

    def put_in_force(self, plans):
        """Does what an owner would with what was printed."""

        def on(box):
            self.write(box, NETPLAN, plans[box])
            self.write(box, SYSCTLS, "".join(re.findall(r"^#(.* = .*\n)", plans[box], re.MULTILINE)))
            self.shell(box, f"sysctl -p /{SYSCTLS}; netplan apply")
            planned = set(re.findall(r"addresses: \[(.*)\]", plans[box]))
            eventually(lambda: planned - set(self.shell(box, "ip -4 -brief address").split()), set())

        self.each(on)

    def links(self, box):
        return {link["ifname"]: link for link in json.loads(self.run(box, "ip", "-json", "address").ok())}

    def addresses(self, box):
        """The IPv4 address of each RoCE interface that has one."""
        return {
            name: ipaddress.ip_interface(f"{address['local']}/{address['prefixlen']}")
            for name, link in self.links(box).items()
            for address in link["addr_info"]
            if name.startswith("en") and address["family"] == "inet"
        }

    def state(self, box):
        """All that `arx setup` could change, as a set of lines."""
        kernel = self.shell(
            box,
            "ip -oneline link; ip -4 -oneline address; ip -4 route; "
            "grep -r . /proc/sys/net/ipv4/conf --exclude promote_secondaries",
        )
        # networkd turns promote_secondaries on for good.
        # NetworkManager gives its routes metrics from 100 up, in the order in which the ports came up.
        lines = re.sub(
            r",?(NO-CARRIER|LOWER_UP|state [A-Z]+),?|linkdown |metric 1\d\d |\d+sec", "", kernel
        ).splitlines()
        files = [file for file in (self.roots[box] / "etc").rglob("*") if file.is_file()]
        lines += [f"{file.name} {file.stat().st_mode:o} {file.read_bytes()!r}" for file in files]
        return {f"box{box}: {line}" for line in lines}

    def states(self):
        return set().union(*self.each(self.state))

    def assert_healthy(self, lanes, interface="lan0"):
        doctor = [self.arx, "doctor", "--json", "--no-measure", "--boxes", len(self.boxes), "--wait", 120]
        for outcome in self.each(lambda box: self.run(box, *doctor, NCCL_SOCKET_IFNAME=interface)):
            report = json.loads(outcome.out)
            assert report["verdict"] == "healthy", report["findings"]
            assert [lane["mtu"] for lane in report["lanes"]] == [4096] * lanes, report["lanes"]
            assert all(lane["ends"][0]["root"] == lane["ends"][1]["root"] for lane in report["lanes"])

    def assert_all_reach_all(self):
        """By TCP, from every address to every other box's addresses, in packets of the full MTU."""
        addresses = [[str(address.ip) for address in found.values()] for found in self.each(self.addresses)]
        message = bytes(20000)
        for there in self.boxes:
            with socket_on(there) as server:
                server.listen()
                pairs = [(box, own) for box in self.boxes if box != there for own in addresses[box]]
                assert pairs
                for far, (box, own) in ((far, pair) for far in addresses[there] for pair in pairs):
                    with socket_on(box) as client:
                        client.settimeout(LIMIT_S)
                        client.bind((own, 0))
                        client.connect((far, server.getsockname()[1]))
                        client.sendall(message)
                        with server.accept()[0] as connection:
                            connection.settimeout(LIMIT_S)
                            assert connection.makefile("rb").read(len(message)) == message

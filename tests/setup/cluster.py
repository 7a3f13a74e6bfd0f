"""Runs commands on the boxes of tests/rig/boxes, each with a scratch root of its own."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SKIPPED = 77
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
NETPLAN, SYSCTLS = "etc/netplan/60-arx.yaml", "etc/sysctl.d/60-arx.conf"
# What --apply writes to. `ip netns exec` gives each command mounts of its own.
FOLDERS = ["etc/netplan", "etc/sysctl.d", "var/lib"]
MOUNT = f'for f in {" ".join(FOLDERS)}; do mount --bind "$BOX_ROOT/$f" "/$f" || exit; done; exec "$@"'
# With no mapping, a process is nobody and has no power over the network, but still reads the build tree.
AS_USER = ["unshare", "--user"]

SCENARIOS = {}


def scenario(cabling, name=None):
    """Registers a function of a Cluster. `cabling` is the lines of a file for tests/rig/boxes."""

    def register(function):
        SCENARIOS[name or function.__name__] = (cabling, function)
        return function

    return register


def functions(port):
    return [f"enp1s0f{port}np{port}", f"enP2p1s0f{port}np{port}"]


def wire(*plugs):
    """A cable or a switch with these (box, port) on it. Both functions of each port share it."""
    return "switch " + " ".join(f"{box},{name}" for box, port in plugs for name in functions(port))


def skip(why):
    print(f"skipped: {why}")
    sys.exit(SKIPPED)


def until(condition):
    while not condition():
        time.sleep(0.02)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self
        return self.out

    def refused(self, *words, status=1):
        assert self.status == status and not self.out and all(word in self.err for word in words), self


class Process(subprocess.Popen):
    told = ""

    def waiting(self):
        """Returns once `arx setup` listens."""
        while "waiting up to" not in self.told:
            letter = os.read(self.stderr.fileno(), 1)
            assert letter, self.told
            self.told += letter.decode()
        return self

    def end(self):
        out, err = self.communicate()
        return Outcome(self.returncode, out, self.told + err)


class Cluster:
    def __init__(self, scratch, arx, wire_folder, libraries, mocks):
        self.arx = arx
        self.boxes = range(int(os.environ["BOXES"]))
        self.roots = [scratch / str(box) for box in self.boxes]
        for root in self.roots:
            for folder in FOLDERS:
                (root / folder).mkdir(parents=True)
        self.environment = {
            "PATH": f"{HERE}:{PATH}",
            "REAL_NETPLAN": shutil.which("netplan", path=PATH),
            "LD_LIBRARY_PATH": f"{wire_folder}:{libraries}:{mocks}/cuda",
            "WIRE_SHM": os.environ["WIRE_SHM"],
            "WIRE_IDLE": "nap",
            "ASAN_OPTIONS": "intercept_tls_get_addr=0",
            # The rest is a job's, for the doctor.
            "ARX_NCCL_LIBRARY": f"{mocks}/nccl/libnccl.so.2",
            "MOCK_NCCL_VERSION": "22809",
            "NCCL_NET_PLUGIN": "arx",
            "NCCL_CONF_FILE": "/dev/null",
            "ARX_LANE_TIMEOUT_MS": "60000",
            "ARX_TIMEOUT_S": "300",
        }

    def start(self, box, *command, **variables):
        own = {"BOX_ROOT": str(self.roots[box]), "NCCL_HOSTID": f"box{box}"}
        if "--apply" in command or "--undo" in command:
            command = ("sh", "-c", MOUNT, "sh", *command)
        return Process(
            ["ip", "netns", "exec", f"box{box}", *map(str, command)],
            env=self.environment | own | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, box, *command, **variables):
        return self.start(box, *command, **variables).end()

    def shell(self, box, script):
        return self.run(box, "sh", "-ec", script).ok()

    def each(self, function):
        with ThreadPoolExecutor(len(self.boxes)) as pool:
            return list(pool.map(function, self.boxes))

    def line(self, *options):
        """The time limit is too long for a busy machine to reach."""
        return [self.arx, "setup", "--boxes", len(self.boxes), "--wait", 300, *options]

    def setup(self, *options):
        return self.each(lambda box: self.run(box, *self.line(*options)))

    def plans(self, *options):
        return [outcome.ok() for outcome in self.setup(*options)]

    def put_in_force(self, plans):
        """Does what an owner would with what was printed."""

        def on(box):
            root = self.roots[box]
            (root / NETPLAN).touch(mode=0o600)
            (root / NETPLAN).write_text(plans[box])
            advice = [line[1:] for line in plans[box].splitlines(keepends=True) if " = " in line]
            (root / SYSCTLS).write_text("".join(advice))
            self.shell(box, f'sysctl -p "$BOX_ROOT/{SYSCTLS}"; netplan apply')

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
        """All that `arx setup` could change."""
        kernel = self.shell(
            box,
            "ip -oneline link | sed -E 's/,?(NO-CARRIER|LOWER_UP|state [A-Z]+),?//g'; ip -4 -brief address | "
            "awk '{$2 = \"\"; print}'; ip -4 route | sed 's/linkdown //'; grep -r . /proc/sys/net/ipv4/conf",
        )
        files = (self.roots[box] / "etc").rglob("*")
        return kernel, {file: (file.read_bytes(), file.stat().st_mode) for file in files if file.is_file()}

    def states(self):
        return self.each(self.state)

    def assert_healthy(self, lanes, interface="lan0"):
        doctor = [self.arx, "doctor", "--json", "--no-measure", "--boxes", len(self.boxes), "--wait", 120]
        for outcome in self.each(lambda box: self.run(box, *doctor, NCCL_SOCKET_IFNAME=interface)):
            report = json.loads(outcome.out)
            assert report["verdict"] == "healthy", report["findings"]
            assert [lane["mtu"] for lane in report["lanes"]] == [4096] * lanes, report["lanes"]
            assert all(lane["ends"][0]["root"] == lane["ends"][1]["root"] for lane in report["lanes"])

    def need_user(self):
        if subprocess.run([*AS_USER, "true"]).returncode:
            skip("a user without privileges is made with a user namespace, which this machine refuses")


def run_scenario(name, paths):
    with tempfile.TemporaryDirectory() as scratch:
        cabling = Path(scratch, "cabling")
        cabling.write_text("\n".join(SCENARIOS[name][0]) + "\n")
        command = [HERE.parent / "rig/boxes", "file", cabling, sys.executable, "-B", sys.argv[0], *paths]
        started = time.monotonic()
        done = subprocess.run(
            ["timeout", "240", *command, "--inside", name, scratch],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    verdict = {0: "passed", SKIPPED: "skipped"}.get(done.returncode, f"FAILED ({done.returncode})")
    print(f"{name}: {verdict} in {time.monotonic() - started:.1f} s\n{done.stdout}", end="", flush=True)
    return done.returncode


def main():
    if len(sys.argv) < 5:
        sys.exit("give the arx program and the folders of the wire, the plugins and the mocks, as ctest does")
    paths, names = [os.path.abspath(path) for path in sys.argv[1:5]], sys.argv[5:]
    if names[:1] == ["--inside"]:
        return SCENARIOS[names[1]][1](Cluster(Path(names[2]), *paths))
    for tool, package in ("netplan", "netplan.io"), ("sysctl", "procps"):
        if not shutil.which(tool, path=PATH):
            skip(f"{tool} is missing; install {package}")
    with ThreadPoolExecutor(3) as pool:
        statuses = set(pool.map(lambda name: run_scenario(name, paths), names or SCENARIOS))
    sys.exit(1 if statuses - {0, SKIPPED} else max(statuses))

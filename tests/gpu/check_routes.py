"""From a ring with no addresses and no LAN, through `arx setup --routes`, to sums under torchrun."""

import json
import re
import subprocess
from pathlib import Path

import yaml

import harness
import torchrun_job

SYSCTLS = Path("/proc/sys")


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def links():
    found = json.loads(subprocess.check_output(["ip", "-json", "address"]))
    return {link["ifname"]: link for link in found if link["ifname"].startswith(("en", "lan"))}


def unpack(box):
    """As new Sparks are, and as strict as Linux can be."""
    for name in links():
        ip(f"link delete {name}" if name == "lan0" else f"address flush dev {name}\nlink set {name} mtu 1500")
    (SYSCTLS / "net/ipv4/ip_forward").write_text("0")
    (SYSCTLS / "net/ipv4/conf/all/rp_filter").write_text("1")
    left = {name: link["addr_info"] for name, link in links().items()}
    assert list(left.values()) == [[]] * 4, f"the box has {left}"


def put_in_force(plan):
    """In place of netplan and sysctl, which a machine with a GPU may lack. tests/setup has the real ones."""
    for key, value in re.findall(r"^# +(net/\S+) = (\S+)$", plan, re.MULTILINE):
        (SYSCTLS / key).write_text(value)
    for name, port in yaml.safe_load(plan)["network"]["ethernets"].items():
        ip(
            f"link set dev {name} mtu {port['mtu']}",
            *(f"address add {address} broadcast + dev {name}" for address in port["addresses"]),
            *(
                f"route add {route['to']} via {route['via']} dev {name} metric {route['metric']}"
                for route in port.get("routes", [])
            ),
        )


def forwarded():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("ForwDatagrams")])


def set_up(box):
    unpack(box)
    box.gather()
    command = [box.build / "bin/arx", "setup", "--boxes", str(box.world), "--routes"]
    plan = subprocess.check_output(command, env=torchrun_job.environment(), text=True)
    box.gather()
    put_in_force(plan)


def sums(box):
    job = torchrun_job.Torchrun(box)
    for size in 8 << 10, 1 << 20, 4 << 20:
        job.do("all_reduce", size, times=2)
    job.do("maximum", 1 << 20)
    job.end()
    packets = sum(box.gather(forwarded()))
    box.expect(packets, "no box forwarded a packet, so the routes were not needed")
    box.note(f"{packets} packets forwarded")


JOB = harness.Job("no LAN", set_up, {"torchrun sums by the rule": sums}, pause_s=torchrun_job.START_S)

if __name__ == "__main__":
    harness.main([JOB])

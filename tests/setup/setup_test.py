#!/usr/bin/env -S python3 -B
"""Usage: setup_test.py ARX WIRE_FOLDER LIBRARY_FOLDER MOCKS [SCENARIO...]

`arx setup` on emulated boxes whose RoCE ports have no addresses."""

import contextlib
import ctypes
import ipaddress
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
from functools import partial

from cluster import AS_USER, HERE, NETPLAN, SYSCTLS, functions, main, scenario, until, wire

PORTS = functions(0) + functions(1)
PAIR = [wire((0, 1), (1, 0))]
UNCHANGED = "nothing was changed"
ETHER_TYPE = 0x88B5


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


@contextlib.contextmanager
def listener(box):
    with socket_on(box, socket.AF_PACKET, socket.SOCK_DGRAM) as ear:
        ear.bind(("enp1s0f0np0", ETHER_TYPE))
        yield ear


def hear(ear, name):
    while (message := ear.recv(2000))[32:80].rstrip(b"\0") != name:
        pass
    return message


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    return process


def assert_all_reach_all(cluster):
    """By TCP, from every address to every other box's addresses, in packets of the full MTU."""
    addresses = [[str(address.ip) for address in found.values()] for found in cluster.each(cluster.addresses)]
    message = bytes(20000)
    for there in cluster.boxes:
        with socket_on(there) as server:
            server.listen()
            pairs = [(box, own) for box in cluster.boxes if box != there for own in addresses[box]]
            for far, (box, own) in ((far, pair) for far in addresses[there] for pair in pairs):
                with socket_on(box) as client:
                    client.bind((own, 0))
                    client.connect((far, server.getsockname()[1]))
                    client.sendall(message)
                    with server.accept()[0] as connection:
                        assert connection.recv(len(message), socket.MSG_WAITALL) == message


def assert_no_twin_answered(cluster):
    links = [link for found in cluster.each(cluster.links) for link in found.values()]
    owners = {address["local"]: link["address"] for link in links for address in link["addr_info"]}
    for table in cluster.each(lambda box: cluster.shell(box, "ip -4 neighbour")):
        entries = re.findall(r"^(\S+) dev en\S+ lladdr (\S+)", table, re.MULTILINE)
        assert entries and all(owners[address] == mac for address, mac in entries), table


def from_cables_to_health(cluster, subnets, lanes):
    # The boxes start as strict as Linux can be, with no LAN, and at the MTU of a new Spark.
    start = "ip link delete lan0; sysctl net.ipv4.ip_forward=0 net.ipv4.conf.all.rp_filter=1"
    mtus = "for port in /sys/class/net/en*; do echo link set ${port##*/} mtu 1500; done | ip -batch -"
    cluster.each(lambda box: cluster.shell(box, f"{start}; {mtus}"))
    plans = cluster.plans("--routes")
    assert len(set(subnets_of(plans[0]))) == subnets, plans[0]
    assert all(lanes_of(plan) == lanes_of(plans[0]) for plan in plans), plans
    cluster.put_in_force(plans)
    assert_all_reach_all(cluster)
    assert_no_twin_answered(cluster)
    cluster.assert_healthy(lanes, "en")
    assert cluster.plans("--routes") == plans


@scenario(["switch 0,enp1s0f0np0 0,enP2p1s0f0np0 1,eth7", "lane 0,enp1s0f1np1", "lane 1,eth8"])
def ports_without_a_partner_are_left_out(cluster):
    cluster.shell(1, "ip link add bridge0 type bridge; ip link set eth8 master bridge0")
    cluster.shell(0, "ip link add docker0 type bridge")
    spark, host = cluster.setup("--routes")
    assert "DOCKER-USER" in spark.err and "Docker" not in host.err
    assert [ends for _, ends in lanes_of(spark.ok())] == [".1 box0 enp1s0f0np0, .2 box1 eth7"]
    assert "leaving out enP2p1s0f0np0: the far end has no interface left" in spark.err
    assert "leaving out enp1s0f1np1: no box answers" in spark.err
    assert "leaving out eth8: it is a bond or a VLAN, or part of" in host.err
    assert re.findall(r'"(.*)":', spark.out + host.ok()) == ["enp1s0f0np0", "eth7"]


for name, cabling, subnets, lanes in [
    *((f"ring_of_{count}", ring(count), 2 * count, 2 * count) for count in range(8, 2, -1)),
    ("pair", PAIR, 2, 2),
    ("pair_with_two_cables", ring(2), 4, 4),
    ("switch", [wire((0, 0), (1, 1), (2, 0), (3, 1))], 2, 12),
]:
    scenario(cabling, name)(partial(from_cables_to_health, subnets=subnets, lanes=lanes))


@scenario(ring(4))
def a_box_that_only_forwards_ip_is_no_router(cluster):
    cluster.put_in_force(cluster.plans("--routes"))
    assert_all_reach_all(cluster)
    doctor = [cluster.arx, "doctor", "--no-measure", "--boxes", 3, "--wait", 120]
    for outcome in cluster.each(lambda box: box and cluster.run(box, *doctor, ARX_LOG="info"))[1:]:
        assert "no lane came up" not in outcome.out + outcome.err, outcome.err


@scenario([wire((0, 1), (1, 0)), wire((1, 1), (2, 0)), wire((2, 1), (0, 0)).replace("switch", "cable")])
def a_ring_with_a_cable_out_is_told_of(cluster):
    subprocess.run([HERE.parent / "rig/cable", "0", "0", "down"], check=True)
    first, middle, _ = cluster.setup()
    assert "leaving out enp1s0f0np0: it has no cable, so the boxes form a chain" in first.err, first.err
    assert "leaving out" not in middle.err


@scenario(ring(3))
def subnets_in_use_on_any_box_are_avoided(cluster):
    cluster.shell(0, "ip address add 10.77.0.9/23 dev lan0; ip route add default via 10.200.0.2")
    cluster.shell(1, "ip route add 10.77.2.128/25 dev lan0 table 52; ip route add 0.0.0.0/1 dev lan0")
    cluster.shell(2, "ip address add 10.77.4.77/24 dev enp1s0f0np0; ip route add 10.77.6.0/24 via 10.77.4.1")
    before = cluster.states()
    outcomes = cluster.setup()
    plans = [outcome.ok() for outcome in outcomes]
    assert [outcome.err.count("also has") for outcome in outcomes] == [0, 0, 1]
    assert "enp1s0f0np0 also has 10.77.4.77/24" in outcomes[2].err
    assert cluster.states() == before
    assert [str(subnet) for subnet in subnets_of(plans[1])] == [
        f"10.77.{n}.0/24" for n in (3, 5, 7, 8, 9, 10)
    ]
    assert not any(word in "".join(plans) for word in ("lan0", "routes", "forwarding"))

    cluster.put_in_force(plans)
    cluster.shell(0, "ip address delete 10.77.0.9/23 dev lan0")
    assert cluster.plans() == plans, "a plan in force moved to subnets that had become free"
    cluster.shell(1, "ip route add 10.0.0.0/8 dev lan0")
    assert str(subnets_of(cluster.plans()[0])[0]) == "172.27.0.0/24"
    assert str(subnets_of(cluster.plans("--subnets", "192.168.8.0/21")[0])[5]) == "192.168.13.0/24"
    for outcome in cluster.setup("--subnets", "192.168.8.0/22"):
        outcome.refused("needs 6 subnets, and only 4 are free", "--subnets", UNCHANGED)


@scenario(PAIR)
def apply_and_undo(cluster):
    old = cluster.roots[0] / NETPLAN
    old.write_bytes(b"# mine\r\nnetwork: {version: 2}")
    old.chmod(0o640)
    down = "; ".join(f"ip link set {name} down mtu 1500" for name in functions(0))
    cluster.shell(1, f"{down}; sysctl net.ipv6.conf.all.disable_ipv6=1")
    before = cluster.states()
    cluster.run(1, *cluster.line()).refused("enp1s0f0np0: it is down", "no RoCE port is left")

    plans = cluster.plans("--apply")
    assert [(root / NETPLAN).read_text() for root in cluster.roots] == plans
    assert old.stat().st_mode & 0o777 == 0o600
    arp = cluster.shell(
        1, "cd /proc/sys/net/ipv4/conf; cat enP2p1s0f0np0/arp_ignore enp1s0f0np0/arp_announce"
    )
    assert arp == "1\n2\n"
    applied = cluster.states()
    for (was, _), (now, _) in zip(before, applied, strict=True):
        assert all("np" in line for line in set(was.splitlines()) ^ set(now.splitlines())), "not only ports"
    cluster.assert_healthy(2)

    assert all("has this plan already" in outcome.err for outcome in cluster.setup("--apply"))
    cluster.plans("--apply", "--routes", "--subnets", "10.80.0.0/16")
    assert cluster.states() != applied
    old.write_text(edited := old.read_text() + "# edited\n")
    undo = [cluster.arx, "setup", "--undo"]
    cluster.each(lambda box: cluster.run(box, *undo).ok())
    assert cluster.states() == applied
    assert (cluster.roots[0] / "var/lib/arx/setup/undone" / NETPLAN).read_text() == edited
    cluster.each(lambda box: cluster.run(box, *undo).ok())
    assert cluster.states() == before
    cluster.run(0, *undo).refused("nothing to undo")


@scenario(PAIR)
def apply_that_fails(cluster):
    before = cluster.state(0)
    (cluster.roots[0] / "refuse").touch()
    (cluster.roots[1] / "ignore").touch()
    refusing, ignoring = (cluster.start(box, *cluster.line("--apply")) for box in cluster.boxes)
    outcome = refusing.end()
    assert outcome.status == 1 and "`netplan apply` failed; this box is back as it was" in outcome.err, (
        outcome
    )
    assert cluster.state(0) == before
    assert any("arx: wrote" in line for line in ignoring.stderr)
    ignoring.terminate()
    assert "enp1s0f0np0 does not have 10.77.0.2" in ignoring.stderr.read() and ignoring.wait() == 1

    (cluster.roots[0] / "etc/netplan/10-other.yaml").write_text("network: [")
    cluster.run(0, *cluster.line("--apply")).refused("10-other.yaml", "`netplan get` failed", UNCHANGED)
    (cluster.roots[0] / "timeout").symlink_to(shutil.which("timeout"))
    cluster.run(0, "env", f"PATH={cluster.roots[0]}", *cluster.line("--apply")).refused(
        "netplan is not on PATH", UNCHANGED
    )


@scenario(PAIR)
def a_scratch_root_takes_only_files(cluster):
    before = cluster.states()
    scratch = [root / "a b" for root in cluster.roots]
    for root in scratch:
        root.mkdir()
    plans = cluster.each(lambda box: cluster.run(box, *cluster.line("--apply", "--root", scratch[box])).ok())
    assert [(root / NETPLAN).read_text() for root in scratch] == plans
    assert "net/ipv4/conf/enp1s0f1np1/arp_ignore = 1\n" in (scratch[0] / SYSCTLS).read_text()
    cluster.run(0, cluster.arx, "setup", "--undo", "--root", scratch[0]).ok()
    assert not (scratch[0] / NETPLAN).exists() and not (scratch[0] / SYSCTLS).exists()
    assert cluster.states() == before
    (scratch[0] / NETPLAN).symlink_to("elsewhere")
    cluster.run(0, *cluster.line("--apply", "--root", scratch[0])).refused("is a link", UNCHANGED)


@scenario(ring(3))
def without_root(cluster):
    cluster.need_user()
    before = cluster.states()
    cluster.run(0, *AS_USER, *cluster.line("--apply")).refused("--apply needs root", "sudo", UNCHANGED)
    cluster.run(0, *AS_USER, cluster.arx, "setup", "--undo").refused("--undo needs root", UNCHANGED)
    until(lambda: not any(cluster.each(lambda box: cluster.shell(box, "ip -6 address show tentative"))))
    printed = cluster.each(lambda box: cluster.run(box, *(AS_USER if box else []), *cluster.line()).ok())
    assert printed == cluster.plans()
    assert cluster.states() == before
    cluster.shell(0, "ip -6 address flush dev enp1s0f1np1")
    cluster.run(0, *AS_USER, *cluster.line()).refused("enp1s0f1np1 has no IPv6 link-local", "sudo")


@scenario([wire((0, 1), (1, 0)), wire((1, 1), (2, 0)), wire((2, 1), (0, 0))])
def a_box_is_missing(cluster):
    cluster.shell(0, "ip link set enp1s0f1np1 down")
    before = cluster.states()
    patient = cluster.start(1, *cluster.line("--apply")).waiting()
    hasty = cluster.run(0, *cluster.line("--apply", "--wait", 0))
    hasty.refused("of 3 boxes answered box0 in 0 s", "--wait", UNCHANGED)
    hasty.refused("enp1s0f0np0 of box0 has a cable, but no box answers")
    patient.end().refused("found so far: box1", "enp1s0f1np1 of box1 has a cable", "of 3 boxes", UNCHANGED)

    stopped, other = (cluster.start(box, *cluster.line("--apply")).waiting() for box in (0, 1))
    stopped.send_signal(signal.SIGTERM)
    for process in stopped, other:
        process.end().refused("was stopped on box0", UNCHANGED)
    assert cluster.states() == before


@scenario(ring(4))
def two_setups_at_once(cluster):
    before = cluster.states()
    first = cluster.start(0, *cluster.line()).waiting()
    cluster.run(0, *cluster.line("--apply")).refused("another `arx setup` is running on this box", UNCHANGED)
    for process in [cluster.start(box, *cluster.line()) for box in (1, 2, 3)] + [first]:
        process.end().ok()

    for odd in ["--routes"], ["--boxes", 5], ["--subnets", "10.80.0.0/16"]:
        lines = [cluster.line("--apply", "--root", cluster.roots[box]) for box in cluster.boxes]
        lines[2] += odd
        for process in [cluster.start(box, *line) for box, line in enumerate(lines)]:
            process.end().refused("box2", f"differ in {odd[0]}", UNCHANGED)
    assert cluster.states() == before


@scenario([wire((0, 0), (1, 0), (2, 0))])
def too_many_boxes_and_a_restart(cluster):
    line = cluster.line("--boxes", 2)
    # box0 is held until both others have spoken, and box1 until box0 has answered: no two can finish alone.
    first = freeze(cluster.start(0, *line).waiting())
    with listener(0) as ear:
        second = cluster.start(1, *line)
        hear(ear, b"box1")
        freeze(second)
        third = cluster.start(2, *line)
        hear(ear, b"box2")
    for process in first, second, third:
        process.send_signal(signal.SIGCONT)
        process.end().refused("more than 2 boxes", UNCHANGED)

    patient = cluster.start(0, *cluster.line()).waiting()
    with listener(0) as ear:
        killed = cluster.start(1, *cluster.line())
        hear(ear, b"box1")
    killed.kill()
    killed.wait()
    again = cluster.start(1, *cluster.line())
    for process in patient, again:
        process.end().refused("started twice on box1", UNCHANGED)


@scenario([wire((0, 1), (1, 0)), wire((1, 1), (2, 0))])
def another_version(cluster):
    before = cluster.states()
    far, near = (cluster.start(box, *cluster.line("--apply")).waiting() for box in (0, 1))
    with listener(2) as ear:
        genuine = hear(ear, b"box1")
        assert (
            genuine[:32].rstrip(b"\0").decode()
            == "arxsetup" + cluster.shell(2, f"{cluster.arx} --version")[4:-1]
        )
        greeting = struct.pack("8s24s48s", b"arxsetup", b"99.1", b"new\x1b[2Jbox")
        # What is cut short or malformed is passed over. Of another version, only the greeting is known.
        for message in b"?", genuine[:79], genuine[:-1], genuine[:80].ljust(len(genuine), b"\xff"), greeting:
            ear.sendto(message, ("enp1s0f0np0", ETHER_TYPE, 0, 0, b"\xff" * 6))
    for process in far, near:
        process.end().refused("new?[2Jbox has arx 99.1, but box1 has arx", "same version", UNCHANGED)
    assert cluster.states() == before


@scenario(ring(2))
def choice_of_ports_and_bad_input(cluster):
    cluster.shell(0, "ip address add 192.168.1.5/24 dev enp1s0f0np0; ip route add default via 192.168.1.1")
    alone = cluster.line("--wait", 0)
    cluster.run(0, *alone).refused("leaving out enp1s0f0np0: the box's only way to a gateway")
    chosen = cluster.run(0, *alone, NCCL_IB_HCA="rocep1s0f0")
    assert re.findall("leaving out (.*): NCCL_IB_HCA", chosen.err) == [PORTS[2], PORTS[1], PORTS[3]], chosen
    assert "gateway" not in chosen.err
    cluster.run(0, *alone, WIRE_SHM="").refused("no RoCE port", UNCHANGED)

    name = "x\nnetwork: \u2028y"
    plans = cluster.each(
        lambda box: cluster.run(box, *cluster.line(), NCCL_HOSTID=name, NCCL_IB_HCA="roce").ok()
    )
    assert ".1 x?network: ???y en" in plans[1]

    for options, words in [
        ([], "needs --boxes"),
        (["--boxes", "1"], "from 2 to 32"),
        (["--boxes", "2", "--root", "/tmp"], "--apply or --undo"),
        (["--undo", "--boxes", "2"], "no option but --root"),
        (["--undo", "--root", "/dev/null"], "a folder that exists"),
        *((["--subnets", bad], "10.80.0.0/16") for bad in ("10.0.0.0/8", "10.1.1.0/16", "127.0.0.0/16", "x")),
    ]:
        cluster.run(0, cluster.arx, "setup", *options).refused(words, status=2)


if __name__ == "__main__":
    main()

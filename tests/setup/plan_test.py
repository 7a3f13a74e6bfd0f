"""How boxes whose RoCE ports have no addresses meet in `arx setup`, and what they plan."""

import contextlib
import os
import re
import signal
import socket
import struct
import subprocess

from cluster import (
    AS_USER,
    BACKUPS,
    NETPLAN,
    PAIR,
    SYSCTLS,
    TRIANGLE,
    UNCHANGED,
    boxes,
    eventually,
    functions,
    lanes_of,
    ring,
    socket_on,
    subnets_of,
    wire,
)
from on_boxes import RIG
from pytest import mark

PORTS = functions(0) + functions(1)
ETHER_TYPE = 0x88B5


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


@boxes(["switch 0,enp1s0f0np0 0,enP2p1s0f0np0 1,eth7", "lane 0,enp1s0f1np1", "lane 1,eth8"])
def test_ports_without_a_partner_are_left_out(cluster):
    cluster.shell(1, "ip link add bridge0 type bridge; ip link set eth8 master bridge0")
    spark, host = cluster.setup("--routes")
    assert [ends for _, ends in lanes_of(spark.ok())] == [".1 box0 enp1s0f0np0, .2 box1 eth7"]
    assert "leaving out enP2p1s0f0np0: the far end has no interface left" in spark.err
    assert "leaving out enp1s0f1np1: no box answers" in spark.err
    assert "leaving out eth8: it is a bond or a VLAN, or part of" in host.err
    assert re.findall(r'"(.*)":', spark.out + host.ok()) == ["enp1s0f0np0", "eth7"]


@boxes([wire((0, 1), (1, 0)), wire((1, 1), (2, 0)), wire((2, 1), (0, 0)).replace("switch", "cable")])
def test_a_ring_with_a_cable_out_is_told_of(cluster):
    subprocess.run([RIG / "cable", "0", "0", "down"], check=True)
    first, middle, _ = cluster.setup()
    assert "leaving out enp1s0f0np0: it has no cable, so the boxes form a chain" in first.err, first.err
    assert "leaving out" not in middle.err


@boxes(PAIR)
def test_a_full_disk_is_named(cluster):
    other = cluster.start(1, *cluster.line())
    full = cluster.run(0, "sh", "-c", '"$@" >/dev/full', "sh", *cluster.line())
    full.refused("cannot write the output: No space left on device")
    assert full.err.count("cannot write") == 1
    other.end().ok()


@boxes([wire((0, 0), (1, 0), (2, 0))])
def test_the_mtu_is_one_that_the_switch_passes(cluster):
    cluster.each(lambda box: cluster.shell(box, "; ".join(f"ip link set {n} mtu 1500" for n in functions(0))))
    before = cluster.states()
    for limit, planned in (4300, 4200), (9216, 9000):
        subprocess.run(["ip", "-n", "cables", "link", "set", "end5", "mtu", str(limit)], check=True)
        subprocess.run(["ip", "-n", "cables", "link", "set", "end6", "mtu", str(limit)], check=True)
        for outcome in cluster.setup():
            assert re.findall(r"mtu: (\d+)", outcome.ok()) == [str(planned)] * 2
            assert ("for more speed" in outcome.err) == (planned < 9000)
    assert cluster.states() == before


@boxes(PAIR)
def test_undo_keeps_every_file_that_it_replaces(cluster):
    for options in [], ["--routes"]:
        cluster.each(
            lambda box, more=options: cluster.run(
                box, *cluster.line("--apply", "--root", cluster.roots[box], *more)
            ).ok()
        )
    root = cluster.roots[0]
    for text in "# edited once\n", "# edited twice\n":
        (root / NETPLAN).write_text(text)
        cluster.run(0, cluster.arx, "setup", "--undo", "--root", root).ok()
    kept = sorted(file.read_text() for file in (root / BACKUPS / "undone").rglob("*.yaml"))
    assert kept == ["# edited once\n", "# edited twice\n"]


@boxes(ring(4))
def test_settings_added_to_the_plans_files_are_not_lost(cluster):
    def apply():
        line = cluster.line("--apply", "--routes", "--root")
        return cluster.each(lambda box: cluster.run(box, *line, cluster.roots[box]))

    assert all(outcome.ok() for outcome in apply())
    planned = {name: (cluster.roots[0] / name).read_text() for name in (NETPLAN, SYSCTLS)}
    for name, old, new, named in [
        (NETPLAN, "# It needs", '    "lan0":\n      addresses: [192.168.1.5/24]\n# It needs', '"lan0":'),
        (
            NETPLAN,
            "      routes:\n",
            "      routes:\n        - {to: default, via: 10.77.0.9}\n",
            "to: default",
        ),
        (NETPLAN, "/24]", "/24, 192.168.1.5/24]", "192.168.1.5/24"),
        (SYSCTLS, "\n", "\nnet.core.rmem_max = 16777216\n", "rmem_max"),
    ]:
        file = cluster.roots[0] / name
        file.write_text(edited := planned[name].replace(old, new, 1))
        for outcome in apply():
            outcome.failed(f"{name} has been edited", named, UNCHANGED)
        assert file.read_text() == edited
        # An editor's byte-order mark, line ends and trailing spaces are no settings.
        file.write_text("\ufeff" + planned[name].replace("\n", " \r\n"))
    assert all(outcome.ok() for outcome in apply())


@boxes(ring(3))
def test_subnets_in_use_on_any_box_are_avoided(cluster):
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

    for box, plan in enumerate(plans):
        for name, address in re.findall(r'"(.*)":\n +addresses: \[(.*)\]', plan):
            cluster.shell(box, f"ip address add {address} dev {name}")
    cluster.shell(0, "ip address delete 10.77.0.9/23 dev lan0")
    assert cluster.plans() == plans, "a plan in force moved to subnets that had become free"
    cluster.shell(1, "ip route add 10.0.0.0/8 dev lan0")
    assert str(subnets_of(cluster.plans()[0])[0]) == "172.27.0.0/24"
    assert str(subnets_of(cluster.plans("--subnets", "192.168.8.0/21")[0])[5]) == "192.168.13.0/24"
    for outcome in cluster.setup("--subnets", "192.168.8.0/22"):
        outcome.refused("needs 6 subnets, and only 4 are free", "--subnets", UNCHANGED)


@boxes(PAIR)
def test_a_scratch_root_takes_only_files(cluster):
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


@mark.as_user
@boxes(ring(3))
def test_without_root(cluster):
    before = cluster.states()
    cluster.run(0, *AS_USER, *cluster.line("--apply")).refused("--apply needs root", "sudo", UNCHANGED)
    cluster.run(0, *AS_USER, cluster.arx, "setup", "--undo").refused("--undo needs root", UNCHANGED)
    eventually(lambda: not any(cluster.each(lambda box: cluster.shell(box, "ip -6 address show tentative"))))
    printed = cluster.each(lambda box: cluster.run(box, *(AS_USER if box else []), *cluster.line()).ok())
    assert printed == cluster.plans()
    assert cluster.states() == before
    # Only root can raise an MTU to try larger frames.
    cluster.shell(0, "; ".join(f"ip link set {name} mtu 1500" for name in PORTS))
    limited = cluster.each(lambda box: cluster.run(box, *AS_USER, *cluster.line()))
    assert limited[0].ok().count("mtu: 1500") == 4 and "sudo" in limited[0].err
    assert [outcome.ok().count("mtu: 9000") for outcome in limited[1:]] == [2, 2]
    cluster.shell(0, "ip -6 address flush dev enp1s0f1np1")
    cluster.run(0, *AS_USER, *cluster.line()).refused("enp1s0f1np1 has no IPv6 link-local", "sudo")


@mark.boots
@boxes(TRIANGLE)
def test_a_box_is_missing(cluster):
    cluster.boot()
    cluster.shell(0, "ip link set enp1s0f1np1 down")
    before = cluster.states()
    patient = cluster.start(1, *cluster.line("--apply")).waiting()
    hasty = cluster.run(0, *cluster.line("--apply", "--wait", 0))
    hasty.refused("box0 found only", "of 3 boxes in 0 s", "--wait", UNCHANGED)
    hasty.refused("enp1s0f0np0 (on box0) has a cable, but no box answers")
    patient.end().refused("found so far: box1", "enp1s0f1np1 (on box1) has a cable", "of 3 boxes", UNCHANGED)

    stopped, other = (cluster.start(box, *cluster.line("--apply")).waiting() for box in (0, 1))
    stopped.send_signal(signal.SIGTERM)
    for process in stopped, other:
        process.end().refused("was stopped on box0", UNCHANGED)
    assert cluster.states() == before


@boxes(ring(4))
def test_two_setups_at_once(cluster):
    before = cluster.states()
    first = cluster.start(0, *cluster.line()).waiting()
    cluster.run(0, *cluster.line()).refused("another `arx setup` is running on this box", UNCHANGED)
    for process in [cluster.start(box, *cluster.line()) for box in (1, 2, 3)] + [first]:
        process.end().ok()

    for odd in ["--routes"], ["--boxes", 5], ["--subnets", "10.80.0.0/16"]:
        lines = [cluster.line("--apply", "--root", cluster.roots[box]) for box in cluster.boxes]
        lines[2] += odd
        for process in [cluster.start(box, *line) for box, line in enumerate(lines)]:
            process.end().refused("box2", f"differ in {odd[0]}", UNCHANGED)
    lines[2] = cluster.line()
    for process in [cluster.start(box, *line) for box, line in enumerate(lines)]:
        process.end().refused("box2", "differ in --apply", UNCHANGED)
    assert cluster.states() == before


@boxes([wire((0, 0), (1, 0), (2, 0))])
def test_too_many_boxes_and_a_restart(cluster):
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


@boxes([wire((0, 1), (1, 0)), wire((1, 1), (2, 0))])
def test_another_version(cluster):
    before = cluster.states()
    far, near = (
        cluster.start(box, *cluster.line("--apply", "--root", cluster.roots[box])).waiting() for box in (0, 1)
    )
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


@boxes(ring(2))
def test_choice_of_ports_and_bad_input(cluster):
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
        (["--undo", "--boxes", "2", "--root", "/tmp"], "no option but --root"),
        (["--undo", "--root", "/dev/null"], "a folder that exists"),
        *((["--subnets", bad], "10.80.0.0/16") for bad in ("10.0.0.0/8", "10.1.1.0/16", "127.0.0.0/16", "x")),
    ]:
        cluster.run(0, cluster.arx, "setup", *options).refused(words, status=2)

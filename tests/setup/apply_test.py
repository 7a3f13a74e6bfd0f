"""`arx setup --apply` and `--undo`, against the real netplan, NetworkManager and systemd-networkd."""

import os
import pty
import re
import shutil
import signal
import subprocess

from cluster import (
    BACKUPS,
    NETPLAN,
    PAIR,
    SYSCTLS,
    UNCHANGED,
    boxes,
    eventually,
    functions,
    lanes_of,
    ring,
    subnets_of,
    wire,
)
from on_boxes import BUILD, LIMIT_S
from pytest import mark, param

pytestmark = mark.boots
MANAGER, NETWORKD = "NetworkManager", "networkd"
# DGX OS has NetworkManager.
either_renderer = mark.parametrize("renderer", [MANAGER, param(NETWORKD, marks=mark.slow)])
slow_with_either_renderer = mark.parametrize(
    "renderer", [param(r, marks=mark.slow) for r in (MANAGER, NETWORKD)]
)
CHAIN = [wire((0, 1), (1, 0)), wire((1, 1), (2, 0))]
PORT, TWIN = functions(1)  # box0's, in a pair
BACK = "this box is back as it was"
UUID = "5d6e5c2a-0000-4000-8000-000000000000"


def ethernets(definitions):
    return f"network: {{ethernets: {{{definitions}}}}}\n"


def limit_switch(cluster, mtu):
    """Its ports then drop frames that are over 18 bytes longer."""
    ends = re.findall(
        r"^(end\d+)", subprocess.check_output(["ip", "-n", "cables", "-brief", "link"], text=True), re.M
    )
    commands = "".join(f"link set {end} mtu {mtu}\n" for end in ends[: 2 * len(cluster.boxes)])
    subprocess.run(["ip", "-n", "cables", "-batch", "-"], input=commands, text=True, check=True)


def pause_netplan(cluster, box):
    """Holds up netplan's next change. Opening the returned pipe waits for it, and closing ends the pause."""
    os.mkfifo(pipe := cluster.roots[box] / "var/lib/pause")
    cluster.write(box, "var/lib/fault", "cat /var/lib/pause && echo 'a warning' >&2")
    return pipe


def start_with_jumping_clock(cluster, *options):
    """On box0, `time_out` can then make --wait run out."""
    line = cluster.line("--apply", *options)
    preload = ["env", f"LD_PRELOAD={BUILD}/lib/libsetup_clock_jump.so", f"CLOCK_JUMP_S={LIMIT_S}"]
    return [cluster.start(box, *([] if box else preload), *line) for box in cluster.boxes]


def time_out(started, cause, *advice):
    """Once box0 says that it is waiting for that cause, its time is over, and every box must go back."""
    started[0].waiting(cause).send_signal(signal.SIGUSR1)
    for process in started:
        process.end().failed("on box0, ", cause, *advice, BACK)


def assert_no_twin_answered(cluster):
    links = [link for found in cluster.each(cluster.links) for link in found.values()]
    owners = {address["local"]: link["address"] for link in links for address in link["addr_info"]}
    for table in cluster.each(lambda box: cluster.shell(box, "ip -4 neighbour")):
        entries = re.findall(r"^(\S+) dev en\S+ lladdr (\S+)", table, re.MULTILINE)
        assert entries and all(owners[address] == mac for address, mac in entries), table


def cabled(name, cabling, subnets, lanes, *marks):
    return param(subnets, lanes, id=name, marks=[boxes(cabling), *marks])


@mark.parametrize(
    ("subnets", "lanes"),
    [
        cabled("pair_with_two_cables", ring(2), 4, 4, mark.slow),
        cabled("ring_of_3", ring(3), 6, 6, mark.slow),
        cabled("ring_of_4", ring(4), 8, 8),
        cabled("ring_of_5", ring(5), 10, 10, mark.slow),
        cabled("ring_of_8", ring(8), 16, 16, mark.slow),
        cabled("switch", [wire((0, 0), (1, 1), (2, 0), (3, 1))], 2, 12, mark.slow),
    ],
)
def test_from_cables_to_health(cluster, subnets, lanes):
    # The boxes start as strict as Linux can be, with no LAN, and with no renderer running.
    start = "ip link delete lan0; sysctl net.ipv4.ip_forward=0 net.ipv4.conf.all.rp_filter=1"
    cluster.each(lambda box: cluster.shell(box, start))
    cluster.boot()
    plans = cluster.apply("--routes")
    assert len(set(subnets_of(plans[0]))) == subnets, plans[0]
    assert all(lanes_of(plan) == lanes_of(plans[0]) for plan in plans), plans
    cluster.assert_all_reach_all()
    assert_no_twin_answered(cluster)
    cluster.assert_healthy(lanes, "en")
    assert cluster.plans("--routes") == plans


@mark.slow
@boxes(ring(4))
def test_a_printed_plan_works_and_a_box_that_forwards_ip_is_no_router(cluster):
    cluster.boot(NETWORKD)
    cluster.put_in_force(cluster.plans("--routes"))
    eventually(
        lambda: [table.count("metric 777") for table in cluster.each(lambda b: cluster.shell(b, "ip route"))],
        [4] * 4,
    )
    cluster.assert_all_reach_all()
    doctor = [cluster.arx, "doctor", "--no-measure", "--boxes", 3, "--wait", 120]
    for outcome in cluster.each(lambda box: box and cluster.run(box, *doctor, ARX_LOG="info"))[1:]:
        # Only a dial through another box joins two subnets. Others can fail as their peer starts or ends.
        assert "different subnets" not in outcome.out + outcome.err, outcome.err


@either_renderer
@boxes(PAIR)
def test_apply_and_undo(cluster, renderer):
    old = cluster.write(0, NETPLAN, "# mine\r\nnetwork:\r\n  version: 2")
    old.chmod(0o640)
    cluster.boot(renderer)
    if renderer == NETWORKD:  # NetworkManager keeps its ports up
        cluster.shell(1, "; ".join(f"ip link set {name} down" for name in functions(0)))
        cluster.run(1, *cluster.line()).refused("enp1s0f0np0: it is down", "no RoCE port is left")
    before = cluster.states()

    plans = cluster.apply()
    assert [(root / NETPLAN).read_text() for root in cluster.roots] == plans
    assert old.stat().st_mode & 0o777 == 0o600
    arp = "cd /proc/sys/net/ipv4/conf; cat enP2p1s0f0np0/arp_ignore enp1s0f0np0/arp_announce"
    assert cluster.shell(1, arp) == "1\n2\n"
    applied = cluster.states()
    assert all("np" in line or "60-arx" in line for line in before ^ applied), "not only the ports changed"
    cluster.assert_healthy(2)

    cluster.apply("--routes", "--subnets", "10.80.0.0/16")
    assert "10.77" not in cluster.shell(0, "ip address")
    old.write_text(edited := old.read_text() + "# edited\n")
    cluster.write(0, "var/lib/fault", "exit 1")
    cluster.undo(0).failed("failed with the old files back in place")
    cluster.each(lambda box: cluster.undo(box).ok())
    eventually(cluster.states, applied)
    assert edited in [file.read_text() for file in (cluster.roots[0] / BACKUPS / "undone").rglob("*.yaml")]
    cluster.each(lambda box: cluster.undo(box).ok())
    eventually(cluster.states, before)
    cluster.undo(0).refused("nothing to undo")


@slow_with_either_renderer
@boxes(PAIR)
def test_backups_of_version_0_1_still_undo(cluster, renderer):
    """The files are as 0.1.0 left them, after a plan with --routes and then one in other subnets without."""
    names = ["arp_ignore", "arp_announce", "forwarding", "rp_filter"]

    def netplan(subnet):
        port = '    "{}":\n      addresses: [10.{}.{}.1/24]\n      mtu: 9000\n      optional: true\n'
        return (
            "network:\n  version: 2\n  ethernets:\n"
            + port.format(PORT, subnet, 0)
            + port.format(TWIN, subnet, 1)
        )

    def sysctls(*values):
        return "".join(
            f"net/ipv4/conf/{p}/{n} = {v}\n"
            for p in (PORT, TWIN)
            for n, v in zip(names, values, strict=False)
        )

    def links(subnet, mtu):
        port = "address flush dev {0} to 10.{1}.{2}.1/32\nlink set dev {0} mtu {3}\n"
        return port.format(PORT, subnet, 0, mtu) + port.format(TWIN, subnet, 1, mtu)

    def boot_with(subnet, *values):
        cluster.write(0, NETPLAN, netplan(subnet))
        cluster.write(0, SYSCTLS, "# Made by `arx setup`.\n" + sysctls(*values))
        cluster.reboot(0)
        eventually(lambda: [a.ip.packed[1] for a in cluster.addresses(0).values()], [subnet] * 2)

    cluster.boot(renderer)
    for line in sysctls(0, 0, 0, 0).splitlines():
        cluster.run(0, "sysctl", line.replace(" ", "")).ok()
    before = cluster.state(0)
    cluster.write(0, f"{BACKUPS}/1/sysctl-values", sysctls(0, 0, 0, 0))
    cluster.write(0, f"{BACKUPS}/1/ip-commands", links(77, 1500))
    boot_with(77, 1, 2, 1, 2)
    first = cluster.state(0)
    for name in NETPLAN, SYSCTLS:
        cluster.write(0, f"{BACKUPS}/2/{name}", (cluster.roots[0] / name).read_text())
    cluster.write(0, f"{BACKUPS}/2/sysctl-values", sysctls(1, 2))
    cluster.write(0, f"{BACKUPS}/2/ip-commands", links(80, 9000))
    boot_with(80, 1, 2)
    undone_before = cluster.write(0, f"{BACKUPS}/undone/{NETPLAN}", "# from an earlier --undo\n")

    for state in first, before:
        cluster.undo(0).ok()
        eventually(lambda: cluster.state(0), state)
    assert undone_before.read_text() == "# from an earlier --undo\n"


@boxes([wire((0, 0), (1, 0), (2, 0))])
def test_a_switch_that_drops_large_frames(cluster):
    cluster.boot(MANAGER)
    limit_switch(cluster, 1566)
    for outcome in cluster.setup("--apply"):
        assert re.findall(r"mtu: (\d+)", outcome.ok()) == ["1500"] * 2
        assert (
            "gets an MTU of 1500" in outcome.err and "let the switch pass frames of 9216 bytes" in outcome.err
        )
    cluster.assert_all_reach_all()


@boxes(PAIR)
def test_other_files_keep_their_addresses_but_not_dhcp(cluster):
    route = "routes: [{to: 172.20.0.0/16, via: 192.168.100.1}]"
    cluster.write(0, "etc/netplan/40-cx7.yaml", ethernets(f"{TWIN}: {{dhcp4: true}}"))
    cluster.write(
        0,
        "etc/netplan/99-sync.yaml",
        ethernets(f"{PORT}: {{addresses: [192.168.100.10/24, 'FD00::10/64'], mtu: 9000, {route}}}"),
    )
    default = (
        f"uuid: {UUID}, name: Wired connection 7, passthrough: {{connection.autoconnect-priority: '-999'}}"
    )
    cluster.write(
        0,
        f"etc/netplan/90-NM-{UUID}.yaml",
        ethernets(f"NM-{UUID}: {{match: {{name: {TWIN}}}, dhcp4: true, networkmanager: {{{default}}}}}"),
    )
    cluster.boot(MANAGER)
    eventually(lambda: "172.20.0.0/16" in cluster.shell(0, "ip route"))
    cluster.apply()
    for reboot in False, True:
        if reboot:
            cluster.reboot(0)
        wanted = {"10.77.0.0/24", "10.77.1.0/24", "192.168.100.0/24", "172.20.0.0/16"}
        eventually(lambda wanted=wanted: wanted - set(cluster.shell(0, "ip route").split()), set())
        # While it waits for DHCP, NetworkManager has a port as "connecting", and in the end takes it down.
        assert cluster.shell(0, f"nmcli -g ipv4.method connection show netplan-{TWIN}") == "manual\n"
        eventually(
            lambda: cluster.shell(0, f"nmcli -g GENERAL.STATE device show {TWIN}"), "100 (connected)\n"
        )


STORAGE = "addresses: [192.168.50.2/24], routes: [{to: 172.20.0.0/16, via: 192.168.50.1}]"
CONFLICTS = {
    "by_name": ("50-storage.yaml", f"storage: {{match: {{name: {PORT}}}, {STORAGE}}}", '"storage"'),
    "by_pattern": ("50-storage.yaml", f"a: {{match: {{name: 'enP2*np1'}}, {STORAGE}}}", TWIN),
    "by_mac": (
        "50-storage.yaml",
        f"storage: {{match: {{macaddress: '02:77:00:01:00:01'}}, {STORAGE}}}",
        PORT,
    ),
    "any_port": ("50-all.yaml", "all: {match: {}, dhcp4: true}", '"all"'),
    "profile": (
        f"90-NM-{UUID}.yaml",
        f"NM-{UUID}: {{renderer: {MANAGER}, match: {{name: {PORT}}}, networkmanager: {{uuid: {UUID}}}}}",
        "also configures",
    ),
    "renamed": ("50-cx7.yaml", f"cx: {{match: {{driver: mlx5_core}}, set-name: {PORT}}}", '"cx"'),
    "later_mtu": ("99-nvidia-sync-cluster.yaml", f"{PORT}: {{mtu: 1500}}", "mtu"),
    "later_dhcp": ("99-nvidia-sync-cluster.yaml", f"{TWIN}: {{dhcp4: true}}", "dhcp4"),
    "not_at_boot": ("40-cx7.yaml", f"{PORT}: {{activation-mode: manual}}", "manual"),
}


@mark.parametrize(
    "names",
    [
        param(["by_name", "profile", "later_mtu"], id="common"),
        param(list(CONFLICTS)[1:], id="all", marks=mark.slow),
    ],
)
@boxes(PAIR)
def test_a_conflicting_file_is_named_on_all_boxes(cluster, names):
    cluster.boot()
    elsewhere = ["name: lan0", "name: 'en*', macaddress: '02:00:00:00:00:99'", "driver: [r8127, igb]"]
    others = ", ".join(f"other{i}: {{match: {{{match}}}}}" for i, match in enumerate(elsewhere))
    cluster.write(1, "etc/netplan/10-others.yaml", ethernets(others))
    for name, definition, word in map(CONFLICTS.get, names):
        file = cluster.write(0, f"etc/netplan/{name}", ethernets(definition))
        before = cluster.states()
        for outcome in cluster.setup("--apply"):
            outcome.failed("on box0", f"/etc/netplan/{name}", word, UNCHANGED)
        assert cluster.states() == before
        cluster.undo(1).refused("nothing to undo")
        file.unlink()


@mark.slow
@boxes(PAIR)
def test_an_address_or_route_from_outside_netplan_is_not_lost(cluster):
    cluster.boot(MANAGER)
    cluster.apply()
    for command, words in [
        (f"route add 172.20.0.0/16 via 10.77.0.9 dev {PORT}", "its route to 172.20.0.0/16"),
        (
            f"address add 192.168.50.2/24 dev {TWIN} valid_lft 600 preferred_lft 600",
            "its address 192.168.50.2/24",
        ),
        (f"route add 128.0.0.0/1 dev {PORT}", "its route to 128.0.0.0/1"),
        (f"address add 10.77.0.9/24 dev {PORT}", "its address 10.77.0.9/24"),
        (f"address add fd00:50::2/64 dev {PORT}", "its address fd00:50::2/64"),
        (f"route add fd00:60::/64 dev {TWIN}", "its route to fd00:60::/64"),
    ]:
        cluster.shell(0, f"ip {command}")
        before = cluster.states()
        for outcome in cluster.setup("--apply", "--routes"):
            outcome.failed("would lose " + words, UNCHANGED)
        assert cluster.states() == before
        cluster.shell(0, "ip " + command.replace(" add ", " delete "))


@boxes(PAIR)
def test_a_file_that_hides_the_plan_is_named(cluster):
    cluster.boot()
    cluster.shell(0, f"mkdir -p /run/netplan; echo '{ethernets('lan0: {}')}' >/run/netplan/60-arx.yaml")
    for outcome in cluster.setup("--apply"):
        outcome.failed("on box0", "/run/netplan/60-arx.yaml", UNCHANGED)


@boxes([wire((0, 0), (1, 0), (2, 0))])
def test_a_second_group_on_a_switch_does_not_take_the_same_addresses(cluster):
    cluster.boot()
    cluster.shell(2, "ip address add 10.77.1.2/24 dev enP2p1s0f0np0")
    for process in [cluster.start(box, *cluster.line("--apply", "--boxes", 2)) for box in (0, 1)]:
        process.end().failed("on box1, another machine", "10.77.1.2", "--subnets", UNCHANGED)


@boxes(PAIR)
def test_a_hang_up_does_not_stop_it(cluster):
    cluster.boot(NETWORKD)
    pipe = pause_netplan(cluster, 0)
    other = cluster.start(1, *cluster.line("--apply"))
    terminal, line = pty.openpty()
    # As sshd's shell does, the session's leader passes the hang-up on to its job.
    job = 'trap "trap \'\' HUP; kill -HUP 0; touch /var/lib/hung-up" HUP; "$@" & wait $!; wait $!'
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], line)
    session = cluster.start(
        0, "setsid", "--ctty", "bash", "-c", job, "bash", *cluster.line("--apply"), streams=streams
    )
    os.close(line)
    with pipe.open("w"):
        os.close(terminal)
        eventually((cluster.roots[0] / "var/lib/hung-up").exists)
    assert session.wait() == 0
    other.end().ok()
    cluster.assert_all_reach_all()


@either_renderer
@boxes(PAIR)
def test_only_what_changes_is_disturbed(cluster, renderer):
    def addresses_lost(box):
        """Applies the plan. A marker address shows when the monitor listens, and when it has told all."""
        monitor = cluster.start(box, "ip", "-4", "-oneline", "monitor", "address")
        marker = cluster.start(
            box, "sh", "-c", "while ip address replace 127.0.0.2/8 dev lo; do sleep 0.05; done"
        )
        monitor.stdout.readline()
        marker.kill()
        outcomes = cluster.setup("--apply")
        assert all(outcome.ok() for outcome in outcomes)
        cluster.shell(box, "ip address replace 127.0.0.3/8 dev lo")
        lost = set()
        while "127.0.0.3" not in (line := monitor.stdout.readline()):
            lost.update(re.findall(r"^Deleted \d+: (\w+)", line))
        return lost, outcomes[box].err

    cluster.boot(renderer)
    assert "lan0" not in addresses_lost(0)[0]
    cluster.write(0, "var/lib/fault", "exit 1")
    lost, said = addresses_lost(0)
    assert lost == set() and "has this plan already" in said

    # The files are right, but the port is not.
    (cluster.roots[0] / "var/lib/fault").unlink()
    cluster.shell(0, f"ip link set {PORT} mtu 1500")
    assert "lan0" not in addresses_lost(0)[0]
    assert cluster.links(0)[PORT]["mtu"] == 9000


@either_renderer
@boxes([wire((0, 0), (1, 1)), wire((0, 1), (1, 0))])
def test_what_a_new_plan_drops_is_taken_back(cluster, renderer):
    def sysctls():
        return cluster.shell(
            0, f"cd /proc/sys/net/ipv4/conf; cat {PORT}/forwarding {PORT}/rp_filter enp1s0f0np0/arp_ignore"
        ).split()

    cluster.shell(0, f"sysctl net.ipv4.ip_forward=0 net.ipv4.conf.{PORT}.rp_filter=1")
    cluster.write(0, "etc/netplan/40-cx7.yaml", ethernets("enp1s0f0np0: {dhcp4: true}"))
    cluster.boot(renderer)
    before = sysctls()
    cluster.apply("--routes")
    assert sysctls() == ["1", "2", "1"]
    with_routes = cluster.states()
    one_cable = ["=rocep1s0f1,roceP2p1s0f1", "=rocep1s0f0,roceP2p1s0f0"]

    def drop_a_cable():
        return cluster.each(
            lambda box: cluster.run(box, *cluster.line("--apply"), NCCL_IB_HCA=one_cable[box])
        )

    cluster.shell(0, "ip address add 192.168.50.2/24 dev enp1s0f0np0")
    for outcome in drop_a_cable():
        outcome.failed("enp1s0f0np0 would lose its address 192.168.50.2/24", UNCHANGED)
    cluster.shell(0, "ip address delete 192.168.50.2/24 dev enp1s0f0np0")
    assert all(outcome.ok() for outcome in drop_a_cable())
    assert sysctls() == before
    eventually(lambda: set(cluster.addresses(0)), {PORT, TWIN})
    cluster.each(lambda box: cluster.undo(box).ok())
    eventually(cluster.states, with_routes)


@slow_with_either_renderer
@boxes(CHAIN)
def test_a_failure_on_one_box_takes_all_back(cluster, renderer):
    cluster.boot(renderer)
    before = cluster.states()
    cluster.write(0, "var/lib/fault", "echo 'no room' >&2; exit 1")
    outcomes = cluster.setup("--apply")
    for outcome in outcomes:
        outcome.failed("on box0, `netplan generate` failed")
    outcomes[0].failed("no room", BACK)
    eventually(cluster.states, before)

    pipe = pause_netplan(cluster, 0)
    started = [cluster.start(box, *cluster.line("--apply")) for box in cluster.boxes]
    with pipe.open("w"):
        eventually(lambda: len(cluster.addresses(2)), 2)
        started[2].terminate()
    for process in started:
        process.end().failed("was stopped on box2", BACK)
    eventually(cluster.states, before)


@mark.slow
@boxes(PAIR)
def test_a_plan_that_does_not_take_effect_is_taken_back(cluster):
    cluster.boot(NETWORKD)
    before = cluster.states()
    cluster.shell(0, f"printf '[Match]\\nName={PORT}\\n' >/etc/systemd/network/05-mine.network")
    started = start_with_jumping_clock(cluster)
    eventually(lambda: len(cluster.addresses(1)), 2)
    time_out(started, f"{PORT} does not have 10.77.0.1", "/etc/systemd/network")
    eventually(cluster.states, before)


@mark.slow
@boxes(PAIR)
def test_boxes_that_cannot_exchange_full_frames_go_back(cluster):
    cluster.boot(MANAGER)
    before = cluster.states()
    pipe = pause_netplan(cluster, 1)
    started = start_with_jumping_clock(cluster)
    with pipe.open("w"):
        limit_switch(cluster, 8990)
    time_out(started, "(on box1) does not answer pings of 9000 bytes")
    eventually(cluster.states, before)


@mark.slow
@mark.parametrize(
    ("rule", "what"), [param("", "pings", id="docker"), param("ip protocol icmp accept;", "TCP", id="ufw")]
)
@boxes(CHAIN)
def test_routes_that_a_firewall_blocks_fail(cluster, rule, what):
    cluster.boot(NETWORKD)
    cluster.run(
        1, "nft", f"table ip t {{ chain c {{ type filter hook forward priority 0; policy drop; {rule} }}; }}"
    ).ok()
    before = cluster.states()
    started = start_with_jumping_clock(cluster, "--routes")
    time_out(started, f"through box1 does not carry {what}", "ip-forward-no-drop")
    eventually(cluster.states, before)


@boxes(PAIR)
def test_a_netplan_that_cannot_work_is_found_before_the_meeting(cluster):
    cluster.boot()
    cluster.write(0, "etc/netplan/10-other.yaml", "network: [")
    cluster.run(0, *cluster.line("--apply")).refused("10-other.yaml", "`netplan get` failed", UNCHANGED)
    (cluster.roots[0] / "timeout").symlink_to(shutil.which("timeout"))
    no_netplan = cluster.run(0, "env", f"PATH={cluster.roots[0]}", *cluster.line("--apply"))
    no_netplan.refused("netplan is not on PATH", UNCHANGED)

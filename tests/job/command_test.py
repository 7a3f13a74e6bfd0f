"""What the command gets from `arx run --boxes`: its variables, its flags and its interface."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import Launcher, cut_lan, everywhere, flags, ip, processes, start_and_stop, succeed, values
from on_boxes import ARX, RIG, environment, on, until

# The cables run 0, 2, 1, 4, 3.
SHUFFLED_RING = "\n".join(
    f"lane {a},enp1s0f1np1,10.1.{a}.1/24 {b},enp1s0f0np0,10.1.{a}.2/24"
    for a, b in [(0, 2), (2, 1), (1, 4), (4, 3), (3, 0)]
)


@pytest.mark.boxes(SHUFFLED_RING)
def test_ranks_follow_the_cables_from_the_head():
    job = succeed(everywhere("report"))
    assert values(job, "RANK") == values(job, "NODE_RANK") == ["0", "2", "1", "4", "3"]
    for box, launcher in enumerate(job):
        own = f"10.200.0.{box + 1}"
        expected = {"WORLD_SIZE": "5", "LOCAL_RANK": "0", "MASTER_ADDR": "10.200.0.1", "MASTER_PORT": "29500"}
        expected |= {"NCCL_SOCKET_IFNAME": "lan0", "GLOO_SOCKET_IFNAME": "lan0", "NCCL_NET": "arx"}
        expected |= {"VLLM_HOST_IP": own, "SGLANG_HOST_IP": own}
        assert expected.items() <= launcher.variables.items(), launcher.variables
        assert not {"ARX_JOB", "ARX_LINGER_S", "ARX_LAN_FAILOVER"} & launcher.variables.keys()
        assert "warning" not in launcher.log
    job = succeed(everywhere("report", options=["--head", "box4"]))
    assert values(job, "RANK") == ["3", "1", "2", "4", "0"]
    assert values(job, "MASTER_ADDR") == ["10.200.0.5"] * 5


@pytest.mark.boxes("ring 2")
def test_node_rank_picks_the_rank():
    job = succeed([Launcher(0, "report"), Launcher(1, "report", NODE_RANK="0")])
    assert values(job, "RANK") == values(job, "NODE_RANK") == ["1", "0"]
    assert values(job, "MASTER_ADDR") == ["10.200.0.2"] * 2


def expect_flags(command, head, worker, **variables):
    job = start_and_stop(everywhere(*command.split(), STAY="1", **variables))
    assert [" ".join(launcher.words) for launcher in job] == [head, worker], [each.words for each in job]
    return job


@pytest.mark.boxes("chain 2")
def test_vllm_gets_the_flags_that_it_lacks():
    job = expect_flags(
        "vllm serve m -tp 2", f"serve m -tp 2 {flags(0)}", f"serve m -tp 2 {flags(1)} --headless"
    )
    assert f"flags added: {flags(1)} --headless\n" in job[1].log
    own = "serve m -n 2 --master_addr=10.200.0.2 --master-port 777"
    job = expect_flags(f"vllm {own}", f"{own} --node-rank 1 --headless", f"{own} --node-rank 0")
    assert values(job, "MASTER_PORT") == ["777"] * 2
    expect_flags("env A=1 vllm serve m -dpe", f"serve m -dpe {flags(0)}", f"serve m -dpe {flags(1)}")
    expect_flags("vllm bench serve", "bench serve", "bench serve")


@pytest.mark.boxes("chain 2")
def test_vllms_own_rules_are_kept():
    own = "serve m -dp 2 --data-parallel-address 10.200.0.2"
    second = [flags(rank, "10.200.0.2") for rank in (0, 1)]
    expect_flags(f"vllm {own}", f"{own} {second[1]} --headless", f"{own} {second[0]}")
    own = "serve m --api-server-count 2 -tp 2 --grpc_port=9"
    expect_flags(f"vllm {own}", f"{own} {flags(0)}", f"serve m -tp 2 {flags(1)} --headless")
    own = "--model m -tp 2"
    module = f"-m vllm.entrypoints.openai.api_server {own}"  # which ignores --headless
    headless = f"-m vllm.entrypoints.cli.main serve {own} {flags(1)} --headless"
    expect_flags(f"python3.0 {module}", f"{module} {flags(0)}", headless)
    module = module.replace("-m ", "-um")
    expect_flags(f"python3.0 {module}", f"{module} {flags(0)}", headless.replace("-m ", "-um ", 1))
    for first, other in ("--headless", ""), ("-dpr 1", "-dpr 0"), ("-dpn 1", "-dpn 0"):
        lines = [f"serve m {first}".split(), f"serve m {other}".split()]
        job = start_and_stop([Launcher(box, "vllm", *lines[box], STAY="1") for box in (0, 1)])
        assert [each.words for each in job] == [lines[box] + second[1 - box].split() for box in (0, 1)]


@pytest.mark.boxes("chain 2")
def test_accelerate_and_lightning_get_their_flags():
    added = "--num_machines 2 --num_processes 2 --machine_rank {} --main_process_ip 10.200.0.1"
    added += " --main_process_port 29500"
    script = "--multi_gpu --mixed_precision bf16 t.py --num_machines 9"
    expect_flags(f"accelerate launch {script}", *(f"launch {added.format(rank)} {script}" for rank in (0, 1)))
    added = "--num-nodes 2 --node-rank {} --main-address 10.200.0.1 --main-port 29500"
    expect_flags("fabric run t.py", *(f"run {added.format(rank)} t.py" for rank in (0, 1)))


@pytest.mark.boxes("chain 2")
def test_sglang_and_torchrun_get_theirs():
    module = "-u -m sglang.launch_server"
    added = [f"--nnodes 2 --node-rank {rank} --dist-init-addr 10.200.0.1:29500" for rank in (0, 1)]
    expect_flags(f"python3.0 {module}", f"{module} {added[0]}", f"{module} {added[1]}")
    own = "serve m --dist-init-addr 10.200.0.2:5000"
    expect_flags(f"sglang {own}", f"{own} --nnodes 2 --node-rank 1", f"{own} --nnodes 2 --node-rank 0")
    script = "--nproc-per-node 1 -m train --nnodes 9 --node-rank 9"  # the last two are the script's
    expect_flags(f"torchrun {script}", f"{flags(0)} {script}", f"{flags(1)} {script}")
    own = "--rdzv-backend=c10d --rdzv_endpoint elsewhere:1 t.py"
    expect_flags(f"torchrun {own}", f"--node-rank 0 {own}", f"--node-rank 1 {own}", PET_NNODES="1:2")
    own = "--rdzv-endpoint 10.200.0.2:29400 t.py"  # with the static back end, rank 0 listens there
    expect_flags(f"torchrun {own}", f"--nnodes 2 --node-rank 1 {own}", f"--nnodes 2 --node-rank 0 {own}")


@pytest.mark.boxes("ring 3")
def test_what_the_user_gave_is_kept():
    own = {"WORLD_SIZE": "6", "MASTER_PORT": "1234", "NCCL_SOCKET_IFNAME": "lan", "STAY": "1"}
    cabled = {"VLLM_HOST_IP": "10.0.0.1", "MASTER_ADDR": "10.0.0.2"}  # box0's cable to the head
    job = start_and_stop(
        [
            Launcher(0, "vllm", "serve", "m", **own, **cabled),
            Launcher(1, "vllm", "serve", "m", RANK="0", **own),
            Launcher(2, "vllm", "serve", "m", "--node-rank", "1", "--headless", **own),
        ]
    )
    assert values(job, "RANK") == ["2", "0", "1"]
    assert cabled.items() <= job[0].variables.items()
    assert all(own.items() <= launcher.variables.items() for launcher in job)
    assert " ".join(job[2].words[2:]) == (
        "--node-rank 1 --headless --nnodes 3 --master-addr 10.200.0.2 --master-port 1234"
    )


@pytest.mark.boxes("chain 2")
def test_words_and_names_stay_text():
    words = ["a b", "it's", "", "$(touch hacked)", "two\nlines\x1b'\\"]
    job = succeed([Launcher(box, "report", *words, NCCL_HOSTID=f"`b{box}` \x1b") for box in (0, 1)])
    assert job[1].words == words
    assert "the head is `b0` ?;" in job[1].log


# Writes every packet that its box sees to the file `wire`.
CAPTURE = """import socket
s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
with open("wire", "wb", buffering=0) as wire:
    while True:
        wire.write(s.recv(65536))"""


@pytest.mark.boxes("chain 2")
def test_no_word_of_the_command_is_shown_or_sent():
    subprocess.Popen(on(1, sys.executable, "-c", CAPTURE))
    until(Path("wire").exists)
    line = "env HF_TOKEN=sesame vllm serve s3://me:sesame@host --s3-secret-key sesame --api-key=sesame"
    job = start_and_stop(everywhere(*line.split(), ARX_LOG="info", STAY="1"))
    assert job[1].words[:5] == line.split()[3:]
    for mistake in ["HF_TOKEN=sesame", "vllm"], ["vllm serve --api-key sesame"]:
        job += [Launcher(box, *mistake) for box in (0, 1)]
        assert 127 in [launcher.process.wait() for launcher in job[-2:]]
        alone = subprocess.run([ARX, "run", *mistake], env=environment(0), capture_output=True, check=False)
        assert alone.returncode == 127 and b"sesame" not in alone.stderr
    # As when the variable after a flag is empty, and the next word takes its place.
    job += [Launcher(0, "vllm", "serve", flag, "sesame").ends(2) for flag in ("--master-port", "--node-rank")]
    assert not any("sesame" in launcher.log for launcher in job)
    until(lambda: b"box0" in Path("wire").read_bytes())
    assert b"sesame" not in Path("wire").read_bytes()


@pytest.mark.boxes("chain 2")
def test_no_process_title_keeps_a_word_of_the_command():
    job = everywhere("env", "HF_TOKEN=sesame", "sh", "-c", "report; exec sleep 1000")
    until(Path("words.box0").exists)
    assert job[0].variables["HF_TOKEN"] == "sesame"
    titles = subprocess.run(
        ["cat", *(f"/proc/{pid}/cmdline" for pid in processes(0))], capture_output=True, check=False
    )
    assert b"--boxes" in titles.stdout and b"sesame" not in titles.stdout


@pytest.mark.boxes("switch 3")
def test_boxes_without_rdma_meet_over_tcp():
    assert values(succeed(everywhere("report", NCCL_IB_DISABLE="1")), "RANK") == ["0", "1", "2"]


@pytest.mark.boxes("chain 2")
def test_a_lan_that_leads_nowhere_is_passed_over():
    cut_lan(1)
    job = succeed(everywhere("report"))
    assert values(job, "GLOO_SOCKET_IFNAME") == ["enp1s0f1np1", "enp1s0f0np0"]
    assert values(job, "MASTER_ADDR") == ["10.0.0.1"] * 2


@pytest.mark.boxes("ring 3")
def test_an_interface_that_not_all_reach_is_refused():
    Path("nccl.conf").write_text("NCCL_SOCKET_IFNAME=enp1s0f0np0\n")
    odd = Launcher(1, "report", NCCL_CONF_FILE="nccl.conf", ARX_TIMEOUT_S="1")
    for launcher in odd, Launcher(0, "report"), Launcher(2, "report"):
        launcher.refuses("box1 has no interface", "unset NCCL_SOCKET_IFNAME", "(10.0.0.2) is not reached by")


@pytest.mark.boxes("chain 2")
def test_many_bridges_do_not_hide_the_cable():
    cut_lan(1)
    for i in range(20):
        ip(1, "link", "add", f"guests{i}", "up", "type", "veth", "peer", "name", f"guest{i}")
        ip(1, "link", "set", f"guest{i}", "up")
        ip(1, "address", "add", f"172.20.{i}.1/24", "dev", f"guests{i}")
    assert values(succeed(everywhere("report")), "GLOO_SOCKET_IFNAME") == ["enp1s0f1np1", "enp1s0f0np0"]


@pytest.mark.boxes("chain 2")
def test_an_address_that_comes_late_is_waited_for():
    for named in {}, {"NCCL_SOCKET_IFNAME": "lan0"}:
        ip(1, "address", "flush", "dev", "lan0")
        late = Launcher(1, "report", **named)
        until(lambda late=late: "waiting" in late.log or late.process.poll() is not None)
        ip(1, "address", "add", "10.200.0.2/24", "dev", "lan0")
        assert values(succeed([Launcher(0, "report"), late]), "VLLM_HOST_IP") == ["10.200.0.1", "10.200.0.2"]
    assert "waiting: NCCL_SOCKET_IFNAME names no interface that is up" in late.log


@pytest.mark.boxes("chain 2")
def test_a_box_with_unusable_roce_ports_uses_the_lan_only_when_told():
    subprocess.run([RIG.parent / "doctor/sysfs", "sys"], check=True)
    container = {"prefix": ["sh", "-c", 'mount --bind sys /sys && exec "$@"', "sh"], "WIRE_SHM": ""}
    for launcher in everywhere("report", options=["--wait", 1], **container):
        launcher.refuses("NCCL_IB_DISABLE=1")
    shutil.rmtree("sys/class/infiniband")
    Path("sys/devices/platform/MTKP0001:00").mkdir(parents=True)  # a Spark with no cable
    Launcher(0, "report", options=["--wait", 1], **container).refuses("hot-plug", "NCCL_IB_DISABLE=1")
    succeed(everywhere("report", NCCL_IB_DISABLE="1", **container))

#!/usr/bin/env python3
"""Usage: job_test.py BUILD [CASE...]

`arx run --boxes`, on emulated boxes."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from launchers import (
    ARX,
    BUILD,
    RIG,
    Launcher,
    case,
    environment,
    everywhere,
    main,
    on,
    processes,
    succeed,
    until,
)

# The cables run 0, 2, 1, 4, 3.
SHUFFLED_RING = "\n".join(
    f"lane {a},enp1s0f1np1,10.1.{a}.1/24 {b},enp1s0f0np0,10.1.{a}.2/24"
    for a, b in [(0, 2), (2, 1), (1, 4), (4, 3), (3, 0)]
)

# Like a server, it has workers in sessions of their own. A line in the pipe `end.BOX` is its last command.
SERVER = """mkfifo "end.$NCCL_HOSTID"; exec 3<>"end.$NCCL_HOSTID"
setsid sh -c 'sleep 1000 & touch "up.$NCCL_HOSTID"; wait' &
while :; do read -r last <&3 && eval "$last"; done"""


def serve(setup="", **settings):
    for old in *Path().glob("up.*"), *Path().glob("end.*"):
        old.unlink()
    launchers = everywhere("sh", "-c", f"{setup}\n{SERVER}", **settings)
    until(lambda: len(list(Path().glob("up.*"))) == len(launchers))
    return launchers


def end(box, last):
    Path(f"end.box{box}").write_text(f"{last}\n")


def signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def nothing_is_left():
    return not any(processes(box) for box in range(int(os.environ["BOXES"])))


def values(launchers, name):
    return [launcher.variables[name] for launcher in launchers]


def cut_lan(box):
    """The interface keeps its carrier, and nothing passes."""
    ends = subprocess.check_output(["ip", "-n", "cables", "-oneline", "link"], text=True).splitlines()
    name = next(end for end in ends if end.endswith(f",{box},lan0")).split()[1].split("@")[0]
    subprocess.run(["ip", "-n", "cables", "link", "set", name, "nomaster"], check=True)


# ---- What the command gets ----


@case(SHUFFLED_RING)
def ranks_follow_the_cables_from_the_head():
    job = succeed(everywhere("report"))
    assert values(job, "RANK") == ["0", "2", "1", "4", "3"]
    for box, launcher in enumerate(job):
        own = f"10.200.0.{box + 1}"
        expected = {"WORLD_SIZE": "5", "LOCAL_RANK": "0", "MASTER_ADDR": "10.200.0.1", "MASTER_PORT": "29500"}
        expected |= {"NCCL_SOCKET_IFNAME": "lan0", "GLOO_SOCKET_IFNAME": "lan0", "NCCL_NET": "arx"}
        expected |= {"VLLM_HOST_IP": own, "SGLANG_HOST_IP": own}
        assert expected.items() <= launcher.variables.items(), launcher.variables
        assert not {"ARX_JOB", "ARX_LINGER_S"} & launcher.variables.keys()
        assert "warning" not in launcher.log
    job = succeed(everywhere("report", options=["--head", "box4"]))
    assert values(job, "RANK") == ["3", "1", "2", "4", "0"]
    assert values(job, "MASTER_ADDR") == ["10.200.0.5"] * 5


def expect_flags(command, head, worker, **variables):
    job = succeed(everywhere(*command.split(), **variables))
    assert [" ".join(launcher.words) for launcher in job] == [head, worker], [each.words for each in job]
    return job


def flags(rank):
    return f"--nnodes 2 --node-rank {rank} --master-addr 10.200.0.1 --master-port 29500"


@case("chain 2")
def vllm_gets_the_flags_that_it_lacks():
    job = expect_flags(
        "vllm serve m -tp 2", f"serve m -tp 2 {flags(0)}", f"serve m -tp 2 {flags(1)} --headless"
    )
    assert f"flags added: {flags(1)} --headless\n" in job[1].log
    own = "serve m -n 2 --master_addr=10.200.0.2 --master-port 777"
    job = expect_flags(f"vllm {own}", f"{own} --node-rank 1 --headless", f"{own} --node-rank 0")
    assert values(job, "MASTER_PORT") == ["777"] * 2
    expect_flags("env A=1 vllm serve m -dpe", f"serve m -dpe {flags(0)}", f"serve m -dpe {flags(1)}")
    for alone in "serve m --distributed-executor-backend ray", "bench serve":
        expect_flags(f"vllm {alone}", alone, alone)


@case("chain 2")
def sglang_and_torchrun_get_theirs():
    module = "-u -m sglang.launch_server"
    added = [f"--nnodes 2 --node-rank {rank} --dist-init-addr 10.200.0.1:29500" for rank in (0, 1)]
    expect_flags(f"python3.0 {module}", f"{module} {added[0]}", f"{module} {added[1]}")
    own = "serve m --dist-init-addr 10.200.0.2:5000"
    expect_flags(f"sglang {own}", f"{own} --nnodes 2 --node-rank 1", f"{own} --nnodes 2 --node-rank 0")
    script = "--nproc-per-node 1 -m train --nnodes 9 --node-rank 9"  # the last two are the script's
    expect_flags(f"torchrun {script}", f"{flags(0)} {script}", f"{flags(1)} {script}")
    own = "--rdzv-backend=c10d --rdzv_endpoint elsewhere:1 t.py"
    expect_flags(f"torchrun {own}", f"--node-rank 0 {own}", f"--node-rank 1 {own}", PET_NNODES="1:2")


@case("ring 3")
def what_the_user_gave_is_kept():
    own = {"WORLD_SIZE": "6", "MASTER_PORT": "1234", "VLLM_HOST_IP": "10.9.9.9", "NCCL_SOCKET_IFNAME": "lan"}
    job = succeed(
        [
            Launcher(0, "vllm", "serve", "m", **own),
            Launcher(1, "vllm", "serve", "m", RANK="0", **own),
            Launcher(2, "vllm", "serve", "m", "--node-rank", "1", "--headless", **own),
        ]
    )
    assert values(job, "RANK") == ["2", "0", "1"]
    assert all(own.items() <= launcher.variables.items() for launcher in job)
    assert " ".join(job[2].words[2:]) == (
        "--node-rank 1 --headless --nnodes 3 --master-addr 10.200.0.2 --master-port 1234"
    )


@case("chain 2")
def words_and_names_stay_text():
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


@case("chain 2")
def no_word_of_the_command_is_shown_or_sent():
    subprocess.Popen(on(1, sys.executable, "-c", CAPTURE))
    until(Path("wire").exists)
    line = "env HF_TOKEN=sesame vllm serve s3://me:sesame@host --s3-secret-key sesame --api-key=sesame"
    job = succeed(everywhere(*line.split(), ARX_LOG="info"))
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


# ---- Interfaces ----


@case("switch 3")
def boxes_without_rdma_meet_over_tcp():
    assert values(succeed(everywhere("report", NCCL_IB_DISABLE="1")), "RANK") == ["0", "1", "2"]


@case("chain 2")
def a_lan_that_leads_nowhere_is_passed_over():
    cut_lan(1)
    job = succeed(everywhere("report"))
    assert values(job, "GLOO_SOCKET_IFNAME") == ["enp1s0f1np1", "enp1s0f0np0"]
    assert values(job, "MASTER_ADDR") == ["10.0.0.1"] * 2


@case("ring 3")
def an_interface_that_not_all_reach_is_refused():
    Path("nccl.conf").write_text("NCCL_SOCKET_IFNAME=enp1s0f0np0\n")
    odd = Launcher(1, "report", NCCL_CONF_FILE="nccl.conf", ARX_TIMEOUT_S="1")
    for launcher in odd, Launcher(0, "report"), Launcher(2, "report"):
        launcher.refuses("box1 has no interface", "unset NCCL_SOCKET_IFNAME", "(10.0.0.2) is not reached by")


# ---- The end ----


@case("ring 3")
def a_failure_stops_every_box():
    job = serve()
    end(2, "exit 7")
    job[2].ends(7)
    for launcher in job[:2]:
        launcher.ends(1, "stopping the command, because the command on box2 ended with status 7")
    assert nothing_is_left()
    job = [Launcher(box, "sleep" if box else "absent", "1000", ARX_JOB="one") for box in range(3)]
    job[0].ends(127, "cannot run absent")
    job[1].ends(1, "box0 (the head) ended with status 127")


@case("ring 3")
def every_box_of_a_failed_job_fails():
    job = serve("trap 'exit 0' TERM")
    end(2, "kill -KILL $$")
    for launcher, status in zip(job, [1, 1, 128 + signal.SIGKILL]):
        launcher.ends(status)
        assert (
            "the job has failed, because the command on box2 died of signal 9"
            in launcher.log.splitlines()[-1]
        )
    job = serve()
    end(1, "kill $$")  # systemd would take a launcher's death by SIGTERM for success
    for launcher, status in zip(job, [1, 128 + signal.SIGTERM, 1]):
        launcher.ends(status)


def end_in_turn(*statuses):
    job = serve('echo $$ >"pid.$NCCL_HOSTID"')
    for box, status in statuses:
        end(box, f"exit {status}")
        until(lambda box=box: not Path("/proc", Path(f"pid.box{box}").read_text().strip()).exists())
    return job


@case("ring 3")
def a_box_that_has_finished_waits_for_the_outcome():
    for launcher, status in zip(end_in_turn((1, 0), (0, 0), (2, 5)), [1, 1, 5]):
        assert "stopping" not in launcher.ends(status, "box2 ended with status 5").log
    assert all("because" not in launcher.log for launcher in succeed(end_in_turn((1, 0), (0, 0), (2, 0))))


@case("ring 3")
def the_heads_success_stops_the_others_after_the_grace():
    job = serve("trap '' TERM", options=["--grace", 0])
    end(1, "exit 0")
    end(0, "exit 0")
    job[2].ends(1, "box0 (the head) ended with status 0", "killing the command")
    job[0].ends(1, "was stopped when the head's had ended", "raise --grace")
    until(nothing_is_left)


@case("chain 2")
def a_full_log_holds_up_no_stop():
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, bytes(4096))
    os.set_blocking(pipe, True)
    job = [Launcher(0, "sleep", 1000, stderr=pipe, ARX_JOB="one", ARX_LOG="off")]
    Launcher(1, "sh", "-c", "exit 3", ARX_JOB="one").ends(3)
    job[0].ends(1)


@case("chain 2")
def a_stopped_process_of_the_calling_script_lives():
    script = 'sleep 1000 & kill -STOP $!; "$@"; kill -CONT $!; kill $!; wait $!; echo $? >status'
    succeed([Launcher(0, "report", prefix=["sh", "-c", script, "sh"]), Launcher(1, "report")])
    assert int(Path("status").read_text()) == 128 + signal.SIGTERM


@case("ring 3")
def one_doctors_verdict_stops_no_other():
    Path("bin/arx").write_text(f"#!/bin/sh\n{SERVER}")
    Path("bin/arx").chmod(0o755)
    job = everywhere("arx", "doctor")
    until(lambda: len(list(Path().glob("up.*"))) == 3)
    for box, status in (1, 4), (0, 3), (2, 0):
        end(box, f"exit {status}")
    for launcher, status in zip(job, [3, 4, 0]):
        assert "stopping" not in launcher.ends(status).log


@case("ring 3")
def killing_the_head_leaves_no_process():
    def supervisor(launcher):
        return int(Path("supervisor.box0").read_text())

    for victim in int, lambda launcher: -launcher, supervisor:
        job = serve('echo $PPID >"supervisor.$NCCL_HOSTID"')
        os.kill(victim(job[0].process.pid), signal.SIGKILL)
        job[0].ends(-signal.SIGKILL)
        for launcher in job[1:]:
            launcher.ends(1, "stopping the command, because", "box0 (the head)")
        until(nothing_is_left)


@case("chain 2")
def signals_reach_the_command():
    job = serve("trap 'touch got' USR1; trap 'exit 0' TERM")
    job[1].process.send_signal(signal.SIGUSR1)
    until(Path("got").exists)
    job[1].process.terminate()
    job[1].ends(0)
    job[0].ends(1, "the command on box1 ended after signal 15")
    assert nothing_is_left()


@case("chain 2")
def the_command_has_the_terminal_and_one_ctrl_c():
    # The launcher passes signals on in order, so a second SIGINT would come before the SIGUSR1.
    program = """import pathlib, signal as s, sys
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1])
pathlib.Path(input()).touch()
s.sigwait([s.SIGINT])
pathlib.Path("interrupted").touch()
sys.exit(s.sigwait([s.SIGINT, s.SIGUSR1]))"""
    keyboard, terminal = pty.openpty()
    head = Launcher(0, sys.executable, "-c", program, terminal=terminal, ARX_JOB="one")
    other = Launcher(1, "sleep", 1000, ARX_JOB="one")
    os.write(keyboard, b"typed\n")
    until(Path("typed").exists)
    head.process.send_signal(signal.SIGSTOP)  # or two signals could merge into one
    os.waitpid(head.process.pid, os.WUNTRACED)
    os.write(keyboard, b"\x03")
    until(Path("interrupted").exists)
    head.process.send_signal(signal.SIGUSR1)
    head.process.send_signal(signal.SIGCONT)
    head.ends(signal.SIGUSR1)
    other.ends(1)


@case("ring 3")
def a_silent_box_ends_the_job_but_no_frozen_one_or_pulled_cable():
    job = serve(options=["--silence", 2])
    frozen = processes(1)
    signal_all(frozen, signal.SIGSTOP)
    for port in 0, 1:
        cable(0, port, "down")
    cut_lan(2)
    job[0].ends(1, "box2 has not answered for 2 s")
    job[2].ends(1, "box0 (the head) has not answered")
    signal_all(frozen, signal.SIGCONT)
    job[1].ends(1, "box2 has not answered")


# ---- Meeting ----


@case("ring 3")
def a_missing_box_is_an_error():
    Launcher(0, "report", options=["--wait", 1]).refuses("after 1 s (--wait), 1 of 3 boxes are here: box0")


@case("ring 3")
def boxes_come_and_go_beside_a_doctor():
    job = [Launcher(box, "report") for box in (0, 1)]
    until(lambda: all("waiting: 2 of 3 boxes are here: box0, box1" in launcher.log for launcher in job))
    doctor = on(2, ARX, "doctor", "--no-measure", "--wait", 1, "--json")
    report = subprocess.run(doctor, env=environment(2), stdout=subprocess.PIPE, text=True, check=False).stdout
    assert '"box2"' in report and "box0" not in report
    job[1].process.terminate()
    job[1].ends(-signal.SIGTERM)
    assert not processes(1)
    until(lambda: "box0; box1 came, and no longer answers" in job[0].log)
    assert values(succeed([job[0], Launcher(1, "report"), Launcher(2, "report")]), "RANK") == ["0", "1", "2"]


def cable(box, port, state):
    subprocess.run([RIG / "cable", str(box), str(port), state], check=True)


TWO_PAIRS = "\n".join(f"lane {a},enp1s0f1np1,10.1.0.1/24 {a + 1},enp1s0f0np0,10.1.0.2/24" for a in (0, 2))


@case(TWO_PAIRS)
def two_pairs_on_one_lan_wait_for_their_own_partners():
    for box in 0, 2:
        cable(box, 1, "down")
    Launcher(0, "report", boxes=2, options=["--wait", 1]).refuses("no RoCE port has", "NCCL_IB_DISABLE=1")
    first = [Launcher(box, "report", boxes=2) for box in (0, 2)]
    until(lambda: all("waiting" in launcher.log or launcher.process.poll() is not None for launcher in first))
    assert not list(Path().glob("env.*"))
    for box in 0, 2:
        cable(box, 1, "up")
    job = succeed(first + [Launcher(box, "report", boxes=2) for box in (1, 3)])
    assert values(job, "MASTER_ADDR") == ["10.200.0.1", "10.200.0.3"] * 2


@case("ring 4")
def a_ring_starts_whichever_boxes_come_first():
    for box in range(4):
        cable(box, 1, "down")
    job = {box: Launcher(box, "report") for box in (0, 2)}
    until(lambda: all("waiting" in launcher.log for launcher in job.values()))
    for box in range(4):
        cable(box, 1, "up")
    job |= {box: Launcher(box, "report") for box in (1, 3)}
    assert values(succeed([job[box] for box in range(4)]), "RANK") == ["0", "1", "2", "3"]


@case("chain 2")
def two_jobs_on_a_box_are_refused():
    for launcher in Launcher(0, "report"), Launcher(0, "report"):
        launcher.refuses("two jobs are starting at once on box0", "ARX_JOB")


@case("chain 2")
def two_commands_do_not_make_one_job():
    for launcher in Launcher(0, "report", "a"), Launcher(1, "report", "b"):
        launcher.refuses("box0 and box1 have different commands", "ARX_JOB")


@case("chain 2")
def two_jobs_with_names_run_side_by_side():
    both_run = "report; until [ -e env.a0 ] && [ -e env.b0 ]; do sleep 0.05; done"
    jobs = [
        [Launcher(box, "sh", "-c", both_run, ARX_JOB=name, NCCL_HOSTID=f"{name}{box}") for box in (0, 1)]
        for name in "ab"
    ]
    ports = sorted(values(succeed(job), "MASTER_PORT") for job in jobs)
    assert ports == [["29500"] * 2, ["29520"] * 2]
    assert values(jobs[0], "ARX_JOB") == ["a"] * 2


@case("chain 2")
def another_release_is_refused():
    version = subprocess.check_output([ARX, "--version"]).split()[1]
    other = version[:-1] + b"x"
    Path("bin/arx").write_bytes(ARX.read_bytes().replace(version + b"\0", other + b"\0"))
    Path("bin/arx").chmod(0o755)
    Path("lib").symlink_to(BUILD / "lib")
    for launcher in Launcher(0, "report"), Launcher(1, "report", arx=Path("bin/arx").resolve()):
        launcher.refuses(f"box0 runs arx {version.decode()} and box1 runs arx {other.decode()}")


@case("chain 2")
def another_wire_version_is_refused():
    # Answers each hello with a copy from another node. A hello begins: magic, version, job, node.
    neighbour = """import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.bind(("", 27913))
while True:
    hello, sender = s.recvfrom(4096)
    s.sendto(hello[:4] + (999).to_bytes(4, "little") + hello[8:16] + b"stranger" + hello[24:], sender)"""
    subprocess.Popen(on(1, sys.executable, "-c", neighbour))
    Launcher(0, "report").refuses("wire version 999", "install the same arx on every box")


def expect_refusal(phrase, first, second):
    for launcher in Launcher(0, "report", **first), Launcher(1, "report", **second):
        launcher.refuses(phrase)


@case("chain 2")
def ranks_must_differ():
    expect_refusal("box0 and box1 are both given rank 1", {"RANK": "1"}, {"RANK": "1"})


@case("chain 2")
def the_head_must_exist():
    expect_refusal(
        '--head is "ash"; give a name that just one box has: box0, box1', {"options": ["--head=ash"]}, {}
    )


@case("chain 2")
def there_is_one_head():
    expect_refusal(
        "rank 0 makes box0 the head, but MASTER_ADDR", {"RANK": "0"}, {"MASTER_ADDR": "10.200.0.2"}
    )


@case("chain 2")
def localhost_is_no_heads_address():
    expect_refusal("leads box0 and box1 each to itself", *[{"MASTER_ADDR": "127.0.0.1"}] * 2)


@case("chain 2")
def there_is_one_port():
    job = succeed([Launcher(0, "report"), Launcher(1, "report", MASTER_PORT="1234")])
    assert values(job, "MASTER_PORT") == ["1234"] * 2
    for file in Path().glob("env.*"):
        file.unlink()
    expect_refusal("is 1 on box0 but 2 on box1", {"MASTER_PORT": "1"}, {"MASTER_PORT": "2"})


@case("chain 2")
def boxes_must_have_the_same_tuner():
    expect_refusal("box0 and box1 differ in --tuner", {"options": ["--tuner=off"]}, {})


@case("chain 2")
def all_boxes_have_the_interposer_or_none():
    os.environ.pop("SANITIZE", None)  # no command starts, so none is preloaded
    expect_refusal("box0 and box1 differ in --plugins-only", {"options": ["--plugins-only"]}, {})


@case("chain 1")
def bad_options_end_at_once():
    Launcher(0, "report").ends(2, '--boxes is "1"; give a whole number from 2 to 16')
    Launcher(0, "report", boxes=2, RANK="2").ends(2, "give 0 to 1")
    Launcher(0, "torchrun", "--master-port=x", "t.py", boxes=2).ends(2, "give 1 to 65535")
    Launcher(0, "torchrun", "--nnodes=1", "t.py", boxes=2).ends(2, "the command's --nnodes is not")
    Launcher(0, "torchrun", "--rdzv_backend", "c10d", "t.py", boxes=2).ends(2, "no --rdzv-endpoint")
    alone = subprocess.run(
        [ARX, "run", "--head", "a", "true"], stderr=subprocess.PIPE, text=True, check=False
    )
    assert (alone.returncode, alone.stderr) == (2, "arx: --head needs --boxes\n")


if __name__ == "__main__":
    sys.exit(main())

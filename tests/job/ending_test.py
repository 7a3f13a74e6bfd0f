"""How a job of `arx run --boxes` ends."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from launchers import Launcher, cable, cut_lan, everywhere, install, processes, succeed
from on_boxes import until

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


@pytest.mark.boxes("ring 3")
def test_a_failure_stops_every_box():
    job = serve()
    end(2, "exit 7")
    job[2].ends(7)
    for launcher in job[:2]:
        launcher.ends(1, "stopping the command, because the command on box2 ended with status 7")
    assert nothing_is_left()
    job = [Launcher(box, "sleep" if box else "absent", "1000", ARX_JOB="one") for box in range(3)]
    job[0].ends(127, "cannot run absent")
    job[1].ends(1, "box0 (the head) ended with status 127")


@pytest.mark.boxes("ring 3")
def test_every_box_of_a_failed_job_fails():
    job = serve("trap 'exit 0' TERM")
    end(2, "kill -KILL $$")
    for launcher, status in zip(job, [1, 1, 128 + signal.SIGKILL], strict=True):
        launcher.ends(status)
        assert (
            "the job has failed, because the command on box2 died of signal 9"
            in launcher.log.splitlines()[-1]
        )
    job = serve()
    end(1, "kill $$")  # systemd would take a launcher's death by SIGTERM for success
    for launcher, status in zip(job, [1, 128 + signal.SIGTERM, 1], strict=True):
        launcher.ends(status)


@pytest.mark.boxes("ring 3")
def test_the_last_line_on_every_box_gives_a_ranks_first_fault():
    # As SGLang does, box1 kills itself once its communicator has failed. box2 has no rank.
    script = """[ "$RANK" = 2 ] || printf 'create 1 1\\nsum %d 1\\n' $((8 << RANK)) | WORLD_SIZE=2 "$0"
    [ "$RANK" != 1 ] || kill -KILL $$
    exec sleep 1000"""
    job = everywhere(
        "sh", "-c", script, os.environ["STATUS_RANK"], options=["--plugins-only"], ARX_HOLD_S="0"
    )
    for launcher, status in zip(job, [1, 128 + signal.SIGKILL, 1], strict=True):
        last = launcher.ends(status).log.splitlines()[-1]
        cause = "because a rank on box.*All ranks must make the same calls.*; then the command on box1 died"
        assert re.search(cause, last), last


def end_in_turn(*statuses):
    job = serve('echo $$ >"pid.$NCCL_HOSTID"')
    for box, status in statuses:
        end(box, f"exit {status}")
        until(lambda box=box: not Path("/proc", Path(f"pid.box{box}").read_text().strip()).exists())
    return job


@pytest.mark.boxes("ring 3")
def test_a_box_that_has_finished_waits_for_the_outcome():
    for launcher, status in zip(end_in_turn((1, 0), (0, 0), (2, 5)), [1, 1, 5], strict=True):
        assert "stopping" not in launcher.ends(status, "box2 ended with status 5").log
    assert all("because" not in launcher.log for launcher in succeed(end_in_turn((1, 0), (0, 0), (2, 0))))


@pytest.mark.boxes("ring 3")
def test_the_heads_success_stops_the_others_after_the_grace():
    job = serve("trap '' TERM", options=["--grace", 0])
    end(1, "exit 0")
    end(0, "exit 0")
    job[2].ends(1, "box0 (the head) ended with status 0", "killing the command")
    job[0].ends(1, "was stopped after the head's command ended", "raise --grace")
    until(nothing_is_left)


@pytest.mark.boxes("chain 2")
def test_a_stopped_worker_is_no_success_unless_it_is_a_server():
    job = serve("trap 'exit 0' TERM", options=["--grace", 0])
    end(0, "exit 0")
    for launcher in job:
        launcher.ends(1, "box1 was stopped after the head's command ended")
    for server in ("ray", "start"), ("vllm", "serve"):
        install(server[0], b"#!/bin/sh\nexec sleep 1000")
        settings = {"options": ["--grace", 0], "ARX_JOB": "mixed"}
        succeed([Launcher(0, "report", **settings), Launcher(1, *server, **settings)])


@pytest.mark.boxes("chain 2")
@pytest.mark.parametrize(("box", "name"), [(0, "box0 (the head)"), (1, "box1")])
def test_a_server_that_ends_by_itself_fails_the_job(box, name):
    # vLLM exits with 0 when its engine has died, and so does a pipe into tee. The other boxes may hang.
    for server in "vllm serve", "sglang serve", "ray start":
        install(server.split()[0], f'#!/bin/sh\n[ "$NCCL_HOSTID" = box{box} ] || exec sleep 1000'.encode())
        for launcher in everywhere(*server.split()):
            launcher.ends(1, f"the job has failed, because the server on {name} ended by itself")


@pytest.mark.boxes("chain 2")
def test_a_process_left_in_the_background_is_not_ended_silently():
    for launcher in everywhere("sh", "-c", "sleep 1000 &"):
        launcher.ends(0, "a server must stay in the foreground")


@pytest.mark.boxes("chain 2")
def test_a_full_log_holds_up_no_stop():
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, bytes(4096))
    os.set_blocking(pipe, True)
    # Each of these settings is logged: NCCL_NET before the boxes meet, and the lanes while they do.
    job = [Launcher(0, "sleep", 1000, stderr=pipe, ARX_JOB="one", ARX_LOG="info", NCCL_NET="IB")]
    Launcher(1, "sh", "-c", "exit 3", ARX_JOB="one").ends(3)
    job[0].ends(1)
    Launcher(0, "report", stderr=pipe, RANK="2").ends(2)


@pytest.mark.boxes("chain 2")
def test_a_stopped_process_of_the_calling_script_lives():
    script = 'sleep 1000 & kill -STOP $!; "$@"; kill -CONT $!; kill $!; wait $!; echo $? >status'
    succeed([Launcher(0, "report", prefix=["sh", "-c", script, "sh"]), Launcher(1, "report")])
    assert int(Path("status").read_text()) == 128 + signal.SIGTERM


@pytest.mark.boxes("ring 3")
def test_one_doctors_verdict_stops_no_other():
    install("arx", f"#!/bin/sh\n{SERVER}".encode())
    job = everywhere("arx", "doctor")
    until(lambda: len(list(Path().glob("up.*"))) == 3)
    for box, status in (1, 4), (0, 3), (2, 0):
        end(box, f"exit {status}")
    for launcher, status in zip(job, [3, 4, 0], strict=True):
        assert "stopping" not in launcher.ends(status).log


@pytest.mark.boxes("ring 3")
def test_killing_the_head_leaves_no_process():
    def supervisor(launcher):
        return int(Path("supervisor.box0").read_text())

    for victim in int, lambda launcher: -launcher, supervisor:
        job = serve('echo $PPID >"supervisor.$NCCL_HOSTID"')
        os.kill(victim(job[0].process.pid), signal.SIGKILL)
        job[0].ends(-signal.SIGKILL)
        for launcher in job[1:]:
            launcher.ends(1, "stopping the command, because", "box0 (the head)")
        until(nothing_is_left)


@pytest.mark.boxes("chain 2")
def test_signals_reach_the_command():
    job = serve("trap 'touch got' USR1; trap 'exit 0' TERM")
    job[1].process.send_signal(signal.SIGUSR1)
    until(Path("got").exists)
    job[1].process.terminate()
    job[1].ends(0)
    job[0].ends(1, "the job was stopped, because `arx run` on box1 got signal 15")
    assert nothing_is_left()


@pytest.mark.boxes("chain 2")
def test_a_stop_on_all_boxes_gives_each_command_one_sigterm():
    job = serve("trap 'echo >>term.$NCCL_HOSTID' TERM; trap 'touch usr1' USR1")
    job[0].process.terminate()
    until(Path("term.box0").exists)
    end(0, "exit 0")
    job[0].ends(0)
    until(Path("term.box1").exists)
    job[1].process.terminate()
    until(lambda: has_taken_its_signals(job[1].process.pid))
    job[1].process.send_signal(signal.SIGUSR1)
    until(Path("usr1").exists)
    end(1, "exit 0")
    job[1].ends(0)
    assert Path("term.box1").read_text() == "\n"


@pytest.mark.boxes("chain 2")
def test_the_command_has_the_terminal_and_one_ctrl_c():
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


# Records each SIGTERM and SIGINT in the file `got.BOX`, with its sender. It ends with 0 on SIGUSR2, which the
# launcher passes on after any earlier signal.
COUNTER = """import os, signal as s
numbers = [s.SIGINT, s.SIGTERM, s.SIGUSR2]
s.pthread_sigmask(s.SIG_BLOCK, numbers)
with open(f"got.{os.environ['NCCL_HOSTID']}", "w", buffering=1) as log:
    while (got := s.sigwaitinfo(numbers)).si_signo != s.SIGUSR2:
        print(got.si_signo, "test" if got.si_pid == int(os.environ["TEST_PID"]) else "arx", file=log)"""


def count_signals(*wrapper, **settings):
    for old in Path().glob("got.*"):
        old.unlink()
    settings |= {"prefix": ["env", "--default-signal=INT"], "TEST_PID": str(os.getpid())}
    job = everywhere(*wrapper, sys.executable, "-S", "-c", COUNTER, **settings)
    until(lambda: len(list(Path().glob("got.*"))) == len(job))
    return job


def got(box):
    return Path(f"got.box{box}").read_text().splitlines()


def has_taken_its_signals(pid):
    return "ShdPnd:\t0000000000000000" in Path(f"/proc/{pid}/status").read_text()


def finish(launcher):
    until(lambda: has_taken_its_signals(launcher.process.pid))
    launcher.process.send_signal(signal.SIGUSR2)


@pytest.mark.boxes("chain 2")
def test_a_signal_to_the_process_group_arrives_once():
    job = count_signals()
    for launcher in job:  # stopped, since a second signal would merge with one that is still pending
        launcher.process.send_signal(signal.SIGSTOP)
        os.waitpid(launcher.process.pid, os.WUNTRACED)
        os.killpg(launcher.process.pid, signal.SIGTERM)
    until(lambda: got(0) and got(1))
    for launcher in job:
        launcher.process.send_signal(signal.SIGCONT)
        until(lambda launcher=launcher: has_taken_its_signals(launcher.process.pid))
    job[0].process.send_signal(signal.SIGINT)  # to the launcher alone, which must pass it on
    until(lambda: len(got(0)) > 1)
    for launcher in job:
        finish(launcher)
        launcher.ends(0)
    assert [got(0), got(1)] == [["15 test", "2 arx"], ["15 test"]]


@pytest.mark.boxes("chain 2")
def test_a_server_that_outlives_its_shell_gets_no_second_sigterm():
    job = count_signals("sh", "-c", '"$@"; exit', "sh", options=["--grace", 1])
    os.killpg(job[0].process.pid, signal.SIGTERM)
    job[0].ends(-signal.SIGTERM)
    assert "15 arx" not in got(0)


@pytest.mark.boxes("chain 2")
def test_a_group_signal_reaches_a_command_that_has_left_the_group():
    job = count_signals("setsid", "--wait")  # as timeout(1) leaves it
    os.killpg(job[0].process.pid, signal.SIGINT)
    until(lambda: got(0) == ["2 arx"])


@pytest.mark.boxes("ring 3")
def test_ctrl_c_on_the_head_is_named_however_the_commands_end():
    # As vLLM, torchrun and SGLang do; and SGLang's worker, which kills itself while the head still stops.
    for box, last, status in (
        (0, "exit 0", 0),
        (0, "exit 1", 1),
        (0, "kill -KILL $$", 137),
        (2, "kill -KILL $$", 0),
    ):
        Path("interrupted").unlink(missing_ok=True)
        setup = "trap 'touch interrupted' INT; trap 'exit 0' TERM"
        job = serve(setup, prefix=["env", "--default-signal=INT"], ARX_LOG="info")
        job[0].process.send_signal(signal.SIGINT)
        until(lambda job=job: Path("interrupted").exists() and "got signal 2" in job[2].log)
        end(box, last)
        job[1].ends(1)
        job[2].ends(137 if box else 1)
        if box:
            end(0, "exit 0")
        assert "stopping" not in job[0].ends(status).log
        for launcher in job:
            assert launcher.log.endswith(
                "the job was stopped, because `arx run` on box0 got signal 2 (Interrupt), as from Ctrl-C\n"
            )
            assert "signal 9" not in launcher.log


@pytest.mark.boxes("chain 2")
def test_after_ctrl_c_a_worker_may_take_12_s_to_stop():
    job = count_signals(grace=None)
    job[0].process.send_signal(signal.SIGINT)
    finish(job[0])
    until(lambda: got(1) == ["15 arx"])
    with suppress(subprocess.TimeoutExpired):
        job[1].process.wait(12)
    finish(job[1])
    assert "killing" not in job[1].ends(1, "Ctrl-C").log


@pytest.mark.boxes("ring 3")
def test_a_silent_box_ends_the_job_but_no_frozen_one_or_pulled_cable():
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

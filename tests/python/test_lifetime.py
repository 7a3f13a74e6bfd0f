"""Making, failing, aborting and closing a Communicator."""

import pickle
import re
import sys
import threading
import time

import pytest

import arx
import fake_torch as torch
from conftest import HERE
from fake_torch import Group, Tensor
from mock_libarx import LONG_HOLD, SHORT_HOLD


def test_the_bootstrap_carries_every_ranks_bytes(library):
    comm = arx.Communicator(Group(2, 3, last_rank=lambda mine: mine.upper()))
    assert library.take() == ["create", 2, 3, "rcrcRC"]
    assert (comm.rank, comm.world) == (2, 3)
    assert comm.info == arx.Info(max_hops=2, uses_tcp=True, pinned_bytes=1 << 33, one_shot_bytes=4096)


@pytest.mark.parametrize(
    ("device", "name"),
    [(None, "cuda:1"), ("cuda", "cuda:1"), (0, "cuda:0"), (torch.device("cuda:3"), "cuda:3")],
)
def test_devices(library, device, name):
    assert str(arx.Communicator(device=device).device) == name


def test_an_exception_in_the_bootstrap_reaches_the_caller(library):
    def gather(mine):
        if mine:
            raise ConnectionError("the store has gone")
        return [mine] * 2

    with pytest.raises(ConnectionError, match="the store has gone"):
        arx.Communicator.from_bootstrap(0, 2, gather)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: arx.Communicator.from_bootstrap(0, 2, lambda mine: [mine]), "returned 2 bytes, not 2 x 2"),
        (lambda: arx.Communicator.from_bootstrap(2, 2, None), "rank 2 of 2"),
        (lambda: arx.Communicator(Group(0, 17)), "world <= 16"),
        (lambda: arx.Communicator(Group(-1, -1)), "not a member"),
        (lambda: arx.Communicator(device="cpu"), "the device is cpu"),
        (lambda: arx.Communicator(Group(last_rank=lambda _: b"no GPU")), "rank 3 cannot take part: no GPU"),
    ],
)
def test_bad_creation(library, make, message):
    with pytest.raises(arx.Error, match=message):
        make()
    assert library.take() == []


def test_a_rank_with_no_gpu_tells_the_others(library, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    heard = []
    with pytest.raises(arx.Error, match="need a GPU"):
        arx.Communicator.from_bootstrap(0, 2, lambda mine: heard.append(mine) or [mine, b""])
    assert b"need a GPU" in heard[0]


def test_without_pytorch(library, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(arx.Error, match="need a PyTorch"):
        arx.Communicator()


def test_the_librarys_errors_keep_their_text_and_status(library):
    comm = arx.Communicator()
    library.creation = library.state = arx.Status.TIMEOUT
    for call, text in (
        (arx.Communicator, "no route to box2"),
        (lambda: comm.all_reduce(Tensor(8)), "box3 is gone"),
    ):
        with pytest.raises(arx.Error) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (str(copy), copy.status) == (text, arx.Status.TIMEOUT)


def test_statuses_are_those_of_the_header():
    header = (HERE.parents[1] / "include" / "arx" / "status.h").read_text()
    declared = {name: int(value) for name, value in re.findall(r"ARX_(?:ERROR_)?(\w+) = (\d+)", header)}
    del declared["AGAIN"]
    assert declared == {status.name: status.value for status in arx.Status}


def test_close(library):
    with arx.Communicator() as comm:
        assert comm.status is arx.Status.OK
    assert library.take() == ["destroy", 0]
    comm.close()
    comm.abort()
    for call in comm.check, lambda: comm.info, lambda: comm.all_reduce(Tensor(8)):
        with pytest.raises(arx.Error, match="closed"):
            call()
    assert library.take() == []


def test_an_exception_aborts_so_that_peers_do_not_wait(library):
    with pytest.raises(KeyError), arx.Communicator():
        raise KeyError
    assert library.take() == ["destroy", arx.Status.ABORTED]


def test_a_clean_exit_does_not_abort(library):
    with pytest.raises(SystemExit), arx.Communicator():
        sys.exit(0)
    assert library.take() == ["destroy", arx.Status.OK]


def test_a_close_that_waits_for_the_gpu_can_be_aborted(library, monkeypatch):
    comm = arx.Communicator()
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: comm.abort())
    comm.close()
    assert library.take() == ["destroy", arx.Status.ABORTED]


def test_a_failed_call_is_held_until_a_program_that_knows_of_it_closes(library, monkeypatch):
    comm, while_closing = arx.Communicator(), []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: while_closing.append(library.hold_limits[0]))
    comm.all_reduce(Tensor(8))
    library.state = arx.Status.REMOTE
    assert library.hold_limits[0] == SHORT_HOLD
    assert comm.status is arx.Status.REMOTE
    assert library.hold_limits[0] == LONG_HOLD
    comm.close()
    assert while_closing == [0]


def test_closing_does_not_release_a_failure_that_the_program_has_not_seen(library, monkeypatch):
    while_closing = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: while_closing.append(library.hold_limits[0]))
    with arx.Communicator() as comm:
        comm.all_reduce(Tensor(8))
        library.state = arx.Status.REMOTE
    assert while_closing == [SHORT_HOLD]


@pytest.mark.parametrize("seen", [True, False])
def test_exit_releases_only_a_failure_that_was_seen(library, monkeypatch, seen):
    """Exit handlers that run later, and daemon threads, can still read the call's output."""
    while_closing = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: while_closing.append(library.hold_limits[1]))
    arx.Communicator()
    comm = arx.Communicator()
    comm.all_reduce(Tensor(8))
    library.state = arx.Status.REMOTE
    if seen:
        assert comm.status is arx.Status.REMOTE
    arx._communicator._close_all()
    assert while_closing == 2 * [0 if seen else SHORT_HOLD]


def test_another_thread_can_abort_a_blocked_call_but_not_close_or_join_it(library):
    comm, errors = arx.Communicator(), []

    def call():
        with pytest.raises(arx.Error) as caught:
            comm.all_reduce(Tensor(8))
        errors.append(caught.value.status)

    library.blocks = 1
    thread = threading.Thread(target=call)
    thread.start()
    while library.blocks != 2 and thread.is_alive():
        time.sleep(0.001)
    for intruder in comm.close, lambda: comm.all_gather(Tensor(8)):
        with pytest.raises(arx.Error, match="another thread"):
            intruder()
    comm.abort()
    thread.join()
    assert errors == [comm.status] == [arx.Status.ABORTED]


def test_calls_keep_no_references(library):
    comm, good, bad = arx.Communicator(), Tensor(8), Tensor(7)
    watched = good, good.shape, good.dtype, bad, bad.shape
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(100):
        comm.all_reduce(good, good)
        try:
            comm.all_gather(good, bad)
        except arx.Error:
            continue
    assert [sys.getrefcount(each) for each in watched] == before


@pytest.mark.parametrize(
    ("ending", "last_calls"),
    [
        ("pass", ["destroy 0"]),
        ("1 / 0", ["destroy 8"]),
        ("os.fork() and os.wait()", ["create 1 4 rbrbrbrb", "destroy 0"]),
    ],
)
def test_exit_closes_in_the_process_that_created(python, ending, last_calls):
    code = f"""
import atexit, mock_libarx, os, sys, fake_torch
mock = mock_libarx.Controls.load()
atexit.register(lambda: print(mock.last_call.decode()))
sys.modules["torch"] = fake_torch
import arx
arx._files.kernels = lambda: mock_libarx.PATH
arx.Communicator()
{ending}
"""
    assert python(code).stdout.splitlines() == last_calls

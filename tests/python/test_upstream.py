"""The interface of the upstream module."""

import runpy

import pytest

import arx
import fake_torch as torch
from fake_torch import Group, Tensor
from mock_libarx import LONG_HOLD, SHORT_HOLD

DEVICE = torch.device("cuda:1")
KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def small(library, monkeypatch):
    monkeypatch.setenv("VLLM_ARX_TWO_SHOT_MAX_KB", "2048")
    return arx.ArxCommunicator(Group(), DEVICE)


@pytest.fixture
def big(library):
    return arx.ArxBig(Group(), DEVICE)


def finalize(big, **changed):
    given = {
        "y": Tensor(20, 256),
        "pos": Tensor(30, dtype=torch.int32),
        "w": Tensor(10, 3, dtype=torch.float32),
        "shared": Tensor(10, 256),
        "T": 10,
        "Tpad": 32,
    }
    return big.ext.moe_finalize_rs(**{**given, **changed})


def test_defaults(library, big):
    small = arx.ArxCommunicator(Group(), DEVICE)
    assert (small.disabled, small.world, small.max_bytes, small.two_shot_max) == (False, 4, 256 * KIB, 0)
    assert (small.ext.max_bytes(), small.ext.max_bytes2()) == (512 * KIB, 4 * MIB)
    assert (big.disabled, big.rs, big.gather, big.world) == (False, False, False, 4)
    assert (big.slot, big.min_bytes, big.ext.failed()) == (132 * MIB, MIB, False)


def test_settings_as_people_type_them(library, monkeypatch):
    settings = {"ARX_MAX_BYTES": ' "9999999" ', "ARX_TWO_SHOT_MAX_KB": "16384", "ARXBIG_RS": "1\r"}
    settings |= {"ARXBIG_AG": "1", "ARXBIG_SLOT_MB": "1", "ARXBIG_MIN_KB": ""}
    for name, value in settings.items():
        monkeypatch.setenv(f"VLLM_{name}", value)
    small, big = arx.ArxCommunicator(Group(0, 3), DEVICE), arx.ArxBig(Group(0, 3), DEVICE)
    assert (small.max_bytes, small.two_shot_max) == (512 * KIB, 3 * MIB)
    assert (big.rs, big.gather, big.slot, big.min_bytes) == (True, True, MIB // 48 * 48, MIB)


@pytest.mark.parametrize("value", ["256k", "-1"])
def test_a_bad_setting_is_named(library, monkeypatch, value):
    monkeypatch.setenv("VLLM_ARX_MAX_BYTES", value)
    with pytest.raises(RuntimeError, match=f"VLLM_ARX_MAX_BYTES is '{value}'"):
        arx.ArxCommunicator(Group(), DEVICE)


def test_limits_that_differ_between_ranks_are_refused(library):
    group = Group(last_rank=lambda mine: (mine[0], {**mine[1], "VLLM_ARXBIG_MIN_KB": "1"}))
    with pytest.raises(RuntimeError, match="VLLM_ARXBIG_MIN_KB must be the same on all ranks"):
        arx.ArxBig(group, DEVICE)


@pytest.mark.parametrize("world", [1, 17])
def test_world_sizes(library, world):
    with pytest.raises(RuntimeError, match=f"2 to 16 ranks, not {world}"):
        arx.ArxCommunicator(Group(0, world), DEVICE)


def test_unusable_settings_disable_with_a_warning(library, monkeypatch, caplog):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=absent0")
    monkeypatch.setenv("VLLM_ARXBIG_RS", "1")
    small, big = arx.ArxCommunicator(Group(), DEVICE), arx.ArxBig(Group(), DEVICE)
    assert (small.disabled, big.disabled, big.rs, big.gather) == (True, True, False, False)
    assert ["absent0" in message for message in caplog.messages] == [True, True]
    assert not small.should_use(Tensor(8))
    assert not big.should_gather(Tensor(MIB))
    for call in small.all_reduce, big.all_gather:
        with pytest.raises(RuntimeError, match="is disabled"):
            call(Tensor(8))
    assert library.take() == []


def test_one_ranks_obstacle_disables_all(library, caplog):
    assert arx.ArxCommunicator(Group(last_rank=lambda mine: ("no such device", mine[1])), DEVICE).disabled
    assert "on rank 3: no such device" in caplog.text
    assert not arx.ArxCommunicator(Group(), DEVICE).disabled


def test_a_second_communicator_is_disabled(small, caplog):
    assert arx.ArxCommunicator(Group(), DEVICE).disabled
    assert "has one already" in caplog.text


@pytest.mark.parametrize("seen", [True, False])
def test_replacing_a_failed_communicator_releases_only_a_failure_that_was_seen(small, library, seen):
    small.all_reduce(Tensor(8))
    library.state = arx.Status.REMOTE
    if seen:
        assert small.ext.failed()
    assert not arx.ArxCommunicator(Group(), DEVICE).disabled
    assert library.hold_limits[0] == (0 if seen else SHORT_HOLD)


def test_asking_for_a_second_communicator_is_no_check_for_errors(small, big, library):
    small.all_reduce(Tensor(8))
    assert arx.ArxCommunicator(Group(), DEVICE).disabled
    library.state = arx.Status.REMOTE
    assert big.ext.failed()
    big.ext.communicator.abort()
    assert library.hold_limits[0] == SHORT_HOLD


@pytest.mark.parametrize(
    ("t", "one_shot", "two_shot"),
    [
        (Tensor(8), True, True),
        (Tensor(128, KIB), True, True),
        (Tensor(128 * KIB + 32), False, True),
        (Tensor(MIB), False, True),
        (Tensor(128 * KIB + 8), False, False),
        (Tensor(MIB + 32), False, False),
        (Tensor(12), False, False),
        (Tensor(8, dtype=torch.float16), False, False),
        (Tensor(8, on="cpu"), False, False),
        (Tensor(8, contiguous=False), False, False),
    ],
)
def test_should_use(small, t, one_shot, two_shot):
    assert (small.should_use(t), small.should_use(t, two_shot=True)) == (one_shot, two_shot)


@pytest.mark.parametrize("name", ["all_reduce", "all_reduce_site", "all_reduce_auto"])
def test_the_next_small_all_reduce_consumes_the_prefetch_list(small, library, name):
    all_reduce, weight, t = getattr(small, name), Tensor(64), Tensor(2, 8)
    arx.set_prefetch([Tensor(8)])
    assert arx.set_prefetch(each for each in (None, weight)) is None
    all_reduce(Tensor(MIB))
    assert library.take()[7:] == []
    out = all_reduce(t)
    assert library.take() == ["all_reduce", t.at, out.at, 16, 0, 0, torch.stream + 1, weight.at, 128]
    assert out.shape == t.shape
    assert out is not t
    all_reduce(t)
    assert library.take()[7:] == []


def test_low_level_all_reduces(small, library):
    t, out = Tensor(2, 8), Tensor(16)
    assert small.ext.allreduce(t, out, [64, 128], [16, 32]) is None
    assert library.take()[1:] == [t.at, out.at, 16, 0, 0, torch.stream + 1, 64, 16, 128, 32]
    assert small.ext.allreduce2(t, t) is None
    assert library.take()[1:4] == [t.at, t.at, 16]
    with pytest.raises(RuntimeError, match="equally long"):
        small.ext.allreduce(t, out, [64], [])
    with pytest.raises(RuntimeError, match="a prefetch byte count is -1"):
        small.ext.allreduce(t, out, [64], [-1])
    with pytest.raises(RuntimeError, match="float32, but must be bfloat16"):
        small.all_reduce(Tensor(8, dtype=torch.float32))


def test_the_site_path_is_off(small):
    assert (small.site_max, small.producer1, small.sites, len(small.site_handles())) == (0, False, 128, 4)
    assert small.site_ok(Tensor(8)) is False
    assert small.site_input((2, 8), self_publish=True) is None
    assert small.begin_step() is None


@pytest.mark.parametrize(
    ("t", "wanted"),
    [
        (Tensor(256 * KIB, dtype=torch.uint8), True),
        (Tensor(33 * MIB // 2), True),
        (Tensor(33 * MIB // 2 + 8), False),
        (Tensor(128 * KIB - 8), False),
        (Tensor(MIB + 1), False),
        (Tensor(MIB, on="cpu"), False),
    ],
)
def test_should_gather(big, t, wanted):
    assert big.should_gather(t) is wanted


def test_only_the_wrapper_makes_a_gathers_input_contiguous(big):
    t = Tensor(2, 8, contiguous=False)
    assert big.all_gather(t).shape == (8, 8)
    with pytest.raises(RuntimeError, match="not contiguous"):
        big.ext.all_gather(t)


def test_reduce_scatter(big, library):
    t = big.ext.rs_input((8, 16))
    out = big.ext.reduce_scatter(t)
    assert out.shape == (2, 16)
    assert library.take()[:5] == ["reduce_scatter", t.at, out.at, 32, 0]


def test_finalize_hands_its_result_over_once(big, library):
    scales = Tensor(20, 2, dtype=torch.float32)
    ticket = finalize(big, y=Tensor(20, 256, dtype=torch.uint8), y8s=scales)
    out, call = big.ext.rs_finish(ticket, 8, 256), library.take()
    assert (call[0], call[2], call[6:12]) == ("moe_scatter", scales.at, [20, 10, 32, 256, 3, out.at])
    with pytest.raises(RuntimeError, match="must directly follow"):
        big.ext.rs_finish(ticket, 8, 256)


@pytest.mark.parametrize(
    "between",
    [finalize, lambda big: big.all_gather(Tensor(8)), lambda big: big.ext.reduce_scatter(Tensor(8))],
)
def test_rs_finish_must_be_the_next_call(big, between):
    ticket = finalize(big)
    between(big)
    with pytest.raises(RuntimeError, match="must directly follow"):
        big.ext.rs_finish(ticket, 8, 256)


def test_finalize_checks_its_sizes_and_stream(big, monkeypatch):
    with pytest.raises(RuntimeError, match="must have T = 9 rows"):
        finalize(big, T=9)
    ticket = finalize(big)
    with pytest.raises(RuntimeError, match=r"asks for \[32, 256\]"):
        big.ext.rs_finish(ticket, 32, 256)
    monkeypatch.setattr(torch, "stream", 0)
    with pytest.raises(RuntimeError, match="on the stream"):
        big.ext.rs_finish(ticket, 8, 256)


@pytest.mark.parametrize("kind", [arx.ArxCommunicator, arx.ArxBig])
def test_failed_calls_are_held_and_for_longer_once_the_program_knows(library, kind):
    ext = kind(Group(), DEVICE).ext
    assert (ext.failed(), library.hold_limits[0]) == (False, SHORT_HOLD)
    library.state = arx.Status.REMOTE
    assert (ext.failed(), library.hold_limits[0]) == (True, LONG_HOLD)


def test_the_one_line_module_for_vllm_shares_the_state(library, tmp_path):
    (tmp_path / "arx.py").write_text("from arx import *\n")
    theirs = runpy.run_path(str(tmp_path / "arx.py"))
    small, weight = theirs["ArxCommunicator"](Group(), DEVICE), Tensor(8)
    arx.set_prefetch([weight])
    small.all_reduce(Tensor(8))
    assert library.take()[7:] == [weight.at, 16]
    assert {"ArxBig", "set_prefetch", "fabric", "roce_v2_gid"} <= set(theirs)

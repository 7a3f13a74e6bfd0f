"""roce_v2_gid and fabric, on an emulated box with a Spark's devices."""

import json

import pytest

import arx
from conftest import BUILD, HERE

PORT_0, PORT_1 = ["rocep1s0f0", "roceP2p1s0f0"], ["rocep1s0f1", "roceP2p1s0f1"]
QUESTIONS = """
import json, os, subprocess, arx

def ask(**settings):
    os.environ.update(settings)
    answer = arx.fabric(2, "the test")
    for name in settings:
        del os.environ[name]
    return answer

def gid(device):
    try:
        return arx.roce_v2_gid(device)
    except RuntimeError as error:
        return str(error)

answers = {
    "all": ask(),
    "excluded": ask(NCCL_IB_HCA="^rocep1s0f0,roceP2p1s0f0"),
    "ring": ask(VLLM_ARX_RING="1", ARX_RING_PREV_HCAS="roceP2p1s0f1,rocep1s0f1",
                ARX_RING_NEXT_HCAS="rocep1s0f0,roceP2p1s0f0"),
    "unknown": ask(NCCL_IB_HCA="mlx5_9"),
    "gid": gid("rocep1s0f0"),
    "gid of unknown": gid("mlx5_9"),
}
subprocess.run(["ip", "-4", "address", "flush", "dev", "enp1s0f0np0"], check=True)
print(json.dumps({**answers, "gid without IPv4": gid("rocep1s0f0")}))
"""


def test_on_a_ring(python):
    boxes = [HERE.parent / "rig" / "boxes", "ring", 2, "ip", "netns", "exec", "box0"]
    result = python(QUESTIONS, *boxes, LD_LIBRARY_PATH=str(BUILD / "wire"))
    if result.returncode == 77:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout)
    assert sorted(answers["all"][0]) == sorted(PORT_0 + PORT_1)
    assert answers["excluded"] == [PORT_1, [3, 3], False]
    assert answers["ring"] == [PORT_1 + PORT_0, [3] * 4, True]
    assert answers["unknown"] is None
    assert "the test has no RDMA device to use: NCCL_IB_HCA=mlx5_9" in result.stderr
    assert answers["gid"] == 3
    assert "no RDMA device 'mlx5_9'; present: " in answers["gid of unknown"]
    assert "no RoCE v2 GID for an IPv4 address" in answers["gid without IPv4"]


def test_without_rdma(monkeypatch, caplog):
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    assert arx.fabric(4, "the test") is None
    assert "NCCL_IB_DISABLE=1" in caplog.text

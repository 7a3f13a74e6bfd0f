"""Variables, as from a recipe's .env, with which a framework would start and then fail to connect."""

import json

import pytest
from launchers import Launcher, doctor

# 10.0.0.1 is box0's end of its cable to box1, which box2 cannot reach.
MISTAKES = {
    "MASTER_ADDR": ("10.0.0.1", "on box2, MASTER_ADDR, or the command's flag for it, cannot be reached"),
    "VLLM_HOST_IP": ("10.200.0.1", "on box2, VLLM_HOST_IP is not an address of this box"),
    "GLOO_SOCKET_IFNAME": ("lan0,eth9", "on box2, GLOO_SOCKET_IFNAME names an interface that is absent"),
}


def expect_refusal(reason, **variables):
    """Only box2 has the variables, and only its time runs out."""
    job = [Launcher(box, "report", options=["--head=box0"]) for box in (0, 1)]
    for launcher in Launcher(2, "report", ARX_TIMEOUT_S="1", **variables), *job:
        launcher.refuses(reason)


@pytest.mark.boxes("ring 3")
@pytest.mark.parametrize("name", MISTAKES)
def test_the_launcher_and_the_doctor_name_the_variable(name):
    value, reason = MISTAKES[name]
    expect_refusal(reason, **{name: value})
    for box, variables, count in (2, {name: value}, 1), (0, {name: value.split(",")[0]}, 0):
        report = json.loads(doctor(box, "--boxes", 1, "--wait", 0, **variables))
        found = [finding for finding in report["findings"] if finding["code"] == "rendezvous"]
        assert len(found) == count
        for finding in found:
            assert (
                finding["severity"] == "unusable" and name in finding["problem"] and "give" in finding["fix"]
            )


@pytest.mark.boxes("ring 3")
def test_gloos_interface_must_be_reached_when_nccl_has_another():
    reason = "on box2, GLOO_SOCKET_IFNAME means 10.1.0.2, which box0 does not reach"
    expect_refusal(reason, NCCL_SOCKET_IFNAME="lan0", GLOO_SOCKET_IFNAME="enp1s0f0np0")

import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("cluster")
from cluster import AS_USER, PACKAGES, Cluster  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "boots: it needs netplan and its renderers")
    config.addinivalue_line("markers", "as_user: it needs a user namespace, to be without privileges")
    config.addinivalue_line("markers", "slow: `scripts/test slow` runs it, and not the everyday suite")


def pytest_runtest_setup(item):
    if item.get_closest_marker("boots") and not (PACKAGES / "unpacked").exists():
        pytest.skip(f"netplan and its renderers are not in {PACKAGES}; scripts/test unpacks them there")
    if item.get_closest_marker("as_user") and subprocess.run([*AS_USER, "true"]).returncode:
        pytest.skip("this machine refuses user namespaces")


@pytest.fixture
def cluster():
    """None outside the rig, where on_boxes only starts the test anew inside it."""
    return Cluster(Path.cwd()) if "WIRE_SHM" in os.environ else None

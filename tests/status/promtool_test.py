"""Prometheus's own tool accepts the metrics of a job with a fault and an odd name."""

import shutil
import subprocess

import pytest
from on_boxes import RIG
from watched import ODD_NAME, Job, eventually, settled, status


@pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool; install the package prometheus")
@pytest.mark.boxes("ring 3")
def test_promtool_accepts_the_metrics():
    job = Job(3, names=[ODD_NAME, "twin", "twin"])
    job.do("sum", 8)
    settled(0, 12)
    subprocess.run([RIG / "cable", "0", "1", "down"], check=True)
    eventually(0, lambda report: any(finding["code"] == "cable-out" for finding in report["findings"]))
    metrics = status(0, "--prometheus").stdout
    assert 'arx_findings{code="cable-out"}' in metrics and 'path="one_shot"} 1\n' in metrics, metrics
    series = [line.rsplit(" ", 1)[0] for line in metrics.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series)), "promtool does not look for these"
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)

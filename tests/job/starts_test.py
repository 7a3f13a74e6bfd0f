"""Clusters boot in random order, and each must form its own job, with its ranks along its cables.

Each start has two clusters on one LAN, which run the same line. STARTS is the number of starts, and SEED is
the first one's seed. To repeat a start that failed, give the seed in its name as SEED, with STARTS=1."""

import os
import random
import signal
import time
from itertools import pairwise

import pytest
from launchers import Launcher, cable, ip, processes, succeed, values
from on_boxes import LIMIT_S, until

FIRST = int(os.environ.get("SEED", "1"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("STARTS", "3")))
SHAPES = [("ring", [3, 4]), ("pair", [2]), ("switch", [3])]


class Site:
    """Two clusters of one shape, with the same addresses on their cables, and their boxes' names mixed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape, sizes = SHAPES[seed % len(SHAPES)]
        self.size = self.random.choice(sizes)
        boxes = self.random.sample(range(2 * self.size), 2 * self.size)
        self.clusters = boxes[: self.size], boxes[self.size :]  # each in the order of its cables
        self.wires = [wire for cluster in self.clusters for wire in self.wires_of(cluster)]

    def wires_of(self, cluster):
        """Each wire is a list of ends: box, interface and address."""
        if self.shape == "switch":
            return [[(box, "enp1s0f0np0", f"10.1.0.{place + 1}/24") for place, box in enumerate(cluster)]]
        pairs = zip(cluster, cluster[1:] + cluster[:1] * (self.shape == "ring"), strict=False)
        return [
            [(one, "enp1s0f1np1", f"10.1.{place}.1/24"), (other, "enp1s0f0np0", f"10.1.{place}.2/24")]
            for place, (one, other) in enumerate(pairs)
        ]

    def cabling(self):
        kind = "switch" if self.shape == "switch" else "lane"
        return "\n".join(" ".join([kind, *(f"{box},{name}" for box, name, _ in wire)]) for wire in self.wires)


class Boot:
    """Carriers, addresses and launchers come in a random order. Some launchers are restarted."""

    def __init__(self, site):
        self.site, self.launchers = site, {}
        ends = [end for wire in site.wires for end in wire]
        plugs = ends if site.shape == "switch" else [wire[0] for wire in site.wires]
        boxes = range(2 * site.size)
        for box, name, _ in plugs:
            cable(box, name, "down")
        for box in boxes:
            ip(box, "address", "flush", "dev", "lan0")
        ends += [(box, "lan0", f"10.200.0.{box + 1}/24") for box in boxes]
        self.steps = [(cable, box, name, "up") for box, name, _ in plugs]
        self.steps += [(ip, box, "address", "add", at, "brd", "+", "dev", name) for box, name, at in ends]
        self.steps += [(self.start, box) for box in boxes]
        self.steps += [(self.restart, site.random.choice(boxes), site.random.random() < 0.5) for _ in boxes]
        site.random.shuffle(self.steps)

    def start(self, box):
        self.launchers[box] = Launcher(box, "report", boxes=self.site.size)

    def restart(self, box, kills):
        """Does nothing once the box's whole cluster is up, since its job may have started."""
        cluster = next(cluster for cluster in self.site.clusters if box in cluster)
        if box in self.launchers and not all(other in self.launchers for other in cluster):
            process = self.launchers[box].process
            process.send_signal(signal.SIGKILL if kills else signal.SIGTERM)
            process.wait(LIMIT_S)
            until(lambda: not processes(box))
            self.start(box)

    def run(self):
        for step, *arguments in self.steps:
            step(*arguments)
            time.sleep(self.site.random.choice([0, 0, 0, 0.05, 0.4]))  # any pause must do


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.boxes(Site(seed).cabling())) for seed in SEEDS]
)
def test_each_cluster_forms_its_own_job(seed):
    site = Site(seed)
    boot = Boot(site)
    boot.run()
    for cluster in site.clusters:
        job = succeed([boot.launchers[box] for box in cluster])
        head = min(cluster)
        ranks = [int(rank) for rank in values(job, "RANK")]
        assert sorted(ranks) == list(range(site.size)) and ranks[cluster.index(head)] == 0
        assert all(f"the head is box{head};" in launcher.log for launcher in job)
        assert set(values(job, "MASTER_ADDR")) == {boot.launchers[head].variables["VLLM_HOST_IP"]}
        if site.shape == "ring":
            steps = {(rank - before) % site.size for before, rank in pairwise(ranks)}
            assert steps in ({1}, {site.size - 1}), f"along the cables, the ranks are {ranks}"

"""What large inputs cost `arx bench`. Instructions are counted, since time depends on the machine."""

import itertools
import json
import os
import re
import shutil
import struct
import subprocess

import pytest

BENCH = os.environ["BENCH"]
HEADER = (
    "version,ranks,backend,op,distance,type,launch,placement,algorithm,protocol,channels,used_algorithm,"
    "used_protocol,comm_channels,bytes,count,iterations,repeats,median_us,p95_us,cv,host_us,algbw_gb_s,"
    "busbw_gb_s,share_of_limit,wrong\n"
)


def row(ranks=4, distance=0, kind="half", launch="eager", channels=2, size=1024):
    return (
        f"1,{ranks},plugin,all-reduce,{distance},{kind},{launch},out-of-place,ring,simple,{channels},"
        f"ring,simple,4,{size},{size // 2},20,7,{10 + channels},20,0.1,1,1,1,0.5,0\n"
    )


def many_sizes():
    return (row(size=1024 + 2 * (i // 2), channels=1 + i % 2) for i in itertools.count())


def many_series():
    every = itertools.product(["half", "float", "bfloat16"], ["eager", "graph"], range(17), range(2, 17))
    return (
        row(ranks, distance, kind, launch, size=size)
        for kind, launch, distance, ranks in every
        for size in (8, 16)
    )


def one_run_repeated():
    return (row(size=1024 << i % 8, channels=1 + i // 8 % 4) for i in itertools.count())


def instructions(folder, rows, count):
    (folder / "r.csv").write_text(HEADER + "".join(itertools.islice(rows, count)))
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
    command = [*counter, BENCH, "--from", "r.csv", "--out", "report", "--tune", "table.csv"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return int(re.search(r"I +refs: +([0-9,]+)", done.stderr)[1].replace(",", ""))


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
@pytest.mark.parametrize("rows", [many_sizes, many_series, one_run_repeated])
def test_a_row_costs_the_same_in_a_long_file(tmp_path, rows):
    short, long = (instructions(tmp_path, rows(), count) / count for count in (200, 2000))
    assert long < 1.2 * short


def test_a_header_that_exhausts_memory_is_not_called_damaged(tmp_path):
    tensors = {"x": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}, "__metadata__": [{}] * 2_500_000}
    header = json.dumps(tensors).encode()
    (tmp_path / "x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\x80\x3f")
    command = ["prlimit", f"--as={320 << 20}", BENCH, "--data", "x.safetensors"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr.split(";")[0]) == (1, "arx bench: out of memory")

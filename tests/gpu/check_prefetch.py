"""The prefetch of `arx run --overlap` lands in L2, as the time of dependent loads shows."""

import ctypes
import statistics
import time

import torch
import triton
import triton.language as tl

import groups
import harness
import nccl_ctypes
import tensors

WORDS, WORDS_PER_LINE, LOADS, REPEATS = (6 << 20) // 4, 32, 2000, 7
LATE_S = 0.05


@triton.jit
def chase(links, end, loads):
    place = tl.load(links)
    for _ in range(loads):
        place = tl.load(links + place)
    tl.store(end, place)


def lands_in_l2(box):
    comm, prefetch = nccl_ctypes.Comm.create(box), nccl_ctypes.library().arx_interposer_prefetch
    links = torch.zeros(WORDS, dtype=torch.int32, device=tensors.DEVICE)
    lines = torch.randperm(WORDS // WORDS_PER_LINE, device=tensors.DEVICE) * WORDS_PER_LINE
    links[lines] = lines.roll(1).int()
    evicting = torch.ones(1 << 27, device=tensors.DEVICE)
    data, last = torch.zeros(4096, device=tensors.DEVICE), torch.zeros_like(links[:1])
    ranges = (ctypes.c_size_t * 2)(links.data_ptr(), links.nbytes)
    chase[1,](links, last, LOADS, num_warps=1)

    def nanoseconds(way):
        """Of a load on rank 0. The ranks share one L2, so the other only comes late to the sum."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        box.gather()
        if box.rank:
            time.sleep(LATE_S)
        else:
            evicting.max()
            if way == "read":
                links.max()
        prefetch(ranges, ctypes.c_size_t(way == "prefetched" and not box.rank))
        comm.all_reduce(data)
        start.record()
        if not box.rank:
            chase[1,](links, last, LOADS, num_warps=1)
        end.record()
        end.synchronize()
        return 1e6 * start.elapsed_time(end) / LOADS

    prefetched, cold, read = (
        statistics.median(nanoseconds(way) for _ in range(REPEATS)) for way in ("prefetched", "cold", "read")
    )
    box.note(f"a load takes {cold:.0f} ns cold, {prefetched:.0f} prefetched, and {read:.0f} after a read")
    box.expect(box.rank or read < 0.9 * cold, "control: a read does not make the loads faster")
    box.expect(box.rank or prefetched < (cold + read) / 2, "the weights are not in L2")
    comm.destroy()


JOBS = [harness.Job("prefetch", groups.start, {"lands in L2": lands_in_l2}, groups.stop)]

if __name__ == "__main__":
    harness.main(JOBS)

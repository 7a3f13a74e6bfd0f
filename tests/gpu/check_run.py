"""Under `arx run`, sums through NCCL's API equal the rule: from PyTorch, and from ctypes."""

import ctypes
import functools
import itertools
import threading

import torch
import torch.distributed as dist

import fabric
import groups
import harness
import nccl_ctypes
import tensors
from tensors import FLOATS, HIDDEN, MOVED, captured, expect_same, order_sensitive, rule, same, to_move

BATCHES = (*range(1, 51), 512)
FEW = (1, 7, 50)
BF16 = torch.bfloat16

# What vLLM's batch-invariant mode puts into the environment, after the process has started.
BATCH_INVARIANT = {
    "NCCL_ALGO": "ring,tree;allreduce:tree",
    "NCCL_PROTO": "Simple",
    "NCCL_MIN_NCHANNELS": "1",
    "NCCL_MAX_NCHANNELS": "1",
    "NCCL_NTHREADS": "1",
    "NCCL_SOCKET_NTHREADS": "1",
    "NCCL_LAUNCH_MODE": "GROUP",
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_P2P_NET_DISABLE": "1",
}


class TorchComm:
    """A process group, with the methods of nccl_ctypes.Comm."""

    def __init__(self, box, members, group=None):
        self.box, self.members, self.group = box, members, group

    def split(self, members):
        """PyTorch sorts the members, and splits because the default group has a device."""
        group = dist.new_group(members)
        return TorchComm(self.box, sorted(members), group) if self.box.rank in members else None

    def all_reduce(self, tensor, op="sum"):
        dist.all_reduce(tensor, getattr(dist.ReduceOp, op.upper()), self.group)

    def reduce_scatter(self, out, source, op="sum"):
        dist.reduce_scatter_tensor(out, source, getattr(dist.ReduceOp, op.upper()), self.group)

    def all_gather(self, out, source):
        dist.all_gather_into_tensor(out, source, self.group)

    def grouped(self):
        return dist._coalescing_manager(self.group)

    def destroy(self):
        torch.cuda.synchronize()
        dist.destroy_process_group(self.group)


class Batches:
    """An all-reduce and a reduce-scatter at each of several batch sizes."""

    def __init__(self, comm, sizes, dtype=BF16, op="sum"):
        self.comm, self.sizes, self.dtype, self.op = comm, sizes, dtype, op
        self.world, self.rank = len(comm.members), comm.members.index(comm.box.rank)
        width = HIDDEN - HIDDEN % self.world
        self.source = torch.zeros((max(sizes), width), dtype=dtype, device=tensors.DEVICE)
        self.wholes = [torch.zeros_like(self.source[:size]) for size in sizes]
        self.parts = [whole.new_zeros(whole.numel() // self.world) for whole in self.wholes]
        self.fill(0)

    def fill(self, seed):
        inputs = order_sensitive(self.world, tuple(self.source.shape), self.dtype, seed)
        self.source.copy_(inputs[self.rank])
        self.want = rule(inputs, self.op == "avg")

    def stage(self):
        for whole in self.wholes:
            whole.copy_(self.source[: len(whole)])

    def all_reduce(self):
        for whole in self.wholes:
            self.comm.all_reduce(whole, self.op)

    def reduce_scatter(self):
        for size, part in zip(self.sizes, self.parts, strict=True):
            self.comm.reduce_scatter(part, self.source[:size].view(-1), self.op)

    def run(self):
        self.stage()
        self.all_reduce()
        self.reduce_scatter()
        return self

    def check(self, when=""):
        for size, whole, part in zip(self.sizes, self.wholes, self.parts, strict=True):
            what = f"{self.op} of {size} rows of {self.dtype} on {self.comm.members}{when}"
            expect_same(self.comm.box, whole, self.want[:size], f"all-reduce, {what}")
            share = self.want[:size].view(self.world, -1)[self.rank]
            expect_same(self.comm.box, part, share, f"reduce-scatter, {what}")


def eagerly(box, comm):
    with fabric.carries(box, sum(BATCHES) * HIDDEN * 2 * box.world):
        Batches(comm, BATCHES).run().check()


def other_types(box, comm):
    for dtype, op in itertools.product(FLOATS, ("sum", "avg")):
        Batches(comm, FEW, dtype, op).run().check()
    inputs = order_sensitive(box.world, (HIDDEN + 1,), BF16)
    out = torch.zeros_like(inputs).view(-1)
    comm.all_gather(out, inputs[box.rank])
    expect_same(box, out, inputs.view(-1), "all-gather")


def in_a_graph(box, comm):
    batches = Batches(comm, BATCHES)
    graph = captured(batches.run)
    for replay in 1, 2:
        batches.fill(replay)
        graph.replay()
        batches.check(f", replay {replay}")
        Batches(comm, FEW).run().check(f", after replay {replay}")
    graph.reset()


def coalesced(box, comm):
    batches = Batches(comm, BATCHES)
    batches.stage()
    with comm.grouped():
        batches.all_reduce()
    with comm.grouped():
        batches.reduce_scatter()
    batches.check()


def in_split_groups(box, comm):
    """Three ranks see the order, and ctypes numbers them against the cables. Boxes 0 and 2 need a relay."""
    for members, sizes in ([3, 0, 1], BATCHES), ([0, 2], FEW):
        if child := comm.split(members):
            Batches(child, sizes).run().check()
            child.destroy()
    Batches(comm, FEW).run().check(", after the splits")
    box.expect(box.rank > 0 or "ncclCommSplit" in box.nccl_log.text(), "NCCL's log shows no split")


def to_single_ranks(box):
    """dist.reduce, and a reduce-scatter of uneven shards, which PyTorch makes of a reduce for each."""
    shapes = [(1, 2, 3, 4), (40, 33, 47, 38), (1, 300, 0, 2)]
    for rows, dtype, op in zip(shapes, FLOATS, ("sum", "avg", "sum"), strict=True):
        check_reduces(box, rows, dtype, op)
    check_reduces(box, shapes[-1], BF16, "sum")


def check_reduces(box, rows, dtype, op):
    source = torch.zeros((sum(rows), HIDDEN - 3), dtype=dtype, device=tensors.DEVICE)
    whole, part = torch.zeros_like(source), torch.zeros_like(source[: rows[box.rank]])
    root, operator = sum(rows) % box.world, getattr(dist.ReduceOp, op.upper())

    def work():
        dist.reduce(whole.copy_(source), root, operator)
        dist.reduce_scatter(part, list(source.split(rows)), operator)

    graph = captured(work)
    for turn, (name, run) in enumerate([("eager", work), ("replayed", graph.replay)] * 2):
        inputs = order_sensitive(box.world, tuple(source.shape), dtype, turn)
        source.copy_(inputs[box.rank])
        run()
        want, what = rule(inputs, op == "avg"), f"{name} {op} of {rows} rows of {dtype}"
        expect_same(box, whole, want if box.rank == root else source, f"reduce, {what}")
        expect_same(box, part, want.split(rows)[box.rank], f"reduce-scatter, {what}")
    graph.reset()


def moves(box):
    """Broadcast, all-to-all, and an uneven all-gather, which PyTorch makes of a broadcast from each rank."""
    for root, dtype in enumerate(MOVED):
        check_moves(box, root % box.world, 70001 if root % 2 else 1021, dtype)
    check_moves(box, 1, 2**20 + 5, BF16)


def check_moves(box, root, count, dtype):
    source = torch.zeros((box.world, count), dtype=dtype, device=tensors.DEVICE)
    whole, exchanged = torch.zeros_like(source), torch.zeros_like(source)
    parts = [source.new_zeros(count // (1 + rank)) for rank in range(box.world)]

    def work():
        dist.broadcast(whole.copy_(source), root)
        dist.all_to_all_single(exchanged, source)
        dist.all_gather(parts, source[0, : len(parts[box.rank])])

    graph = captured(work)
    for name, run in ("eager", work), ("replayed", graph.replay):
        inputs, what = to_move((box.world, *source.shape), dtype, name), f"{name}, {count} x {dtype}"
        source.copy_(inputs[box.rank])
        run()
        expect_same(box, whole, inputs[root], f"broadcast, {what}")
        expect_same(box, exchanged, inputs[:, box.rank], f"all-to-all, {what}")
        for rank, part in enumerate(parts):
            expect_same(box, part, inputs[rank, 0, : len(part)], f"rank {rank}'s part of a gather, {what}")
    graph.reset()


def mixed_group(box, comm):
    """A nested group of arx's calls and NCCL's own: an integer sum, and a swap with the opposite box."""
    batches, opposite = Batches(comm, FEW), (box.rank + 2) % box.world
    batches.stage()
    counted, sent, received = (
        torch.full((999,), box.rank + 1, dtype=torch.int32, device=tensors.DEVICE) for _ in range(3)
    )
    with comm.grouped():
        comm.all_reduce(counted)
        with comm.grouped():
            batches.all_reduce()
            comm.exchange("ncclSend", sent, opposite)
        comm.exchange("ncclRecv", received, opposite)
        batches.reduce_scatter()
    batches.check()
    expect_same(box, counted, torch.full_like(counted, sum(range(box.world + 1))), "the integer sum")
    expect_same(box, received, torch.full_like(received, opposite + 1), "the swap")


def nccl_is_off_the_rule(box, comm):
    """The control: the same communicator, called behind the interposer's back."""
    inputs = order_sensitive(box.world, (HIDDEN,), BF16)
    got = inputs[box.rank].clone()
    data, sizes = nccl_ctypes.pointer(got), (ctypes.c_size_t(HIDDEN), nccl_ctypes.TYPES[BF16], 0)
    real = ctypes.CDLL("libnccl.so.2").pncclAllReduce
    nccl_ctypes.check(real(data, data, *sizes, *comm.tail()), "pncclAllReduce")
    box.expect(not same(got, inputs[box.rank]), "NCCL did nothing")
    box.expect(not same(got, rule(inputs)), "NCCL's own sum equals the rule: the data cannot see the order")


def not_blocking(box):
    comm = nccl_ctypes.Comm.create(box, blocking=False)
    mixed_group(box, comm)
    if child := comm.split([2, 1, 0]):
        Batches(child, FEW).run().check()
        child.destroy()
    comm.destroy()


def aborted(box):
    """The last rank never calls. An abort from another thread must release the others' kernels."""
    comm = nccl_ctypes.Comm.create(box)
    ones = torch.ones(HIDDEN, dtype=BF16, device=tensors.DEVICE)
    comm.all_reduce(ones)
    expect_same(box, ones, torch.full_like(ones, box.world), "the sum before")
    calls = box.rank < box.world - 1
    if calls:
        comm.all_reduce(ones)
    box.gather()
    timer = threading.Timer(0.2, comm.abort)
    timer.start()
    torch.cuda.synchronize()
    timer.join()
    box.expect(not calls or ones.isnan().all().item(), "an aborted sum is not all NaN")


def opened_privately(box):
    """Under --strict, the plugin refuses the communicator."""
    real, unique, handle = ctypes.CDLL("libnccl.so.2"), nccl_ctypes.UniqueId(), ctypes.c_void_p()
    nccl_ctypes.check(real.ncclGetUniqueId(ctypes.byref(unique)), "ncclGetUniqueId")
    box.expect(real.ncclCommInitRank(ctypes.byref(handle), 1, unique, 0) != 0, "the communicator was made")
    box.expect("libnccl.so.2 by itself" in box.output.text(), "arx did not say why")


def start(box):
    groups.start(box, device_id=torch.device(tensors.DEVICE, 0))
    box.comms = {"PyTorch": TorchComm(box, list(range(box.world)))}


def start_ctypes_alone(box):
    torch.cuda.set_device(0)
    box.comms = {}


def integer_sum(box, comm):
    ranks = torch.full((HIDDEN,), box.rank, dtype=torch.int32, device=tensors.DEVICE)
    comm.all_reduce(ranks)
    expect_same(box, ranks, torch.full_like(ranks, sum(range(box.world))), "a sum of integers")


def stop(box):
    if "ctypes" in box.comms:
        box.comms["ctypes"].destroy()
    groups.stop(box)


def through(caller, case, box):
    if caller not in box.comms:
        box.comms[caller] = nccl_ctypes.Comm.create(box)
    case(box, box.comms[caller])


def by(caller, cases):
    return {f"{caller}, {name}": functools.partial(through, caller, case) for name, case in cases.items()}


RULE = {"eager": eagerly, "CUDA graph": in_a_graph, "coalesced": coalesced, "split groups": in_split_groups}
MORE = {"fp16, fp32, avg, all-gather": other_types}
JOBS = [
    harness.Job(
        "defaults",
        start,
        {
            "control: the data sees the order": tensors.data_sees_order,
            **by("PyTorch", RULE | MORE),
            **by("ctypes", RULE | MORE),
            **by("ctypes", {"mixed group": mixed_group, "control: NCCL's own sum": nccl_is_off_the_rule}),
            "PyTorch, reduce and uneven reduce-scatter": to_single_ranks,
            "PyTorch, broadcast, all-to-all and uneven all-gather": moves,
            "ctypes, non-blocking": not_blocking,
            "ctypes, abort": aborted,
            "ctypes, an NCCL that the program opens itself": opened_privately,
        },
        stop,
        {"ARX_STRICT": "1"},
    ),
    harness.Job(
        "batch-invariant variables", start, by("PyTorch", RULE) | by("ctypes", RULE), stop, BATCH_INVARIANT
    ),
    harness.Job(
        "SGLang's deterministic variables",
        start_ctypes_alone,
        by("ctypes", {"eager": eagerly, "NCCL's own tree": integer_sum}),
        lambda box: box.comms["ctypes"].destroy(),
        {"NCCL_ALGO": "allreduce:tree"},
    ),
    harness.Job(
        "non-blocking",
        start,
        by("PyTorch", {"coalesced": coalesced, "split groups": in_split_groups}),
        stop,
        {"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"},
    ),
]

if __name__ == "__main__":
    harness.main(JOBS)

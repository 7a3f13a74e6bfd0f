"""The Python package on real tensors."""

import contextlib
import itertools
import os
import threading
from unittest import mock

import torch
import torch.distributed as dist

import arx
import fabric
import groups
import harness
import tensors
from tensors import FLOATS, MOVED, captured, expect_same, order_sensitive, rule, seeded, to_move

BF16 = torch.bfloat16
COUNTS = (1, 4099, 2**21 + 3)


def start(box):
    groups.join(box, "gloo")
    box.comm = arx.Communicator()
    box.note(str(box.comm.info))
    box.expect(not box.comm.info.uses_tcp, "the ranks are joined by TCP")


def sums(box):
    for dtype, count, op in itertools.product(FLOATS, COUNTS, ("sum", "avg")):
        what = f"{op} of {count} x {dtype}"
        inputs = order_sensitive(box.world, (box.world, count), dtype)
        mine, want = inputs[box.rank].clone(), rule(inputs, op == "avg")
        expect_same(box, box.comm.all_reduce(mine, op=op), want, f"all-reduce, {what}")
        part = box.comm.reduce_scatter(mine, op=op)
        expect_same(box, part[0], want[box.rank], f"reduce-scatter, {what}")
        expect_same(box, mine, inputs[box.rank], f"the input, {what}")
        box.comm.all_reduce(mine[box.rank], mine[box.rank], op=op)  # aligned differently on each rank
        diagonal = rule(torch.stack([inputs[rank, rank] for rank in range(box.world)]), op == "avg")
        expect_same(box, mine[box.rank], diagonal, f"in place, {what}")
    box.expect(box.comm.all_reduce(mine[:0]).numel() == 0, "an empty tensor")


def gathers(box):
    for dtype, count in itertools.product((torch.uint8, BF16, torch.int64), COUNTS):
        inputs = torch.randint(0, 256, (box.world, count), **seeded(count)).to(dtype)
        expect_same(box, box.comm.all_gather(inputs[box.rank]), inputs.view(-1), f"{count} x {dtype}")
    out = torch.zeros_like(inputs)
    box.comm.all_gather(out[box.rank].copy_(inputs[box.rank]), out)
    expect_same(box, out, inputs, "in place")


def broadcasts_and_all_to_alls(box):
    for turn, (dtype, count) in enumerate(itertools.product(MOVED, COUNTS)):
        inputs, root = to_move((box.world, box.world, count), dtype), turn % box.world
        for in_place in False, True:
            what = f"{count} x {dtype}, in place {in_place}"
            mine = inputs[box.rank].clone()
            got = box.comm.all_to_all(mine, mine if in_place else None)
            expect_same(box, got, inputs[:, box.rank], f"all-to-all of {what}")
            mine = inputs[box.rank].clone()[box.rank]  # aligned differently on each rank
            got = box.comm.broadcast(mine, mine if in_place else None, root=root)
            expect_same(box, got, inputs[root, root], f"broadcast from {root} of {what}")


def experts_of(rank, tokens, hidden, fp8, topk=3):
    """One rank's arguments, with weights that tell a fused multiply-add from two roundings."""
    source, rows = seeded("moe", rank, tokens), 2 * tokens
    given = {
        "experts": torch.randn((rows, hidden), **source).to(torch.float8_e4m3fn if fp8 else BF16),
        "pos": torch.randint(0, rows, (tokens, topk), dtype=torch.int32, **source),
        "weights": torch.rand((tokens, topk), **source),
        "shared": torch.randn((tokens, hidden), **source).to(BF16),
    }
    return {**given, "scales": torch.rand((rows, hidden // 128), **source) if fp8 else None}


def finalized(padded, experts, pos, weights, shared, scales):
    total, decoded = shared.float(), experts.float()
    for rows, factor in zip(pos.long().T, weights.T.unsqueeze(2), strict=True):
        if scales is not None:
            factor = (factor * scales[rows]).repeat_interleave(128, dim=1)
        total = (total.double() + factor.double() * decoded[rows].double()).float()  # the product is exact
    return torch.cat([total.to(BF16), shared.new_zeros(padded - len(shared), shared.shape[1])])


def moe(box):
    for fp8, (tokens, hidden) in itertools.product((False, True), ((5, 128), (1001, 2048))):
        padded, what = -(-tokens // box.world) * box.world, f"{tokens} x {hidden}, fp8 {fp8}"
        rows = [finalized(padded, **experts_of(rank, tokens, hidden, fp8)) for rank in range(box.world)]
        mine = experts_of(box.rank, tokens, hidden, fp8)
        expect_same(box, box.comm.moe_finalize(**mine), rows[box.rank][:tokens], f"alone, {what}")
        want = rule(rows).chunk(box.world)[box.rank]
        expect_same(box, box.comm.moe_finalize(**mine, reduce_scatter=True), want, f"summed, {what}")


def norm(box):
    for dtype in FLOATS:
        inputs = order_sensitive(box.world, (300, 4096), dtype, "norm")
        residual = torch.randn((300, 4096), **seeded("residual")).to(dtype)
        weight = (1 + torch.rand(4096, **seeded("weight"))).to(dtype)
        out, carried = box.comm.all_reduce_rms_norm(inputs[box.rank], residual, weight, 1e-5)
        expect_same(box, carried, (rule(inputs).float() + residual.float()).to(dtype), f"residual, {dtype}")
        exact = carried.double()
        exact = exact / (exact.square().mean(1, keepdim=True) + 1e-5).sqrt() * weight.double()
        tolerance = max(torch.finfo(dtype).eps, 1e-5)
        box.expect(
            torch.allclose(out.double(), exact, rtol=tolerance, atol=1e-6), f"the norm of {dtype} is off"
        )
        for rows in 1, 7:
            few, kept = inputs[box.rank, :rows].clone(), residual[:rows].clone()
            box.comm.all_reduce_rms_norm(few, kept, weight, 1e-5, few, kept)
            expect_same(box, few, out[:rows], f"the norm of {rows} rows of {dtype}, in place")
            expect_same(box, kept, carried[:rows], f"the residual of {rows} rows of {dtype}, in place")


def streams_and_graphs(box):
    """Replays, between eager calls on a side stream whose input is written late."""
    shape, results, side = (box.world, 40_000), {}, torch.cuda.Stream()
    source = torch.zeros(shape, dtype=BF16, device=tensors.DEVICE)

    def work():
        results["small"] = box.comm.all_reduce(source[0, :64], prefetch=[source])
        results["gathered"] = box.comm.all_gather(box.comm.reduce_scatter(source))

    graph = captured(work)
    for replay in range(3):
        inputs = order_sensitive(box.world, shape, BF16, replay)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10_000_000)
            eager = box.comm.all_reduce(source.copy_(inputs[box.rank]))
        torch.cuda.current_stream().wait_stream(side)
        graph.replay()
        expect_same(box, eager, rule(inputs), f"side stream, turn {replay}")
        expect_same(box, results["small"], rule(inputs)[0, :64], f"all-reduce, replay {replay}")
        expect_same(box, results["gathered"], rule(inputs), f"scatter and gather, replay {replay}")


def upstream(box):
    """Both objects, mixed on one stream with no synchronisation."""
    os.environ.update(VLLM_ARXBIG_RS="1", VLLM_ARX_TWO_SHOT_MAX_KB="2048")
    small = arx.ArxCommunicator(dist.group.WORLD, box.comm.device)
    big = arx.ArxBig(dist.group.WORLD, box.comm.device)
    checks = []
    for rows in 8 * box.world, 64 * box.world, 8 * box.world:
        inputs = order_sensitive(box.world, (rows, 1024), BF16, len(checks))
        mine, want = inputs[box.rank], rule(inputs)
        box.expect(small.should_use(mine, two_shot=True), f"should_use refuses {rows} rows")
        arx.set_prefetch([inputs, None])
        moes = [experts_of(rank, rows - 3, 1024, fp8=True) for rank in range(box.world)]
        y, pos, w, shared, y8s = moes[box.rank].values()
        ticket = big.ext.moe_finalize_rs(y.view(torch.uint8), pos, w, shared, rows - 3, rows, y8s=y8s)
        finish = rule([finalized(rows, **each) for each in moes]).chunk(box.world)[box.rank]
        checks += [
            (small.all_reduce(mine), want, "all_reduce"),
            (big.ext.rs_finish(ticket, rows // box.world, 1024), finish, "rs_finish"),
            (big.all_gather(mine.T), inputs.transpose(1, 2).flatten(0, 1), "all_gather"),
            (big.ext.reduce_scatter(mine), want.chunk(box.world)[box.rank], "reduce_scatter"),
        ]
    for check in checks:
        expect_same(box, *check)
    owners = box.comm, small.ext.communicator, big.ext.communicator
    pinned = fabric.counters().pinned_bytes + sum(each.info.pinned_bytes for each in owners)
    box.expect(pinned <= 128 << 20, f"the process pins {pinned} bytes")
    box.note(f"three communicators and the fabric pin {pinned >> 20} MiB")


def expect_error(box, call, words):
    try:
        call()
        box.expect(False, f"no error about '{words}'")
    except arx.Error as error:
        box.expect(words in str(error), f"the error is not about '{words}': {error}")


def bad_arguments(box):
    good = torch.ones((4, 8), dtype=BF16, device=tensors.DEVICE)
    for given, words in (
        ((good.cpu(),), "device cpu"),
        ((good.double(),), "dtype torch.float64"),
        ((good.T,), "not contiguous"),
        ((good, good[1:]), "shape torch.Size([3, 8])"),
        ((good[:2], good[1:3]), "overlap"),
        ((None,), "must be a tensor"),
    ):
        expect_error(box, lambda given=given: box.comm.all_reduce(*given), words)
    expect_same(box, box.comm.all_reduce(good), good * box.world, "a sum after the errors")


def fails_everywhere(box, fault, words):
    """`fault` makes this rank's call, or None, on a new communicator; no result may look like a sum."""
    with mock.patch.dict(os.environ, ARX_HOLD_S="0"):  # so that the failed call's output can be seen
        comm = arx.Communicator()
    ones = torch.ones(4096, dtype=BF16, device=tensors.DEVICE)
    comm.all_reduce(ones).isnan().all().item()
    box.gather()
    with contextlib.suppress(arx.Error):  # the failure may be here before the call
        fault(comm, ones)
        box.expect(comm.all_reduce(ones).isnan().all().item(), "a failed sum is not all NaN")
    torch.cuda.synchronize()
    expect_error(box, comm.check, words)
    expect_error(box, lambda: comm.all_reduce(ones), words)
    box.gather()
    with contextlib.suppress(arx.Error):
        comm.close()


def aborted(box):
    def fault(comm, ones):
        if box.rank == 1:  # it never joins the others' call
            timer = threading.Timer(0.2, comm.abort)
            timer.start()
            timer.join()

    fails_everywhere(box, fault, "rank 1")


def pos_out_of_range(box):
    given = experts_of(box.rank, 8, 128, fp8=False)
    if box.rank == 1:
        given["pos"][3, 1] = 16
    fails_everywhere(box, lambda comm, ones: comm.moe_finalize(**given, reduce_scatter=True), "out of range")


def stop(box):
    """The upstream objects have no close: the package closes them at exit."""
    box.comm.close()
    groups.stop(box)


CASES = {
    "control: the data sees the order": tensors.data_sees_order,
    "sums": sums,
    "all-gather": gathers,
    "broadcast and all-to-all": broadcasts_and_all_to_alls,
    "MoE finalize": moe,
    "fused norm": norm,
    "streams and graphs": streams_and_graphs,
    "upstream's interface": upstream,
    "bad arguments": bad_arguments,
    "abort": aborted,
    "pos out of range": pos_out_of_range,
}

if __name__ == "__main__":
    harness.main([harness.Job("arx", start, CASES, stop)])

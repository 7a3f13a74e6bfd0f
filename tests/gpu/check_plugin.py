"""Unmodified PyTorch on a ring of four, with only the net plugin set."""

import functools

import torch
import torch.distributed as dist

import fabric
import groups
import harness
from tensors import captured, expect_same, whole_numbers

COUNTS = (1, 1021, 65539, 2**20 + 5)  # fp32 elements a rank
LARGE = 4 * COUNTS[-1]  # bytes


def all_reduce(box, count, group=None):
    inputs = whole_numbers((box.world, count))
    got = inputs[box.rank].clone()
    dist.all_reduce(got, group=group)
    expect_same(box, got, inputs.sum(0), f"all-reduce of {count}")


def all_gather(box, count, group=None):
    inputs = whole_numbers((box.world, count), "gather")
    got = torch.zeros_like(inputs)
    dist.all_gather_into_tensor(got.view(-1), inputs[box.rank], group=group)
    expect_same(box, got, inputs, f"all-gather of {count}")


def reduce_scatter(box, count, group=None):
    inputs = whole_numbers((box.world, box.world, count))
    got = inputs.new_zeros(count)
    dist.reduce_scatter_tensor(got, inputs[box.rank].view(-1), group=group)
    expect_same(box, got, inputs.sum(0)[box.rank], f"reduce-scatter of {count}")


def broadcast(box, count, group=None):
    inputs = whole_numbers((box.world, count), "broadcast")
    for root in range(box.world):
        got = inputs[box.rank].clone()
        dist.broadcast(got, root, group=group)
        expect_same(box, got, inputs[root], f"broadcast of {count} from {root}")


def all_to_all(box, count, group=None):
    inputs = whole_numbers((box.world, box.world, count), "all")
    got = torch.zeros_like(inputs[0])
    dist.all_to_all_single(got, inputs[box.rank], group=group)
    expect_same(box, got, inputs[:, box.rank], f"all-to-all of {count}")


COLLECTIVES = {
    "AllReduce": all_reduce,
    "AllGather": all_gather,
    "ReduceScatter": reduce_scatter,
    "Broadcast": broadcast,
}


def sweep(box, collectives, group=None, **expected):
    with fabric.carries(box, len(collectives) * box.world * LARGE, **expected):
        for collective in collectives:
            for count in COUNTS:
                collective(box, count, group)


def pinned(box, algorithm, protocol, names):
    # From 2.32, a collective that the variable does not cover has no algorithm at all.
    choice = ";".join(["ring,tree", *(f"{name}:{algorithm}" for name in names)])
    with groups.fresh(box, NCCL_ALGO=choice, NCCL_PROTO=protocol) as group:
        relayed = 0 if algorithm == "Ring" else LARGE // 4  # the others join boxes that share no cable
        striped = (algorithm, protocol) == ("Ring", "Simple")
        sweep(box, [COLLECTIVES[name] for name in names], group, relayed=relayed, striped=striped)
    for name in names:
        groups.expect_choice(box, name, algorithm, protocol)


def small_sums(box, algorithm, counts=(1, 2048)):
    """Of 4 bytes and 8 KiB, in a communicator that is made now."""
    with groups.fresh(box) as group:
        for count in counts:
            all_reduce(box, count, group)
    groups.expect_choice(box, "AllReduce", algorithm, "LL")


def avoids_the_relay(box):
    small_sums(box, "Ring")
    box.expect("the ranks form a ring" in box.nccl_log.text(), "the net plugin did not find the ring")


def send_and_receive(box):
    with fabric.carries(box, 4 * LARGE, relayed=2 * LARGE):
        for count in COUNTS:
            for sender, receiver in (0, 2), (2, 0):
                want = whole_numbers((count,), sender)
                if box.rank == sender:
                    dist.send(want, receiver)
                elif box.rank == receiver:
                    got = torch.zeros_like(want)
                    dist.recv(got, sender)
                    expect_same(box, got, want, f"{count} from rank {sender}")
        torch.cuda.synchronize()


def group_of_two(box):
    pair = dist.new_group([0, 2])
    with fabric.carries(box, 4 * LARGE, relayed=2 * LARGE):
        if box.rank in (0, 2):
            for count in COUNTS:
                inputs = whole_numbers((box.world, count), "pair")
                got = inputs[box.rank].clone()
                dist.all_reduce(got, group=pair)
                expect_same(box, got, inputs[0] + inputs[2], f"all-reduce of {count}")
    if box.rank in (0, 2):
        groups.expect_arx(box)
        dist.destroy_process_group(pair)


def in_a_graph(box):
    for count in COUNTS[1], COUNTS[-1]:
        source = whole_numbers((box.world, count))
        total, gathered, exchanged = (torch.zeros_like(source) for _ in range(3))

        def work(source=source, total=total, gathered=gathered, exchanged=exchanged):
            dist.all_reduce(total.copy_(source))
            dist.all_gather_into_tensor(gathered.view(-1), source[0])
            dist.all_to_all_single(exchanged, source)

        graph = captured(work)
        large = count == COUNTS[-1]
        for replay in range(3):
            inputs = whole_numbers((box.world, box.world, count), replay)
            source.copy_(inputs[box.rank])
            if large and replay == 0:
                with fabric.carries(box, 3 * box.world * LARGE, relayed=LARGE):
                    graph.replay()
                    torch.cuda.synchronize()
            else:
                graph.replay()
            expect_same(box, total, inputs.sum(0), f"all-reduce of {count}, replay {replay}")
            expect_same(box, gathered, inputs[:, 0], f"all-gather of {count}, replay {replay}")
            expect_same(box, exchanged, inputs[:, box.rank], f"all-to-all of {count}, replay {replay}")
            all_reduce(box, count)
        graph.reset()


def recreated(box):
    """NCCL closes the plugin with its last communicator, and 2.28 and 2.29 then forget its name."""
    for _ in range(2):
        groups.stop(box)
        box.nccl_log.mark()
        groups.start(box)
        avoids_the_relay(box)
        sweep(box, [all_reduce, all_gather])


def matrix(*choices):
    names = {"Ring": list(COLLECTIVES), "Tree": ["AllReduce"], "PAT": ["AllGather", "ReduceScatter"]}
    return {
        f"{algorithm}/{protocol}": functools.partial(
            pinned, algorithm=algorithm, protocol=protocol, names=names[algorithm]
        )
        for algorithm, protocol in choices
    }


PLUGIN = {"NCCL_NET_PLUGIN": "arx"}
EVERYDAY = {
    "collectives": lambda box: sweep(box, list(COLLECTIVES.values())),
    "all-to-all": lambda box: sweep(box, [all_to_all], relayed=box.world * LARGE),
}
CHOICES = [(algorithm, protocol) for algorithm in ("Ring", "Tree") for protocol in ("Simple", "LL", "LL128")]
JOBS = [
    harness.Job(
        "defaults",
        groups.start,
        {
            **EVERYDAY,
            "small sums avoid the relay": avoids_the_relay,
            "send and receive between 0 and 2": send_and_receive,
            "group of 0 and 2": group_of_two,
            **matrix(*CHOICES, ("PAT", "Simple")),  # NCCL has PAT with no other protocol
            "CUDA graph": in_a_graph,
            "destroyed and recreated": recreated,
        },
        groups.stop,
        PLUGIN,
    ),
    harness.Job(
        "NCCL_RUNTIME_CONNECT=0",
        groups.start,
        {
            **EVERYDAY,
            "small sums avoid the relay": avoids_the_relay,
            **matrix(("Tree", "Simple"), ("PAT", "Simple")),
        },
        groups.stop,
        {**PLUGIN, "NCCL_RUNTIME_CONNECT": "0"},
    ),
    harness.Job(
        "NCCL_TUNER_PLUGIN=none",
        groups.start,
        {"control: NCCL's costs do not avoid the relay": lambda box: small_sums(box, "Tree", counts=[1])},
        groups.stop,
        {**PLUGIN, "NCCL_TUNER_PLUGIN": "none"},
    ),
]

if __name__ == "__main__":
    harness.main(JOBS)

"""Ordinary PyTorch programs under `arx run`.

Each rank also computes every rank's share by itself and adds the shares by the rule. The program must
give those bits.
"""

import json

import torch
import torch.distributed as dist
from torch import nn

import groups
import harness
import tensors
from tensors import digest, expect_same, rule, seeded

STEPS, RATE = 3, 2**-3
WIDTH, HEAD, LAYERS, VOCABULARY, NEW_TOKENS = 512, 64, 2, 1024, 24


def network():
    torch.manual_seed(1)
    layers = nn.Linear(256, 1024), nn.Tanh(), nn.Linear(1024, 512), nn.Tanh(), nn.Linear(512, 16)
    return nn.Sequential(*layers).to(tensors.DEVICE)


def loss(model, rank, step):
    source = seeded("batch", rank, step)
    return (model(torch.randn((32, 256), **source)) - torch.randn((32, 16), **source)).square().mean()


@torch.no_grad()
def descend(model, gradients):
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        parameter.sub_(gradient * RATE)


def train(box, model, whole=lambda parameter: parameter):
    alone = network()
    for step in range(STEPS):
        shares = [
            torch.autograd.grad(loss(alone, rank, step), alone.parameters()) for rank in range(box.world)
        ]
        descend(alone, [rule(each, average=True) for each in zip(*shares, strict=True)])
        model.zero_grad()
        loss(model, box.rank, step).backward()
        descend(model, [parameter.grad for parameter in model.parameters()])
    for (name, got), want in zip(model.named_parameters(), alone.parameters(), strict=True):
        expect_same(box, whole(got).detach(), want.detach(), name)
    box.expect(not tensors.same(alone[0].weight, network()[0].weight), "training changed nothing")


def ddp(box):
    train(box, nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=1))


def fsdp(box):
    from torch.distributed.fsdp import fully_shard  # not before the fork: it may look for a GPU

    model = network()
    for part in model[0], model[2], model:
        fully_shard(part)
    train(box, model, lambda parameter: parameter.full_tensor())


def weight(rows, columns, *key):
    return (torch.randn((rows, columns), **seeded(rows, columns, key)) * rows**-0.5).bfloat16()


def normalised(x):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class Shard:
    """One rank's attention heads, MLP columns and part of the vocabulary."""

    def __init__(self, rank, world):
        part = WIDTH // world
        shapes = {
            "qkv": (WIDTH, 3 * part),
            "o": (part, WIDTH),
            "up": (WIDTH, 4 * part),
            "down": (4 * part, WIDTH),
        }
        self.layers = [
            {name: weight(*shape, name, layer, rank) for name, shape in shapes.items()}
            for layer in range(LAYERS)
        ]
        self.head = weight(WIDTH, VOCABULARY // world, "head", rank)

    def attention(self, layer, x):
        q, k, v = (x @ self.layers[layer]["qkv"]).view(len(x), 3, -1, HEAD).permute(1, 2, 0, 3)
        future = torch.ones((len(x), len(x)), dtype=torch.bool, device=x.device).triu(1)
        shares = (q @ k.transpose(1, 2) * HEAD**-0.5).masked_fill(future, -torch.inf).softmax(-1)
        return (shares @ v).transpose(0, 1).flatten(1) @ self.layers[layer]["o"]

    def mlp(self, layer, x):
        return (x @ self.layers[layer]["up"]).tanh() @ self.layers[layer]["down"]


def decode(shards, add_up, line_up):
    """Greedy decoding. Returns the tokens, and every step's logits."""
    embedding = weight(VOCABULARY, WIDTH, "tokens") * VOCABULARY**0.5
    places = weight(VOCABULARY, WIDTH, "places") * VOCABULARY**0.5
    tokens, logits = [1, 2, 3, 5, 8], []
    for _ in range(NEW_TOKENS):
        x = embedding[tokens] + places[: len(tokens)]
        for layer in range(LAYERS):
            x = x + add_up([shard.attention(layer, normalised(x)) for shard in shards])
            x = x + add_up([shard.mlp(layer, normalised(x)) for shard in shards])
        logits.append(line_up([normalised(x[-1:]) @ shard.head for shard in shards]).view(-1))
        tokens.append(logits[-1].argmax().item())
    return tokens, torch.stack(logits)


def transformer(box):
    def all_reduce(mine):
        dist.all_reduce(mine[0])
        return mine[0]

    def all_gather(mine):
        everyone = mine[0].new_empty((box.world, mine[0].shape[1]))
        dist.all_gather_into_tensor(everyone, mine[0])
        return everyone

    shards = [Shard(rank, box.world) for rank in range(box.world)]
    tokens, logits = decode([shards[box.rank]], all_reduce, all_gather)
    expect_same(box, logits, decode(shards, rule, torch.cat)[1], "the logits")
    box.expect(len(set(tokens)) > NEW_TOKENS // 2, f"the model repeats itself, which shows little: {tokens}")
    result, record = [tokens, digest(logits)], box.keep / f"tokens.{box.rank}"
    if record.exists():
        shape, *theirs = json.loads(record.read_text())
        box.expect(theirs == result, f"on a {shape} the tokens and logits were {theirs}, and here {result}")
        box.note(f"compared with the {shape}")
    else:
        box.expect(box.shape == "ring", "the ring left no tokens to compare with")
        record.write_text(json.dumps([box.shape, *result]))


CASES = {"tensor-parallel transformer": transformer, "DDP": ddp, "FSDP": fsdp}

if __name__ == "__main__":
    harness.main([harness.Job("unchanged", groups.start, CASES, groups.stop)])

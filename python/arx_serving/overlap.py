"""Hides a tensor-parallel model's sums behind its compute. It knows no framework and no model.

In a prefill, a row-parallel projection is multiplied in pieces of tokens, with an event behind each. Python
runs ahead of the GPU, so when the framework asks for the sum, most pieces are still to come. Each is then
summed on a second stream as soon as its event has passed. The projection still returns this rank's whole
product, so a model may sum it wherever it likes, or not at all.

That is right only if nothing changes the product before its sum. So a projection is cut only after a trial,
in which all ranks have seen its product reach the sum unchanged. A trial misses an addend that is zero in a
warm-up. PyTorch counts its own operators' changes, which gives that away later, but not those of other
kernels. So a projection that leaves its sum to the model is not cut where such kernels may add to it.

A smaller sum prefetches the weights that come next.
"""

import copy
import ctypes
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from . import hooks

PIECE_TOKENS = 512  # each piece reads the weights again, which bounds a GB10's product below about this
MAX_PIECES = 4
PREFETCH_BYTES, PREFETCH_RANGES = 6 << 20, 4  # a quarter of a GB10's L2, and ARX_MAX_PREFETCH
CHANGED, UNKNOWN, UNCHANGED = range(3)  # a trial's verdict is the least of all ranks'
SHARED_EXPERT = re.compile(r"shared?_(expert|mlp)")  # the routed experts' result is added to its product


class Prefetch:
    """The first of these weights, as the `arx_range`s of a sum."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = [each.data for each in weights[:PREFETCH_RANGES]]  # they must outlast captured graphs
        words, left = [], PREFETCH_BYTES
        for weight in self.weights:
            size = min(left, weight.nbytes, weight.untyped_storage().nbytes())
            words += [weight.data_ptr(), size] if size else []
            left -= size
        self.arguments = (ctypes.c_size_t * len(words))(*words), ctypes.c_size_t(len(words) // 2)


@dataclass
class Projection:
    multiply: Callable[[Tensor, Tensor | None], Tensor]
    width: int
    prefetches: list[Prefetch]  # for the sums that follow it, in order
    verdict: int
    dtype: torch.dtype | None = None  # of its product, as the trial saw it


@dataclass
class Product:
    """The last projection's result in a prefill. In a trial it has no events, and `spare` is a copy of it."""

    projection: Projection
    tensor: Tensor
    spare: Tensor
    events: list[Any] = field(default_factory=list)
    state: object = None


def state_of(tensor: Tensor) -> object:
    """What must be the same at a product's sum, for its events to stand for it."""
    version = None if tensor.is_inference() else tensor._version
    stream = torch.cuda.current_stream(), torch.cuda.is_current_stream_capturing()
    return tensor.data_ptr(), tensor.stride(), version, stream


def weights_after(prefix: str, weights: dict[str, Tensor]) -> list[Tensor]:
    """A model declares its modules in about the order in which they run."""
    last = max((at for at, name in enumerate(weights) if name.startswith(prefix)), default=len(weights))
    return list(weights.values())[last + 1 :]


class Overlap:
    """`group` is the framework's tensor-parallel group, and `sum_into(tensor, out)` its all-reduce."""

    def __init__(self, group: Any, sum_into: Callable[[Tensor, Tensor], object]) -> None:
        self.group, self.sum_into = group, sum_into
        self.stream = torch.cuda.Stream(
            priority=-1
        )  # so that a sum gets multiprocessors before the next piece
        self.set_prefetch = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"]).arx_interposer_prefetch
        self.projections: list[Projection] = []
        self.product: Product | None = None
        self.prefetches: list[Prefetch] = []
        self.said: set[str] = set()

    def say_once(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            hooks.say(text)

    def attach(self, model: torch.nn.Module, kind: type[Any], compiles: Callable[[Any], bool] | None) -> None:
        """Takes over the products of the model's layers of this kind. Under torch.compile, it takes only
        those that `compiles` accepts. That is None for a framework that compiles no long prefill."""
        device = self.stream.device
        # Experts have three dimensions, and which of them will run is not known.
        weights = {
            name: each for name, each in model.named_parameters() if each.ndim == 2 and each.device == device
        }
        blocks = set()
        for name, layer in model.named_modules():
            # LoRA adds to its base layer's product, but only for some requests, so a trial would miss it.
            if not isinstance(layer, kind) or name.endswith("base_layer"):
                continue
            if layer.input_size_per_partition * self.group.world_size != layer.input_size:
                continue  # it is not split over this group, whose ranks may then have different tokens
            # A block's first sum is its attention's, and the second its MLP's or its experts'.
            parent = name.rpartition(".")[0] + "."
            block = numbered[0] if (numbered := re.match(r".*?\.\d+\.", name)) else parent
            prefixes = [block] if block in blocks else [parent, block]
            blocks.add(block)
            prefetches = [Prefetch(weights_after(prefix, weights)) for prefix in prefixes]
            may_cut = layer.reduce_results or not (compiles or SHARED_EXPERT.search(name))
            self.take_over(layer, prefetches, bool(compiles and compiles(layer)), may_cut)
        hooks.say(f"active on {len(self.projections)} projections")

    def take_over(self, layer: Any, prefetches: list[Prefetch], compiles: bool, may_cut: bool) -> None:
        layer.quant_method = method = copy.copy(layer.quant_method)  # other layers may share it
        plain, number = method.apply, len(self.projections)
        width, verdict = layer.output_size, UNKNOWN if may_cut else CHANGED
        self.projections.append(Projection(lambda x, bias: plain(layer, x, bias), width, prefetches, verdict))

        def apply(layer: Any, x: Any, bias: Tensor | None = None, **more: Any) -> Any:
            if more or not isinstance(x, Tensor) or x.ndim != 2:
                return plain(layer, x, bias, **more)
            if not torch.compiler.is_compiling():
                return self.project(number, x, bias)
            return torch.ops.arx.project(x, bias, number, width) if compiles else plain(layer, x, bias)

        method.apply = apply

    def register_operator(self) -> None:
        """A compiled graph serves every number of tokens, so the choice of pieces must be hidden from it."""
        self.library = torch.library.Library("arx", "DEF")
        self.library.define("project(Tensor x, Tensor? bias, int number, int width) -> Tensor")
        self.library.impl(
            "project", lambda x, bias, number, _: self.project(number, x, bias), "CompositeExplicitAutograd"
        )
        self.library.impl("project", lambda x, _bias, _number, width: x.new_empty(x.shape[0], width), "Meta")

    def project(self, number: int, x: Tensor, bias: Tensor | None) -> Tensor:
        projection = self.projections[number]
        self.prefetches = projection.prefetches
        if self.product and not self.product.events:
            self.product.projection.verdict = CHANGED  # no sum has followed its trial
        self.product = None
        count = min(len(x) // PIECE_TOKENS, MAX_PIECES)
        if count > 1 and projection.verdict == UNCHANGED:
            self.product = self.in_pieces(projection, x.tensor_split(count), bias)
            return self.product.tensor
        whole = projection.multiply(x, bias)
        if count > 1 and projection.verdict == UNKNOWN and not torch.cuda.is_current_stream_capturing():
            self.product = Product(projection, whole, whole.clone())
        return whole

    def in_pieces(self, projection: Projection, pieces: list[Tensor], bias: Tensor | None) -> Product:
        # The sum's memory is taken now, so that its earlier users come before the first event.
        spare = pieces[0].new_empty(sum(map(len, pieces)), projection.width, dtype=projection.dtype)
        with torch.inference_mode(False):  # so that PyTorch counts its changes
            product = Product(projection, torch.empty_like(spare), spare)
        for piece, place in zip(pieces, product.tensor.tensor_split(len(pieces)), strict=True):
            place.copy_(projection.multiply(piece, bias))
            product.events.append(torch.cuda.current_stream().record_event())
        product.state = state_of(product.tensor)
        return product

    def all_reduce(self, plain: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
        """Stands in for the group's all-reduce, which is `plain`."""
        if torch.compiler.is_compiling():
            return plain(tensor)
        product, self.product = self.product, None
        prefetches, self.prefetches = self.prefetches, self.prefetches[1:]
        if product and not product.events:
            self.judge(product, tensor)
        elif product and (tensor.shape, tensor.dtype) == (product.spare.shape, product.spare.dtype):
            return self.sum_pieces(product, tensor)
        if not prefetches or product:
            return plain(tensor)
        self.say_once("small sums prefetch the next weights")
        self.set_prefetch(*prefetches[0].arguments)
        try:
            return plain(tensor)
        finally:
            self.set_prefetch(None, ctypes.c_size_t(0))

    def judge(self, trial: Product, tensor: Tensor) -> None:
        verdict = CHANGED
        is_product = (tensor.data_ptr(), tensor.shape) == (trial.tensor.data_ptr(), trial.spare.shape)
        if is_product and not torch.cuda.is_current_stream_capturing():
            if not (trial.spare.any() and trial.spare.isfinite().all()):
                verdict = UNKNOWN  # a warm-up's zeros or NaNs would hide a change
            elif torch.equal(tensor, trial.spare):
                verdict = UNCHANGED
        least = torch.tensor([verdict], device="cpu")
        torch.distributed.all_reduce(least, torch.distributed.ReduceOp.MIN, self.group.cpu_group)
        trial.projection.verdict, trial.projection.dtype = int(least), trial.spare.dtype

    def sum_pieces(self, product: Product, tensor: Tensor) -> Tensor:
        """Only this rank knows whether the events still stand, so it makes the same calls either way."""
        main, count = torch.cuda.current_stream(), len(product.events)
        if state_of(tensor) == product.state:
            self.say_once("a prefill's sums run beside its projections")
        else:
            tensor, product.spare = tensor.contiguous(), torch.empty_like(product.spare)
            product.events = [main.record_event()] * count
        parts = zip(
            product.events, tensor.tensor_split(count), product.spare.tensor_split(count), strict=True
        )
        with torch.cuda.stream(self.stream):
            for event, piece, out in parts:
                self.stream.wait_event(event)
                self.sum_into(piece, out)
        main.wait_stream(self.stream)
        return product.spare

"""What reaches the C API from Communicator's collectives, and what never does."""

import pytest

import arx
import fake_torch as torch
from fake_torch import Tensor

STREAM = torch.stream + 1


@pytest.fixture
def comm(library):
    made = arx.Communicator()
    library.take()
    return made


def moe(**changed):
    return {
        "experts": Tensor(20, 256),
        "pos": Tensor(30, dtype=torch.int32),
        "weights": Tensor(10, 3, dtype=torch.float32),
        "shared": Tensor(10, 256),
        **changed,
    }


def norm(**changed):
    return {"input": Tensor(3, 8), "residual": Tensor(3, 8), "weight": Tensor(8), "epsilon": 0.5, **changed}


@pytest.mark.parametrize(("dtype", "code"), [(torch.bfloat16, 0), (torch.float16, 1), (torch.float32, 2)])
@pytest.mark.parametrize(("op", "op_code"), [("sum", 0), ("avg", 1)])
def test_sums(comm, library, dtype, code, op, op_code):
    t = Tensor(8, 5, dtype=dtype)
    out = comm.all_reduce(t, op=op)
    assert (out.shape, out.dtype) == ((8, 5), dtype)
    assert library.take() == ["all_reduce", t.at, out.at, 40, code, op_code, STREAM]
    out = comm.reduce_scatter(t, op=op)
    assert (out.shape, out.dtype) == ((2, 5), dtype)
    assert library.take() == ["reduce_scatter", t.at, out.at, 10, code, op_code, STREAM]


@pytest.mark.parametrize("shape", [(), (0, 4), (3, 2**31)])
def test_all_reduce_in_place_at_any_size(comm, library, shape):
    t = Tensor(*shape)
    assert comm.all_reduce(t, t) is t
    assert library.take()[1:4] == [t.at, t.at, t.numel()]


@pytest.mark.parametrize(
    ("dtype", "floats"),
    [
        (torch.bfloat16, ["bf16"]),
        (torch.float16, ["fp16"]),
        (torch.float32, ["fp32"]),
        (torch.uint8, []),
        (torch.int32, []),
        (torch.complex64, []),
    ],
)
def test_calls_that_only_move_count_bytes_and_compress_only_floats(comm, library, dtype, floats):
    t = Tensor(8, 5, dtype=dtype)
    out = comm.all_gather(t)
    assert (out.shape, out.dtype) == ((32, 5), dtype)
    assert library.take() == ["all_gather", t.at, out.at, t.nbytes, STREAM, *floats]
    out = comm.all_to_all(t)
    assert (out.shape, out.dtype) == ((8, 5), dtype)
    assert library.take() == ["all_to_all", t.at, out.at, t.nbytes // 4, STREAM, *floats]
    assert comm.broadcast(t, t, root=3) is t
    assert library.take() == ["broadcast", t.at, t.at, t.nbytes, 3, STREAM, *floats]


@pytest.mark.parametrize("private_call", [True, False])
def test_calls_follow_the_current_stream(library, monkeypatch, private_call):
    if not private_call:
        monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream")
    comm = arx.Communicator()
    monkeypatch.setattr(torch, "stream", 0x9000)
    comm.all_reduce(Tensor(8))
    assert library.take()[-1] == 0x9001


def test_prefetch_takes_four_ranges_and_stays_inside_storage(comm, library):
    tensors = [Tensor(1000, 8, contiguous=False, stored=16), *(Tensor(n) for n in (8, 16, 24, 32))]
    comm.all_reduce(Tensor(8), prefetch=iter([None, *tensors]))
    assert library.take()[7:] == [tensors[0].at, 16, tensors[1].at, 16, tensors[2].at, 32, tensors[3].at, 48]


def test_norm(comm, library):
    given = norm(input=Tensor(2, 3, 8), residual=Tensor(2, 3, 8))
    out, residual_out = comm.all_reduce_rms_norm(**given)
    inputs = [given[name].at for name in ("input", "residual", "weight")]
    assert library.take() == ["norm", *inputs, out.at, residual_out.at, 6, 8, "0.5", 0, STREAM]
    assert out.shape == residual_out.shape == (2, 3, 8)


@pytest.mark.parametrize(
    ("options", "name", "padded", "rows"),
    [
        ({}, "moe", 10, 10),
        ({"padded_tokens": 13}, "moe", 13, 13),
        ({"reduce_scatter": True}, "moe_scatter", 12, 3),
        ({"reduce_scatter": True, "padded_tokens": 20}, "moe_scatter", 20, 5),
    ],
)
def test_moe(comm, library, options, name, padded, rows):
    given = moe()
    out = comm.moe_finalize(**given, **options)
    experts, *rest = (t.at for t in given.values())
    assert library.take() == [name, experts, 0, *rest, 20, 10, padded, 256, 3, out.at, STREAM]
    assert (out.shape, out.dtype) == ((rows, 256), torch.bfloat16)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float8_e4m3fn])
def test_moe_with_fp8_experts(comm, library, dtype):
    given = moe(experts=Tensor(20, 256, dtype=dtype), scales=Tensor(20, 2, dtype=torch.float32))
    comm.moe_finalize(**given)
    assert library.take()[1:3] == [given["experts"].at, given["scales"].at]


FP8 = Tensor(20, 256, dtype=torch.uint8)
SCALES = Tensor(20, 2, dtype=torch.float32)
BAD = [
    ("all_reduce", {"input": [1.0]}, "input must be a tensor, not <class 'list'>"),
    ("all_reduce", {"input": Tensor(8), "out": 3}, "out must be a tensor, not <class 'int'>"),
    ("all_reduce", {"input": Tensor(8, on="cpu")}, "input has device cpu, but must be on cuda:1"),
    ("all_reduce", {"input": Tensor(8), "out": Tensor(8, on="cuda:0")}, "out has device cuda:0"),
    (
        "all_reduce",
        {"input": Tensor(8, dtype=torch.int32)},
        "int32, but must be bfloat16 or float16 or float32",
    ),
    ("all_reduce", {"input": Tensor(8, dtype=torch.complex64)}, "input has dtype torch.complex64"),
    (
        "all_reduce",
        {"input": Tensor(8), "out": Tensor(8, dtype=torch.float16)},
        "out has dtype torch.float16",
    ),
    ("all_reduce", {"input": Tensor(8), "out": Tensor(7)}, "out has shape (7,), but must have 8 elements"),
    ("all_reduce", {"input": Tensor(8, contiguous=False)}, "input is not contiguous"),
    ("all_reduce", {"input": Tensor(8), "op": "max"}, "op is 'max', but must be 'sum' or 'avg'"),
    ("all_reduce", {"input": Tensor(8), "op": 0}, "op is 0"),
    ("all_reduce", {"input": Tensor(8), "prefetch": [Tensor(8, on="cpu")]}, "on a CUDA device, not cpu"),
    ("reduce_scatter", {"input": None}, "input must be a tensor"),
    ("reduce_scatter", {"input": Tensor()}, "must have a dimension"),
    ("reduce_scatter", {"input": Tensor(6, 4)}, "rows must divide by 4 ranks"),
    ("reduce_scatter", {"input": Tensor(9), "out": Tensor(2)}, "input has shape (9,), but must have 8"),
    ("all_gather", {"input": Tensor(2), "out": Tensor(7)}, "out has shape (7,), but must have 8"),
    (
        "all_gather",
        {"input": Tensor(2), "out": Tensor(8, dtype=torch.float16)},
        "but input has torch.bfloat16",
    ),
    ("all_gather", {"input": Tensor(2, dtype=torch.complex64, conj=True)}, "resolve_conj"),
    ("broadcast", {"input": Tensor(2), "root": 4}, "root is 4, but must be a rank from 0 to 3"),
    ("broadcast", {"input": Tensor(2), "root": -1}, "root is -1"),
    ("broadcast", {"input": Tensor(2), "out": Tensor(3), "root": 0}, "out has shape (3,), but must have 2"),
    ("all_to_all", {"input": Tensor(6, 4)}, "input has shape (6, 4), but its rows must divide by 4 ranks"),
    ("all_to_all", {"input": Tensor()}, "input has shape (), but its rows"),
    ("all_to_all", {"input": Tensor(8), "out": Tensor(2)}, "out has shape (2,), but must have 8"),
    ("all_reduce_rms_norm", norm(weight=Tensor(3)), "weight has shape (3,), but must have 8 elements"),
    ("all_reduce_rms_norm", norm(weight=Tensor(8, dtype=torch.float32)), "weight has dtype torch.float32"),
    (
        "all_reduce_rms_norm",
        norm(residual=Tensor(8, 3)),
        "residual has shape (8, 3), but must have 3 rows of 8",
    ),
    ("all_reduce_rms_norm", norm(residual_out=Tensor(2, 8)), "residual_out has shape (2, 8)"),
    ("all_reduce_rms_norm", norm(epsilon=None), "epsilon is None"),
    ("moe_finalize", moe(experts=Tensor(5120)), "must have two dimensions"),
    ("moe_finalize", moe(experts=FP8), "experts (without scales) has dtype torch.uint8"),
    ("moe_finalize", moe(scales=SCALES), "must be uint8 or float8_e4m3fn"),
    ("moe_finalize", moe(experts=Tensor(20, 200, dtype=torch.uint8), scales=SCALES), "a multiple of 128"),
    ("moe_finalize", moe(experts=FP8, scales=Tensor(19, 2, dtype=torch.float32)), "must have 20 rows of 2"),
    ("moe_finalize", moe(pos=Tensor(29, dtype=torch.int32)), "pos has shape (29,), but must have 30"),
    ("moe_finalize", moe(pos=Tensor(30, dtype=torch.float32)), "pos has dtype torch.float32"),
    ("moe_finalize", moe(weights=Tensor(10, 3)), "weights has dtype torch.bfloat16"),
    ("moe_finalize", moe(weights=Tensor(10, 0, dtype=torch.float32)), "weights has shape (10, 0)"),
    ("moe_finalize", moe(shared=Tensor(10, 128)), "shared has shape (10, 128), but must have 10 rows of 256"),
    ("moe_finalize", moe(out=Tensor(9, 256)), "out has shape (9, 256)"),
    ("moe_finalize", moe(padded_tokens=9), "padded_tokens is 9, but must be at least 10"),
    ("moe_finalize", moe(padded_tokens=-4), "padded_tokens is -4"),
    ("moe_finalize", moe(padded_tokens=1.5, out=Tensor(10, 256)), "padded_tokens is 1.5"),
    ("moe_finalize", moe(padded_tokens=14, reduce_scatter=True), "a multiple of 4"),
]


@pytest.mark.parametrize(("method", "arguments", "message"), BAD, ids=[row[2] for row in BAD])
def test_a_bad_argument_is_named_and_starts_nothing(comm, library, method, arguments, message):
    with pytest.raises(RuntimeError) as caught:
        getattr(comm, method)(**arguments)
    assert message in str(caught.value)
    assert caught.value.status is arx.Status.ARGUMENT
    assert library.take() == []

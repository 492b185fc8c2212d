"""What eager refuses gives an error or NaN in a recorded model, and never plausible numbers."""

import math

import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from poolgpu._dispatch import eager, masks
from poolgpu._export import guards, lowering
from tests.recorders import (
    Model,
    each_recorder,
    exported,
    scripted,
    strictly_exported,
    to_onnx,
    to_onnx_after_export,
    to_onnx_by_tracing,
    traced,
)
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

T = torch.tensor
ROW = T([[[1.0, 3, 100]]])
MASKS = T([1.0, 1, 0]), [T([0, 0, -math.inf]), T([1, 0.5, 0]), T([1, math.nan, 0])]
FOOTPRINTS = T([1.0, 0]), [T([1, 0.5]), T([0.0, 0])]
INDEX = T([0, 1, 1]), [T([0, 1, -1]), T([0, 1, 3]), T([-3, 1, 1])]
LENGTHS = T([2, 4]), [T([2, 2]), T([4, 4]), T([7, -1]), T([2**40, 6 - 2**40])]
INDICES = T([[[1, 2, 5]]]), [T([[[1, 2, -1]]]), T([[[1, 2, 6]]])]
IMAGES, BOX = torch.arange(32.0).view(2, 1, 4, 4), T([[1.0, 0, 0, 3, 3]])


def masked_mean(x, mask):
    return P.global_avg_pool(x, mask=mask)


def masked_indices(x, mask):
    return P.max_pool1d(x, 3, mask=mask, return_indices=True)[1]


def shaped_sum(x, footprint):
    return P.sum_pool(x, None, 1, footprint=footprint)


def by_index(reduce, size=3):
    return lambda x, index: P.segment_pool(x, reduce, index=index, size=size)


def by_lengths(x, lengths):
    return P.segment_pool(x, "max", lengths=lengths)


def unpool(x, indices):
    return P.max_unpool1d(x, indices, 2)


def onnx_unpool(x, indices):
    return poolgpu.onnx.max_unpool(x, indices, kernel_shape=[2], strides=[2])


def onnx_align(x, images):
    return poolgpu.onnx.roi_align(x, BOX[:, 1:], images)


def boxes(dtype=torch.float32):
    images = [[image, 0, 0, 3, 3] for image in (-1, 2, 0.5, math.nan)]
    corners = [[0, 0, 0, 3, math.inf], [0, math.nan, 0, 3, 3], [0, -math.inf, 0, 3, 3]]
    return IMAGES, BOX.to(dtype), [T([box], dtype=dtype) for box in images + corners]


# Each is a function, its input, a valid second operand, and some that eager refuses.
CASES = {
    "mask": (masked_mean, ROW, *MASKS),
    "mask of integers' indices": (masked_indices, ROW.to(torch.uint8), *MASKS),
    "float64 mask": (masked_mean, ROW, MASKS[0].double(), [T([1, 1e-60, 0], dtype=torch.float64)]),
    "footprint": (shaped_sum, ROW, *FOOTPRINTS),
    "uint8 footprint": (shaped_sum, ROW, T([1, 0]).byte(), [T([255, 0]).byte()]),
    "bool footprint": (shaped_sum, ROW, T([True, False]), [T([False, False])]),
    "p": (P.global_lp_pool, ROW, T(2.0), [T(0.0), T(1e-6)]),
    "index": (by_index("sum"), ROW.flatten(), *INDEX),
    "index of integers": (by_index("min"), ROW.flatten().int(), *INDEX),
    "lengths": (by_lengths, torch.arange(6.0), *LENGTHS),
    "lengths of bools": (by_lengths, torch.arange(6) > 2, *LENGTHS),
    "indices": (unpool, ROW, *INDICES),
    "indices of ONNX": (onnx_unpool, ROW.long(), *INDICES),
    "boxes to align": (lambda x, b: P.roi_align(x, b, 2), *boxes()),
    "boxes to pool": (lambda x, b: P.roi_pool(x, b, 2), *boxes(torch.float64)),
    "batch_indices": (onnx_align, IMAGES, T([1]), [T([-1]), T([2])]),
}
SYMBOLIC = (exported, strictly_exported, to_onnx, to_onnx_after_export)


def assert_fails(run, *operands):
    with pytest.raises((IndexError, RuntimeError, torch.jit.Error, InvalidArgument, Fail)):
        run(*operands)


def check_case(record, name):
    pool, x, good, refused = CASES[name]
    run = scripted(pool) if record is scripted else record(Model(pool), (x, good), [(), ()])
    assert_close(run(x, good), pool(x, good))
    for bad in refused:
        with pytest.raises(ArgumentError):
            pool(x, bad)
        assert_fails(run, x, bad)


@pytest.mark.parametrize("name", CASES)
@each_recorder(traced, to_onnx_by_tracing, *SYMBOLIC * FULL)
def test_a_refused_operand_fails(record, name):
    check_case(record, name)


@pytest.mark.parametrize("name", ["mask", "footprint", "indices"])
@needs_torchscript
def test_a_refused_operand_fails_in_a_script(name):
    check_case(scripted, name)


@pytest.mark.parametrize(("record", "name"), [(exported, "mask"), (to_onnx, "boxes to align")])
def test_a_refused_operand_fails_in_a_program_and_before_the_formats_own_op(record, name):
    check_case(record, name)


@pytest.mark.parametrize("name", CASES if FULL else ["index of integers"])
def test_a_compiled_call_refuses_it(name):
    torch.compiler.reset()
    pool, x, good, refused = CASES[name]
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x, good), pool(x, good))
    for bad in refused:
        with pytest.raises(ArgumentError):
            compiled(x, bad)


def jagged(x, offsets):
    return P.segment_pool(torch.nested.nested_tensor_from_jagged(x, offsets), "sum")


UNCHECKED = {
    name: CASES[name] for name in ("mask", "index", "lengths", "indices", "boxes to align")
}
UNCHECKED["jagged"] = jagged, torch.ones(5, 2), T([0, 2, 5]), [T([0, 3, 2]), T([0, 2, 6])]


@pytest.mark.parametrize("name", UNCHECKED)
def test_a_runtime_that_does_not_check_its_reads_gives_nan(name, monkeypatch):
    """The recorded ops run here at once, with a guard whose read never fails."""
    pool, x, good, refused = UNCHECKED[name]
    expected = pool(x, good)
    monkeypatch.setattr(guards, "holds", lambda broken, rule: ~broken.any().reshape(1))
    monkeypatch.setattr(eager, "exporting", lambda: True)
    monkeypatch.setattr(masks, "exporting", lambda: True)
    monkeypatch.setattr(lowering, "wants_only_shapes", lambda: False)
    assert_close(pool(x, good), expected)
    for bad in refused:
        assert pool(x, bad).isnan().all()


@needs_torchscript
@pytest.mark.parametrize("name", CASES)
def test_a_trace_refuses_its_example_by_name(name):
    pool, x, _, refused = CASES[name]
    with pytest.raises(ArgumentError, match=rf"^({name.split()[0]}|mask|footprint)"):
        traced(Model(pool), (x, refused[0]))


@each_recorder(traced, *[exported, strictly_exported] * FULL)
def test_a_power_so_near_0_that_the_model_would_lose_its_digits_is_refused(record):
    with pytest.raises(ArgumentError, match=r"p=1e-06: .* at least 0\.001"):
        record(Model(nn.GeM(1e-6, learnable=False)), (ROW,), [()])
    assert_fails(record(Model(P.gem_pool), (ROW, T(3.0)), [(), ()]), ROW, T(1e-6))


def ones(*shape):
    return torch.ones(shape)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int64)


def tiling(padding):
    return lambda x: P.max_pool1d(x, 2, 3, padding, exact_fit=True)


# Each is a function, the example, and operands of other sizes that eager takes and that it refuses.
SIZES = {
    "exact_fit": (tiling(0), [ones(1, 1, 5)], [ones(1, 1, 8)], [ones(1, 1, 9)]),
    "exact_fit, same": (tiling("same"), [ones(1, 1, 5)], [ones(1, 1, 7)], [ones(1, 1, 9)]),
    "kernel": (lambda x: P.median_pool1d(x, 3), [ones(1, 1, 6)], [ROW], [ones(1, 1, 2)]),
    "mask": (masked_mean, [ROW, ones(3)], [ROW, ones(1)], [ones(1, 1, 1), ones(3)]),
    "index": (by_index("sum"), [ones(3), zeros(3)], [ones(4), zeros(4)], [ones(4), zeros(3)]),
    "indices": (
        unpool,
        [ROW, zeros(1, 1, 3)],
        [ones(2, 1, 4), zeros(2, 1, 4)],
        [ones(2, 1, 3), zeros(1, 1, 3)],
    ),
    "output_size": (
        lambda x, indices: P.max_unpool1d(x, indices, 3, output_size=(11,)),
        [ROW, zeros(1, 1, 3)],
        [ones(1, 1, 4), zeros(1, 1, 4)],
        [ones(1, 1, 2), zeros(1, 1, 2)],
    ),
    "fractional": (
        lambda x: P.fractional_max_pool2d(x, 2, 3, _random_samples=ones(1, 1, 2) / 2),
        [ones(1, 1, 6, 6)],
        [ones(1, 1, 4, 5)],
        [ones(1, 1, 3, 5)],
    ),
    "boxes": (CASES["boxes to pool"][0], [IMAGES, BOX], [IMAGES, BOX[:0]], [IMAGES, ones(1, 6)]),
}


def check_sizes(record, name):
    pool, example, taken, refused = SIZES[name]
    dynamic = [[-1 % each.dim()] if record in SYMBOLIC else range(each.dim()) for each in example]
    run = record(Model(pool), tuple(example), dynamic)
    assert_close(run(*taken), pool(*taken))
    with pytest.raises(ArgumentError):
        pool(*refused)
    assert_fails(run, *refused)


@pytest.mark.parametrize("name", SIZES)
@each_recorder(traced, to_onnx_by_tracing)
def test_a_trace_checks_sizes_other_than_the_examples(record, name):
    check_sizes(record, name)


def test_strict_export_guards_integer_results():
    model = Model(lambda x: P.max_pool1d(x, 3, exact_fit=True, return_indices=True))
    assert_close(strictly_exported(model, (ROW,), [()])(ROW), model(ROW))


@pytest.mark.skipif(not FULL, reason="each export takes seconds")
@each_recorder(to_onnx, to_onnx_after_export)
def test_exact_fit_reaches_onnx(record):
    check_sizes(record, "exact_fit")


@needs_torchscript
@pytest.mark.parametrize("pool", [P.global_avg_pool, nn.MaxPool(2), nn.MedianPool2d(2)])
def test_a_trace_does_not_pool_the_wrong_axes_of_another_rank(pool):
    with pytest.raises(RuntimeError, match="permute"):
        traced(Model(pool), (ones(2, 4, 4),))(ones(2, 4, 4, 4))


@needs_torchscript
@pytest.mark.parametrize(
    ("name", "pool"),
    [
        ("padding_value", lambda x, n: P.sum_pool(x, 2, padding_mode="constant", padding_value=n)),
        ("eps", lambda x, n: P.gem_pool(x, eps=n)),
        ("output_ratio", lambda x, n: P.fractional_max_pool2d(x, 2, output_ratio=n / 2)),
        ("output_ratio", lambda x, n: P.fractional_max_pool2d(x, 2, None, n.expand(2) / 2)),
        ("dim", lambda x, n: P.global_sum_pool(x, dim=n)),
        ("dim", lambda x, n: P.segment_pool(x, "sum", lengths=zeros(1) + 1, dim=n)),
        ("sampling_ratio", lambda x, n: P.roi_align(x, BOX, 2, sampling_ratio=n)),
        ("ceil_mode", lambda x, n: poolgpu.onnx.max_pool(x, kernel_shape=[3, 3], ceil_mode=n)),
    ],
)
def test_a_tensor_is_refused_for_a_number_that_a_trace_would_freeze(name, pool):
    pool(IMAGES, T(1))
    with pytest.raises(ArgumentError, match=f"{name}: is a constant"):
        traced(Model(pool), (IMAGES, T(1)))


@needs_torchscript
@pytest.mark.parametrize(
    ("pool", "example", "other"),
    [
        (lambda n: P.sum_pool1d(ROW, 2, 1, 1, min_count=n), 1, 2),
        (lambda n: P.adaptive_max_pool2d(IMAGES, n), [2, 2], [3, 1]),
        (
            lambda n: poolgpu.onnx.max_unpool(ROW, INDICES[0], n, kernel_shape=[2]),
            [1, 1, 6],
            [1, 1, 7],
        ),
    ],
)
def test_a_trace_follows_sizes_that_are_tensors(pool, example, other):
    assert_close(traced(Model(pool), (T(example),))(T(other)), pool(T(other)))


def ratio_pool(x):
    return P.fractional_max_pool2d(x, 1, None, (0.5, 0.29), _random_samples=ones(1, 1, 2) / 2)


@each_recorder(to_onnx_by_tracing, *[to_onnx_after_export] * FULL)
def test_onnx_gives_no_size_that_eager_would_not(record):
    """In float64, 100 times 0.29 is less than 29. In float32 it is not."""
    run = record(Model(ratio_pool), (ones(1, 1, 4, 20),), [[3]])
    assert run(ones(1, 1, 4, 50)).shape == (1, 1, 2, 14)
    if record is to_onnx_by_tracing:
        assert run(ones(1, 1, 4, 100)).shape == (1, 1, 2, 28)
    else:
        assert_fails(run, ones(1, 1, 4, 100))

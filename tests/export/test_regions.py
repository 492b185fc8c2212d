"""An exported model computes what the eager call does, at other sizes too, without poolgpu."""

import io
import itertools
import math

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from tests.functional.regions.support import (
    BOXES,
    INDEX,
    LENGTHS,
    images,
    random_boxes,
    value_and_gradient,
)
from tests.recorders import Model, in_onnx_runtime, onnx_bytes
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("on_tensor_ops")]


def with_ties(x):
    x = (x * 2).round()
    x.view(-1)[5::31] = math.nan
    return x


OTHER = images(shape=(3, 3, 12, 6))
OVER_BOXES = [(images(), BOXES), (OTHER, random_boxes(9, OTHER.shape)), (OTHER, BOXES[:0])]
BACKWARDS = OTHER, torch.tensor([[0, 5.0, 9, 1, 1], [1, 1, 9, 5, 2]])
SIGNALS, VOLUMES = (
    [(images(shape=shape), random_boxes(count, shape)) for count, shape in each]
    for each in ([(4, (2, 3, 9)), (6, (3, 3, 14))], [(4, (2, 3, 4, 5, 6)), (9, (3, 3, 7, 3, 6))])
)
ROWS = [with_ties(images(shape=(cells, 3))) for cells in (9, 14)]
OVER_LENGTHS = [(ROWS[0], LENGTHS), (ROWS[1], torch.tensor([0, 6, 8, 0, 0]))]
OVER_INDEX = [(ROWS[0], INDEX), (ROWS[1], torch.arange(14) % 3)]
INTEGERS = [((x.nan_to_num() * 7).long(), places) for x, places in OVER_LENGTHS]
OVER_OFFSETS = [(x, torch.cat([n.new_zeros(1), n.cumsum(0)])) for x, n in OVER_LENGTHS]
OVER_OFFSETS[1] = ROWS[1].nan_to_num(), OVER_OFFSETS[1][1]  # Beside NaN no gradient is defined.
OVER_STRAYS = [
    (x.index_fill(0, torch.tensor(2), 9), i.index_fill(0, torch.tensor(2), -1))
    for x, i in OVER_INDEX
]


def statistic(reduce, name, is_masked=False, **own):
    def pool(x, places):
        given = {name: places, "size": 5 if name == "index" else None}
        y = P.segment_pool(x, reduce, mask=x < 3 if is_masked else None, **given, **own)
        return torch.cat([y[0], y[1].to(x.dtype)]) if isinstance(y, tuple) else y

    return pool


CASES = {
    "roi_align": (lambda x, b: P.roi_align(x, b, (2, 3), 0.75, -1, True), [*OVER_BOXES, BACKWARDS]),
    "roi_pool": (nn.RoIPool((2, 3), 0.75), OVER_BOXES),
    "volumes": (lambda x, b: P.roi_align(x, b, (2, 1, 3), 0.75, 2), VOLUMES),
    "signals": (nn.RoIPool(3, 0.75), SIGNALS),
    "mean": (lambda x, n: P.segment_pool(x, "mean", lengths=n, fill_value=3), OVER_LENGTHS),
    "min": (lambda x, i: P.segment_pool(x, "min", index=i, size=5), OVER_INDEX),
    "masked median": (statistic("median", "index", True, return_indices=True), OVER_STRAYS),
    "std": (statistic("std", "offsets"), OVER_OFFSETS),
}
if FULL:
    CASES |= {
        f"{reduce} by {name}{', masked' * is_masked}": (
            statistic(reduce, name, is_masked, **own),
            inputs,
        )
        for reduce, own in {
            "var": {"correction": 0.5},
            "logsumexp": {},
            "soft": {"fill_value": 3},
            "quantile": {"q": 0.3},
            "mode": {"return_indices": True},
            "max": {"return_indices": True},
            "mean": {"weight": torch.tensor([1.0, 0, 2])},
        }.items()
        for name, is_masked, inputs in [
            ("index", True, OVER_STRAYS),
            ("offsets", False, OVER_OFFSETS),
        ]
    }
    CASES |= {
        "max in volumes": (nn.RoIPool((2, 1, 3), 0.75), VOLUMES),
        "sampled signals": (nn.RoIAlign(3, 0.75, -1, True), SIGNALS),
        "sampled": (nn.RoIAlign(2, 1.0, 2), OVER_BOXES),
        "listed": (lambda x, b: P.roi_align(x, [b[:, 1:], b[:, 1:] + 1], 2), OVER_BOXES),
        "integer mean": (lambda x, n: P.segment_pool(x, "mean", lengths=n), INTEGERS),
        "integer max": (lambda x, n: P.segment_pool(x, "max", lengths=n), INTEGERS),
        "columns": (lambda x, i: P.segment_pool(x.T, "sum", index=i, size=5, dim=1), OVER_INDEX),
        "onnx max": (
            lambda x, b: poolgpu.onnx.roi_align(
                x, b[:, 1:], b[:, 0].long(), mode="max", output_width=2
            ),
            OVER_BOXES,
        ),
    }
each_case = pytest.mark.parametrize(("pool", "inputs"), CASES.values(), ids=CASES)


def dynamic(x):
    return dict.fromkeys({0, 2, 3} & set(range(x.dim())), Dim.DYNAMIC)


def assert_agrees(run, pool, inputs):
    for x, places in inputs:
        assert_close(run(x, places), pool(x, places), equal_nan=True)


@pytest.mark.parametrize(
    ("case", "strict"),
    [*itertools.product(CASES, [False, True])]
    if FULL
    else [
        ("roi_align", False),
        ("volumes", False),
        ("mean", True),
        ("min", False),
        ("masked median", False),
    ],
)
def test_export(case, strict):
    pool, inputs = CASES[case]
    shapes = [dynamic(each) for each in inputs[0]]
    program = torch.export.export(
        Model(pool), inputs[0], dynamic_shapes=(tuple(shapes),), strict=strict
    )
    assert "poolgpu" not in program.graph_module.code
    assert_agrees(program.module(), pool, inputs[:2])


@needs_torchscript
@each_case
def test_trace(pool, inputs):
    traced = torch.jit.trace(Model(pool), inputs[0])
    assert "poolgpu::" not in str(traced.inlined_graph)
    assert_agrees(traced, pool, inputs)
    x, places = inputs[1]
    if x.is_floating_point():
        got, expected = (value_and_gradient(lambda x, f=f: f(x, places), x) for f in (traced, pool))
        assert_close(got, expected, equal_nan=True)
        assert got[0].is_contiguous()


# The newer exporter takes seconds over each case.
@pytest.mark.parametrize(
    ("case", "dynamo"),
    [(case, False) for case in CASES]
    + [(case, True) for case in (CASES if FULL else ["roi_align"])],
)
def test_onnx(case, dynamo):
    pool, inputs = CASES[case]
    names, model = ["input0", "input1"], Model(pool).eval()
    if dynamo:
        data = onnx_bytes(model, inputs[0], [dynamic(each) for each in inputs[0]], dynamo=True)
    else:
        file, pairs = io.BytesIO(), zip(names, inputs[0], strict=True)
        axes = {name: list(dynamic(each)) for name, each in pairs}
        options = {"input_names": names, "dynamic_axes": axes, "opset_version": 18}
        torch.onnx.export(model, inputs[0], file, dynamo=False, **options)
        data = file.getvalue()
    assert_agrees(in_onnx_runtime(data), pool, inputs)


@needs_torchscript
@pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])
def test_a_traced_scale_follows_the_size_that_it_came_from(pool):
    model = Model(lambda x, boxes: pool(x, boxes, 2, x.shape[-1] / 8))
    assert_agrees(torch.jit.trace(model, OVER_BOXES[0]), model, OVER_BOXES)


def test_an_exported_size_may_depend_on_data():
    model = Model(lambda x, i: P.segment_pool(x, "sum", index=i, size=i.max().item() + 1))
    program = torch.export.export(model, OVER_INDEX[0])
    assert_agrees(program.module(), model, [OVER_INDEX[0], (ROWS[0], INDEX * 2)])


def test_export_needs_the_size():
    with pytest.raises(ArgumentError, match="size=None: must be given"):
        torch.export.export(Model(lambda x, i: P.segment_pool(x, "sum", index=i)), OVER_INDEX[0])


@needs_torchscript
@pytest.mark.parametrize("thing", [nn.RoIAlign(2, 1.0, 2), P.roi_pool, P.segment_pool])
def test_torchscript_refuses_by_name(thing):
    name = getattr(thing, "__name__", "RoIAlign")
    with pytest.raises(ArgumentError, match=f"{name} cannot be scripted"):
        torch.jit.script(thing)

"""torch.export, torch.jit.trace and ONNX export give torch's own ops, or a clear error."""

import functools
import io
import math
import warnings

import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import nn
from poolgpu._dispatch.call import call
from poolgpu._export.lowering import LOWERINGS
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.records import BY_NAME
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.smooth import Variance
from poolgpu._ops.sums import Reduce
from tests import recorders
from tests.dispatch.families import each_family, each_torch_family, sample, value_and_gradient
from tests.recorders import (
    RECORDERS,
    Model,
    each_recorder,
    exported,
    strictly_exported,
    to_onnx,
    to_onnx_after_export,
    to_onnx_by_tracing,
    traced,
)
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning")

# The example tiles exactly, so that only a size that does not shows whether ceil_mode survived.
EXAMPLE, OTHER = (2, 3, 8, 8), (4, 3, 11, 9)

CALLS = {
    "max": lambda x: P.maxpool2d(x, 2, ceil_mode=True),
    "max_dilated": lambda x: P.maxpool(x, (2,), 1, dilation=2),
    "max_indices": lambda x: P.maxpool2di(x, 3, 2, 1),
    "max_same": lambda x: P.max_pool2d(x, 3, 1, "same"),
    "avg": lambda x: P.avgpool2d(x, 3, 2, 1, count_include_pad=False),
    "avg_rows": lambda x: P.avgpool(x, (2,), ceil_mode=True),
    "sum": lambda x: P.sum_pool2d(x, 2),
    "sum_1d": lambda x: P.sum_pool1d(x.flatten(2), 3, 2, 1),
    "lp": lambda x: P.lppool2d(x, 2, 2, ceil_mode=True),
    "lp_absolute": lambda x: P.lp_pool2d(x, 3, 2, absolute=True),
    "lp_infinite": lambda x: P.lppool2d(x, -math.inf, 2),
    "global_avg": P.global_avg_pool,
    "global_max": P.global_max_pool,
    "global_lp": P.global_lp_pool,
    "gem": P.gem_pool,
    "onnx_avg": lambda x: poolgpu.onnx.average_pool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "median": lambda x: P.median_pool2d(x, 2),
    "min": lambda x: P.min_pool2d(x, 2),
    "mask": lambda x: P.avg_pool2d(x, 2, mask=x[:, :1] > -0.5),
    "reflect": lambda x: P.max_pool2d(x, 3, 1, 1, padding_mode="reflect"),
    "same_uneven": lambda x: P.max_pool2d(x, 2, 1, "same"),
    "avg_dilated": lambda x: P.avg_pool2d(x, 2, dilation=2),
    "four_axes": lambda x: P.maxpool(x, (1, 1, 2, 2)),
    "onnx_indices": lambda x: poolgpu.onnx.max_pool(x, kernel_shape=[2, 2], return_indices=True),
    "unpool": lambda x: P.maxunpool2d(*P.maxpool2di(x, 2), 2, outputSize=x.shape),
    "kernel_of_the_input": lambda x: P.avgpool2d(x, x.shape[2:]),
}


def each(calls):
    return pytest.mark.parametrize("name", calls)


def namespaces(program):
    return {getattr(node.target, "namespace", None) for node in program.graph.nodes} - {None}


def exported_for_any_size(model):
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    return torch.export.export(model, (sample(EXAMPLE),), dynamic_shapes=((dynamic,),))


@functools.cache
def other_size():
    """torch 2.11 holds its own exported pooling to sizes that are odd or even as the example's."""
    try:
        exported_for_any_size(Model(torch.nn.MaxPool2d(2))).module()(sample(OTHER))
    except AssertionError:
        return (4, 3, 12, 10)
    return OTHER


# Each takes about half a second, and a norm some seconds.
_QUICK = ("max", "max_indices", "avg", "sum_1d", "global_max", "median", "mask", "reflect")
_QUICK += ("same_uneven", "onnx_indices", "unpool", "kernel_of_the_input")


@each(CALLS if FULL else _QUICK)
def test_export_with_dynamic_shapes(name):
    model = Model(CALLS[name])
    program, x = exported_for_any_size(model), sample(other_size())
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(x), model(x))


@each(["max_indices", "gem", *["max", "avg", "lp"] * FULL])
def test_strict_export(name):
    model = Model(CALLS[name])
    program = torch.export.export(model, (sample(),), strict=True)
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(sample(seed=1)), model(sample(seed=1)))


@needs_torchscript
@each(CALLS if FULL else _QUICK)
def test_a_trace_holds_at_another_size(name):
    model, file = Model(CALLS[name]), io.BytesIO()
    trace = torch.jit.trace(model, sample(EXAMPLE))
    assert not [node for node in trace.graph.nodes() if node.kind().startswith("poolgpu")]
    torch.jit.save(trace, file)
    file.seek(0)
    assert_close(torch.jit.load(file)(sample(OTHER)), model(sample(OTHER)))


@each_torch_family
def test_torchs_spellings_under_override(pool, torchs):
    with poolgpu.override():
        program = torch.export.export(Model(torchs), (sample(),))
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(sample(seed=1)), pool(sample(seed=1)))


@each(CALLS)
def test_onnx_export(name):
    model, file = Model(CALLS[name]), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "dynamo": False}
    torch.onnx.export(model, (sample(EXAMPLE),), file, **options)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    ys = tuple(map(torch.from_numpy, session.run(None, {"x": sample(OTHER).numpy()})))
    assert_close(ys if len(ys) > 1 else ys[0], model(sample(OTHER)))


def pooled(record, module, example, x):
    """What `module`, recorded on `example` with its axes dynamic, gives for `x`."""
    return record(Model(module), (example,), [range(2, x.dim())])(x)


@each_recorder(*RECORDERS)
def test_the_padding_same_follows_the_size(record):
    module, row = nn.MaxPool1d(3, 2, "same"), torch.arange(8.0).view(1, 1, 8)
    assert pooled(record, module, row[..., :7].clone(), row).tolist() == [[[2, 4, 6, 7]]]


@each_recorder(exported, traced, to_onnx_by_tracing)
def test_a_padding_mode_survives_an_example_that_needs_no_padding(record):
    module = nn.AvgPool1d(2, 2, "same", padding_mode="replicate")
    row = torch.arange(5.0).view(1, 1, 5)
    assert pooled(record, module, row[..., :4].clone(), row).tolist() == [[[0.5, 2.5, 4]]]


@each_recorder(to_onnx_by_tracing, to_onnx_after_export, *[to_onnx] * FULL)
def test_a_fixed_divisor_reaches_onnx(record):
    x = torch.tensor([[[[1.0, 2], [3, 4]]]])
    assert record(Model(nn.AvgPool2d(2, divisor_override=5)), (x,), [()])(x).item() == 2


@each_recorder(*RECORDERS if FULL else (traced, to_onnx_by_tracing))
def test_gem_does_not_overflow(record):
    x = torch.full((1, 1, 3, 3), 100.0)
    assert_close(pooled(record, nn.GeM(p=20), x, x), x[..., :1, :1])


@each_recorder(traced, to_onnx_by_tracing)
@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_no_norm_overflows_or_underflows(record, scale):
    x = torch.tensor([[[3.0, 4.0]]]) * scale
    for module in nn.LPPool1d(2, 2), nn.GlobalLpPool(2):
        assert pooled(record, module, x, x).item() == pytest.approx(5 * scale, rel=1e-6, abs=0)


@each_recorder(traced, to_onnx_by_tracing)
def test_an_average_of_our_own_does_not_overflow(record):
    x = torch.full((1, 1, 4), 2.0**127)
    assert pooled(record, nn.AvgPool1d(3, 2, "same", False, False), x, x).tolist() == [
        [[2**127] * 2]
    ]


@each_recorder(traced, to_onnx_by_tracing)
def test_an_empty_window_is_an_infinity(record):
    x, mask = torch.ones(1, 1, 4), torch.tensor([0, 0, 1, 0])
    assert pooled(record, nn.MaxPool1d(2, mask=mask), x, x).tolist() == [[[-math.inf, 1]]]


@pytest.mark.parametrize(
    ("module", "op", "onnx_op"),
    [
        (nn.MaxPool2d(3, 2, 1), "max_pool2d", "MaxPool"),
        (nn.MaxPool2d(3, 2, ceil_mode=True), "max_pool2d", "MaxPool"),
        (nn.AvgPool2d(3, 1, "same", count_include_pad=False), "avg_pool2d", "AveragePool"),
        (nn.AdaptiveAvgPool2d(1), "adaptive_avg_pool2d", "GlobalAveragePool"),
    ],
)
def test_a_call_that_the_format_has_is_its_one_op(module, op, onnx_op):
    graph = exported_for_any_size(Model(module)).graph
    assert [str(node.target) for node in graph.nodes if "aten" in str(node.target)] == [
        f"aten.{op}.default"
    ]
    assert to_onnx_by_tracing(Model(module), (sample(EXAMPLE),), [(2, 3)]).op_types == [onnx_op]


@pytest.mark.parametrize("pool", [P.median_pool2d, P.min_pool2d, P.sum_pool2d])
def test_a_graph_does_not_grow_with_the_window(pool):
    def nodes(kernel):
        model = Model(lambda x: pool(x, kernel, 2, "same", dilation=2, padding_mode="replicate"))
        return len(recorders.program(model, (sample(EXAMPLE),), [()]).graph.nodes)

    assert nodes(31) == nodes(3) < 150


def test_a_named_range_of_sizes_needs_no_further_condition_and_can_be_saved():
    model, file = nn.AvgPool2d(3, 2, "same", padding_mode="reflect"), io.BytesIO()
    shapes = ({dim: torch.export.Dim(f"d{dim}", min=4, max=64) for dim in (2, 3)},)
    torch.export.save(torch.export.export(model, (sample(EXAMPLE),), dynamic_shapes=shapes), file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(x := sample((2, 3, 5, 12))), model(x))


@needs_torchscript
@each_family
def test_a_trace_has_eagers_gradient(pool):
    with warnings.catch_warnings(action="ignore"):
        trace = torch.jit.trace(pool, sample(), check_trace=False)
    assert_close(value_and_gradient(trace, sample()), value_and_gradient(pool, sample()))


def test_adaptive_pooling_stays_dynamic_when_a_program_goes_on_to_onnx():
    module, x = nn.AdaptiveAvgPool1d(4), sample((1, 2, 11))
    assert_close(pooled(to_onnx_after_export, module, sample((1, 2, 8)), x), module(x))


@needs_torchscript
def test_a_trace_under_autocast_has_eagers_dtype():
    model, x = Model(nn.AvgPool3d(2)), sample(EXAMPLE, torch.bfloat16)
    with torch.autocast("cpu"):
        assert_close(traced(model, (x,))(x), model(x))


@each_recorder(to_onnx_by_tracing, *[to_onnx] * FULL)
def test_an_integer_average_keeps_every_bit(record):
    x = torch.tensor([[[2**61 + 1, 2**61 + 2, 3, -(2**61), -5, -2]]])
    expected = [[[(2**62 + 6) // 3, -((2**61 + 7) // 3)]]]
    assert record(Model(nn.AvgPool1d(3)), (x,), [()])(x).tolist() == expected


@each_recorder(to_onnx, strictly_exported)
def test_a_float64_constant_keeps_every_bit(record):
    module = nn.MaxPool1d(2, 2, 1, padding_mode="constant", padding_value=0.1)
    x = torch.zeros(1, 1, 2, dtype=torch.float64)
    assert record(Model(module), (x,), [()])(x).tolist() == [[[0.1, 0.1]]]


def reduction(reducer):
    """A pooling of windows of 2 by 2 cells, by a reducer that the lowering has never seen."""
    op_type = type("Novel", (Reduce,), {"reducer": reducer})
    window = Window((Axis(8, 4, 2, 2),) * 2)
    return Model(lambda x: call(op_type(window), x, None))


@pytest.fixture
def own_reducers():
    """Forgets the reducers and ops that a test defines."""
    known = dict(BY_NAME)
    yield
    for name in set(BY_NAME) - set(known):
        del BY_NAME[name]


def test_a_new_reducer_with_a_fold_exports_by_itself(own_reducers):
    model, x = reduction(Reducer("novel", empty=lambda _: 1, fold=torch.prod)), sample(EXAMPLE)
    expected = x.view(2, 3, 4, 2, 4, 2).prod(5).prod(3)
    assert_close(exported(model, (x,), [()])(x), expected)


@each_recorder(exported, strictly_exported, traced)
def test_a_refusal_names_the_call(record, own_reducers):
    with pytest.raises(poolgpu.ArgumentError, match=r"novel pooling .* windows of \(2, 2\)"):
        record(reduction(Reducer("novel")), (sample(EXAMPLE),), [()])


def test_an_op_without_a_lowering_is_refused(monkeypatch):
    monkeypatch.delitem(LOWERINGS, Variance)
    with pytest.raises(poolgpu.ArgumentError, match=r"cannot export var.* axes of \(8, 8\) cells"):
        exported(Model(P.var_pool), (sample(EXAMPLE),), [()])


@needs_torchscript
def test_a_dtype_that_the_older_onnx_exporter_lacks_is_refused():
    x = torch.ones(1, 1, 4, dtype=torch.uint16)
    with pytest.raises(poolgpu.ArgumentError, match=r"max pooling of torch.uint16 .* dynamo=True"):
        pooled(to_onnx_by_tracing, nn.MaxPool1d(2), x, x)


def test_a_ratio_that_onnx_would_round_is_refused():
    module, x = nn.FractionalMaxPool2d(2, output_ratio=0.29), sample(EXAMPLE)
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=r"fractional max pooling .* output_ratio"
    ):
        pooled(to_onnx, module, x, x)


def test_the_model_stays_as_it_was():
    model = torch.nn.Sequential(poolgpu.nn.MaxPool2d(2), poolgpu.nn.GeM())
    program = torch.export.export(model, (sample(),))
    assert [type(module) for module in model] == [poolgpu.nn.MaxPool2d, poolgpu.nn.GeM]
    assert_close(program.module()(sample()), model(sample()))
    assert "Pooling" in model[0](sample().requires_grad_()).grad_fn.name()

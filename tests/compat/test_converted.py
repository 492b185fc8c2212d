"""A converted model is the plain one to every tool, and runs poolgpu."""

import contextlib
import copy
import functools
import gc
import io
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from tests.processes import in_new_process
from tests.recorders import to_onnx_by_tracing
from tests.torchscript import needs_torchscript
from tests.watch import FULL

X = torch.randn(2, 2, 12, 12, generator=torch.Generator().manual_seed(0))


def conv():
    return nn.Conv2d(2, 2, 1)


def network():
    torch.manual_seed(0)
    pools = nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(conv(), *pools, conv())


def converted_with_options():
    pool = poolgpu.convert(nn.AvgPool2d(3, 1))
    pool.padding, pool.padding_mode, pool.mask = "same", "reflect", X > -1
    return pool, P.avg_pool2d(X, 3, 1, "same", padding_mode="reflect", mask=X > -1)


def test_it_takes_a_mask_and_the_options():
    pool, expected = converted_with_options()
    assert_close(pool(X), expected)
    assert repr(pool).endswith("padding_mode='reflect', mask=..., converted by poolgpu)")
    assert pool.state_dict() == {} and copy.deepcopy(pool).to("meta").mask.is_meta
    pool.mask = None
    assert_close(pool(X, mask=X > -1), expected)
    assert pool.dilation == 1


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    with torch.serialization.safe_globals([nn.AvgPool2d, set, poolgpu.convert]):
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "torch.save": saved_and_loaded,
    "DataParallel": lambda module: module._replicate_for_data_parallel(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_converted_and_reads_its_own_attributes(how):
    pool, expected = converted_with_options()
    twin = COPIES[how](COPIES[how](pool))
    assert (type(twin), repr(twin)) == (nn.AvgPool2d, repr(pool))
    assert_close(twin(X), expected)
    twin.padding = 0
    assert_close(twin(X), expected[..., 1:-1, 1:-1])
    assert_close(pool(X), expected)


def test_a_copy_keeps_a_wrapped_forward_and_a_reference_to_itself():
    pool = poolgpu.convert(nn.MaxPool2d(2))
    pool.forward, pool.friends = functools.partial(pool.forward, mask=X < 1), [pool]
    for how in "deepcopy", "pickle":
        twin = COPIES[how](pool)
        twin.stride = 1
        assert twin.friends == [twin]
        assert_close(twin(X), P.max_pool2d(X, 2, 1, mask=X < 1))


def test_a_model_and_its_weights_are_freed_without_a_collection():
    gc.disable()
    try:
        model = poolgpu.convert(network())
        model(X)
        references = [weakref.ref(each) for each in (model, *model.parameters())]
        del model
        assert not any(each() is not None for each in references)
    finally:
        gc.enable()


@contextlib.contextmanager
def converting(model):
    yield poolgpu.convert(model)


@contextlib.contextmanager
def overriding(model):
    with poolgpu.override():
        yield model


each_way = pytest.mark.parametrize("way", [converting, overriding])


@pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
@each_way
def test_deeplift_gives_the_plain_attributions(way, any_backend, calls):
    from captum.attr import DeepLift

    x, baseline = torch.tensor([[[1.0, 4.0]]], requires_grad=True), torch.tensor([[[3.0, 0.0]]])
    with way(nn.Sequential(nn.MaxPool1d(2), nn.Flatten())) as model:
        assert DeepLift(model).attribute(x, baseline, target=0).flatten().tolist() == [0, 1]
    assert calls


def by_fx(model, trains=False):
    from torch.ao import quantization as Q
    from torch.ao.quantization import quantize_fx

    mapping = Q.get_default_qat_qconfig_mapping if trains else Q.get_default_qconfig_mapping
    prepare = quantize_fx.prepare_qat_fx if trains else quantize_fx.prepare_fx
    observed = prepare(model.train(trains), mapping(torch.backends.quantized.engine), (X,))
    observed(X)
    graph = quantize_fx.convert_fx(observed)
    assert [node.target for node in graph.graph.nodes].count("dequantize") == 1
    return graph(X)


def eagerly(model):
    from torch.ao import quantization as Q

    model = Q.QuantWrapper(model).eval()
    model.qconfig = Q.get_default_qconfig(torch.backends.quantized.engine)
    observed = Q.prepare(model)
    observed(X)
    return Q.convert(observed)(X)


@pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")
@pytest.mark.parametrize("quantized", [by_fx, functools.partial(by_fx, trains=True), eagerly])
@each_way
def test_quantization_gives_the_plain_result(way, quantized, calls):
    expected = quantized(network())
    with way(network()) as model:
        assert_close(quantized(model), expected)
    assert calls


class Calls(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = conv(), conv()

    def forward(self, x):
        x = F.avg_pool2d(F.max_pool2d(self.first(x), 2), 2)
        return self.last(F.adaptive_avg_pool2d(x, 2))


@pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")
def test_fx_takes_calls_under_override_as_it_takes_torchs():
    expected = by_fx(Calls())
    with poolgpu.override():
        assert_close(by_fx(Calls()), expected)
        graph = torch.fx.symbolic_trace(Calls())
    assert_close(pickle.loads(pickle.dumps(graph))(X), Calls()(X))


def test_an_fx_graph_runs_poolgpu(calls):
    pool, expected = converted_with_options()
    graph = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(nn.Sequential(pool))))
    calls.clear()
    assert_close(graph(X), expected)
    assert len(calls) == 1
    with pytest.raises(poolgpu.ArgumentError, match=r"without padding_mode=.*Sequential"):
        torch.fx.symbolic_trace(pool)
    assert_close(torch.fx.symbolic_trace(poolgpu.convert(nn.MaxPool2d(2)))(X), F.max_pool2d(X, 2))


class Varying(nn.Module):
    """It changes its module before the call, and takes a view that needs torch's format."""

    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool3d(1)

    def forward(self, x):
        self.pool.kernel_size = self.pool.stride = 2
        return self.pool(x).view(x.shape[0], -1)


def volume(side=4):
    return torch.rand(2, side, side, side, 3).movedim(-1, 1)


def compiled(model, nodes):
    def noting(graph, inputs):
        nodes.extend(getattr(node.target, "__module__", "") for node in graph.graph.nodes)
        return graph

    return torch.compile(model, backend=noting, fullgraph=True)


@each_way
def test_compile_runs_poolgpu_and_follows_attributes(way):
    torch.compiler.reset()
    x, nodes, model = volume(), [], Varying()
    expected = compiled(model, nodes)(x)
    assert "poolgpu._dispatch.in_graph" not in nodes
    model.pool.kernel_size = model.pool.stride = 1
    with way(model):
        assert_close(compiled(model, nodes)(x), expected)
    assert "poolgpu._dispatch.in_graph" in nodes


def test_compile_takes_a_bare_module_and_leaves_integers_in_lp_to_torch():
    pool, expected = converted_with_options()
    assert_close(compiled(pool, [])(X), expected)
    x = torch.arange(8).view(1, 1, 8)
    assert_close(compiled(poolgpu.convert(nn.LPPool1d(2, 2)), [])(x), nn.LPPool1d(2, 2)(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_options_and_the_format(strict):
    pool, expected = converted_with_options()
    assert_close(
        torch.export.export(nn.Sequential(pool), (X,), strict=strict).module()(X), expected
    )
    x, model = volume(8), Varying()
    model(x)
    sizes = ({2: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(poolgpu.convert(model), (x,), dynamic_shapes=sizes, strict=strict)
    assert_close(program.module()(x[:, :, :6]), Varying()(x[:, :, :6]))


@pytest.mark.skipif(not FULL, reason="tests/onnx exports a converted network by tracing")
def test_onnx_gets_its_own_ops():
    program = torch.onnx.export(poolgpu.convert(network()[1:3]).eval(), (X,), dynamo=True)
    assert [node.op_type for node in program.model.graph] == ["MaxPool", "AveragePool"]


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
class TestTorchScript:
    def test_a_trace_keeps_the_options_and_the_format(self):
        pool, expected = converted_with_options()
        assert_close(torch.jit.trace(pool, X)(X), expected)
        x = volume()
        assert_close(torch.jit.trace(poolgpu.convert(Varying()), x)(x), Varying()(x))

    def test_a_script_keeps_the_options_and_is_not_taken_for_the_plain_one(self):
        plain = torch.jit.script(nn.AvgPool2d(3, 1))
        pool, expected = converted_with_options()
        assert_close(torch.jit.script(pool)(X), expected)
        assert_close(torch.jit.script(poolgpu.convert(nn.AvgPool2d(3, 1)))(X), plain(X))
        assert_close(pickle.loads(pickle.dumps(pool))(X), expected)

    @pytest.mark.parametrize(
        ("pool", "x"),
        [
            (nn.LPPool1d(2, 2), X[0].mT.contiguous().mT),
            (nn.LPPool2d(2, 2), X.to(memory_format=torch.channels_last)),
            (nn.LPPool2d(2, 2), X.mul(9).long()),
            (nn.AvgPool2d(2, divisor_override=3), X.to(memory_format=torch.channels_last)),
        ],
    )
    def test_a_script_of_our_ops_has_torchs_format_and_dtype(self, pool, x):
        script = torch.jit.script(poolgpu.convert(copy.deepcopy(pool)))
        with torch.jit.optimized_execution(False):
            assert_close(script(x), pool(x), check_stride=True)

    def test_under_override_it_takes_an_integer_in_lp(self):
        def pool(x):
            return F.lp_pool2d(x, 2.0, 2), F.max_pool2d(x, 2, return_indices=True)

        with poolgpu.override():
            script = torch.jit.script(pool)
        assert_close(script(X.mul(9).long().abs()), pool(X.mul(9).long().abs()))


@needs_torchscript
@in_new_process()
def test_quantize_jit_gives_the_plain_result_or_an_error():
    from torch.ao.quantization import get_default_qconfig, quantize_jit

    def quantized(model):
        script = torch.jit.script(model.eval())
        return quantize_jit(script, {"": get_default_qconfig()}, lambda m, x: m(x), [X])(X)

    averages = nn.Sequential(*network()[:1], *network()[2:])
    assert torch.equal(quantized(averages), quantized(poolgpu.convert(averages)))
    with pytest.raises(RuntimeError, match="observed consistently"):  # A max may be given a mask.
        quantized(poolgpu.convert(network()))


# ONNX's exporter inlines the compiled twins in place, which would slow every later script.
@needs_torchscript
@in_new_process()
def test_a_script_holds_torchs_ops_and_so_goes_on_to_onnx():
    layers = (
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(2),
        nn.AdaptiveMaxPool2d(3),
        nn.AdaptiveAvgPool2d(1),
    )
    for way in converting, overriding:
        with way(copy.deepcopy(nn.Sequential(*layers))) as model:
            script = torch.jit.script(model)
        shipped = to_onnx_by_tracing(script, (X,), [()])
        assert shipped.op_types == ["MaxPool", "AveragePool", "MaxPool", "GlobalAveragePool"]
        assert_close(shipped(X), model(X))

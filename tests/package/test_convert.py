"""`convert`, `revert`, `override` and `install_methods`."""

import copy
import functools
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import avg_pool2d
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import poolgpu
import poolgpu.functional as P
from poolgpu import ArgumentError
from poolgpu._ops import autograd
from tests.processes import python

TORCH = {name: function for name, function in vars(F).items() if "pool" in name}


def network():
    return torch.nn.Sequential(
        torch.nn.Conv2d(1, 2, 1),
        torch.nn.Sequential(torch.nn.MaxPool2d(3, 2, 1), torch.nn.LPPool2d(2, 2, 1)),
        torch.nn.FractionalMaxPool2d(2, 3, _random_samples=torch.rand(2, 2, 2)),
        torch.nn.AvgPool2d(2, 1),
        torch.nn.AdaptiveAvgPool2d(1),
    )


class Subclass(torch.nn.MaxPool2d):
    pass


def test_convert_keeps_everything_but_the_class():
    original, x, calls = network().eval(), torch.randn(2, 1, 12, 12), []
    model = copy.deepcopy(original)
    pool = model[1][0]
    pool.register_forward_hook(lambda module, *_: calls.append(module))
    assert poolgpu.convert(model) is model
    assert type(pool) is poolgpu.nn.MaxPool2d
    assert sum(type(each).__module__ == "poolgpu.nn" for each in model.modules()) == 5
    assert_close(model(x), original(x))
    assert calls == [pool]
    assert not pool.training
    assert repr(model) == repr(original)
    model.load_state_dict(original.state_dict())
    original.load_state_dict(model.state_dict())


def test_convert_takes_a_bare_module_and_can_be_repeated():
    with warnings.catch_warnings(action="error"):
        pool = poolgpu.convert(poolgpu.convert(torch.nn.AvgPool1d(2)))
    assert type(pool) is poolgpu.nn.AvgPool1d


def test_convert_warns_of_what_it_cannot_reach():
    model = torch.nn.Sequential(Subclass(2), torch.nn.MaxPool2d(2))
    with pytest.warns(UserWarning, match=r"0 \(Subclass\).*override"):
        poolgpu.convert(model)
    assert [type(each) for each in model] == [Subclass, poolgpu.nn.MaxPool2d]
    with pytest.warns(UserWarning, match="no pooling module.*override"):
        poolgpu.convert(torch.nn.ReLU())
    with pytest.raises(ArgumentError, match="model=None"):
        poolgpu.convert(None)


def test_convert_does_not_take_a_users_attribute_for_an_option():
    pool = torch.nn.AvgPool2d(2)
    pool.dilation = 2
    with pytest.warns(UserWarning, match=r"the model \(AvgPool2d\)"):
        assert type(poolgpu.convert(pool)) is torch.nn.AvgPool2d


class Branch(torch.nn.Module):
    """As in Inception: the pooling is a call, in a method that `forward` calls."""

    def branches(self, x):
        return [F.avg_pool2d(x, size, 1, size // 2) for size in (1, 3)]

    def forward(self, x):
        return torch.cat(self.branches(x), 1)


class Inherited(Branch):
    pass


def halved(x, times=1):
    return halved(torch.nn.functional.max_pool2d(x, 2), times - 1) if times else x


def block(forward):
    return type("Block", (torch.nn.Module,), {"forward": forward})()


def holding(pool):
    module = block(lambda self, x: self.pool(x, 2))
    module.pool = pool
    return module


def enclosing(functional):
    return block(lambda self, x: functional.max_pool2d(x, 2))


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach poolgpu."""
    seen, call = [], autograd.call
    monkeypatch.setattr(autograd, "call", lambda *given: seen.append(given) or call(*given))
    return seen


def test_convert_names_each_class_that_calls_torchs_functions_once():
    model = torch.nn.Sequential(Branch(), torch.nn.MaxPool2d(2), Branch(), Inherited())
    with pytest.warns(UserWarning, match=r"in Branch, Inherited\. Use poolgpu.override") as caught:
        poolgpu.convert(model)
    assert [each.filename for each in caught] == [__file__]
    assert type(model[1]) is poolgpu.nn.MaxPool2d


@pytest.mark.parametrize(
    "module",
    [
        block(lambda self, x: halved(x)),
        block(torch.no_grad()(lambda self, x: F.adaptive_avg_pool2d(x, 1))),
        enclosing(F),
        block(lambda self, x: avg_pool2d(x, 2)),
        block(lambda self, x: torch.max_pool2d(x, 2)),
        block(lambda self, x: torch.ops.aten.avg_pool2d.default(x, [2, 2])),
        block(lambda self, x, pool=F.max_pool2d: pool(x, 2)),
        holding(F.max_pool2d),
        holding(functools.partial(F.avg_pool2d, stride=1)),
        holding(lambda x, size: F.max_pool2d(x, size)),
    ],
)
def test_convert_points_to_override_only_where_that_reaches(module, calls):
    with poolgpu.override():
        module(torch.ones(1, 1, 4, 4))
    cure = "Use poolgpu.override" if calls else "Nor can poolgpu.override"
    with pytest.warns(UserWarning, match=rf"^[^.]*\.convert cannot change .* in Block\. {cure}"):
        poolgpu.convert(module)


def test_convert_is_silent_where_nothing_is_left():
    ours = block(lambda self, x: F.relu(P.max_pool2d(self.max_pool2d(x), 2)))
    ours.max_pool2d = torch.nn.MaxPool2d(2)
    with warnings.catch_warnings(action="error"):
        poolgpu.convert(torch.nn.Sequential(ours, network(), poolgpu.nn.GeM()))
        with poolgpu.override():
            poolgpu.convert(torch.nn.Sequential(Branch(), torch.nn.MaxPool2d(2)))


@pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
def test_deeplift_is_right_under_override_and_after_revert(any_backend, calls):
    from captum.attr import DeepLift

    def attributions(model):
        x = torch.tensor([[[[4.0, 1.0], [0.0, 0.0]]]], requires_grad=True)
        baseline = torch.tensor([[[[0.0, 3.0], [0.0, 0.0]]]])
        return DeepLift(model).attribute(x, baseline, target=0).flatten().tolist()

    model = torch.nn.Sequential(torch.nn.MaxPool2d(2), torch.nn.Flatten())
    with poolgpu.override():
        assert attributions(model) == [1, 0, 0, 0]
    assert calls
    assert attributions(poolgpu.revert(poolgpu.convert(model))) == [1, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")
def test_fx_quantization_keeps_pooling_in_integers_under_override_and_after_revert(any_backend):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    def quantized(model):
        mapping = get_default_qconfig_mapping(torch.backends.quantized.engine)
        observed = quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (x,))
        observed(x)
        graph = quantize_fx.convert_fx(observed)
        assert [node.target for node in graph.graph.nodes].count("dequantize") == 1
        return graph(x)

    torch.manual_seed(0)
    x, conv = torch.randn(2, 2, 12, 12), functools.partial(torch.nn.Conv2d, 2, 2, 1)
    pools = torch.nn.MaxPool2d(2), torch.nn.AvgPool2d(2), torch.nn.AdaptiveAvgPool2d(2)
    model = torch.nn.Sequential(conv(), *pools, conv()).eval()
    expected = quantized(model)
    with poolgpu.override():
        assert_close(quantized(model), expected)
    assert_close(quantized(poolgpu.revert(poolgpu.convert(model))), expected)


def test_revert_leaves_no_trace():
    original = network().append(torch.nn.LPPool2d(2, 1))
    model = poolgpu.convert(copy.deepcopy(original))
    model[-1] = poolgpu.nn.LPPool2d(2, 1)
    assert poolgpu.revert(model) is model
    assert b"poolgpu" not in pickle.dumps(model)
    for ours, torchs in zip(model.modules(), original.modules(), strict=True):
        assert type(ours) is type(torchs)
        assert (vars(ours).keys(), ours._buffers.keys()) == (
            vars(torchs).keys(),
            torchs._buffers.keys(),
        )


@pytest.mark.parametrize(
    ("pool", "reason"),
    [
        (poolgpu.nn.MinPool2d(2), "no such module"),
        (poolgpu.nn.AvgPool2d(2, dilation=2), "dilation=2"),
        (poolgpu.nn.AvgPool1d(2, padding="same"), "padding='same'"),
        (poolgpu.nn.LPPool2d(2, 2, padding=1), "padding=1"),
        (poolgpu.nn.MaxPool2d(3, 1, 2, 2), "padding=2"),
        (poolgpu.nn.MaxPool2d(3, mask=torch.ones(3)), "mask"),
    ],
)
def test_revert_changes_nothing_if_torch_lacks_a_part(pool, reason):
    model = torch.nn.Sequential(poolgpu.nn.MaxPool2d(2), pool)
    with pytest.raises(ArgumentError, match=rf"revert 1 \(.*{reason}"):
        poolgpu.revert(model)
    assert type(model[0]) is poolgpu.nn.MaxPool2d


def is_overridden():
    public = [name for name in TORCH if not name.startswith("_")]
    if all(getattr(F, name) is getattr(P, name) for name in public):
        return True
    assert all(getattr(F, name) is TORCH[name] for name in TORCH)
    return False


@pytest.mark.parametrize("first", [0, 1])
def test_overrides_nest_in_any_order(first):
    handles = [poolgpu.override(), poolgpu.override()]
    try:
        handles[first].undo()
        handles[first].undo()
        assert is_overridden()
    finally:
        handles[1 - first].undo()
    assert not is_overridden()


def test_override_ends_with_its_block_even_on_an_error():
    with pytest.raises(ArgumentError), poolgpu.override():
        Subclass(0)(torch.ones(1, 1, 2, 2))
    assert not is_overridden()


@pytest.mark.parametrize("reentrant", [False, True])
def test_override_lasts_through_a_checkpointed_backward(reentrant, calls):
    x = torch.randn(1, 2, 6, 6, requires_grad=True)
    pool = Subclass(3, 2, 1)
    [expected] = torch.autograd.grad(pool(x).square().sum(), x)
    with poolgpu.override():
        checkpoint(lambda x: pool(x).square(), x, use_reentrant=reentrant).sum().backward()
    assert_close(x.grad, expected)
    assert len(calls) == 2


def test_a_first_compile_under_override_leaves_torchs_functions_compilable():
    script = """if True:
        import torch, torch.nn.functional as F, poolgpu
        def show(graph, inputs):
            print(any("in_graph" in getattr(n.target, "__module__", "") for n in graph.graph.nodes))
            return graph
        with poolgpu.override():
            pool = torch.compile(lambda x: F.max_pool2d(x, 2), backend=show, fullgraph=True)
            pool(torch.ones(1, 2, 2))
        pool(torch.ones(1, 2, 2))
    """
    done = python(script, POOLGPU_BACKEND="torch")
    assert done.stdout.split() == ["True", "False"], done.stderr


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_quantized_model_runs_under_override():
    x = torch.quantize_per_tensor(torch.rand(1, 2, 4, 4), 0.01, 0, torch.quint8)
    model = torch.nn.Sequential(torch.nn.MaxPool2d(2, 1), torch.nn.AdaptiveAvgPool2d(2))
    expected = model(x)
    with poolgpu.override():
        assert torch.equal(model(x), expected)


def test_install_methods():
    before = set(vars(torch.Tensor))
    poolgpu.install_methods()
    added = set(vars(torch.Tensor)) - before
    try:
        x = torch.rand(1, 2, 4, 4)
        assert len(added) == 18
        assert_close(x.avgpool2d(2), F.avg_pool2d(x, 2))
        values, indices = x.maxpool2di(kernelSizes=(2, 2))
        assert_close(values.maxunpool2d(indices, 2), F.max_unpool2d(values, indices.long(), 2))
    finally:
        for name in added:
            delattr(torch.Tensor, name)

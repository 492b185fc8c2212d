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
from tests.processes import python

TORCH = {name: function for name, function in vars(F).items() if "pool" in name}
NOTE = ", converted by poolgpu"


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


def test_convert_keeps_everything_but_the_engine(calls):
    original, x, hooked = network().eval(), torch.randn(2, 1, 12, 12), []
    model = copy.deepcopy(original)
    pool = model[1][0]
    pool.register_forward_hook(lambda module, *_: hooked.append(module))
    assert poolgpu.convert(model) is model
    assert list(map(type, model.modules())) == list(map(type, original.modules()))
    assert_close(model(x), original(x))
    assert (len(calls), hooked) == (5, [pool])
    assert not pool.training
    assert repr(model).count("converted by poolgpu") == 5
    assert repr(pool) == repr(original[1][0]).replace(")", f"{NOTE})")
    model.load_state_dict(original.state_dict())
    original.load_state_dict(model.state_dict())


def test_convert_takes_a_bare_module_and_can_be_repeated():
    with warnings.catch_warnings(action="error"):
        pool = poolgpu.convert(poolgpu.convert(torch.nn.AvgPool1d(2)))
    assert repr(pool).count(NOTE) == 1


def test_convert_warns_of_what_it_cannot_reach():
    model = torch.nn.Sequential(Subclass(2), torch.nn.MaxPool2d(2))
    with pytest.warns(UserWarning, match=r"0 \(Subclass\).*override"):
        poolgpu.convert(model)
    assert [NOTE in repr(each) for each in model] == [False, True]
    with pytest.warns(UserWarning, match="no pooling module.*override"):
        poolgpu.convert(torch.nn.ReLU())
    with pytest.raises(ArgumentError, match="model=None"):
        poolgpu.convert(None)


@pytest.mark.parametrize(("name", "value"), [("dilation", 2), ("forward", torch.neg)])
def test_convert_leaves_a_module_with_a_users_attribute_of_a_name_that_it_needs(name, value):
    pool = torch.nn.AvgPool2d(2)
    setattr(pool, name, value)
    with pytest.warns(UserWarning, match=r"the model \(AvgPool2d\)"):
        assert NOTE not in repr(poolgpu.convert(pool))
    assert getattr(pool, name) is value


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


def test_convert_names_each_class_that_calls_torchs_functions_once():
    model = torch.nn.Sequential(Branch(), torch.nn.MaxPool2d(2), Branch(), Inherited())
    with pytest.warns(UserWarning, match=r"in Branch, Inherited\. Use poolgpu.override") as caught:
        poolgpu.convert(model)
    assert [each.filename for each in caught] == [__file__]
    assert NOTE in repr(model[1])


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


def test_revert_refuses_a_converted_module_that_torch_could_not_run():
    pool = poolgpu.convert(torch.nn.AvgPool2d(2))
    pool.dilation = 2
    with pytest.raises(ArgumentError, match="torch's cannot take dilation=2"):
        poolgpu.revert(pool)
    pool.dilation, pool.forward = 1, torch.no_grad()(pool.forward)
    with pytest.raises(ArgumentError, match="its forward has been wrapped"):
        poolgpu.revert(pool)


def is_overridden():
    public = [name for name in TORCH if not name.startswith("_")]
    if all(getattr(F, name) is not TORCH[name] for name in public):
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

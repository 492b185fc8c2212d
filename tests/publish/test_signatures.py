"""The public names, and the signatures that they share with torch."""

import inspect
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._jit_internal import boolean_dispatched
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from tests.oracle.generate import SLIDING
from tests.processes import python

pytestmark = pytest.mark.usefixtures("on_tensor_ops")  # No signature depends on the engine.

TORCH_FUNCTIONS = sorted(n for n in dir(F) if "pool" in n and not n.startswith("_"))
TORCH_MODULES = sorted(n for n in dir(torch.nn) if "pool" in n.lower() and n[0].isupper())
OPTIONS = {"padding", "padding_mode", "padding_value", "dilation", "mask", "exact_fit"}
OPTIONS |= {"footprint", "min_count", "fill_value"}
EMPTY = inspect.Parameter.empty


def ranked(*patterns):
    return {pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)}


FURNACE = ranked("avgpool{}d", "maxpool{}d", "lppool{}d", "maxpool{}di", "maxunpool{}d")
FURNACE |= {"avgpool", "maxpool", "lppool"}
RELEASED = {
    P: {
        *TORCH_FUNCTIONS,
        *FURNACE,
        *ranked("min_pool{}d", "sum_pool{}d", "median_pool{}d"),
        *("global_avg_pool", "global_max_pool", "global_lp_pool", "gem_pool"),
    },
    poolgpu.nn: {
        *TORCH_MODULES,
        *ranked("MinPool{}d", "SumPool{}d", "MedianPool{}d"),
        *("GlobalAvgPool", "GlobalMaxPool", "GlobalLpPool", "GeM"),
    },
    poolgpu.onnx: {
        *("average_pool", "max_pool", "lp_pool", "max_unpool", "run_node", "reference_ops"),
        *("global_average_pool", "global_max_pool", "global_lp_pool"),
    },
    poolgpu: {
        *("functional", "nn", "onnx", "convert", "revert", "override", "install_methods"),
        *("explain", "set_backend", "backend", "adapter_info", "to_device", "DeviceTensor"),
        *("ArgumentError", "DeviceError"),
    },
}
REFERENCE = Path(__file__).parents[2] / "docs" / "reference.md"
EVERY_CALLABLE = [
    pytest.param(getattr(package, name), id=f"{package.__name__}.{name}")
    for package in (P, poolgpu.nn, poolgpu.onnx)
    for name in package.__all__
]


@pytest.mark.parametrize("package", RELEASED, ids=lambda package: package.__name__)
def test_the_released_names_stay_and_no_name_leaks(package):
    assert RELEASED[package] <= set(package.__all__)
    public = {name for name in vars(package) if not name.startswith("_")}
    # Python binds these folders of the package here once they are imported.
    assert public - {"shaders", "testing"} == set(package.__all__)


@pytest.mark.parametrize("package", RELEASED, ids=lambda package: package.__name__)
def test_every_public_name_is_in_the_reference(package):
    """The page may write `max_poolNd` for all ranks, and has one sentence for `*_with_indices`."""
    code = " ".join(re.findall(r"`([^`\n]+)`", REFERENCE.read_text(encoding="utf-8")))
    words = set(re.findall(r"\w+", code))
    names = {name.removesuffix("_with_indices") for name in package.__all__}
    assert not [name for name in names if not {name, re.sub(r"\dd", "Nd", name)} & words]


@pytest.mark.parametrize("thing", EVERY_CALLABLE)
def test_a_mistyped_keyword_is_named_with_the_function_or_class(thing):
    with pytest.raises(TypeError, match=rf"^{thing.__name__}\(\) .* argument 'padding_mod'$"):
        thing(padding_mod="reflect")


def test_a_wrong_number_of_arguments_names_the_function():
    x = torch.ones(1, 1, 4)
    with pytest.raises(TypeError, match=r"^max_pool1d\(\) missing .* 'kernel_size'"):
        P.max_pool1d(x)
    with pytest.raises(TypeError, match=r"^adaptive_avg_pool1d\(\) takes at most 2 .* not 3"):
        P.adaptive_avg_pool1d(x, 2, 2)
    with pytest.raises(TypeError, match=r"^SumPool\(\) got multiple values .* 'kernel_size'"):
        poolgpu.nn.SumPool(2, kernel_size=2)
    with pytest.raises(TypeError, match=r"^avgpool1d\(\) got an unexpected .* 'dim'"):
        P.avgpool1d(x, 2, dim=2)


@pytest.mark.parametrize("name", P.__all__)
def test_a_function_has_a_code_object_of_its_own(name):
    """torch.compile limits the recompilations of each code object."""
    assert getattr(P, name).__code__.co_name == name


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def torch_signature(name):
    function = getattr(F, name)
    if function in boolean_dispatched:
        function = boolean_dispatched[function]["if_false"]
    if inspect.isfunction(function):
        return positional(function)
    # A builtin's docstring opens with its signature.
    line = function.__doc__.strip().splitlines()[0]
    return positional(eval(f"lambda {line[line.index('(') + 1 : line.index(')')]}: None"))


def arguments(name, parameters):
    """An input, and a value other than the default for each parameter."""
    rank = next(int(letter) for letter in name if letter.isdigit())
    x = torch.rand(2, 2, *[10] * rank)
    values = {
        "input": x,
        "kernel_size": 3,
        "stride": 2,
        "padding": 1,
        "dilation": 2,
        "ceil_mode": True,
        "count_include_pad": False,
        "divisor_override": 5,
        "return_indices": True,
        "norm_type": 3,
        "output_size": (4,) * rank,
        "output_ratio": None,
        "_random_samples": torch.rand(2, 2, rank),
    }
    if "unpool" in name.lower():
        values["indices"] = torch.randperm(10**rank).view(x.shape[2:]).expand_as(x)
        values["output_size"] = (20,) * rank
    return values, {parameter: values[parameter] for parameter, _ in parameters}


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_a_function_takes_torchs_arguments(name):
    ours, signature = getattr(P, name), torch_signature(name)
    assert positional(ours) == signature
    _, given = arguments(name, signature)
    expected = getattr(F, name)(*given.values())
    assert_close(ours(*given.values()), expected)
    assert_close(ours(**given), expected)


@pytest.mark.parametrize("name", TORCH_MODULES)
def test_a_module_takes_torchs_arguments(name):
    ours, torchs = getattr(poolgpu.nn, name), getattr(torch.nn, name)
    assert issubclass(ours, torchs)
    assert positional(ours) == positional(torchs)
    values, given = arguments(name, positional(torchs))
    _, inputs = arguments(name, positional(torchs.forward)[1:])
    inputs = {key: values[key] for key in inputs}
    expected = torchs(**given)(**inputs)
    assert_close(ours(*given.values())(*inputs.values()), expected)
    assert_close(ours(**given)(**inputs), expected)
    assert repr(ours(**given)) == repr(torchs(**given))


@pytest.mark.parametrize("name", sorted(FURNACE))
def test_the_furnace_order(name):
    first = {"lppool": ["p"], "maxunp": ["indices"]}.get(name[:6], [])
    sizes = ["kernelSize", "stride", "padding", "kernelSizes", "strides", "paddings"]
    sizes += ["outputSize"] * ("unpool" in name)
    expected = [(each, EMPTY) for each in ["input", *first]] + [(each, None) for each in sizes]
    assert positional(getattr(P, name)) == expected


def test_the_furnace_spellings_agree():
    x = torch.randn(2, 3, 7, 8)
    expected = F.avg_pool2d(x, (3, 2), (2, 1), (1, 0))
    assert_close(P.avgpool2d(x, (3, 2), (2, 1), (1, 0)), expected)
    assert_close(P.avgpool2d(x, None, None, None, (3, 2), (2, 1), (1, 0)), expected)
    assert_close(P.avgpool(x, kernel_size=[3, 2], strides=[2, 1], paddings=[1, 0]), expected)
    assert_close(P.avgpool(x, (2,)), F.avg_pool2d(x, (1, 2)))
    assert P.maxpool2d(x, 2, return_indices=True)[1].dtype is torch.int32


@pytest.mark.parametrize("package", [P, poolgpu.nn], ids=lambda package: package.__name__)
def test_every_sliding_window_takes_the_options(package):
    for name in package.__all__:
        plain = name.lower()
        if plain.startswith(SLIDING) and "unpool" not in plain:
            wanted = OPTIONS | {"absolute"} if plain.startswith("lp") else OPTIONS
            assert wanted <= set(inspect.signature(getattr(package, name)).parameters), name


class Spy:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func, args, kwargs


def test_torch_function_comes_before_validation():
    spy = Spy()
    operators = set(poolgpu.onnx.__all__) - {"run_node", "reference_ops"}
    for function in [getattr(P, n) for n in P.__all__] + [
        getattr(poolgpu.onnx, n) for n in operators
    ]:
        assert function(spy, "bad") == (function, (spy, "bad"), {})
    assert P.max_pool2d(None, 0, mask=spy) == (P.max_pool2d, (None, 0), {"mask": spy})


class Tagged(torch.Tensor):
    pass


def test_a_subclass_passes_through_a_compiled_call():
    x = torch.randn(1, 2, 4, 4)
    pooled = torch.compile(lambda x: P.max_pool2d(x, 2), fullgraph=True, backend="eager")(
        x.as_subclass(Tagged)
    )
    assert type(pooled) is Tagged
    assert torch.equal(pooled, F.max_pool2d(x, 2))


def test_compiled_geometry_stays_symbolic():
    def pool(x):
        y = P.avgpool2d(x, 3, 2, "same", padding_mode="replicate")
        y = P.max_pool2d(y, 2, ceil_mode=True)
        return P.global_avg_pool(P.adaptive_max_pool2d(y, (None, 2)), dim=1)

    graphs = []
    compiled = torch.compile(
        pool, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for shape in [(2, 3, 9, 11), (4, 5, 14, 16)]:
        x = torch.randn(shape)
        assert_close(compiled(x), pool(x))
    assert len(graphs) == 1


def test_importing_patches_nothing_and_needs_no_onnx():
    python(
        "import sys, torch; F = torch.nn.functional;"
        "before = dict(vars(F)), dir(torch.Tensor);"
        "import poolgpu;"
        "assert before == (dict(vars(F)), dir(torch.Tensor));"
        "assert 'onnx' not in sys.modules"
    )

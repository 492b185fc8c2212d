"""Which backend runs a call."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._dispatch import backend as choice
from poolgpu._dispatch import routing
from poolgpu._dispatch.call import diverted
from poolgpu._engines.registry import TENSOR_OPS
from poolgpu._engines.webgpu import engine
from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from poolgpu._errors import TooLargeError, UnavailableError
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.sums import Sum
from tests.dispatch.families import INDICES, each_family, sample, value_and_gradient
from tests.dispatch.spy import Spy
from tests.processes import python
from tests.watch import shaders_winning


@pytest.fixture
def shaders(monkeypatch):
    spy = Spy()
    monkeypatch.setattr(engine, "RUNNER", spy)
    monkeypatch.setattr(choice, "_process_name", "auto")
    monkeypatch.setattr(routing, "_warned", {})
    with shaders_winning():
        yield spy


def pool(x):
    return P.max_pool2d(x, 2)


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("auto", ["OrderStatistic", "WinnerScatterAdd"]),
        ("webgpu", ["OrderStatistic", "WinnerScatterAdd"]),
        ("torch", []),
    ],
)
def test_the_process_setting(name, calls, shaders):
    poolgpu.set_backend(name)
    value_and_gradient(pool, sample())
    assert shaders.names() == calls


def test_contexts_nest_and_end_on_an_error(shaders):
    with poolgpu.backend("torch"):
        with pytest.raises(KeyError), poolgpu.backend("webgpu"):
            assert choice.current() == "webgpu"
            raise KeyError
        assert choice.current() == "torch"
    assert choice.current() == "auto"


def test_a_context_holds_for_one_thread(shaders):
    with poolgpu.backend("torch"), ThreadPoolExecutor(1) as other:
        assert other.submit(choice.current).result() == "auto"
        poolgpu.set_backend("webgpu")
        assert other.submit(choice.current).result() == "webgpu"
        assert choice.current() == "torch"


@pytest.mark.parametrize("compile_it", [False, True])
def test_backward_uses_its_forwards_backend(compile_it, shaders):
    torch.compiler.reset()
    function = torch.compile(pool, backend="aot_eager", fullgraph=True) if compile_it else pool
    for forward, backward, calls in [
        ("torch", "webgpu", []),
        ("webgpu", "torch", ["OrderStatistic", "WinnerScatterAdd"]),
    ]:
        with poolgpu.backend(forward):
            y = function(sample().requires_grad_())
        with poolgpu.backend(backward):
            y.sum().backward()
        assert shaders.names() == calls


def test_a_compiled_function_follows_the_process_setting(shaders):
    torch.compiler.reset()
    function = torch.compile(pool, backend="aot_eager", fullgraph=True)
    poolgpu.set_backend("webgpu")
    function(sample())
    poolgpu.set_backend("torch")
    function(sample())
    assert shaders.names() == ["OrderStatistic"]


def test_auto_warns_once_and_computes_with_torch(shaders):
    shaders.error = UnavailableError("no adapter was found")
    with pytest.warns(UserWarning, match="torch ops: no adapter was found") as caught:
        warnings.simplefilter("always")
        results = [value_and_gradient(pool, sample()) for _ in range(2)]
    assert len(caught) == 1
    assert_close(results[1], value_and_gradient(lambda x: torch.max_pool2d(x, 2), sample()))


def test_auto_warns_once_of_a_failure_whose_sizes_change(shaders):
    with pytest.warns(UserWarning, match="torch ops: no room for 1 bytes") as caught:
        warnings.simplefilter("always")
        for nbytes in (1, 2):
            shaders.error = OutOfMemoryError(f"no room for {nbytes} bytes")
            assert torch.equal(pool(sample()), torch.max_pool2d(sample(), 2))
    assert len(caught) == 1


def test_auto_computes_with_torch_what_is_too_large_for_the_shaders(shaders):
    shaders.error = TooLargeError("it must fit in a binding")
    with pytest.warns(UserWarning, match="torch ops: it must fit"):
        assert torch.equal(pool(sample()), torch.max_pool2d(sample(), 2))


@pytest.mark.parametrize(
    ("name", "error"),
    [("webgpu", UnavailableError("no adapter")), ("auto", poolgpu.ArgumentError("a mistake"))],
)
def test_errors_that_are_not_hidden(name, error, shaders):
    shaders.error = error
    with poolgpu.backend(name), pytest.raises(type(error), match=str(error)):
        pool(sample())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_only_webgpu_takes_a_tensor_off_its_accelerator(device, shaders, monkeypatch):
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(1, device="meta")
    x.fake_device = torch.device(device, 0)
    monkeypatch.setattr(shaders, "run", lambda op, *operands: "shaders")
    monkeypatch.setattr(type(TENSOR_OPS), "run", lambda engine, op, *operands: "tensor ops")
    chosen = [
        routing.run(name, Sum(Window((whole_axis(1),))), [x, None])
        for name in ("auto", "torch", "webgpu")
    ]
    assert chosen == ["tensor ops", "tensor ops", "shaders"]


@pytest.mark.parametrize("function", [poolgpu.set_backend, poolgpu.backend])
@pytest.mark.parametrize("name", ["cuda", "", None, ["torch"]])
def test_a_wrong_name_lists_the_choices(name, function, shaders):
    with pytest.raises(
        poolgpu.ArgumentError, match="'auto', 'torch', 'webgpu', 'triton', got"
    ) as caught:
        function(name)
    assert isinstance(caught.value, TypeError) != isinstance(name, str)
    assert choice.current() == "auto"


def test_a_mistyped_environment_variable_lists_the_choices():
    script = """if True:
        import sys, torch, poolgpu
        x = torch.ones(1, 2, requires_grad=True)
        try:
            poolgpu.functional.max_pool1d(x, 2)
        except poolgpu.ArgumentError as error:
            print(error)
        poolgpu.set_backend("torch")
        print(poolgpu.functional.max_pool1d(x, 2).item(), "torch._dynamo" in sys.modules)
    """
    assert python(script, POOLGPU_BACKEND="wgpu").stdout.splitlines() == [
        "POOLGPU_BACKEND must be one of 'auto', 'torch', 'webgpu', 'triton', got 'wgpu'",
        "1.0 False",
    ]


def test_winners_are_found_only_when_needed(shaders):
    poolgpu.set_backend("webgpu")
    x = sample().requires_grad_()
    pool(x.detach())
    with torch.no_grad():
        pool(x)
    pool(x)
    P.max_pool2d(x.detach(), 2, return_indices=True)
    asked = [op.keeps_winners for op, _ in shaders.calls if hasattr(op, "keeps_winners")]
    assert asked == [False, False, True, True]


def test_a_half_norms_gradient_reads_a_float32_result(shaders):
    y, _ = value_and_gradient(lambda x: P.lp_pool2d(x, 2, 2), sample(dtype=torch.float16))
    assert y.dtype == torch.float16
    assert shaders.names() == ["Norm", "Weighted"]
    assert shaders.calls[1][1][1].dtype == torch.float32


@each_family
def test_backends_agree(pool):
    results = []
    for name in ("webgpu", "torch"):
        with poolgpu.backend(name):
            results.append(value_and_gradient(pool, sample()))
    assert_close(*results)


def test_a_diversion_holds_for_one_thread(shaders):
    spy, x = Spy(), sample().requires_grad_()
    with diverted(spy.run), torch.no_grad():
        P.max_unpool2d(x, INDICES, 2)
        other = threading.Thread(target=pool, args=(x,))
        other.start()
        other.join()
    assert spy.names() == ["Invert", "Gather"]
    assert shaders.names() == ["OrderStatistic"]

"""A script refuses the calls that eager refuses, and gives eager's results for the others."""

import functools
import inspect
import math
import random

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu._export.torchscript.source import _script_version
from poolgpu._ops.op import unpacked
from tests.oracle import FAMILIES, Knobs, operands, random_call, spoiled
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = [needs_torchscript, pytest.mark.filterwarnings("ignore")]

T = torch.tensor
ODD_VALUES = (
    *(None, True, False, "same", "valid", "constant", "lower"),
    *(-2, -1, 0, 1, 2, 3, 4, 7, 2**31),
    *(-0.5, 0.0, 1e-6, 0.5, 1.0, 2.0, 7e4, 3.4e38, 1e39, math.inf, -math.inf, math.nan),
    *((), (0,), (1,), (2,), (1, 1), (0, -1), (2, 3), (1, 1, 1), (2, 2, 2, 2), (0.5,), (0.5, 0.5)),
    *((None,), (None, 2), (True, 2), ((1, 1),), ((1,),), ((0, 1), (1, 0)), ((0, 1, 1),), [2, 2]),
    *(T(0), T(2), T(2.0), T(2.5), T([1.0, 2, 3]), T(1j)),
)
DTYPES = (torch.bool, torch.uint8, torch.int32, torch.int64, torch.half, torch.float64)
DTYPES += (torch.complex64, torch.float8_e4m3fn)


@functools.cache
def script_of(function, with_indices):
    """The script takes its arguments at each call, so that one compilation serves them all."""
    return torch.jit.script(_script_version(function, with_indices))


def odd_tensor(x, rng):
    """`x` with another dtype, rank, size or layout."""
    dim = rng.randrange(max(x.dim(), 1))
    changes = [lambda: x.to(rng.choice(DTYPES)), lambda: torch.stack([x, x]), x.to_sparse]
    if x.dim():
        changes += [lambda: x[0], lambda: x.narrow(dim, 0, rng.randint(0, 1))] * 2
        changes.append(lambda: torch.cat([x, x], dim))
    return rng.choice(changes)()


def odd_call(rng, knobs):
    """The function and the arguments of a call that the oracle spoils, or with one odd argument."""
    call = random_call(rng, knobs)
    is_spoiled = rng.random() < 0.3
    x, arguments = operands(spoiled(call, rng) if is_spoiled else call, values="normal")
    arguments["input"] = x
    if not is_spoiled:
        # A flag has its type in the script, so TorchScript's compiler refuses any other.
        known = inspect.signature(call.target()).parameters
        name = rng.choice([n for n in (*known, *arguments) if type(known[n].default) is not bool])
        old = arguments.get(name)
        arguments[name] = odd_tensor(old, rng) if torch.is_tensor(old) else rng.choice(ODD_VALUES)
    return call.target(), arguments


def check_odd_call(function, arguments):
    """Gives the outcome, unless the script gives numbers that eager does not."""
    with_indices = function.__name__.endswith(("di", "_with_indices"))
    script = script_of(function, with_indices or arguments.get("return_indices", False))
    try:
        torch.manual_seed(0)
        expected = unpacked(function(**arguments))
    except ArgumentError:
        with pytest.raises((torch.jit.Error, RuntimeError)):
            script(**arguments)
        return "both refuse"
    torch.manual_seed(0)
    try:
        found = unpacked(script(**arguments))
    except (torch.jit.Error, RuntimeError):
        return "the script refuses"
    assert_close(found[0].double(), expected[0].double(), rtol=1e-2, atol=1e-3, equal_nan=True)
    return "both agree"


def test_a_script_agrees_with_eager_on_odd_calls():
    dtypes = ("float32",) * 4 + ("float16", "int64", "uint8", "bool")
    spellings, layouts = ("torch", "furnace", "any_rank"), ("contiguous",)
    knobs = Knobs(FAMILIES, spellings, dtypes=dtypes, layouts=layouts, option_percent=20, work=500)
    rng, outcomes = random.Random(0), []
    with poolgpu.backend("torch"), torch.jit.optimized_execution(False):
        for _ in range(30_000 if FULL else 600):
            function, arguments = odd_call(rng, knobs)
            try:
                outcomes.append(check_odd_call(function, arguments))
            except BaseException as error:
                error.add_note(f"{function.__name__}(**{arguments})")
                raise
    # A script may refuse a little more, such as no channels in one of torch's own ops.
    assert outcomes.count("both refuse") > len(outcomes) / 2
    assert outcomes.count("both agree") > 20 * outcomes.count("the script refuses")


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (nn.MinPool1d(3, padding=2), (1, 1, 6), "at most half"),
        (nn.MinPool2d(3, padding=((1, 1),)), (1, 6, 6), "pair for each of 2"),
        (nn.SumPool1d(2, mask=torch.ones(2, 1, 1)), (1, 1, 6), "must broadcast"),
        (nn.AdaptiveAvgPool2d(1), (3, 3), "with channels"),
        (nn.AdaptiveAvgPool2d(1), (1, 1, 0, 3), "not empty"),
        (nn.AdaptiveAvgPool2d((1, 2**40)), (1, 3, 3), "below 2"),
        (nn.AdaptiveMaxPool1d(2), (2, 2, 2, 6), "needs 3 dimensions, or 2"),
        (nn.FractionalMaxPool3d(2, 3), (1, 4, 4, 4), "need an axis of 5"),
        (nn.BlurPool(2**14, padding_mode=None), (8,), "below 2"),
        (nn.SumPool(10**7, 1, "same", padding_mode="replicate"), (8,), "dwarfs"),
        (nn.BlurPool(10_001, padding_mode=None), (1, 1, 8, 8), "dwarfs"),
        (nn.AdaptiveMaxPool2d((1, 10**6)), (1, 1000, 2), "stretches"),
        (nn.AdaptiveMaxPool2d(2**16), (1, 3, 3), "below 2"),
        (nn.GeM(eps=-1.0), (1, 1, 6), "eps"),
        (nn.MinPool1d(5), (1, 1, 4), "leaves no output"),
        (nn.MinPool1d(3, 2, exact_fit=True), (1, 1, 4), "do not tile"),
        (nn.MinPool1d(2, padding="full"), (1, 1, 4), "padding: expected one of"),
        (nn.MinPool1d(2, padding_mode="mirror"), (1, 1, 4), "padding_mode: expected one of"),
        (nn.MinPool2d((2, 2, 2)), (1, 1, 4), "one for each of 2"),
        (nn.GlobalAvgPool(dim=(1, -2)), (1, 1, 4), "names an axis twice"),
        (nn.MinPool1d(3, footprint=torch.ones(2).bool()), (1, 1, 4), "kernel's shape"),
        (nn.MinPool1d(2, footprint=torch.zeros(2).bool()), (1, 1, 4), "one true cell"),
        (nn.MinPool(stride=2), (1, 1, 4), "need a kernel_size"),
        # In a script's 64 bits, these products would wrap around to 1 and to 0.
        (nn.MinPool1d(2**32 + 1, 1, dilation=2**32), (1, 1, 4), "below 2"),
        (nn.AdaptiveMaxPool3d((2**22, 2**21, 2**21)), (1, 3, 3, 3), "plane of the output"),
    ],
)
def test_a_scripted_module_refuses_what_eager_refuses(module, shape, message):
    x = torch.ones(shape)
    with pytest.raises(ArgumentError):
        module(x)
    # The error also quotes source code, in which the message stands as well.
    with pytest.raises(torch.jit.Error, match=f"(?m)^builtins.RuntimeError: .*{message}"):
        torch.jit.script(module)(x)

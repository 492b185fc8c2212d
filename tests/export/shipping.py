"""Records one of the oracle's calls, and holds what was recorded to the oracle at several sizes."""

import linecache
import math
import random
import re
from dataclasses import replace

import torch

import poolgpu
from poolgpu._ops.op import unpacked
from tests import recorders
from tests.oracle import Indices, Mask, Refused, Samples, Weight, check, operands, understand

SYMBOLIC = (
    recorders.exported,
    recorders.to_onnx,
    recorders.strictly_exported,
    recorders.to_onnx_after_export,
)
_ONNX = (recorders.to_onnx, recorders.to_onnx_by_tracing, recorders.to_onnx_after_export)
# The format's own pooling op treats NaN, infinities and overflow as its runtime does.
_FINITE = ("normal", "ties", "positive", "ramp")


def _model(call, tensors):
    """A module that makes the call, from source text, as TorchScript needs it."""
    arguments = [f"{k}={k if k in tensors else repr(v)}" for k, v in call.arguments.items()]
    source = (
        f"def forward(self, {', '.join(['x', *tensors])}):\n"
        f"    return pool(x, {', '.join(arguments)})\n"
    )
    source = re.sub(r"\b(inf|nan)\b", r"math.\1", source)
    file, scope = f"<{call!r}>", {"pool": call.target(), "math": math}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return type("Pooling", (torch.nn.Module,), {"forward": scope["forward"]})()


def _dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def _problem(call):
    try:
        return understand(call.function, call.shape, call.arguments)
    except Refused:
        return None


def _resized(call, steps):
    """The call with each dimension in `steps` longer by so much."""
    shape = tuple(size + steps.get(dim, 0) for dim, size in enumerate(call.shape))
    arguments = dict(call.arguments)
    for name in {"mask", "weight"} & set(arguments):
        own = arguments[name].shape
        sizes = zip(own, shape[len(shape) - len(own) :], strict=True)
        arguments[name] = arguments[name]._replace(
            shape=tuple(1 if n == 1 else m for n, m in sizes)
        )
    return replace(call, shape=shape, arguments=arguments)


def _free_dims(call, record):
    """The dimensions that may change. torch.export fixes a size of 1, in a result too."""
    problem, arguments = _problem(call), call.arguments
    if "unpool" in call.function and {"output_size", "outputSize"} & set(arguments):
        return []
    dims = list(problem.axes)
    if record in SYMBOLIC:
        follows = not any(word in call.function for word in ("global", "gem", "adaptive"))
        dims = [d for d, out in zip(dims, problem.outs, strict=True) if out > 1 or not follows]
        if "exact_fit" in arguments or (record in _ONNX and "output_ratio" in arguments):
            dims = []
    if problem.others[:2] == (0, 1):
        dims.append(0)
    return [dim for dim in dims if call.shape[dim] > 1 or record not in SYMBOLIC]


def _dims_of(value, tensor, call, dims):
    """Those dimensions of a tensor argument that follow the input's `dims`."""
    if isinstance(value, Mask | Weight):
        shifted = [dim - len(call.shape) + tensor.dim() for dim in dims]
        return [dim for dim in shifted if dim >= 0 and tensor.shape[dim] > 1]
    if isinstance(value, Samples):
        return [0] if 0 in dims else []
    return dims if isinstance(value, Indices) else []


def _pooling_ops(call):
    """The ONNX ops that count as the format's own pooling for this call."""
    problem = _problem(call)
    is_whole = "global" in call.function or ("adaptive" in call.function and max(problem.outs) == 1)
    picks_cell = problem.reducer == "max" or problem.p in (math.inf, -math.inf)
    return {"MaxPool", "AveragePool", *["ReduceMax"] * (is_whole and picks_cell)}


def check_shipped(record, call, seed):
    """Gives the number of other sizes at which the recording was right too."""
    x, arguments = operands(call, seed, values="normal")
    names = [name for name, value in arguments.items() if torch.is_tensor(value)]
    example = tuple(_dense(t) for t in (x, *map(arguments.get, names)))
    dims = _free_dims(call, record)
    dynamic = [dims] + [_dims_of(call.arguments[n], arguments[n], call, dims) for n in names]
    try:
        shipped = record(_model(call, names), example, dynamic)
    except Exception as error:
        error.add_note(f"check_shipped({record.__name__}, {call!r}, {seed})")
        raise

    def run(x, **given):
        results = shipped(x, *[given[name] for name in names])
        # The memory format is the runtime's own choice.
        values, *indices = (_dense(each) for each in unpacked(results))
        if record in _ONNX and x.is_floating_point():
            # ONNX Runtime's Where and MaxPool do not keep the sign of a zero.
            with poolgpu.backend("torch"):
                eager = unpacked(call.target()(x, **given))[0]
            values = _dense(torch.where((values == 0) & (eager == 0), eager, values))
        return (values, *indices) if indices else values

    is_runtimes = _pooling_ops(call) & set(getattr(shipped, "op_types", ()))
    rng, outs, others = random.Random(seed), _problem(call).outs, 0
    # A step of 1 makes each even size odd, and each odd one even.
    for steps in (
        {},
        dict.fromkeys(dims, 1),
        *({d: rng.randint(-3, 6) for d in dims} for _ in "ab"),
    ):
        other = _resized(call, steps)
        least = 2 if record in SYMBOLIC else 1
        if any(other.shape[dim] < least for dim in dims) or not (problem := _problem(other)):
            continue
        if any(new < min(least, old) for new, old in zip(problem.outs, outs, strict=True)):
            continue
        values = rng.choice(_FINITE) if is_runtimes else None
        check(other, seed, values=values, gradient=False, function=run)
        others += other.shape != call.shape
    return others

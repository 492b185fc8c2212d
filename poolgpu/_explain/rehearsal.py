"""Plans one call: notes its ops on meta tensors, and asks the engines what they would do."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu._dispatch import backend, routing
from poolgpu._dispatch.autograd import differentiated
from poolgpu._dispatch.call import diverted
from poolgpu._dispatch.routing import Route
from poolgpu._engines import registry
from poolgpu._engines.base import Report
from poolgpu._errors import ArgumentTypeError, DeviceError
from poolgpu._explain.plans import Explanation
from poolgpu._ops.op import Op, OpCall, Results, packed
from poolgpu._platform import nested
from poolgpu.onnx._arrays import as_tensor


def rehearse(
    fn: Callable[..., Any], args: tuple, kwargs: dict, input: object, is_resident: bool
) -> tuple[Explanation | None, Any]:
    """The plan for one call on `input`, if poolgpu takes it, and its results without values."""
    ops: list[OpCall] = []

    def note(op: Op, *operands: Any) -> Results:
        ops.append((op, operands))
        return packed(op.new_results(operands[0].to("meta")))

    meta = _without_data(input)
    args, kwargs = nested.mapped(type(input), lambda x: meta if x is input else x, (args, kwargs))
    trains = isinstance(input, Tensor) and differentiated(input)
    with diverted(note, trains) as asked, torch.random.fork_rng([]):
        results = fn(*args, **kwargs)
    outputs = list(nested.each(Tensor, results))
    if not (outputs and ops):
        return None, results

    is_forced = is_resident or backend.current() != "auto"
    x, reports = input if isinstance(input, Tensor) else meta, {}
    taken = _route(asked[0], ops[0], x, is_resident)
    for engine in dict.fromkeys([taken.engine, registry.FALLBACK, registry.SHADERS]):
        try:
            reports[engine] = engine.explain(ops, meta, outputs, is_resident)
        except DeviceError as error:
            if engine is taken.engine and is_forced:
                raise
            if engine is taken.engine:
                taken = Route(registry.FALLBACK, f"{engine.name} cannot run")
            reports[engine] = Report(lines=(f"no {engine.name}: {error}",))

    # Whichever engine takes the call, the plan's attributes describe the shaders.
    name, (shaders, workspace, kept, _) = taken.engine.name, reports[registry.SHADERS]
    lines = [f"backend {name}: {taken.reason}", *reports.pop(taken.engine).lines]
    lines += [line for report in reports.values() for line in report.lines]
    return Explanation(outputs[0].shape, name, shaders, workspace, tuple(lines), kept), results


def _route(asked: OpCall, first: OpCall, input: Tensor, is_resident: bool) -> Route:
    """A call's route is that of its `first` op, unless tensor ops take what was `asked` early."""
    if is_resident:
        return Route(registry.RESIDENT, "a DeviceTensor stays on the adapter")
    if (name := backend.current()) != "auto":
        return Route(registry.by_name()[name], "that is the backend in force")
    op, (x, *others) = asked
    operands = input.new_empty((), dtype=x.dtype).expand(x.shape), *others
    engine = routing.first_engine("auto", op, operands)
    trains = differentiated(input)
    try:
        route = routing.route(routing.engines_of(input), *first)
    except DeviceError as error:
        route = Route(registry.FALLBACK, str(error))
    found = routing.shortcut(op, operands, trains)
    if found and found[0] is not route.engine:
        return Route(found[0], found[1].reason)
    is_adapted = route.engine.name != engine.name and engine.adapt(op, operands, trains) is not op
    return Route(engine, "torch's own kernels suit it") if is_adapted else route


def _without_data(input: object) -> Tensor:
    """A meta tensor in `input`'s layout. One that no function takes is left for it to refuse."""
    if isinstance(input, np.ndarray):
        input = as_tensor("input", input)
    if not isinstance(input, Tensor):
        raise ArgumentTypeError(f"input must be a tensor, got {type(input).__name__}")
    if input.layout != torch.strided or input.is_quantized or input.is_nested:
        return input
    return torch.empty_strided(input.shape, input.stride(), dtype=input.dtype, device="meta")

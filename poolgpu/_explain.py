"""Shows the plan for a call without running it, and the plans for the calls of a model."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from poolgpu import _converted, _nested, _trial
from poolgpu._core.op import Op, packed
from poolgpu._errors import ArgumentError, ArgumentTypeError, DeviceError
from poolgpu._listener import Call, Listener
from poolgpu._ops.autograd import differentiated
from poolgpu._ops.backend import current
from poolgpu._ops.call import diverted
from poolgpu._ops.routing import Route, route
from poolgpu._resident import DeviceTensor
from poolgpu._webgpu.device import allocation_bytes
from poolgpu._webgpu.dry_run import DryRun, Step
from poolgpu.onnx._arrays import as_tensor
from poolgpu.shaders._planner import Choice, Plan

_MOST_LINES = 8
_ABSENT: Any = object()


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What a call would do. Printing it shows why that engine, and each variant, was taken."""

    output_shape: torch.Size
    backend: str
    """`"webgpu"` or `"torch"`: the engine that the call takes under the present setting."""
    shaders: tuple[str, ...]
    """A name for each forward pass under the `webgpu` backend."""
    workspace_bytes: int
    """An upper bound on the device memory that the call takes beyond its input and output."""
    _reasons: tuple[str, ...]

    @property
    def calls(self) -> tuple["Explanation", ...]:
        """The plan of each call of poolgpu, in order."""
        return (self,)

    def details(self) -> str:
        """The long text, which also says why each other variant was refused."""
        head = (
            f"output {tuple(self.output_shape)}, {self.workspace_bytes:,} bytes of workspace, "
            f"{len(self.shaders)} pass{'' if len(self.shaders) == 1 else 'es'}"
        )
        return "\n".join((head, *self._reasons))

    def __repr__(self) -> str:
        # A shader that the driver refused is news, unlike one that does not suit the call.
        lines = self.details().splitlines()
        lines = [line for line in lines if "  refused " not in line or "the driver" in line]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = ["... details() has the rest"]
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True, repr=False)
class ModelExplanation(Explanation):
    """What the pooling of a model would do. Printing it shows a line for each call."""

    _calls: tuple[Call, ...]

    @property
    def calls(self) -> tuple[Explanation, ...]:
        return tuple(plan for _, plan, _ in self._calls if plan)

    def details(self) -> str:
        texts = [f"{at}\n{plan.details()}" for at, plan, _ in self._calls if plan]
        return "\n\n".join([repr(self), *texts])

    def __repr__(self) -> str:
        return "\n".join(f"{at}, {_summary(plan)}" for at, plan, _ in self._calls) or "no pooling"


def _summary(plan: Explanation | None) -> str:
    if plan is None:
        return "left to torch"
    shaders = ", ".join(dict.fromkeys(plan.shaders)) if plan.backend == "webgpu" else ""
    return f"backend {plan.backend}{shaders and f' ({shaders})'}"


def _describe(choice: Choice) -> Iterator[str]:
    problem, indent = choice.problem, "  " * choice.depth
    reads, writes = ("x".join(map(str, s)) for s in (problem.source_shape, problem.target_shape))
    terms = "x".join(str(problem.axes[at].terms) for at in problem.pooled) or "1"
    yield f"{indent}{problem.reducer.name} of {terms} cells, {reads} -> {writes}"
    for name, reason in choice.refusals:
        yield f"{indent}  refused {name}: {reason}"
    yield f"{indent}  took {choice.taken}: {choice.reason}"


def _reasons(plans: list[Plan]) -> Iterator[str]:
    counts: dict[tuple[Choice, ...], int] = {}
    for plan in plans:
        counts[plan.choices] = counts.get(plan.choices, 0) + 1
    for choices, count in counts.items():
        if count > 1:
            yield f"{count} times:"
        for choice in choices:
            yield from _describe(choice)


def _without_data(input: Any) -> Tensor:
    """A meta tensor in `input`'s layout. One that no function takes is left for it to refuse."""
    if isinstance(input, np.ndarray):
        input = as_tensor("input", input)
    if not isinstance(input, Tensor):
        raise ArgumentTypeError(f"input must be a tensor, got {type(input).__name__}")
    if input.layout != torch.strided or input.is_quantized or input.is_nested:
        return input
    return torch.empty_strided(input.shape, input.stride(), dtype=input.dtype, device="meta")


def _workspace(steps: list[Step], input: int, outputs: list[int], is_resident: bool) -> int:
    """The highest peak, less the part of it that is the input and outputs, given in bytes."""
    workspace = 0
    for problem, plan, peak in steps:
        own = {name: plan.arrays[name].nbytes if name in problem.arrays else 0 for name in "xy"}
        if is_resident:
            # Operands may be copied into their layout, and results out of theirs.
            peak += sum(allocation_bytes(plan.arrays[t.buffer].nbytes) for t in problem.targets)
            peak += sum(allocation_bytes(nbytes) - nbytes for nbytes in outputs)
        else:
            peak -= min(own["x"], input) + min(own["y"], sum(outputs))
        workspace = max(workspace, peak)
    return workspace


class _Rehearsal:
    """Stands in for the engines: notes each op's route and, if shaders can run, its plans."""

    def __init__(self, fixed: Route | None) -> None:
        self.fixed, self.dry_run = fixed, DryRun()
        self.routes: list[Route] = []
        self.failure: DeviceError | None = None

    def run(self, op: Op, *operands: Any) -> Any:
        try:
            self.routes.append(self.fixed or route(op, operands))
            if self.failure is None:
                return self.dry_run.run(op, *operands)
        except DeviceError as error:
            if self.fixed and self.fixed.backend == "webgpu":
                raise
            self.failure = error
        return packed(op.new_results(operands[0]))

    def verdict(self) -> tuple[Route, list[str]]:
        """The route of the call's first op, and what there is to say of the shaders."""
        if self.failure is None:
            return self.routes[0], [*_reasons([step.plan for step in self.dry_run.steps])]
        self.dry_run.steps.clear()
        taken = self.routes[0] if self.routes else None
        if taken is None or taken.backend == "webgpu":
            taken = Route("torch", "shaders cannot run")
        return taken, [f"no shaders: {self.failure}"]


def _fixed_route(input: Any, is_resident: bool) -> Route | None:
    """The route, if it does not depend on the op. A meta tensor stands for one on the CPU."""
    if is_resident:
        return Route("webgpu", "a DeviceTensor stays on the adapter")
    if (name := current()) != "auto":
        return Route(name, "that is the backend in force")
    if isinstance(input, Tensor) and not (input.is_cpu or input.is_meta):
        return Route("torch", f"a tensor on {input.device} stays there")
    return None


def _rehearse(
    fn: Callable[..., Any], args: tuple, kwargs: dict, input: Any, is_resident: bool
) -> tuple[Explanation | None, Any]:
    """The plan for one call on `input`, if poolgpu takes it, and its results without values."""
    meta, rehearsal = _without_data(input), _Rehearsal(_fixed_route(input, is_resident))
    args, kwargs = _nested.mapped(type(input), lambda x: meta if x is input else x, (args, kwargs))
    trains = isinstance(input, Tensor) and differentiated(input)
    with diverted(rehearsal.run, trains), torch.random.fork_rng([]):
        results = fn(*args, **kwargs)
    outputs = list(_nested.each(Tensor, results))
    if not outputs or not (rehearsal.routes or rehearsal.failure):
        return None, results

    (engine, why), reasons = rehearsal.verdict()
    steps = rehearsal.dry_run.steps
    shaders = tuple(each.variant for step in steps for each in step.plan.passes)
    workspace = _workspace(steps, meta.nbytes, [out.nbytes for out in outputs], is_resident)
    lines = (f"backend {engine}: {why}", *reasons)
    return Explanation(outputs[0].shape, engine, shaders, workspace, lines), results


def _explain_model(
    model: Module, fn: Callable[..., Any], inputs: tuple[tuple, dict], is_resident: bool
) -> Explanation:
    tensors = [*_nested.each(Tensor, inputs), *model.parameters()]
    has_values = not any(x.is_meta for x in tensors)
    copied = _trial.copier(has_values)
    listener = Listener(model, functools.partial(_rehearse, is_resident=is_resident))
    args, kwargs = _nested.mapped(Tensor, copied, inputs)
    try:
        with _trial.trial(model, copied, {x.device for x in tensors}), listener:
            results = fn(*args, **kwargs)
    except RuntimeError as error:
        if has_values or isinstance(error, ArgumentError) or "meta" not in str(error).lower():
            raise
        raise ArgumentError(
            f"input must hold values, since {type(model).__name__} cannot run on meta tensors"
        ) from error

    plans = [plan for _, plan, _ in listener.calls if plan]
    shape = next((y.shape for y in _nested.each(Tensor, results)), torch.Size())
    shaders = tuple(shader for plan in plans for shader in plan.shaders)
    workspace = max((plan.workspace_bytes for plan in plans), default=0)
    if is_resident:  # The results of earlier calls may still be on the adapter.
        workspace += sum(allocation_bytes(call.result_bytes) for call in listener.calls[:-1])
    engine = plans[0].backend if plans else "torch"
    return ModelExplanation(shape, engine, shaders, workspace, (), tuple(listener.calls))


def _is_one_call(module: Module) -> bool:
    """Whether `module` is just one of poolgpu's functions with its arguments stored."""
    is_ours = type(module).__module__ == "poolgpu.nn" or _converted.is_converted(module)
    return is_ours and next(module.children(), None) is None


def explain(fn: Callable[..., Any], input: Any = _ABSENT, *args: Any, **kwargs: Any) -> Explanation:
    """The engine and the shaders' plan for `fn(input, *args, **kwargs)`. A meta tensor will do.

    A function or a pooling module is not run. Any other module is run once, on copies of its
    tensors, and is left as it was. Its plan has a line for each pooling call, and their plans in
    `calls`. With meta inputs nothing is computed, so the model must not read a value.

    >>> import poolgpu, torch
    >>> x = torch.empty(16, 64, 112, 112, device="meta")
    >>> poolgpu.explain(poolgpu.functional.avgpool2d, x, 2).shaders
    ('k2s2-vec4',)
    >>> model = torch.nn.Sequential(torch.nn.BatchNorm2d(64), poolgpu.nn.MaxPool2d(2))
    >>> with poolgpu.backend("torch"):
    ...     poolgpu.explain(model, x)
    1: max_pool2d 16x64x112x112 -> 16x64x56x56, backend torch
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn must be a poolgpu function or a module, got {fn!r}")
    is_resident = isinstance(input, DeviceTensor)
    args = args if input is _ABSENT else (input, *args)
    args, kwargs = _nested.mapped(DeviceTensor, lambda t: t._data.view, (args, kwargs))
    while isinstance(fn, DataParallel | DistributedDataParallel):  # They would wait for others.
        fn = fn.module
    model = getattr(fn, "__self__", None) if inspect.ismethod(fn) else fn
    if isinstance(model, Module) and not _is_one_call(model):
        return _explain_model(model, fn, (args, kwargs), is_resident)
    plan, _ = _rehearse(fn, args, kwargs, args[0] if args else None, is_resident)
    if plan is not None:
        return plan
    if isinstance(model, Module):
        return _explain_model(model, fn, (args, kwargs), is_resident)
    raise ArgumentError(f"fn must be a poolgpu function or a module, but {fn!r} runs no shader")

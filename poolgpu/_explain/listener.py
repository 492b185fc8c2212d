"""Notes the pooling calls of a running model, whether they are poolgpu's or torch's."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from poolgpu._arguments.request import as_channels_last
from poolgpu._checks.operands import is_channels_last
from poolgpu._dispatch.autograd import differentiated
from poolgpu._dispatch.backend import backend
from poolgpu._explain.plans import Call, Explanation
from poolgpu._platform import nested

Rehearse = Callable[[Callable[..., Any], tuple, dict, Any], tuple[Explanation | None, Any]]
"""From a function, its arguments and its input, gives a plan or None, and results without data."""

_CONVOLUTIONS = ("conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d")


class Listener(TorchFunctionMode):
    def __init__(self, model: Module, rehearse: Rehearse) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._names = {id(module): name for name, module in model.named_modules()}
        self._rehearse = rehearse

    def __torch_function__(
        self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = list(nested.each(Tensor, (args, kwargs)))
        is_ours = str(getattr(function, "__module__", "")).partition(".")[0] == "poolgpu"
        if not is_ours and any(x.is_meta for x in tensors):
            # The model's buffers, and the tensors that it makes, are real.
            args, kwargs = nested.mapped(Tensor, lambda x: x.to("meta"), (args, kwargs))
            if name in _CONVOLUTIONS:
                return _in_device_format(function(*args, **kwargs), tensors[:2])
        if not (tensors and (is_ours or "pool" in name or "roi_align" in name)):
            return function(*args, **kwargs)

        x = args[0] if args else kwargs.get("input", kwargs.get("x", tensors[0]))
        plan, results = self._rehearse(function, args, kwargs, x) if is_ours else (None, None)
        if plan is None or not any(each.is_meta for each in tensors):
            with backend("torch"):  # The model needs the values, but no shader has to compile.
                results = function(*args, **kwargs)
        elif differentiated(*tensors):  # A later plan depends on whether its input has a gradient.
            results = nested.mapped(Tensor, _with_gradient, results)
        if outputs := list(nested.each(Tensor, results)):
            title = f"{self._caller()}: {name} {_shown(x)} -> {_shown(outputs[0])}"
            self.calls.append(Call(title, plan))
        return results

    def _caller(self) -> str:
        """The name of the innermost of the model's modules whose method is running."""
        frame = inspect.currentframe()
        while frame and id(frame.f_locals.get("self")) not in self._names:
            frame = frame.f_back
        return (frame and self._names[id(frame.f_locals["self"])]) or "the model"


def _in_device_format(y: Tensor, operands: list[Tensor]) -> Tensor:
    """On a real device, a convolution takes on the channels_last of its input or its weight."""
    if y.dim() > 3 and any(is_channels_last(x, x.shape, y.dim() - 2) for x in operands):
        return as_channels_last(y)
    return y


def _with_gradient(y: Tensor) -> Tensor:
    return y.detach().requires_grad_().clone() if y.is_floating_point() else y


def _shown(x: Any) -> str:
    return "x".join(map(str, getattr(x, "shape", ())))

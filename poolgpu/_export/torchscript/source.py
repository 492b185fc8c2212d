"""Writes what TorchScript compiles in place of a public function, so that it needs no poolgpu.

Such a stand-in is called a twin. TorchScript has no `**options` and reads source text, so a twin is
written from its function's signature and from the row in `_RESULTS` that gives its result.
"""

import functools
import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F

from poolgpu._errors import ArgumentError
from poolgpu._export import order, sorting, sums
from poolgpu._export.torchscript import arguments, results, windows
from poolgpu._platform.torch_private import CAN_SCRIPT, boolean_dispatch, boolean_dispatched

Twin = Callable[..., Any]

# torch's own pooling functions, saved at import, since `override` may replace them later.
TORCH_FUNCTIONS: dict[str, Twin] = {
    name: function for name, function in vars(F).items() if "pool" in name and name[0] != "_"
}


class _Result(NamedTuple):
    """Source text, in which a name in braces is an argument or one of `_ABSENT`."""

    placing: str | None
    """Gives `at`, the input with its windows. With None, `value` is all of the twin."""
    value: str
    empty: str = "0"
    """What an empty window gives, as a float."""


_SLIDING = (
    "place.windows(input, {rank}, {may_be_whole}, {kernel}, {stride}, {padding}, {dilation}, {dim},"
    " ceil_mode, padding_mode, padding_value, exact_fit, footprint, mask)"
)
_BLUR = "place.blur_windows(input, kernel_size, stride, padding, dim, padding_mode)"
_ADAPTIVE_MEAN, _ADAPTIVE_MAX = (
    f"place.adaptive_windows(input, {{rank}}, output_size, mask, {each})" for each in (True, False)
)
_FRACTIONAL = (
    "place.fractional_windows(input, {rank}, kernel_size, output_size, output_ratio,"
    " _random_samples)"
)
_WHOLE, _WHOLE_IN_ORDER = (f"place.whole(input, dim, mask, {each})" for each in (False, True))
_MEAN, _SUM = "run.mean(at)", "sums.total({cells}, 1)"
_MAX, _MIN = (f"order.extreme{{with_indices}}({{cells}}, {each})" for each in (False, True))
_UNPOOL = (
    "run.unpool(input, indices, {rank}, {kernel}, {stride}, {padding}, {output_size},"
    " {is_furnaces})"
)

_RESULTS = {
    "avg": _Result(_SLIDING, "run.average(at, count_include_pad, {divisor_override})"),
    "sum": _Result(_SLIDING, _SUM),
    "lp": _Result(_SLIDING, "run.lp(at, {p}, absolute, min_count)"),
    "max": _Result(_SLIDING, _MAX, "-inf"),
    "min": _Result(_SLIDING, _MIN, "inf"),
    "median": _Result(_SLIDING, "sorting.typical{with_indices}({cells}, False)", "nan"),
    "mode": _Result(_SLIDING, "sorting.typical{with_indices}({cells}, True)", "nan"),
    "quantile": _Result(_SLIDING, "run.quantile(at, q, interpolation)", "nan"),
    "var": _Result(_SLIDING, "run.variance(at, correction, False)", "nan"),
    "std": _Result(_SLIDING, "run.variance(at, correction, True)", "nan"),
    "logsumexp": _Result(_SLIDING, "run.exponential(at, False)", "-inf"),
    "soft": _Result(_SLIDING, "run.exponential(at, True)"),
    "blur": _Result(_BLUR, "run.blurred(at)"),
    "adaptiveavg": _Result(_ADAPTIVE_MEAN, _MEAN),
    "adaptivemax": _Result(_ADAPTIVE_MAX, _MAX),
    "fractionalmax": _Result(_FRACTIONAL, _MAX),
    "globalavg": _Result(_WHOLE, _MEAN),
    "globalsum": _Result(_WHOLE, _SUM),
    "globalmax": _Result(_WHOLE_IN_ORDER, _MAX),
    "globalmin": _Result(_WHOLE_IN_ORDER, _MIN),
    "globallp": _Result(_WHOLE, "run.lp(at, p, True, 1)"),
    "gem": _Result(_WHOLE, "run.gem(at, p, eps)"),
    "maxun": _Result(None, _UNPOOL),
}
_ABSENT = {
    "cells": "at.x, at.w, at.mask",
    **dict.fromkeys(("dim", "divisor_override", "fill_value"), "None"),
    **{"keepdim": "True", "min_count": "1"},
}
_SPELLINGS = {
    "kernel": ("kernelSize", "kernelSizes", "kernel_size"),
    "stride": ("stride", "strides"),
    "padding": ("padding", "paddings"),
    "output_size": ("output_size", "outputSize"),
    "p": ("p", "norm_type"),
}
# Any other argument takes several types, which `_scripted_arguments` tells apart.
_TYPES = {
    "input": "Tensor",
    "indices": "Tensor",
    "mask": "Optional[Tensor]",
    "footprint": "Optional[Tensor]",
    "interpolation": "str",
    "_random_samples": "Optional[Tensor]",
    "padding_mode": "Optional[str]",
}
SCOPE: dict[str, Any] = {
    **{"Any": Any, "Optional": Optional, "Tensor": torch.Tensor, "torch": torch},
    **{"read": arguments, "place": windows, "run": results},
    **{"order": order, "sorting": sorting, "sums": sums},
}


def _family(name: str) -> str:
    """The key of `_RESULTS` for a function's name, in either spelling."""
    return name.partition("pool")[0].replace("_", "")


def has_twin(name: str) -> bool:
    return _family(name) in _RESULTS


def _source(name: str, signature: inspect.Signature, with_indices: bool) -> str:
    heads, words = [], _ABSENT | {each: each for each in signature.parameters}
    for each, parameter in signature.parameters.items():
        kind = "bool" if isinstance(parameter.default, bool) else _TYPES.get(each, "Any")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        heads.append(f"{each}: {kind}{default}")
    for meaning, spellings in _SPELLINGS.items():
        if given := [each for each in spellings if each in signature.parameters]:
            words[meaning] = functools.reduce("read.either({}, {})".format, given)
    rank = re.search(r"(\d)d", name)
    words["rank"] = rank[1] if rank else "0"
    words["with_indices"] = "_with_indices" * with_indices
    is_furnaces = "kernelSize" in signature.parameters
    words["is_furnaces"] = str(is_furnaces)
    words["may_be_whole"] = str(not (rank or is_furnaces))

    lines = [f"def {name}({', '.join(heads)}):"]
    # A bare op, as in `scripted_method`. In 3d, torch would sum half types in their own precision.
    if name in ("adaptive_avg_pool1d", "adaptive_avg_pool2d"):
        as_tuple = f"tuple[{', '.join(['int'] * int(words['rank']))}]"
        for kind, most in (
            ("int", "output_size"),
            (as_tuple, "max(output_size[0], output_size[-1])"),
        ):
            lines.append(f"if isinstance(output_size, {kind}):")
            lines.append("    if mask is None:")
            lines.append(f"        place.check_bare_average(input, {words['rank']}, {most})")
            lines.append("        return torchs(input, output_size)")
    lines.append(f"read.check_tensor('input', input, {name in TORCH_FUNCTIONS})")
    for each in "kernel_size", "padding":
        if each in signature.parameters and signature.parameters[each].default is not None:
            lines.append(f"read.check_given({each!r}, {each})")
    placing, result, empty = _RESULTS[_family(name)]
    if placing is not None:
        lines.append(f"at = {placing.format_map(words)}")
        rest = f"at, {{min_count}}, {{fill_value}}, {empty!r}, {{keepdim}}"
        result = f"run.finished{{with_indices}}({result}, {rest})"
    axes = words["rank"] if rank else "len(at.w.axes)"
    for each in ("kernelSizes", "strides", "paddings") if is_furnaces else ():
        lines.append(f"read.check_plural({each!r}, {each}, {axes})")
    if with_indices and is_furnaces:
        result = f"run.with_int32_indices({result})"
    return "\n    ".join([*lines, f"return {result.format_map(words)}\n"])


def _defined(name: str, title: str, source: str, torchs: Twin | None) -> Twin:
    """The function `name` that `source` defines, in a form whose text `inspect` can find."""
    file = f"<poolgpu: {title} for TorchScript>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope: dict[str, Any] = SCOPE | {"__name__": __name__, "torchs": torchs}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


@functools.cache
def _twin(function: Any, with_indices: bool) -> Twin:
    name = function.__name__ + "_and_indices" * with_indices
    source = _source(name, inspect.signature(function), with_indices)
    return _defined(name, name, source, TORCH_FUNCTIONS.get(name))


def scripted_method(name: str, positional: Sequence[str], keywords: Sequence[str]) -> Twin:
    """A method that passes a module's attributes of these names to the function `name`.

    Where torch's function will do, it calls that. The script then has a bare op, as TorchScript's
    freezing, quantization and ONNX export need.
    """
    plain = ", ".join(f"self.{each}" for each in positional)
    options = [f"{each}=self.{each}" for each in keywords if each != "footprint"]
    call = f"return self._function({', '.join(filter(None, ['x', plain, *options]))}, mask=given"
    check = "pass"
    if _family(name) == "avg":  # It only raises: ONNX's exporter cannot take a second result.
        means = f"torchs(x, {plain}), torchs(x.double(), {plain})"
        check = f"if x.dtype == torch.int64: run.check_mean({means})"
    source = (
        "def results(self, x: Tensor, mask: Optional[Tensor]):\n"
        "    if self._scripts_as_torch:\n"
        "        if mask is None:\n"
        f"            {check}\n"
        f"            return torchs(x, {plain})\n"
        "    if mask is not None and self.mask is not None:\n"
        "        raise RuntimeError('mask: this module has a mask of its own; give only one')\n"
        "    given = self.mask if mask is None else mask\n"
    )
    if "footprint" in keywords:  # A tensor is no constant, and so cannot be found on the class.
        source += f"    if self._has_footprint: {call}, footprint=self.footprint)\n"
    source += f"    {call})\n"
    return _defined("results", f"the module of {name}", source, TORCH_FUNCTIONS.get(name))


def unscriptable(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} cannot be scripted, as it has no form in TorchScript. Use torch.jit.trace or "
        "torch.export instead"
    )


def _preparing(target: Any, function: Any, with_indices: bool) -> Any:
    """`target`, which TorchScript now replaces with a twin of `function`."""

    def prepare() -> Twin:
        if not CAN_SCRIPT:
            raise NotImplementedError(f"poolgpu has no TorchScript on torch {torch.__version__}")
        name = function.__name__
        if function.__module__ != "poolgpu.functional" or not has_twin(name):
            raise unscriptable(f"{function.__module__}.{name}")
        return _twin(function, with_indices)

    target.__prepare_scriptable__ = prepare
    return target


def make_scriptable(function: Any) -> None:
    """Have TorchScript compile the twin wherever it meets `function`, or say that it has none."""
    name, signature = function.__name__, inspect.signature(function)
    has_indices = name.endswith(("di", "_with_indices"))
    if has_indices or "return_indices" not in signature.parameters or not CAN_SCRIPT:
        _preparing(function, function, has_indices)
        return
    # Its return type depends on `return_indices`, which TorchScript resolves by this table.
    parameters = signature.parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    place = (*positional, "return_indices").index("return_indices")
    pair, values = (_preparing(lambda: None, function, each) for each in (True, False))
    either = boolean_dispatch("return_indices", place, False, pair, values, None, None)
    boolean_dispatched[function] = boolean_dispatched[either]

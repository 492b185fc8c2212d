"""Writes what TorchScript compiles in place of a public function, so that it needs no poolgpu.

TorchScript has no `**options` and reads source text. So its version of a function is written from
that function's signature, and from the row of its family in `_FAMILIES`.
"""

import functools
import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Optional

import torch

from poolgpu._checks import operands, values
from poolgpu._checks.reducers import as_quantile
from poolgpu._errors import ArgumentError
from poolgpu._export import blur, order, smooth, sorting, sums
from poolgpu._export.torchscript import results, windows
from poolgpu._export.torchscript.arguments import REPLACEMENTS
from poolgpu._ops import reducer
from poolgpu._platform.originals import TORCH_FUNCTIONS
from poolgpu._platform.torch_private import CAN_SCRIPT, boolean_dispatch, boolean_dispatched

Function = Callable[..., Any]


class _Family(NamedTuple):
    """Source text, in which a name in braces is an argument or one of `_ABSENT`."""

    placing: str | None
    """Gives `at`, the input with its windows. Unpooling has none."""
    results: str
    """Gives a list of the values, and then of any indices."""
    dtypes: str = "FLOATS"
    """The name in `_ops/reducer.py` of the dtypes that it takes."""
    empty: str = "0"
    """What an empty window gives, as a float."""


_SLIDING = (
    "place.sliding(input, {rank}, {is_furnace}, {sizes}, {dim}, ceil_mode, padding_mode,"
    " padding_value, exact_fit, footprint, mask)"
)
_BLUR = "place.blur(input, kernel_size, stride, padding, dim, padding_mode)"
_ADAPTIVE = "place.adaptive(input, {rank}, output_size, mask, %s)"
_FRACTIONAL = (
    "place.fractional_max(input, {rank}, kernel_size, output_size, output_ratio, _random_samples)"
)
_WHOLE = "place.whole(input, dim, mask, %s)"
_AVERAGE = "[run.average(at, count_include_pad, {divisor_override})]"
_MEAN, _SUM = "[sums.average({cells}, at.mask is None)]", "[sums.total({cells}, 1)]"
_EXTREME = "order.extreme({cells}, %s, {with_indices})"
_SORTED = "sorting.median_or_mode({cells}, %s, {with_indices})"
_VARIANCE = "[smooth.variance({cells}, values.as_finite('correction', correction), %s)]"
_QUANTILE = "[sorting.quantile({cells}, as_quantile(q, interpolation, input), interpolation)]"
_UNPOOL = "[run.unpool(input, indices, {rank}, {sizes}, {output_size}, {is_furnace})]"

_FAMILIES = {
    "avg": _Family(_SLIDING, _AVERAGE, "SUMMABLE"),
    "sum": _Family(_SLIDING, _SUM, "ORDERED"),
    "lp": _Family(_SLIDING, "[run.lp(at, {p}, absolute, min_count)]"),
    "max": _Family(_SLIDING, _EXTREME % False, "ORDERED", "-inf"),
    "min": _Family(_SLIDING, _EXTREME % True, "ORDERED", "inf"),
    "median": _Family(_SLIDING, _SORTED % False, "ORDERED", "nan"),
    "mode": _Family(_SLIDING, _SORTED % True, "ORDERED", "nan"),
    "quantile": _Family(_SLIDING, _QUANTILE, "ORDERED", "nan"),
    "var": _Family(_SLIDING, _VARIANCE % False, empty="nan"),
    "std": _Family(_SLIDING, _VARIANCE % True, empty="nan"),
    "logsumexp": _Family(_SLIDING, "[smooth.exponential({cells}, False)]", empty="-inf"),
    "soft": _Family(_SLIDING, "[smooth.exponential({cells}, True)]"),
    "blur": _Family(_BLUR, "[blur.blurred(at.x, at.w)]"),
    "adaptiveavg": _Family(_ADAPTIVE % True, _MEAN),
    "adaptivemax": _Family(_ADAPTIVE % False, _EXTREME % False, "ORDERED"),
    "fractionalmax": _Family(_FRACTIONAL, _EXTREME % False, "ORDERED"),
    "globalavg": _Family(_WHOLE % False, _MEAN),
    "globalsum": _Family(_WHOLE % False, _SUM, "ORDERED"),
    "globalmax": _Family(_WHOLE % True, _EXTREME % False, "ORDERED"),
    "globalmin": _Family(_WHOLE % True, _EXTREME % True, "ORDERED"),
    "globallp": _Family(_WHOLE % False, "[run.lp(at, p, True, 1)]"),
    "gem": _Family(_WHOLE % False, "[run.gem(at, p, eps)]"),
    "maxun": _Family(None, _UNPOOL, "ORDERED"),
}
_ABSENT = {
    "cells": "at.x, at.w, at.mask",
    **dict.fromkeys(("dim", "divisor_override", "fill_value"), "None"),
    **{"keepdim": "True", "min_count": "1", "dilation": "1"},
}
_SPELLINGS = {
    "kernel": ("kernelSize", "kernelSizes", "kernel_size"),
    "stride": ("stride", "strides"),
    "padding": ("padding", "paddings"),
    "output_size": ("output_size", "outputSize"),
    "p": ("p", "norm_type"),
}
# Any other argument takes several types, which `arguments.py` tells apart.
_TYPES = {
    "input": "Tensor",
    "indices": "Tensor",
    "mask": "Optional[Tensor]",
    "weight": "Optional[Tensor]",
    "footprint": "Optional[Tensor]",
    "interpolation": "str",
    "_random_samples": "Optional[Tensor]",
    "padding_mode": "Optional[str]",
}
SCOPE: dict[str, Any] = {
    **{"Any": Any, "Optional": Optional, "Tensor": torch.Tensor, "torch": torch},
    **{"operands": operands, "values": values, "reducer": reducer, "as_quantile": as_quantile},
    **{"place": windows, "run": results},
    **{"blur": blur, "order": order, "smooth": smooth, "sorting": sorting, "sums": sums},
}


def _family(name: str) -> str:
    """The key of `_FAMILIES` for a function's name, in either spelling."""
    return name.partition("pool")[0].replace("_", "")


def is_scriptable(name: str) -> bool:
    return _family(name) in _FAMILIES


def _source(name: str, signature: inspect.Signature, with_indices: bool) -> str:
    heads, words = [], _ABSENT | {each: each for each in signature.parameters}
    for each, parameter in signature.parameters.items():
        kind = "bool" if isinstance(parameter.default, bool) else _TYPES.get(each, "Any")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        heads.append(f"{each}: {kind}{default}")
    for meaning, spellings in _SPELLINGS.items():
        if given := [each for each in spellings if each in signature.parameters]:
            words[meaning] = functools.reduce("place.either({}, {})".format, given)
    rank = re.search(r"(\d)d", name)
    words["rank"] = rank[1] if rank else "0"
    is_furnace = "kernelSize" in signature.parameters
    words |= {"with_indices": str(with_indices), "is_furnace": str(is_furnace)}
    padding = "place.given_or({padding}, 0)" if is_furnace else "{padding}"
    sizes = f"place.given_sizes({{kernel}}, {{stride}}, {padding}, {{dilation}})"

    lines = [f"def {name}({', '.join(heads)}):"]
    # Call torch's own op where `scripted_method` would. Its 3d op sums half types too coarsely.
    if name in ("adaptive_avg_pool1d", "adaptive_avg_pool2d"):
        as_tuple = f"tuple[{', '.join(['int'] * int(words['rank']))}]"
        for kind, most in (
            ("int", "output_size"),
            (as_tuple, "max(output_size[0], output_size[-1])"),
        ):
            lines.append(f"if isinstance(output_size, {kind}):")
            lines.append("    if mask is None and weight is None:")
            lines.append(f"        place.check_bare_average(input, {words['rank']}, {most})")
            lines.append("        return torchs(input, output_size)")
    family = _FAMILIES[_family(name)]
    lines.append("operands.shape_of('input', input)")
    condition = "if not input.is_quantized: " * (name in TORCH_FUNCTIONS)
    lines.append(f"{condition}operands.check_dtype('input', input, reducer.{family.dtypes})")
    found = family.results
    if family.placing is not None:
        lines.append(f"at = {family.placing}")
        rest = f"at, {{min_count}}, {{fill_value}}, float({family.empty!r}), {{keepdim}}"
        found = f"run.finished({found}, {rest})"
    if "weight" in signature.parameters:
        divisor = "1" if "sum" in name else "{divisor_override}"
        rest = f"input, weight, at, {divisor}, {{min_count}}, {{fill_value}}, {{keepdim}}"
        found = f"{found} if weight is None else run.weighted({rest})"
    for each in ("kernelSizes", "strides", "paddings") if is_furnace else ():
        axes = "{rank}" if rank else "len(at.w.axes)"
        lines.append(f"if values.is_given({each}): values.check_length({each!r}, {each}, {axes})")
    indices = ", found[1].to(torch.int32)" if is_furnace else ", found[1]"
    lines += [f"found = {found}", f"return found[0]{indices * with_indices}\n"]
    return "\n    ".join(lines).replace("{sizes}", sizes).format_map(words)


def _defined(name: str, title: str, source: str, torchs: Function | None) -> Function:
    """The function `name` that `source` defines, in a form whose text `inspect` can find."""
    file = f"<poolgpu: {title} for TorchScript>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope: dict[str, Any] = SCOPE | {"__name__": __name__, "torchs": torchs}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


@functools.cache
def _script_version(function: Function, with_indices: bool) -> Function:
    for shared, replacement in REPLACEMENTS.items():
        shared.__prepare_scriptable__ = lambda replacement=replacement: replacement
    name = function.__name__ + "_and_indices" * with_indices
    source = _source(name, inspect.signature(function), with_indices)
    return _defined(name, name, source, TORCH_FUNCTIONS.get(name))


def scripted_method(
    name: str, positional: Sequence[str], keywords: Sequence[str], inputs: Sequence[str]
) -> Function:
    """A method that passes a module's attributes of these names to the function `name`.

    Where torch's function will do, it calls that. The script then has a bare op, as TorchScript's
    freezing, quantization and ONNX export need.
    """
    plain = ", ".join(f"self.{each}" for each in positional)
    options = [f"{each}=self.{each}" for each in keywords if each != "footprint"]
    call = f"return self._function({', '.join(filter(None, ['x', plain, *options]))}, mask=given"
    check, weight, is_bare = "pass", "", "mask is None"
    if "weight" in inputs:
        call, weight = f"{call}, weight=weight", ", weight: Optional[Tensor]"
        is_bare += " and weight is None"
    if _family(name) == "avg":  # It only raises: ONNX's exporter cannot take a second result.
        means = f"torchs(x, {plain}), torchs(x.double(), {plain})"
        check = f"if x.dtype == torch.int64: run.check_mean({means})"
    source = (
        f"def _scripted(self, x: Tensor, mask: Optional[Tensor]{weight}):\n"
        "    if self._scripts_as_torch:\n"
        f"        if {is_bare}:\n"
        f"            {check}\n"
        f"            return torchs(x, {plain})\n"
        "    if mask is not None and self.mask is not None:\n"
        "        raise RuntimeError('mask: this module has a mask of its own; give only one')\n"
        "    given = self.mask if mask is None else mask\n"
    )
    if "footprint" in keywords:  # A tensor is no constant, and so cannot be found on the class.
        source += f"    if self._has_footprint: {call}, footprint=self.footprint)\n"
    source += f"    {call})\n"
    return _defined("_scripted", f"the module of {name}", source, TORCH_FUNCTIONS.get(name))


def unscriptable(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} cannot be scripted, as it has no form in TorchScript. Use torch.jit.trace or "
        "torch.export instead"
    )


def _preparing(target: Any, function: Any, with_indices: bool) -> Any:
    """`target`, which TorchScript now replaces with its version of `function`."""

    def prepare() -> Function:
        if not CAN_SCRIPT:
            raise NotImplementedError(f"poolgpu has no TorchScript on torch {torch.__version__}")
        name = function.__name__
        if function.__module__ != "poolgpu.functional" or not is_scriptable(name):
            raise unscriptable(f"{function.__module__}.{name}")
        return _script_version(function, with_indices)

    target.__prepare_scriptable__ = prepare
    return target


def make_scriptable(function: Any) -> None:
    """Has TorchScript compile its version of `function` in its place, or say that it has none."""
    name, signature = function.__name__, inspect.signature(function)
    has_indices = name.endswith(("di", "_with_indices"))
    has_choice = "return_indices" in signature.parameters and is_scriptable(name)
    if has_indices or not has_choice or not CAN_SCRIPT:
        _preparing(function, function, has_indices)
        return
    # Its return type depends on `return_indices`, which TorchScript resolves by this table.
    parameters = signature.parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    place = (*positional, "return_indices").index("return_indices")
    pair, values = (_preparing(lambda: None, function, each) for each in (True, False))
    either = boolean_dispatch("return_indices", place, False, pair, values, None, None)
    boolean_dispatched[function] = boolean_dispatched[either]

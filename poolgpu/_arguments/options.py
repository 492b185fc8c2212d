"""Arguments that many functions share, each with its type, its default and its description.

A function or a module takes a set of them as `**options: Unpack[Options]`. They then appear in its
signature and its docstring, and its body finds every one in `options`, given or not.
"""

from typing import Annotated, Any, NamedTuple, TypedDict

import numpy as np
from torch import Tensor

from poolgpu._checks.values import SEQUENCES, Ints, PaddingModeName

Footprint = Tensor | np.ndarray


class Option(NamedTuple):
    """Declares a keyword-only argument."""

    default: Any
    description: str = ""


class Positional(Option):
    """Declares an argument that may also be given by position, after the function's own."""


class Options(TypedDict):
    """The options that every sliding window takes."""

    padding_mode: Annotated[
        PaddingModeName | None,
        Option(
            None,
            'How to fill the padding, as `torch.nn.functional.pad` does: "constant", "reflect", '
            '"replicate" or "circular". "symmetric" reflects and repeats the edge, and "zeros" is '
            '"constant" with 0. With None it adds no cell to a window, though an average may '
            "count it.",
        ),
    ]
    padding_value: Annotated[float, Option(0, 'The padding\'s value in the mode "constant".')]
    mask: Annotated[
        Tensor | None,
        Option(
            None,
            "Broadcasts to the input. Only the cells where it is nonzero count. A float mask must "
            "hold only 0 and 1.",
        ),
    ]
    exact_fit: Annotated[bool, Option(False, "Refuse windows that do not tile the padded input.")]
    footprint: Annotated[
        Footprint | None,
        Option(None, "Bool, or 0 and 1, in the kernel's shape. Only its true taps count."),
    ]
    min_count: Annotated[int, Option(1, "A window in which fewer real cells count is empty.")]
    fill_value: Annotated[
        float | None, Option(None, "What an empty window gives. None is the reducer's own value.")
    ]


class DilatedOptions(Options):
    """For all but `max_poolNd` and `min_poolNd`, where `dilation` is positional as in torch."""

    dilation: Annotated[Ints, Option(1, "The step between a window's cells.")]


def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """The type and the `Option` of each name in a class such as those above."""
    hints = options.__annotations__
    return {name: (hint.__origin__, hint.__metadata__[0]) for name, hint in hints.items()}


def defaults(options: type) -> Any:
    """The `options` of a caller that gives none, such as an ONNX operator."""
    return {name: option.default for name, (_, option) in declared(options).items()}


DEFAULTS: Options = defaults(Options)


def is_default(value: object, default: object) -> bool:
    """Whether an option's `value` means the same as its default, as a dilation of (1, 1) does."""
    if isinstance(value, SEQUENCES) and type(default) is int:
        return all(is_default(each, default) for each in value)
    return value is default or (isinstance(value, int | float) and value == default)

"""Assembles the public docstrings, so that each sentence is written once.

A docstring in the source has a summary, then `Args:` and `Shape:` if it needs them, then an
example. Texts of the same form, which several functions share, add to it or replace its parts, and
`_COMMON` has what is still missing. In all of them, `{name}`, `{rank}` and each of `_WORDS` are
replaced.
"""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import NamedTuple

from poolgpu._arguments.options import DilatedOptions, declared

_COMMON = """
Args:
    input: The tensor to pool.
    kernel_size: The window's size: an int, or one for each pooled axis.
    stride: The step between windows: an int, or one for each pooled axis. None means the kernel.
    padding: The cells to add at both ends of each axis: an int, or for each axis an int or a
        (begin, end) pair. "same" gives `ceil(L / stride)` outputs, "valid" adds none, and "causal"
        adds all of it at the start, so that a window ends at its own cell.
    kernelSize: The same as `kernel_size`. Give only one spelling of each size.
    kernelSizes: `kernelSize` as a sequence, with one value for each pooled axis.
    strides: `stride` as a sequence, with one value for each pooled axis.
    paddings: `padding` as a sequence, with one value for each pooled axis.
    dim: The axes to pool, in the order of the other arguments' values: an int or a sequence.
    ceil_mode: Round the output's size up, which keeps a last window that is only partly filled.
    count_include_pad: Count the padding in an average's divisor.
    divisor_override: Divide each sum by this, and not by the number of cells.
    weight: Floats that broadcast to the input, and get a gradient. Each cell is multiplied by its
        weight, and an average is divided by the weights' sum. A cell of weight 0 is masked.
    return_indices: Return `(values, indices)`. An index is flat over the pooled axes.
    norm_type: The power `p`. It may be negative or infinite, but not 0.
    p: The power. It may be negative or infinite, but not 0.
    absolute: Pool `abs(input)`, which gives the true norm.

Shape:
    The input is {input}. In the output, a pooled axis of `L` cells with `begin` and `end` cells of
    padding has `floor((L + begin + end - dilation * (kernel - 1) - 1) / stride) + 1` cells.
"""

# At every rank, the examples' `kernel` and `output_size` cut this input into the same two windows:
# its first four cells and its last four. So one example, with one result, serves all ranks.
_EXAMPLE_INPUT = ">>> x = torch.tensor([1.0, 4, 3, 2, 8, 5, 6, 7]).view{shape}"
_WORDS = ("axes", "input", "shape", "kernel", "output_size")
_BATCH = "`(batch, channels, {0})` or `(channels, {0})`"
_BY_RANK = {
    1: ("the last axis", _BATCH.format("L"), (1, 1, 8), 4, 2),
    2: ("the last two axes", _BATCH.format("H, W"), (1, 1, 4, 2), 2, (2, 1)),
    3: ("the last three axes", _BATCH.format("D, H, W"), (1, 1, 2, 2, 2), (1, 2, 2), (2, 1, 1)),
    None: (
        "any number of axes",
        "any tensor. Without `dim`, a kernel of n values pools the last n axes, and an int every "
        "axis after the first two, or the only one",
        *((1, 1, 4, 2), 2, (2, 1)),
    ),
}


class Doc(NamedTuple):
    """The sections of a docstring."""

    summary: str
    arguments: dict[str, str]
    shape: str
    example: str

    def over(self, shared: "Doc") -> "Doc":
        """This docstring, with what it lacks taken from `shared`."""
        return Doc(
            self.summary or shared.summary,
            shared.arguments | self.arguments,
            self.shape or shared.shape,
            self.example or shared.example,
        )


def parse(docstring: str) -> Doc:
    text = inspect.cleandoc(docstring)
    text, *example = re.split(r"(?m)^(?:Example:\n)?(?= *>>>)", text, maxsplit=1)
    text, _, shape = text.partition("Shape:\n")
    summary, _, arguments = text.partition("Args:\n")
    # An argument's description goes on for as long as its lines are indented further.
    described = dict(re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", arguments))
    return Doc(summary.strip(), described, shape.strip(), textwrap.dedent("".join(example)).strip())


@functools.cache
def _wrapped(text: str, hanging: int = 4) -> str:
    text = " ".join(text.split())
    return textwrap.fill(text, 88, initial_indent=" " * 4, subsequent_indent=" " * hanging)


def render(doc: Doc, parameters: Iterable[str], inputs: Iterable[str] = ()) -> str:
    """The text of `doc`, which describes `parameters`, and for a module the `inputs` of a call."""

    def described(names: Iterable[str]) -> str:
        known = [name for name in names if name in doc.arguments]
        return "\n".join(_wrapped(f"{name}: {doc.arguments[name]}", 8) for name in known)

    sections = {
        "Args": described(parameters),
        "Call": described(inputs),
        "Shape": _wrapped(doc.shape),
        "Example": textwrap.indent(doc.example, " " * 4),
    }
    return doc.summary + "".join(f"\n\n{head}:\n{text}" for head, text in sections.items() if text)


def function_doc(name: str, rank: int | None, *texts: str) -> Doc:
    """The docstring of the function with the dotted `name`. Earlier `texts` beat later ones."""
    words = dict(zip(_WORDS, _BY_RANK[rank], strict=True), name=name, rank=rank)
    doc = functools.reduce(Doc.over, [parse(text.format(**words)) for text in (*texts, _COMMON)])
    setup = [">>> import poolgpu, torch"]
    if not doc.example.startswith(">>> x"):
        setup.append(_EXAMPLE_INPUT.format(**words))
    options = {key: option.description for key, (_, option) in declared(DilatedOptions).items()}
    return doc._replace(arguments=options | doc.arguments, example="\n".join([*setup, doc.example]))


def module_doc(name: str, own: str, function: Callable[..., object]) -> Doc:
    """The docstring of the module `name`: that of its `function`, with its `own` on top."""
    doc, dotted = parse(function.__doc__ or ""), f"{function.__module__}.{function.__name__}"
    # The example's `function(x, 2).flatten()` becomes `Module(2)(x).flatten()`.
    call = rf"{dotted}\((x|y, indices),? ?(.*?)\)\."
    example = re.sub(call, rf"poolgpu.nn.{name}(\2)(\1).", doc.example)
    summary = f"{doc.summary}\n\nThis is `{dotted}` as a module."
    return parse(own).over(doc._replace(summary=summary, example=example))
